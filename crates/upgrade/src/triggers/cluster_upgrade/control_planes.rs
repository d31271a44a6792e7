//! When the control planes let a node start. Every trigger's admission asks here.

use refit_runtime::Cached;

use crate::admission::Holdup;
use crate::observe::{Busy, ClusterState, Node};
use crate::words;

pub fn unready_control_planes(cluster: &ClusterState) -> Option<Holdup> {
    let unready: Vec<_> = Node::control_planes(&cluster.nodes).filter(|node| !node.ready).collect();
    let names = words::some_of(unready.iter().map(|node| node.name()));
    let reason = format!("every control plane must be Ready, which leaves out {names}");
    (!unready.is_empty()).then(|| Holdup::by(unready, reason))
}

/// Why the other control planes could not carry the cluster while `node` restarts. Their Nodes may well be Ready.
pub fn ailing_peer(cluster: &ClusterState, node: &Cached<Node>) -> Option<Holdup> {
    let mut peers = Node::control_planes(&cluster.nodes).filter(|other| other.id != node.id);
    peers.find_map(|peer| match cluster.unready_components(peer.name()) {
        Ok(pods) if pods.is_empty() => None,
        Ok(pods) => Some(Holdup::passing(format!("waiting for {} to be Ready", words::some_of(pods)))),
        Err(why) => Some(Holdup::unread("the control planes' pods", why)),
    })
}

/// No worker goes down while a control plane is.
pub fn heed_control_planes(cluster: &ClusterState, busy: &Busy<'_>) -> Result<(), Holdup> {
    if let Some(node) = Node::control_planes(&cluster.nodes).find(|node| busy.contains_key(node.name())) {
        return Err(Holdup::passing(format!("control plane {} is being updated", node.name())));
    }
    unready_control_planes(cluster).map_or(Ok(()), Err)
}

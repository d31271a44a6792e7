//! When the control planes let a node start.

use jiff::Timestamp;
use refit_runtime::{Cached, Wait};

use super::hold::{OUTAGE, wait_for_nodes};
use crate::observe::{ClusterState, Node};
use crate::words;

pub fn check_ready(cluster: &ClusterState, now: Timestamp) -> Result<(), Wait> {
    let unready: Vec<_> = Node::control_planes(&cluster.nodes).filter(|node| !node.ready).collect();
    let names = words::some_of(unready.iter().map(|node| node.name()));
    let message = match unready.len() {
        0 => return Ok(()),
        1 => format!("control-plane node {names} is NotReady"),
        _ => format!("control-plane nodes {names} are NotReady"),
    };
    Err(wait_for_nodes(unready, now, message))
}

/// Whether the other control planes could carry the cluster while `node` restarts. Their Nodes may well be
/// Ready when their pods are not. `since` is when the wait for them began.
pub fn check_peers(
    cluster: &ClusterState,
    node: &Cached<Node>,
    since: Timestamp,
    now: Timestamp,
) -> Result<(), Wait> {
    for peer in Node::control_planes(&cluster.nodes).filter(|other| other.id != node.id) {
        let pods = cluster.unready_components(peer.name())?;
        if !pods.is_empty() {
            let message = format!(
                "waiting for {} to be Ready on control-plane node {}",
                words::some_of(pods),
                peer.name()
            );
            return Err(Wait::blocked_from(
                since.checked_add(OUTAGE).unwrap_or(Timestamp::MAX),
                now,
                message,
            ));
        }
    }
    Ok(())
}

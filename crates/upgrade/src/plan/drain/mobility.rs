//! Where else a pod could run.

use std::fmt;

use refit_runtime::{Cached, Key};

use super::Underway;
use crate::observe::{ClusterState, Node, NodeRules, Pod, PodState, Workloads};

/// One node in its cluster.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub node: &'a Cached<Node>,
    pub cluster: &'a ClusterState,
    pub workloads: &'a Workloads,
    pub underway: Option<Underway<'a>>,
}

/// Why a pod can run on no other node, however long anyone waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pin<'a> {
    NodeName,
    Volume(&'a str),
    Hostname,
    OnlyNode,
    OnlySuitableNode,
}

impl fmt::Display for Pin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NodeName => f.write_str("is tied to the node by nodeName"),
            Self::Volume(name) => write!(f, "is tied to the node by the local volume {name}"),
            Self::Hostname => f.write_str("selects this node by name"),
            Self::OnlyNode => f.write_str("is on the only node"),
            Self::OnlySuitableNode => f.write_str("is on the only node that suits it"),
        }
    }
}

impl<'a> Surroundings<'a> {
    pub fn pin_of(&self, pod: &'a Cached<Pod>) -> Option<Pin<'a>> {
        self.pin_by_name(pod).or_else(|| {
            if self.others().next().is_none() {
                return Some(Pin::OnlyNode);
            }
            let is_stuck =
                self.others_for(pod, NodeRules::allow_when_well).next().is_none() && !self.may_grow();
            is_stuck.then_some(Pin::OnlySuitableNode)
        })
    }

    /// Whether a node that stays in service could take the pod now. Other pods' affinities are left out.
    pub fn has_room_for(&self, pod: &'a Cached<Pod>) -> bool {
        let fits = |node| Pod::room_on(&self.workloads.pods, node).covers(&pod.requests);
        self.pin_by_name(pod).is_none()
            && self
                .others_for(pod, NodeRules::allow)
                .any(|it| !it.is_down() && !self.is_drained(it) && fits(it))
    }

    /// Whether a pod is Ready on a node that no drain of Refit's is about to empty.
    pub fn keeps_serving(&self, pod: &Pod) -> bool {
        let node = pod.node.as_ref().and_then(|name| self.cluster.nodes.get(&Key::unscoped(name)));
        pod.state == PodState::Ready
            && node.is_some_and(|node| node.id != self.node.id && !self.is_drained(node))
    }

    /// Whether a pod was made during this drain.
    pub fn is_new(&self, pod: &Pod) -> bool {
        self.underway.zip(pod.created).is_some_and(|(underway, created)| created >= underway.since)
    }

    /// Whether an autoscaler may add a node like this one. A Machine's may run in another cluster.
    fn may_grow(&self) -> bool {
        self.node.has_provider_id
            && !self.node.is_control_plane()
            && (self.node.machine.is_some() || self.workloads.has_autoscaler())
    }

    fn is_drained(&self, node: &Cached<Node>) -> bool {
        self.underway.is_some_and(|underway| (underway.is_next)(node.name()))
    }

    fn pin_by_name(&self, pod: &'a Cached<Pod>) -> Option<Pin<'a>> {
        let local = self
            .workloads
            .dependencies
            .volumes_of(pod)
            .find(|volume| volume.nodes.name_only(self.node.name()));
        let is_selected =
            pod.placement.as_ref().is_some_and(|placement| placement.nodes.name_only(self.node.name()));
        (pod.names_its_node.then_some(Pin::NodeName))
            .or(local.map(|volume| Pin::Volume(volume.name())))
            .or(is_selected.then_some(Pin::Hostname))
    }

    /// Nodes that are alike have names that are alike, so a search from here is short.
    fn others(&self) -> impl Iterator<Item = &'a Cached<Node>> + use<'a> {
        self.cluster.nodes.around(&self.node.id.key)
    }

    fn others_for(
        &self,
        pod: &'a Cached<Pod>,
        allow: fn(&NodeRules, &Cached<Node>) -> bool,
    ) -> impl Iterator<Item = &'a Cached<Node>> + use<'a> {
        let volumes: Vec<_> = self.workloads.dependencies.volumes_of(pod).collect();
        let none = NodeRules::default();
        self.others().filter(move |node| {
            allow(pod.placement.as_ref().map_or(&none, |placement| &placement.nodes), node)
                && volumes.iter().all(|volume| volume.nodes.allow(node))
        })
    }
}

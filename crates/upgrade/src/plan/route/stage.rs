//! One stage of a route, and what it does to each of its nodes.

use refit_api::{Leg, NodeUpdate};
use refit_protocol::{Due, Scope, Version};
use refit_runtime::Cached;

use crate::observe::Node;
use crate::plan::goal::Goal;

/// Nodes that go under one rule, and their goal. The next stage begins when none of them is left.
#[derive(Clone, Debug)]
pub struct Stage<'a> {
    pub group: NodeGroup,
    pub version: Version,
    /// In order, and never empty.
    pub moves: Vec<Move<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeGroup {
    ControlPlanes,
    Workers,
}

/// What becomes one NodeUpdate.
#[derive(Clone, Debug)]
pub struct Move<'a> {
    pub node: &'a Cached<Node>,
    /// Its stage's, except that etcd moves beside whichever patch release the node has.
    pub version: Version,
    pub leg: Leg,
    /// What its host needs besides, if that has said so.
    pub due: Option<&'a Due>,
}

impl Move<'_> {
    pub fn goal(&self) -> Goal<'_> {
        Goal::on(&self.version, &self.leg, self.due)
    }
}

impl<'a> Stage<'a> {
    /// For nodes that have their NodeUpdates already: control planes first.
    pub fn all(
        version: &Version,
        nodes: impl Iterator<Item = (&'a Cached<Node>, &'a NodeUpdate)>,
    ) -> Vec<Self> {
        let moves = nodes.map(|(node, it)| Move {
            node,
            version: it.spec.version.clone(),
            leg: it.spec.route.clone(),
            due: it.due(),
        });
        let (control_planes, workers) = moves.partition(|it| it.node.is_control_plane());
        let groups = [(NodeGroup::ControlPlanes, control_planes), (NodeGroup::Workers, workers)];
        groups.into_iter().filter_map(|(group, moves)| Self::of(group, version, moves)).collect()
    }

    /// A worker that a user has cordoned is down already, so it costs nothing and leads.
    pub(super) fn of(group: NodeGroup, version: &Version, mut moves: Vec<Move<'a>>) -> Option<Self> {
        if group == NodeGroup::Workers {
            moves.sort_by_key(|it| !it.node.is_cordoned_by_user());
        }
        (!moves.is_empty()).then(|| Self { group, version: version.clone(), moves })
    }

    pub fn nodes(&self) -> impl Iterator<Item = &'a Cached<Node>> {
        self.moves.iter().map(|it| it.node)
    }

    pub fn moves_only_etcd(&self) -> bool {
        self.moves.iter().all(|it| it.leg.scope == Scope::Etcd)
    }

    pub fn only_maintains(&self) -> bool {
        self.moves.iter().all(|it| it.leg.scope == Scope::VersionStays)
    }

    /// Its version, unless its nodes' routes end here.
    pub fn on_the_way(&self) -> Option<&Version> {
        self.moves.iter().any(|it| !it.leg.later.is_empty()).then_some(&self.version)
    }

    pub fn etcd_floor(&self) -> Option<&Version> {
        self.moves.first()?.leg.etcd_floor.as_ref()
    }
}

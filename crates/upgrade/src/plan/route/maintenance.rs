//! Adds to a route the nodes that need something other than a version.

use std::collections::HashSet;

use refit_api::{Leg, NodeNote};
use refit_protocol::{Due, Scope, Version};
use refit_runtime::Cached;

use super::{Move, NodeGroup, Route, Stage, unfit};
use crate::observe::Node;

/// What a run knows of one node's maintenance.
#[derive(Clone, Copy)]
pub enum Upkeep<'a> {
    Done,
    Unknown,
    Due(&'a Due),
}

impl<'a> Route<'a> {
    /// Workers go first, since no rule of skew is in the way, and a canary can then spare the control planes.
    pub(super) fn add_maintenance(
        &mut self,
        running: &Version,
        upkeep: impl Fn(&Cached<Node>) -> Upkeep<'a>,
    ) {
        let due_on = |node| if let Upkeep::Due(due) = upkeep(node) { Some(due) } else { None };
        for next in self.stages.iter_mut().flat_map(|stage| &mut stage.moves) {
            next.due = due_on(next.node);
        }
        let excluded = self.excluded.iter().map(|note| note.node.clone());
        let judged: HashSet<_> = self.behind().map(|node| node.name().to_owned()).chain(excluded).collect();
        let mut moves = Vec::new();
        for &node in &self.selected {
            if judged.contains(node.name()) || matches!(upkeep(node), Upkeep::Done) {
                continue;
            }
            match maintained_version(node) {
                Ok(version) => {
                    let leg = Leg { scope: Scope::VersionStays, ..Leg::default() };
                    moves.push(Move { node, version, leg, due: due_on(node) });
                }
                Err(message) => self.excluded.push(NodeNote { node: node.name().into(), message }),
            }
        }
        self.behind.extend(moves.iter().map(|it| it.node));

        let (control_planes, workers): (Vec<_>, _) =
            moves.into_iter().partition(|it| it.node.is_control_plane());
        let last = self.stages.pop_if(|stage| stage.group == NodeGroup::Workers);
        let (version, upgraded) =
            last.map_or((running.clone(), Vec::new()), |stage| (stage.version, stage.moves));
        self.stages.extend(Stage::of(NodeGroup::Workers, &version, [upgraded, workers].concat()));
        self.stages.extend(Stage::of(NodeGroup::ControlPlanes, &version, control_planes));
    }
}

/// The release whose kubeadm has written the node's files, or why it cannot be maintained.
pub fn maintained_version(node: &Node) -> Result<Version, String> {
    match (unfit(node), &node.version, node.level()) {
        (Some(reason), ..) => Err(reason.to_string()),
        _ if node.unfinished.is_some() => {
            Err("kubeadm has not finished its upgrade; run that again first".into())
        }
        (_, Err(error), _) => Err(format!("its kubelet's version {error}")),
        (_, Ok(kubelet), level) => Ok(level.unwrap_or(kubelet).clone()),
    }
}

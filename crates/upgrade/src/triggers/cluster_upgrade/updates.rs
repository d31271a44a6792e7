//! Which NodeUpdates a ClusterUpgrade makes, and which it removes.

use std::collections::HashSet;

use kube::Resource;
use refit_api::{NodePhase, NodeUpdate, NodeUpdateSpec, Trigger, names};
use refit_runtime::{Cached, Key};

use super::progress::{Rollout, is_stalled};
use super::{Effect, Survey};
use crate::CachedUpdate;
use crate::node::why_not_begun;
use crate::observe::Node;

/// A pass hears nothing, not even an abort, until its writes are done.
const PREPARED_PER_PASS: usize = 200;

impl<'a> Rollout<'a> {
    /// Gives every node a held NodeUpdate, which checks it, first clearing away what an earlier upgrade left.
    pub(super) fn prepare(&self, survey: &Survey<'a>, planned: &[Effect]) -> Vec<Effect> {
        let leaving: HashSet<&Key> = planned.iter().filter_map(Effect::deleted).collect();
        let next =
            survey.behind.iter().filter(|node| node.ready).filter_map(|node| match self.update_of(node) {
                None if self
                    .snapshot
                    .updates
                    .unreadable()
                    .contains_key(&self.target_cluster.update_key(node.name())) =>
                {
                    None
                }
                None => Some(Effect::Prepare(Box::new(self.new_update(node)))),
                Some(old) if old.metadata.deletion_timestamp.is_some() || leaving.contains(&old.id.key) => {
                    None
                }
                Some(old) if is_stalled(old) && self.upgrade.owns(old) => None,
                Some(old) if self.awaits_repair(old) => None,
                Some(old) => old.is_released().then(|| Effect::Delete(old.id.clone())),
            });
        next.take(PREPARED_PER_PASS).collect()
    }

    /// Deleting such an update would uncordon a host that may be half changed.
    pub(super) fn awaits_repair(&self, update: &CachedUpdate) -> bool {
        update.needs_repair()
            && update.metadata.deletion_timestamp.is_none()
            && self.cluster.node_of(update).is_some()
    }

    /// The nodes whose checks are under way, or will be once an earlier NodeUpdate has gone.
    pub(super) fn unchecked(&self, survey: &Survey<'a>) -> Vec<&'a str> {
        let is_open = |update: &CachedUpdate| {
            let checking = update.spec.hold && !update.is_released() && update.phase() != NodePhase::Staged;
            let making_way = update.metadata.deletion_timestamp.is_some() && !update.is_disruptive();
            (checking && self.upgrade.owns(update)) || making_way
        };
        let unchecked =
            survey.behind.iter().filter(|node| node.ready && self.update_of(node).is_some_and(is_open));
        unchecked.map(|node| node.name()).collect()
    }

    pub(super) fn held_update_of(&self, node: &Cached<Node>) -> Option<&'a CachedUpdate> {
        self.update_of(node).filter(|update| {
            let stays = update.metadata.deletion_timestamp.is_none();
            self.upgrade.owns(update) && update.spec.hold && !update.phase().is_final() && stays
        })
    }

    /// A retry is a new NodeUpdate, so a failed one is unwanted once there is cause to try again.
    pub(super) fn is_unwanted(&self, update: &CachedUpdate, behind: bool) -> bool {
        let spec = &self.upgrade.spec;
        let other_target = update.spec.version != spec.version;
        let outdated = other_target || update.spec.procedure != spec.procedure;
        let node = self.cluster.node_of(update);
        let rolls_back = self.upgrade.is_rolled_back();
        let stops = rolls_back || self.upgrade.is_aborted();
        match update.phase() {
            _ if update.awaits_rollback() => false,
            // Only the NodeUpdate knows the way back.
            phase if !phase.is_final() && stops => !update.is_past_cancellation() && !update.has_applied(),
            _ if why_not_begun(update).is_some() => outdated || self.upgrade.is_paused(),
            phase if !phase.is_final() => {
                // A check that began before the repair could still fail for the old cause.
                let doubtful = phase != NodePhase::Staged && self.is_retrying();
                update.spec.hold && (outdated || doubtful || !behind || node.is_none_or(|node| !node.ready))
            }
            _ if !update.is_released() => false,
            NodePhase::Cancelled => true,
            NodePhase::Succeeded => node.is_none(),
            _ if rolls_back => node.is_none() && !update.needs_repair(),
            NodePhase::RolledBack => !stops,
            _ if self.is_stranded(update) => false,
            _ if self.upgrade.pending_retry().is_some() => self.is_unhealthy(update) == Some(false),
            _ if other_target && self.survey.is_ok() => !update.needs_repair(),
            NodePhase::Blocked if !update.is_control_plane() => {
                outdated || !behind || node.is_none() || self.cluster.has_unblocked(update)
            }
            _ => false,
        }
    }

    pub(super) fn is_retrying(&self) -> bool {
        let may_go = |update: &&CachedUpdate| {
            if self.is_stranded(update) {
                self.is_sent_back_again(update)
            } else {
                is_stalled(update) && self.is_unhealthy(update) != Some(true)
            }
        };
        self.upgrade.pending_retry().is_some()
            && !self.upgrade.is_rolled_back()
            && self.own.iter().any(may_go)
    }

    /// A host that failed with its Node at the target gets no new update, so only its health can clear it.
    /// `None` while that is unknown.
    fn is_unhealthy(&self, update: &CachedUpdate) -> Option<bool> {
        let node = self
            .cluster
            .node_of(update)
            .filter(|node| update.needs_repair() && node.runs(&update.spec.version));
        let Some(node) = node else { return Some(false) };
        Some(!node.ready || !self.cluster.unready_components(node.name()).ok()?.is_empty())
    }

    fn new_update(&self, node: &Cached<Node>) -> NodeUpdate {
        let spec = NodeUpdateSpec {
            hold: true,
            procedure: self.upgrade.spec.procedure.clone(),
            ..NodeUpdateSpec::new(node.name(), &node.id.uid, self.upgrade.spec.version.clone())
        };
        let mut update = NodeUpdate::new(&self.target_cluster.update_key(node.name()).name, spec);
        update.metadata.namespace = Some(self.snapshot.namespace.to_owned());
        update.metadata.labels = Some([(names::TRIGGER.to_owned(), Trigger::Upgrade.to_string())].into());
        update.metadata.finalizers = Some(vec![names::FINALIZER.to_owned()]);
        update.metadata.owner_references = self.upgrade.controller_owner_ref(&()).map(|owner| vec![owner]);
        update
    }

    pub(super) fn update_of(&self, node: &Cached<Node>) -> Option<&'a CachedUpdate> {
        self.snapshot.updates.get(&self.target_cluster.update_key(node.name()))
    }
}

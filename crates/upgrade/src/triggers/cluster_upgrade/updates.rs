//! Which NodeUpdates a ClusterUpgrade makes, and which it removes.

use std::borrow::Cow;
use std::collections::HashSet;

use kube::Resource;
use refit_api::{NodePhase, NodeUpdate, NodeUpdateSpec, Procedure, Trigger, names};
use refit_protocol::Version;
use refit_runtime::{Cached, Key, Kind as _};
use serde_json::json;

use super::progress::{Rollout, is_stalled};
use crate::CachedUpdate;
use crate::admission::Round;
use crate::node;
use crate::observe::{Kind, Node, Write};
use crate::plan::drain;
use crate::plan::goal::Goal;
use crate::plan::route::{Move, Route};

/// A reconcile hears nothing, not even an abort, until its writes are done.
const PREPARED_AT_ONCE: usize = 200;

impl<'a> Rollout<'a> {
    /// Gives every node a held NodeUpdate, which checks it, first clearing away what an earlier upgrade or stage left.
    pub(super) fn prepare(&self, route: &Route<'a>, planned: &[Write]) -> Vec<Write> {
        let leaving: HashSet<&Key> = planned.iter().map(|write| &write.key).collect();
        let is_unreadable =
            |node: &str| self.snapshot.updates.unreadable().contains_key(&self.target.update_key(node));
        let ready = route.next_moves().filter(|(_, next)| next.node.ready);
        let next = ready.filter_map(|(stage, next)| match self.update_of(next.node) {
            None if is_unreadable(next.node.name()) => None,
            None => Some(self.create_update(next)),
            Some(old) if old.metadata.deletion_timestamp.is_some() || leaving.contains(&old.id.key) => None,
            Some(old) if is_stalled(old) && self.upgrade.owns(old) => None,
            Some(old) if self.awaits_repair(old) => None,
            // Until its node's turn comes again, it is the record of a canary and of the way back.
            Some(old) if stage > 0 && old.phase() == NodePhase::Succeeded && self.is_own_stage(old) => None,
            Some(old) => old.is_released().then(|| Kind::NodeUpdate.delete(&old.id)),
        });
        next.take(PREPARED_AT_ONCE).collect()
    }

    fn is_own_stage(&self, update: &CachedUpdate) -> bool {
        self.upgrade.owns(update) && self.is_current(update) && !update.spec.route.later.is_empty()
    }

    /// Deleting such an update would uncordon a host that may be half changed.
    pub(super) fn awaits_repair(&self, update: &CachedUpdate) -> bool {
        update.needs_repair()
            && update.metadata.deletion_timestamp.is_none()
            && self.cluster.node_of(update).is_some()
    }

    /// The nodes whose checks are under way, or will be once an earlier NodeUpdate has gone.
    pub(super) fn unchecked(&self, route: &Route<'a>) -> Vec<&'a str> {
        let is_open = |update: &CachedUpdate| {
            let checking = update.spec.hold && !update.is_released() && update.phase() != NodePhase::Staged;
            let making_way = update.metadata.deletion_timestamp.is_some() && !update.is_disruptive();
            (checking && self.upgrade.owns(update)) || making_way
        };
        let unchecked = route.behind().filter(|node| node.ready && self.update_of(node).is_some_and(is_open));
        unchecked.map(Cached::name).collect()
    }

    pub(super) fn held_update_of(&self, node: &Cached<Node>) -> Option<&'a CachedUpdate> {
        self.update_of(node).filter(|update| {
            let stays = update.metadata.deletion_timestamp.is_none();
            self.upgrade.owns(update) && update.spec.hold && !update.phase().is_final() && stays
        })
    }

    /// A retry is a new NodeUpdate, so a failed one is unwanted once there is cause to try again.
    pub(super) fn is_unwanted(
        &self,
        update: &CachedUpdate,
        next: Option<&Move<'_>>,
        round: &Round<'a>,
    ) -> bool {
        let is_earlier = !self.is_current(update);
        let behind = next.is_some();
        let is_certain = self.route.as_ref().is_ok_and(|route| route.is_certain(self.cluster));
        let outdated = is_earlier
            || *self.procedure_for(&update.spec.version) != update.spec.procedure
            || (is_certain && next.is_some_and(|next| !is_for(update, next)));
        let node = self.cluster.node_of(update);
        let rolls_back = self.upgrade.is_rolled_back();
        let stops = rolls_back || self.upgrade.is_aborted();
        match update.phase() {
            _ if update.awaits_rollback() || (update.phase().is_final() && round.has_slot(update)) => false,
            // Only the NodeUpdate knows the way back.
            phase if !phase.is_final() && stops => !update.is_past_cancellation() && !update.has_applied(),
            _ if update.why_not_begun().is_some() => outdated || self.upgrade.is_paused(),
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
            _ if is_earlier && self.route.is_ok() => !update.needs_repair(),
            NodePhase::Blocked if !update.is_control_plane() => {
                outdated || !behind || node.is_none() || drain::has_unblocked(update, self.cluster)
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
            .filter(|node| update.needs_repair() && Goal::of(update).is_met(node));
        let Some(node) = node else { return Some(false) };
        Some(!node.ready || !self.cluster.unready_components(node.name()).ok()?.is_empty())
    }

    fn procedure_for(&self, release: &Version) -> Cow<'_, Procedure> {
        let target =
            self.route.as_ref().map_or(self.upgrade.spec.exact_version(), |route| route.target.as_ref());
        let Some(target) = target.filter(|&target| target != release) else {
            return Cow::Borrowed(&self.procedure);
        };
        // etcd moves beside the release that its node has, which needs no source.
        self.procedure.for_release(target, release).map_or(Cow::Borrowed(&self.procedure), Cow::Owned)
    }

    fn create_update(&self, Move { node, version, leg, .. }: &Move<'_>) -> Write {
        let spec = NodeUpdateSpec {
            hold: true,
            run: Some(self.run.id.clone()),
            procedure: self.procedure_for(version).into_owned(),
            route: leg.clone(),
            ..NodeUpdateSpec::new(node.name(), &node.id.uid, version.clone())
        };
        let mut update = NodeUpdate::new(&self.target.update_key(node.name()).name, spec);
        update.metadata.labels = Some([(names::TRIGGER.to_owned(), Trigger::Upgrade.to_string())].into());
        update.metadata.finalizers = Some(vec![names::FINALIZER.to_owned()]);
        update.metadata.owner_references = self.upgrade.controller_owner_ref(&()).map(|owner| vec![owner]);
        node::start_staging(&mut update, node, self.now);
        let purpose =
            if update.only_maintains() { "maintain it".into() } else { Goal::of(&update).to_string() };
        let write = Kind::NodeUpdate.create(&self.target.update_key(node.name()), json!(update), None);
        write.ordering(format!("create a NodeUpdate for {} to {purpose}", node.name()))
    }

    pub(super) fn update_of(&self, node: &Cached<Node>) -> Option<&'a CachedUpdate> {
        self.snapshot.updates.get(&self.target.update_key(node.name()))
    }
}

pub(super) fn is_for(update: &NodeUpdate, next: &Move<'_>) -> bool {
    update.spec.version == next.version && update.spec.route.is_like(&next.leg)
}

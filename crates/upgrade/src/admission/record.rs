//! Turns a round into writes: the Admission, and the clearing away of what ended updates have left.

use jiff::Timestamp;
use refit_api::{Admission, NodePhase, NodeStep, Slot};
use refit_runtime::{Cached, Full, Key, Kind as _, Table};
use serde_json::json;

use super::Round;
use crate::CachedUpdate;
use crate::observe::{Kind, Node, TargetCluster, Write, marks};

/// Each costs a list of all NodeUpdates.
const LIFTED_AT_ONCE: usize = 10;

#[derive(Default)]
pub struct Writes {
    /// They go before any status, which may say that they have happened.
    pub first: Vec<Write>,
    /// They go after all else, so that a refusal holds nothing up.
    pub last: Vec<Write>,
    pub wake_at: Option<Timestamp>,
    /// After `first`, no host is at work and nothing is left to clear away.
    pub is_idle: bool,
    /// Slots are given while others are about to be free, so a short delay could save a write.
    pub could_batch: bool,
    /// A stray cordon stays until the agents' pods show that its host is not being changed.
    pub needs_agents: bool,
}

impl<'a> Round<'a> {
    /// Adds a write to a NodeUpdate, unless that has one already: a second would fail its precondition.
    pub fn note(&mut self, write: Write) {
        self.notes.entry(write.key.clone()).or_insert(write);
    }

    /// `is_failing` says that the last reconciles failed, maybe over a write that only clears away.
    pub fn finish(self, is_failing: bool) -> Writes {
        let is_staging = |update: &CachedUpdate| {
            self.target.holds(update) && matches!(update.phase(), NodePhase::Pending | NodePhase::Staging)
        };
        let is_quiet =
            self.busy.is_empty() && !self.updates.in_namespace(&self.target.namespace).any(is_staging);
        let sweep = self.sweep(is_quiet);
        let sweeps_first = is_quiet && !is_failing;

        let stored = self.record.map_or(&[][..], |record| &record.spec.slots);
        let mut confirmations = Vec::new();
        let mut slots = Vec::new();
        let mut is_tidy = true;
        for slot in stored.iter().filter(|slot| self.granted.iter().all(|new| new.uid != slot.uid)) {
            let update = self.update_of(slot);
            let node = self.cluster.nodes.get(&Key::unscoped(&slot.node_name));
            let is_busy = match update {
                Some(update) => self.has_slot(update) || self.pending.contains_key(&*slot.uid),
                None => matches!(self.busy.get(&*slot.node_name), Some(None)),
            };
            if update.is_none() && !is_busy {
                // The caches may not show the update yet, nor its cordon.
                confirmations.push(confirm_gone(slot));
                confirmations.extend(node.map(|node| Kind::Node.confirm(&node.id)));
            }
            // The slot is what proves that a cordon is Refit's, and what keeps the agents' pods watched.
            let has_cordon = node.is_some_and(|node| node.marked_by() == Some(&slot.uid));
            let is_own = TargetCluster::of_slot(slot) == self.target;
            let has_pods =
                (is_own && self.cluster.agents.is_err()) || (!sweeps_first && self.has_spent_pods(slot));
            is_tidy &= !has_pods;
            if is_busy
                || has_cordon
                || update.is_some_and(|it| it.needs_repair())
                || has_pods
                || (!is_own && (update.is_some() || self.cluster.agents.is_err()))
            {
                slots.push(slot);
            }
        }
        slots.extend(&self.granted);

        let is_ending = |update: &&CachedUpdate| {
            !matches!(
                update.step(),
                Some(NodeStep::Start | NodeStep::BeforeDrain | NodeStep::AwaitJobs | NodeStep::Drain)
            )
        };
        let mut writes = Writes {
            wake_at: sweep.due_at,
            is_idle: is_quiet && is_tidy,
            could_batch: !self.granted.is_empty()
                && self.busy.values().flatten().filter(|it| !it.spec.hold).any(is_ending),
            ..Writes::default()
        };
        if sweeps_first { &mut writes.first } else { &mut writes.last }.extend(sweep.writes);
        // A slot that is free again costs no write of its own until the cluster is quiet.
        if !self.granted.is_empty() || (is_quiet && slots.len() != stored.len()) {
            writes.first.extend(confirmations);
            writes.first.push(match self.record {
                Some(record) => store(record, &slots),
                None => Kind::Admission.create(
                    &Key::unscoped(&*self.cluster.id),
                    json!({"spec": {"slots": slots}}),
                    None,
                ),
            });
        }
        writes.last.splice(0..0, self.notes.values().cloned());
        let strays = self.stray_cordons();
        writes.needs_agents = !strays.is_empty();
        for (node, uid) in strays.into_iter().take(LIFTED_AT_ONCE) {
            if self.cluster.agents.is_ok() && !self.is_agent_running(uid) {
                writes
                    .last
                    .extend([Kind::NodeUpdate.confirm_gone(&Key::default(), uid), marks::release(node)]);
            }
        }
        writes
    }

    pub(super) fn update_of(&self, slot: &Slot) -> Option<&'a CachedUpdate> {
        let key = TargetCluster::of_slot(slot).update_key(&slot.node_name);
        self.updates.get(&key).filter(|update| update.id.uid == slot.uid)
    }

    /// A NodeUpdate that lost its finalizer, or whose CRD was deleted, has left its cordon behind.
    fn stray_cordons(&self) -> Vec<(&'a Cached<Node>, &'a str)> {
        let is_stray = |&(node, uid): &(&Cached<Node>, &str)| {
            let has_owner =
                self.updates.get(&self.target.update_key(node.name())).is_some_and(|it| it.id.uid == uid)
                    || self.updates.iter().any(|update| update.id.uid == uid)
                    || self.updates.unreadable().keys().any(|key| key.name.contains(node.name()));
            // Without a slot, the cordon of a Machine's node may be that of a Refit in another cluster.
            let has_slot =
                || self.record.iter().flat_map(|record| &record.spec.slots).any(|slot| slot.uid == uid);
            !has_owner && ((self.target.cluster.is_none() && node.machine.is_none()) || has_slot())
        };
        let ready = self.cluster.nodes.iter().filter(|node| node.ready);
        ready.filter_map(|node| Some((node, node.marked_by()?))).filter(is_stray).collect()
    }
}

/// Removes the slots of a Cluster that is gone, and its nodes with it.
pub fn forget_cluster(target: &TargetCluster, admissions: &Table<Full<Admission>>) -> Vec<Write> {
    let without = |record: &Cached<Full<Admission>>| {
        let others: Vec<_> =
            record.spec.slots.iter().filter(|slot| TargetCluster::of_slot(slot) != *target).collect();
        (others.len() != record.spec.slots.len()).then(|| store(record, &others))
    };
    admissions.iter().filter_map(without).collect()
}

pub(super) fn confirm_gone(slot: &Slot) -> Write {
    Kind::NodeUpdate.confirm_gone(&TargetCluster::of_slot(slot).update_key(&slot.node_name), &slot.uid)
}

fn store(record: &Cached<Full<Admission>>, slots: &[&Slot]) -> Write {
    if slots.is_empty() {
        return Kind::Admission.delete(&record.id);
    }
    Kind::Admission.patch(&record.id, "set the slots of", json!({"spec": {"slots": slots}}))
}

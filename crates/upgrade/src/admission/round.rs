//! One round of admission in one cluster.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use refit_api::{Admission, DrainPolicy, NodeNote, NodeUpdate, Pacing, Procedure, Slot, conditions};
use refit_protocol::Version;
use refit_runtime::{Cached, Full, Key, Table, Wait};

use super::canary::Canaries;
use super::{Halt, Hold, control_planes, wait_for_nodes};
use crate::observe::{ClusterState, Node, TargetCluster, Write};
use crate::plan::goal::Goal;
use crate::plan::pacing;
use crate::plan::route::{NodeGroup, Route, Stage};
use crate::plan::skew::{Skew, Violation};
use crate::{CachedUpdate, words};

/// What a trigger asks of admission: one attempt at a goal on a set of nodes.
pub struct Run<'r, 'a> {
    /// What is left to do, in order.
    pub stages: &'r [Stage<'a>],
    /// Its nodes that Refit will not touch.
    pub excluded: &'r [NodeNote],
    pub pacing: &'r Pacing,
    pub procedure: &'r Procedure,
    /// All its workers, of which `max_unavailable` may be down.
    pub workers: Vec<&'a Cached<Node>>,
    pub max_unavailable: usize,
    /// All its NodeUpdates, which are the record of its canaries.
    pub updates: Vec<&'a CachedUpdate>,
    /// Those that are staged and may be given a slot, in order.
    pub queue: Vec<&'a CachedUpdate>,
    /// The updates whose failures count against it.
    pub answers_for: Vec<&'a CachedUpdate>,
    /// The canaries of the workers' last stage on the way, which the control planes wait for.
    pub earlier_canaries: Vec<&'a CachedUpdate>,
    /// Of the canaries that the first stage depends on.
    pub is_promoted: bool,
    /// Whether a certain blocker stops it before its first change. Not where something else hands over the nodes
    /// one by one, nor in a standing order, which nobody is watching.
    pub stops_for_blockers: bool,
}

impl<'r, 'a> Run<'r, 'a> {
    /// With no NodeUpdates.
    pub fn of(route: &'r Route<'a>, pacing: &'r Pacing, procedure: &'r Procedure) -> Self {
        Self {
            stages: &route.stages,
            excluded: &route.excluded,
            workers: route.workers().collect(),
            max_unavailable: route.max_unavailable,
            ..Self::empty(pacing, procedure)
        }
    }

    pub fn empty(pacing: &'r Pacing, procedure: &'r Procedure) -> Self {
        Self {
            stages: &[],
            excluded: &[],
            pacing,
            procedure,
            workers: Vec::new(),
            max_unavailable: 0,
            updates: Vec::new(),
            queue: Vec::new(),
            answers_for: Vec::new(),
            earlier_canaries: Vec::new(),
            is_promoted: false,
            stops_for_blockers: true,
        }
    }
}

pub struct Round<'a> {
    pub(super) cluster: &'a ClusterState,
    pub(super) target: TargetCluster,
    pub(super) updates: &'a Table<Full<NodeUpdate>>,
    pub(super) record: Option<&'a Cached<Full<Admission>>>,
    is_record_unreadable: bool,
    pub(super) now: Timestamp,
    /// The nodes that are, or at any moment may be, out of service. Each has its update, if that can be read.
    pub(super) busy: BTreeMap<&'a str, Option<&'a CachedUpdate>>,
    /// The slots that their updates have yet to take, by the update's UID.
    pub(super) pending: BTreeMap<&'a str, &'a Slot>,
    /// The updates whose hosts need repair.
    broken: Vec<&'a CachedUpdate>,
    pub(super) granted: Vec<Slot>,
    /// Writes to NodeUpdates that give no slot.
    pub(super) notes: BTreeMap<Key, Write>,
    /// A control plane waits only for the nodes that are down, so no worker may slip in.
    control_plane_is_next: bool,
}

impl<'a> Round<'a> {
    pub fn new(
        cluster: &'a ClusterState,
        target: TargetCluster,
        updates: &'a Table<Full<NodeUpdate>>,
        admissions: Option<&'a Table<Full<Admission>>>,
        now: Timestamp,
    ) -> Self {
        let name = Key::unscoped(&*cluster.id);
        let record = admissions.and_then(|all| all.get(&name));
        let slots = record.iter().flat_map(|record| &record.spec.slots);
        let admitted: HashSet<&str> = slots.map(|slot| &*slot.uid).collect();
        // Whoever may write a NodeUpdate can write its status, so one of another namespace counts only by a slot.
        let is_here = |update: &CachedUpdate| {
            let is_own = update.cluster().is_none() && update.id.key.namespace == *cluster.agent_namespace;
            let is_trusted = is_own || admitted.contains(&*update.id.uid);
            target.holds(update) || (is_trusted && cluster.node_of(update).is_some())
        };
        let is_broken = |update: &&CachedUpdate| {
            update.needs_repair()
                && update.metadata.deletion_timestamp.is_none()
                && cluster.node_of(update).is_some()
        };
        let broken = updates.iter().filter(is_broken).filter(|update| is_here(update)).collect();
        // Someone may have made a NodeUpdate that is not held, and so never asked for a slot.
        let at_work = updates.iter().filter(|update| update.is_disruptive() && is_here(update));
        let mut busy: BTreeMap<_, _> =
            at_work.map(|update| (&*update.spec.node_name, Some(update))).collect();
        let mut pending = BTreeMap::new();
        for slot in record.iter().flat_map(|record| &record.spec.slots) {
            let key = TargetCluster::of_slot(slot).update_key(&slot.node_name);
            match updates.get(&key).filter(|update| update.id.uid == slot.uid) {
                Some(update) if update.slots_taken() < slot.number => {
                    busy.insert(&slot.node_name, Some(update));
                    pending.insert(&*slot.uid, slot);
                }
                None if updates.unreadable().contains_key(&key) => {
                    _ = busy.entry(&slot.node_name).or_default()
                }
                _ => {}
            }
        }
        let (granted, notes) = Default::default();
        Self {
            cluster,
            target,
            updates,
            record,
            is_record_unreadable: admissions.is_some_and(|all| all.unreadable().contains_key(&name)),
            now,
            busy,
            pending,
            broken,
            granted,
            notes,
            control_plane_is_next: false,
        }
    }

    /// Whether the update has a slot, taken or not, or needed none.
    pub fn has_slot(&self, update: &CachedUpdate) -> bool {
        self.busy.get(&*update.spec.node_name).copied().flatten().is_some_and(|it| it.id.uid == update.id.uid)
            || update.is_disruptive()
    }

    pub fn has_granted(&self) -> bool {
        !self.granted.is_empty()
    }

    pub fn busy_nodes(&self) -> Vec<String> {
        self.busy.keys().map(|&name| name.to_owned()).collect()
    }

    /// Why the run may start nothing until a person acts.
    pub fn halt(&self, run: &Run<'_, 'a>) -> Option<Halt<'a>> {
        let mut failed: Vec<_> =
            run.answers_for.iter().copied().filter(|update| update.halts_others()).collect();
        failed.sort_by_key(|update| update.counts_against_failure_budget());
        let counted = failed.iter().filter(|update| update.counts_against_failure_budget()).count();
        let budget = run.pacing.failure_budget;
        let is_exceeded = counted > budget as usize;
        if !is_exceeded {
            failed.truncate(failed.len() - counted);
        }
        if !failed.is_empty() {
            let exceeded = (is_exceeded && budget > 0).then_some((counted, budget));
            return Some(Halt::Failures { updates: failed, exceeded });
        }
        if run.stages.is_empty() { None } else { self.broken_host(|_| false) }
    }

    pub(super) fn broken_host(&self, is_excused: impl Fn(&CachedUpdate) -> bool) -> Option<Halt<'a>> {
        self.broken.iter().copied().find(|update| !is_excused(update)).map(Halt::Repair)
    }

    /// Gives slots to those in the run's queue that may start now. The error says why others may not.
    pub fn start(&mut self, run: &Run<'_, 'a>) -> Result<(), Hold<'a>> {
        if let Some(halt) = self.halt(run) {
            return Err(Hold::Halted(halt));
        }
        self.check_cluster()?;
        let Some(stage) = run.stages.first() else { return Ok(()) };
        if run.queue.is_empty() {
            return Ok(());
        }
        self.check_blockers(run)?;
        let queue = self.within_skew(run, stage)?;
        let windows = &run.pacing.maintenance_windows;
        let closed = pacing::closed(run.pacing, self.now).map_or(Ok(()), Err);
        let start_by = pacing::window_end(windows, self.now).map(conditions::time);
        match stage.group {
            NodeGroup::ControlPlanes => {
                Canaries::finished(&run.earlier_canaries, run.pacing.canary.as_ref(), run.is_promoted)
                    .wanted()?;
                closed?;
                let next = stage.moves[0].node;
                let Some(&update) = queue.first().filter(|it| it.spec.node_name == next.name()) else {
                    return Ok(());
                };
                self.check_other_tools(Node::control_planes(&self.cluster.nodes))?;
                control_planes::check_peers(self.cluster, next, last_change(run), self.now)?;
                self.control_plane_is_next = true;
                if !self.busy.is_empty() {
                    return Err(Hold::Behind(self.busy_nodes()));
                }
                self.grant(update, |slot| Slot { start_by, ..slot });
                Ok(())
            }
            NodeGroup::Workers => {
                if self.control_plane_is_next {
                    return Err(Hold::Behind(self.busy_nodes()));
                }
                let is_canary = |update: &CachedUpdate| {
                    let soaks = update.spec.soak.is_some()
                        || self.pending.get(&*update.id.uid).is_some_and(|it| it.soak.is_some());
                    soaks && on_the_way(update) == stage.on_the_way()
                };
                let canaries = run.updates.iter().copied().filter(|update| is_canary(update));
                let wanted =
                    Canaries::among(canaries, run.pacing.canary.as_ref(), run.is_promoted).wanted()?;
                closed?;
                let soak = wanted.and(run.pacing.canary.as_ref()).map(|canary| canary.soak);
                self.pick_workers(run, &queue, wanted, |slot| Slot {
                    soak,
                    start_by: start_by.clone(),
                    ..slot
                })
            }
        }
    }

    /// Gives slots to workers that are to go back. That is started work, so no halt or window holds it.
    /// `token` becomes their `spec.rollback`.
    pub fn roll_back(
        &mut self,
        run: &Run<'_, 'a>,
        token: &str,
        drain: Option<&DrainPolicy>,
    ) -> Result<(), Hold<'a>> {
        self.check_cluster()?;
        let is_ready = |update: &&CachedUpdate| self.cluster.node_of(update).is_some_and(|node| node.ready);
        let (queue, away): (Vec<_>, Vec<_>) = run.queue.iter().copied().partition(is_ready);
        if queue.is_empty() {
            let names = words::some_of(away.iter().map(|update| &update.spec.node_name));
            let nodes = away.iter().filter_map(|update| self.cluster.node_of(update));
            return Err(wait_for_nodes(
                nodes,
                self.now,
                format!("waiting for {names} to be Ready, or to be removed"),
            )
            .into());
        }
        let rollback = Some(token.to_owned());
        self.pick_workers(run, &queue, None, |slot| Slot {
            rollback: rollback.clone(),
            rollback_drain: drain.cloned(),
            ..slot
        })
    }

    pub(super) fn grant(&mut self, update: &'a CachedUpdate, complete: impl FnOnce(Slot) -> Slot) {
        self.busy.insert(&update.spec.node_name, Some(update));
        self.granted.push(complete(Slot {
            node_name: update.spec.node_name.clone(),
            namespace: update.id.key.namespace.clone(),
            cluster_name: update.cluster().map(str::to_owned),
            uid: update.id.uid.clone(),
            number: update.slots_taken().saturating_add(1),
            soak: None,
            long_jobs: None,
            start_by: None,
            rollback: None,
            rollback_drain: None,
        }));
    }

    /// What holds every run. No node goes down while a control plane is.
    fn check_cluster(&self) -> Result<(), Hold<'a>> {
        if self.is_record_unreadable {
            let name = &self.cluster.id;
            return Err(Wait::blocked(format!(
                "the Admission {name} cannot be read; delete it or use a newer Refit"
            ))
            .into());
        }
        let mut planes = Node::control_planes(&self.cluster.nodes);
        if let Some(node) = planes.find(|node| self.busy.contains_key(node.name())) {
            return Err(Hold::Behind(vec![node.name().to_owned()]));
        }
        Ok(control_planes::check_ready(self.cluster, self.now)?)
    }

    /// The stage's part of the queue, without the nodes that Kubernetes would not allow yet.
    fn within_skew(&self, run: &Run<'_, 'a>, stage: &Stage<'a>) -> Result<Vec<&'a CachedUpdate>, Wait> {
        let skew = Skew::of(&self.cluster.server, &self.cluster.nodes);
        let mut allowed = Vec::new();
        let mut refusal = None;
        for &update in &run.queue {
            let Some(node) = self.cluster.node_of(update) else { continue };
            if node.is_control_plane() != (stage.group == NodeGroup::ControlPlanes) {
                continue;
            }
            match node.version.as_ref().map(|from| skew.allows(node, from, Goal::of(update))) {
                Ok(Err(violation)) => refusal = refusal.or(Some(violation)),
                _ => allowed.push(update),
            }
        }
        match refusal {
            // Its stage would come first if the run could upgrade that kubelet.
            Some(violation @ Violation::LeavesKubeletBehind { .. })
                if allowed.is_empty() && self.busy.is_empty() =>
            {
                Err(Wait::blocked(violation.to_string()))
            }
            Some(violation) if allowed.is_empty() => Err(Wait::transient(format!("waiting: {violation}"))),
            _ => Ok(allowed),
        }
    }
}

/// Its version, unless its node's route ends there. That tells one stage of workers from the next.
pub fn on_the_way(update: &NodeUpdate) -> Option<&Version> {
    (!update.spec.route.later.is_empty()).then_some(&update.spec.version)
}

/// When one of the run's nodes last began a step.
fn last_change(run: &Run<'_, '_>) -> Timestamp {
    let steps = run.updates.iter().flat_map(|update| &update.status).flat_map(|status| &status.steps);
    steps.filter_map(|step| Some(step.started_at.as_ref()?.0)).max().unwrap_or(Timestamp::MIN)
}

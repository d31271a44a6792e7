//! The life of a NodeUpdate: take the finalizer and a slot, run the steps, let go.

use std::ops::Range;

use jiff::Timestamp;
use kube::ResourceExt;
use refit_api::{Admission, NodePhase, NodeStep, NodeUpdate, Slot, names};
use refit_runtime::{Cached, Full, Key, Kind as _, Plan, Reconcile, Table, Unknown};

use super::Effect;
use super::save::{save, set_finalizer};
use super::steps::{Runner, Stop};
use crate::CachedUpdate;
use crate::delivery::Delivery;
use crate::observe::evictions::Answers;
use crate::observe::management::ClusterLifecycle;
use crate::observe::prometheus::Reading;
use crate::observe::{AgentPod, AgentState, ClusterState, Kind, Node, TargetCluster, Write, marks};
use crate::plan::goal::Goal;

pub struct Snapshot<'a> {
    pub update: &'a CachedUpdate,
    /// The cache shows the update as this leader last wrote it, so it cannot be from long ago.
    pub is_own_write: bool,
    pub updates: &'a Table<Full<NodeUpdate>>,
    pub admissions: Option<&'a Table<Full<Admission>>>,
    pub lifecycle: ClusterLifecycle,
    pub cluster: Result<&'a ClusterState, &'a Unknown>,
    pub answers: &'a Answers,
    /// What Prometheus last said to this update's queries.
    pub reading: Option<&'a Reading>,
    pub has_prometheus: bool,
    /// When this Refit had no fresh view, in any order. Deadlines do not count that time.
    pub outages: &'a [Range<Timestamp>],
    pub delivery: Option<&'a Delivery>,
}

pub fn plan(snapshot: &Snapshot<'_>, reconcile: Reconcile<'_>) -> Plan<Effect> {
    let stored = snapshot.update;
    let known = snapshot.cluster.and_then(|cluster| cluster.agents.as_ref().map(|_| cluster));
    let mut update = stored.clone();
    if let Some(slot) = snapshot.cluster.ok().and_then(|cluster| new_slot(stored, snapshot, cluster)) {
        take_slot(&mut update.view.0, slot);
    }
    let cluster = match known {
        Ok(cluster) if snapshot.lifecycle != ClusterLifecycle::Gone => cluster,
        _ => return writes(without_cluster(snapshot, known.err(), reconcile)),
    };
    let mut plan = if update.is_running() {
        run(snapshot, &update, cluster, reconcile)
    } else {
        writes(let_go(stored, &update, cluster, reconcile.now))
    };
    // Giving up on a node that is only missing from the cache would strand it.
    let was_found = stored.phase() != NodePhase::Pending;
    if !plan.effects.is_empty() && !update.spec.hold && was_found && cluster.node_of(stored).is_none() {
        let node = Key::unscoped(&stored.spec.node_name);
        plan.effects.insert(0, Kind::Node.confirm_gone(&node, &stored.spec.node_uid).into());
    }
    plan
}

impl Snapshot<'_> {
    /// Whether Refit is emptying that node too, or is about to.
    pub fn drains(&self, cluster: &ClusterState, node: &str) -> bool {
        let Some(other) = self.updates.get(&TargetCluster::of(self.update).update_key(node)) else {
            return false;
        };
        match other.step() {
            Some(NodeStep::BeforeDrain | NodeStep::AwaitJobs | NodeStep::Drain) => true,
            Some(NodeStep::Start) if !other.spec.hold => true,
            _ => new_slot(other, self, cluster).is_some(),
        }
    }
}

fn writes(writes: impl IntoIterator<Item = Write>) -> Plan<Effect> {
    writes.into_iter().map(Effect::from).collect::<Vec<_>>().into()
}

fn new_slot<'a>(update: &CachedUpdate, snapshot: &Snapshot<'a>, cluster: &ClusterState) -> Option<&'a Slot> {
    let slots = &snapshot.admissions?.get(&Key::unscoped(&*cluster.id))?.spec.slots;
    slots.iter().find(|slot| slot.uid == update.id.uid && slot.number > update.slots_taken())
}

/// This is stored with the next status.
fn take_slot(update: &mut NodeUpdate, slot: &Slot) {
    update.status.get_or_insert_default().slots_taken = slot.number;
    update.spec.long_jobs.clone_from(&slot.long_jobs);
    if slot.rollback.is_some() {
        update.spec.rollback.clone_from(&slot.rollback);
        let drain = slot.rollback_drain.clone();
        update.spec.rollback_drain = drain.map(|drain| drain.with_consents_of(&update.spec.procedure.drain));
    } else if update.spec.hold && update.is_running() {
        update.spec.hold = false;
        update.spec.soak = slot.soak;
        update.status.get_or_insert_default().wait = None;
        if let Some(end) = &slot.start_by {
            update.annotations_mut().insert(names::START_BY.into(), end.0.to_string());
        }
    }
}

fn run(
    snapshot: &Snapshot<'_>,
    update: &CachedUpdate,
    cluster: &ClusterState,
    reconcile: Reconcile<'_>,
) -> Plan<Effect> {
    let stored = snapshot.update;
    let mut next = update.view.0.clone();
    set_finalizer(&mut next, true);
    let runner = Runner::new(snapshot, update, cluster, reconcile);
    let (status, confirmations, Stop { mut message, mut effects, wake_at, is_recorded }) = runner.run();
    next.status = Some(status);
    let confirmation = (!snapshot.is_own_write).then(|| Effect::from(Kind::NodeUpdate.confirm(&stored.id)));

    // The usual end takes one write to the NodeUpdate, after the node is released.
    if next.phase() == NodePhase::Succeeded && next.slots_taken() > 0 && !next.is_running() {
        let mut effects: Vec<_> = release(update, &next, cluster).into_iter().map(Effect::from).collect();
        if !effects.is_empty() {
            effects.splice(0..0, confirmation);
        }
        set_finalizer(&mut next, false);
        effects.extend(save(stored, next, Some(&message), reconcile.now).map(Effect::from));
        return effects.into();
    }
    if next.phase().is_final() {
        effects = release(update, &next, cluster).into_iter().map(Effect::from).collect();
    } else if let Some(error) = reconcile.last_error {
        message = format!("{message}; {error}");
    }
    if effects.is_empty() && !next.phase().is_final() {
        let is_lifted =
            |node: &&Cached<Node>| node.cordoned_by.is_some() && (!node.cordoned || node.is_cordoned_anew);
        effects.extend(
            marked_node(update, cluster).filter(is_lifted).map(|node| marks::forget_cordon(node).into()),
        );
    }
    let saved = save(stored, next, Some(&message), reconcile.now);
    // A new leader's cache may show an update as it was long ago, and with no write to it nothing would fail
    // on that. Evictions go without a confirmation: they are many, and the API server judges each.
    let needs_confirming =
        effects.iter().any(|effect| !matches!(effect, Effect::Evict(_) | Effect::Query { .. }));
    let intent = match saved {
        Some(saved) if is_recorded => confirmations.into_iter().chain([saved]).map(Effect::from).collect(),
        _ if needs_confirming => Vec::from_iter(confirmation),
        _ => Vec::new(),
    };
    Plan { effects: [intent, effects].concat(), wake_at }
}

/// For an update that has ended.
fn let_go(
    stored: &CachedUpdate,
    update: &CachedUpdate,
    cluster: &ClusterState,
    now: Timestamp,
) -> Vec<Write> {
    let mut next = update.view.0.clone();
    let mut writes = release(update, update, cluster);
    if !writes.is_empty() {
        writes.insert(0, Kind::NodeUpdate.confirm(&stored.id));
    } else if marked_node(update, cluster).is_none() && update.has_finalizer() {
        writes.extend(confirm_release(update, cluster));
        set_finalizer(&mut next, false);
    }
    writes.extend(save(stored, next, None, now));
    writes
}

/// A cache that does not show the cordon yet looks like one that shows its removal. A Node that shows the
/// upgrade is past that doubt.
fn confirm_release(update: &CachedUpdate, cluster: &ClusterState) -> Option<Write> {
    let node = cluster.node_of(update)?;
    let is_in_doubt = !update.spec.hold && (update.is_going_back() || !Goal::of(update).is_met(node));
    is_in_doubt.then(|| Kind::Node.confirm(&node.id))
}

/// A NodeUpdate that cannot have left anything in its cluster, or whose cluster is gone, needs no answer from it.
fn without_cluster(
    snapshot: &Snapshot<'_>,
    why: Option<&Unknown>,
    reconcile: Reconcile<'_>,
) -> Option<Write> {
    let stored = snapshot.update;
    let mut next = stored.view.0.clone();
    let is_gone = snapshot.lifecycle == ClusterLifecycle::Gone;
    let why = why.filter(|&why| *why != Unknown::NotYet);
    let is_harmless = stored.spec.hold || stored.phase() == NodePhase::Pending;
    let is_deleting = stored.metadata.deletion_timestamp.is_some();
    if (is_deleting && is_harmless && why.is_some())
        || (is_gone && (is_deleting || stored.phase().is_final()))
    {
        set_finalizer(&mut next, false);
        return save(stored, next, None, reconcile.now);
    }
    let message = match why {
        _ if stored.phase().is_final() => return None,
        // The step restarts the API server, whose watches then come back one by one.
        _ if stored.phase() == NodePhase::ControlPlane && stored.cluster().is_none() => return None,
        // A new Cluster may be seen after its first NodeUpdate.
        _ if is_gone && stored.phase() == NodePhase::Pending => {
            "waiting: its Cluster does not exist".to_owned()
        }
        _ if is_gone => {
            next.status.get_or_insert_default().end(NodePhase::Cancelled, reconcile.now);
            "its Cluster is gone".to_owned()
        }
        why => format!("waiting: {}", why?),
    };
    save(stored, next, Some(&message), reconcile.now)
}

/// Another Refit may own the NodeUpdate, so a status is never overwritten.
pub fn disown(update: &CachedUpdate, reason: &str, reconcile: Reconcile<'_>) -> Plan<Effect> {
    if update.status.is_some() {
        return Plan::default();
    }
    writes(save(update, update.view.0.clone(), Some(&format!("ignored: {reason}")), reconcile.now))
}

pub fn marked_node<'a>(update: &CachedUpdate, cluster: &'a ClusterState) -> Option<&'a Cached<Node>> {
    cluster.node_of(update).filter(|node| node.marked_by() == Some(&update.id.uid))
}

/// Undoes what this update did, and nothing else. `ended` is the update as it ends.
fn release(update: &CachedUpdate, ended: &NodeUpdate, cluster: &ClusterState) -> Vec<Write> {
    let mut writes = Vec::new();
    if !ended.needs_repair() || update.metadata.deletion_timestamp.is_some() {
        writes.extend(marked_node(update, cluster).map(marks::release));
    }
    // Jobs that have ended stay for their logs, until Kubernetes removes them.
    let jobs = cluster.hooks.iter().flat_map(|jobs| jobs.group(&update.id.uid));
    writes.extend(jobs.filter(|job| job.outcome.is_none()).map(|job| Kind::Job.delete(&job.id)));
    // Admission deletes the spent pods of those that it let start, many at a time.
    let is_swept = ended.phase() == NodePhase::Succeeded && ended.slots_taken() > 0;
    let stays = |pod: &AgentPod| is_swept && !matches!(pod.state, AgentState::Underway(_));
    // A dead host never confirms a deletion, and no kubelet starts a deleted pod.
    let pods = agents_of(update, cluster).filter(|pod| !pod.terminating && !stays(pod));
    writes.extend(pods.map(|pod| Kind::AgentPod.delete(&pod.id)));
    writes
}

pub fn agents_of<'a>(
    update: &CachedUpdate,
    cluster: &'a ClusterState,
) -> impl Iterator<Item = &'a Cached<AgentPod>> + use<'a> {
    cluster.agents.as_ref().map(|agents| agents.group(&update.id.uid)).into_iter().flatten()
}

//! The life of a NodeUpdate: take the finalizer, run the phases, let go.

use jiff::Timestamp;
use kube::ResourceExt;
use refit_api::conditions;
use refit_api::{NodePhase, NodeUpdateStatus, names};
use refit_cluster_api::Meta;
use refit_runtime::{Cached, Key, Plan, Reconcile, Unknown};

use super::Effect;
use super::phases::{Phases, Wait};
use crate::CachedUpdate;
use crate::observe::evictions::Answers;
use crate::observe::prometheus::Reading;
use crate::observe::{AgentPod, ClusterState, Node};
use crate::triggers::management::ClusterLifecycle;

pub struct Snapshot<'a> {
    pub update: &'a CachedUpdate,
    pub lifecycle: ClusterLifecycle,
    pub cluster: Result<&'a ClusterState, &'a Unknown>,
    pub answers: &'a Answers,
    /// What Prometheus last said to this update's queries.
    pub reading: Option<&'a Reading>,
    pub has_prometheus: bool,
    pub running_since: Timestamp,
    pub agent_image: Option<&'a str>,
}

pub fn plan(snapshot: &Snapshot<'_>, reconcile: Reconcile<'_>) -> Plan<Effect> {
    let update = snapshot.update;
    let known = snapshot.cluster.and_then(|cluster| cluster.agents.as_ref().map(|_| cluster));
    let cluster = match known {
        Ok(cluster) if snapshot.lifecycle != ClusterLifecycle::Gone => cluster,
        _ => return Vec::from_iter(without_cluster(snapshot, known.err(), reconcile)).into(),
    };

    let mut plan = with_cluster(snapshot, cluster, reconcile);
    // Giving up on a node that is only missing from the index would strand it.
    let was_found = update.status.as_ref().is_some_and(|status| status.entered(NodePhase::Staging).is_some());
    if !plan.effects.is_empty() && !update.spec.hold && was_found && cluster.node_of(update).is_none() {
        let (node, uid) = (Key::unscoped(&update.spec.node_name), update.spec.node_uid.clone());
        plan.effects.insert(0, Effect::ConfirmGone { node, uid });
    }
    plan
}

fn with_cluster(snapshot: &Snapshot<'_>, cluster: &ClusterState, reconcile: Reconcile<'_>) -> Plan<Effect> {
    let update = snapshot.update;
    if !update.is_running() {
        let effects = release(update, &update.status.clone().unwrap_or_default(), cluster);
        let keeps_cordon = own_cordon(update, cluster).is_some();
        if effects.is_empty() && !keeps_cordon && update.has_finalizer() {
            return confirm_release(update, cluster)
                .into_iter()
                .chain([set_finalizer(update, false)])
                .collect::<Vec<_>>()
                .into();
        }
        return confirm_status(update, &effects).into_iter().chain(effects).collect::<Vec<_>>().into();
    }
    if !update.has_finalizer() && update.metadata.deletion_timestamp.is_none() {
        return vec![set_finalizer(update, true)].into();
    }

    let (status, Wait { mut message, mut effects, wake_at }) =
        Phases::new(snapshot, cluster, reconcile).run();
    if status.phase.is_final() {
        effects = release(update, &status, cluster);
    } else if let Some(error) = reconcile.last_error {
        message = format!("{message}; {error}");
    }
    let intent = record(update, status, &message, reconcile).or_else(|| confirm_status(update, &effects));
    Plan { effects: intent.into_iter().chain(effects).collect(), wake_at }
}

/// A new leader's index may show an update as it was long ago, and with no new status no write would fail on
/// that. Evictions go without: they are many, and the API server judges each.
fn confirm_status(update: &CachedUpdate, effects: &[Effect]) -> Option<Effect> {
    effects.iter().find(|effect| !matches!(effect, Effect::Evict(_) | Effect::Query { .. }))?;
    Some(Effect::ConfirmUpdate(update.id.clone()))
}

/// An index that does not show the cordon yet looks like one that shows its removal. A Node that shows the
/// upgrade is past that doubt.
fn confirm_release(update: &CachedUpdate, cluster: &ClusterState) -> Option<Effect> {
    let (node, status) = (cluster.node_of(update)?, update.status.as_ref()?);
    let cordons = status.entered(NodePhase::BeforeDrain).or(status.entered(NodePhase::Draining)).is_some();
    (cordons && (status.going_back || !node.runs(&update.spec.version)))
        .then(|| Effect::ConfirmNode(node.id.clone()))
}

/// A NodeUpdate that cannot have left anything in its cluster, or whose cluster is gone, needs no answer from it.
fn without_cluster(
    snapshot: &Snapshot<'_>,
    why: Option<&Unknown>,
    reconcile: Reconcile<'_>,
) -> Option<Effect> {
    let (update, gone) = (snapshot.update, snapshot.lifecycle == ClusterLifecycle::Gone);
    let mut status = update.status.clone().unwrap_or_default();
    let why = why.filter(|&why| *why != Unknown::NotYet);
    let harmless = update.spec.hold || update.phase() == NodePhase::Pending;
    if update.metadata.deletion_timestamp.is_some() && (gone || (harmless && why.is_some())) {
        return update.has_finalizer().then(|| set_finalizer(update, false));
    }
    if update.phase().is_final() {
        return (gone && update.has_finalizer()).then(|| set_finalizer(update, false));
    }
    // A new Cluster may be seen after its first NodeUpdate.
    if gone && status.phase != NodePhase::Pending {
        status.phase = NodePhase::Cancelled;
        return record(update, status, "its Cluster is gone", reconcile);
    }
    let why = if gone { "its Cluster does not exist".to_owned() } else { why?.to_string() };
    record(update, status, &format!("waiting: {why}"), reconcile)
}

/// Another Refit may own the NodeUpdate, so a status is never overwritten.
pub fn disown(update: &CachedUpdate, reason: &str, reconcile: Reconcile<'_>) -> Plan<Effect> {
    let message = format!("ignored: {reason}");
    let status = NodeUpdateStatus::default();
    Vec::from_iter(record(update, status, &message, reconcile).filter(|_| update.status.is_none())).into()
}

fn own_cordon<'a>(update: &CachedUpdate, cluster: &'a ClusterState) -> Option<&'a Cached<Node>> {
    cluster.node_of(update).filter(|node| node.cordoned_by.as_ref() == Some(&update.id.uid))
}

/// Undoes what this update did, and nothing else.
fn release(update: &CachedUpdate, status: &NodeUpdateStatus, cluster: &ClusterState) -> Vec<Effect> {
    let may_serve = !status.needs_repair || update.metadata.deletion_timestamp.is_some();
    let uncordon = own_cordon(update, cluster)
        .filter(|_| may_serve)
        .map(|node| Effect::Uncordon { node: node.id.clone() });
    // Jobs that have ended stay for their logs, until Kubernetes removes them.
    let jobs = cluster.hooks.iter().flat_map(|jobs| jobs.group(&update.id.uid));
    let stop_hooks = jobs.filter(|job| job.outcome.is_none()).map(|job| Effect::StopHook(job.id.clone()));
    uncordon.into_iter().chain(stop_hooks).chain(remove_agents(update, cluster)).collect()
}

/// Does not wait for terminating pods: a dead host never confirms a deletion, and no kubelet starts a deleted pod.
pub fn remove_agents<'a>(
    update: &CachedUpdate,
    cluster: &'a ClusterState,
) -> impl Iterator<Item = Effect> + use<'a> {
    agents_of(update, cluster).filter(|pod| !pod.terminating).map(|pod| Effect::RemoveAgent(pod.id.clone()))
}

pub fn agents_of<'a>(
    update: &CachedUpdate,
    cluster: &'a ClusterState,
) -> impl Iterator<Item = &'a Cached<AgentPod>> + use<'a> {
    cluster.agents.as_ref().map(|agents| agents.group(&update.id.uid)).into_iter().flatten()
}

fn set_finalizer(update: &CachedUpdate, held: bool) -> Effect {
    let meta = Meta { finalizers: update.finalizers().to_vec(), ..Meta::default() };
    Effect::SetFinalizers {
        update: update.id.clone(),
        finalizers: meta.finalizers_with(names::FINALIZER, held),
    }
}

fn record(
    update: &CachedUpdate,
    mut status: NodeUpdateStatus,
    message: &str,
    reconcile: Reconcile<'_>,
) -> Option<Effect> {
    let generation = update.metadata.generation;
    let phase = (status.phase, status.phase.health());
    status.conditions = conditions::of_phase(phase, message, generation, &status.conditions, reconcile.now);
    status.observed_generation = generation;
    (update.status.as_ref() != Some(&status)).then(|| Effect::SetStatus {
        update: update.id.clone(),
        new_phase: status.phase != update.phase(),
        status: Box::new(status),
    })
}

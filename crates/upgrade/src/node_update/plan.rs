//! The life of a NodeUpdate: take the finalizer, run the phases, let go.

use refit_api::conditions::Summary;
use refit_api::{NodeUpdateStatus, names};
use refit_runtime::{Pass, Plan, Seen, Unknown};

use super::Effect;
use super::phases::{Phases, Wait};
use crate::SeenUpdate;
use crate::cluster::{ClusterState, Node};
use crate::drain::Answers;

pub struct Snapshot<'a> {
    pub update: &'a SeenUpdate,
    pub cluster: Result<&'a ClusterState, &'a Unknown>,
    pub answers: &'a Answers,
    pub agent_image: Option<&'a str>,
}

pub fn plan(snapshot: &Snapshot<'_>, pass: Pass<'_>) -> Plan<Effect> {
    let update = snapshot.update;
    let stored = || update.status.clone().unwrap_or_default();
    let cluster = match snapshot.cluster {
        Ok(cluster) => cluster,
        Err(reason @ Unknown::Failed(_)) if !update.phase().is_final() => {
            return Vec::from_iter(record(update, stored(), &format!("waiting: {reason}"), pass)).into();
        }
        Err(_) => return Plan::default(),
    };

    if update.phase().is_final() {
        let mut effects = release(update, &stored(), cluster);
        let keeps_cordon = own_cordon(update, cluster).is_some();
        if effects.is_empty() && !keeps_cordon && update.has_finalizer() {
            effects.push(set_finalizer(update, false));
        }
        return effects.into();
    }
    if !update.has_finalizer() && update.metadata.deletion_timestamp.is_none() {
        return vec![set_finalizer(update, true)].into();
    }

    let (status, Wait { mut message, mut effects, wake_at }) = Phases::new(snapshot, cluster, pass.now).run();
    if status.phase.is_final() {
        effects = release(update, &status, cluster);
    } else if let Some(error) = pass.last_error {
        message = format!("{message}; {error}");
    }
    Plan { effects: record(update, status, &message, pass).into_iter().chain(effects).collect(), wake_at }
}

/// For a NodeUpdate outside Refit's namespace. Another Refit may own it, so a status is never overwritten.
pub fn disown(update: &SeenUpdate, namespace: &str, pass: Pass<'_>) -> Plan<Effect> {
    let message = format!("ignored: Refit honours a NodeUpdate only in the namespace {namespace}");
    let status = NodeUpdateStatus::default();
    Vec::from_iter(record(update, status, &message, pass).filter(|_| update.status.is_none())).into()
}

fn own_cordon<'a>(update: &SeenUpdate, cluster: &'a ClusterState) -> Option<&'a Seen<Node>> {
    cluster.node_of(update).filter(|node| node.cordoned_by.as_ref() == Some(&update.id.uid))
}

/// Undoes what this update did, and nothing else.
fn release(update: &SeenUpdate, status: &NodeUpdateStatus, cluster: &ClusterState) -> Vec<Effect> {
    let may_serve = !status.needs_repair || update.metadata.deletion_timestamp.is_some();
    let uncordon = own_cordon(update, cluster)
        .filter(|_| may_serve)
        .map(|node| Effect::Uncordon { node: node.id.clone() });
    uncordon.into_iter().chain(remove_agents(update, cluster)).collect()
}

/// Does not wait for terminating pods: a dead host never confirms a deletion, and no kubelet starts a deleted pod.
pub fn remove_agents<'a>(
    update: &SeenUpdate,
    cluster: &'a ClusterState,
) -> impl Iterator<Item = Effect> + use<'a> {
    let pods = cluster.agents.group(&update.id.uid).filter(|pod| !pod.terminating);
    pods.map(|pod| Effect::RemoveAgent(pod.id.clone()))
}

fn set_finalizer(update: &SeenUpdate, held: bool) -> Effect {
    let others =
        update.metadata.finalizers.iter().flatten().filter(|name| *name != names::FINALIZER).cloned();
    let finalizers = others.chain(held.then(|| names::FINALIZER.to_owned())).collect();
    Effect::SetFinalizers { update: update.id.clone(), finalizers }
}

fn record(
    update: &SeenUpdate,
    mut status: NodeUpdateStatus,
    message: &str,
    pass: Pass<'_>,
) -> Option<Effect> {
    let generation = update.metadata.generation;
    let summary = Summary {
        health: status.phase.health(),
        reason: &format!("{:?}", status.phase),
        message,
        generation,
    };
    status.conditions = summary.conditions(&status.conditions, pass.now);
    status.observed_generation = generation;
    (update.status.as_ref() != Some(&status)).then(|| Effect::SetStatus {
        update: update.id.clone(),
        new_phase: status.phase != update.phase(),
        status: Box::new(status),
    })
}

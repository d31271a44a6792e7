//! The NodeUpdate controller: one node's way to one version.

mod confirm;
mod demand;
mod effect;
mod gates;
mod phases;
mod plan;
mod triggers;

#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use refit_api::conditions::Health;
use refit_api::{NodePhase, NodeUpdate, names};
use refit_runtime::{Controller, Error, Event, Full, Index, Key, Plan, Reconcile, Writer};
use serde_json::json;

pub use effect::{Effect, unfinished_mark};
pub use phases::why_not_begun;
pub use plan::{Snapshot, plan};
pub use triggers::Triggers;

use crate::observe::Cluster;
use crate::observe::evictions::Answers;
use crate::observe::prometheus::Prometheus;
use crate::observe::targets::{TargetCluster, TargetClusters};
use crate::triggers::management;

pub struct NodeUpdates {
    pub updates: Index<Full<NodeUpdate>>,
    pub clusters: TargetClusters,
    pub running_since: Timestamp,
    pub agent_image: Option<String>,
    pub prometheus: Option<Arc<Prometheus>>,
}

/// An effect, and the connection whose snapshot it was planned on.
pub struct Sited {
    effect: Effect,
    cluster: Option<Arc<Cluster>>,
}

impl fmt::Display for Sited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.effect.fmt(f)
    }
}

impl Controller for NodeUpdates {
    const NAME: &'static str = "node-update";
    type Key = Key;
    type Effect = Sited;

    fn keys(&self) -> Vec<Key> {
        let updates = self.updates.snapshot();
        updates.iter().flat_map(|updates| updates.iter()).map(|update| update.id.key.clone()).collect()
    }

    fn plan(&self, key: &Key, reconcile: Reconcile<'_>) -> Plan<Sited> {
        let Ok(updates) = self.updates.snapshot() else { return Plan::default() };
        let Some(update) = updates.get(key) else { return Plan::default() };
        let target_cluster = TargetCluster::of(update);
        let (cluster, Ok(lifecycle)) =
            (self.clusters.cluster(&target_cluster), self.clusters.lifecycle(&target_cluster))
        else {
            return Plan::default();
        };
        let Plan { effects, wake_at } = if let Some(reason) = self.clusters.ignores(&target_cluster) {
            plan::disown(update, &reason, reconcile)
        } else {
            let state = cluster.as_ref().map_err(Clone::clone).and_then(|cluster| {
                cluster.state().map_err(|why| match &target_cluster.cluster {
                    Some(name) => management::about(name, why),
                    None => why,
                })
            });
            let (answers, none) =
                (cluster.as_ref().map(|cluster| cluster.evictions.answers()), Answers::new());
            let (answers, agent_image) = (answers.as_deref().unwrap_or(&none), self.agent_image.as_deref());
            let reading = self.prometheus.as_ref().and_then(|prometheus| prometheus.reading(&update.id.uid));
            plan(
                &Snapshot {
                    update,
                    lifecycle,
                    cluster: state.as_ref(),
                    answers,
                    reading: reading.as_ref(),
                    has_prometheus: self.prometheus.is_some(),
                    running_since: self.running_since,
                    agent_image,
                },
                reconcile,
            )
        };
        let effects = effects.into_iter().map(|effect| Sited { effect, cluster: cluster.clone().ok() });
        Plan { effects: effects.collect(), wake_at }
    }

    async fn perform(&self, Sited { effect, cluster }: &Sited, writer: &Writer) -> Result<(), Error> {
        let reached =
            || cluster.as_deref().ok_or_else(|| Error::Failed("its cluster is out of reach".into()));
        let cordon = |by: Option<&String>| json!({"metadata": {"annotations": {names::CORDONED_BY: by}}, "spec": {"unschedulable": by.map(|_| true)}});
        let outcome = match effect {
            Effect::SetStatus { update, status, .. } => {
                return writer.set_status(&self.updates, update, status).await;
            }
            Effect::SetFinalizers { update, finalizers } => {
                return writer
                    .patch(&self.updates, update, json!({"metadata": {"finalizers": finalizers}}))
                    .await;
            }
            Effect::Cordon { node, update_uid } => {
                writer.patch(&reached()?.nodes, node, cordon(Some(update_uid))).await
            }
            Effect::Uncordon { node } => writer.patch(&reached()?.nodes, node, cordon(None)).await,
            Effect::MarkUnfinished { node, is_unfinished } => {
                writer.patch(&reached()?.nodes, node, unfinished_mark(*is_unfinished)).await
            }
            Effect::ConfirmUpdate(update) => return confirm::as_seen(&self.updates, update).await,
            Effect::ConfirmNode(node) => confirm::as_seen(&reached()?.nodes, node).await,
            Effect::ConfirmGone { node, uid } => confirm::gone(&reached()?.nodes, node, uid).await,
            Effect::Evict(evictions) => reached()?.evictions.send(evictions, &reached()?.pods, writer).await,
            Effect::SetEtcdTag(tag) => reached()?.set_etcd_tag(tag, writer).await,
            Effect::StartAgent(pod) => reached()?.start_agent(pod, writer).await,
            Effect::StartHook(run) => reached()?.start_hook(run, writer).await,
            Effect::StopHook(job) => writer.delete(&reached()?.hooks, job).await,
            Effect::Query { update_uid, queries } => {
                if let Some(prometheus) = &self.prometheus {
                    prometheus.ask(update_uid, queries).await;
                }
                Ok(())
            }
            Effect::RemoveAgent(pod) => writer.delete(&reached()?.agents, pod).await,
        };
        if let Err(Error::Failed(_)) = outcome {
            reached()?.invalidate();
        }
        outcome
    }

    fn event(&self, Sited { effect, .. }: &Sited) -> Option<Event> {
        let Effect::SetStatus { update, status, new_phase: true } = effect else { return None };
        let (regarding, reason) = (self.updates.reference(update), format!("{:?}", status.phase));
        match status.phase {
            NodePhase::Staging | NodePhase::Staged | NodePhase::Verifying | NodePhase::Gating => None,
            NodePhase::Unhealthy => Some(Event::warning(regarding, reason, status.message())),
            phase if phase.health() == Health::Stalled => {
                Some(Event::warning(regarding, reason, status.message()))
            }
            _ => Some(Event::normal(regarding, reason, status.message())),
        }
    }

    fn subject(&self, key: &Key) -> Option<ObjectReference> {
        Some(self.updates.reference(&self.updates.snapshot().ok()?.get(key)?.id))
    }
}

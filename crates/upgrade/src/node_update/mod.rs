//! The NodeUpdate controller: one node's way to one version.

mod agent;
mod effect;
mod phases;
mod plan;
mod triggers;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use refit_api::conditions::Health;
use refit_api::{NodePhase, NodeUpdate, names};
use refit_runtime::{Controller, Error, Index, Key, Notice, Pass, Plan, Whole, Writer};
use serde_json::json;

pub use effect::Effect;
pub use plan::{Snapshot, plan};

use crate::Settings;
use crate::cluster::Cluster;

pub struct NodeUpdates {
    pub updates: Index<Whole<NodeUpdate>>,
    pub cluster: Arc<Cluster>,
    pub settings: Settings,
}

impl Controller for NodeUpdates {
    const NAME: &'static str = "node-update";
    type Key = Key;
    type Effect = Effect;

    fn keys(&self) -> Vec<Key> {
        let updates = self.updates.snapshot();
        updates.iter().flat_map(|updates| updates.iter()).map(|update| update.id.key.clone()).collect()
    }

    fn plan(&self, key: &Key, pass: Pass<'_>) -> Plan<Effect> {
        let Ok(updates) = self.updates.snapshot() else { return Plan::default() };
        let Some(update) = updates.get(key) else { return Plan::default() };
        if key.namespace != self.settings.namespace {
            return plan::disown(update, &self.settings.namespace, pass);
        }
        let (cluster, answers) = (self.cluster.state(), self.cluster.evictions.answers());
        let agent_image = self.settings.agent_image.as_deref();
        plan(&Snapshot { update, cluster: cluster.as_ref(), answers: &answers, agent_image }, pass)
    }

    async fn perform(&self, effect: &Effect, writer: &Writer) -> Result<(), Error> {
        let cluster = &self.cluster;
        let cordon = |by: Option<&String>| json!({"metadata": {"annotations": {names::CORDONED_BY: by}}, "spec": {"unschedulable": by.map(|_| true)}});
        match effect {
            Effect::SetStatus { update, status, .. } => {
                writer.set_status(&self.updates, update, status).await
            }
            Effect::SetFinalizers { update, finalizers } => {
                writer.patch(&self.updates, update, json!({"metadata": {"finalizers": finalizers}})).await
            }
            Effect::Cordon { node, update_uid } => {
                writer.patch(&cluster.nodes, node, cordon(Some(update_uid))).await
            }
            Effect::Uncordon { node } => writer.patch(&cluster.nodes, node, cordon(None)).await,
            Effect::Evict(evictions) => cluster.evictions.send(evictions, &cluster.pods, writer).await,
            Effect::StartAgent(pod) => writer.create(&cluster.agents, cluster.agent_namespace(), pod).await,
            Effect::RemoveAgent(pod) => writer.delete(&cluster.agents, pod).await,
        }
    }

    fn notice(&self, effect: &Effect) -> Option<Notice> {
        let Effect::SetStatus { update, status, new_phase: true } = effect else { return None };
        let (regarding, reason) = (self.updates.reference(update), format!("{:?}", status.phase));
        match status.phase {
            NodePhase::Staging | NodePhase::Staged | NodePhase::Verifying => None,
            phase if phase.health() == Health::Stalled => {
                Some(Notice::warning(regarding, reason, status.message()))
            }
            _ => Some(Notice::normal(regarding, reason, status.message())),
        }
    }

    fn subject(&self, key: &Key) -> Option<ObjectReference> {
        Some(self.updates.reference(&self.updates.snapshot().ok()?.get(key)?.id))
    }
}

//! The ClusterUpgrade controller. Its one key is the cluster, which owns the budget.

mod admission;
mod control_planes;
mod effect;
mod plan;
mod progress;
mod rollback;
mod updates;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use refit_api::conditions::Health;
use refit_api::{ClusterUpgrade, NodeUpdate, RolloutPhase};
use refit_runtime::{Change, Controller, Error, Event, Full, Index, Plan, Reconcile, View, Waker, Writer};

pub use crate::plan::route::{Refusal, Survey};
pub use control_planes::{ailing_peer, heed_control_planes, unready_control_planes};
pub use effect::Effect;
pub use plan::{Snapshot, plan};

use crate::admission::claims;
use crate::node::why_not_begun;
use crate::observe::Cluster;
use crate::observe::targets::TargetCluster;

use crate::{CachedUpdate, CachedUpgrade};

const THIS_CLUSTER: &str = "cluster";

pub struct Rollouts {
    pub upgrades: Index<Full<ClusterUpgrade>>,
    pub updates: Index<Full<NodeUpdate>>,
    pub cluster: Arc<Cluster>,
    pub namespace: String,
}

impl Rollouts {
    pub fn wake_on_changes(&self, waker: &Waker<&'static str>) {
        fn wake_when<T: View>(
            index: &Index<T>,
            waker: &Waker<&'static str>,
            matters: impl Fn(&Change<'_, T>) -> bool + Send + Sync + 'static,
        ) {
            let waker = waker.clone();
            index.on_change(move |change| {
                if change.object().is_none() || matters(change) {
                    waker.wake(THIS_CLUSTER);
                }
            });
        }

        let milestones = |update: &CachedUpdate| {
            // These messages are repeated in the upgrade's.
            let soak = update.phase().is_in_service().then(|| update.message());
            let said = soak.or(why_not_begun(update)).map(str::to_owned);
            let marks = (update.has_finalizer(), claims::is_claimed(update));
            (update.id.uid.clone(), update.phase(), update.metadata.generation, marks, said)
        };
        // A rollback chooses its first nodes before any NodeUpdate is running.
        let (upgrades, cluster) = (self.upgrades.clone(), Arc::clone(&self.cluster));
        self.upgrades.on_change(move |_| {
            let rolls_back =
                |it: &CachedUpgrade| it.is_rolled_back() && it.phase() != RolloutPhase::RolledBack;
            cluster.want_for_rollback(upgrades.snapshot().is_ok_and(|all| all.iter().any(rolls_back)));
        });
        wake_when(&self.upgrades, waker, |_| true);
        wake_when(&self.cluster.nodes, waker, |_| true);
        let on_server = waker.clone();
        self.cluster.on_server_change(move || on_server.wake(THIS_CLUSTER));
        wake_when(
            &self.updates,
            waker,
            move |change| !matches!(change, Change::Object { old: Some(old), new: Some(new) } if milestones(old) == milestones(new)),
        );

        // A node goes on as soon as the pod that was in its way has gone.
        let (updates, target_cluster) = (self.updates.clone(), TargetCluster::local(&self.namespace));
        wake_when(&self.cluster.pods, waker, move |change| {
            if change.object().is_some_and(|pod| pod.is_control_plane_component()) {
                return true;
            }
            let Some(node) = change.object().and_then(|pod| pod.node.as_ref()) else { return false };
            let key = target_cluster.update_key(node);
            updates.snapshot().is_ok_and(|updates| updates.get(&key).is_some_and(|it| it.awaits_pods()))
        });
        let upgrades = self.upgrades.clone();
        let any_problem = move || {
            let statuses = upgrades.snapshot();
            statuses
                .iter()
                .flat_map(|table| table.iter())
                .flat_map(|u| &u.status)
                .any(|status| !status.problems.is_empty())
        };
        let on_budget = any_problem.clone();
        wake_when(&self.cluster.budgets, waker, move |_| on_budget());
        wake_when(&self.cluster.daemon_sets, waker, move |_| any_problem());
    }
}

impl Controller for Rollouts {
    const NAME: &'static str = "cluster-upgrade";
    type Key = &'static str;
    type Effect = Effect;

    fn keys(&self) -> Vec<Self::Key> {
        vec![THIS_CLUSTER]
    }

    fn plan(&self, _: &Self::Key, reconcile: Reconcile<'_>) -> Plan<Effect> {
        let (Ok(upgrades), Ok(updates)) = (self.upgrades.snapshot(), self.updates.snapshot()) else {
            return Plan::default();
        };
        let cluster = self.cluster.state();
        plan(
            &Snapshot {
                namespace: &self.namespace,
                upgrades: &upgrades,
                updates: &updates,
                cluster: cluster.as_ref(),
            },
            reconcile,
        )
    }

    async fn perform(&self, effect: &Effect, writer: &Writer) -> Result<(), Error> {
        match effect {
            Effect::SetStatus { upgrade, status, .. } => {
                writer.set_status(&self.upgrades, upgrade, status).await
            }
            Effect::Prepare(update) => writer.create(&self.updates, &self.namespace, update).await,
            Effect::Grant(update, grant) => writer.patch(&self.updates, update, grant.patch()).await,
            Effect::Delete(update) => writer.delete(&self.updates, update).await,
        }
    }

    fn event(&self, effect: &Effect) -> Option<Event> {
        let Effect::SetStatus { upgrade, status, new_phase: true } = effect else { return None };
        let (regarding, reason) = (self.upgrades.reference(upgrade), format!("{:?}", status.phase));
        Some(match status.phase.health() {
            Health::Stalled => Event::warning(regarding, reason, status.message()),
            _ => Event::normal(regarding, reason, status.message()),
        })
    }

    fn subject(&self, _: &Self::Key) -> Option<ObjectReference> {
        let upgrades = self.upgrades.snapshot().ok()?;

        let active =
            upgrades.in_namespace(&self.namespace).min_by_key(|u| u.phase() != RolloutPhase::Upgrading)?;
        Some(self.upgrades.reference(&active.id))
    }
}

//! The ClusterUpgrade controller. Its one key is the cluster, which owns the budget.

mod advance;
mod plan;
mod progress;
mod repeat;
mod resolve;
mod rollback;
mod updates;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ObjectReference;
use parking_lot::Mutex;
use refit_api::RolloutPhase;
use refit_runtime::{Change, Controller, Error, Event, Index, Plan, Reconcile, View, Waker, Writer};

pub use plan::{Planned, Snapshot, plan};

use crate::delivery::{self, Delivery};
use crate::observe::management::TargetClusters;
use crate::observe::{Cluster, Write};
use crate::{CachedUpdate, CachedUpgrade};

const THIS_CLUSTER: &str = "cluster";

/// The API server bounds a large rollout, so writes that each node would cause are shared by several.
const COUNTS_EVERY: SignedDuration = SignedDuration::from_secs(2);
const BATCH_FOR: SignedDuration = SignedDuration::from_millis(150);

pub struct Rollouts {
    clusters: TargetClusters,
    cluster: Arc<Cluster>,
    delivery: Option<Delivery>,
    pace: Mutex<Pace>,
}

#[derive(Default)]
struct Pace {
    counted_at: Timestamp,
    batching_since: Option<Timestamp>,
}

impl Pace {
    fn apply(
        &mut self,
        Planned { mut plan, counts, could_batch, .. }: Planned,
        now: Timestamp,
    ) -> Plan<Write> {
        if could_batch {
            let due = *self.batching_since.get_or_insert(now) + BATCH_FOR;
            if now < due {
                return Plan { effects: Vec::new(), wake_at: Some(due) };
            }
        }
        self.batching_since = None;
        if !counts.is_empty() {
            let due = self.counted_at + COUNTS_EVERY;
            if now < due {
                plan.wake_by(due);
            } else {
                self.counted_at = now;
                plan.effects.extend(counts);
            }
        }
        plan
    }
}

impl Rollouts {
    pub fn new(clusters: TargetClusters, cluster: Arc<Cluster>, delivery: Option<Delivery>) -> Self {
        Self { clusters, cluster, delivery, pace: Mutex::default() }
    }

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
        let TargetClusters { upgrades, updates, admissions, .. } = &self.clusters;
        let any_upgrade = |test: fn(&CachedUpgrade) -> bool| {
            let upgrades = upgrades.clone();
            move || upgrades.snapshot().is_ok_and(|all| all.iter().any(test))
        };

        // A rollback chooses its first nodes before any NodeUpdate is running.
        let rolls_back = any_upgrade(|it| it.is_rolled_back() && it.phase() != RolloutPhase::RolledBack);
        let cluster = Arc::clone(&self.cluster);
        upgrades.on_change(move |_| cluster.want_for_rollback(rolls_back()));

        wake_when(upgrades, waker, |_| true);
        wake_when(admissions, waker, |_| true);
        wake_when(&self.cluster.nodes, waker, |_| true);
        let (known, local) = (updates.clone(), self.clusters.local_cluster());
        wake_when(&self.cluster.agents, waker, move |change| {
            // An update that exists tells of its pod's end itself.
            let Change::Object { new: Some(pod), .. } = change else { return true };
            let key = local.update_key(pod.node.as_deref().unwrap_or_default());
            known
                .snapshot()
                .is_ok_and(|all| all.get(&key).is_none_or(|it| Some(&it.id.uid) != pod.update.as_ref()))
        });
        let on_server = waker.clone();
        self.cluster.on_server_change(move || on_server.wake(THIS_CLUSTER));
        wake_when(
            updates,
            waker,
            |change| !matches!(change, Change::Object { old: Some(old), new: Some(new) } if milestones(old) == milestones(new)),
        );

        // A node goes on as soon as the pod that was in its way has gone.
        let is_blocked = any_upgrade(|it| it.phase() == RolloutPhase::Blocked);
        let updates = updates.clone();
        let target = self.clusters.local_cluster();
        wake_when(&self.cluster.pods, waker, move |change| {
            if change.object().is_some_and(|pod| pod.is_control_plane_component()) || is_blocked() {
                return true;
            }
            let Some(node) = change.object().and_then(|pod| pod.node.as_ref()) else { return false };
            let key = target.update_key(node);
            updates.snapshot().is_ok_and(|updates| updates.get(&key).is_some_and(|it| it.awaits_pods()))
        });
        let has_problems = || any_upgrade(|it| it.status.iter().any(|status| !status.problems.is_empty()));
        let (on_budget, on_daemon_set, on_replica_set, on_stateful_set) =
            (has_problems(), has_problems(), has_problems(), has_problems());
        wake_when(&self.cluster.budgets, waker, move |_| on_budget());
        wake_when(&self.cluster.daemon_sets, waker, move |change| {
            // All that differs between two of them is kured's lock.
            on_daemon_set()
                || matches!(change, Change::Object { old: Some(old), new: Some(new) } if old.view != new.view)
        });
        let on_list = waker.clone();
        self.cluster.dependencies.on_list(move || on_list.wake(THIS_CLUSTER));
        wake_when(&self.cluster.replica_sets, waker, move |_| on_replica_set());
        wake_when(&self.cluster.stateful_sets, waker, move |_| on_stateful_set());
    }
}

/// What the rollout reads of a NodeUpdate that changes.
fn milestones(update: &CachedUpdate) -> impl PartialEq + '_ {
    // A soak's message is repeated in the upgrade's.
    let said = update.phase().is_in_service().then(|| update.message());
    let marks =
        (update.has_finalizer(), update.metadata.deletion_timestamp.is_some(), update.awaits_rollback());
    (&update.id.uid, update.phase(), update.spec.hold, update.slots_taken(), update.wait(), marks, said)
}

impl Controller for Rollouts {
    const NAME: &'static str = "cluster-upgrade";

    type Key = &'static str;
    type Effect = Write;

    fn keys(&self) -> Vec<Self::Key> {
        vec![THIS_CLUSTER]
    }

    fn plan(&self, _: &Self::Key, reconcile: Reconcile<'_>) -> Plan<Write> {
        let (Ok(upgrades), Ok(updates)) =
            (self.clusters.upgrades.snapshot(), self.clusters.updates.snapshot())
        else {
            return Plan::default();
        };
        let admissions = self.clusters.admissions.snapshot();
        let cluster = self.cluster.state();
        let snapshot = Snapshot {
            namespace: &self.clusters.namespace,
            upgrades: &upgrades,
            updates: &updates,
            admissions: admissions.as_deref(),
            cluster: cluster.as_ref(),
            delivery: self.delivery.as_ref(),
        };
        let planned = plan(&snapshot, reconcile);
        self.cluster.want_for_rollout(planned.needs_agents);
        if cluster.is_ok() {
            self.cluster.want_configuration(planned.needs_configuration);
        }
        self.pace.lock().apply(planned, reconcile.now)
    }

    async fn perform(&self, write: &Write, writer: &Writer) -> Result<(), Error> {
        let write = &*delivery::equipped(self.delivery.as_ref(), write, Some(&self.cluster)).await?;
        self.clusters.apply(write, Some(&self.cluster), writer).await
    }

    fn event(&self, write: &Write) -> Option<Event> {
        self.clusters.event(write)
    }

    fn subject(&self, _: &Self::Key) -> Option<ObjectReference> {
        let upgrades = self.clusters.upgrades.snapshot().ok()?;
        let own = upgrades.in_namespace(&self.clusters.namespace);
        let active = own.min_by_key(|upgrade| upgrade.phase() != RolloutPhase::Upgrading)?;
        Some(self.clusters.upgrades.reference(&active.id))
    }
}

//! The NodeUpdate controller, which takes one node through its steps.

mod demand;
mod effect;
mod gates;
mod own_writes;
mod plan;
mod save;
mod steps;
mod wakers;

#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use parking_lot::Mutex;
use refit_runtime::{AnyIndex, Controller, Error, Event, Key, Plan, Reconcile, Writer};

pub use effect::Effect;
pub use own_writes::OwnWrites;
pub use plan::{Snapshot, plan};
pub use save::start_staging;
pub use wakers::Wakers;

use crate::delivery::{self, Delivery};
use crate::observe::evictions::Answers;
use crate::observe::management::{TargetClusters, about};
use crate::observe::prometheus::Prometheus;
use crate::observe::{Cluster, TargetCluster};

pub struct NodeUpdates {
    pub clusters: TargetClusters,
    pub delivery: Option<Delivery>,
    pub prometheus: Option<Arc<Prometheus>>,
    pub own_writes: Mutex<OwnWrites>,
}

/// An effect, and the connection whose snapshot it was planned on.
pub struct Connected {
    effect: Effect,
    cluster: Option<Arc<Cluster>>,
}

impl fmt::Display for Connected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.effect.fmt(f)
    }
}

impl Controller for NodeUpdates {
    const NAME: &'static str = "node-update";

    type Key = Key;
    type Effect = Connected;

    fn keys(&self) -> Vec<Key> {
        let updates = self.clusters.updates.snapshot();
        updates.iter().flat_map(|updates| updates.iter()).map(|update| update.id.key.clone()).collect()
    }

    fn plan(&self, key: &Key, reconcile: Reconcile<'_>) -> Plan<Connected> {
        let Ok(updates) = self.clusters.updates.snapshot() else { return Plan::default() };
        let Some(update) = updates.get(key) else {
            self.own_writes.lock().forget(key);
            return Plan::default();
        };
        let is_own_write = self.own_writes.lock().is_shown_by(update);
        let target = TargetCluster::of(update);
        let Ok(lifecycle) = self.clusters.lifecycle(&target) else { return Plan::default() };
        let cluster = self.clusters.cluster(&target);
        let Plan { effects, wake_at } = if let Some(reason) = self.clusters.ignores(&target) {
            plan::disown(update, &reason, reconcile)
        } else {
            let state = cluster.as_ref().map_err(Clone::clone).and_then(|cluster| {
                cluster.state().map_err(|why| match &target.cluster {
                    Some(name) => about(name, why),
                    None => why,
                })
            });
            let answers = cluster.as_ref().map(|cluster| cluster.evictions.answers());
            let no_answers = Answers::new();
            let reading = self.prometheus.as_ref().and_then(|prometheus| prometheus.reading(&update.id.uid));
            let admissions = self.clusters.admissions.snapshot();
            let mut outages = self.clusters.updates.outages();
            outages.extend(cluster.iter().flat_map(|cluster| cluster.outages()));
            let snapshot = Snapshot {
                update,
                updates: &updates,
                admissions: admissions.as_deref().ok(),
                is_own_write,
                lifecycle,
                cluster: state.as_ref(),
                answers: answers.as_deref().unwrap_or(&no_answers),
                reading: reading.as_ref(),
                has_prometheus: self.prometheus.is_some(),
                outages: &outages,
                delivery: self.delivery.as_ref(),
            };
            plan(&snapshot, reconcile)
        };
        let effects = effects.into_iter().map(|effect| Connected { effect, cluster: cluster.clone().ok() });
        Plan { effects: effects.collect(), wake_at }
    }

    async fn perform(&self, Connected { effect, cluster }: &Connected, writer: &Writer) -> Result<(), Error> {
        let reached =
            || cluster.as_deref().ok_or_else(|| Error::Failed("its cluster is out of reach".into()));
        let outcome = match effect {
            Effect::Write(write) => {
                let write = &*delivery::equipped(self.delivery.as_ref(), write, cluster.as_deref()).await?;
                self.own_writes.lock().sending(write);
                self.clusters.apply(write, cluster.as_deref(), writer).await?;
                self.own_writes.lock().answered(write);
                return Ok(());
            }
            Effect::Evict(evictions) => reached()?.evictions.send(evictions, &reached()?.pods, writer).await,
            Effect::SetEtcdTag(tag) => reached()?.set_etcd_tag(tag, writer).await,
            Effect::StartHook(run) => reached()?.start_hook(run, writer).await,
            Effect::Query { update_uid, queries } => {
                if let Some(prometheus) = &self.prometheus {
                    prometheus.ask(update_uid, queries).await;
                }
                Ok(())
            }
        };
        if let Err(Error::Failed(_)) = outcome {
            reached()?.invalidate();
        }
        outcome
    }

    fn forget(&self) {
        *self.own_writes.lock() = OwnWrites::default();
    }

    fn event(&self, Connected { effect, .. }: &Connected) -> Option<Event> {
        let Effect::Write(write) = effect else { return None };
        self.clusters.event(write)
    }

    fn subject(&self, key: &Key) -> Option<ObjectReference> {
        self.clusters.updates.reference_by_key(key)
    }
}

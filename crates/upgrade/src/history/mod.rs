//! Keeps a `RunRecord` for each run, whatever began it, and tells a chat when its outcome changes.
//!
//! Nothing reads a record to decide about a node, so a failure here holds up no upgrade.

mod news;
mod notifier;
mod record;
mod sighting;

#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, VecDeque};
use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use refit_api::{ClusterUpgrade, NodeUpdate, RunRecord, RunSummary, names};
use refit_runtime::{
    Change, Controller, Error, Event, Executor, FIELD_MANAGER, Identity, Index, Key, Metrics, Plan, Queue,
    Reconcile, Scope, View, Waker, Writer, clock,
};
use serde::Deserialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;

pub use notifier::Notifier;
pub use sighting::selector_text;

use self::sighting::{Sighting, Snapshot};
use crate::observe::TargetCluster;
use crate::observe::management::TargetClusters;

/// A standby records nothing, and must not grow for it.
const MOST_DELETED: usize = 500;

/// A record without its lists, which only a write needs.
#[derive(Clone, Debug, PartialEq, Deserialize)]
struct Header {
    spec: RunSummary,
}

impl View for Header {}

/// Its keys are clusters: a Cluster's, or Refit's namespace and no name for its own.
#[derive(Clone)]
pub(crate) struct Recorder {
    clusters: TargetClusters,
    records: Index<Header>,
    notifier: Option<Arc<Notifier>>,
    /// NodeUpdates that may have gone before their end was recorded, as when a node's next stage began.
    deleted: Arc<Mutex<VecDeque<NodeUpdate>>>,
    is_stopping: Arc<AtomicBool>,
}

#[derive(Debug)]
pub(crate) enum Effect {
    Record(Key, Box<Sighting>),
    Prune(Identity),
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Record(key, sighting) => {
                write!(f, "record the run {key} as {:?}", sighting.summary.outcome)
            }
            Self::Prune(id) => write!(f, "delete the old RunRecord {}", id.key),
        }
    }
}

fn key_of(update: &NodeUpdate) -> Key {
    Key::new(update.namespace().unwrap_or_default(), update.cluster().unwrap_or_default())
}

impl Recorder {
    pub fn new(clusters: TargetClusters, notifier: Option<Arc<Notifier>>) -> Self {
        let records = Index::of::<RunRecord>(clusters.updates.client(), Scope::default());
        Self { clusters, records, notifier, deleted: Arc::default(), is_stopping: Arc::default() }
    }

    pub fn watch(&self, metrics: Metrics) -> impl Future<Output = Infallible> + use<> {
        self.records.clone().watch(metrics)
    }

    /// Ends after `others`, with what they did last on record.
    pub async fn run_beside(&self, others: impl Future, executor: &Executor, shutdown: &CancellationToken) {
        let queue = Queue::default();
        self.wake_on_changes(&queue.waker());
        tokio::join!(
            async { drop(others.await) },
            queue.run(self.clone(), executor.clone(), shutdown.clone())
        );
        self.is_stopping.store(true, Relaxed);
        executor.reconcile_last(self.clone()).await;
        if let Some(notifier) = &self.notifier {
            notifier.flush().await;
        }
    }

    fn wake_on_changes(&self, waker: &Waker<Key>) {
        let (on_upgrade, own) = (waker.clone(), Key::new(&self.clusters.namespace, ""));
        self.clusters.upgrades.on_change(move |_| on_upgrade.wake(own.clone()));
        let on_list = waker.clone();
        self.records.on_change(move |change| match change.object() {
            Some(it) => on_list.wake(it.id.key.beside(it.spec.cluster.as_deref().unwrap_or_default())),
            None => on_list.wake_all(),
        });
        let (waker, deleted) = (waker.clone(), Arc::clone(&self.deleted));
        self.clusters.updates.on_change(move |change| {
            let Change::Object { old, new } = change else { return waker.wake_all() };
            let gone = old.filter(|old| new.is_none_or(|new| new.id.uid != old.id.uid));
            if let Some(gone) = gone.filter(|it| sighting::is_worth_recording(it)) {
                let mut deleted = deleted.lock();
                if deleted.len() == MOST_DELETED {
                    deleted.pop_front();
                }
                deleted.push_back(gone.view.0.clone());
            }
            if old.map(|it| sighting::milestone(it)) != new.map(|it| sighting::milestone(it)) {
                change.object().into_iter().for_each(|update| waker.wake(key_of(update)));
            }
        });
    }

    async fn record(&self, key: &Key, sighting: &Sighting, writer: &Writer) -> Result<(), Error> {
        let api = Api::<RunRecord>::namespaced(self.records.client().clone(), &key.namespace);
        let stored = api.get_opt(&key.name).await?;
        let mut spec = record::revise(stored.as_ref().map(|it| &it.spec), sighting, clock::now());
        if let Some(stored) = &stored {
            let id = Identity {
                key: key.clone(),
                uid: stored.uid().unwrap_or_default(),
                resource_version: stored.resource_version().unwrap_or_default(),
            };
            writer.patch(&self.records, &id, json!({"spec": spec})).await?;
        } else {
            if let Some(upgrade) = &sighting.upgrade {
                spec.summary.requested_by = self.requester(upgrade).await?;
            }
            writer.create(&self.records, &key.namespace, &RunRecord::new(&key.name, spec.clone())).await?;
        }
        self.deleted
            .lock()
            .retain(|update| !sighting.deleted.iter().any(|uid| Some(uid) == update.metadata.uid.as_ref()));
        // After the write, so that no restart and no other replica says it again.
        if let Some(notifier) = &self.notifier {
            let before = stored.map(|it| it.spec.summary.outcome);
            for text in news::of(key, &spec, before, notifier.cluster()) {
                notifier.post(text);
            }
        }
        Ok(())
    }

    /// The cache has no managed fields, which tell a command's request from an edit that came after one.
    async fn requester(&self, upgrade: &str) -> Result<String, Error> {
        let api = Api::<ClusterUpgrade>::namespaced(self.records.client().clone(), &self.clusters.namespace);
        let found =
            api.list_metadata(&ListParams::default().fields(&format!("metadata.name={upgrade}"))).await?;
        let Some(found) = found.items.first() else { return Ok(String::new()) };
        let asks = |fields: &serde_json::Value| {
            let run = &fields["f:metadata"]["f:annotations"][format!("f:{}", names::RUN)];
            fields["f:spec"].is_object() || run.is_object()
        };
        let writers = found.managed_fields().iter().filter(|it| it.fields_v1.iter().any(|it| asks(&it.0)));
        let last = writers.max_by_key(|it| &it.time).and_then(|it| it.manager.as_deref());
        Ok(sighting::brief(&match (last, found.annotations().get(names::REQUESTED_BY)) {
            (Some(FIELD_MANAGER) | None, Some(person)) => person.clone(),
            (Some(program), _) => format!("{program} (ClusterUpgrade {upgrade})"),
            (None, None) => format!("ClusterUpgrade {upgrade}"),
        }))
    }
}

impl Controller for Recorder {
    const NAME: &'static str = "history";

    type Key = Key;
    type Effect = Effect;

    fn keys(&self) -> Vec<Key> {
        let mut keys = BTreeSet::from([Key::new(&self.clusters.namespace, "")]);
        if let (Ok(updates), Ok(records)) = (self.clusters.updates.snapshot(), self.records.snapshot()) {
            keys.extend(updates.iter().filter(|it| it.cluster().is_some()).map(|it| key_of(it)));
            keys.extend(records.iter().filter_map(|it| Some(it.id.key.beside(it.spec.cluster.as_ref()?))));
        }
        keys.into_iter().collect()
    }

    fn plan(&self, key: &Key, Reconcile { now, .. }: Reconcile<'_>) -> Plan<Effect> {
        let cluster = Some(key.name.clone()).filter(|name| !name.is_empty());
        let target = TargetCluster { namespace: key.namespace.clone(), cluster };
        if self.clusters.is_in_other_shard(&target) || self.clusters.ignores(&target).is_some() {
            return Plan::default();
        }
        let (Ok(records), Ok(updates)) = (self.records.snapshot(), self.clusters.updates.snapshot()) else {
            return Plan::default();
        };
        let upgrades = match self.clusters.upgrades.snapshot() {
            _ if target.cluster.is_some() => Arc::default(),
            Ok(upgrades) => upgrades,
            Err(_) => return Plan::default(),
        };
        let deleted = self.deleted.lock();
        let snapshot = Snapshot {
            target: &target,
            records: records
                .in_namespace(&key.namespace)
                .filter(|it| it.spec.cluster == target.cluster)
                .collect(),
            upgrades: upgrades.in_namespace(&key.namespace).map(|it| &it.view.0).collect(),
            updates: updates
                .in_namespace(&key.namespace)
                .filter(|it| target.holds(it))
                .map(|it| &it.view.0)
                .collect(),
            deleted: deleted.iter().filter(|it| key_of(it) == *key).collect(),
            is_stopping: self.is_stopping.load(Relaxed),
        };
        sighting::plan(&snapshot, now)
    }

    async fn perform(&self, effect: &Effect, writer: &Writer) -> Result<(), Error> {
        match effect {
            Effect::Record(key, sighting) => Box::pin(self.record(key, sighting, writer)).await,
            Effect::Prune(id) => writer.delete(&self.records, id).await,
        }
    }

    fn event(&self, _: &Effect) -> Option<Event> {
        None
    }

    fn subject(&self, _: &Key) -> Option<ObjectReference> {
        None
    }
}

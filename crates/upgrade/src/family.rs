//! Wires the upgrade controllers to their watches.

use std::convert::Infallible;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all, select_all};
use kube::Client;
use refit_api::{Admission, ClusterUpgrade, NodeUpdate, Trigger};
use refit_runtime::{Executor, Index, Key, Metrics, Queue, Scope, Shard, Unknown};
use tokio_util::sync::CancellationToken;

use crate::delivery::Delivery;
use crate::history::{Notifier, Recorder};
use crate::node::{self, NodeUpdates};
use crate::observe::management::{Management, TargetClusters};
use crate::observe::prometheus::Prometheus;
use crate::observe::{Cluster, TargetCluster};
use crate::triggers::cluster_api::extension::Extension;
use crate::triggers::cluster_upgrade::Rollouts;
use crate::triggers::eks_anywhere::EksAnywherePlanner;
use crate::triggers::machine_runs::Machines;
use crate::triggers::machines::Managed;
use crate::triggers::wakers::Wakers;

/// A reconcile may wait half a minute for a cluster that has just gone silent, and must not keep others waiting.
const NODE_RECONCILES: usize = 256;

/// What only the operator's flags may decide.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Where agent pods run, and the one namespace in which objects about this cluster are honoured.
    pub namespace: String,
    /// Without one, Refit can release nodes but cannot start a step.
    pub delivery: Option<Delivery>,
    pub triggers: Vec<Trigger>,
    /// The Clusters on which to act. It has no bearing on the cluster that Refit runs in.
    pub shard: Shard,
}

/// The upgrade controllers and all that they observe.
pub struct Family {
    delivery: Option<Delivery>,
    notifier: Option<Arc<Notifier>>,
    prometheus: Option<Arc<Prometheus>>,
    clusters: TargetClusters,
}

/// What runs: controllers, which end at shutdown, and watches, which never do.
#[derive(Default)]
struct Tasks {
    controllers: Vec<BoxFuture<'static, ()>>,
    watches: Vec<BoxFuture<'static, Infallible>>,
}

impl Family {
    pub fn new(client: &Client, Settings { namespace, delivery, triggers, shard }: Settings) -> Self {
        let updates = Index::of::<NodeUpdate>(client, Scope::default());
        let admissions = Index::of::<Admission>(client, Scope::default());
        let [local, hooks, eks] = Trigger::ALL.map(|trigger| triggers.contains(&trigger));
        let clusters = TargetClusters {
            local: local.then(|| Arc::new(Cluster::new(client, &namespace))),
            management: (hooks || eks).then(|| {
                Arc::new(Management::new(client, updates.clone(), admissions.clone(), hooks, eks, &shard))
            }),
            upgrades: Index::of::<ClusterUpgrade>(client, Scope::default()),
            updates,
            admissions,
            namespace,
            shard,
        };
        Self { delivery, notifier: None, prometheus: None, clusters }
    }

    /// Without one, a node whose gates have queries does not start.
    pub fn with_prometheus(self, prometheus: Option<Arc<Prometheus>>) -> Self {
        Self { prometheus, ..self }
    }

    pub fn with_notifier(self, notifier: Option<Arc<Notifier>>) -> Self {
        Self { notifier, ..self }
    }

    /// What answers Cluster API's hooks, if that trigger runs.
    pub fn extension(&self, metrics: Metrics, dry_run: bool) -> Option<Extension> {
        let management = self.clusters.management.clone().filter(|management| management.hooks)?;
        Some(Extension { management, metrics, dry_run })
    }

    /// Shows `visit` each NodeUpdate that this family is in charge of, or none while they are not known.
    pub fn visit_updates(&self, visit: impl FnMut(&NodeUpdate)) {
        let Ok(updates) = self.clusters.updates.snapshot() else { return };
        let is_own = |target_cluster: TargetCluster| {
            !self.clusters.is_in_other_shard(&target_cluster)
                && self.clusters.ignores(&target_cluster).is_none()
        };
        updates
            .iter()
            .filter(|update| is_own(TargetCluster::of(update)))
            .map(|update| &update.view.0)
            .for_each(visit);
    }

    /// Likewise for ClusterUpgrades.
    pub fn visit_upgrades(&self, visit: impl FnMut(&ClusterUpgrade)) {
        let Ok(upgrades) = self.clusters.upgrades.snapshot() else { return };
        upgrades.in_namespace(&self.clusters.namespace).map(|upgrade| &upgrade.view.0).for_each(visit);
    }

    fn start(&self, executor: &Executor, shutdown: &CancellationToken) -> Tasks {
        let (mut tasks, metrics) = (Tasks::default(), executor.metrics());
        let queue = Queue::default().concurrency(NODE_RECONCILES);
        let triggers = node::Wakers::new(queue.waker(), &self.clusters);
        let node_updates = NodeUpdates {
            clusters: self.clusters.clone(),
            delivery: self.delivery.clone(),
            prometheus: self.prometheus.clone(),
            own_writes: parking_lot::Mutex::default(),
        };
        tasks.controllers.push(queue.run(node_updates, executor.clone(), shutdown.clone()).boxed());
        tasks.watches.push(self.clusters.updates.clone().watch(metrics.clone()).boxed());
        tasks.watches.push(self.clusters.admissions.clone().watch(metrics.clone()).boxed());

        if let Some(cluster) = &self.clusters.local {
            let queue = Queue::default();
            let rollouts = Rollouts::new(self.clusters.clone(), Arc::clone(cluster), self.delivery.clone());
            rollouts.wake_on_changes(&queue.waker());
            triggers.attach(self.clusters.local_cluster(), cluster);
            tasks.controllers.push(queue.run(rollouts, executor.clone(), shutdown.clone()).boxed());
            tasks.watches.push(self.clusters.upgrades.clone().watch(metrics.clone()).boxed());
            tasks.watches.push(refit_cluster_api::Observer::watch(Arc::clone(cluster), metrics.clone()));
        }

        if let Some(management) = self.clusters.management.clone() {
            let (machines, eks) = (Queue::default(), Queue::default());
            let wakers = Wakers::new(&management, machines.waker(), eks.waker());
            tasks.controllers.extend([
                machines
                    .run(
                        Managed::<Machines>::new(&management, &self.clusters),
                        executor.clone(),
                        shutdown.clone(),
                    )
                    .boxed(),
                eks.run(
                    Managed::<EksAnywherePlanner>::new(&management, &self.clusters),
                    executor.clone(),
                    shutdown.clone(),
                )
                .boxed(),
            ]);
            let (namespace, listeners) =
                (self.clusters.namespace.clone(), (Arc::clone(&triggers), wakers.clone()));
            let open = move |key: &Key, client: Client| {
                let cluster = Arc::new(Cluster::new(&client, &namespace));
                listeners.0.attach(TargetCluster::workload(key), &cluster);
                listeners.1.attach(key, &cluster);
                cluster
            };
            let changed = move |key: &Key| {
                triggers.cluster_changed(&TargetCluster::workload(key));
                wakers.cluster_changed(key);
            };
            tasks
                .watches
                .push(Arc::clone(&management.connections).run(open, changed, metrics.clone()).boxed());
            let metrics = metrics.clone();
            tasks.watches.push(async move { management.watch(&metrics).await }.boxed());
        }
        tasks
    }
}

impl refit_runtime::Family for Family {
    /// Workload clusters have no say: one that is away must not take the hooks from the others.
    fn readiness(&self) -> Result<(), Unknown> {
        let required = |why: Unknown| Unknown::Failed(why.to_string());
        self.clusters.updates.snapshot().map_err(required)?;
        self.clusters.admissions.snapshot().map_err(required)?;
        if let Some(cluster) = &self.clusters.local {
            self.clusters.upgrades.snapshot().map_err(required)?;
            cluster.state()?;
        }
        self.clusters.management.iter().try_for_each(|management| {
            let state = management.state()?;
            if management.eks.is_some() { state.eks.map(drop) } else { Ok(()) }
        })
    }

    fn run(self: Arc<Self>, executor: Executor, shutdown: CancellationToken) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let Tasks { controllers, mut watches } = self.start(&executor, &shutdown);
            let recorder = Recorder::new(self.clusters.clone(), self.notifier.clone());
            watches.push(recorder.watch(executor.metrics().clone()).boxed());
            tokio::select! {
                () = recorder.run_beside(join_all(controllers), &executor, &shutdown) => {}
                (never, ..) = select_all(watches) => match never {},
            }
        })
    }
}

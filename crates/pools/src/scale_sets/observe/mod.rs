//! Every watch of the family.

mod secrets;
mod triggers;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use futures::FutureExt;
use k8s_openapi::api::core::v1;
use kube::Client;
use parking_lot::Mutex;
use refit_cluster_api::{Cluster, Connections, Machine, kinds};
use refit_runtime::{AnyIndex, Index, Key, Metrics, Scope, Shard, Unknown, View, Waker};

use self::secrets::Secrets;
use self::triggers::Triggers;
use super::Family;
use super::azure::ScaleSets;
use super::effect::Target;
use super::names::{CHILD_KIND, POOL_KIND};
use super::pool::Needs;
use super::snapshot::Snapshot;
use super::view::{self, AzureCluster, Child, ClusterIdentity, ManagedControlPlane, Namespace, Pool};
use crate::machine_pool::MachinePool;
use crate::nodes::{Node, Workload};

/// The watches that run whether or not there is a pool.
#[derive(Clone)]
pub struct Indexes {
    pub pools: Index<Pool>,
    pub children: Index<Child>,
    pub clusters: Index<Cluster>,
    pub machine_pools: Index<MachinePool>,
    pub machines: Index<Machine>,
    azure_clusters: Index<AzureCluster>,
    control_planes: Index<ManagedControlPlane>,
    identities: Index<ClusterIdentity>,
    namespaces: Index<Namespace>,
}

impl Indexes {
    pub fn new(client: &Client) -> Self {
        Self {
            pools: view::index(client, POOL_KIND),
            children: view::index(client, CHILD_KIND),
            clusters: kinds::CLUSTER.index(client, Scope::default()),
            machine_pools: kinds::MACHINE_POOL.index(client, Scope::default()),
            machines: kinds::MACHINE.index(client, Scope::default()),
            azure_clusters: view::index(client, "AzureCluster"),
            control_planes: view::index(client, "AzureManagedControlPlane"),
            identities: view::index(client, "AzureClusterIdentity"),
            namespaces: Index::of::<v1::Namespace>(client, Scope::default()),
        }
    }

    /// `None` for Secrets, which are watched one by one.
    pub fn of(&self, kind: Target) -> Option<&dyn AnyIndex> {
        match kind {
            Target::Pool => Some(&self.pools),
            Target::Child => Some(&self.children),
            Target::Machine => Some(&self.machines),
            Target::MachinePool => Some(&self.machine_pools),
            Target::Secret => None,
        }
    }

    pub fn readiness(&self) -> Result<(), Unknown> {
        self.pools.snapshot()?;
        self.children.snapshot()?;
        self.clusters.snapshot()?;
        self.machine_pools.snapshot()?;
        self.machines.snapshot()?;
        self.identities.snapshot()?;
        self.namespaces.snapshot()?;
        // A cluster needs only one of these kinds.
        let either = [self.azure_clusters.snapshot().err(), self.control_planes.snapshot().err()];
        either.into_iter().flatten().find(|why| !matches!(why, Unknown::Absent(_))).map_or(Ok(()), Err)
    }
}

pub struct Observed {
    pub indexes: Indexes,
    pub secrets: Secrets,
    pub azure: ScaleSets,
    shard: Shard,
    workloads: Arc<Connections<Workload<Node>>>,
    /// The workload cluster of each pool that reads one.
    clusters_of_pools: Mutex<BTreeMap<Key, Key>>,
    triggers: Triggers,
    metrics: Metrics,
}

impl Observed {
    pub fn new(family: &Family, pools: Waker<Key>, children: Waker<Key>, metrics: &Metrics) -> Self {
        let client = family.indexes.pools.client();
        let triggers = Triggers::install(&family.indexes, pools, children);
        Self {
            indexes: family.indexes.clone(),
            secrets: Secrets::new(client, triggers.clone(), metrics.clone()),
            azure: ScaleSets::new(Arc::clone(&family.access)),
            shard: family.shard.clone(),
            workloads: Connections::new(client),
            clusters_of_pools: Mutex::default(),
            triggers,
            metrics: metrics.clone(),
        }
    }

    pub fn snapshot(&self, pool: &Key) -> Snapshot {
        let cluster = self.clusters_of_pools.lock().get(pool).cloned().ok_or(Unknown::NotYet);
        Snapshot {
            shard: self.shard.clone(),
            pools: self.indexes.pools.snapshot(),
            children: self.indexes.children.snapshot(),
            clusters: self.indexes.clusters.snapshot(),
            machine_pools: self.indexes.machine_pools.snapshot(),
            machines: self.indexes.machines.snapshot(),
            azure_clusters: self.indexes.azure_clusters.snapshot(),
            control_planes: self.indexes.control_planes.snapshot(),
            identities: self.indexes.identities.snapshot(),
            namespaces: self.indexes.namespaces.snapshot(),
            secrets: self.secrets.snapshot(pool),
            nodes: cluster.and_then(|cluster| self.workloads.get(&cluster)?.nodes.snapshot()),
            // Last, so that a child that is gone is never seen beside a survey that still has its VM.
            azure: self.azure.cache(pool),
        }
    }

    /// With the pools that went unnoticed while the watch was down, whose reads must stop.
    pub fn pool_keys(&self) -> Vec<Key> {
        let mut keys = keys_of(&self.indexes.pools);
        keys.extend(self.clusters_of_pools.lock().keys().cloned());
        keys
    }

    /// Each pool's next reconcile starts its poller afresh.
    pub fn forget_azure(&self) {
        self.azure.stop_all();
        self.wake_all();
    }

    pub fn wake_all(&self) {
        self.pool_keys().iter().for_each(|pool| self.triggers.wake_with_children(pool));
    }

    /// Starts the reads that a pool needs, and stops those that it no longer does.
    pub fn provide(&self, pool: &Key, Needs { secrets, workload, poll_spec }: Needs) {
        self.secrets.want(pool, secrets);
        let (triggers, key) = (self.triggers.clone(), pool.clone());
        self.azure.follow(pool, poll_spec, move || triggers.wake_with_children(&key));

        let mut clusters = self.clusters_of_pools.lock();
        if clusters.get(pool) != workload.as_ref() {
            clusters.remove(pool);
            clusters.extend(workload.map(|cluster| (pool.clone(), cluster)));
            self.workloads.want(clusters.values().cloned().collect());
            self.triggers.wake_with_children(pool);
        }
    }

    pub async fn watch(&self) -> Infallible {
        let (on_open, on_change, metrics) = (self.triggers.clone(), self.triggers.clone(), &self.metrics);
        let open = move |cluster: &Key, client: Client| {
            let workload = Workload::new(&client, Scope::default());
            on_open.follow_nodes(cluster, &workload.nodes);
            workload
        };
        let changed = move |cluster: &Key| on_change.wake_namespace(&cluster.namespace);
        let indexes = self.indexes.clone();
        let watches = [
            Arc::clone(&self.workloads).run(open, changed, metrics.clone()).boxed(),
            indexes.pools.watch(metrics.clone()).boxed(),
            indexes.children.watch(metrics.clone()).boxed(),
            indexes.clusters.watch(metrics.clone()).boxed(),
            indexes.machine_pools.watch(metrics.clone()).boxed(),
            indexes.machines.watch(metrics.clone()).boxed(),
            indexes.azure_clusters.watch(metrics.clone()).boxed(),
            indexes.control_planes.watch(metrics.clone()).boxed(),
            indexes.identities.watch(metrics.clone()).boxed(),
            indexes.namespaces.watch(metrics.clone()).boxed(),
        ];
        futures::future::select_all(watches).await.0
    }
}

pub fn keys_of<T: View>(index: &Index<T>) -> Vec<Key> {
    index.snapshot().iter().flat_map(|table| table.iter()).map(|object| object.id.key.clone()).collect()
}

//! Every watch of the family.

mod triggers;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use kube::Client;
use kube::core::{ApiResource, GroupVersionKind};
use refit_cluster_api::{Cluster, Connections, kinds};
use refit_runtime::{AnyIndex, Index, Key, Metrics, Scope, Shard, Unknown, Waker, backoff, describe};

use self::triggers::Triggers;
use super::effect::Target;
use super::kinds::{AsoKind, Role, Subject};
use super::names::AGENT_POOL_LABEL;
use super::plan::Snapshot;
use super::view::{AksNode, Managed, Resource, SecretView};
use crate::machine_pool::MachinePool;
use crate::nodes::Workload;
use crate::on_demand::{OnDemand, Tasks};

/// Working out what to watch reads every object, so a burst of changes shares one look.
const NEEDS_PACE: Duration = Duration::from_millis(100);

const LONGEST_DISCOVERY_RETRY: Duration = Duration::from_secs(30);

pub struct Observed {
    client: Client,
    shard: Shard,
    managed: [Index<Managed>; 3],
    clusters: Index<Cluster>,
    machine_pools: Index<MachinePool>,
    pub resources: OnDemand<AsoKind, Resource>,
    pub secrets: OnDemand<Key, SecretView>,
    workloads: Arc<Connections<Workload<AksNode>>>,
}

impl Observed {
    pub fn new(client: &Client, shard: Shard) -> Self {
        Self {
            client: client.clone(),
            shard,
            managed: Role::ALL.map(|role| role.index(client)),
            clusters: kinds::CLUSTER.index(client, Scope::default()),
            machine_pools: kinds::MACHINE_POOL.index(client, Scope::default()),
            resources: OnDemand::default(),
            secrets: OnDemand::default(),
            workloads: Connections::new(client),
        }
    }

    pub fn managed(&self, role: Role) -> &Index<Managed> {
        &self.managed[role as usize]
    }

    pub fn index_of(&self, kind: Target) -> &dyn AnyIndex {
        match kind {
            Target::Managed(role) => self.managed(role),
            Target::MachinePool => &self.machine_pools,
        }
    }

    pub fn readiness(&self) -> Result<(), Unknown> {
        self.managed.iter().try_for_each(|index| index.snapshot().map(drop))?;
        self.clusters.snapshot().and(self.machine_pools.snapshot()).map(drop)
    }

    /// With the Nodes or the Secrets that `subject` reads.
    pub fn snapshot_for(&self, subject: &Subject) -> Snapshot {
        let mut snapshot = self.snapshot();
        match subject.role {
            Role::Cluster => {}
            Role::ControlPlane => snapshot.secrets = self.secrets.snapshot(),
            Role::Pool => {
                let pool = snapshot.managed(Role::Pool).iter().find_map(|pools| pools.get(&subject.key));
                if let Some(Ok(Some(cluster))) = pool.map(|pool| snapshot.cluster_key_of(pool)) {
                    snapshot.nodes = self.workloads.get(&cluster).and_then(|it| it.nodes.snapshot());
                }
            }
        }
        snapshot
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot {
            shard: self.shard.clone(),
            managed: self.managed.each_ref().map(Index::snapshot),
            clusters: self.clusters.snapshot(),
            machine_pools: self.machine_pools.snapshot(),
            resources: self.resources.snapshot(),
            secrets: BTreeMap::new(),
            nodes: Err(Unknown::NotYet),
        }
    }

    /// Keeps every index current, and wakes the subjects that a change concerns.
    pub async fn watch(self: Arc<Self>, waker: Waker<Subject>, metrics: Metrics) -> Infallible {
        let triggers = Triggers::install(&self, waker);
        let (on_open, on_change) = (Arc::clone(&triggers), Arc::clone(&triggers));
        let open = move |cluster: &Key, client: Client| {
            let workload = Workload::new(&client, Scope::default().labelled(AGENT_POOL_LABEL));
            on_open.follow_nodes(cluster, &workload.nodes);
            workload
        };
        let changed = move |cluster: &Key| on_change.wake_namespace(&cluster.namespace);

        let mut watches = vec![
            Arc::clone(&self.workloads).run(open, changed, metrics.clone()).boxed(),
            self.clusters.clone().watch(metrics.clone()).boxed(),
            self.machine_pools.clone().watch(metrics.clone()).boxed(),
        ];
        watches.extend(self.managed.iter().map(|index| index.clone().watch(metrics.clone()).boxed()));
        watches.push(self.meet_needs(triggers, metrics).boxed());
        futures::future::select_all(watches).await.0
    }

    async fn meet_needs(self: Arc<Self>, triggers: Arc<Triggers>, metrics: Metrics) -> Infallible {
        let (mut kinds, mut secrets) = (Tasks::new(), Tasks::new());
        loop {
            triggers.needs_changed.notified().await;
            let Some(needs) = self.snapshot().needs() else { continue };
            self.workloads.want(needs.workload_clusters);
            self.resources.keep(needs.kinds, &mut kinds, |kind| {
                Arc::clone(&self).watch_kind(kind, Arc::clone(&triggers), metrics.clone())
            });
            self.secrets.keep_secrets(needs.secrets, &mut secrets, &self.client, &metrics, |key, index| {
                triggers.follow_secret(key, index);
            });
            tokio::time::sleep(NEEDS_PACE).await;
        }
    }

    async fn watch_kind(
        self: Arc<Self>,
        kind: AsoKind,
        triggers: Arc<Triggers>,
        metrics: Metrics,
    ) -> Infallible {
        let mut failures = 0;
        loop {
            match self.discover(&kind).await {
                Ok(resource) => {
                    let index = Index::new(&self.client, resource, Scope::default());
                    triggers.follow_resources(&kind, &index);
                    self.resources.set(&kind, Ok(index.clone()));
                    return index.watch(metrics).await;
                }
                Err(why) if self.resources.set(&kind, Err(why.clone())) => triggers.wake_all(),
                Err(_) => {}
            }
            tokio::time::sleep(backoff(NEEDS_PACE, failures, LONGEST_DISCOVERY_RETRY)).await;
            failures = failures.saturating_add(1);
        }
    }

    /// A manifest does not say what its kind's plural is.
    async fn discover(&self, kind: &AsoKind) -> Result<ApiResource, Unknown> {
        let served = match self.client.list_api_group_resources(&kind.api_version()).await {
            Ok(group) => group.resources,
            Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
            Err(error) => {
                return Err(Unknown::Failed(format!("cannot discover {kind}: {}", describe(&error))));
            }
        };
        let found =
            served.iter().find(|it| it.kind == kind.name() && it.namespaced && !it.name.contains('/'));
        let gvk = GroupVersionKind::gvk(kind.group(), kind.version(), kind.name());
        found
            .map(|it| ApiResource::from_gvk_with_plural(&gvk, &it.name))
            .ok_or_else(|| Unknown::Absent(kind.to_string()))
    }
}

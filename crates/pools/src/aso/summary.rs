//! What `refit status` says of ASO-managed pools.

use kube::Client;
use refit_cluster_api::Cluster;
use refit_cluster_api::kinds::{CLUSTER, MACHINE_POOL};
use refit_runtime::{Cached, Key, Scope, Table};
use serde::Serialize;

use super::kinds::Role;
use super::view::Managed;
use crate::PoolState;
use crate::capz::{ASO_GATE, Capz};
use crate::machine_pool::MachinePool;

#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub pools: Vec<PoolSummary>,
    /// Of pools, control planes and clusters.
    pub problems: Vec<Problem>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolSummary {
    pub namespace: String,
    pub name: String,
    pub cluster: Option<String>,
    pub version: Option<String>,
    pub nodes: usize,
    pub desired_nodes: Option<i32>,
    pub autoscaled: bool,
    pub state: PoolState,
    /// The resources that are not ready, each as `Kind/name`.
    pub waiting_for: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Problem {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub message: String,
}

impl Summary {
    /// Covers every namespace. A kind that is not served has no objects.
    pub async fn fetch(client: &Client) -> Result<Self, kube::Error> {
        let mut summary = Self::default();
        for role in Role::ALL {
            let objects = or_empty(role.index(client).list().await)?;
            summary.add_problems(role, &objects);
            if role == Role::Pool && objects.iter().next().is_some() {
                let owners = or_empty(MACHINE_POOL.index(client, Scope::default()).list().await)?;
                let clusters = or_empty(CLUSTER.index(client, Scope::default()).list().await)?;
                summary.pools =
                    objects.iter().map(|pool| PoolSummary::new(pool, &owners, &clusters)).collect();
            }
        }
        let rivals =
            if summary.pools.is_empty() { Vec::new() } else { Capz::new(client, ASO_GATE).list().await };
        for pool in &mut summary.pools {
            if let Some(rival) = rivals.iter().find(|rival| rival.covers(&pool.namespace)) {
                pool.state = PoolState::Blocked;
                let (namespace, name) = (pool.namespace.clone(), pool.name.clone());
                summary.problems.push(Problem {
                    kind: Role::Pool.kind(),
                    namespace,
                    name,
                    message: rival.message.clone(),
                });
            }
        }
        Ok(summary)
    }

    fn add_problems(&mut self, role: Role, objects: &Table<Managed>) {
        let reported = objects.iter().filter_map(|it| Some((&it.id.key, it.problem()?.to_owned())));
        let unreadable =
            objects.unreadable().iter().map(|(key, why)| (key, format!("it cannot be read: {why}")));
        self.problems.extend(reported.chain(unreadable).map(|(key, message)| Problem {
            kind: role.kind(),
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            message,
        }));
    }
}

impl PoolSummary {
    fn new(pool: &Cached<Managed>, owners: &Table<MachinePool>, clusters: &Table<Cluster>) -> Self {
        let Key { namespace, name } = pool.id.key.clone();
        let owner = pool.meta.owner("MachinePool").and_then(|it| owners.get(&Key::new(&namespace, &it.name)));
        let cluster = owner.map(|owner| owner.cluster.as_str()).or(pool.cluster());
        let cluster_paused = cluster
            .and_then(|it| clusters.get(&Key::new(&namespace, it)))
            .is_some_and(|it| it.paused_by_spec);
        let unready = pool.status.resources.iter().filter(|entry| !entry.ready);
        let waiting_for: Vec<_> =
            unready.map(|it| format!("{}/{}", it.resource.kind, it.resource.name)).collect();
        let (nodes, desired_nodes) = (pool.provider_ids.len(), owner.and_then(|owner| owner.replicas));
        let autoscaled = owner.is_some_and(|owner| owner.replicas_manager().is_some());
        let off_size =
            !autoscaled && desired_nodes.is_some_and(|desired| usize::try_from(desired) != Ok(nodes));

        let first_true = [
            (pool.problem().is_some(), PoolState::Blocked),
            (pool.meta.is_paused() || cluster_paused, PoolState::Paused),
            (pool.meta.is_deleting(), PoolState::Deleting),
            (!pool.meta.has_finalizer(Role::Pool.finalizer()), PoolState::Pending),
            (!pool.status.ready, PoolState::Provisioning),
            (off_size, PoolState::Scaling),
            (!waiting_for.is_empty(), PoolState::Updating),
        ];
        Self {
            cluster: cluster.map(str::to_owned),
            version: owner.and_then(|owner| owner.version.clone()),
            state: first_true
                .into_iter()
                .find(|(holds, _)| *holds)
                .map_or(PoolState::Ready, |(_, state)| state),
            namespace,
            name,
            nodes,
            desired_nodes,
            autoscaled,
            waiting_for,
        }
    }
}

fn or_empty<T>(listed: Result<Table<T>, kube::Error>) -> Result<Table<T>, kube::Error> {
    match listed {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(Table::default()),
        other => other,
    }
}

//! What `refit status` says of scale-set pools. It reads only the management cluster.

use kube::Client;
use refit_cluster_api::Cluster;
use refit_runtime::{Cached, Key, Table};
use serde::Serialize;

use super::names::{MODEL_UPDATED, POOL_FINALIZER, READY};
use super::observe::Indexes;
use super::view::{Child, Pool};
use crate::PoolState;
use crate::capz::{Capz, SCALE_SET_GATE};
use crate::machine_pool::MachinePool;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolSummary {
    pub namespace: String,
    pub name: String,
    pub cluster: Option<String>,
    pub version: Option<String>,
    pub size: String,
    pub machines: usize,
    pub ready: usize,
    pub up_to_date: usize,
    pub desired: Option<i32>,
    pub autoscaled: bool,
    pub state: PoolState,
    /// What blocks it, or what it waits for.
    pub message: Option<String>,
}

/// Covers every namespace. A cluster that does not serve the kind has no pools.
pub async fn summarize(client: &Client) -> Result<Vec<PoolSummary>, kube::Error> {
    let indexes = Indexes::new(client);
    let pools = match indexes.pools.list().await {
        Err(kube::Error::Api(status)) if status.code == 404 => return Ok(Vec::new()),
        pools => pools?,
    };
    let unreadable = pools.unreadable().iter().map(|(key, cause)| PoolSummary {
        state: PoolState::Blocked,
        message: Some(format!("it cannot be read: {cause}")),
        ..PoolSummary::named(key)
    });
    let mut summaries: Vec<_> = unreadable.collect();
    if pools.iter().next().is_some() {
        let (children, owners, clusters) =
            tokio::try_join!(indexes.children.list(), indexes.machine_pools.list(), indexes.clusters.list())?;
        summaries.extend(pools.iter().map(|pool| PoolSummary::new(pool, &children, &owners, &clusters)));
        let rivals = Capz::new(client, SCALE_SET_GATE).list().await;
        for summary in &mut summaries {
            if let Some(rival) = rivals.iter().find(|rival| rival.covers(&summary.namespace)) {
                (summary.state, summary.message) = (PoolState::Blocked, Some(rival.message.clone()));
            }
        }
    }
    Ok(summaries)
}

impl PoolSummary {
    fn named(key: &Key) -> Self {
        Self { namespace: key.namespace.clone(), name: key.name.clone(), ..Self::default() }
    }

    fn new(
        pool: &Cached<Pool>,
        children: &Table<Child>,
        owners: &Table<MachinePool>,
        clusters: &Table<Cluster>,
    ) -> Self {
        let key = &pool.id.key;
        let owner = pool.metadata.owner("MachinePool").and_then(|owner| owners.get(&key.beside(&owner.name)));
        let cluster = owner.and_then(|owner| clusters.get(&key.beside(&owner.cluster)));
        let children: Vec<_> =
            children.group(&key.name).filter(|it| it.id.key.namespace == key.namespace).collect();
        // A child says nothing of its model until its first report.
        let outdated = children
            .iter()
            .filter(|it| !it.status.latest_model_applied && it.status.provisioning_state.is_some());
        let (machines, outdated) = (children.len(), outdated.count());
        let condition = pool.status.conditions.get(READY).filter(|ready| ready.status != "True");
        let state = if pool.metadata.is_paused() || cluster.is_some_and(|it| it.paused) {
            PoolState::Paused
        } else if condition.is_some_and(|condition| condition.severity != "Info") {
            PoolState::Blocked
        } else if pool.metadata.is_deleting() {
            PoolState::Deleting
        } else if !pool.metadata.has_finalizer(POOL_FINALIZER) {
            PoolState::Pending
        } else if pool.status.ready != Some(true) {
            PoolState::Provisioning
        } else if outdated > 0 {
            PoolState::Updating
        } else if condition.is_some() {
            PoolState::Scaling
        } else {
            PoolState::Ready
        };
        let cause = match state {
            PoolState::Paused => None,
            PoolState::Updating => pool.status.conditions.get(MODEL_UPDATED),
            _ => condition,
        };
        Self {
            cluster: owner.map(|owner| owner.cluster.clone()),
            version: owner.and_then(|owner| owner.version.clone()),
            size: pool.spec.template.vm_size.clone(),
            machines,
            ready: pool.status.replicas.unwrap_or_default(),
            up_to_date: machines - outdated,
            desired: owner.and_then(|owner| owner.replicas),
            autoscaled: owner.is_some_and(|owner| owner.replicas_manager().is_some()),
            state,
            message: cause.map(|cause| cause.message.clone()).filter(|message| !message.is_empty()),
            ..Self::named(key)
        }
    }
}

//! An API server, a simulated Azure, and the family in this process.

use std::sync::Arc;

use anyhow::{Result, ensure};
use refit_azure::Connector;
use refit_pools::scale_sets;
use refit_runtime::{Executor, Family, Leadership, Metrics, Shard, Unknown};
use refit_sandbox::azure::{Azure, Request};
use refit_sandbox::scale_sets::{Fleet, POOL, Pool};
use refit_sandbox::{
    ClusterApi, ControlPlane, Controllers, User, confined, connect, install_roles, wait_until,
};
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub struct Bed {
    pub plane: ControlPlane,
    pub fleet: Fleet,
}

/// Dropping it kills the family wherever it is.
pub struct Refit {
    family: Arc<scale_sets::Family>,
    _running: AbortOnDropHandle<()>,
}

impl Refit {
    pub fn readiness(&self) -> Result<(), Unknown> {
        self.family.readiness()
    }
}

impl Bed {
    pub async fn start(cluster_api: ClusterApi) -> Result<Self> {
        let plane = ControlPlane::start(Controllers::None).await?;
        install_roles(&plane.client(), "refit-system").await?;
        Ok(Self { fleet: Fleet::new(&plane, cluster_api, Azure::start().await?)?, plane })
    }

    pub async fn run_refit(&self) -> Result<Refit> {
        self.run_refit_with(Shard::default(), false).await
    }

    pub async fn run_refit_with(&self, shard: Shard, dry_run: bool) -> Result<Refit> {
        let client = connect(&confined(&self.plane.kubeconfig(User::Refit), &["scale-set-pools"])?).await?;
        let variables = self.fleet.azure.variables().into_iter().collect();
        let family =
            Arc::new(scale_sets::Family::new(&client, shard, Connector::new(&variables)?, variables));
        let executor = Executor::new(client, Leadership::unopposed(), Metrics::default()).dry_run(dry_run);
        let running = tokio::spawn(Arc::clone(&family).run(executor, CancellationToken::new()));
        Ok(Refit { family, _running: AbortOnDropHandle::new(running) })
    }

    /// Fails if Refit writes anything about the pool but events while it surveys it twice more.
    pub async fn expect_silence(&self, pool: &Pool<'_>) -> Result<()> {
        let (log, sent) = (self.plane.request_log(User::Refit).from_now()?, azure_writes(pool).len());
        surveys(pool, 2).await?;
        let mut writes = log.writes()?;
        writes.retain(|write| write.namespace == pool.namespace && write.resource != "events");
        ensure!(writes.is_empty(), "Refit wrote {writes:?}");
        ensure!(azure_writes(pool).len() == sent, "Refit sent {:?}", &azure_writes(pool)[sent..]);
        Ok(())
    }
}

/// What Azure was asked about the pool's resource group.
pub fn azure_requests(pool: &Pool<'_>) -> Vec<Request> {
    let group = format!("/resourcegroups/{}/", pool.namespace);
    pool.fleet.azure.requests().into_iter().filter(|it| it.path.to_lowercase().contains(&group)).collect()
}

pub fn azure_writes(pool: &Pool<'_>) -> Vec<Request> {
    azure_requests(pool).into_iter().filter(Request::is_write).collect()
}

/// Returns once Refit has asked for the scale set this many more times.
pub async fn surveys(pool: &Pool<'_>, more: usize) -> Result<()> {
    let count =
        || azure_requests(pool).iter().filter(|it| !it.is_write() && it.path == pool.scale_set()).count();
    let wanted = count() + more;
    wait_until("Refit surveys the scale set", async || count() >= wanted).await
}

/// Null if there is none.
pub fn condition<'a>(object: &'a Value, r#type: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == r#type).unwrap_or(&Value::Null)
}

/// Returns the message with which the pool is not Ready for this reason.
pub async fn held_for(pool: &mut Pool<'_>, reason: &str) -> Result<String> {
    let object = pool.play_until(POOL, pool.name, "/status/conditions/0/reason", reason.into()).await?;
    Ok(condition(&object, "Ready")["message"].as_str().unwrap_or_default().to_owned())
}

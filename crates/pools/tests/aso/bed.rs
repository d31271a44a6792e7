//! An API server, and the family in this process.

use std::ops::Deref;
use std::sync::Arc;

use anyhow::Result;
use refit_pools::aso;
use refit_runtime::{Executor, Family, Leadership, Metrics, Shard, Unknown};
pub use refit_sandbox::aso::*;
use refit_sandbox::azure::Azure;
use refit_sandbox::{ClusterApi, User, confined, connect};
use tokio_util::sync::{CancellationToken, DropGuard};

pub struct Bed {
    management: Management,
    /// Only its sign-in is used.
    pub azure: Azure,
}

impl Deref for Bed {
    type Target = Management;

    fn deref(&self) -> &Management {
        &self.management
    }
}

/// Dropping it stops the family.
pub struct Refit {
    family: Arc<aso::Family>,
    running: tokio::task::JoinHandle<()>,
    shutdown: DropGuard,
}

impl Refit {
    pub fn readiness(&self) -> Result<(), Unknown> {
        self.family.readiness()
    }

    pub async fn stop(self) -> Result<()> {
        drop(self.shutdown);
        Ok(self.running.await?)
    }
}

impl Bed {
    pub async fn start(capz: Capz, cluster_api: ClusterApi) -> Result<Self> {
        Ok(Self { management: Management::start(capz, cluster_api).await?, azure: Azure::start().await? })
    }

    pub async fn run_refit(&self, filter: Option<&str>) -> Result<Refit> {
        self.run_refit_for(Shard { watch_filter: filter.map(str::to_owned), ..Shard::default() }).await
    }

    pub async fn run_refit_for(&self, shard: Shard) -> Result<Refit> {
        let client = connect(&confined(&self.plane.kubeconfig(User::Refit), &["aso-pools"])?).await?;
        let family = Arc::new(aso::Family::new(&client, shard, self.azure.variables().into_iter().collect()));
        let executor = Executor::new(client, Leadership::unopposed(), Metrics::default());
        let shutdown = CancellationToken::new();
        let running = tokio::spawn(Arc::clone(&family).run(executor, shutdown.clone()));
        Ok(Refit { family, running, shutdown: shutdown.drop_guard() })
    }
}

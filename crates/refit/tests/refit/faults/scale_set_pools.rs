//! A pool of one machine on a scale set is made, rolled to a new version and deleted.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Node, Secret};
use refit_api::names::DEFAULT_NAMESPACE;
use refit_sandbox::azure::Azure;
use refit_sandbox::scale_sets::{
    AZURE_CLUSTER, CHILD, CLUSTER, Fleet, IDENTITY, MACHINE, MACHINE_POOL, POOL, Pool,
};
use refit_sandbox::{ClusterApi, ControlPlane, Controllers, install_roles, store_kubeconfig};
use serde_json::{Value, json};

use super::rig::Rig;
use super::state::Objects;
use super::trial::Scenario;
use crate::program::Program;

const NAMESPACE: &str = "shop";

pub struct Life {
    plane: ControlPlane,
    fleet: Fleet,
    rig: Rig,
}

impl Life {
    pub async fn start() -> Result<Self> {
        let plane = ControlPlane::start(Controllers::None).await?;
        install_roles(&plane.client(), DEFAULT_NAMESPACE).await?;
        let fleet = Fleet::new(&plane, ClusterApi::V1_14, Azure::start().await?)?;
        fleet.install().await?;
        Ok(Self { rig: Rig::before(&[&plane]).await?, plane, fleet })
    }

    fn pool(&self) -> Pool<'_> {
        self.fleet.pool(NAMESPACE, "workers")
    }
}

impl Scenario for Life {
    const NAME: &str = "scale-set-pools";
    const STAGES: &[&str] = &["create", "roll", "delete"];
    const CRD: &str = "azuremachinepoolmachines.infrastructure.cluster.x-k8s.io";

    fn rig(&self) -> &Rig {
        &self.rig
    }

    fn home(&mut self) -> &mut ControlPlane {
        &mut self.plane
    }

    fn objects(&self) -> Vec<Objects> {
        let foreign = [CLUSTER, MACHINE_POOL, MACHINE, AZURE_CLUSTER, IDENTITY, POOL, CHILD];
        let foreign = foreign.map(|kind| Objects::foreign(&self.plane, self.fleet.kind(kind).unwrap()));
        foreign
            .into_iter()
            .chain([Objects::of::<Node>(&self.plane), Objects::of::<Secret>(&self.plane)])
            .collect()
    }

    fn in_azure(&self) -> Vec<Value> {
        let (azure, scale_set) = (&self.fleet.azure, self.pool().scale_set());
        azure.get(&scale_set).into_iter().chain(azure.members(&scale_set)).collect()
    }

    async fn reset(&mut self) -> Result<(String, Vec<(String, String)>)> {
        self.fleet = Fleet::new(&self.plane, ClusterApi::V1_14, Azure::start().await?)?;
        self.fleet.azure.attach(&self.rig.breakpoint);
        Ok((String::new(), self.fleet.azure.variables()))
    }

    async fn begin(&mut self, stage: &str) -> Result<()> {
        match stage {
            "create" => {
                let strategy = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
                self.fleet.add(NAMESPACE, 1, json!({"strategy": strategy})).await?;
                store_kubeconfig(&self.fleet.client, NAMESPACE, NAMESPACE, self.rig.workload()).await
            }
            "roll" => self.pool().set_version("v1.34.3").await,
            _ => self.pool().delete(POOL, "workers").await,
        }
    }

    async fn play(&mut self, stage: &str, _: &Program) -> Result<()> {
        let mut pool = self.pool();
        if stage == "delete" {
            let census = pool.play().await?;
            ensure!(
                census.vms + census.machines == 0 && pool.get(POOL, "workers").await?.is_null(),
                "{census:?}"
            );
            return Ok(());
        }
        let settled = pool.play_to_rest(1).await;
        assert!(pool.most_vms <= 2, "it surged to {} VMs", pool.most_vms);
        assert!(stage == "create" || pool.fewest_available > 0, "no machine was available");
        let (status, children) = (settled?["status"].take(), json!(pool.list(CHILD).await?));
        ensure!(status["longRunningOperationStates"][0].is_null(), "{status}");
        ensure!(children[0]["status"]["ready"] == true && children[1].is_null(), "{children}");
        Ok(())
    }
}

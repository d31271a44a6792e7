//! A little work for every family, under new names each round. A round removes all that it made.

use std::time::Duration;

use anyhow::{Result, ensure};
use kube::api::{DeleteParams, ListParams};
use kube::{Api, Client, ResourceExt};
use refit_api::{NodeUpdate, RolloutPhase, names};
use refit_sandbox::azure::Azure;
use refit_sandbox::karpenter::{Karpenter, Launch, NODE_CLAIM, NODE_CLASS, UPDATE_HASH};
use refit_sandbox::scale_sets::{Fleet, MACHINE_POOL, Pool};
use refit_sandbox::{
    BarePod, ClusterApi, ControlPlane, ForeignKind, KubeletOptions, Kubelets, Observation, SimulatedNode,
    User, wait_until,
};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use crate::bench::stage::aks::{Aks, play_service_operator, provider_ids};
use crate::bench::stage::machines::Management;
use crate::bench::stage::upgrade::{request, upgrades};
use crate::bench::stage::{nodes, stagehand};
use crate::refit::Refit;

/// Of each upgrade and each pool.
const NODES: usize = 2;
const ROUND_LABEL: &str = "example.test/round";

pub struct Churn<'a> {
    plane: &'a ControlPlane,
    client: Client,
    management: Management,
    aks: Aks,
    fleet: Fleet,
    karpenter: Karpenter,
    _stand_ins: (Kubelets, AbortOnDropHandle<()>),
}

/// Claims are launched without this identity, so each needs an update.
fn goal() -> Launch {
    Launch { identities: vec!["logs"], ..Launch::default() }
}

impl<'a> Churn<'a> {
    pub async fn prepare(plane: &'a ControlPlane, refit: &Refit) -> Result<Self> {
        let (client, azure) = (stagehand(plane).await?, Azure::start().await?);
        let (management, aks) = (Management::install(plane, refit).await?, Aks::install(plane).await?);
        let fleet = Fleet::new(plane, ClusterApi::V1_14, azure.clone())?;
        fleet.install().await?;
        ForeignKind::install(&client, &[NODE_CLASS, NODE_CLAIM]).await?;
        let karpenter = Karpenter::new(&client, azure)?;
        karpenter.create_class("default", goal().class_spec()).await?;
        nodes::add_control_plane(&client, plane).await?;
        let stand_ins =
            (Kubelets::start(client.clone(), KubeletOptions::default()), play_service_operator(plane));
        Ok(Self { plane, client, management, aks, fleet, karpenter, _stand_ins: stand_ins })
    }

    pub fn variables(&self) -> Vec<(String, String)> {
        self.karpenter.variables(&goal())
    }

    pub async fn add_scale_set_pool(&self) -> Result<Pool<'_>> {
        self.fleet.add("shop", 1, json!({})).await
    }

    /// Returns how many requests Azure has had since the round before.
    pub async fn round(&self, number: usize, pool: &mut Pool<'_>) -> Result<usize> {
        self.upgrade_nodes(&format!("own{number}")).await?;
        self.upgrade_workload_cluster(&format!("edge{number}")).await?;
        self.add_and_remove_aso_pool(&format!("pool{number}")).await?;
        self.launch_and_remove_claim(&format!("claim{number}")).await?;
        for replicas in [NODES, 1] {
            pool.patch(MACHINE_POOL, pool.name, json!({"spec": {"replicas": replicas}})).await?;
            at_leisure("the scale set has its size", async || pool.play_to_rest(replicas).await).await?;
        }
        let requests = self.fleet.azure.requests().len();
        self.fleet.azure.clear_requests();
        Ok(requests)
    }

    async fn upgrade_nodes(&self, name: &str) -> Result<()> {
        let (workers, upgrades) = (self.add_workers(name).await?, upgrades(&self.client));
        request(self.plane, name, json!({"nodeSelector": {"matchLabels": {ROUND_LABEL: name}}})).await?;
        at_leisure(&format!("the upgrade {name} succeeds"), async || {
            let upgrade = upgrades.get(name).await?;
            ensure!(upgrade.phase() == RolloutPhase::Succeeded, "its status is {}", json!(upgrade.status));
            Ok(())
        })
        .await?;
        upgrades.delete(name, &DeleteParams::default()).await?;
        // No garbage collector runs.
        let updates = Api::<NodeUpdate>::namespaced(self.client.clone(), names::DEFAULT_NAMESPACE);
        updates.delete_collection(&DeleteParams::default(), &ListParams::default()).await?;
        self.remove_workers(&workers).await
    }

    async fn upgrade_workload_cluster(&self, name: &str) -> Result<()> {
        let workers = self.add_workers(name).await?;
        self.management.add_cluster(name, &self.plane.kubeconfig(User::Refit)).await?;
        self.management.add_deployment(name, name, &workers).await?;
        self.management.upgrade(name).await?;
        self.management.remove_cluster(name).await?;
        self.remove_workers(&workers).await
    }

    async fn add_and_remove_aso_pool(&self, name: &str) -> Result<()> {
        let (witness, ids) = (self.aks.watch().await, provider_ids(name, NODES));
        self.aks.add_pool(name, NODES).await?;
        witness.until(&format!("the pool {name} is ready"), |listed| listed.get(name) == Some(&ids)).await?;
        self.aks.remove_pool(name, NODES).await
    }

    async fn launch_and_remove_claim(&self, name: &str) -> Result<()> {
        let Karpenter { claims, azure, .. } = &self.karpenter;
        let instance = self.karpenter.launch(name, &Launch::default()).await?;
        at_leisure(&format!("the claim {name} is updated"), async || {
            claims
                .get(name)
                .await
                .is_ok_and(|claim| claim.annotations().get(UPDATE_HASH) == Some(&goal().hash()))
        })
        .await?;
        claims.delete(name, &DeleteParams::default()).await?;
        azure.remove(&instance.vm);
        Ok(())
    }

    /// Each has a pod to evict.
    async fn add_workers(&self, round: &str) -> Result<Vec<String>> {
        let workers: Vec<_> = (0..NODES).map(|number| format!("{round}-{number}")).collect();
        for name in &workers {
            let node = SimulatedNode::worker(name, self.plane.old_version()).label(ROUND_LABEL, round);
            nodes::add(&self.client, &node).await?;
            BarePod::new(name, name).controlled_by("ReplicaSet").create(&self.client).await?;
        }
        Ok(workers)
    }

    async fn remove_workers(&self, workers: &[String]) -> Result<()> {
        for name in workers {
            nodes::remove(&self.client, name).await?;
        }
        Ok(())
    }
}

/// Looks seldom, to keep the load light.
async fn at_leisure<O: Observation>(what: &str, mut condition: impl AsyncFnMut() -> O) -> Result<O::Value> {
    wait_until(what, async || {
        tokio::time::sleep(Duration::from_millis(400)).await;
        condition().await
    })
    .await
}

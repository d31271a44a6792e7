//! An AKS cluster with one pool is made, upgraded, paused, resumed and deleted.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Node, Secret};
use refit_sandbox::aso::{
    AGENT_POOL, ASO_CLUSTER, CLUSTER, CONTROL_PLANE, Capz, MACHINE_POOL, Management, POOL, Space,
};
use refit_sandbox::{ClusterApi, ControlPlane, create_namespace};
use serde_json::{Value, json};

use super::rig::Rig;
use super::state::Objects;
use super::trial::Scenario;
use crate::program::Program;

const NAMESPACE: &str = "shop";
const OWNERS: [(&str, &str); 3] = [(POOL, "p"), (CONTROL_PLANE, "aks"), (ASO_CLUSTER, "aks")];
const BLOCK_MOVE: &str = "/metadata/annotations/clusterctl.cluster.x-k8s.io~1block-move";

pub struct Life {
    management: Management,
    rig: Rig,
}

impl Life {
    pub async fn start() -> Result<Self> {
        let mut management = Management::start(Capz::V1_26, ClusterApi::V1_14).await?;
        management.install().await?;
        create_namespace(&management.plane.client(), NAMESPACE).await?;
        let rig = Rig::before(&[&management.plane]).await?;
        management.workload_kubeconfig = rig.workload().into();
        Ok(Self { management, rig })
    }

    fn space(&self) -> Space<'_> {
        Space { management: &self.management, client: self.management.plane.client(), name: NAMESPACE }
    }
}

impl Scenario for Life {
    const NAME: &str = "aso-pools";
    const STAGES: &[&str] = &["create", "upgrade", "pause", "resume", "delete"];
    const CRD: &str = "azureasomanagedmachinepools.infrastructure.cluster.x-k8s.io";

    fn rig(&self) -> &Rig {
        &self.rig
    }

    fn home(&mut self) -> &mut ControlPlane {
        &mut self.management.plane
    }

    fn objects(&self) -> Vec<Objects> {
        let Management { plane, kinds, .. } = &self.management;
        let built_in = [Objects::of::<Node>(plane), Objects::of::<Secret>(plane)];
        kinds.iter().map(|kind| Objects::foreign(plane, kind)).chain(built_in).collect()
    }

    async fn reset(&mut self) -> Result<(String, Vec<(String, String)>)> {
        Ok(Default::default())
    }

    async fn begin(&mut self, stage: &str) -> Result<()> {
        let space = self.space();
        match stage {
            "create" => {
                space.join("p", 0).await?;
                space.add_aks(json!({})).await
            }
            "upgrade" => {
                space
                    .patch(MACHINE_POOL, "p", json!({"spec": {"template": {"spec": {"version": "v1.34.3"}}}}))
                    .await
            }
            "pause" | "resume" => {
                space.patch(CLUSTER, "aks", json!({"spec": {"paused": stage == "pause"}})).await
            }
            _ => {
                for (kind, name) in [(MACHINE_POOL, "p"), (CLUSTER, "aks")].into_iter().chain(OWNERS) {
                    space.delete(kind, name).await?;
                }
                Ok(())
            }
        }
    }

    async fn play(&mut self, stage: &str, _: &Program) -> Result<()> {
        let space = self.space();
        space.play().await?;
        if stage == "upgrade" {
            space.check(AGENT_POOL, "p", "/spec/orchestratorVersion", &json!("1.34.3")).await?;
        }
        for (kind, name) in OWNERS {
            if stage == "delete" {
                space.check(kind, name, "", &Value::Null).await?;
                continue;
            }
            let owner =
                space.check(kind, name, BLOCK_MOVE, &json!((stage != "pause").then_some("true"))).await?;
            let status = &owner["status"];
            ensure!(
                status["ready"] == true && status["resources"][0]["ready"] == true,
                "{kind} has {status}"
            );
            ensure!(kind != POOL || owner["spec"]["providerIDList"] == json!([space.provider_id("p", 0)]));
        }
        Ok(())
    }
}

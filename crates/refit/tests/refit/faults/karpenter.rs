//! A claim's instance gains an identity, then a tag from its class, and both objects are deleted.

use anyhow::{Result, ensure};
use kube::api::{DeleteParams, Patch, PatchParams};
use refit_api::names::DEFAULT_NAMESPACE;
use refit_sandbox::azure::Azure;
use refit_sandbox::karpenter::{Instance, Karpenter, Launch, NODE_CLAIM, NODE_CLASS, UPDATE_HASH};
use refit_sandbox::{ControlPlane, install_roles};
use serde_json::{Value, json};

use super::rig::Rig;
use super::state::Objects;
use super::trial::Scenario;
use crate::program::Program;

pub struct Claim {
    plane: ControlPlane,
    karpenter: Karpenter,
    rig: Rig,
}

impl Claim {
    pub async fn start() -> Result<Self> {
        let (plane, karpenter) = Karpenter::in_new_cluster(Azure::start().await?, &Launch::default()).await?;
        install_roles(&plane.client(), DEFAULT_NAMESPACE).await?;
        Ok(Self { rig: Rig::before(&[&plane]).await?, plane, karpenter })
    }
}

fn goal(stage: &str) -> Launch {
    Launch { identities: vec!["logs"], tags: Vec::from_iter((stage == "tag").then_some(("team", "shop"))) }
}

impl Scenario for Claim {
    const NAME: &str = "karpenter";
    const STAGES: &[&str] = &["identity", "tag", "delete"];
    const CRD: &str = "aksnodeclasses.karpenter.azure.com";

    fn rig(&self) -> &Rig {
        &self.rig
    }

    fn home(&mut self) -> &mut ControlPlane {
        &mut self.plane
    }

    fn objects(&self) -> Vec<Objects> {
        [NODE_CLASS, NODE_CLAIM].map(|kind| Objects::foreign(&self.plane, &kind)).into()
    }

    fn in_azure(&self) -> Vec<Value> {
        let Instance { vm, nic, disk, billing_extension } = Instance::of("a");
        [vm, nic, disk, billing_extension].map(|id| self.karpenter.azure.get(&id).unwrap()).into()
    }

    async fn reset(&mut self) -> Result<(String, Vec<(String, String)>)> {
        self.karpenter = Karpenter::new(&self.plane.client(), Azure::start().await?)?;
        self.karpenter.azure.attach(&self.rig.breakpoint);
        Ok(("--karpenter-mode own".into(), self.karpenter.variables(&goal("identity"))))
    }

    async fn begin(&mut self, stage: &str) -> Result<()> {
        let Karpenter { classes, claims, .. } = &self.karpenter;
        match stage {
            "identity" => {
                self.karpenter.create_class("default", json!({})).await?;
                self.karpenter.launch("a", &Launch::default()).await?;
            }
            "tag" => {
                let edit = Patch::Merge(json!({"spec": goal(stage).class_spec()}));
                classes.patch("default", &PatchParams::default(), &edit).await?;
            }
            _ => {
                classes.delete("default", &DeleteParams::default()).await?;
                claims.delete("a", &DeleteParams::default()).await?;
            }
        }
        Ok(())
    }

    async fn play(&mut self, stage: &str, _: &Program) -> Result<()> {
        let class = json!(self.karpenter.classes.get_opt("default").await?);
        if stage == "delete" {
            ensure!(class.is_null(), "{class}");
            return Ok(());
        }
        let is_ready = |it: &Value| {
            it["type"] == "Ready"
                && it["status"] == "True"
                && it["observedGeneration"] == class["metadata"]["generation"]
        };
        ensure!(
            class["status"]["conditions"].as_array().is_some_and(|all| all.iter().any(is_ready)),
            "{class}"
        );
        let claim = json!(self.karpenter.claims.get("a").await?);
        ensure!(claim["metadata"]["annotations"][UPDATE_HASH] == goal(stage).hash(), "{claim}");
        assert_eq!(self.karpenter.identities_of(&Instance::of("a").vm), ["logs"], "the hash came first");
        for resource in self.in_azure() {
            assert_eq!(resource["tags"], goal(stage).all_tags(), "the hash came before {}", resource["id"]);
        }
        Ok(())
    }
}

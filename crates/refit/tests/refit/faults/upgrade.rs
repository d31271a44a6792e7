//! A ClusterUpgrade takes two workers to a new minor version, one of them with a pod to evict.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use kube::api::PostParams;
use refit_api::names::DEFAULT_NAMESPACE;
use refit_api::{ClusterUpgrade, ClusterUpgradeSpec, NodePhase, NodeUpdate};
use refit_sandbox::{BarePod, ControlPlane, Controllers, Fault, Promises, SimulatedNode, Terms, wait_until};
use serde_json::json;

use super::rig::Rig;
use super::state::Objects;
use super::trial::{Scenario, clear, reinstall};
use crate::bed::{Bed, until_phase};
use crate::program::Program;

pub struct Rollout {
    bed: Bed,
    rig: Rig,
}

impl Rollout {
    pub async fn start() -> Result<Self> {
        let bed = Bed::bare(Controllers::None, &[], 1).await?;
        bed.plane.install_refit().await?;
        Ok(Self { rig: Rig::before(&[&bed.plane]).await?, bed })
    }

    /// The records go with their CRD, so this run cannot end as the others do.
    pub async fn lose_the_node_updates_crd_in_the_middle_of_a_node(&mut self) -> Result<()> {
        self.rig.refuse(&[]);
        self.rig.breakpoint.reset();
        let launch = clear(self).await?;
        self.begin("rollout").await?;
        self.bed.simulate("w1", &[Fault::HoldApply]).await?;
        let operator = launch();
        until_phase(&self.bed.plane, "w1", NodePhase::Applying).await?;

        let finish_the_node = async {
            wait_until("its NodeUpdate is being deleted", async || {
                let update = until_phase(&self.bed.plane, "w1", NodePhase::Applying).await?;
                anyhow::Context::context(update.metadata.deletion_timestamp, "it is not")
            })
            .await?;
            self.bed.simulate("w1", &[]).await
        };
        tokio::try_join!(reinstall(self.bed.plane.client(), Self::CRD, &operator), finish_the_node)?;
        wait_until("the upgrade ends", async || self.play("rollout", &operator).await).await?;
        self.verify().await
    }

    fn upgrades(&self) -> Api<ClusterUpgrade> {
        Api::namespaced(self.bed.plane.client(), DEFAULT_NAMESPACE)
    }
}

impl Scenario for Rollout {
    const NAME: &str = "upgrade";
    const STAGES: &[&str] = &["rollout"];
    const CRD: &str = "nodeupdates.refit.dev";

    fn rig(&self) -> &Rig {
        &self.rig
    }

    fn home(&mut self) -> &mut ControlPlane {
        &mut self.bed.plane
    }

    fn objects(&self) -> Vec<Objects> {
        let kinds = [
            Objects::of::<ClusterUpgrade>,
            Objects::of::<NodeUpdate>,
            Objects::of::<Pod>,
            Objects::of::<Node>,
        ];
        kinds.map(|of| of(&self.bed.plane)).into()
    }

    async fn reset(&mut self) -> Result<(String, Vec<(String, String)>)> {
        self.bed.promises = Promises::watch(&self.bed.plane, Terms::budget(1)).await?;
        Ok(Default::default())
    }

    async fn begin(&mut self, _: &str) -> Result<()> {
        let plane = &self.bed.plane;
        for name in ["w1", "w2"] {
            SimulatedNode::worker(name, plane.old_version()).create(&plane.client()).await?;
        }
        BarePod::new("web", "w1").controlled_by("ReplicaSet").create(&plane.client()).await?;
        let pods = Api::<Pod>::namespaced(plane.client(), "default");
        let runs = async || pods.get("web").await.is_ok_and(|pod| json!(pod.status)["phase"] == "Running");
        wait_until("the pod runs", runs).await?;
        let upgrade = ClusterUpgrade::new("cluster", ClusterUpgradeSpec::to(plane.new_version()));
        self.upgrades().create(&PostParams::default(), &upgrade).await?;
        Ok(())
    }

    async fn play(&mut self, _: &str, _: &Program) -> Result<()> {
        let status = json!(self.upgrades().get("cluster").await?.status);
        ensure!(status["phase"] == "Succeeded", "{status}");
        ensure!(Objects::of::<Pod>(&self.bed.plane).list().await?.is_empty(), "pods remain");
        Ok(())
    }

    async fn verify(&self) -> Result<()> {
        assert_eq!(self.bed.old_nodes().await?, [""; 0]);
        self.bed.promises.verify().await
    }
}

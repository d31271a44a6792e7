//! Cluster API's machines are upgraded through its hook, or by EKS Anywhere's annotations.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Node, Pod, ServiceAccount};
use kube::Api;
use refit_api::NodeUpdate;
use refit_api::names::DEFAULT_NAMESPACE as AGENTS;
use refit_sandbox::{
    ClusterApi, ControlPlane, Promises, SimulatedNode, Terms, create_namespace, store_kubeconfig,
};
use serde_json::{Value, json};

use super::rig::Rig;
use super::state::Objects;
use super::trial::Scenario;
use crate::chain::{CONTROL_PLANE_NEEDED, add_control_plane, control_plane_spec};
use crate::fleet::{CHAIN, Fleet, KINDS, NAMESPACE, NEEDED};
use crate::hook_caller::Authority;
use crate::program::Program;

const IN_PROGRESS: &str = "in-place-updates.internal.cluster.x-k8s.io/update-in-progress";
const PENDING_HOOKS: &str = "runtime.cluster.x-k8s.io/pending-hooks";

/// The servers that both scenarios use.
pub struct Machines {
    fleet: Fleet,
    rig: Rig,
}

impl Machines {
    pub async fn start() -> Result<Self> {
        let fleet = Fleet::start(ClusterApi::V1_14, &[]).await?;
        Ok(Self { rig: Rig::before(&[&fleet.management, &fleet.workload.plane]).await?, fleet })
    }

    /// Emptied, since servers are costly.
    pub async fn into_fleet(mut self) -> Result<Fleet> {
        for objects in self.objects() {
            objects.remove().await?;
        }
        self.reset().await.map(|()| self.fleet)
    }

    fn objects(&self) -> Vec<Objects> {
        let (management, workload) = (&self.fleet.management, &self.fleet.workload.plane);
        let foreign = KINDS.iter().chain(&CHAIN).map(|(kind, _)| *kind).chain(["Host"]);
        let own = [
            Objects::of::<NodeUpdate>(management),
            Objects::of::<Pod>(workload),
            Objects::of::<Node>(workload),
            Objects::of::<ConfigMap>(workload).with("metadata.name=kubeadm-config"),
            Objects::of::<ServiceAccount>(workload).with("metadata.namespace=refit-system"),
            Objects::of::<Namespace>(workload).with("metadata.name=refit-system"),
        ];
        foreign.map(|kind| Objects::foreign(management, &self.fleet.kind(kind))).chain(own).collect()
    }

    async fn reset(&mut self) -> Result<()> {
        self.fleet.workload.promises = Promises::watch(&self.fleet.workload.plane, Terms::budget(1)).await?;
        Ok(())
    }

    /// With one worker.
    async fn add_cluster(&self) -> Result<Value> {
        let workload = &self.fleet.workload.plane;
        SimulatedNode::worker("w1", workload.old_version()).create(&workload.client()).await?;
        let cluster = self.fleet.add_cluster("edge").await?;
        store_kubeconfig(&self.fleet.management.client(), NAMESPACE, "edge", self.rig.workload()).await?;
        self.fleet.add_deployment("edge", "md", &["w1"]).await.map(|()| cluster)
    }

    /// Gives the agents' namespace its service account, which a killed Refit leaves to Kubernetes.
    async fn play_controller_manager(&self) -> Result<()> {
        let client = self.fleet.workload.plane.client();
        let has_account =
            Api::<ServiceAccount>::namespaced(client.clone(), AGENTS).get_opt("default").await?.is_some();
        if !has_account && Api::<Namespace>::all(client.clone()).get_opt(AGENTS).await?.is_some() {
            create_namespace(&client, AGENTS).await?;
        }
        Ok(())
    }

    fn new_version(&self) -> Value {
        json!(self.fleet.workload.plane.new_version())
    }

    async fn annotations(&self, kind: &str, name: &str) -> Result<Value> {
        Ok(self.fleet.get(kind, name).await?["metadata"]["annotations"].take())
    }

    async fn verify(&self) -> Result<()> {
        assert_eq!(self.fleet.workload.old_nodes().await?, [""; 0]);
        self.fleet.workload.promises.verify().await
    }
}

pub struct Hooks<'a>(&'a mut Machines, Authority);

impl<'a> Hooks<'a> {
    pub fn new(machines: &'a mut Machines) -> Self {
        Self(machines, Authority::new())
    }
}

impl Scenario for Hooks<'_> {
    const NAME: &'static str = "cluster-api";
    const STAGES: &'static [&'static str] = &["update"];
    const CRD: &'static str = "machines.cluster.x-k8s.io";

    fn rig(&self) -> &Rig {
        &self.0.rig
    }

    fn home(&mut self) -> &mut ControlPlane {
        &mut self.0.fleet.management
    }

    fn objects(&self) -> Vec<Objects> {
        self.0.objects()
    }

    async fn reset(&mut self) -> Result<(String, Vec<(String, String)>)> {
        self.0.reset().await?;
        Ok((
            self.1.equip(self.0.fleet.management.folder()).replace("--controllers cluster-api ", ""),
            Vec::new(),
        ))
    }

    async fn begin(&mut self, _: &str) -> Result<()> {
        self.0.add_cluster().await?;
        let marks = json!({IN_PROGRESS: "", PENDING_HOOKS: "UpdateMachine"});
        let edit = json!({"metadata": {"annotations": marks}, "spec": {"version": self.0.new_version()}});
        self.0.fleet.patch("Machine", "m-w1", edit).await
    }

    async fn play(&mut self, _: &str, operator: &Program) -> Result<()> {
        let Self(machines, authority) = self;
        machines.play_controller_manager().await?;
        if !machines.annotations("Machine", "m-w1").await?[IN_PROGRESS].is_null() {
            let answer =
                authority.caller(operator, None).await?.update("m-w1", &machines.new_version()).await?;
            assert_eq!(answer["status"], "Success", "{answer}");
            ensure!(answer["retryAfterSeconds"] == 0, "{answer}");
            assert_eq!(machines.fleet.workload.old_nodes().await?, [""; 0], "it said \"done\" too early");
            let unmark = json!({"metadata": {"annotations": {IN_PROGRESS: null, PENDING_HOOKS: null}}});
            machines.fleet.patch("Machine", "m-w1", unmark).await?;
        }
        let annotations = machines.annotations("Machine", "m-w1").await?;
        ensure!(annotations == json!({"theirs": "kept"}), "{annotations}");
        ensure!(Objects::of::<Pod>(&machines.fleet.workload.plane).list().await?.is_empty(), "pods remain");
        Ok(())
    }

    async fn verify(&self) -> Result<()> {
        self.0.verify().await
    }
}

pub struct Chain<'a>(pub &'a mut Machines);

impl Scenario for Chain<'_> {
    const NAME: &'static str = "eks-anywhere";
    const STAGES: &'static [&'static str] = &["control plane", "workers"];
    const CRD: &'static str = "nodeupgrades.anywhere.eks.amazonaws.com";

    fn rig(&self) -> &Rig {
        &self.0.rig
    }

    fn home(&mut self) -> &mut ControlPlane {
        &mut self.0.fleet.management
    }

    fn objects(&self) -> Vec<Objects> {
        self.0.objects()
    }

    async fn reset(&mut self) -> Result<(String, Vec<(String, String)>)> {
        self.0.reset().await.map(|()| Default::default())
    }

    async fn begin(&mut self, stage: &str) -> Result<()> {
        let (fleet, workload) = (&self.0.fleet, &self.0.fleet.workload.plane);
        if stage == "workers" {
            return fleet.annotate("md").await;
        }
        SimulatedNode::control_plane("cp", workload.old_version()).create(&workload.client()).await?;
        add_control_plane(fleet, &self.0.add_cluster().await?).await?;
        let spec = control_plane_spec(fleet, &self.0.new_version(), "new");
        let edit = json!({"metadata": {"annotations": {CONTROL_PLANE_NEEDED: "true"}}, "spec": spec});
        fleet.patch("KubeadmControlPlane", "planes", edit).await
    }

    async fn play(&mut self, _: &str, _: &Program) -> Result<()> {
        self.0.play_controller_manager().await?;
        let (fleet, new) = (&self.0.fleet, self.0.new_version());
        ensure!(fleet.get("Machine", "m-cp").await?["spec"]["version"] == new, "m-cp is old");
        fleet.patch("KubeadmControlPlane", "planes", json!({"status": {"version": new}})).await?;
        for (kind, name, mark) in
            [("KubeadmControlPlane", "planes", CONTROL_PLANE_NEEDED), ("MachineDeployment", "md", NEEDED)]
        {
            let annotations = self.0.annotations(kind, name).await?;
            ensure!(annotations[mark].is_null(), "{annotations}");
        }
        let chain = CHAIN.map(|(kind, _)| Objects::foreign(&fleet.management, &fleet.kind(kind)));
        let own = [Objects::of::<NodeUpdate>(&fleet.management), Objects::of::<Pod>(&fleet.workload.plane)];
        for objects in chain.iter().chain(&own) {
            let left = objects.list().await?;
            ensure!(left.is_empty(), "{} remains", json!(left));
        }
        Ok(())
    }

    async fn verify(&self) -> Result<()> {
        self.0.verify().await
    }
}

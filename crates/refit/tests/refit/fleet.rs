//! A management cluster, in which the test plays Cluster API, and a workload cluster.

use anyhow::{Result, ensure};
use refit_sandbox::{
    ClusterApi, ControlPlane, Controllers, ForeignKind, User, create_namespace, owned_by, store_kubeconfig,
    upstream, wait_until,
};
use serde_json::{Value, json};

use crate::bed::Bed;
use crate::program::{Program, apply};

pub const NAMESPACE: &str = "fleet";
pub const NEEDED: &str = "machinedeployment.clusters.x-k8s.io/in-place-upgrade-needed";

pub const KINDS: [(&str, &str); 7] = [
    ("Cluster", "clusters"),
    ("Machine", "machines"),
    ("MachineSet", "machinesets"),
    ("MachineDeployment", "machinedeployments"),
    ("MachineHealthCheck", "machinehealthchecks"),
    ("KubeadmControlPlane", "kubeadmcontrolplanes"),
    ("KubeadmConfig", "kubeadmconfigs"),
];
pub const CHAIN: [(&str, &str); 3] = [
    ("MachineDeploymentUpgrade", "machinedeploymentupgrades"),
    ("ControlPlaneUpgrade", "controlplaneupgrades"),
    ("NodeUpgrade", "nodeupgrades"),
];
const HOST: ForeignKind = ForeignKind {
    release: "",
    group: "infrastructure.cluster.x-k8s.io",
    version: "v1",
    kind: "Host",
    plural: "hosts",
    namespaced: true,
};

pub struct Fleet {
    pub workload: Bed,
    pub management: ControlPlane,
    pub release: ClusterApi,
}

impl Fleet {
    /// The workload cluster has these nodes. No Cluster refers to it yet.
    pub async fn start(release: ClusterApi, nodes: &[&str]) -> Result<Self> {
        let (management, workload) =
            tokio::try_join!(ControlPlane::start(Controllers::None), Bed::bare(Controllers::None, nodes, 1))?;
        let fleet = Self { workload, management, release };
        let client = fleet.management.client();
        let mut kinds: Vec<_> = KINDS.iter().map(|(kind, _)| fleet.kind(kind)).chain([HOST]).collect();
        if upstream().is_some() {
            kinds.extend(CHAIN.map(|(kind, _)| fleet.kind(kind)));
        } else {
            apply(&fleet.management, &fleet.refit("crds --eks-anywhere").ends_with(0).await?)
                .ends_with(0)
                .await?;
        }
        ForeignKind::install(&client, &kinds).await?;
        fleet.management.install_refit().await?;
        create_namespace(&client, NAMESPACE).await?;
        Ok(fleet)
    }

    pub fn kind(&self, name: &str) -> ForeignKind {
        let find =
            |kinds: &[(&'static str, &'static str)]| kinds.iter().copied().find(|(kind, _)| *kind == name);
        match (find(&KINDS), find(&CHAIN)) {
            (Some((kind, plural)), _) => self.release.kind(kind, plural),
            (_, Some((kind, plural))) => ForeignKind {
                release: "eks-anywhere-v0.26",
                group: "anywhere.eks.amazonaws.com",
                version: "v1alpha1",
                kind,
                plural,
                ..HOST
            },
            _ => HOST,
        }
    }

    pub fn refit(&self, arguments: &str) -> Program {
        Program::refit(&self.management.kubeconfig(User::Refit), arguments)
    }

    pub fn operator(&self, flags: &str) -> Program {
        Program::operator(&self.management.kubeconfig(User::Refit), flags)
    }

    pub async fn create(&self, kind: &str, object: Value) -> Result<Value> {
        self.kind(kind).create(&self.management.client(), NAMESPACE, object).await
    }

    /// `null` if there is none.
    pub async fn get(&self, kind: &str, name: &str) -> Result<Value> {
        Ok(json!(self.kind(kind).api(&self.management.client(), NAMESPACE).get_opt(name).await?))
    }

    pub async fn patch(&self, kind: &str, name: &str, patch: Value) -> Result<()> {
        self.kind(kind).patch(&self.management.client(), NAMESPACE, name, patch).await
    }

    /// Waits until the annotation has `part`, or with `None` until it is gone.
    pub async fn until_annotation(
        &self,
        kind: &str,
        name: &str,
        key: &str,
        part: Option<&str>,
    ) -> Result<()> {
        wait_until(&format!("{key} on {name} has {part:?}"), async || {
            let object = self.get(kind, name).await?;
            let value = object["metadata"]["annotations"][key].as_str();
            let holds = value.zip(part).map_or(value == part, |(value, part)| value.contains(part));
            ensure!(holds, "the annotations are {}", object["metadata"]["annotations"]);
            Ok(())
        })
        .await
    }

    /// A Cluster whose Secret leads to the workload cluster.
    pub async fn add_cluster(&self, name: &str) -> Result<Value> {
        let kubeconfig = self.workload.plane.kubeconfig(User::Refit);
        store_kubeconfig(&self.management.client(), NAMESPACE, name, &kubeconfig).await?;
        self.create("Cluster", json!({"metadata": {"name": name}, "spec": {"paused": false}})).await
    }

    /// With its MachineSet `NAME-1`, its health check `NAME`, and a Machine `m-NODE` for each node.
    pub async fn add_deployment(&self, cluster: &str, name: &str, nodes: &[&str]) -> Result<()> {
        let labels =
            json!({"cluster.x-k8s.io/cluster-name": cluster, "cluster.x-k8s.io/deployment-name": name});
        let revision = json!({"machinedeployment.clusters.x-k8s.io/revision": "1"});
        let selector = json!({"matchLabels": labels});
        let template =
            json!({"metadata": {"labels": labels}, "spec": self.machine_spec(cluster, "template")});
        let spec = json!({"clusterName": cluster, "selector": selector, "template": template});
        let deployment = self
            .create(
                "MachineDeployment",
                json!({"metadata": {"name": name, "annotations": revision}, "spec": spec}),
            )
            .await?;
        let metadata = json!({"name": format!("{name}-1"), "annotations": revision, "ownerReferences": owned_by(&deployment)});
        self.create("MachineSet", json!({"metadata": metadata, "spec": spec})).await?;
        let check =
            json!({"metadata": {"name": name}, "spec": {"clusterName": cluster, "selector": selector}});
        self.create("MachineHealthCheck", check).await?;
        for node in nodes {
            self.add_machine(cluster, node, &labels).await?;
        }
        Ok(())
    }

    pub async fn add_machine(&self, cluster: &str, node: &str, labels: &Value) -> Result<Value> {
        let metadata =
            json!({"name": format!("m-{node}"), "labels": labels, "annotations": {"theirs": "kept"}});
        let status = json!({"nodeRef": {"name": node}});
        self.create(
            "Machine",
            json!({"metadata": metadata, "spec": self.machine_spec(cluster, node), "status": status}),
        )
        .await
    }

    /// `failureDomain` and `providerID` stand for the fields that Refit's views do not hold.
    fn machine_spec(&self, cluster: &str, name: &str) -> Value {
        json!({
            "clusterName": cluster,
            "version": self.workload.plane.old_version(),
            "failureDomain": "rack-1",
            "providerID": format!("test://{name}"),
            "bootstrap": {"configRef": self.release.reference(&self.kind("KubeadmConfig"), name)},
            "infrastructureRef": self.release.reference(&HOST, name),
        })
    }

    pub async fn annotate(&self, deployment: &str) -> Result<()> {
        let version = json!({"template": {"spec": {"version": self.workload.plane.new_version()}}});
        self.patch(
            "MachineDeployment",
            deployment,
            json!({"metadata": {"annotations": {NEEDED: "TRUE"}}, "spec": version}),
        )
        .await
    }
}

//! Cluster API's objects for workload clusters, and upgrades of them by EKS Anywhere's annotation.

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use refit_protocol::Version;
use refit_sandbox::{ClusterApi, ControlPlane, ForeignKind, create_namespace, owned_by, store_kubeconfig};
use serde_json::{Value, json};

use super::stagehand;
use super::witness::Witness;
use crate::refit::Refit;

const NAMESPACE: &str = "fleet";
const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
const DEPLOYMENT_LABEL: &str = "cluster.x-k8s.io/deployment-name";
const NEEDED: &str = "machinedeployment.clusters.x-k8s.io/in-place-upgrade-needed";

type Kind = (&'static str, &'static str);

const CLUSTER: Kind = ("Cluster", "clusters");
const MACHINE: Kind = ("Machine", "machines");
const SET: Kind = ("MachineSet", "machinesets");
const DEPLOYMENT: Kind = ("MachineDeployment", "machinedeployments");
const HEALTH_CHECK: Kind = ("MachineHealthCheck", "machinehealthchecks");
const CONTROL_PLANE: Kind = ("KubeadmControlPlane", "kubeadmcontrolplanes");
const CONFIG: Kind = ("KubeadmConfig", "kubeadmconfigs");

fn foreign((kind, plural): Kind) -> ForeignKind {
    ClusterApi::V1_14.kind(kind, plural)
}

pub struct Management {
    client: Client,
    old: Version,
    new: Version,
}

impl Management {
    /// Installs the kinds of Refit, Cluster API and EKS Anywhere.
    pub async fn install(plane: &ControlPlane, refit: &Refit) -> Result<Self> {
        let client = stagehand(plane).await?;
        let (printed, _) = refit.start("crds --eks-anywhere -o json")?.succeeds().await?;
        let definitions: Vec<CustomResourceDefinition> =
            serde_json::from_value(serde_json::from_str::<Value>(&printed)?["items"].take())?;
        for definition in &definitions {
            Api::all(client.clone()).create(&PostParams::default(), definition).await?;
        }
        let kinds = [CLUSTER, MACHINE, SET, DEPLOYMENT, HEALTH_CHECK, CONTROL_PLANE, CONFIG];
        ForeignKind::install(&client, &kinds.map(foreign)).await?;
        plane.install_refit().await?;
        create_namespace(&client, NAMESPACE).await?;
        Ok(Self { client, old: plane.old_version(), new: plane.new_version() })
    }

    pub async fn add_cluster(&self, name: &str, kubeconfig: &Path) -> Result<()> {
        store_kubeconfig(&self.client, NAMESPACE, name, kubeconfig).await?;
        self.create(CLUSTER, json!({"metadata": {"name": name}, "spec": {"paused": false}})).await.map(drop)
    }

    /// With a MachineSet, a health check, and a Machine at the old version for each Node.
    pub async fn add_deployment(&self, cluster: &str, name: &str, nodes: &[String]) -> Result<()> {
        let labels = json!({CLUSTER_LABEL: cluster, DEPLOYMENT_LABEL: name});
        let revision = json!({"machinedeployment.clusters.x-k8s.io/revision": "1"});
        let metadata = |name: &str, owner: &Value| json!({"name": name, "labels": labels, "annotations": revision, "ownerReferences": owned_by(owner)});
        let machine = |name: &str| {
            let host = json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "Host", "name": name});
            json!({"clusterName": cluster, "version": self.old, "bootstrap": {"dataSecretName": "none"}, "infrastructureRef": host})
        };
        let mut spec = json!({"clusterName": cluster, "selector": {"matchLabels": labels}});
        self.create(HEALTH_CHECK, json!({"metadata": metadata(name, &Value::Null), "spec": spec})).await?;
        spec["replicas"] = json!(nodes.len());
        spec["template"] = json!({"metadata": {"labels": labels}, "spec": machine("template")});
        let deployment =
            self.create(DEPLOYMENT, json!({"metadata": metadata(name, &Value::Null), "spec": spec})).await?;
        let set = self.create(SET, json!({"metadata": metadata(name, &deployment), "spec": spec})).await?;
        for node in nodes {
            let (name, status) =
                (format!("{name}-{node}"), json!({"nodeRef": {"name": node}, "phase": "Running"}));
            self.create(
                MACHINE,
                json!({"metadata": metadata(&name, &set), "spec": machine(&name), "status": status}),
            )
            .await?;
        }
        Ok(())
    }

    pub async fn annotate(&self, deployment: &str) -> Result<()> {
        let edit = json!({"metadata": {"annotations": {NEEDED: "true"}}, "spec": {"template": {"spec": {"version": self.new}}}});
        self.api(DEPLOYMENT).patch(deployment, &PatchParams::default(), &Patch::Merge(edit)).await?;
        Ok(())
    }

    /// Returns how long it took from the annotation until Refit removed it.
    pub async fn upgrade(&self, deployment: &str) -> Result<Duration> {
        let new = json!(self.new);
        let note = move |done: &mut HashSet<String>, it: &DynamicObject| {
            if it.data["spec"]["template"]["spec"]["version"] == new && !it.annotations().contains_key(NEEDED)
            {
                done.insert(it.name_any());
            }
        };
        let witness = Witness::start(self.api(DEPLOYMENT), note).await;
        let started = Instant::now();
        self.annotate(deployment).await?;
        witness.until(&format!("{deployment} is upgraded"), |done| done.contains(deployment)).await?;
        let took = started.elapsed();
        self.check(deployment).await.with_context(|| format!("the annotation left {deployment} too soon"))?;
        Ok(took)
    }

    async fn check(&self, deployment: &str) -> Result<()> {
        let own = ListParams::default().labels(&format!("{DEPLOYMENT_LABEL}={deployment}"));
        for (kind, version) in [(MACHINE, "/spec/version"), (SET, "/spec/template/spec/version")] {
            for object in self.api(kind).list(&own).await? {
                let is_new = object.data.pointer(version) == Some(&json!(self.new));
                ensure!(is_new, "the {} {} has the old version", kind.0, object.name_any());
            }
        }
        let check = self.api(HEALTH_CHECK).get(deployment).await?;
        ensure!(!check.annotations().contains_key("cluster.x-k8s.io/paused"), "its health check is paused");
        Ok(())
    }

    /// With all its objects, as Cluster API and the garbage collector would.
    pub async fn remove_cluster(&self, name: &str) -> Result<()> {
        let (now, own) =
            (DeleteParams::default(), ListParams::default().labels(&format!("{CLUSTER_LABEL}={name}")));
        for kind in [DEPLOYMENT, SET, MACHINE, HEALTH_CHECK] {
            self.api(kind).delete_collection(&now, &own).await?;
        }
        self.api(CLUSTER).delete(name, &now).await?;
        Api::<Secret>::namespaced(self.client.clone(), NAMESPACE).delete_collection(&now, &own).await?;
        Ok(())
    }

    async fn create(&self, kind: Kind, object: Value) -> Result<Value> {
        foreign(kind).create(&self.client, NAMESPACE, object).await
    }

    fn api(&self, kind: Kind) -> Api<DynamicObject> {
        foreign(kind).api(&self.client, NAMESPACE)
    }
}

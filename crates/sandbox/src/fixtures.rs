//! Objects to fill a cluster with.

use std::collections::BTreeMap;
use std::fmt::Debug;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Namespace, Node, Pod, ServiceAccount};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::PostParams;
use kube::{Api, Client, Resource};
use refit_protocol::Version;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::kubelets::ready_condition;
use crate::{Fault, SIMULATE, SIMULATED, wait_until};

pub(crate) const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";
const IMAGE: &str = "registry.test/app:1";

/// Makes a namespace and the service account that its pods need, unless they exist.
pub async fn create_namespace(client: &Client, name: &str) -> Result<()> {
    let named = |name: &str| json!({"metadata": {"name": name}});
    let unless_there = |error: anyhow::Error| match error.downcast_ref() {
        Some(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        _ => Err(error),
    };
    create(Api::<Namespace>::all(client.clone()), named(name)).await.map(drop).or_else(unless_there)?;
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), name);
    create(accounts, named("default")).await.map(drop).or_else(unless_there)
}

async fn create<K>(api: Api<K>, object: Value) -> Result<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Serialize,
{
    let created = api.create(&PostParams::default(), &K::deserialize(&object)?).await;
    created.with_context(|| format!("cannot create the {} {}", K::kind(&()), object["metadata"]["name"]))
}

/// A Ready Node for [`Kubelets`](crate::Kubelets) to play.
#[derive(Clone, Debug)]
pub struct SimulatedNode {
    name: String,
    version: Version,
    labels: BTreeMap<String, String>,
    faults: Vec<Fault>,
}

impl SimulatedNode {
    pub fn worker(name: &str, version: Version) -> Self {
        Self { name: name.to_owned(), version, labels: BTreeMap::new(), faults: Vec::new() }
            .label(SIMULATED, "true")
            .label("kubernetes.io/hostname", name)
            .label("kubernetes.io/os", "linux")
            .label("kubernetes.io/arch", "amd64")
    }

    /// With kubeadm's label and taint.
    pub fn control_plane(name: &str, version: Version) -> Self {
        Self::worker(name, version).label(CONTROL_PLANE_ROLE, "")
    }

    pub fn zone(self, zone: &str) -> Self {
        self.label("topology.kubernetes.io/zone", zone)
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    pub fn fault(mut self, fault: Fault) -> Self {
        self.faults.push(fault);
        self
    }

    pub async fn create(&self, client: &Client) -> Result<Node> {
        create(Api::all(client.clone()), self.manifest()).await
    }

    pub fn manifest(&self) -> Value {
        let room = json!({"cpu": "8", "memory": "32Gi", "pods": "110", "ephemeral-storage": "120Gi"});
        let mut node = json!({
            "metadata": {"name": self.name, "labels": self.labels},
            "status": {
                "capacity": room,
                "allocatable": room,
                "conditions": [ready_condition(!self.faults.contains(&Fault::NotReady))],
                "nodeInfo": {"kubeletVersion": self.version, "operatingSystem": "linux", "architecture": "amd64",
                             "osImage": "Simulated", "bootID": self.name},
            },
        });
        if self.labels.contains_key(CONTROL_PLANE_ROLE) {
            node["spec"] = json!({"taints": [{"key": CONTROL_PLANE_ROLE, "effect": "NoSchedule"}]});
        }
        if let Some(faults) = Fault::annotation(&self.faults) {
            node["metadata"]["annotations"] = json!({SIMULATE: faults});
        }
        node
    }
}

/// A Deployment and its PodDisruptionBudget, which share a name and the label `app=NAME`.
///
/// It needs [`Controllers::Workloads`](crate::Controllers) and running kubelets.
#[derive(Clone, Debug)]
pub struct Workload {
    name: String,
    namespace: String,
    replicas: i32,
    max_unavailable: i32,
    node_selector: BTreeMap<String, String>,
    requests: Value,
}

impl Workload {
    /// In the namespace `default`, with a budget of one pod.
    pub fn new(name: &str, replicas: i32) -> Self {
        let (name, namespace) = (name.to_owned(), "default".to_owned());
        let requests = json!({"cpu": "250m"});
        Self { name, namespace, replicas, max_unavailable: 1, node_selector: BTreeMap::new(), requests }
    }

    pub fn namespace(self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self }
    }

    /// Zero blocks every drain.
    pub fn max_unavailable(self, max_unavailable: i32) -> Self {
        Self { max_unavailable, ..self }
    }

    pub fn node_selector(mut self, key: &str, value: &str) -> Self {
        self.node_selector.insert(key.to_owned(), value.to_owned());
        self
    }

    /// Of each pod.
    pub fn requests(self, cpu: &str, memory: &str) -> Self {
        Self { requests: json!({"cpu": cpu, "memory": memory}), ..self }
    }

    /// Returns once the budget counts every replica as healthy.
    pub async fn create(&self, client: &Client) -> Result<()> {
        let labels = json!({"app": self.name});
        let container = json!({"name": "app", "image": IMAGE, "resources": {"requests": self.requests}});
        let deployment = json!({"metadata": {"name": self.name}, "spec": {
            "replicas": self.replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels},
                         "spec": {"containers": [container], "nodeSelector": self.node_selector}},
        }});
        create(Api::<Deployment>::namespaced(client.clone(), &self.namespace), deployment).await?;

        let budgets = Api::<PodDisruptionBudget>::namespaced(client.clone(), &self.namespace);
        let spec = json!({"maxUnavailable": self.max_unavailable, "selector": {"matchLabels": labels}});
        create(budgets.clone(), json!({"metadata": {"name": self.name}, "spec": spec})).await?;
        wait_until(&format!("the workload {} is healthy", self.name), async || {
            let status = json!(budgets.get(&self.name).await?.status);
            ensure!(status["currentHealthy"] == self.replicas, "its budget says {status}");
            Ok(())
        })
        .await
    }
}

/// One pod, already bound to a node, that nothing starts again.
#[derive(Clone, Debug)]
pub struct BarePod(Value);

impl BarePod {
    /// In the namespace `default`.
    pub fn new(name: &str, node: &str) -> Self {
        Self(json!({
            "metadata": {"name": name, "namespace": "default"},
            "spec": {"nodeName": node, "containers": [{"name": "app", "image": IMAGE}]},
        }))
    }

    pub fn namespace(mut self, namespace: &str) -> Self {
        self.0["metadata"]["namespace"] = json!(namespace);
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["labels"][key] = json!(value);
        self
    }

    pub fn grace_period(mut self, seconds: u32) -> Self {
        self.0["spec"]["terminationGracePeriodSeconds"] = json!(seconds);
        self
    }

    pub fn empty_dir(mut self) -> Self {
        self.0["spec"]["volumes"] = json!([{"name": "scratch", "emptyDir": {}}]);
        self
    }

    /// Names a controller, such as a `ReplicaSet`, that does not exist. A controller manager would collect the pod.
    pub fn controlled_by(mut self, kind: &str) -> Self {
        self.0["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": kind, "name": "absent", "uid": "absent", "controller": true}]);
        self
    }

    pub async fn create(&self, client: &Client) -> Result<Pod> {
        let namespace = self.0["metadata"]["namespace"].as_str().unwrap_or_default();
        create(Api::namespaced(client.clone(), namespace), self.0.clone()).await
    }
}

/// Another project's Deployment, for Refit to read.
pub(crate) async fn store_deployment(
    client: &Client,
    namespace: &str,
    name: &str,
    (label, value): (&str, &str),
    mut container: Value,
) -> Result<()> {
    container["image"] = json!("refit.test/none");
    let labels = json!({label: value});
    let deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
        },
    });
    let (params, patch) = (kube::api::PatchParams::apply("sandbox"), kube::api::Patch::Apply(deployment));
    Api::<Deployment>::namespaced(client.clone(), namespace).patch(name, &params, &patch).await?;
    Ok(())
}

//! Clusters with ASO-managed pools, and stand-ins for Azure Service Operator and Cluster API.

mod kinds;
mod play;

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::{Api, Client};
use refit_api::names::DEFAULT_NAMESPACE;
use serde_json::{Value, json};

pub use self::kinds::{AGENT_POOL_KIND, Capz, MANAGED_CLUSTER_KIND, RESOURCE_GROUP_KIND};
pub use self::play::{ASO_FINALIZER, name, ready_condition};
use crate::{
    ClusterApi, ControlPlane, Controllers, ForeignKind, User, create_namespace, install_roles, wait_until,
};

pub const CLUSTER: &str = "Cluster";
pub const MACHINE_POOL: &str = "MachinePool";
pub const ASO_CLUSTER: &str = "AzureASOManagedCluster";
pub const CONTROL_PLANE: &str = "AzureASOManagedControlPlane";
pub const POOL: &str = "AzureASOManagedMachinePool";
pub const RESOURCE_GROUP: &str = "ResourceGroup";
pub const MANAGED_CLUSTER: &str = "ManagedCluster";
pub const AGENT_POOL: &str = "ManagedClustersAgentPool";

/// A management cluster. Every workload cluster is that same API server.
pub struct Management {
    pub plane: ControlPlane,
    pub kinds: [ForeignKind; 8],
    /// What ASO puts in a cluster's Secret.
    pub workload_kubeconfig: PathBuf,
    cluster_api: ClusterApi,
}

impl Management {
    /// With Refit's roles, and no CRD yet.
    pub async fn start(capz: Capz, cluster_api: ClusterApi) -> Result<Self> {
        let kinds = [
            cluster_api.kind(CLUSTER, "clusters"),
            cluster_api.kind(MACHINE_POOL, "machinepools"),
            capz.cluster(),
            capz.control_plane(),
            capz.pool(),
            RESOURCE_GROUP_KIND,
            MANAGED_CLUSTER_KIND,
            AGENT_POOL_KIND,
        ];
        let plane = ControlPlane::start(Controllers::None).await?;
        install_roles(&plane.client(), DEFAULT_NAMESPACE).await?;
        Ok(Self { workload_kubeconfig: plane.kubeconfig(User::Refit), plane, cluster_api, kinds })
    }

    pub async fn install(&self) -> Result<()> {
        ForeignKind::install(&self.plane.client(), &self.kinds).await
    }

    pub fn kind(&self, name: &str) -> Result<&ForeignKind> {
        self.kinds.iter().find(|kind| kind.kind == name).with_context(|| format!("{name} is not installed"))
    }

    pub async fn namespace(&self, name: &'static str) -> Result<Space<'_>> {
        let client = self.plane.client();
        create_namespace(&client, name).await?;
        Ok(Space { management: self, client, name })
    }
}

/// A namespace with one cluster, `aks`, whose workload cluster is this same API server.
pub struct Space<'a> {
    pub management: &'a Management,
    pub client: Client,
    pub name: &'static str,
}

impl Space<'_> {
    pub async fn create(&self, kind: &str, object: Value) -> Result<Value> {
        self.management.kind(kind)?.create(&self.client, self.name, object).await
    }

    /// Null if there is none.
    pub async fn get(&self, kind: &str, name: &str) -> Result<Value> {
        Ok(json!(self.management.kind(kind)?.api(&self.client, self.name).get_opt(name).await?))
    }

    pub async fn list(&self, kind: &str) -> Result<Vec<Value>> {
        let list =
            self.management.kind(kind)?.api(&self.client, self.name).list(&ListParams::default()).await?;
        Ok(list.iter().map(|object| json!(object)).collect())
    }

    pub async fn patch(&self, kind: &str, name: &str, patch: Value) -> Result<()> {
        self.management.kind(kind)?.patch(&self.client, self.name, name, patch).await
    }

    pub async fn delete(&self, kind: &str, name: &str) -> Result<()> {
        self.management
            .kind(kind)?
            .api(&self.client, self.name)
            .delete(name, &DeleteParams::default())
            .await?;
        Ok(())
    }

    /// Waits until the field at `pointer` is `wanted`, and returns the object. The stand-ins do nothing.
    pub async fn expect(&self, kind: &str, name: &str, pointer: &str, wanted: Value) -> Result<Value> {
        let what = format!("{pointer} of {kind} {}/{name} is {wanted}", self.name);
        wait_until(&what, async || self.check(kind, name, pointer, &wanted).await).await
    }

    /// Like [`Self::expect`], while the stand-ins do their work.
    pub async fn play_until(&self, kind: &str, name: &str, pointer: &str, wanted: Value) -> Result<Value> {
        wait_until(&format!("{pointer} of {kind} {}/{name} is {wanted}", self.name), async || {
            self.play().await?;
            self.check(kind, name, pointer, &wanted).await
        })
        .await
    }

    /// Returns the object if the field at `pointer` is `wanted`.
    pub async fn check(&self, kind: &str, name: &str, pointer: &str, wanted: &Value) -> Result<Value> {
        let object = self.get(kind, name).await?;
        ensure!(object.pointer(pointer).unwrap_or(&Value::Null) == wanted, "it is {object}");
        Ok(object)
    }

    pub async fn problem(&self, kind: &str, name: &str) -> Result<String> {
        wait_until(&format!("{kind} {name} has a problem"), async || {
            let object = self.get(kind, name).await?;
            let problem = object["metadata"]["annotations"]["refit.dev/problem"].as_str();
            problem.map(str::to_owned).ok_or_else(|| anyhow!("it is {object}"))
        })
        .await
    }

    /// Waits until the pool has exactly these Nodes, and counts them.
    pub async fn expect_nodes(&self, pool: &str, nodes: &[u32]) -> Result<()> {
        let ids: Vec<_> = nodes.iter().map(|&node| self.provider_id(pool, node)).collect();
        self.expect(POOL, pool, "/spec/providerIDList", json!(ids)).await?;
        self.expect(POOL, pool, "/status/replicas", json!(nodes.len())).await.map(drop)
    }

    pub fn provider_id(&self, pool: &str, node: u32) -> String {
        format!(
            "azure:///subscriptions/0/resourceGroups/MC_{}/virtualMachineScaleSets/{pool}/{node}",
            self.name
        )
    }

    pub async fn join(&self, pool: &str, node: u32) -> Result<()> {
        let labels = json!({"kubernetes.azure.com/agentpool": pool, "kubernetes.azure.com/cluster": format!("MC_{}", self.name)});
        let node = json!({
            "metadata": {"name": format!("{}-{pool}-{node}", self.name), "labels": labels},
            "spec": {"providerID": self.provider_id(pool, node)},
        });
        Api::<Node>::all(self.client.clone())
            .create(&PostParams::default(), &serde_json::from_value(node)?)
            .await?;
        Ok(())
    }

    pub async fn leave(&self, pool: &str, node: u32) -> Result<()> {
        let name = format!("{}-{pool}-{node}", self.name);
        Api::<Node>::all(self.client.clone()).delete(&name, &DeleteParams::default()).await?;
        Ok(())
    }

    /// One of ASO's objects, as `spec.resources` holds it.
    pub fn manifest(&self, kind: &str, name: &str, spec: &Value) -> Value {
        let version = self.management.kind(kind).map(ForeignKind::api_version).unwrap_or_default();
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})
    }

    pub fn agent_pool(&self, name: &str) -> Value {
        self.manifest(
            AGENT_POOL,
            name,
            &json!({"owner": {"name": "aks"}, "mode": "System", "tags": {"team": "a"}}),
        )
    }

    fn reference(&self, kind: &str, name: &str) -> Result<Value> {
        Ok(self.management.cluster_api.reference(self.management.kind(kind)?, name))
    }

    /// The Cluster alone.
    pub async fn add_cluster(&self) -> Result<Value> {
        let spec = json!({
            "controlPlaneRef": self.reference(CONTROL_PLANE, "aks")?,
            "infrastructureRef": self.reference(ASO_CLUSTER, "aks")?,
        });
        self.create(CLUSTER, json!({"metadata": {"name": "aks"}, "spec": spec})).await
    }

    /// A whole cluster with the pool `p`, whose ManagedCluster also has the fields of `spec`.
    pub async fn add_aks(&self, mut spec: Value) -> Result<()> {
        self.add_cluster().await?;
        let group = self.manifest(RESOURCE_GROUP, "aks", &json!({"location": "westus"}));
        self.create(ASO_CLUSTER, json!({"metadata": {"name": "aks"}, "spec": {"resources": [group]}}))
            .await?;
        json_patch::merge(&mut spec, &json!({"location": "westus", "owner": {"name": "aks"}}));
        let spec = json!({"version": "v1.33.4", "resources": [self.manifest(MANAGED_CLUSTER, "aks", &spec)]});
        self.create(CONTROL_PLANE, json!({"metadata": {"name": "aks"}, "spec": spec})).await?;
        self.add_pool("p", &[self.agent_pool("p")]).await
    }

    /// With a MachinePool of two replicas.
    pub async fn add_pool(&self, name: &str, resources: &[Value]) -> Result<()> {
        let machine = json!({
            "clusterName": "aks", "version": "v1.33.4", "bootstrap": {"dataSecretName": ""},
            "infrastructureRef": self.reference(POOL, name)?,
        });
        let spec = json!({"clusterName": "aks", "replicas": 2, "template": {"spec": machine}});
        self.create(MACHINE_POOL, json!({"metadata": {"name": name}, "spec": spec})).await?;
        self.create(POOL, json!({"metadata": {"name": name}, "spec": {"resources": resources}}))
            .await
            .map(drop)
    }

    /// Plays the stand-ins until the cluster and its pool `p` are ready, with two Nodes.
    pub async fn bring_up(&self) -> Result<()> {
        self.join("p", 1).await?;
        self.join("p", 0).await?;
        for (kind, name) in [(POOL, "p"), (CONTROL_PLANE, "aks"), (ASO_CLUSTER, "aks")] {
            self.play_until(kind, name, "/status/ready", json!(true)).await?;
        }
        self.expect_nodes("p", &[0, 1]).await
    }
}

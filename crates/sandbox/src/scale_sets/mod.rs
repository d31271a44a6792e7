//! Clusters with a pool on a scale set, and stand-ins for all that surrounds one: Cluster API and the kubelets.

mod admission;
mod play;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};

pub use self::play::Census;
use crate::azure::{Azure, CLIENT_ID, CLIENT_SECRET, LOCATION, SUBSCRIPTION, TENANT, group_id};
use crate::fixtures::store_deployment;
use crate::{
    ClusterApi, ControlPlane, ForeignKind, User, create_namespace, owned_by, store_kubeconfig, wait_until,
};

pub const CLUSTER: &str = "Cluster";
pub const MACHINE_POOL: &str = "MachinePool";
pub const MACHINE: &str = "Machine";
pub const AZURE_CLUSTER: &str = "AzureCluster";
pub const MANAGED_CLUSTER: &str = "AzureManagedCluster";
pub const MANAGED_CONTROL_PLANE: &str = "AzureManagedControlPlane";
pub const IDENTITY: &str = "AzureClusterIdentity";
pub const POOL: &str = "AzureMachinePool";
pub const CHILD: &str = "AzureMachinePoolMachine";

/// The VM sizes that the simulated Azure offers.
pub const SIZES: [&str; 2] = ["Standard_D2s_v5", "Standard_D4s_v5"];
pub const FIRST_VERSION: &str = "v1.33.4";
pub const BOOTSTRAP_SECRET: &str = "bootstrap";

pub const CAPZ_LABEL: (&str, &str) = ("cluster.x-k8s.io/provider", "infrastructure-azure");

/// Writes the Deployment of CAPZ's manager, with these flags. No pod comes of it.
pub async fn deploy_capz(client: &Client, arguments: &[&str]) -> Result<()> {
    let container = json!({"name": "manager", "args": arguments});
    store_deployment(client, "default", "capz-controller-manager", CAPZ_LABEL, container).await
}

/// A management cluster and the Azure that its pools are in. Every workload cluster is that same API server.
pub struct Fleet {
    pub client: Client,
    pub azure: Azure,
    cluster_api: ClusterApi,
    kinds: [ForeignKind; 9],
    workload_kubeconfig: PathBuf,
}

/// A namespace with one pool, and a cluster and a resource group of the namespace's name.
pub struct Pool<'a> {
    pub fleet: &'a Fleet,
    pub namespace: &'a str,
    /// Of both the MachinePool and the AzureMachinePool.
    pub name: &'a str,
    /// Whether the Nodes that join from now on are Ready.
    pub nodes_work: bool,
    /// Whether their provider IDs have the group in upper case, and not in lower.
    pub nodes_shout: bool,
    /// The extremes of every [`Pool::play`] since it was reset.
    pub most_vms: usize,
    pub fewest_available: usize,
}

impl Fleet {
    pub fn new(plane: &ControlPlane, cluster_api: ClusterApi, azure: Azure) -> Result<Self> {
        for size in SIZES {
            azure.add_vm_size(size, &[("vCPUs", "2"), ("MemoryGB", "8")])?;
        }
        let capz = |kind, plural| {
            let group = "infrastructure.cluster.x-k8s.io";
            ForeignKind { release: "capz-v1.26", group, version: "v1beta1", kind, plural, namespaced: true }
        };
        let kinds = [
            cluster_api.kind(CLUSTER, "clusters"),
            cluster_api.kind(MACHINE_POOL, "machinepools"),
            cluster_api.kind(MACHINE, "machines"),
            capz(AZURE_CLUSTER, "azureclusters"),
            capz(MANAGED_CLUSTER, "azuremanagedclusters"),
            capz(MANAGED_CONTROL_PLANE, "azuremanagedcontrolplanes"),
            capz(IDENTITY, "azureclusteridentities"),
            capz(POOL, "azuremachinepools"),
            capz(CHILD, "azuremachinepoolmachines"),
        ];
        Ok(Self {
            client: plane.client(),
            azure,
            cluster_api,
            kinds,
            workload_kubeconfig: plane.kubeconfig(User::Refit),
        })
    }

    pub async fn install(&self) -> Result<()> {
        ForeignKind::install(&self.client, &self.kinds).await
    }

    /// Makes nothing.
    pub fn pool<'a>(&'a self, namespace: &'a str, name: &'a str) -> Pool<'a> {
        let (most_vms, fewest_available) = (0, usize::MAX);
        Pool {
            fleet: self,
            namespace,
            name,
            nodes_work: true,
            nodes_shout: false,
            most_vms,
            fewest_available,
        }
    }

    /// Makes the namespace, the resource group and the Secrets, and no other object.
    pub async fn prepare<'a>(&'a self, namespace: &'a str, name: &'a str) -> Result<Pool<'a>> {
        create_namespace(&self.client, namespace).await?;
        self.azure.put(&group_id(namespace), json!({"location": LOCATION}))?;
        store_kubeconfig(&self.client, namespace, namespace, &self.workload_kubeconfig).await?;
        let pool = self.pool(namespace, name);
        pool.store_secret("credential", "clientSecret", CLIENT_SECRET).await?;
        pool.store_secret(BOOTSTRAP_SECRET, "value", "#cloud-config first-token").await?;
        Ok(pool)
    }

    /// A cluster whose infrastructure is ready, with a pool called `workers`. `spec` is merged into its spec.
    pub async fn add<'a>(&'a self, namespace: &'a str, replicas: usize, spec: Value) -> Result<Pool<'a>> {
        let pool = self.add_unprovisioned(namespace, replicas, spec).await?;
        pool.provision().await?;
        Ok(pool)
    }

    /// Before Cluster API has seen it.
    pub async fn add_unprovisioned<'a>(
        &'a self,
        namespace: &'a str,
        replicas: usize,
        spec: Value,
    ) -> Result<Pool<'a>> {
        let pool = self.prepare(namespace, "workers").await?;
        let identity = json!({
            "type": "ServicePrincipal",
            "tenantID": TENANT,
            "clientID": CLIENT_ID,
            "clientSecret": {"name": "credential", "namespace": namespace},
            "allowedNamespaces": {"list": [namespace]},
        });
        pool.create(IDENTITY, json!({"metadata": {"name": "azure"}, "spec": identity})).await?;
        let site = json!({
            "subscriptionID": SUBSCRIPTION,
            "location": LOCATION,
            "resourceGroup": namespace,
            "identityRef": {"name": "azure"},
            "networkSpec": {"vnet": {"name": "network"}, "subnets": [{"name": "nodes", "role": "node"}]},
        });
        pool.create(AZURE_CLUSTER, json!({"metadata": {"name": namespace}, "spec": site})).await?;
        let cluster = json!({"infrastructureRef": self.reference(AZURE_CLUSTER, namespace)?});
        pool.create(CLUSTER, json!({"metadata": {"name": namespace}, "spec": cluster})).await?;

        let machines = json!({"clusterName": namespace, "replicas": replicas, "template": {"spec": {
            "clusterName": namespace,
            "version": FIRST_VERSION,
            "bootstrap": {"dataSecretName": BOOTSTRAP_SECRET},
            "infrastructureRef": self.reference(POOL, pool.name)?,
        }}});
        pool.create(MACHINE_POOL, json!({"metadata": {"name": pool.name}, "spec": machines})).await?;
        let mut whole =
            json!({"location": LOCATION, "template": {"vmSize": SIZES[0], "osDisk": {"osType": "Linux"}}});
        json_patch::merge(&mut whole, &spec);
        pool.create(POOL, json!({"metadata": {"name": pool.name}, "spec": whole})).await?;
        Ok(pool)
    }

    /// In the shape of this release of Cluster API.
    pub fn reference(&self, kind: &str, name: &str) -> Result<Value> {
        Ok(self.cluster_api.reference(self.kind(kind)?, name))
    }

    /// Fails for a kind that pools do not need.
    pub fn kind(&self, name: &str) -> Result<&ForeignKind> {
        self.kinds.iter().find(|kind| kind.kind == name).with_context(|| format!("{name} is not installed"))
    }
}

impl Pool<'_> {
    pub fn scale_set(&self) -> String {
        format!(
            "{}/providers/Microsoft.Compute/virtualMachineScaleSets/{}",
            group_id(self.namespace),
            self.name
        )
    }

    /// Does what Cluster API does for a new cluster and pool.
    pub async fn provision(&self) -> Result<()> {
        let status = match self.fleet.cluster_api {
            ClusterApi::V1_8 => json!({"infrastructureReady": true}),
            ClusterApi::V1_14 => json!({"initialization": {"infrastructureProvisioned": true}}),
        };
        self.patch(CLUSTER, self.namespace, json!({"status": status})).await?;
        let owners = owned_by(&self.get(MACHINE_POOL, self.name).await?);
        let labels = json!({"cluster.x-k8s.io/cluster-name": self.namespace});
        self.patch(POOL, self.name, json!({"metadata": {"ownerReferences": owners, "labels": labels}})).await
    }

    pub async fn set_version(&self, version: &str) -> Result<()> {
        self.patch(MACHINE_POOL, self.name, json!({"spec": {"template": {"spec": {"version": version}}}}))
            .await
    }

    pub async fn store_secret(&self, name: &str, key: &str, text: &str) -> Result<()> {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {key: text}});
        self.secrets().patch(name, &PatchParams::apply("sandbox"), &Patch::Apply(secret)).await?;
        Ok(())
    }

    pub fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.fleet.client.clone(), self.namespace)
    }

    pub async fn create(&self, kind: &str, object: Value) -> Result<Value> {
        self.fleet.kind(kind)?.create(&self.fleet.client, self.namespace, object).await
    }

    /// Null if there is none.
    pub async fn get(&self, kind: &str, name: &str) -> Result<Value> {
        Ok(json!(self.api(kind)?.get_opt(name).await?))
    }

    pub async fn list(&self, kind: &str) -> Result<Vec<DynamicObject>> {
        Ok(self.api(kind)?.list(&ListParams::default()).await?.items)
    }

    /// A patch that has a status goes to the status.
    pub async fn patch(&self, kind: &str, name: &str, patch: Value) -> Result<()> {
        self.fleet.kind(kind)?.patch(&self.fleet.client, self.namespace, name, patch).await
    }

    pub async fn delete(&self, kind: &str, name: &str) -> Result<()> {
        self.api(kind)?.delete(name, &DeleteParams::background()).await?;
        Ok(())
    }

    /// Plays until an object has `value` at a JSON pointer, and returns it. The pointer "" and null wait for its end.
    pub async fn play_until(&mut self, kind: &str, name: &str, pointer: &str, value: Value) -> Result<Value> {
        wait_until(&format!("{kind} {name} has {value} at {pointer:?}"), async || {
            self.play().await?;
            let object = self.get(kind, name).await?;
            ensure!(
                object.pointer(pointer).unwrap_or(&Value::Null) == &value,
                "its status is {}",
                object["status"]
            );
            Ok(object)
        })
        .await
    }

    /// Plays until Refit has seen the MachinePool through: `replicas` machines, all ready and up to date.
    pub async fn play_until_settled(&mut self, replicas: usize) -> Result<Value> {
        wait_until(&format!("the pool in {} has settled", self.namespace), async || {
            self.play_to_rest(replicas).await
        })
        .await
    }

    /// Plays once, and returns the AzureMachinePool if that has settled.
    pub async fn play_to_rest(&mut self, replicas: usize) -> Result<Value> {
        let census = self.play().await?;
        let pool = self.get(POOL, self.name).await?;
        let listed = pool["spec"]["providerIDList"].as_array().map_or(0, Vec::len);
        let counts = [census.vms, census.available, census.up_to_date, census.machines, listed];
        let is_ready =
            pool["status"]["conditions"][0]["status"] == "True" && pool["status"]["replicas"] == replicas;
        ensure!(counts == [replicas; 5] && is_ready, "{census:?}, with the status {}", pool["status"]);
        Ok(pool)
    }

    fn api(&self, kind: &str) -> Result<Api<DynamicObject>> {
        Ok(self.fleet.kind(kind)?.api(&self.fleet.client, self.namespace))
    }
}

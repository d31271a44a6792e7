//! An AKS cluster whose pools CAPZ's ASO kinds describe, and a stand-in for Azure Service Operator.

use std::collections::HashMap;

use anyhow::Result;
use futures::StreamExt;
use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams};
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client, ResourceExt};
use refit_protocol::Version;
use refit_sandbox::aso::{AGENT_POOL_KIND, Capz, MANAGED_CLUSTER_KIND, ready_condition};
use refit_sandbox::{
    ClusterApi, ControlPlane, ForeignKind, SimulatedNode, User, create_namespace, events, owned_by,
    store_kubeconfig, wait_until,
};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::witness::Witness;
use super::{nodes, stagehand};

/// Of the namespace and the cluster.
const NAME: &str = "aks";
const NODE_GROUP: &str = "mc_aks";
const ASO_VERSION: &str = "v1api20250801";

const POOL: ForeignKind = Capz::V1_26.pool();
const CONTROL_PLANE: ForeignKind = Capz::V1_26.control_plane();
const INFRASTRUCTURE: ForeignKind = Capz::V1_26.cluster();
const MANAGED_CLUSTER: ForeignKind = ForeignKind { version: ASO_VERSION, ..MANAGED_CLUSTER_KIND };
const AGENT_POOL: ForeignKind = ForeignKind { version: ASO_VERSION, ..AGENT_POOL_KIND };

fn machine_pool() -> ForeignKind {
    ClusterApi::V1_14.kind("MachinePool", "machinepools")
}

/// The provider IDs of each pool that is ready.
pub type Listed = HashMap<String, Value>;

/// Its workload cluster is the same API server.
pub struct Aks {
    client: Client,
    cluster: Value,
    version: Version,
}

impl Aks {
    pub async fn install(plane: &ControlPlane) -> Result<Self> {
        let (client, cluster) = (stagehand(plane).await?, ClusterApi::V1_14.kind("Cluster", "clusters"));
        let kinds =
            [cluster, machine_pool(), POOL, CONTROL_PLANE, INFRASTRUCTURE, MANAGED_CLUSTER, AGENT_POOL];
        ForeignKind::install(&client, &kinds).await?;
        create_namespace(&client, NAME).await?;
        store_kubeconfig(&client, NAME, NAME, &plane.kubeconfig(User::Refit)).await?;
        let managed = json!({"metadata": {"name": NAME}, "spec": {"location": "westus", "owner": {"name": NAME}},
                             "status": {"nodeResourceGroup": NODE_GROUP}});
        MANAGED_CLUSTER.create(&client, NAME, managed).await?;
        let object = json!({
            "metadata": {"name": NAME},
            "spec": {"controlPlaneRef": ClusterApi::V1_14.reference(&CONTROL_PLANE, NAME)},
            "status": {"initialization": {"infrastructureProvisioned": true, "controlPlaneInitialized": true}},
        });
        Ok(Self {
            cluster: cluster.create(&client, NAME, object).await?,
            client,
            version: plane.old_version(),
        })
    }

    /// With its MachinePool, and its Nodes already there.
    pub async fn add_pool(&self, name: &str, size: usize) -> Result<()> {
        let metadata = |owner: &Value| json!({"name": name, "labels": {"cluster.x-k8s.io/cluster-name": NAME}, "ownerReferences": owned_by(owner)});
        let machine = json!({"clusterName": NAME, "version": self.version, "bootstrap": {"dataSecretName": ""},
                             "infrastructureRef": ClusterApi::V1_14.reference(&POOL, name)});
        let spec = json!({"clusterName": NAME, "replicas": size, "template": {"spec": machine}});
        let owner = json!({"metadata": metadata(&self.cluster), "spec": spec});
        let owner = machine_pool().create(&self.client, NAME, owner).await?;
        let agent_pool = json!({
            "apiVersion": AGENT_POOL.api_version(), "kind": AGENT_POOL.kind, "metadata": {"name": name},
            "spec": {"azureName": name, "mode": "User", "owner": {"name": NAME}, "vmSize": "Standard_D8s_v5"},
        });
        POOL.create(
            &self.client,
            NAME,
            json!({"metadata": metadata(&owner), "spec": {"resources": [agent_pool]}}),
        )
        .await?;
        for node in 0..size {
            self.join(name, node).await?;
        }
        Ok(())
    }

    pub async fn join(&self, pool: &str, number: usize) -> Result<()> {
        let node = SimulatedNode::worker(&format!("{pool}-{number}"), self.version.clone())
            .label("kubernetes.azure.com/agentpool", pool)
            .label("kubernetes.azure.com/cluster", NODE_GROUP);
        nodes::add_with_id(&self.client, &node, &provider_id(pool, number)).await
    }

    /// Returns once Refit has let it go.
    pub async fn remove_pool(&self, name: &str, size: usize) -> Result<()> {
        self.api(POOL).delete(name, &DeleteParams::default()).await?;
        let is_gone = async || matches!(self.api(POOL).get_metadata_opt(name).await, Ok(None));
        wait_until(&format!("the pool {name} is gone"), is_gone).await?;
        self.api(machine_pool()).delete(name, &DeleteParams::default()).await?;
        for node in 0..size {
            nodes::remove(&self.client, &format!("{name}-{node}")).await?;
        }
        Ok(())
    }

    pub async fn watch(&self) -> Witness<Listed> {
        let note = |listed: &mut Listed, pool: &DynamicObject| {
            if pool.data["status"]["ready"] == true {
                listed.insert(pool.name_any(), pool.data["spec"]["providerIDList"].clone());
            } else {
                listed.remove(&pool.name_any());
            }
        };
        Witness::start(self.api(POOL), note).await
    }

    fn api(&self, kind: ForeignKind) -> Api<DynamicObject> {
        kind.api(&self.client, NAME)
    }
}

/// What a pool with so many Nodes should list.
pub fn provider_ids(pool: &str, size: usize) -> Value {
    let mut ids: Vec<_> = (0..size).map(|node| provider_id(pool, node)).collect();
    ids.sort();
    json!(ids)
}

fn provider_id(pool: &str, node: usize) -> String {
    format!(
        "azure:///subscriptions/0/resourceGroups/{NODE_GROUP}/providers/Microsoft.Compute/\
         virtualMachineScaleSets/{pool}/virtualMachines/{node}"
    )
}

/// Reports each agent pool ready at once.
pub fn play_service_operator(plane: &ControlPlane) -> AbortOnDropHandle<()> {
    let api = AGENT_POOL.api(&plane.client(), NAME);
    let changes = events(api.clone(), Config::default());
    AbortOnDropHandle::new(tokio::spawn(
        changes.for_each_concurrent(4, move |event| answer(api.clone(), event)),
    ))
}

async fn answer(api: Api<DynamicObject>, event: Event<DynamicObject>) {
    let (Event::Apply(pool) | Event::InitApply(pool)) = event else { return };
    let generation = json!(pool.metadata.generation);
    if pool.data["status"]["conditions"][0]["observedGeneration"] != generation {
        let ready = ready_condition(&generation);
        let patch =
            Patch::Merge(json!({"status": {"count": pool.data["spec"]["count"], "conditions": [ready]}}));
        if let Err(error) = api.patch_status(&pool.name_any(), &PatchParams::default(), &patch).await {
            eprintln!("  the stand-in for Azure Service Operator was refused: {error}");
        }
    }
}

//! What Cluster API and Azure Service Operator would do, one round at a time.

use std::fs;

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::PostParams;
use serde_json::{Value, json};

use super::{
    AGENT_POOL, ASO_CLUSTER, CLUSTER, CONTROL_PLANE, MACHINE_POOL, MANAGED_CLUSTER, POOL, RESOURCE_GROUP,
    Space,
};
use crate::owned_by;

pub const ASO_FINALIZER: &str = "serviceoperator.azure.com/finalizer";

impl Space<'_> {
    pub async fn play(&self) -> Result<()> {
        self.play_cluster_api().await?;
        for kind in [RESOURCE_GROUP, MANAGED_CLUSTER, AGENT_POOL] {
            for object in self.list(kind).await? {
                self.play_aso(kind, &object).await?;
            }
        }
        Ok(())
    }

    /// Owns and labels the provider's objects, which here have their owners' names.
    pub async fn play_cluster_api(&self) -> Result<()> {
        for (kind, owner) in [(POOL, MACHINE_POOL), (CONTROL_PLANE, CLUSTER), (ASO_CLUSTER, CLUSTER)] {
            for object in
                self.list(kind).await?.iter().filter(|it| it["metadata"]["ownerReferences"].is_null())
            {
                let owner = self.get(owner, name(object)).await?;
                let labels = json!({"cluster.x-k8s.io/cluster-name": "aks"});
                let patch = json!({"metadata": {"ownerReferences": owned_by(&owner), "labels": labels}});
                self.patch(kind, name(object), patch).await?;
            }
        }
        Ok(())
    }

    async fn play_aso(&self, kind: &str, object: &Value) -> Result<()> {
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        if !metadata["deletionTimestamp"].is_null() {
            return self.patch(kind, name(object), json!({"metadata": {"finalizers": null}})).await;
        }
        if metadata["finalizers"].is_null() {
            // As ASO's webhook does.
            let azure_name = spec["azureName"].as_str().unwrap_or(name(object));
            let patch =
                json!({"metadata": {"finalizers": [ASO_FINALIZER]}, "spec": {"azureName": azure_name}});
            return self.patch(kind, name(object), patch).await;
        }
        // AKS creates no cluster without a pool.
        let has_no_pool =
            spec["agentPoolProfiles"].is_null() && object["status"]["agentPoolProfiles"].is_null();
        if object["status"]["conditions"][0]["observedGeneration"] == metadata["generation"]
            || (kind == MANAGED_CLUSTER && has_no_pool)
        {
            return Ok(());
        }

        let mut status = match kind {
            MANAGED_CLUSTER => {
                self.write_kubeconfig(&spec["operatorSpec"]["secrets"]).await?;
                json!({
                    "nodeResourceGroup": format!("MC_{}", self.name),
                    "fqdn": "aks.test",
                    "currentKubernetesVersion": spec["kubernetesVersion"],
                    "agentPoolProfiles": [{"name": "first"}],
                    "aadProfile": spec["aadProfile"],
                    "disableLocalAccounts": spec["disableLocalAccounts"],
                })
            }
            AGENT_POOL if !spec["count"].is_null() => json!({"count": spec["count"]}),
            _ => json!({}),
        };
        status["conditions"] = json!([ready_condition(&metadata["generation"])]);
        self.patch(kind, name(object), json!({"status": status})).await
    }

    async fn write_kubeconfig(&self, destinations: &Value) -> Result<()> {
        let to = destinations.get("adminCredentials").unwrap_or(&destinations["userCredentials"]);
        let text = fs::read(&self.management.workload_kubeconfig)?;
        let (name, key) =
            to["name"].as_str().zip(to["key"].as_str()).context("no Secret is named for the kubeconfig")?;
        if self.secrets().get_opt(name).await?.is_none() {
            self.add_secret(name, &json!({key: ByteString(text)})).await?;
        }
        Ok(())
    }

    pub fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), self.name)
    }

    pub async fn add_secret(&self, name: &str, data: &Value) -> Result<()> {
        let secret = serde_json::from_value(json!({"metadata": {"name": name}, "data": data}))?;
        self.secrets().create(&PostParams::default(), &secret).await?;
        Ok(())
    }
}

/// What ASO reports once Azure has this generation of an object.
pub fn ready_condition(generation: &Value) -> Value {
    json!({
        "type": "Ready", "status": "True", "reason": "Succeeded",
        "observedGeneration": generation, "lastTransitionTime": "2026-01-01T00:00:00Z",
    })
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

//! Views of the kinds that only EKS Anywhere's trigger reads.

use std::collections::BTreeMap;

use refit_cluster_api::{Condition, Meta};
use refit_runtime::{Key, View};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A MachineDeploymentUpgrade or a ControlPlaneUpgrade.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct GroupUpgrade {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    spec: GroupUpgradeSpec,
    pub status: Tally,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupUpgradeSpec {
    #[serde(rename = "machineDeployment", alias = "controlPlane")]
    pub group: Pointer,
    #[serde(rename = "machinesRequireUpgrade")]
    pub machines: Vec<Pointer>,
    pub kubernetes_version: String,
    pub etcd_version: String,
    /// Base64 of JSON.
    #[serde(rename = "machineSpecData", alias = "controlPlaneSpecData")]
    pub data: String,
}

impl std::ops::Deref for GroupUpgrade {
    type Target = GroupUpgradeSpec;

    fn deref(&self) -> &GroupUpgradeSpec {
        &self.spec
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tally {
    #[serde(skip_serializing_if = "is_default")]
    pub require_upgrade: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub upgraded: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub ready: bool,
}

/// A core `ObjectReference`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Pointer {
    pub namespace: String,
    pub name: String,
}

impl Pointer {
    /// Whoever may write to one namespace must not reach the machines of another.
    pub fn from(&self, holder: &Key) -> Result<Key, String> {
        if self.namespace.is_empty() || self.namespace == holder.namespace {
            return Ok(holder.beside(&self.name));
        }
        Err(format!("it refers to {}/{}; create it in that namespace", self.namespace, self.name))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeUpgrade {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: NodeUpgradeSpec,
    pub status: NodeUpgradeStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeUpgradeSpec {
    pub machine: Pointer,
    pub kubernetes_version: String,
    pub etcd_version: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeUpgradeStatus {
    pub completed: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    pub conditions: Vec<Condition>,
}

impl NodeUpgrade {
    pub fn is_completed(&self) -> bool {
        self.status.completed && self.status.observed_generation == self.meta.generation
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct KubeadmControlPlane {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: Value,
    pub status: ControlPlaneStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct ControlPlaneStatus {
    pub version: Option<String>,
}

/// A KubeadmConfig or a KubeadmConfigTemplate.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Bootstrap {
    pub spec: Value,
}

/// The ConfigMap of images, by version.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Images {
    pub data: BTreeMap<String, String>,
}

impl View for GroupUpgrade {}
impl View for NodeUpgrade {}
impl View for KubeadmControlPlane {}
impl View for Bootstrap {}
impl View for Images {}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

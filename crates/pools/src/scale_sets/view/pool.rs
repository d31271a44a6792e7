//! The AzureMachinePool.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use refit_azure::model::DiffDiskSettings;
use refit_azure::{Secret, Tags};
use refit_cluster_api::Meta;
use refit_runtime::View;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::scalars::Amount;
use crate::scale_sets::conditions::Conditions;
use crate::scale_sets::image::Image;
use crate::scale_sets::operations::Operations;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Pool {
    pub metadata: Meta,
    pub spec: PoolSpec,
    pub status: PoolStatus,
}

impl View for Pool {}

impl Pool {
    pub fn is_windows(&self) -> bool {
        self.spec.template.os_disk.os_type == "Windows"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolSpec {
    pub location: String,
    pub template: Template,
    pub additional_tags: Tags,
    #[serde(rename = "providerID")]
    pub provider_id: String,
    #[serde(rename = "providerIDList")]
    pub provider_ids: Vec<String>,
    pub identity: String,
    pub user_assigned_identities: Vec<UserIdentity>,
    pub system_assigned_identity_role: Option<Role>,
    /// The older place of the role's name.
    pub role_assignment_name: String,
    pub strategy: Strategy,
    pub orchestration_mode: String,
    pub platform_fault_domain_count: Option<i32>,
    pub zone_balance: Option<bool>,
}

impl PoolSpec {
    pub fn is_flexible(&self) -> bool {
        self.orchestration_mode == "Flexible"
    }

    pub fn has_system_identity(&self) -> bool {
        self.identity == "SystemAssigned"
    }

    /// A slip, which must not be read as a wish to have none.
    pub fn has_stray_identities(&self) -> bool {
        self.identity != "UserAssigned" && !self.user_assigned_identities.is_empty()
    }

    /// Their resource IDs, which people write with and without `azure://`.
    pub fn user_identities(&self) -> impl Iterator<Item = String> {
        let listed = if self.identity == "UserAssigned" { &self.user_assigned_identities[..] } else { &[] };
        listed
            .iter()
            .map(|it| format!("/{}", it.provider_id.trim_start_matches("azure://").trim_start_matches('/')))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct UserIdentity {
    #[serde(default, rename = "providerID")]
    provider_id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Role {
    pub name: String,
    pub scope: String,
    #[serde(rename = "definitionID")]
    pub definition_id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Strategy {
    pub rolling_update: RollingUpdate,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RollingUpdate {
    pub max_surge: Amount,
    pub max_unavailable: Amount,
    pub delete_policy: String,
}

impl Default for RollingUpdate {
    fn default() -> Self {
        let [max_surge, max_unavailable] = [1, 0].map(|count| Amount(IntOrString::Int(count)));
        Self { max_surge, max_unavailable, delete_policy: "Oldest".into() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Template {
    pub vm_size: String,
    pub image: Option<Image>,
    pub os_disk: Disk,
    pub data_disks: Vec<Disk>,
    /// In base64.
    pub ssh_public_key: String,
    pub network_interfaces: Vec<Interface>,
    /// The older places of the first interface's settings.
    pub subnet_name: String,
    pub accelerated_networking: Option<bool>,
    pub diagnostics: Diagnostics,
    pub terminate_notification_timeout: Option<i64>,
    pub security_profile: Security,
    #[serde(rename = "spotVMOptions")]
    pub spot: Option<Spot>,
    pub additional_capabilities: Capabilities,
    pub vm_extensions: Vec<Extension>,
    #[serde(rename = "disableVMBootstrapExtension")]
    pub disable_bootstrap_extension: Option<bool>,
}

impl Template {
    pub fn ultra_disks(&self) -> Option<bool> {
        let has_one = self.data_disks.iter().any(|disk| disk.storage_type() == Some("UltraSSD_LRS"));
        self.additional_capabilities.ultra_ssd.or(has_one.then_some(true))
    }
}

/// An OS disk or a data disk.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Disk {
    pub os_type: String,
    pub name_suffix: String,
    pub lun: Option<i32>,
    #[serde(rename = "diskSizeGB")]
    pub size_gb: Option<i32>,
    pub caching_type: String,
    #[serde(rename = "managedDisk")]
    pub managed: Option<ManagedDisk>,
    #[serde(rename = "diffDiskSettings")]
    pub ephemeral: Option<DiffDiskSettings>,
}

impl Disk {
    pub fn storage_type(&self) -> Option<&str> {
        self.managed.as_ref()?.storage_account_type.as_deref().filter(|name| !name.is_empty())
    }

    pub fn encryption_set(&self) -> Option<&str> {
        self.managed.as_ref()?.disk_encryption_set.as_ref()?["id"].as_str()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ManagedDisk {
    storage_account_type: Option<String>,
    disk_encryption_set: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Interface {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub subnet_name: String,
    #[serde(rename = "privateIPConfigs")]
    pub addresses: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accelerated_networking: Option<bool>,
    /// Defaults are written back as a whole list.
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Diagnostics {
    pub boot: Option<BootDiagnostics>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BootDiagnostics {
    pub storage_account_type: String,
    user_managed: Value,
}

impl BootDiagnostics {
    pub fn storage_uri(&self) -> Option<&str> {
        self.user_managed["storageAccountURI"].as_str().filter(|uri| !uri.is_empty())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Security {
    pub encryption_at_host: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spot {
    pub eviction_policy: Option<String>,
    pub max_price: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Capabilities {
    #[serde(rename = "ultraSSDEnabled")]
    ultra_ssd: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Extension {
    pub name: String,
    pub publisher: String,
    pub version: String,
    pub settings: Option<Value>,
    pub protected_settings: Option<BTreeMap<String, Secret>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolStatus {
    pub ready: Option<bool>,
    pub replicas: Option<usize>,
    pub provisioning_state: Option<String>,
    pub infrastructure_machine_kind: Option<String>,
    pub image: Option<Image>,
    pub failure_reason: Option<String>,
    pub failure_message: Option<String>,
    pub conditions: Conditions,
    #[serde(rename = "longRunningOperationStates")]
    pub operations: Operations,
}

//! Scale sets. One set of types is read and written; a field that is `None` is not sent.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Identity, Plan, ProvisioningState, Reference, StorageProfile, VirtualMachine};
use crate::{ResourceId, Secret, Tags};

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct ScaleSet {
    pub id: ResourceId,
    pub etag: Option<String>,
    #[serde(default)]
    pub identity: Identity,
    #[serde(flatten)]
    pub spec: ScaleSetSpec,
}

impl ScaleSet {
    /// Whether its members are plain VMs.
    pub fn is_flexible(&self) -> bool {
        let mode = self.spec.properties.orchestration_mode.as_deref();
        mode.is_some_and(|mode| mode.eq_ignore_ascii_case("Flexible"))
    }
}

/// A member of a Uniform scale set. The name in its ID is its instance ID.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct ScaleSetInstance(pub VirtualMachine);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ScaleSetSpec {
    pub location: Option<String>,
    pub zones: Option<Vec<String>>,
    /// Replaces all of its tags.
    pub tags: Option<Tags>,
    pub sku: Option<ScaleSetSku>,
    pub plan: Option<Plan>,
    pub properties: ScaleSetProperties,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ScaleSetSku {
    pub name: Option<String>,
    pub tier: Option<String>,
    pub capacity: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ScaleSetProperties {
    #[serde(skip_serializing)]
    pub provisioning_state: Option<ProvisioningState>,
    pub orchestration_mode: Option<String>,
    pub upgrade_policy: Option<UpgradePolicy>,
    pub overprovision: Option<bool>,
    pub single_placement_group: Option<bool>,
    pub zone_balance: Option<bool>,
    pub platform_fault_domain_count: Option<i32>,
    pub additional_capabilities: Option<AdditionalCapabilities>,
    pub virtual_machine_profile: Option<VmProfile>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpgradePolicy {
    pub mode: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AdditionalCapabilities {
    #[serde(rename = "ultraSSDEnabled")]
    pub ultra_ssd_enabled: Option<bool>,
}

/// The model that new members are made from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VmProfile {
    pub os_profile: Option<OsProfile>,
    pub storage_profile: Option<StorageProfile>,
    pub network_profile: Option<ScaleSetNetworkProfile>,
    pub extension_profile: Option<ExtensionProfile>,
    pub diagnostics_profile: Option<DiagnosticsProfile>,
    pub security_profile: Option<SecurityProfile>,
    pub scheduled_events_profile: Option<ScheduledEventsProfile>,
    pub priority: Option<String>,
    pub eviction_policy: Option<String>,
    pub billing_profile: Option<BillingProfile>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OsProfile {
    pub computer_name_prefix: Option<String>,
    pub admin_username: Option<String>,
    /// Never read back.
    pub admin_password: Option<Secret>,
    /// Base64. Never read back.
    pub custom_data: Option<Secret>,
    pub linux_configuration: Option<LinuxConfiguration>,
    pub windows_configuration: Option<WindowsConfiguration>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LinuxConfiguration {
    pub disable_password_authentication: Option<bool>,
    pub ssh: Option<Ssh>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ssh {
    pub public_keys: Vec<SshKey>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SshKey {
    pub path: String,
    pub key_data: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WindowsConfiguration {
    pub enable_automatic_updates: Option<bool>,
}

/// An entry in one of the model's lists.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Named<P> {
    pub name: String,
    pub properties: P,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ScaleSetNetworkProfile {
    /// A Flexible set needs it.
    pub network_api_version: Option<String>,
    pub network_interface_configurations: Vec<Named<InterfaceConfiguration>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InterfaceConfiguration {
    pub primary: Option<bool>,
    pub enable_accelerated_networking: Option<bool>,
    #[serde(rename = "enableIPForwarding")]
    pub enable_ip_forwarding: Option<bool>,
    pub ip_configurations: Vec<Named<IpConfiguration>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct IpConfiguration {
    pub primary: Option<bool>,
    pub subnet: Option<Reference>,
    #[serde(rename = "privateIPAddressVersion")]
    pub private_ip_address_version: Option<String>,
    pub load_balancer_backend_address_pools: Option<Vec<Reference>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExtensionProfile {
    pub extensions: Vec<Named<ExtensionSettings>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExtensionSettings {
    pub publisher: String,
    pub r#type: String,
    pub type_handler_version: String,
    pub settings: Option<Value>,
    /// Never read back.
    #[serde(skip_deserializing)]
    pub protected_settings: Option<BTreeMap<String, Secret>>,
    #[serde(skip_serializing)]
    pub provisioning_state: Option<ProvisioningState>,
    /// Someone else's extension is sent back as it was read.
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DiagnosticsProfile {
    pub boot_diagnostics: Option<BootDiagnostics>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BootDiagnostics {
    pub enabled: bool,
    /// `None` uses storage that Azure manages.
    pub storage_uri: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SecurityProfile {
    pub encryption_at_host: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ScheduledEventsProfile {
    pub terminate_notification_profile: Option<TerminateNotification>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TerminateNotification {
    pub enable: bool,
    /// ISO 8601, such as `PT5M`.
    pub not_before_timeout: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BillingProfile {
    /// US dollars an hour; -1 is the regular price.
    pub max_price: Option<f64>,
}

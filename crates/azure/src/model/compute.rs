use serde::{Deserialize, Serialize};

use super::{
    Identity, ImageReference, Plan, Provisioning, ProvisioningState, Reference, ScaleSetSku, or_none,
};
use crate::{ResourceId, Tags};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct VirtualMachine {
    pub id: ResourceId,
    pub etag: Option<String>,
    #[serde(default)]
    pub tags: Tags,
    #[serde(default)]
    pub identity: Identity,
    #[serde(default)]
    pub zones: Vec<String>,
    pub plan: Option<Plan>,
    /// Set on the instances of a Uniform scale set.
    pub sku: Option<ScaleSetSku>,
    #[serde(default)]
    pub properties: VmProperties,
    /// A listing may give only their IDs.
    #[serde(default, rename = "resources")]
    pub extensions: Vec<VmExtension>,
}

impl VirtualMachine {
    pub fn size(&self) -> Option<&str> {
        let sku = || self.sku.as_ref()?.name.as_deref();
        self.properties.hardware_profile.vm_size.as_deref().or_else(sku)
    }
}

/// Of a VM, or of an instance of a Uniform scale set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VmProperties {
    pub provisioning_state: Option<ProvisioningState>,
    pub hardware_profile: HardwareProfile,
    pub storage_profile: StorageProfile,
    pub network_profile: NetworkProfile,
    pub os_profile: VmOsProfile,
    /// Set on the members of a Flexible scale set.
    #[serde(deserialize_with = "or_none")]
    pub virtual_machine_scale_set: Option<Reference>,
    /// Set on the instances of a Uniform scale set.
    pub latest_model_applied: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HardwareProfile {
    pub vm_size: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VmOsProfile {
    pub computer_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NetworkProfile {
    pub network_interfaces: Vec<Reference>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StorageProfile {
    pub image_reference: Option<ImageReference>,
    pub os_disk: Option<AttachedDisk>,
    pub data_disks: Option<Vec<AttachedDisk>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AttachedDisk {
    pub name: Option<String>,
    pub lun: Option<i32>,
    pub os_type: Option<String>,
    pub create_option: Option<String>,
    pub caching: Option<String>,
    #[serde(rename = "diskSizeGB")]
    pub disk_size_gb: Option<i32>,
    pub managed_disk: Option<ManagedDisk>,
    /// Set on an ephemeral OS disk, which no listing of disks shows.
    pub diff_disk_settings: Option<DiffDiskSettings>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ManagedDisk {
    #[serde(deserialize_with = "or_none")]
    pub id: Option<ResourceId>,
    pub storage_account_type: Option<String>,
    #[serde(deserialize_with = "or_none")]
    pub disk_encryption_set: Option<Reference>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DiffDiskSettings {
    pub option: Option<String>,
    pub placement: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct VmExtension {
    pub id: ResourceId,
    #[serde(default)]
    pub tags: Tags,
    #[serde(default)]
    pub properties: Provisioning,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Disk {
    pub id: ResourceId,
    #[serde(default)]
    pub tags: Tags,
    /// The VM that it is attached to.
    #[serde(default, deserialize_with = "or_none")]
    pub managed_by: Option<ResourceId>,
    #[serde(default)]
    pub properties: Provisioning,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct DiskEncryptionSet {
    pub id: ResourceId,
}

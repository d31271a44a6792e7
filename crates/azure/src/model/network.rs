use serde::Deserialize;

use super::{Provisioning, ProvisioningState, Reference, or_none};
use crate::{ResourceId, Tags};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct NetworkInterface {
    pub id: ResourceId,
    pub etag: Option<String>,
    #[serde(default)]
    pub tags: Tags,
    #[serde(default)]
    pub properties: NetworkInterfaceProperties,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NetworkInterfaceProperties {
    pub provisioning_state: Option<ProvisioningState>,
    #[serde(deserialize_with = "or_none")]
    pub virtual_machine: Option<Reference>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Subnet {
    pub id: ResourceId,
    #[serde(default)]
    pub properties: Provisioning,
}

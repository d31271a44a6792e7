use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{ProvisioningState, or_none};
use crate::{ResourceId, Tags};

/// A machine in an AKS agent pool. It is changed by putting it back whole, so it keeps unknown fields.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub id: ResourceId,
    #[serde(default)]
    pub properties: MachineProperties,
    #[serde(flatten)]
    rest: Unread,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineProperties {
    pub tags: Tags,
    #[serde(rename = "eTag", skip_serializing)]
    pub etag: Option<String>,
    #[serde(skip_serializing)]
    pub provisioning_state: Option<ProvisioningState>,
    /// Its VM.
    #[serde(deserialize_with = "or_none", skip_serializing)]
    pub resource_id: Option<ResourceId>,
    #[serde(flatten)]
    rest: Unread,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Unread(Map<String, Value>);

/// Names alone, since nobody has judged what the values hold.
impl fmt::Debug for Unread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

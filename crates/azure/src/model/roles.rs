use serde::{Deserialize, Serialize};

use crate::ResourceId;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct RoleAssignment {
    pub id: ResourceId,
    #[serde(default)]
    pub properties: RoleGrant,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RoleGrant {
    pub principal_id: String,
    pub role_definition_id: String,
}

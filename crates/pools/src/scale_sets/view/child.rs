//! The AzureMachinePoolMachine: a pool's child, which stands for one member of its scale set.

use refit_azure::ResourceId;
use refit_cluster_api::Meta;
use refit_runtime::View;
use serde::{Deserialize, Serialize};

use crate::scale_sets::conditions::Conditions;
use crate::scale_sets::names::{DELETE_MACHINE, DELETE_MACHINE_COPIED, POOL_KIND, POOL_LABEL};
use crate::scale_sets::operations::Operations;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct Child {
    pub metadata: Meta,
    pub provider_id: String,
    /// What the provider ID names, unless it is malformed.
    pub resource: Option<ResourceId>,
    pub status: ChildStatus,
}

impl Child {
    pub fn pool(&self) -> Option<&str> {
        self.metadata.owner(POOL_KIND).map(|owner| owner.name.as_str()).or(self.metadata.label(POOL_LABEL))
    }

    /// Whether someone asked for its deletion here, and not on its Machine.
    pub fn is_marked(&self) -> bool {
        self.metadata.annotation(DELETE_MACHINE).is_some()
            && self.metadata.annotation(DELETE_MACHINE_COPIED).is_none()
    }
}

impl View for Child {
    fn group(&self) -> Option<&str> {
        self.pool()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ChildStatus {
    pub ready: bool,
    pub latest_model_applied: bool,
    pub node_ref: Option<NodeRef>,
    pub version: Option<String>,
    pub provisioning_state: Option<String>,
    pub failure_reason: Option<String>,
    pub failure_message: Option<String>,
    pub conditions: Conditions,
    #[serde(rename = "longRunningOperationStates")]
    pub operations: Operations,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeRef {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Meta,
    spec: Spec,
    status: ChildStatus,
}

#[derive(Default, Deserialize)]
struct Spec {
    #[serde(default, rename = "providerID")]
    provider_id: String,
}

impl From<Wire> for Child {
    fn from(Wire { metadata, spec: Spec { provider_id }, status }: Wire) -> Self {
        Self { metadata, resource: ResourceId::from_provider_id(&provider_id).ok(), provider_id, status }
    }
}

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use kube::core::Duration as GoDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{DrainPolicy, LongJobs, schema};

/// Which NodeUpdates have been let start. Refit changes it only as it last saw it, so budgets cannot add up.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "refit.dev",
    version = "v1alpha1",
    kind = "Admission",
    doc = "Which nodes of one cluster may be out of service, whatever asked for their upgrades. Its name is the \
           UID of that cluster's namespace kube-system. Refit keeps it while nodes hold slots; do not edit it.",
    derive = "PartialEq",
    category = "refit",
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionSpec {
    /// A slot is free again once its NodeUpdate has let go of the node, and is removed with a later change.
    #[serde(default)]
    pub slots: Vec<Slot>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Slot {
    /// The name of the Node.
    pub node_name: String,
    /// The namespace of its NodeUpdate.
    pub namespace: String,
    /// The NodeUpdate's clusterRef, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_name: Option<String>,
    /// The UID of the NodeUpdate.
    pub uid: String,
    /// What the NodeUpdate's status.slotsTaken is once it has taken this slot.
    pub number: u32,
    /// Makes the node a canary, for this long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub soak: Option<GoDuration>,
    /// The NodeUpdate's spec.longJobs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::copied_object")]
    pub long_jobs: Option<LongJobs>,
    /// When the maintenance window closes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_by: Option<Time>,
    /// For a slot to go back in: the NodeUpdate's next spec.rollback.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback: Option<String>,
    /// How the node is drained for that, if not as in its procedure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::copied_object")]
    pub rollback_drain: Option<DrainPolicy>,
}

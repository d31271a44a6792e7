use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conditions::Health;
use crate::{NodePhase, PhaseEntry};

/// What one run did.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "refit.dev",
    version = "v1alpha1",
    kind = "RunRecord",
    doc = "What one run did, for `refit history`. It outlives the run's other objects, and decides nothing. \
           Refit keeps the last 50 of each cluster.",
    namespaced,
    derive = "PartialEq",
    category = "refit",
    printcolumn = r#"{"name": "From", "type": "string", "jsonPath": ".spec.from"}"#,
    printcolumn = r#"{"name": "To", "type": "string", "jsonPath": ".spec.to"}"#,
    printcolumn = r#"{"name": "Outcome", "type": "string", "jsonPath": ".spec.outcome"}"#,
    printcolumn = r#"{"name": "By", "type": "string", "jsonPath": ".spec.requestedBy"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".spec.startedAt"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct RunRecordSpec {
    #[serde(flatten)]
    pub summary: RunSummary,
    /// Each change of its outcome: the first, and the last 49.
    #[serde(default)]
    pub events: Vec<RunEvent>,
    /// The last 25 snapshots of etcd that it took.
    #[serde(default)]
    pub snapshots: Vec<EtcdSnapshot>,
    /// Up to 250 of its NodeUpdates. Those that failed and those of control planes are kept first.
    #[serde(default)]
    pub updates: Vec<UpdateRecord>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunSummary {
    /// The Cluster in this namespace whose machines it changed; none for this cluster's nodes.
    pub cluster: Option<String>,
    /// Who asked: a command's login, the program that wrote the manifest, or Cluster API.
    #[serde(default)]
    pub requested_by: String,
    /// The oldest kubelet version that it began with.
    pub from: Option<String>,
    /// Its goal, such as v1.34.3.
    pub to: String,
    /// The nodes that it was for, if not all.
    pub selector: Option<String>,
    /// Running, Soaking, AwaitingPromotion, Paused, Blocked, Halted, RollingBack, RolledBack, Aborted,
    /// Cancelled or Succeeded.
    pub outcome: RunOutcome,
    /// How it stood when this was written.
    #[serde(default)]
    pub message: String,
    /// When it began.
    pub started_at: Time,
    /// When it ended or stopped; none while it goes on.
    pub ended_at: Option<Time>,
    /// When this was written.
    pub updated_at: Time,
    /// How many nodes it was for.
    #[serde(default)]
    pub nodes: u32,
    /// How many of them need no more work.
    #[serde(default)]
    pub done: u32,
    /// A digest of what Refit saw, so that it writes only for a change.
    #[serde(default)]
    pub observed: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum RunOutcome {
    Running,
    Soaking,
    AwaitingPromotion,
    Paused,
    Blocked,
    Halted,
    RollingBack,
    RolledBack,
    Aborted,
    Cancelled,
    Succeeded,
}

impl RunOutcome {
    pub fn health(self) -> Health {
        match self {
            Self::Running | Self::Soaking | Self::RollingBack => Health::Reconciling,
            Self::AwaitingPromotion | Self::Paused | Self::RolledBack | Self::Aborted | Self::Cancelled => {
                Health::Suspended
            }
            Self::Blocked | Self::Halted => Health::Stalled,
            Self::Succeeded => Health::Ready,
        }
    }

    /// Whether it would be a fair last word on a run.
    pub fn is_an_end(self) -> bool {
        self.health() != Health::Reconciling && !matches!(self, Self::AwaitingPromotion | Self::Paused)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunEvent {
    /// When it happened.
    pub at: Time,
    /// What the run became.
    pub outcome: RunOutcome,
    /// Why.
    #[serde(default)]
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EtcdSnapshot {
    /// The node that has it.
    pub node: String,
    /// Its path there.
    pub path: String,
    /// The change that it was taken before.
    pub before: String,
}

/// One node's part in one stage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpdateRecord {
    /// The start of the NodeUpdate's UID.
    pub id: String,
    /// The name of the Node.
    pub node: String,
    /// True for a control plane.
    #[serde(default)]
    pub control_plane: bool,
    /// What it was to reach.
    pub to: String,
    /// Its last phase.
    pub phase: NodePhase,
    /// What went wrong, if anything did.
    pub problem: Option<String>,
    /// The last 24 phases that it entered, with their times.
    #[serde(default)]
    pub history: Vec<PhaseEntry>,
}

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, KubeSchema, ResourceExt};
use refit_protocol::Version;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conditions::{self, Health};
use crate::{Procedure, Trigger, names, schema};

/// One node and the version that it should reach. Only `hold` can change.
#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "refit.dev",
    version = "v1alpha1",
    kind = "NodeUpdate",
    doc = "One node's way to one version, step by step. Refit creates these; delete a failed one to try again.",
    namespaced,
    status = "NodeUpdateStatus",
    derive = "PartialEq",
    shortname = "nup",
    category = "refit",
    printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".spec.nodeName", "priority": 1}"#,
    printcolumn = r#"{"name": "Cluster", "type": "string", "jsonPath": ".spec.clusterRef.name", "priority": 1}"#,
    printcolumn = r#"{"name": "From", "type": "string", "jsonPath": ".status.fromVersion"}"#,
    printcolumn = r#"{"name": "To", "type": "string", "jsonPath": ".spec.version"}"#,
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[x_kube(
    validation = Rule::new("self.nodeName == oldSelf.nodeName && self.nodeUID == oldSelf.nodeUID")
        .message("the node cannot change; create a NodeUpdate for the other node"),
    validation = Rule::new("self.version == oldSelf.version")
        .message("the version cannot change; delete this NodeUpdate and create another"),
    validation = Rule::new("self.procedure == oldSelf.procedure")
        .message("the procedure cannot change; delete this NodeUpdate and create another"),
    validation = Rule::new(unchanged("clusterRef"))
        .message("the cluster cannot change; create a NodeUpdate for the other cluster"),
    validation = Rule::new(unchanged("controlPlane"))
        .message("controlPlane cannot change; delete this NodeUpdate and create another"),
    validation = Rule::new("oldSelf.hold || !self.hold")
        .message("a started update cannot be held again; delete it to stop it at the next safe point")
)]
#[serde(rename_all = "camelCase")]
pub struct NodeUpdateSpec {
    /// The Cluster API cluster that the Node is in. Without it, the Node is in this cluster, and the
    /// NodeUpdate counts only in Refit's own namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_ref: Option<ClusterRef>,
    /// The name of the Node.
    #[schemars(length(min = 1, max = 253))]
    pub node_name: String,
    /// The UID of the Node, so that another machine of the same name is never touched.
    #[serde(rename = "nodeUID")]
    #[schemars(length(min = 1, max = 64))]
    pub node_uid: String,
    /// The Kubernetes version to reach.
    #[schemars(schema_with = "schema::version")]
    pub version: Version,
    /// While true, the node is checked and its binaries are staged, but it is not disturbed.
    #[serde(default)]
    pub hold: bool,
    /// How the node is upgraded.
    #[serde(default)]
    pub procedure: Procedure,
    /// What changes on a control plane besides Kubernetes itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub control_plane: Option<ControlPlaneChanges>,
}

/// A CEL rule for an optional field.
fn unchanged(field: &str) -> String {
    format!(
        "has(self.{field}) ? has(oldSelf.{field}) && self.{field} == oldSelf.{field} : !has(oldSelf.{field})"
    )
}

impl NodeUpdateSpec {
    pub fn new(node_name: &str, node_uid: &str, version: Version) -> Self {
        Self {
            cluster_ref: None,
            node_name: node_name.to_owned(),
            node_uid: node_uid.to_owned(),
            version,
            hold: false,
            procedure: Procedure::default(),
            control_plane: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterRef {
    /// A Cluster in this namespace, which Refit reaches through the Secret NAME-kubeconfig.
    #[schemars(schema_with = "schema::object_name")]
    pub name: String,
    /// The Node's Machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::object_name")]
    pub machine: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ControlPlaneChanges {
    /// The image tag of the local etcd, which Refit enters in the ConfigMap kubeadm-config.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::image_tag")]
    pub etcd_image_tag: Option<String>,
    /// The new content of the host's /etc/kubernetes/manifests/kube-vip.yaml.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32768))]
    pub kube_vip_manifest: Option<String>,
}

/// How far the node has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeUpdateStatus {
    /// Pending, Staging, Staged, ControlPlane, Draining, Applying, Verifying or Restoring; in the end
    /// Succeeded, Restored, Blocked, Failed or Cancelled.
    #[serde(default)]
    pub phase: NodePhase,
    /// The kubelet's version when the update began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub from_version: Option<Version>,
    /// Worker, FirstControlPlane (runs `kubeadm upgrade apply`) or ControlPlane.
    #[serde(default)]
    pub role: NodeRole,
    /// Each phase that the node has entered, with the time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<PhaseEntry>,
    /// How many of this phase's agent pods ended without a report and were replaced.
    #[serde(default)]
    pub agent_restarts: u32,
    /// The first 20 pods that keep the node from being drained.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blockers: Vec<Blocker>,
    /// True once the drain has drawn on a PodDisruptionBudget. If it then runs out of time, Refit does not
    /// try again by itself: the budget may have recovered only because the node was uncordoned.
    #[serde(default)]
    pub drew_on_budget: bool,
    /// The preflight checks that failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// Why the host restored its old version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// The last error lines of the kubelet or kubeadm, from the host.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub host_log: Vec<String>,
    /// True if the host may be in neither its old state nor the new one. Refit then leaves its cordon in
    /// place until this NodeUpdate is deleted.
    #[serde(default)]
    pub needs_repair: bool,
    /// The generation of the spec that this status describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// `Ready`, and `Reconciling` or `Stalled` while true.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl NodeUpdateStatus {
    pub fn message(&self) -> &str {
        conditions::ready(&self.conditions).map_or("", |ready| &ready.message)
    }

    /// Whether the host has begun to change, so that the update must run to its end.
    pub fn is_committed(&self) -> bool {
        match self.phase {
            NodePhase::ControlPlane | NodePhase::Applying | NodePhase::Verifying | NodePhase::Restoring => {
                true
            }
            NodePhase::Draining => self.role != NodeRole::Worker,
            _ => false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum NodePhase {
    #[default]
    Pending,
    Staging,
    Staged,
    ControlPlane,
    Draining,
    Applying,
    Verifying,
    Restoring,
    Succeeded,
    Restored,
    Blocked,
    Failed,
    Cancelled,
}

impl NodePhase {
    pub fn health(self) -> Health {
        match self {
            Self::Succeeded => Health::Ready,
            Self::Restored | Self::Blocked | Self::Failed => Health::Stalled,
            Self::Cancelled => Health::Suspended,
            _ => Health::Reconciling,
        }
    }

    pub fn is_final(self) -> bool {
        self.health() != Health::Reconciling
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NodeRole {
    #[default]
    Worker,
    FirstControlPlane,
    ControlPlane,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PhaseEntry {
    /// The phase that began.
    pub phase: NodePhase,
    /// When it began.
    pub at: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// The name that ignorePreflightErrors takes.
    pub check: String,
    /// What is wrong, and what to do.
    pub message: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}", self.check, self.message)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Blocker {
    /// The pod, as NAMESPACE/NAME.
    pub pod: String,
    /// NoController, LocalData, SeveralBudgets, BudgetAllowsNone, BudgetExhausted, EvictionRefused or
    /// Terminating.
    pub reason: BlockerReason,
    /// The PodDisruptionBudgets that cover the pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub budgets: Vec<String>,
    /// What the API server said, if it refused the eviction for a reason of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum BlockerReason {
    NoController,
    LocalData,
    SeveralBudgets,
    BudgetAllowsNone,
    BudgetExhausted,
    EvictionRefused,
    Terminating,
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let budgets = self.budgets.join(" and ");
        write!(f, "pod {} ", self.pod)?;
        match self.reason {
            BlockerReason::NoController => {
                write!(
                    f,
                    "has no controller to start it again; move it, or allow that with --force (drain.force)"
                )
            }
            BlockerReason::LocalData => write!(
                f,
                "would lose its emptyDir data; allow that with --delete-emptydir-data (drain.deleteEmptyDirData)"
            ),
            BlockerReason::SeveralBudgets => {
                write!(
                    f,
                    "is under the budgets {budgets}, and Kubernetes evicts no pod with more than one; keep one"
                )
            }
            BlockerReason::BudgetAllowsNone => {
                write!(
                    f,
                    "is under the budget {budgets}, which never allows an eviction; add a replica or relax it"
                )
            }
            BlockerReason::BudgetExhausted => {
                write!(
                    f,
                    "is under the budget {budgets}, which allows no eviction until more of its pods are Ready"
                )
            }
            BlockerReason::EvictionRefused => {
                write!(
                    f,
                    "could not be evicted: {}",
                    self.detail.as_deref().unwrap_or("the API server refused")
                )
            }
            BlockerReason::Terminating => write!(f, "is still terminating"),
        }
    }
}

impl NodeUpdate {
    pub fn phase(&self) -> NodePhase {
        self.status.as_ref().map_or(NodePhase::Pending, |status| status.phase)
    }

    pub fn message(&self) -> &str {
        self.status.as_ref().map_or("", NodeUpdateStatus::message)
    }

    /// The name of its Cluster, unless its Node is in this one.
    pub fn cluster(&self) -> Option<&str> {
        self.spec.cluster_ref.as_ref().map(|cluster| &*cluster.name)
    }

    /// `None` for one that a person made.
    pub fn trigger(&self) -> Option<Trigger> {
        let label = self.labels().get(names::TRIGGER)?;
        Trigger::ALL.into_iter().find(|trigger| trigger.name() == label)
    }

    pub fn is_owned_by(&self, uid: &str) -> bool {
        self.owner_references().iter().any(|owner| owner.uid == uid)
    }

    pub fn held_because(&self) -> Option<&str> {
        self.annotations().get(names::HELD_BECAUSE).filter(|_| self.spec.hold).map(String::as_str)
    }

    /// Whether it ended badly. A worker that cannot be drained is unharmed, and halts no other.
    pub fn halts_others(&self) -> bool {
        self.phase().health() == Health::Stalled
            && (self.phase() != NodePhase::Blocked || self.is_control_plane())
    }

    pub fn is_control_plane(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.role != NodeRole::Worker)
    }

    pub fn needs_repair(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.needs_repair)
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers().iter().any(|finalizer| finalizer == names::FINALIZER)
    }

    /// Whether the update has ended and has let go of everything that it is going to.
    pub fn is_settled(&self) -> bool {
        self.phase().is_final() && (!self.has_finalizer() || self.needs_repair())
    }

    /// Whether the node is, or at any moment may be, out of service for this update.
    pub fn is_disruptive(&self) -> bool {
        !self.spec.hold && !self.is_settled()
    }

    pub fn is_committed(&self) -> bool {
        self.status.as_ref().is_some_and(NodeUpdateStatus::is_committed)
    }
}

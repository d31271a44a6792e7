use kube::core::Duration as GoDuration;
use kube::{CustomResource, KubeSchema, ResourceExt};
use refit_protocol::Version;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conditions::Health;
use crate::{
    DrainPolicy, HostState, Leg, LongJobs, NodePhase, NodeRole, NodeStep, NodeUpdateStatus, Procedure,
    Trigger, WaitStatus, names, schema,
};

/// One node and the version that it should reach. Only `hold`, `soak`, `longJobs`, `rollback` and
/// `rollbackDrain` can change.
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
    validation = Rule::new(unchanged("route"))
        .message("the route cannot change; delete this NodeUpdate and create another"),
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
    /// Where this update lies on the node's route, and what it replaces on a control plane.
    #[serde(default, skip_serializing_if = "Leg::is_plain")]
    pub route: Leg,
    /// The run that it belongs to: status.run.id of its ClusterUpgrade, or a period of its UpgradePolicy. By default, its version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub run: Option<String>,
    /// While true, the node is checked and its binaries are staged, but it is not disturbed. A slot in the
    /// Admission ends that.
    #[serde(default)]
    pub hold: bool,
    /// Makes the node a canary, which must pass its gates in service for this long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::duration")]
    pub soak: Option<GoDuration>,
    /// The pods that a cordoned worker waits for, and for how long, if not as by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub long_jobs: Option<LongJobs>,
    /// Any new value takes an upgraded worker back to what it ran before. `refit rollback` sets it when the
    /// budgets have room.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub rollback: Option<String>,
    /// How the node is drained for that rollback, if not as in the procedure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback_drain: Option<DrainPolicy>,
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
            route: Leg::default(),
            run: None,
            hold: false,
            soak: None,
            long_jobs: None,
            rollback: None,
            rollback_drain: None,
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

impl NodeUpdate {
    pub fn phase(&self) -> NodePhase {
        self.status.as_ref().map_or(NodePhase::Pending, |status| status.phase)
    }

    pub fn message(&self) -> &str {
        self.status.as_ref().map_or("", NodeUpdateStatus::message)
    }

    pub fn run(&self) -> String {
        self.spec.run.clone().unwrap_or_else(|| self.spec.version.to_string())
    }

    pub fn is_of_run(&self, id: &str) -> bool {
        self.spec.run.as_ref().map_or_else(|| self.run() == id, |run| run == id)
    }

    pub fn due(&self) -> Option<&refit_protocol::Due> {
        self.status.as_ref()?.due.as_deref()
    }

    /// Whether it gives its node no new release of Kubernetes.
    pub fn only_maintains(&self) -> bool {
        self.spec.route.scope == refit_protocol::Scope::VersionStays
    }

    /// Where the node's route ends.
    pub fn last_version(&self) -> &Version {
        self.spec.route.later.last().unwrap_or(&self.spec.version)
    }

    /// What went wrong, which on the way back is not what it is doing.
    pub fn problem(&self) -> &str {
        let failure = self.status.as_ref().and_then(|status| status.failure.as_deref());
        failure.filter(|_| !self.phase().is_final()).unwrap_or(self.message())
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

    pub fn step(&self) -> Option<NodeStep> {
        self.status.as_ref()?.step()
    }

    pub fn host(&self) -> HostState {
        self.status.as_ref().map(|status| status.host).unwrap_or_default()
    }

    pub fn wait(&self) -> Option<&WaitStatus> {
        self.status.as_ref()?.wait.as_ref()
    }

    /// What admission has given as its reason to hold the node.
    pub fn held_because(&self) -> Option<&WaitStatus> {
        if self.spec.hold { self.wait() } else { None }
    }

    /// What a node lacks that has its slot and is untouched, such as a hook's template.
    pub fn why_not_begun(&self) -> Option<&WaitStatus> {
        if !self.spec.hold && self.step() == Some(NodeStep::Start) { self.wait() } else { None }
    }

    pub fn slots_taken(&self) -> u32 {
        self.status.as_ref().map_or(0, |status| status.slots_taken)
    }

    /// Whether it ended badly, or is going to. A worker that cannot be drained is unharmed, and halts no other.
    pub fn halts_others(&self) -> bool {
        let failed = self.phase().health() == Health::Stalled
            && (self.phase() != NodePhase::Blocked || self.is_control_plane());
        failed || self.status.as_ref().is_some_and(|status| status.failure.is_some())
    }

    /// Whether a failure budget may cover its failure.
    pub fn counts_against_failure_budget(&self) -> bool {
        let stranded = self.phase() == NodePhase::Failed && self.has_applied() && self.is_going_back();
        !self.is_control_plane() && !self.needs_repair() && self.spec.soak.is_none() && !stranded
    }

    pub fn is_control_plane(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.role != NodeRole::Worker)
    }

    pub fn is_going_back(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.going_back)
    }

    pub fn drain_back(&self) -> &DrainPolicy {
        self.spec.rollback_drain.as_ref().unwrap_or(&self.spec.procedure.drain)
    }

    /// A canary that failed its soak, and has not been given a slot to go back.
    pub fn awaits_restore(&self) -> bool {
        self.phase() == NodePhase::Unhealthy && !self.awaits_rollback()
    }

    /// Whether it is the node's pods that keep it from starting.
    pub fn awaits_pods(&self) -> bool {
        self.phase() == NodePhase::Blocked || self.held_because().is_some_and(|wait| wait.blocked)
    }

    pub fn needs_repair(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.needs_repair)
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers().iter().any(|finalizer| finalizer == names::FINALIZER)
    }

    /// Whether the update has ended and has let go of everything that it is going to.
    pub fn is_released(&self) -> bool {
        !self.is_running() && (!self.has_finalizer() || self.needs_repair())
    }

    pub fn is_running(&self) -> bool {
        !self.phase().is_final() || self.awaits_rollback()
    }

    /// Whether `spec.rollback` has a value that the status has not echoed yet.
    pub fn awaits_rollback(&self) -> bool {
        let handled = self.status.as_ref().and_then(|status| status.last_handled_rollback.as_ref());
        self.spec.rollback.as_ref().is_some_and(|asked| Some(asked) != handled)
    }

    /// Whether its host was changed, so that only this object knows the way back.
    pub fn has_applied(&self) -> bool {
        self.host() != HostState::Untouched
    }

    /// Whether the node is, or at any moment may be, out of service for this update.
    pub fn is_disruptive(&self) -> bool {
        let rests = self.step().is_some_and(|step| !step.disturbs()) && !self.awaits_rollback();
        let serves = rests && self.has_applied();
        !self.spec.hold && !self.is_released() && !serves
    }

    pub fn is_past_cancellation(&self) -> bool {
        self.status.as_ref().is_some_and(NodeUpdateStatus::is_past_cancellation)
    }
}

use std::fmt;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use refit_protocol::Version;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conditions::{self, Health};
use crate::{Baseline, Blocker, HostState, NodeStep, StepStatus};

/// How far the node has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
// `remote` leaves the traits to `migration`.
#[serde(rename_all = "camelCase", remote = "Self")]
#[schemars(!remote)]
#[expect(clippy::struct_excessive_bools, reason = "each is a stored field")]
pub struct NodeUpdateStatus {
    /// Pending, Staging, Staged, BeforeDrain, ControlPlane, Draining, Applying, Rebooting, Verifying,
    /// BeforeUncordon, Gating or Soaking; on the way back Unhealthy, Reverting or Restoring; in the end
    /// Succeeded, Restored, RolledBack, Blocked, Failed or Cancelled.
    #[serde(default)]
    pub phase: NodePhase,
    /// What is done to the node on its present way, there or back. Those after Start are chosen as it starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepStatus>,
    /// The index of the present step. The phase is derived from it until the update ends.
    #[serde(default)]
    pub cursor: u32,
    /// Untouched, Changing, AtGoal, Restored (changed and put back) or Broken (maybe half changed).
    #[serde(default)]
    pub host: HostState,
    /// What keeps the node from starting or from going back, other than its place in line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait: Option<WaitStatus>,
    /// How many slots of the Admission it has taken.
    #[serde(default)]
    pub slots_taken: u32,
    /// How many steps it has begun, which tells its Jobs apart.
    #[serde(default)]
    pub steps_taken: u32,
    /// How often its host was told to go back, which tells those agent pods apart.
    #[serde(default)]
    pub rollbacks: u32,
    /// The kubelet's version when the update began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub from_version: Option<Version>,
    /// Worker, FirstControlPlane (runs `kubeadm upgrade apply`) or ControlPlane.
    #[serde(default)]
    pub role: NodeRole,
    /// Each phase that the node has entered, with the time. It is a log, and decides nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<PhaseEntry>,
    /// How many of this phase's agent pods ended without a report and were replaced.
    #[serde(default)]
    pub agent_restarts: u32,
    /// The first 20 pods that keep the node from being drained.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blockers: Vec<Blocker>,
    /// True once the drain has asked for an eviction. If it then runs out of time, Refit does not try again by
    /// itself while pods are left: the uncordon brings the evicted ones back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_evicted: bool,
    /// True once the drain has used up a PodDisruptionBudget that more of the node's pods need.
    #[serde(default)]
    pub drew_on_budget: bool,
    /// The preflight checks that failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// What maintenance the host's checks have found it to need. Once it has succeeded, that is what it got.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub due: Option<Box<refit_protocol::Due>>,
    /// What the gates compare with, until the update ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Baseline>,
    /// Since when a gate has not passed, or the agent's pod has been refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failing_since: Option<Time>,
    /// The host's boot ID before its reboot.
    #[serde(default, rename = "bootID", skip_serializing_if = "Option::is_none")]
    pub boot_id: Option<String>,
    /// True once the node has turned back towards fromVersion.
    #[serde(default)]
    pub going_back: bool,
    /// The value of spec.rollback that was last acted on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_handled_rollback: Option<String>,
    /// Why the node goes back to its old version unasked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// The last error lines of the kubelet or kubeadm, from the host.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub host_log: Vec<String>,
    /// The first 10 warnings of the host's checks and of kubeadm.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The path, on this node, of the snapshot of etcd from before the upgrade.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub etcd_snapshot: Option<String>,
    /// True if the host is broken, or failed a gate and could not go back. Refit then leaves its cordon in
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

    /// `None` before the first and after the end.
    pub fn step(&self) -> Option<NodeStep> {
        if self.phase.is_final() {
            return None;
        }
        Some(self.steps.get(self.cursor as usize)?.name)
    }

    /// When `step` first began on the node's present way.
    pub fn started(&self, step: NodeStep) -> Option<Timestamp> {
        Some(self.steps.iter().find(|it| it.name == step)?.started_at.as_ref()?.0)
    }

    /// When the kubelet's replacement began.
    pub fn kubelet_started(&self) -> Option<Timestamp> {
        self.started(NodeStep::Apply).or_else(|| self.started(NodeStep::ControlPlaneAndKubelet))
    }

    /// The first of the steps that follow a drain, once it has begun.
    pub fn after_drain(&self) -> Option<(NodeStep, Timestamp)> {
        let steps = [NodeStep::ControlPlaneAndKubelet, NodeStep::Apply, NodeStep::UpdateOs, NodeStep::Reboot];
        steps.into_iter().find_map(|step| Some((step, self.started(step)?)))
    }

    /// Begins the step at `cursor`.
    pub fn enter(&mut self, cursor: usize, now: Timestamp) {
        let Some(step) = self.steps.get_mut(cursor) else { return };
        step.started_at = Some(conditions::time(now));
        let step = step.name;
        self.cursor = u32::try_from(cursor).unwrap_or(u32::MAX);
        self.rollbacks = self.rollbacks.saturating_add(u32::from(step == NodeStep::RollBack));
        if step.changes_host() {
            self.host = HostState::Changing;
        }
        self.set_phase(step.phase(), now);
    }

    pub fn end(&mut self, phase: NodePhase, now: Timestamp) {
        self.baseline = None;
        self.needs_repair = self.host == HostState::Broken || self.is_stranded_by(phase);
        self.set_phase(phase, now);
    }

    /// Whether that end leaves a worker upgraded although it failed a gate. It must not get pods again.
    pub fn is_stranded_by(&self, end: NodePhase) -> bool {
        end == NodePhase::Failed && self.failure.is_some() && self.host == HostState::AtGoal
    }

    fn set_phase(&mut self, phase: NodePhase, now: Timestamp) {
        if phase != NodePhase::Draining || phase != self.phase {
            self.history.push(PhaseEntry { phase, at: conditions::time(now) });
        }
        self.phase = phase;
        self.agent_restarts = 0;
        self.failing_since = None;
        self.wait = None;
        self.steps_taken = self.steps_taken.saturating_add(1);
    }

    /// Whether the update must run to its end, even if it is deleted.
    pub fn is_past_cancellation(&self) -> bool {
        self.step().is_some_and(|step| !step.can_be_cancelled() || self.host == HostState::Changing)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WaitStatus {
    /// True if it will not end unless someone acts.
    #[serde(default)]
    pub blocked: bool,
    /// What it waits for.
    pub message: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum NodePhase {
    #[default]
    Pending,
    Staging,
    Staged,
    BeforeDrain,
    ControlPlane,
    Draining,
    Applying,
    Rebooting,
    Verifying,
    BeforeUncordon,
    Gating,
    Soaking,
    Unhealthy,
    Reverting,
    Restoring,
    Succeeded,
    Restored,
    RolledBack,
    Blocked,
    Failed,
    Cancelled,
}

impl NodePhase {
    pub fn health(self) -> Health {
        match self {
            Self::Succeeded => Health::Ready,
            Self::Restored | Self::Blocked | Self::Failed => Health::Stalled,
            Self::Cancelled | Self::RolledBack => Health::Suspended,
            _ => Health::Reconciling,
        }
    }

    /// Upgraded and uncordoned, so holding no slot, but not yet at its end.
    pub fn is_in_service(self) -> bool {
        matches!(self, Self::Soaking | Self::Unhealthy)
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

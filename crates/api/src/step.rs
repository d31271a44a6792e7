use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::NodePhase;

/// One thing that is done to one node. No match here has a wildcard arm, so a new step must answer each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NodeStep {
    Stage,
    Start,
    BeforeDrain,
    ControlPlane,
    AwaitJobs,
    Drain,
    AwaitVolumes,
    AwaitBudgets,
    ControlPlaneAndKubelet,
    Apply,
    UpdateOs,
    Reboot,
    Verify,
    BeforeUncordon,
    Gate,
    Soak,
    AwaitRollback,
    RollBack,
    VerifyRollback,
}

/// What shows that a step is done. It is read afresh before the step fails by a deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    Slot,
    AgentReport,
    Job,
    /// Which pods are on the node, and whether they are Ready.
    Pods,
    /// What the Node says of itself: its version, its boot ID and whether it is Ready.
    Node,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StepStatus {
    /// Stage, Start, BeforeDrain, ControlPlane, Drain, ControlPlaneAndKubelet, Apply, UpdateOs, Reboot, Verify,
    /// BeforeUncordon, Gate or Soak; on the way back AwaitRollback, RollBack or VerifyRollback. AwaitJobs,
    /// AwaitVolumes, AwaitBudgets and another Drain are put in when the node turns out to need them.
    pub name: NodeStep,
    /// When it began, unless it has not, or had nothing to do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Time>,
}

impl From<NodeStep> for StepStatus {
    fn from(name: NodeStep) -> Self {
        Self { name, started_at: None }
    }
}

/// What Refit knows of a host's own state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum HostState {
    #[default]
    Untouched,
    Changing,
    AtGoal,
    Restored,
    Broken,
}

impl NodeStep {
    /// Every step on the way to a goal, in order. A node takes those that it needs.
    pub const FORWARD: [Self; 13] = [
        Self::Stage,
        Self::Start,
        Self::BeforeDrain,
        Self::ControlPlane,
        Self::Drain,
        Self::ControlPlaneAndKubelet,
        Self::Apply,
        Self::UpdateOs,
        Self::Reboot,
        Self::Verify,
        Self::BeforeUncordon,
        Self::Gate,
        Self::Soak,
    ];

    /// Likewise for the way back.
    pub const BACK: [Self; 5] =
        [Self::BeforeDrain, Self::Drain, Self::RollBack, Self::VerifyRollback, Self::BeforeUncordon];

    pub fn phase(self) -> NodePhase {
        match self {
            Self::Stage => NodePhase::Staging,
            Self::Start => NodePhase::Staged,
            Self::BeforeDrain => NodePhase::BeforeDrain,
            Self::ControlPlane | Self::ControlPlaneAndKubelet => NodePhase::ControlPlane,
            Self::AwaitJobs | Self::Drain | Self::AwaitVolumes | Self::AwaitBudgets => NodePhase::Draining,
            Self::Apply | Self::UpdateOs => NodePhase::Applying,
            Self::Reboot => NodePhase::Rebooting,
            Self::Verify => NodePhase::Verifying,
            Self::BeforeUncordon => NodePhase::BeforeUncordon,
            Self::Gate => NodePhase::Gating,
            Self::Soak => NodePhase::Soaking,
            Self::AwaitRollback => NodePhase::Unhealthy,
            Self::RollBack => NodePhase::Reverting,
            Self::VerifyRollback => NodePhase::Restoring,
        }
    }

    /// Whether the node may be out of service during it, and so needs a slot.
    pub fn disturbs(self) -> bool {
        match self {
            Self::Stage | Self::Start | Self::Soak | Self::AwaitRollback => false,
            Self::BeforeDrain
            | Self::ControlPlane
            | Self::AwaitJobs
            | Self::Drain
            | Self::AwaitVolumes
            | Self::AwaitBudgets
            | Self::ControlPlaneAndKubelet
            | Self::Apply
            | Self::UpdateOs
            | Self::Reboot
            | Self::Verify
            | Self::BeforeUncordon
            | Self::Gate
            | Self::RollBack
            | Self::VerifyRollback => true,
        }
    }

    /// Whether deleting the NodeUpdate stops it, unless the host is changing.
    pub fn can_be_cancelled(self) -> bool {
        match self {
            Self::Stage
            | Self::Start
            | Self::BeforeDrain
            | Self::AwaitJobs
            | Self::Drain
            | Self::AwaitVolumes
            | Self::AwaitBudgets
            | Self::Soak
            | Self::AwaitRollback => true,
            Self::ControlPlane
            | Self::ControlPlaneAndKubelet
            | Self::Apply
            | Self::UpdateOs
            | Self::Reboot
            | Self::Verify
            | Self::BeforeUncordon
            | Self::Gate
            | Self::RollBack
            | Self::VerifyRollback => false,
        }
    }

    /// Whether a node that has taken it can still go back.
    pub fn can_be_undone(self) -> bool {
        match self {
            Self::ControlPlane | Self::ControlPlaneAndKubelet | Self::UpdateOs => false,
            Self::Stage
            | Self::Start
            | Self::BeforeDrain
            | Self::AwaitJobs
            | Self::Drain
            | Self::AwaitVolumes
            | Self::AwaitBudgets
            | Self::Apply
            | Self::Reboot
            | Self::Verify
            | Self::BeforeUncordon
            | Self::Gate
            | Self::Soak
            | Self::AwaitRollback
            | Self::RollBack
            | Self::VerifyRollback => true,
        }
    }

    /// Whether the host is [`HostState::Changing`] from its start.
    pub fn changes_host(self) -> bool {
        match self {
            Self::ControlPlane
            | Self::ControlPlaneAndKubelet
            | Self::Apply
            | Self::UpdateOs
            | Self::RollBack => true,
            Self::Stage
            | Self::Start
            | Self::BeforeDrain
            | Self::AwaitJobs
            | Self::Drain
            | Self::AwaitVolumes
            | Self::AwaitBudgets
            | Self::Reboot
            | Self::Verify
            | Self::BeforeUncordon
            | Self::Gate
            | Self::Soak
            | Self::AwaitRollback
            | Self::VerifyRollback => false,
        }
    }

    /// Whether it may stop the node's pods, so that the node is checked again just before it.
    pub fn stops_pods(self) -> bool {
        match self {
            Self::ControlPlaneAndKubelet | Self::Apply | Self::UpdateOs | Self::Reboot | Self::RollBack => {
                true
            }
            Self::Stage
            | Self::Start
            | Self::BeforeDrain
            | Self::ControlPlane
            | Self::AwaitJobs
            | Self::Drain
            | Self::AwaitVolumes
            | Self::AwaitBudgets
            | Self::Verify
            | Self::BeforeUncordon
            | Self::Gate
            | Self::Soak
            | Self::AwaitRollback
            | Self::VerifyRollback => false,
        }
    }

    pub fn proof(self) -> Proof {
        match self {
            Self::Start => Proof::Slot,
            Self::Stage
            | Self::ControlPlane
            | Self::ControlPlaneAndKubelet
            | Self::Apply
            | Self::UpdateOs
            | Self::RollBack => Proof::AgentReport,
            Self::BeforeDrain | Self::BeforeUncordon => Proof::Job,
            Self::AwaitJobs | Self::Drain | Self::AwaitBudgets | Self::Verify | Self::Gate | Self::Soak => {
                Proof::Pods
            }
            Self::AwaitVolumes | Self::Reboot | Self::AwaitRollback | Self::VerifyRollback => Proof::Node,
        }
    }
}

//! Which steps a node takes.

use jiff::Timestamp;
use refit_api::{NodeRole, NodeStep, NodeUpdate, NodeUpdateStatus, StepStatus};

use super::drain;
use super::goal::Goal;
use crate::observe::Node;

/// An update that is checking its host. Its further steps are chosen when it starts.
pub fn staging(node: &Node, now: Timestamp) -> NodeUpdateStatus {
    let mut status = NodeUpdateStatus {
        steps: vec![NodeStep::Stage.into(), NodeStep::Start.into()],
        role: if node.is_control_plane() { NodeRole::ControlPlane } else { NodeRole::Worker },
        from_version: node.version.clone().ok(),
        ..NodeUpdateStatus::default()
    };
    status.enter(0, now);
    status
}

/// Those of `steps` that have something to do on the node.
pub fn choose(steps: &[NodeStep], update: &NodeUpdate, node: &Node, going_back: bool) -> Vec<StepStatus> {
    steps.iter().copied().filter(|&step| is_needed(step, update, node, going_back)).map(Into::into).collect()
}

pub fn is_needed(step: NodeStep, update: &NodeUpdate, node: &Node, going_back: bool) -> bool {
    let procedure = &update.spec.procedure;
    match step {
        NodeStep::BeforeDrain => procedure.hooks.before_drain.is_some(),
        NodeStep::ControlPlane => node.is_control_plane(),
        NodeStep::Drain if going_back => drain::is_needed_going_back(update.drain_back()),
        NodeStep::Drain => drain::is_needed(procedure, node, Goal::of(update)),
        NodeStep::Reboot => procedure.reboot,
        NodeStep::BeforeUncordon => procedure.hooks.before_uncordon.is_some(),
        NodeStep::Soak => update.spec.soak.is_some() && !node.is_control_plane(),
        NodeStep::Stage
        | NodeStep::Start
        | NodeStep::AwaitJobs
        | NodeStep::AwaitVolumes
        | NodeStep::AwaitBudgets
        | NodeStep::Apply
        | NodeStep::Verify
        | NodeStep::Gate
        | NodeStep::AwaitRollback
        | NodeStep::RollBack
        | NodeStep::VerifyRollback => true,
    }
}

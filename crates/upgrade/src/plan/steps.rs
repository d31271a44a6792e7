//! Which steps a node takes.

use jiff::Timestamp;
use refit_api::{NodeRole, NodeStep, NodeUpdate, NodeUpdateStatus, StepStatus};
use refit_protocol::Scope;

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
    let goal = Goal::of(update);
    let work = goal.work(procedure, node);
    let in_one_restart =
        node.is_control_plane() && matches!(goal.scope, Scope::WithKubelet | Scope::VersionStays);
    match step {
        NodeStep::BeforeDrain => work.touches_pods() && procedure.hooks.before_drain.is_some(),
        NodeStep::ControlPlane => node.is_control_plane() && !in_one_restart,
        NodeStep::Drain if going_back => drain::is_needed_going_back(update.drain_back()),
        NodeStep::Drain => drain::is_needed(procedure, node, goal),
        NodeStep::ControlPlaneAndKubelet => {
            in_one_restart && (work.restarts_kubelet || work.restarts_static_pods)
        }
        NodeStep::Apply => work.restarts_kubelet && !in_one_restart,
        NodeStep::UpdateOs => work.updates_os,
        NodeStep::Reboot => work.may_reboot,
        NodeStep::BeforeUncordon => work.touches_pods() && procedure.hooks.before_uncordon.is_some(),
        NodeStep::Soak => update.spec.soak.is_some() && !node.is_control_plane(),
        NodeStep::Stage
        | NodeStep::Start
        | NodeStep::AwaitJobs
        | NodeStep::AwaitVolumes
        | NodeStep::AwaitBudgets
        | NodeStep::Verify
        | NodeStep::Gate
        | NodeStep::AwaitRollback
        | NodeStep::RollBack
        | NodeStep::VerifyRollback => true,
    }
}

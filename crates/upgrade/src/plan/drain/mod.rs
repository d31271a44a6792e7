//! Emptying a node through the Eviction API, by kubectl's rules.

mod coverage;
mod plan;

#[cfg(test)]
mod tests;

pub use coverage::Coverage;

pub use plan::Drain;

use refit_api::{DrainMode, DrainPolicy, NodePhase, NodeUpdate, Procedure};
use refit_protocol::Version;

use super::goal::Goal;
use crate::observe::{ClusterState, Node};

/// A restarted kubelet has killed pods that hold devices, so such a node is drained even for a patch.
/// So is one that gets another containerd, under which running pods would keep the old one's shims.
pub fn is_needed(procedure: &Procedure, node: &Node, Goal { kubernetes: target }: Goal<'_>) -> bool {
    let mode = procedure.drain.mode;
    let runs = node.runtime.strip_prefix("containerd://").and_then(|text| text.parse::<Version>().ok());
    let is_new = |wanted: &Version| runs.as_ref().is_none_or(|runs| !runs.is_same_release(wanted));
    let changes_runtime = procedure.may_take_runtime_from_image()
        || procedure.host.runtime.containerd.as_ref().is_some_and(|release| is_new(&release.version));
    let disturbs = procedure.reboot || changes_runtime || node.allocatable.extended().next().is_some();
    let for_version =
        node.version.as_ref().map_or(mode != DrainMode::Never, |from| mode.drains(from, target));
    for_version || (mode == DrainMode::Auto && disturbs)
}

/// An older kubelet may not understand what a newer one has left of its pods.
pub fn is_needed_going_back(policy: &DrainPolicy) -> bool {
    policy.mode != DrainMode::Never
}

/// Whether a worker's drain was blocked, and what blocked it has gone.
pub fn has_unblocked(update: &NodeUpdate, cluster: &ClusterState) -> bool {
    let (Ok(workloads), Some(status)) = (&cluster.workloads, &update.status) else { return false };
    let drain = Drain::of(&update.spec.node_name, workloads, &update.spec.procedure.drain, None);
    status.phase == NodePhase::Blocked
        && !update.is_control_plane()
        // Without any, its cordon was refused, and nothing would show that it no longer is.
        && !status.blockers.is_empty()
        && drain.is_clear_of(&status.blockers, status.drew_on_budget, cluster.replicas.as_ref().ok())
}

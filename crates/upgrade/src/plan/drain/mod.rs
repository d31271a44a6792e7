//! Emptying a node through the Eviction API, by kubectl's rules.

mod coverage;
mod plan;

#[cfg(test)]
mod tests;

pub use coverage::Coverage;

pub use plan::Drain;

use refit_api::{DrainMode, DrainPolicy, Procedure};
use refit_protocol::Version;

use crate::observe::Node;

/// A restarted kubelet has killed pods that hold devices, so such a node is drained even for a patch.
/// So is one that gets another containerd, under which running pods would keep the old one's shims.
pub fn is_needed(procedure: &Procedure, node: &Node, target: &Version) -> bool {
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

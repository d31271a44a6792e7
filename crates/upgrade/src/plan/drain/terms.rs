//! Whether a node is drained at all, and by what rules.

use refit_api::{DrainMode, DrainPolicy, NodeUpdate, Procedure};
use refit_protocol::Version;

use crate::observe::Node;
use crate::plan::goal::Goal;

/// What stops a node's pods.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub policy: &'a DrainPolicy,
    /// False for a reboot without a drain.
    pub evicts: bool,
    pub reboots: bool,
    /// Cluster API's label on pods counts.
    pub has_machine: bool,
}

impl<'a> Terms<'a> {
    /// `None` if the pods keep running.
    pub fn forward(procedure: &'a Procedure, node: &Node, goal: Goal<'_>) -> Option<Self> {
        let (evicts, reboots) = (is_needed(procedure, node, goal), goal.work(procedure, node).may_reboot);
        (evicts || reboots).then(|| Self { evicts, reboots, ..Self::drained(&procedure.drain, node) })
    }

    pub fn back(policy: &'a DrainPolicy, node: &Node) -> Option<Self> {
        is_needed_going_back(policy).then(|| Self::drained(policy, node))
    }

    pub fn drained(policy: &'a DrainPolicy, node: &Node) -> Self {
        Self { policy, evicts: true, reboots: false, has_machine: node.machine.is_some() }
    }

    /// Every node of a workload cluster has a Machine, whatever its Node says.
    pub fn in_workload_cluster(self, is_in_one: bool) -> Self {
        Self { has_machine: self.has_machine || is_in_one, ..self }
    }

    pub fn of(update: &'a NodeUpdate, node: &Node, going_back: bool) -> Option<Self> {
        let terms = if going_back {
            Self::back(update.drain_back(), node)
        } else {
            Self::forward(&update.spec.procedure, node, Goal::of(update))
        };
        terms.map(|terms| terms.in_workload_cluster(update.cluster().is_some()))
    }
}

/// A restarted kubelet has killed pods that hold devices, so such a node is drained even for a patch.
/// So is one that gets another containerd, under which running pods would keep the old one's shims.
pub fn is_needed(procedure: &Procedure, node: &Node, goal: Goal<'_>) -> bool {
    let (work, mode) = (goal.work(procedure, node), procedure.drain.mode);
    let has_devices = node.allocatable.extended().next().is_some();
    let disturbs =
        work.may_reboot || work.updates_os || work.changes_runtime || (work.restarts_kubelet && has_devices);
    if !goal.replaces_kubelet(node) {
        return work.touches_pods() && (mode == DrainMode::Always || (mode == DrainMode::Auto && disturbs));
    }
    let runs = node.runtime.strip_prefix("containerd://").and_then(|text| text.parse::<Version>().ok());
    let is_new = |wanted: &Version| runs.as_ref().is_none_or(|runs| !runs.is_same_release(wanted));
    let changes_runtime = procedure.may_take_runtime_from_image()
        || procedure.host.runtime.containerd.as_ref().is_some_and(|release| is_new(&release.version));
    let for_version =
        node.version.as_ref().map_or(mode != DrainMode::Never, |from| mode.drains(from, goal.kubernetes));
    for_version || (mode == DrainMode::Auto && (disturbs || changes_runtime))
}

/// An older kubelet may not understand what a newer one has left of its pods.
pub fn is_needed_going_back(policy: &DrainPolicy) -> bool {
    policy.mode != DrainMode::Never
}

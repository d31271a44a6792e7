//! Which nodes can return to what they ran before.

use kube::ResourceExt;
use refit_api::{ClusterUpgrade, HostState, NodeNote, NodeUpdate};
use refit_protocol::Version;
use refit_runtime::{Full, Table};
use serde::Serialize;

use super::drain::{Drain, Terms};
use super::goal::Goal;
use super::skew::KUBELET_LAG;
use crate::observe::ClusterState;

pub const CONTROL_PLANES_STAY: &str = "a control plane is never rolled back: once it has served at a new minor \
     version, etcd and the objects in it may have moved on; repair it forwards";

pub const NO_WAY_BACK: &str = "OS updates and reboots cannot be undone";

/// What `refit rollback` would do.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RollbackPreview {
    pub workers: Vec<PlannedRollback>,
    /// Those that the run has upgraded, which stay.
    pub control_planes: Vec<String>,
    pub blockers: Vec<NodeNote>,
}

#[derive(Debug, Serialize)]
pub struct PlannedRollback {
    pub name: String,
    /// What it runs now.
    pub from: Version,
    pub to: Version,
    /// How many pods its drain evicts; none if it is not drained.
    pub evictions: Option<usize>,
}

/// `None` if the node can go back.
pub fn obstacle(update: &NodeUpdate, cluster: &ClusterState) -> Option<String> {
    let (Some(node), Some(before), true) =
        (cluster.node_of(update), Goal::before(update), update.has_applied())
    else {
        return Some("this update has not changed the node".into());
    };
    let server = cluster.newest_control_plane();
    if node.is_control_plane() || update.is_control_plane() {
        Some(CONTROL_PLANES_STAY.into())
    } else if !has_backup(update) {
        Some(NO_WAY_BACK.into())
    } else if !Goal::of(update).is_met(node) {
        Some(format!("the node does not run {}", Goal::of(update)))
    } else if before.kubernetes.minors_behind(server) > KUBELET_LAG {
        Some(format!("a kubelet at {before} is too old for the API server at {server}"))
    } else {
        None
    }
}

/// Whether it replaces anything that its host can put back.
pub fn has_backup(update: &NodeUpdate) -> bool {
    !update.only_maintains() || update.due().is_some_and(refit_protocol::Due::restarts_components)
}

/// Whether the node is as it was before an update that changed it.
pub fn is_back(update: &NodeUpdate, cluster: &ClusterState) -> bool {
    let runs_old =
        cluster.node_of(update).zip(Goal::before(update)).is_some_and(|(node, before)| before.is_met(node));
    let has_ended = update.phase().is_final();
    has_ended
        && (update.host() == HostState::Restored
            || (runs_old && !update.only_maintains() && update.is_released() && !update.needs_repair()))
}

/// Why no other ClusterUpgrade may upgrade the update's node, if someone has rolled it back.
pub fn protects(update: &NodeUpdate) -> Option<String> {
    let is_asked = update.status.as_ref().is_some_and(|status| status.going_back && status.failure.is_none());
    let owner = &update.owner_references().iter().find(|owner| owner.kind == "ClusterUpgrade")?.name;
    is_asked.then(|| {
        format!(
            "ClusterUpgrade {owner} has rolled it back; to upgrade it again, run `refit resume {owner}` or delete \
             that ClusterUpgrade"
        )
    })
}

/// `upgrade` has the annotations that the rollback would have.
pub fn preview_rollback(
    upgrade: &ClusterUpgrade,
    cluster: &ClusterState,
    updates: &Table<Full<NodeUpdate>>,
) -> RollbackPreview {
    let mut preview = RollbackPreview::default();
    let changed = updates
        .iter()
        .filter(|update| upgrade.last_run_has(update) && update.has_applied() && has_backup(update));
    for update in changed.filter(|update| !is_back(update, cluster)) {
        let (Some(node), Some(before)) = (cluster.node_of(update), Goal::before(update)) else { continue };
        let name = node.name().to_owned();
        if node.is_control_plane() {
            preview.control_planes.push(name);
            continue;
        }
        let policy = upgrade.drain_back().with_consents_of(&update.spec.procedure.drain);
        let drain = Terms::back(&policy, node).and_then(|terms| Drain::of(node, cluster, terms).ok());
        let pods = drain.iter().flat_map(Drain::blockers);
        let mut blockers: Vec<_> = pods.map(|blocker| blocker.to_string()).collect();
        // One that is being changed finishes first.
        if update.host() == HostState::Broken {
            blockers.push(update.message().to_owned());
        } else if !update.is_disruptive() {
            blockers.extend(obstacle(update, cluster));
            blockers
                .extend((!node.ready).then(|| "is NotReady; repair it or remove it from the cluster".into()));
        }
        preview.blockers.extend(blockers.into_iter().map(|message| NodeNote { node: name.clone(), message }));
        preview.workers.push(PlannedRollback {
            name,
            from: update.spec.version.clone(),
            to: before.kubernetes.clone(),
            evictions: drain.as_ref().map(Drain::pods_left),
        });
    }
    preview
}

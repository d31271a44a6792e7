//! A NodeUpgrade: one NodeUpdate, told in EKS Anywhere's terms.

use refit_api::{ControlPlaneChanges, NodePhase, Trigger};
use refit_cluster_api::Machine;
use refit_protocol::{Source, Version};
use refit_runtime::{Cached, Key, Reconcile};
use serde_json::json;

use super::conditions::Progress;
use super::names::{self, NODE_UPGRADE_FINALIZER, Role};
use super::target::{Target, decode, encode};
use super::views::{GroupUpgrade, NodeUpgrade, NodeUpgradeStatus};
use super::{EksAnywhereState, health_checks, parent, write_back};
use crate::CachedUpdate;
use crate::observe::management::State;
use crate::observe::management::{node_of, version_of};
use crate::observe::{Kind, Write};
use crate::plan::goal::Goal;
use crate::triggers::machines::desired::{self, DesiredUpdate};
use refit_runtime::Kind as _;
use refit_runtime::Wait;

pub fn plan(key: &Key, state: &State, eks: &EksAnywhereState, reconcile: Reconcile<'_>) -> Vec<Write> {
    let Some(upgrade) = eks.node_upgrades.get(key) else { return Vec::new() };
    if upgrade.meta.is_deleting() {
        return wind_down(upgrade, state, eks);
    }
    if upgrade.is_completed() || is_paused(upgrade, state, eks) {
        return Vec::new();
    }
    if let Some(hold) = Kind::NodeUpgrade.hold(&upgrade.id, &upgrade.meta, NODE_UPGRADE_FINALIZER, true) {
        return vec![hold];
    }
    let (mut effects, progress) = match advance(upgrade, state, eks) {
        Ok(advance) => advance,
        Err(wait) if wait.is_not_read() => return Vec::new(),
        Err(problem) => (Vec::new(), Progress::held_up(update_of(upgrade, state), problem)),
    };
    let status = NodeUpgradeStatus {
        completed: progress.is_complete(),
        observed_generation: upgrade.meta.generation,
        conditions: progress.conditions(&upgrade.status.conditions, reconcile.now),
    };
    effects
        .extend((status != upgrade.status).then(|| Kind::NodeUpgrade.set_status(&upgrade.id, json!(status))));
    effects
}

/// Whether a NodeUpdate's NodeUpgrade, and all above it, still want it to start.
pub fn asks_for(state: &State, update: &CachedUpdate) -> bool {
    let Ok(eks) = &state.eks else { return false };
    let mut owners = update.metadata.owner_references.iter().flatten();
    let upgrade = owners.find_map(|owner| {
        eks.node_upgrades
            .get(&update.id.key.beside(&owner.name))
            .filter(|upgrade| upgrade.id.uid == owner.uid)
    });
    let Some(upgrade) = upgrade.filter(|it| !it.meta.is_deleting() && !is_paused(it, state, eks)) else {
        return false;
    };
    let version = &upgrade.spec.kubernetes_version;
    let parent_agrees = |(role, parent): (Role, &Cached<GroupUpgrade>)| {
        let Some(group) = eks.group(role, &parent.id.key.beside(&parent.group.name)) else { return false };
        let machines = Vec::from_iter(machine_of(upgrade, state));
        let group_agrees = group.asks()
            && encode(group.spec) == parent.data
            && health_checks::covering(eks, &group.id.key.namespace, &machines)
                .all(|check| check.meta.is_paused());
        !parent.meta.is_deleting()
            && parent.kubernetes_version == *version
            && (group_agrees || !parent.meta.is_owned_by(&group.id.uid))
    };
    version.parse().as_ref() == Ok(&update.spec.version) && parent_of(upgrade, eks).is_none_or(parent_agrees)
}

/// Whether a Machine's NodeUpgrade is going to make a NodeUpdate, as after a retry.
pub fn is_about_to_ask(state: &State, machine: &Cached<Machine>) -> bool {
    let Ok(eks) = &state.eks else { return false };
    let upgrade = eks.node_upgrades.get(&machine.id.key.beside(names::node_upgrade(machine.name())));
    let is_live =
        |it: &Cached<NodeUpgrade>| !(it.is_completed() || it.meta.is_deleting() || is_paused(it, state, eks));
    let is_free = state.update_of(machine).is_none() && state.unreadable_update_of(machine).is_none();
    is_free && !machine.meta.is_deleting() && upgrade.is_some_and(is_live)
}

/// Its own NodeUpdate, which outlives the Machine.
pub fn update_of<'a>(upgrade: &'a Cached<NodeUpgrade>, state: &'a State) -> Option<&'a CachedUpdate> {
    state.updates.in_namespace(&upgrade.id.key.namespace).find(|update| update.is_owned_by(&upgrade.id.uid))
}

fn machine_of<'a>(upgrade: &Cached<NodeUpgrade>, state: &'a State) -> Option<&'a Cached<Machine>> {
    state.machines.get(&upgrade.spec.machine.from(&upgrade.id.key).ok()?)
}

fn parent_of<'a>(
    upgrade: &Cached<NodeUpgrade>,
    eks: &'a EksAnywhereState,
) -> Option<(Role, &'a Cached<GroupUpgrade>)> {
    Role::ALL.into_iter().find_map(|role| {
        let owner = upgrade.meta.owner(&format!("{:?}", role.parent_kind()))?;
        Some((role, eks.parents(role).get(&upgrade.id.key.beside(&owner.name))?))
    })
}

fn is_paused(upgrade: &Cached<NodeUpgrade>, state: &State, eks: &EksAnywhereState) -> bool {
    upgrade.meta.is_paused()
        || machine_of(upgrade, state).is_some_and(|machine| state.is_paused(machine))
        || parent_of(upgrade, eks).is_some_and(|(role, parent)| parent::is_paused(role, parent, state, eks))
}

fn advance(
    upgrade: &Cached<NodeUpgrade>,
    state: &State,
    eks: &EksAnywhereState,
) -> Result<(Vec<Write>, Progress), Wait> {
    let key = upgrade.spec.machine.from(&upgrade.id.key).map_err(Wait::blocked)?;
    let version: Version =
        upgrade.spec.kubernetes_version.parse().map_err(|error| Wait::blocked(format!("{error}")))?;
    let machine = state.machines.get(&key).filter(|machine| !machine.meta.is_deleting());
    let Some(machine) = machine else {
        let unread = state.machines.unreadable().contains_key(&key);
        let own = update_of(upgrade, state).filter(|it| it.metadata.deletion_timestamp.is_none() && !unread);
        let progress =
            Progress::held_up(None, Wait::blocked(format!("the Machine {} does not exist", key.name)));
        return Ok((Vec::from_iter(own.map(|update| Kind::NodeUpdate.delete(&update.id))), progress));
    };
    let cluster = state.workload_of(machine)?;
    let mut desired = DesiredUpdate::new(state, &cluster, machine, &version, Trigger::EksAnywhere)?;
    if let Some(source) = image_source(upgrade, eks).map_err(Wait::blocked)? {
        desired.spec.procedure.source = source;
    }
    if desired.node.is_control_plane() {
        desired.spec.control_plane = control_plane_changes(upgrade, machine, eks)?;
    }

    if let Some(problem) = state.unreadable_update_of(machine) {
        return Err(Wait::blocked(problem));
    }
    let Some(update) = state.update_of(machine) else {
        return Ok((
            vec![desired.create((Kind::NodeUpgrade, &upgrade.id))],
            Progress::waiting(None, "starting"),
        ));
    };
    let ended = update.is_released() && update.phase() == NodePhase::Succeeded;
    if desired.displaces(update) {
        Ok((vec![Kind::NodeUpdate.delete(&update.id)], Progress::waiting(None, "starting")))
    } else if ended && desired.node.ready && Goal::kubernetes(&version).is_met(desired.node) {
        Ok((Vec::from_iter(record_version(upgrade, machine)), Progress::complete()))
    } else if ended {
        Ok((Vec::new(), Progress::waiting(Some(update), "waiting for the node to be Ready")))
    } else if update.is_owned_by(&upgrade.id.uid) {
        Ok((Vec::new(), Progress::of(update)))
    } else {
        Ok((
            Vec::new(),
            Progress::waiting(
                None,
                &format!("waiting for another NodeUpdate: {}", desired::progress_of(update)),
            ),
        ))
    }
}

/// Ends the NodeUpdate, records what it achieved, and lets go. A Machine or Cluster that is gone holds nothing up.
fn wind_down(upgrade: &Cached<NodeUpgrade>, state: &State, eks: &EksAnywhereState) -> Vec<Write> {
    if let Some(update) = update_of(upgrade, state) {
        return Vec::from_iter(call_off(update));
    }
    let mut effects = match record_arrival(upgrade, state, eks) {
        Err(wait) if wait.is_not_read() => return Vec::new(),
        recorded => recorded.unwrap_or_default(),
    };
    effects.extend(Kind::NodeUpgrade.hold(&upgrade.id, &upgrade.meta, NODE_UPGRADE_FINALIZER, false));
    effects
}

/// Deleting a NodeUpdate uncordons its node. So a host that is being changed finishes first, and one that
/// needs repair keeps its NodeUpdate, which then goes with its Machine.
fn call_off(update: &CachedUpdate) -> Option<Write> {
    if update.metadata.deletion_timestamp.is_some() || update.is_past_cancellation() {
        None
    } else if update.needs_repair() {
        Some(Kind::NodeUpdate.patch(&update.id, "disown", json!({"metadata": {"ownerReferences": null}})))
    } else {
        Some(Kind::NodeUpdate.delete(&update.id))
    }
}

/// A host that was being changed has finished, and its Machine must say so.
fn record_arrival(
    upgrade: &Cached<NodeUpgrade>,
    state: &State,
    eks: &EksAnywhereState,
) -> Result<Vec<Write>, Wait> {
    let machine = machine_of(upgrade, state).filter(|machine| !state.is_paused(machine));
    let Some((machine, version)) = machine.zip(upgrade.spec.kubernetes_version.parse().ok()) else {
        return Ok(Vec::new());
    };
    let cluster = state.workload_of(machine)?;
    if node_of(&cluster, machine).is_none_or(|node| !Goal::kubernetes(&version).is_met(node)) {
        return Ok(Vec::new());
    }
    // Later on, nothing would show that this node got its etcd tag and its kube-vip.
    if let Some((role @ Role::ControlPlane, parent)) = parent_of(upgrade, eks)
        && parent.kubernetes_version == upgrade.spec.kubernetes_version
        && let Some(group) = eks.group(role, &parent.id.key.beside(&parent.group.name))
        && let Ok(target) = Target::of_parent(group, parent, state)
        && target.is_behind(machine)
    {
        match target.check(&[machine], eks).and_then(|()| write_back::machine(&target, machine, eks)) {
            Err(wait) if !wait.is_not_read() => {}
            recorded => return recorded,
        }
    }
    let is_behind = version_of(machine).is_some_and(|recorded| recorded.is_older_than(&version));
    Ok(Vec::from_iter(record_version(upgrade, machine).filter(|_| is_behind)))
}

fn record_version(upgrade: &NodeUpgrade, machine: &Cached<Machine>) -> Option<Write> {
    let version = &upgrade.spec.kubernetes_version;
    let patch = json!({"spec": {"version": version}});
    (version_of(machine) != version.parse().ok())
        .then(|| Kind::Machine.patch(&machine.id, "record the version of", patch))
}

fn image_source(upgrade: &Cached<NodeUpgrade>, eks: &EksAnywhereState) -> Result<Option<Source>, String> {
    let version = &upgrade.spec.kubernetes_version;
    let images = eks.images.get(&upgrade.id.key.beside(names::IMAGES));
    let source = images
        .and_then(|images| images.data.get(version))
        .map(|image| format!("image:{}", image.trim()).parse());
    source
        .transpose()
        .map_err(|_| format!("the ConfigMap {} has no valid image reference for {version}", names::IMAGES))
}

fn control_plane_changes(
    upgrade: &Cached<NodeUpgrade>,
    machine: &Cached<Machine>,
    eks: &EksAnywhereState,
) -> Result<Option<ControlPlaneChanges>, Wait> {
    let saved = parent_of(upgrade, eks).and_then(|(_, parent)| decode(&parent.data));
    let changes = ControlPlaneChanges {
        etcd_image_tag: upgrade.spec.etcd_version.clone().filter(|tag| !tag.is_empty()),
        kube_vip_manifest: saved
            .map(|spec| write_back::new_kube_vip(&spec, machine, eks))
            .transpose()?
            .flatten(),
    };
    Ok(Some(changes).filter(|changes| *changes != ControlPlaneChanges::default()))
}

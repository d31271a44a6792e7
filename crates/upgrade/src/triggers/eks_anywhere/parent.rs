//! A MachineDeploymentUpgrade or ControlPlaneUpgrade: its NodeUpgrades, write-backs and counts.

use jiff::Timestamp;
use refit_api::conditions::Health;
use refit_cluster_api::Machine;
use refit_runtime::{Cached, Key, Plan};
use serde_json::json;

use super::names::{self, NODE_UPGRADE_FINALIZER, Role};
use super::target::Target;
use super::views::{GroupUpgrade, NodeUpgrade, Tally};
use super::{EksAnywhereState, node_upgrade, write_back};
use crate::CachedUpdate;
use crate::admission::wait_for_nodes;
use crate::observe::management::{State, node_of};
use crate::observe::{Kind, Write};
use crate::plan::goal::Goal;
use crate::triggers::machines::desired;
use refit_api::NodePhase;
use refit_runtime::Kind as _;
use refit_runtime::Wait;

pub fn plan(role: Role, key: &Key, state: &State, eks: &EksAnywhereState, now: Timestamp) -> Plan<Write> {
    let Some(parent) = eks.parents(role).get(key) else { return Plan::default() };
    let kind = role.parent_kind();
    if parent.meta.is_deleting() {
        let children: Vec<_> = children(parent, eks).collect();
        let release =
            kind.hold(&parent.id, &parent.meta, &role.finalizer(), false).filter(|_| children.is_empty());
        let live = children.iter().filter(|child| !child.meta.is_deleting());
        return live
            .map(|child| Kind::NodeUpgrade.delete(&child.id))
            .chain(release)
            .collect::<Vec<_>>()
            .into();
    }
    if is_paused(role, parent, state, eks) {
        return Plan::default();
    }
    if let Some(hold) = kind.hold(&parent.id, &parent.meta, &role.finalizer(), true) {
        return vec![hold].into();
    }
    advance(role, parent, state, eks, now)
        .unwrap_or_else(|wait| Vec::from_iter(kind.report(&parent.id, &parent.meta, Some(&wait))).into())
}

/// By its own annotation, its group's or its Cluster's.
pub fn is_paused(role: Role, parent: &Cached<GroupUpgrade>, state: &State, eks: &EksAnywhereState) -> bool {
    let group = eks.group(role, &parent.id.key.beside(&parent.group.name));
    parent.meta.is_paused() || group.is_some_and(|group| group.is_paused(state))
}

fn children<'a>(
    parent: &'a Cached<GroupUpgrade>,
    eks: &'a EksAnywhereState,
) -> impl Iterator<Item = &'a Cached<NodeUpgrade>> {
    eks.node_upgrades
        .in_namespace(&parent.id.key.namespace)
        .filter(|child| child.meta.is_owned_by(&parent.id.uid))
}

fn child_of<'a>(machine: &Cached<Machine>, eks: &'a EksAnywhereState) -> Option<&'a Cached<NodeUpgrade>> {
    eks.node_upgrades.get(&machine.id.key.beside(names::node_upgrade(machine.name())))
}

fn advance(
    role: Role,
    parent: &Cached<GroupUpgrade>,
    state: &State,
    eks: &EksAnywhereState,
    now: Timestamp,
) -> Result<Plan<Write>, Wait> {
    let (kind, key) = (role.parent_kind(), &parent.id.key);
    let group = eks.group(role, &parent.group.from(key).map_err(Wait::blocked)?);
    let group = group.ok_or_else(|| {
        Wait::blocked(format!("the {:?} {} does not exist", role.group_kind(), parent.group.name))
    })?;
    let target = Target::of_parent(group, parent, state)?;
    let listed = parent
        .machines
        .iter()
        .map(|pointer| pointer.from(key))
        .collect::<Result<Vec<_>, _>>()
        .map_err(Wait::blocked)?;
    let machines: Vec<_> =
        listed.iter().filter_map(|key| state.machines.get(key)).filter(|it| !it.meta.is_deleting()).collect();
    if let Some(stranger) = machines.iter().find(|machine| machine.cluster != group.cluster().name) {
        return Err(Wait::blocked(format!("the Machine {} belongs to another Cluster", stranger.name())));
    }
    target.check(&machines, eks)?;

    let mut effects = Vec::new();
    if let Some(first) = machines.first() {
        desired::policy_of(state, first, &target.version)?;
    }
    let mut upgraded = 0;
    for (place, &machine) in machines.iter().enumerate() {
        let node = node_of(&target.cluster, machine);
        let arrived = node.is_some_and(|node| Goal::kubernetes(&target.version).is_met(node));
        let may_start = node.is_some_and(|node| node.ready) && !machine.meta.is_paused();
        match child_of(machine, eks) {
            Some(child) if child.meta.is_deleting() => {}
            Some(child)
                if child.spec.kubernetes_version != target.version_text
                    || (child.is_completed() && !arrived) =>
            {
                effects.extend(retire(child, state));
            }
            Some(child) if !child.is_completed() => {}
            _ if !target.is_behind(machine) => upgraded += 1,
            Some(_) if machine.meta.is_paused() => {}
            Some(_) => effects.extend(write_back::machine(&target, machine, eks)?),
            None if may_start => effects.push(new_child(role, parent, machine, place == 0)),
            None => {}
        }
    }
    let wanted: std::collections::HashSet<&str> = machines.iter().map(|machine| machine.name()).collect();
    let unlisted = children(parent, eks).filter(|child| !wanted.contains(&*child.spec.machine.name));
    effects.extend(unlisted.filter_map(|child| retire(child, state)));

    let unread = listed.iter().filter(|key| state.machines.unreadable().contains_key(key)).count();
    let require_upgrade = machines.len() - upgraded + unread;
    if require_upgrade == 0 {
        effects.extend(write_back::machine_set(&target, eks));
    }
    let tally = Tally { require_upgrade, upgraded, ready: require_upgrade == 0 };
    let obstacle = obstacle(&target, &machines, state, eks, now);
    effects.extend(if tally == parent.status {
        kind.report(&parent.id, &parent.meta, obstacle.as_ref())
    } else {
        Some(kind.set_status(&parent.id, json!(tally)))
    });
    Ok(Plan { effects, wake_at: obstacle.and_then(|wait| wait.until) })
}

/// A running node finishes first, and a broken host keeps its cordon.
fn retire(child: &Cached<NodeUpgrade>, state: &State) -> Option<Write> {
    let running = node_upgrade::update_of(child, state)
        .is_some_and(|update| update.is_disruptive() || update.needs_repair());
    (!running && !child.meta.is_deleting()).then(|| Kind::NodeUpgrade.delete(&child.id))
}

fn new_child(role: Role, parent: &Cached<GroupUpgrade>, machine: &Cached<Machine>, first: bool) -> Write {
    let Key { namespace, name } = &machine.id.key;
    let mut spec = json!({
        "machine": {"kind": "Machine", "namespace": namespace, "name": name},
        "kubernetesVersion": parent.kubernetes_version,
    });
    if role == Role::ControlPlane && first {
        spec["firstNodeToBeUpgraded"] = json!(true);
    }
    if !parent.etcd_version.is_empty() {
        spec["etcdVersion"] = json!(parent.etcd_version);
    }
    let body = json!({"metadata": {"finalizers": [NODE_UPGRADE_FINALIZER]}, "spec": spec});
    Kind::NodeUpgrade.create(
        &machine.id.key.beside(names::node_upgrade(name)),
        body,
        Some((role.parent_kind(), &parent.id)),
    )
}

/// The gravest thing that keeps one of the machines from the target. It needs a person only once no other
/// machine can go on.
pub fn obstacle(
    target: &Target<'_>,
    machines: &[&Cached<Machine>],
    state: &State,
    eks: &EksAnywhereState,
    now: Timestamp,
) -> Option<Wait> {
    let mut can_go_on = false;
    let mut obstacles = Vec::new();
    for &machine in machines {
        let is_open = |it: &&CachedUpdate| {
            it.metadata.deletion_timestamp.is_none() && it.phase() != NodePhase::Succeeded
        };
        let update = state.update_of(machine).filter(is_open);
        let node = node_of(&target.cluster, machine);
        let obstacle = match update {
            Some(update) if update.halts_others() => Some((0, Wait::blocked(desired::progress_of(update)))),
            Some(update) if update.phase().health() == Health::Stalled => {
                Some((1, Wait::blocked(desired::progress_of(update))))
            }
            Some(update) => update.held_because().or(update.why_not_begun()).map(|wait| {
                (2, if wait.blocked { Wait::blocked(&wait.message) } else { Wait::transient(&wait.message) })
            }),
            None if !target.is_behind(machine)
                && child_of(machine, eks).is_none_or(|it| it.is_completed()) =>
            {
                continue;
            }
            None if machine.meta.is_paused() => {
                Some((3, Wait::transient(format!("waiting for Machine {} to be unpaused", machine.name()))))
            }
            None if node.is_none_or(|node| !node.ready) => {
                let message =
                    format!("waiting for Machine {} to have a Ready Node, or to be deleted", machine.name());
                Some((3, wait_for_nodes(node, now, message)))
            }
            None => {
                let refusal = || child_of(machine, eks).filter(|child| !child.is_completed())?.refusal();
                let mistake = desired::policy_of(state, machine, &target.version).err();
                mistake.or_else(|| refusal().map(Wait::blocked)).map(|wait| (1, wait))
            }
        };
        let is_blocked = obstacle.as_ref().is_some_and(|(_, wait)| wait.is_blocked());
        can_go_on |= match update {
            Some(update) => update.is_running() && !update.wait().is_some_and(|wait| wait.blocked),
            None => !is_blocked && node.is_some(),
        };
        obstacles.extend(obstacle);
    }
    let until = obstacles.iter().filter_map(|(_, wait)| wait.until).min();
    let (_, gravest) = obstacles.into_iter().min_by_key(|(rank, _)| *rank)?;
    Some(Wait { until, ..if can_go_on { Wait::transient(gravest.message) } else { gravest } })
}

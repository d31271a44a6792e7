//! A MachineDeploymentUpgrade or ControlPlaneUpgrade: its NodeUpgrades, write-backs and counts.

use refit_api::conditions::Health;
use refit_cluster_api::Machine;
use refit_runtime::{Cached, Key};
use serde_json::json;

use super::names::{self, NODE_UPGRADE_FINALIZER, Role};
use super::target::{Stop, Target};
use super::views::{GroupUpgrade, NodeUpgrade, Tally};
use super::{EksAnywhereState, node_upgrade, write_back};
use crate::node::why_not_begun;
use crate::triggers::management::effect::{Effect, Kind};
use crate::triggers::management::{State, order};

pub fn plan(role: Role, key: &Key, state: &State, chain: &EksAnywhereState) -> Vec<Effect> {
    let Some(parent) = chain.parents(role).get(key) else { return Vec::new() };
    let kind = role.parent_kind();
    if parent.meta.is_deleting() {
        let children: Vec<_> = children(parent, chain).collect();
        let release =
            kind.hold(&parent.id, &parent.meta, &role.finalizer(), false).filter(|_| children.is_empty());
        let live = children.iter().filter(|child| !child.meta.is_deleting());
        return live.map(|child| Kind::NodeUpgrade.delete(&child.id)).chain(release).collect();
    }
    if is_paused(role, parent, state, chain) {
        return Vec::new();
    }
    if let Some(hold) = kind.hold(&parent.id, &parent.meta, &role.finalizer(), true) {
        return vec![hold];
    }
    match advance(role, parent, state, chain) {
        Ok(effects) => effects,
        Err(Stop::Silent) => Vec::new(),
        Err(Stop::Problem(problem)) => Vec::from_iter(kind.report(&parent.id, &parent.meta, Some(&problem))),
    }
}

/// By its own annotation, its group's or its Cluster's.
pub fn is_paused(role: Role, parent: &Cached<GroupUpgrade>, state: &State, chain: &EksAnywhereState) -> bool {
    let group = chain.group(role, &parent.id.key.beside(&parent.group.name));
    parent.meta.is_paused() || group.is_some_and(|group| group.is_paused(state))
}

fn children<'a>(
    parent: &'a Cached<GroupUpgrade>,
    chain: &'a EksAnywhereState,
) -> impl Iterator<Item = &'a Cached<NodeUpgrade>> {
    chain
        .node_upgrades
        .in_namespace(&parent.id.key.namespace)
        .filter(|child| child.meta.is_owned_by(&parent.id.uid))
}

fn child_of<'a>(machine: &Cached<Machine>, chain: &'a EksAnywhereState) -> Option<&'a Cached<NodeUpgrade>> {
    chain.node_upgrades.get(&machine.id.key.beside(names::node_upgrade(machine.name())))
}

fn advance(
    role: Role,
    parent: &Cached<GroupUpgrade>,
    state: &State,
    chain: &EksAnywhereState,
) -> Result<Vec<Effect>, Stop> {
    let (kind, key) = (role.parent_kind(), &parent.id.key);
    let group = chain.group(role, &parent.group.from(key)?);
    let group =
        group.ok_or_else(|| format!("the {:?} {} does not exist", role.group_kind(), parent.group.name))?;
    let target = Target::of_parent(group, parent, state)?;
    let listed = parent.machines.iter().map(|pointer| pointer.from(key)).collect::<Result<Vec<_>, _>>()?;
    let machines: Vec<_> =
        listed.iter().filter_map(|key| state.machines.get(key)).filter(|it| !it.meta.is_deleting()).collect();
    if let Some(stranger) = machines.iter().find(|machine| machine.cluster != group.cluster().name) {
        return Err(format!("the Machine {} belongs to another Cluster", stranger.name()).into());
    }
    target.check(&machines, chain)?;

    let mut effects = Vec::new();
    if let Some(first) = machines.first() {
        order::policy_of(state, first, &target.version)?;
    }
    let mut upgraded = 0;
    for (place, &machine) in machines.iter().enumerate() {
        let node = order::node_of(&target.cluster, machine);
        let arrived = node.is_some_and(|node| node.runs(&target.version));
        let may_start = node.is_some_and(|node| node.ready) && !machine.meta.is_paused();
        match child_of(machine, chain) {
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
            Some(_) => effects.extend(write_back::machine(&target, machine, chain)?),
            None if may_start => effects.push(new_child(role, parent, machine, place == 0)),
            None => {}
        }
    }
    let wanted: std::collections::HashSet<&str> = machines.iter().map(|machine| machine.name()).collect();
    let unlisted = children(parent, chain).filter(|child| !wanted.contains(&*child.spec.machine.name));
    effects.extend(unlisted.filter_map(|child| retire(child, state)));

    let unread = listed.iter().filter(|key| state.machines.unreadable().contains_key(key)).count();
    let require_upgrade = machines.len() - upgraded + unread;
    if require_upgrade == 0 {
        effects.extend(write_back::machine_set(&target, chain));
    }
    let tally = Tally { require_upgrade, upgraded, ready: require_upgrade == 0 };
    effects.extend(if tally == parent.status {
        kind.report(&parent.id, &parent.meta, obstacle(&target, &machines, state, chain).as_deref())
    } else {
        Some(kind.set_status(&parent.id, json!(tally)))
    });
    Ok(effects)
}

/// A running node finishes first, and a broken host keeps its cordon.
fn retire(child: &Cached<NodeUpgrade>, state: &State) -> Option<Effect> {
    let running = node_upgrade::update_of(child, state)
        .is_some_and(|update| update.is_disruptive() || update.needs_repair());
    (!running && !child.meta.is_deleting()).then(|| Kind::NodeUpgrade.delete(&child.id))
}

fn new_child(role: Role, parent: &Cached<GroupUpgrade>, machine: &Cached<Machine>, first: bool) -> Effect {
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
        (role.parent_kind(), &parent.id),
    )
}

/// The gravest thing that keeps one of the machines from the target.
pub fn obstacle(
    target: &Target<'_>,
    machines: &[&Cached<Machine>],
    state: &State,
    chain: &EksAnywhereState,
) -> Option<String> {
    let of = |machine: &Cached<Machine>| {
        let update = state.update_of(machine).filter(|it| it.metadata.deletion_timestamp.is_none());
        let child = child_of(machine, chain).filter(|child| !child.is_completed());
        match update {
            Some(update) if update.halts_others() => Some((0, order::progress_of(update))),
            Some(update) if update.phase().health() == Health::Stalled => {
                Some((1, order::progress_of(update)))
            }
            Some(update) => Some((2, update.held_because().or(why_not_begun(update))?.to_owned())),
            None if !target.is_behind(machine) => None,
            None if machine.meta.is_paused() => {
                Some((3, format!("waiting for Machine {} to be unpaused", machine.name())))
            }
            None if order::node_of(&target.cluster, machine).is_none_or(|node| !node.ready) => Some((
                3,
                format!("waiting for Machine {} to have a Ready Node, or to be deleted", machine.name()),
            )),
            None => order::policy_of(state, machine, &target.version)
                .err()
                .or_else(|| child?.refusal())
                .map(|problem| (1, problem)),
        }
    };
    machines
        .iter()
        .filter_map(|machine| of(machine))
        .min_by_key(|(rank, _)| *rank)
        .map(|(_, problem)| problem)
}

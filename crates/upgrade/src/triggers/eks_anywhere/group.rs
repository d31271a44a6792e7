//! From an annotated MachineDeployment or KubeadmControlPlane to its upgrade object, and back.

use jiff::Timestamp;
use refit_api::names::{PROBLEM, STALLED};
use refit_cluster_api::Machine;
use refit_runtime::{Cached, Key, Plan};
use serde_json::{Value, json};

use super::names::{self, Role};
use super::target::{Target, encode};
use super::views::GroupUpgrade;
use super::{EksAnywhereState, health_checks, parent, write_back};
use crate::observe::management::{Group, State};
use crate::observe::{Kind, Write};
use crate::words;
use refit_runtime::Kind as _;
use refit_runtime::Wait;

pub fn plan(role: Role, key: &Key, state: &State, eks: &EksAnywhereState, now: Timestamp) -> Plan<Write> {
    let group = eks.group(role, key);
    if eks.is_unreadable(role, key) || group.is_some_and(|group| group.is_paused(state)) {
        return Plan::default();
    }
    let parent = eks.parents(role).get(&key.beside(role.parent_name(&key.name)));
    let asking = group.filter(Group::asks);

    // What Refit made for this group, or for an earlier one of its name, goes first.
    let owner = parent.and_then(|parent| parent.meta.owner(&format!("{:?}", role.group_kind())));
    if let Some((parent, owner)) = parent.zip(owner)
        && (parent.meta.is_deleting() || asking.is_none_or(|group| group.id.uid != owner.uid))
    {
        return Vec::from_iter((!parent.meta.is_deleting()).then(|| role.parent_kind().delete(&parent.id)))
            .into();
    }
    let Some(group) = asking else {
        let mut effects = health_checks::resume(role, key, eks);
        effects.extend(group.and_then(|group| let_go(group, eks)));
        return effects.into();
    };
    advance(group, parent, state, eks, now)
        .unwrap_or_else(|wait| Vec::from_iter(report(group, Some(&wait))).into())
}

fn advance(
    group: Group<'_>,
    parent: Option<&Cached<GroupUpgrade>>,
    state: &State,
    eks: &EksAnywhereState,
    now: Timestamp,
) -> Result<Plan<Write>, Wait> {
    let (role, key) = (group.role, &group.id.key);
    if !eks.installed {
        let fix = "install them with `refit crds --eks-anywhere | kubectl apply -f -`";
        return Err(Wait::transient(format!("waiting for EKS Anywhere's three kinds; {fix}")));
    }
    if let Some(parent) = parent.filter(|parent| !parent.meta.is_owned_by(&group.id.uid)) {
        return Err(Wait::blocked(format!(
            "the {:?} {} is someone else's; delete it",
            role.parent_kind(),
            parent.name()
        )));
    }
    let target = Target::of_group(group, state)?;
    let machines = group.machines(state);
    target.check(&machines, eks)?;

    let has_work = machines.iter().any(|machine| target.is_behind(machine));
    // Nothing says that such a Machine has arrived, so the upgrade must not be called done.
    let mut unread = state.machines.unreadable_with(role.machine_label(), &key.name);
    if let Some((machine, why)) = unread.find(|(it, _)| it.namespace == key.namespace).filter(|_| !has_work) {
        return Err(Wait::blocked(format!(
            "the Machine {} cannot be read: {why}; correct or delete it",
            machine.name
        )));
    }
    let finished = !has_work && write_back::has_landed(&target, eks);
    let spec = parent_spec(&target, &machines, parent);
    let change = match parent {
        None if finished => {
            let note = format!("{} at {}", words::count(machines.len(), "machine"), target.version);
            let mut effects = health_checks::resume(role, key, eks);
            effects.push(finish(group).announcing("Upgraded", note));
            return Ok(effects.into());
        }
        Some(parent) if finished && parent.status.ready => {
            return Ok(vec![role.parent_kind().delete(&parent.id)].into());
        }
        Some(parent) => (!is_current(parent, &spec, role))
            .then(|| role.parent_kind().patch(&parent.id, "replan", json!({"spec": spec}))),
        None => {
            let body = json!({"metadata": {"finalizers": [role.finalizer()]}, "spec": spec});
            let create = role.parent_kind().create(
                &key.beside(role.parent_name(&key.name)),
                body,
                Some((role.group_kind(), group.id)),
            );
            Some(create.announcing("Upgrading", format!("upgrading in place to {}", target.version)))
        }
    };
    let mut effects = health_checks::pause(role, key, &machines, eks);
    effects.extend(change);
    let obstacle = parent::obstacle(&target, &machines, state, eks, now);
    effects.extend(report(group, obstacle.as_ref()));
    Ok(Plan { effects, wake_at: obstacle.and_then(|wait| wait.until) })
}

/// A machine that has been upgraded stays listed while the version does, so that the counts add up.
fn parent_spec(
    target: &Target<'_>,
    machines: &[&Cached<Machine>],
    parent: Option<&Cached<GroupUpgrade>>,
) -> Value {
    let Group { role, id, .. } = target.group;
    let earlier = parent.filter(|parent| parent.kubernetes_version == target.version_text);
    let listed: std::collections::HashSet<&str> =
        earlier.iter().flat_map(|it| &it.machines).map(|it| &*it.name).collect();
    let pointer = |kind: Kind, key: &Key| json!({"kind": format!("{kind:?}"), "namespace": key.namespace, "name": key.name});
    let machines =
        machines.iter().filter(|machine| listed.contains(machine.name()) || target.is_behind(machine));
    let mut spec = json!({
        role.group_field(): pointer(role.group_kind(), &id.key),
        role.data_field(): encode(&target.spec),
        "kubernetesVersion": target.version_text,
        "machinesRequireUpgrade": machines.map(|machine| pointer(Kind::Machine, &machine.id.key)).collect::<Vec<_>>(),
    });
    if role == Role::ControlPlane {
        spec["etcdVersion"] = json!(write_back::etcd_version(&target.spec).unwrap_or_default());
    }
    spec
}

fn is_current(parent: &GroupUpgrade, spec: &Value, role: Role) -> bool {
    let wanted =
        spec["machinesRequireUpgrade"].as_array().into_iter().flatten().map(|it| it["name"].as_str());
    spec[role.data_field()] == *parent.data
        && spec["kubernetesVersion"] == *parent.kubernetes_version
        && wanted.eq(parent.machines.iter().map(|machine| Some(&*machine.name)))
}

fn finish(group: Group<'_>) -> Write {
    let mut patch = json!({"metadata": {"annotations": {group.role.annotation(): null, PROBLEM: null, STALLED: null, names::UNPAUSE: null}}});
    if group.meta.annotation(names::UNPAUSE).is_some() {
        patch["spec"] = json!({"paused": null});
    }
    group.role.group_kind().patch(group.id, "end the upgrade of", patch)
}

/// For a group that no longer asks.
fn let_go(group: Group<'_>, eks: &EksAnywhereState) -> Option<Write> {
    if group.meta.is_deleting() {
        return None;
    }
    if group.meta.annotation(names::UNPAUSE).is_none() {
        return report(group, None);
    }
    let still_paused = eks.deployments.get(&group.id.key).is_some_and(|it| it.rollouts_paused);
    if still_paused && !write_back::set_has_landed(group, group.spec, eks) {
        let problem = "the upgrade was called off, and spec.paused stays because Cluster API would replace the \
                       machines; restore the old version, run `refit upgrade` again, or unpause";
        return report(group, Some(&Wait::blocked(problem)));
    }
    Some(finish(group))
}

fn report(group: Group<'_>, problem: Option<&Wait>) -> Option<Write> {
    group.role.group_kind().report(group.id, group.meta, problem)
}

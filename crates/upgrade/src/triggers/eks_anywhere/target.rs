//! A group of machines, the spec that it is to reach, and whether Refit can get it there.

use base64::prelude::{BASE64_STANDARD, Engine};
use refit_cluster_api::{Machine, MachineDeployment, Meta, names as capi};
use refit_protocol::Version;
use refit_runtime::{Cached, Identity, Key, Unknown};
use serde_json::Value;

use super::names::{self, Role};
use super::views::{GroupUpgrade, KubeadmControlPlane};
use super::{EksAnywhereState, write_back};
use crate::observe::ClusterState;
use crate::plan::skew::{Skew, Violation};
use crate::triggers::management::{ClusterLifecycle, State, order};
use crate::words;

/// A MachineDeployment or a KubeadmControlPlane.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub role: Role,
    pub id: &'a Identity,
    pub meta: &'a Meta,
    cluster: &'a str,
    /// A deployment's machine spec, or a control plane's whole spec.
    pub spec: &'a Value,
}

/// Why a pass goes no further.
pub enum Stop {
    /// Something is still being read, which is not worth a word.
    Silent,
    Problem(String),
}

impl From<String> for Stop {
    fn from(problem: String) -> Self {
        Self::Problem(problem)
    }
}

impl From<Unknown> for Stop {
    fn from(why: Unknown) -> Self {
        if why == Unknown::NotYet { Self::Silent } else { Self::Problem(format!("waiting: {why}")) }
    }
}

impl<'a> Group<'a> {
    pub fn workers(seen: &'a Cached<MachineDeployment>) -> Self {
        Self {
            role: Role::Workers,
            id: &seen.id,
            meta: &seen.meta,
            cluster: &seen.cluster,
            spec: &seen.machine_spec,
        }
    }

    pub fn control_plane(seen: &'a Cached<KubeadmControlPlane>) -> Self {
        let owner = seen.meta.owner("Cluster").map(|owner| &*owner.name);
        let cluster = owner.or(seen.meta.label(capi::CLUSTER_NAME)).unwrap_or_default();
        Self { role: Role::ControlPlane, id: &seen.id, meta: &seen.meta, cluster, spec: &seen.spec }
    }

    pub fn name(&self) -> &'a str {
        &self.id.key.name
    }

    pub fn cluster(&self) -> Key {
        self.id.key.beside(self.cluster)
    }

    pub fn asks(&self) -> bool {
        let annotation = self.meta.annotation(self.role.annotation());
        annotation.is_some_and(|value| value.trim().eq_ignore_ascii_case("true")) && !self.meta.is_deleting()
    }

    pub fn is_paused(&self, state: &State) -> bool {
        self.meta.is_paused() || state.lifecycle(&self.cluster()) == ClusterLifecycle::Paused
    }

    /// Oldest first, without those that are going.
    pub fn machines<'s>(&self, state: &'s State) -> Vec<&'s Cached<Machine>> {
        let labelled = state.machines.group(self.cluster).filter(|machine| {
            machine.id.key.namespace == self.id.key.namespace
                && machine.meta.label(self.role.machine_label()) == Some(self.name())
        });
        let mut machines: Vec<_> = labelled.filter(|machine| !machine.meta.is_deleting()).collect();
        machines.sort_by_key(|machine| machine.meta.creation_timestamp);
        machines
    }
}

/// What a group is to reach.
pub struct Target<'a> {
    pub group: Group<'a>,
    pub version: Version,
    /// The version as its author wrote it, which is how it is passed on.
    pub version_text: String,
    pub spec: Value,
    pub cluster: ClusterState,
}

impl<'a> Target<'a> {
    /// As the group itself says now.
    pub fn of_group(group: Group<'a>, state: &State) -> Result<Self, Stop> {
        let field = if group.role == Role::Workers { "spec.template.spec.version" } else { "spec.version" };
        let version = group.spec["version"].as_str().filter(|text| !text.is_empty());
        let version = version.ok_or(format!("there is no version to upgrade to; set {field}"))?;
        Self::new(group, version, group.spec.clone(), state)
    }

    /// As a parent has it saved.
    pub fn of_parent(group: Group<'a>, parent: &GroupUpgrade, state: &State) -> Result<Self, Stop> {
        let spec = decode(&parent.data)
            .ok_or(format!("{} must be base64 of a JSON object", group.role.data_field()))?;
        Self::new(group, &parent.kubernetes_version, spec, state)
    }

    fn new(group: Group<'a>, version_text: &str, spec: Value, state: &State) -> Result<Self, Stop> {
        let version = version_text.parse().map_err(|error| format!("{error}"))?;
        if group.cluster.is_empty() {
            return Err(format!("waiting for {} to name its Cluster, by owner or label", group.name()).into());
        }
        Ok(Self {
            group,
            version,
            version_text: version_text.into(),
            spec,
            cluster: state.workload(&group.cluster())?,
        })
    }

    /// Whether the Node or any of the Machine's records lacks the target.
    pub fn is_behind(&self, machine: &Cached<Machine>) -> bool {
        let node_is_behind =
            order::node_of(&self.cluster, machine).is_some_and(|node| !node.runs(&self.version));
        node_is_behind || !write_back::is_recorded(self, machine)
    }

    /// Refuses what Kubernetes forbids, and what would be recorded as applied without being so.
    pub fn check(&self, machines: &[&Cached<Machine>], chain: &EksAnywhereState) -> Result<(), Stop> {
        let skew = Skew::of(&self.cluster.server, &self.cluster.nodes);
        for node in machines.iter().filter_map(|machine| order::node_of(&self.cluster, machine)) {
            match node.version.as_ref().map(|from| skew.allows(node, from, &self.version)) {
                // Admission waits for the control plane.
                Ok(Err(Violation::AheadOfControlPlane { .. }) | Ok(())) | Err(_) => {}
                Ok(Err(_)) if node.runs(&self.version) => {}
                Ok(Err(violation)) => return Err(violation.to_string().into()),
            }
        }
        let mut changes = write_back::unappliable(self, machines, chain)?;
        // A node at the release gets no new binaries, and kubeadm does not run there.
        let passed_over = machines.iter().filter(|machine| {
            order::node_of(&self.cluster, machine).is_some_and(|node| node.runs(&self.version))
                && chain
                    .node_upgrades
                    .get(&machine.id.key.beside(names::node_upgrade(machine.name())))
                    .is_none()
        });
        let mut maybe_unrecorded = Vec::new();
        for machine in passed_over {
            let Some(what) = write_back::needs_a_new_release(self, machine, chain)? else { continue };
            changes.insert(format!("{what} without a new Kubernetes release"));
            maybe_unrecorded.extend((what != write_back::VENDORS_BUILD).then(|| machine.name()));
        }
        if changes.is_empty() {
            return Ok(());
        }
        let remedy = match words::some_of(maybe_unrecorded) {
            names if names.is_empty() => names,
            names => format!(
                "; if a deleted upgrade has applied it already, edit the KubeadmConfig of Machine {names} to match"
            ),
        };
        Err(Stop::Problem(format!(
            "Refit cannot change {} in place; undo that, or remove the annotation and let Cluster API replace the machines{remedy}",
            words::some_of(changes)
        )))
    }
}

pub fn encode(spec: &Value) -> String {
    BASE64_STANDARD.encode(spec.to_string())
}

pub fn decode(data: &str) -> Option<Value> {
    serde_json::from_slice(&BASE64_STANDARD.decode(data).ok()?).ok().filter(Value::is_object)
}

//! A group of machines, the spec that it is to reach, and whether Refit can get it there.

use base64::prelude::{BASE64_STANDARD, Engine};
use refit_cluster_api::Machine;
use refit_protocol::Version;
use refit_runtime::Cached;
use serde_json::Value;

use super::names::{self, Role};
use super::views::GroupUpgrade;
use super::{EksAnywhereState, write_back};
use crate::observe::ClusterState;
use crate::observe::management::{Group, State, node_of};
use crate::plan::goal::Goal;
use crate::plan::skew::{Skew, Violation};
use crate::words;
use refit_runtime::Wait;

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
    pub fn of_group(group: Group<'a>, state: &State) -> Result<Self, Wait> {
        let field = if group.role == Role::Workers { "spec.template.spec.version" } else { "spec.version" };
        let version = group.spec["version"].as_str().filter(|text| !text.is_empty());
        let version = version
            .ok_or_else(|| Wait::blocked(format!("there is no version to upgrade to; set {field}")))?;
        Self::new(group, version, group.spec.clone(), state)
    }

    /// As a parent has it saved.
    pub fn of_parent(group: Group<'a>, parent: &GroupUpgrade, state: &State) -> Result<Self, Wait> {
        let spec = decode(&parent.data).ok_or_else(|| {
            Wait::blocked(format!("{} must be base64 of a JSON object", group.role.data_field()))
        })?;
        Self::new(group, &parent.kubernetes_version, spec, state)
    }

    fn new(group: Group<'a>, version_text: &str, spec: Value, state: &State) -> Result<Self, Wait> {
        let version = version_text.parse().map_err(|error| Wait::blocked(format!("{error}")))?;
        if group.cluster.is_empty() {
            return Err(Wait::transient(format!(
                "waiting for {} to name its Cluster, by owner or label",
                group.name()
            )));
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
            node_of(&self.cluster, machine).is_some_and(|node| !Goal::kubernetes(&self.version).is_met(node));
        node_is_behind || !write_back::is_recorded(self, machine)
    }

    /// Refuses what Kubernetes forbids, and what would be recorded as applied without being so.
    pub fn check(&self, machines: &[&Cached<Machine>], eks: &EksAnywhereState) -> Result<(), Wait> {
        let skew = Skew::of(&self.cluster.server, &self.cluster.nodes);
        for node in machines.iter().filter_map(|machine| node_of(&self.cluster, machine)) {
            match node.version.as_ref().map(|from| skew.allows(node, from, Goal::kubernetes(&self.version))) {
                // Admission waits for the control plane.
                Ok(Err(Violation::AheadOfControlPlane { .. }) | Ok(())) | Err(_) => {}
                Ok(Err(_)) if Goal::kubernetes(&self.version).is_met(node) => {}
                Ok(Err(violation)) => return Err(Wait::blocked(violation.to_string())),
            }
        }
        let mut changes = write_back::unappliable(self, machines, eks)?;
        // A node at the release gets no new binaries, and kubeadm does not run there.
        let passed_over = machines.iter().filter(|machine| {
            node_of(&self.cluster, machine).is_some_and(|node| Goal::kubernetes(&self.version).is_met(node))
                && eks
                    .node_upgrades
                    .get(&machine.id.key.beside(names::node_upgrade(machine.name())))
                    .is_none()
        });
        let mut maybe_unrecorded = Vec::new();
        for machine in passed_over {
            let Some(what) = write_back::needs_a_new_release(self, machine, eks)? else { continue };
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
        Err(Wait::blocked(format!(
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

//! The machines that one of EKS Anywhere's annotations is about.

use refit_cluster_api::{Machine, MachineDeployment, Meta, names as capi};
use refit_runtime::{Cached, Identity, Key};
use serde_json::Value;

use super::eks_names::Role;
use super::eks_views::KubeadmControlPlane;
use super::{ClusterLifecycle, State};

/// A MachineDeployment or a KubeadmControlPlane.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub role: Role,
    pub id: &'a Identity,
    pub meta: &'a Meta,
    pub cluster: &'a str,
    /// A deployment's machine spec, or a control plane's whole spec.
    pub spec: &'a Value,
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

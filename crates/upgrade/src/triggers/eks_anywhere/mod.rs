//! EKS Anywhere's annotations and kinds, in front of Refit's node procedure.
//!
//! ```text
//! annotated MachineDeployment   → MachineDeploymentUpgrade ┐
//!           KubeadmControlPlane → ControlPlaneUpgrade      ┴→ NodeUpgrade → NodeUpdate
//!           (`group`)             (`parent`)                  (`node_upgrade`)
//! ```
//!
//! Every level decides from the Nodes and the target on each reconcile, and trusts no earlier list.

mod conditions;
mod crds;
mod group;
mod health_checks;
mod node_upgrade;
mod parent;
mod target;
mod write_back;

#[cfg(test)]
mod tests;

use refit_api::names::PROBLEM;
use refit_runtime::{Key, Plan, Reconcile};

pub use crate::observe::management::eks_names as names;
pub use crds::crds;
use names::Role;
pub(crate) use node_upgrade::{asks_for, is_about_to_ask};

use crate::observe::management::{EksAnywhereState, State, eks_views as views};
use crate::observe::{Kind, Object, Write};
use crate::triggers::machines::Planner;

pub(crate) struct EksAnywherePlanner;

impl Planner for EksAnywherePlanner {
    const NAME: &'static str = "eks-anywhere";

    fn objects(state: &State) -> Vec<Object> {
        state.eks.as_ref().map(|eks| unfinished(eks, None)).unwrap_or_default()
    }

    fn plan(Object { kind, key }: &Object, state: &State, reconcile: Reconcile<'_>) -> Plan<Write> {
        let Ok(eks) = &state.eks else { return Plan::default() };
        let now = reconcile.now;
        match kind {
            Kind::MachineDeployment => group::plan(Role::Workers, key, state, eks, now),
            Kind::KubeadmControlPlane => group::plan(Role::ControlPlane, key, state, eks, now),
            Kind::MachineDeploymentUpgrade => parent::plan(Role::Workers, key, state, eks, now),
            Kind::ControlPlaneUpgrade => parent::plan(Role::ControlPlane, key, state, eks, now),
            _ => node_upgrade::plan(key, state, eks, reconcile).into(),
        }
    }
}

/// The objects that may have work left, in one namespace or in all.
pub(crate) fn unfinished(eks: &EksAnywhereState, namespace: Option<&str>) -> Vec<Object> {
    let mut objects = Vec::new();
    for role in Role::ALL {
        let marked = eks.groups(role, namespace).filter(|group| {
            [role.annotation(), PROBLEM, names::UNPAUSE]
                .iter()
                .any(|mark| group.meta.annotation(mark).is_some())
        });
        objects.extend(marked.map(|group| role.group_kind().at(group.id.key.clone())));
        for parent in eks.parents(role).within(namespace) {
            objects.push(role.parent_kind().at(parent.id.key.clone()));
            objects.push(role.group_kind().at(parent.id.key.beside(&parent.group.name)));
        }
    }
    // A paused health check remembers a group that may be gone.
    for check in eks.health_checks.within(namespace) {
        let holders = health_checks::holders(check).filter_map(Role::split_holder);
        objects.extend(
            holders.map(|(role, name)| role.group_kind().at(Key::new(&check.id.key.namespace, name))),
        );
    }
    let open = eks.node_upgrades.within(namespace).filter(|it| !it.is_completed() || it.meta.is_deleting());
    objects.extend(open.map(|upgrade| Kind::NodeUpgrade.at(upgrade.id.key.clone())));
    objects
}

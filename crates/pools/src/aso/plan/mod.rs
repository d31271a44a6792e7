//! Decides what one pool, control plane or cluster needs next.

mod cluster;
mod control_plane;
mod draft;
mod kubeconfig;
mod memory;
mod pause;
mod pool;
mod resources;
mod snapshot;

#[cfg(test)]
mod tests;

use jiff::Timestamp;
use refit_cluster_api::{Cluster, Meta};
use refit_runtime::{Cached, Plan, Reconcile, Wait};

use self::draft::Draft;
pub use self::kubeconfig::{KUBECONFIG_KEY, with_token};
pub use self::memory::{Answer, Memory};
pub use self::snapshot::Snapshot;
use self::snapshot::find;
use super::effect::Effect;
use super::kinds::Role;
use super::view::Managed;
use crate::filter::WATCH_FILTER;

#[derive(Debug, Default)]
pub struct Decision {
    pub plan: Plan<Effect>,
    /// For the next reconcile's [`Memory`].
    pub blind_since: Option<Timestamp>,
}

pub fn plan(
    snapshot: &Snapshot,
    memory: &Memory,
    reconcile: Reconcile<'_>,
    role: Role,
    object: &Cached<Managed>,
) -> Decision {
    if !snapshot.is_ours(object) {
        return Decision::default();
    }
    let mut draft = Draft::new(snapshot, memory, reconcile, role, object);
    if let Err(wait) = decide(&mut draft) {
        draft.halt(wait);
    }
    draft.finish()
}

fn decide(draft: &mut Draft<'_>) -> Result<(), Wait> {
    let Draft { snapshot, object, role, .. } = *draft;
    let machine_pool = snapshot.machine_pool_of(object)?;
    let cluster_key = snapshot.cluster_key_of(object)?;
    let cluster = cluster_key.as_ref().map(|key| find(&snapshot.clusters, key)).transpose()?.flatten();
    cluster.map_or(Ok(()), |cluster| admit(snapshot, "Cluster", cluster.name(), &cluster.meta))?;
    machine_pool.map_or(Ok(()), |pool| admit(snapshot, "MachinePool", pool.name(), &pool.meta))?;

    if object.meta.is_paused() || cluster.is_some_and(|cluster| cluster.paused_by_spec) {
        return pause::pause(draft);
    }
    if object.meta.is_deleting() {
        return delete(draft, cluster);
    }

    let owner_kind = if role == Role::Pool { "MachinePool" } else { "Cluster" };
    let outcome = match (object.meta.owner(owner_kind), cluster, role, machine_pool) {
        // Cluster API is about to become its owner.
        (None, ..) => Ok(false),
        (Some(owner), _, Role::Pool, None) => {
            Err(Wait::blocked(format!("its MachinePool {} does not exist", owner.name)))
        }
        (_, None, ..) => {
            Err(Wait::blocked(format!("its Cluster {} does not exist", cluster_key.unwrap_or_default().name)))
        }
        (_, Some(cluster), Role::Pool, Some(machine_pool)) => pool::run(draft, cluster, machine_pool),
        (_, Some(cluster), Role::ControlPlane, _) => control_plane::run(draft, cluster),
        (_, Some(cluster), Role::Cluster, _) => cluster::run(draft, cluster),
    };
    // What cannot be seen has not changed.
    if outcome.as_ref().err().is_none_or(Wait::is_blocked) {
        set_ready(draft, outcome == Ok(true));
    }
    outcome.map(drop)
}

/// CAPZ acts on every object of a Cluster that it watches, so a cluster cannot be shared.
fn admit(snapshot: &Snapshot, kind: &str, name: &str, meta: &Meta) -> Result<(), Wait> {
    if snapshot.shard.passes_filter(&meta.labels) {
        return Ok(());
    }
    Err(Wait::blocked(format!(
        "its {kind} {name} lacks this object's {WATCH_FILTER} label; give all of a cluster's objects the same"
    )))
}

/// Needs neither owner nor Cluster, so that nothing missing can block it.
fn delete(draft: &mut Draft<'_>, cluster: Option<&Cached<Cluster>>) -> Result<(), Wait> {
    if !draft.object.meta.has_finalizer(draft.role.finalizer()) {
        return Ok(());
    }
    // AKS refuses to delete a cluster's last system pool, and deletes every pool with the cluster.
    let goes_with_cluster = draft.role == Role::Pool && cluster.is_some_and(|it| it.meta.is_deleting());
    if goes_with_cluster || resources::delete_all(draft)? {
        draft.set_finalizer(false);
    }
    set_ready(draft, false);
    Ok(())
}

fn set_ready(draft: &mut Draft<'_>, ready: bool) {
    draft.status.ready = ready;
    draft.status.initialized = ready && draft.role == Role::ControlPlane;
}

/// Checks that the Cluster uses `sibling`, whose name it returns, and takes charge of the subject.
fn claim<'a>(draft: &mut Draft<'_>, cluster: &'a Cached<Cluster>, sibling: Role) -> Result<&'a str, Wait> {
    let (field, reference) = match sibling {
        Role::Cluster => ("infrastructureRef", &cluster.infrastructure),
        _ => ("controlPlaneRef", &cluster.control_plane),
    };
    let name = sibling.named_by(reference.as_ref()).ok_or_else(|| {
        Wait::blocked(format!(
            "spec.{field} of the Cluster {} must name an {}",
            cluster.name(),
            sibling.kind()
        ))
    })?;
    draft.set_finalizer(true);
    draft.block_move(true);
    Ok(name)
}

fn without_v(version: &str) -> &str {
    version.strip_prefix('v').unwrap_or(version)
}

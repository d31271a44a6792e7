//! One Machine: Refit's marks on it, the NodeUpdate that a hook made for it, and a stale image.

use kube::ResourceExt;
use refit_api::{NodePhase, Trigger};
use refit_cluster_api::{Machine, names as capi};
use refit_runtime::{Cached, Key};
use serde_json::{Map, Value};

use crate::CachedUpdate;
use crate::observe::management::{State, machine_of};
use crate::observe::management::{node_of, version_of};
use crate::observe::{Kind, Write};
use crate::triggers::machines::desired::DesiredUpdate;
use refit_runtime::Kind as _;
use refit_runtime::Wait;

pub fn plan(key: &Key, state: &State) -> Vec<Write> {
    let Some(machine) = state.machines.get(key) else {
        let orphans = state
            .updates
            .in_namespace(&key.namespace)
            .filter(|update| goes_with_machine(update) && machine_of(update).as_ref() == Some(key));
        let gone = !state.machines.unreadable().contains_key(key);
        return orphans.filter(|_| gone).map(|update| Kind::NodeUpdate.delete(&update.id)).collect();
    };
    let update = state.update_of(machine);
    let paused = state.is_paused(machine);
    let mut effects = Vec::from_iter(marks(machine, update, paused));
    if paused {
        return effects;
    }
    if effects.is_empty() {
        effects.extend(report_stale_image(state, machine, update));
    }
    let unwanted = update.filter(|update| is_unwanted(state, machine, update));
    effects.extend(unwanted.map(|update| Kind::NodeUpdate.delete(&update.id)));
    effects
}

/// Marks last exactly as long as the update, since no call follows the answer "done".
fn marks(machine: &Cached<Machine>, update: Option<&CachedUpdate>, paused: bool) -> Option<Write> {
    // A standing order's node may wait for days, and needs its health check meanwhile.
    let active =
        update.filter(|update| !(update.is_released() || (update.only_maintains() && update.spec.hold)));
    let wanted = [
        (capi::SKIP_REMEDIATION, active.is_some_and(|update| update.trigger() == Some(Trigger::ClusterApi))),
        // `clusterctl move` pauses the Cluster and then waits, so a node that has not started lets it go on.
        (capi::BLOCK_MOVE, active.is_some_and(|update| !(paused && update.spec.hold))),
    ];
    let change = |(mark, wanted): (&str, bool)| match machine.meta.annotation(mark) {
        None if wanted && !paused => Some((mark.to_owned(), capi::SET_BY_REFIT.into())),
        Some(capi::SET_BY_REFIT) if !wanted => Some((mark.to_owned(), Value::Null)),
        _ => None,
    };
    let changes: Map<_, _> = wanted.into_iter().filter_map(change).collect();
    let purpose = if active.is_some() { "shield" } else { "release" };
    (!changes.is_empty()).then(|| Kind::Machine.annotate(&machine.id, purpose, &changes.into()))
}

fn is_from_hook(update: &CachedUpdate) -> bool {
    update.trigger() == Some(Trigger::ClusterApi) && update.metadata.deletion_timestamp.is_none()
}

/// EKS Anywhere's trigger removes its own NodeUpdates, but disowns that of a host that needs repair.
fn goes_with_machine(update: &CachedUpdate) -> bool {
    let disowned = update.trigger() == Some(Trigger::EksAnywhere) && update.owner_references().is_empty();
    is_from_hook(update) || (disowned && update.metadata.deletion_timestamp.is_none())
}

fn is_unwanted(state: &State, machine: &Cached<Machine>, update: &CachedUpdate) -> bool {
    if machine.meta.is_deleting() {
        return goes_with_machine(update);
    }
    if !machine.awaits_update_hook() {
        let is_record = update.phase() == NodePhase::Succeeded || update.needs_repair();
        return is_from_hook(update) && !update.only_maintains() && !update.is_disruptive() && !is_record;
    }
    let (Ok(cluster), Some(version)) = (state.workload_of(machine), version_of(machine)) else {
        return false;
    };
    state.hooks
        && DesiredUpdate::new(state, &cluster, machine, &version, Trigger::ClusterApi)
            .is_ok_and(|it| it.displaces(update))
}

/// An upgrade in place leaves the machine image as it was, so a new machine may come up behind.
fn report_stale_image(
    state: &State,
    machine: &Cached<Machine>,
    update: Option<&CachedUpdate>,
) -> Option<Write> {
    let cluster = state.workload_of(machine).ok()?;
    let updating =
        machine.is_marked_as_updating() || update.is_some_and(|it| it.phase() != NodePhase::Succeeded);
    let problem = || {
        let (node, wanted) = (node_of(&cluster, machine)?, version_of(machine)?);
        let runs = node.version.as_ref().ok().filter(|runs| runs.is_older_than(&wanted) && !updating)?;
        Some(format!(
            "Node {} runs {runs} and its Machine asks for {wanted}, so the machine image is stale; \
             give the infrastructure template an image with {wanted}",
            node.name()
        ))
    };
    Kind::Machine.report(&machine.id, &machine.meta, problem().map(Wait::blocked).as_ref())
}

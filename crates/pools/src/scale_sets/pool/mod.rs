//! Plans for one AzureMachinePool.

mod applied;
mod change;
mod cloud_config;
mod defaults;
mod deletion;
mod draft;
mod model;
mod models;
mod needs;
mod new_child;
mod removals;
mod role;
mod rollout;
mod roster;
mod status;
mod validate;

use refit_azure::Throwaway;
use refit_cluster_api::names::BLOCK_MOVE;
use refit_runtime::{Key, Plan, Reconcile};

use self::change::Goal;
use self::draft::Draft;
use self::models::Models;
pub use self::needs::Needs;
use self::removals::Removals;
use self::roster::Roster;
use super::azure::state_of;
use super::effect::Effect;
use super::halt::Halt;
use super::names::{CHILD_KIND, INVALID_CONFIGURATION, POOL_FINALIZER};
use super::ownership;
use super::snapshot::{Owners, Snapshot};

pub fn plan(snapshot: &Snapshot, key: &Key, reconcile: Reconcile<'_>, throwaway: &Throwaway) -> Plan<Effect> {
    let Some(pool) = snapshot.pools.iter().find_map(|pools| pools.get(key)) else { return Plan::default() };
    let Ok(Some(owners)) = snapshot.owners_of_pool(pool) else { return Plan::default() };
    let mut draft = Draft::new(snapshot, pool, reconcile);
    let outcome = if owners.paused {
        draft.annotate(BLOCK_MOVE, None, "let clusterctl move it");
        return draft.into_plan();
    } else if pool.metadata.is_deleting() {
        deletion::delete(&mut draft, owners)
    } else if pool.metadata.owner("MachinePool").is_some() {
        keep(&mut draft, owners, throwaway)
    } else {
        return Plan::default();
    };
    draft.conclude(outcome)
}

/// First reports what is there, which nothing but a failed read can stop. Then moves it towards the spec.
fn keep(draft: &mut Draft<'_>, owners: Owners<'_>, throwaway: &Throwaway) -> Result<(), Halt> {
    let (snapshot, pool) = (draft.snapshot, draft.pool);
    let waiting =
        |what: &str| Halt::waiting("WaitingForClusterInfrastructure", format!("waiting for {what}"));
    let machine_pool = owners.machine_pool.ok_or(Halt::NotRead)?;
    draft.edit.hold_finalizer(&pool.metadata, POOL_FINALIZER, true);
    draft.annotate(BLOCK_MOVE, Some("true"), "block clusterctl move");
    draft.status.infrastructure_machine_kind = Some(CHILD_KIND.to_owned());

    let place = snapshot.place(pool, owners)?.ok_or_else(|| waiting("the Cluster and its infrastructure"))?;
    ownership::ensure_unmoved(snapshot, pool, &place)?;
    let spec = defaults::fill(draft, place.infrastructure, throwaway);
    let login = snapshot.login(snapshot.identity(&place)?)?;
    // Bootstrap data is made from this Secret, so it cannot wait for anything below.
    let cloud_config = cloud_config::store(draft, &place, &login);
    draft.note(cloud_config);
    if !place.cluster.infrastructure_provisioned {
        return Err(waiting("the Cluster's infrastructure to be ready"));
    }

    let is_busy = draft.track_operation(&place.set).is_some();
    let survey = snapshot.survey(&place, draft.now)?;
    ownership::ensure_ours(snapshot, pool, &place, survey)?;
    let roster = Roster::take(draft, survey)?;
    roster.publish(draft, &place);
    let removals = Removals::review(draft, |child| roster.is_leaving(child));
    roster.mirror(draft, &place, machine_pool);
    status::report(draft, &roster, machine_pool);

    if let Some(failure) = pool.status.failure_reason.as_ref().or(pool.status.failure_message.as_ref())
        && failure != INVALID_CONFIGURATION
    {
        let advice = "remove status.failureReason and status.failureMessage to go on";
        return Err(Halt::blocked("Halted", format!("the pool has failed ({failure}); {advice}")));
    }
    let mut goal = Goal::new(draft, &spec, &place, machine_pool, throwaway)?;
    draft.status.image = Some(goal.image.clone());
    roster.ensure_ids_are_free(&place.set)?;
    let models = Models::review(draft, &goal, survey);
    goal.retiring.clone_from(&models.retiring);
    if is_busy || survey.set.as_ref().is_some_and(|set| !state_of(set).is_terminal()) {
        return Ok(());
    }
    // A write that keeps failing, as for quota, must not keep machines from being removed.
    let is_sent = change::send_next(draft, &goal, survey, models.spare(&roster))?;
    if !is_sent && let Some(set) = &survey.set {
        let role = role::assign(draft, &spec, set);
        draft.note(role);
        if goal.is_autoscaled {
            models.retire_next(draft, &roster);
        } else {
            roster.thin_out(draft, &goal, set, removals)?;
        }
    }
    Ok(())
}

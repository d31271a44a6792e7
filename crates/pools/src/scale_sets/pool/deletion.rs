//! A pool's end: the scale set goes first, then the Machines, then the finalizer.

use jiff::SignedDuration;
use refit_azure::model::ProvisioningState;
use refit_azure::{Method, Write};
use refit_runtime::{Cached, Kind};

use super::Draft;
use crate::scale_sets::azure::state_of;
use crate::scale_sets::conditions::Severity;
use crate::scale_sets::effect::{Effect, Target};
use crate::scale_sets::halt::Halt;
use crate::scale_sets::names::{POOL_FINALIZER, SCALE_SET_RUNNING};
use crate::scale_sets::operations::Service;
use crate::scale_sets::ownership;
use crate::scale_sets::snapshot::{Owners, Place, Snapshot};
use crate::scale_sets::view::Pool;

/// A survey that finds nothing new wakes nobody.
const LOOK_AGAIN: SignedDuration = SignedDuration::from_secs(1);

pub fn delete(draft: &mut Draft<'_>, owners: Owners<'_>) -> Result<(), Halt> {
    let (snapshot, pool) = (draft.snapshot, draft.pool);
    if !pool.metadata.has_finalizer(POOL_FINALIZER) {
        draft.is_released = true;
        return Ok(());
    }
    draft.status.ready = Some(false);
    // The image is recorded before the first write. The ID outlasts a move or a restore, which lose the status.
    let never_reached_azure = pool.status.image.is_none() && pool.spec.provider_id.is_empty();
    let place = match reachable_place(snapshot, pool, owners) {
        Err(Halt::Held(_)) if never_reached_azure => None,
        place => place?,
    };
    if let Some(place) = &place
        && !delete_scale_set(draft, place)?
    {
        return Ok(());
    }

    let children = snapshot.children_of(&pool.id.key)?;
    for child in &children {
        match snapshot.machine_of(child)? {
            None if !child.metadata.is_deleting() => {
                draft.push(Effect::Write(Target::Child.delete(&child.id)))
            }
            machine => draft.delete_machine(machine, "its pool is being deleted"),
        }
    }
    if children.is_empty() {
        draft.is_released = true;
        draft.edit.hold_finalizer(&pool.metadata, POOL_FINALIZER, false);
        if place.is_none() && !pool.spec.provider_id.is_empty() {
            let note = format!(
                "the cluster is gone, and its credentials with it; {} may remain",
                pool.spec.provider_id
            );
            draft.edit.warn("ScaleSetLeft", note);
        }
    }
    Ok(())
}

fn reachable_place<'a>(
    snapshot: &'a Snapshot,
    pool: &Cached<Pool>,
    owners: Owners<'a>,
) -> Result<Option<Place<'a>>, Halt> {
    let Some(place) = snapshot.place(pool, owners)? else { return Ok(None) };
    ownership::ensure_unmoved(snapshot, pool, &place)?;
    snapshot.login(snapshot.identity(&place)?)?;
    Ok(Some(place))
}

/// Returns whether there is none left to delete.
fn delete_scale_set(draft: &mut Draft<'_>, place: &Place<'_>) -> Result<bool, Halt> {
    let snapshot = draft.snapshot;
    let is_running = draft.track_operation(&place.set).is_some_and(|it| it.method == Method::Delete);
    let survey = snapshot.survey(place, draft.now)?;
    // A create that got no answer may have arrived since.
    if survey.set.is_none() && Some(snapshot.azure.surveyed_at) < draft.pool.metadata.deletion_timestamp {
        draft.wake_by(draft.now + LOOK_AGAIN);
        return Ok(false);
    }
    let is_ours = ownership::ensure_ours(snapshot, draft.pool, place, survey).is_ok();
    let ours = if is_ours { survey.set.as_ref() } else { None };
    let Some(set) = ours else {
        draft.status.provisioning_state = Some("Deleted".to_owned());
        draft.report_write(Err(Service::ScaleSets.deleted()));
        return Ok(true);
    };
    draft.status.provisioning_state = Some("Deleting".to_owned());
    draft.status.conditions.set(
        SCALE_SET_RUNNING,
        Err(Severity::Info.because("ScaleSetDeleting", "")),
        draft.now,
    );
    draft.report_write(Err(match snapshot.azure.failure(&place.set) {
        Some((Method::Delete, error)) => Service::ScaleSets.failed(Method::Delete, error),
        _ => Service::ScaleSets.pending(Method::Delete),
    }));
    if !is_running && *state_of(set) != ProvisioningState::Deleting {
        draft.send(
            Write::delete(&place.set),
            "delete the scale set, because its pool is being deleted".to_owned(),
        );
    }
    Ok(false)
}

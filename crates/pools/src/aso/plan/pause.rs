//! Stops ASO from acting on a paused subject's objects, and only then lets `clusterctl move` go on.

use refit_runtime::Wait;
use serde_json::json;

use super::{Draft, resources};
use crate::aso::effect::Verb;
use crate::aso::names::RECONCILE_POLICY;
use crate::aso::view::Manifest;

const SKIP: &str = "skip";

pub fn pause(draft: &mut Draft<'_>) -> Result<(), Wait> {
    let mut all_paused = true;
    for manifest in draft.object.manifests.as_ref().map_err(Wait::blocked)? {
        all_paused &= pause_one(draft, manifest).unwrap_or_else(|wait| {
            draft.halt(wait);
            false
        });
    }
    if all_paused {
        draft.block_move(false);
    }
    Ok(())
}

/// Repeats the last apply with one more annotation, which the next ordinary apply then removes.
/// That holds if CAPZ makes the next one, too. Returns whether there is nothing left to do.
fn pause_one(draft: &mut Draft<'_>, manifest: &Manifest) -> Result<bool, Wait> {
    // On an object that is being deleted, `skip` would leave the resource behind in Azure.
    let Some(live) = resources::live(draft, manifest)?.filter(|live| !live.deleting) else { return Ok(true) };
    let embedded = manifest.body["metadata"]["annotations"][RECONCILE_POLICY].as_str();
    if let Some(policy) = embedded.into_iter().chain(live.reconcile_policy.as_deref()).find(|it| *it != SKIP)
    {
        return Err(Wait::blocked(format!(
            "the annotation {RECONCILE_POLICY} of spec.resources[{}], the {} {}, is {policy:?} but must be {SKIP:?}, \
             because this object is paused; remove it or make it match",
            manifest.place,
            manifest.kind.name(),
            manifest.name
        )));
    }
    if live.reconcile_policy.is_some() {
        return Ok(true);
    }

    // The fields of the last apply are named in its own version, which the spec may have left since.
    let last_version = live.applied.as_ref().map(|applied| applied.api_version.as_str());
    let as_applied = draft
        .object
        .kinds()
        .find(|kind| kind.overlaps(&manifest.kind) && Some(&*kind.api_version()) == last_version);
    let (kind, live) = match as_applied.map(|kind| (kind, draft.snapshot.resource(kind, &live.id.key))) {
        Some((kind, Ok(Some(live)))) => (kind, live),
        _ => (&manifest.kind, live),
    };
    let mut body = live.applied.as_ref().map_or_else(|| json!({}), |applied| applied.body.clone());
    body["metadata"]["annotations"][RECONCILE_POLICY] = json!(SKIP);
    resources::apply(draft, Verb::Pause, kind, &manifest.name, Some(live), body)?;
    Ok(false)
}

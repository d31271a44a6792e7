//! Makes the objects that a subject owns match its `spec.resources`.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use refit_runtime::{Cached, Unknown, Wait};
use serde_json::{Value, json};

use super::snapshot::{beside, table};
use super::{Answer, Draft};
use crate::aso::effect::{Apply, Effect, Verb};
use crate::aso::kinds::{AsoKind, Subject};
use crate::aso::view::{Manifest, Readiness, Resource, ResourceStatus, is_same};

/// Meanwhile the subject's other resources, and its Nodes, get their turn.
const REFUSAL_RETRY: SignedDuration = SignedDuration::from_secs(15);

/// How long a status waits for ASO's first word on a new object.
const FIRST_WORD: SignedDuration = SignedDuration::from_secs(3);

/// How long a watch gets to show an object whose creation was not answered.
const UNSEEN_FOR: SignedDuration = SignedDuration::from_mins(2);

type Owned<'a> = Vec<(&'a AsoKind, &'a Cached<Resource>)>;

/// Applies what differs and prunes what is left over. Returns whether all is ready.
pub fn reconcile(draft: &mut Draft<'_>, manifests: &[Manifest]) -> Result<bool, Wait> {
    let mut leftovers = owned(draft)?;
    leftovers.retain(|(kind, live)| !manifests.iter().any(|manifest| manifest.is(kind, live.name())));

    let mut all_applied = true;
    let mut statuses = Vec::new();
    for manifest in manifests {
        let applied = converge(draft, manifest).unwrap_or_else(|wait| {
            draft.halt(wait);
            None
        });
        all_applied &= applied.is_some();
        let ready = applied.is_some_and(|live| is_ready(draft, &manifest.kind, live));
        statuses.push(ResourceStatus::new(&manifest.kind, &manifest.name, ready));
    }
    draft.status.resources = statuses;
    // A leftover may be what a new object replaces, so it stays until that one exists.
    list_and_delete(draft, &leftovers, all_applied);

    let embedded = manifests.iter().map(|manifest| &manifest.kind);
    let Draft { object, snapshot, .. } = *draft;
    // A kind is forgotten once it is seen to hold no leftover, or another version shows its objects.
    let is_served = |kind: &AsoKind| snapshot.resources(kind).is_ok();
    let unsettled = object.recorded_kinds.iter().filter(|kind| {
        let mut successors = embedded.clone().filter(|other| other.overlaps(kind)).peekable();
        if successors.peek().is_some() {
            return !successors.any(is_served);
        }
        let shown_by =
            draft.memory.failed_create(kind).map(|at| at + UNSEEN_FOR).filter(|by| *by > draft.reconcile.now);
        shown_by.inspect(|by| draft.wake_by(*by)).is_some() || !is_served(kind)
    });
    let kinds: BTreeSet<_> =
        embedded.clone().chain(leftovers.iter().map(|(kind, _)| *kind)).chain(unsettled).collect();
    draft.record_kinds(&kinds);
    Ok(draft.status.resources.iter().all(|status| status.ready))
}

/// Returns whether everything is gone.
pub fn delete_all(draft: &mut Draft<'_>) -> Result<bool, Wait> {
    let owned = owned(draft)?;
    draft.status.resources.clear();
    list_and_delete(draft, &owned, true);
    Ok(owned.is_empty())
}

/// Each object that the subject controls, once.
pub fn owned<'a>(draft: &Draft<'a>) -> Result<Owned<'a>, Wait> {
    let Draft { snapshot, object, .. } = *draft;
    let mut owned: Owned<'_> = Vec::new();
    for kind in object.kinds() {
        let known = snapshot.resources(kind);
        if matches!(known, Err(Unknown::Absent(_))) {
            continue;
        }
        for live in table(known)?.group(&object.id.uid) {
            let is_new = owned.iter().all(|(_, listed)| listed.id.uid != live.id.uid);
            if is_new && live.id.key.namespace == object.id.key.namespace {
                owned.push((kind, live));
            }
        }
    }
    Ok(owned)
}

fn list_and_delete(draft: &mut Draft<'_>, unwanted: &Owned<'_>, may_delete: bool) {
    for &(kind, live) in unwanted {
        draft.status.resources.push(ResourceStatus::new(kind, live.name(), false));
        if live.deleting {
            report_failure(draft, kind, live);
        } else if may_delete {
            draft.plan.effects.push(Effect::Delete { kind: kind.clone(), id: live.id.clone() });
        }
    }
}

/// The object that a manifest names, unless it belongs to someone else.
pub fn live<'a>(draft: &Draft<'a>, manifest: &Manifest) -> Result<Option<&'a Cached<Resource>>, Wait> {
    let Manifest { kind, name, place, .. } = manifest;
    if let Err(Unknown::Absent(_)) = draft.snapshot.resources(kind) {
        return Err(Wait::blocked(format!(
            "spec.resources[{place}] is a {} of {}, which this cluster does not serve; check the version and ASO's --crd-pattern",
            kind.name(),
            kind.api_version()
        )));
    }
    let live = draft.snapshot.resource(kind, &beside(draft.object, name))?;
    // By name, because an owner that was restored from a backup has a new UID.
    match live.and_then(|live| live.controller.as_ref()) {
        Some(other) if other.kind != draft.role.kind() || other.name != draft.object.name() => {
            Err(Wait::blocked(format!(
                "the {} {name} belongs to the {} {}; give spec.resources[{place}] another name",
                kind.name(),
                other.kind,
                other.name
            )))
        }
        _ => Ok(live),
    }
}

/// Returns the live object if it needs no apply.
fn converge<'a>(draft: &mut Draft<'a>, manifest: &Manifest) -> Result<Option<&'a Cached<Resource>>, Wait> {
    let mut body = manifest.body.clone();
    match &mut body["metadata"]["ownerReferences"] {
        Value::Array(others) => others.push(draft.owner_reference()),
        none => *none = json!([draft.owner_reference()]),
    }
    let live = live(draft, manifest)?;
    let matches = live.and_then(|live| live.applied.as_ref()).is_some_and(|applied| {
        applied.api_version == manifest.kind.api_version() && is_same(&applied.body, &body)
    });
    let verb = match live {
        // It is made again once it has gone.
        Some(live) if live.deleting => return Ok(None),
        Some(_) if matches => return Ok(live),
        Some(_) => Verb::Update,
        None => Verb::Create,
    };
    let changes_nothing = apply(draft, verb, &manifest.kind, &manifest.name, live, body)?;
    Ok(if changes_nothing { live } else { None })
}

/// Plans an apply, unless an earlier one has shown it to be in vain. Returns whether it is known to
/// change nothing, as when a webhook rewrites a value.
pub fn apply(
    draft: &mut Draft<'_>,
    verb: Verb,
    kind: &AsoKind,
    name: &str,
    live: Option<&Cached<Resource>>,
    mut object: Value,
) -> Result<bool, Wait> {
    object["apiVersion"] = json!(kind.api_version());
    object["kind"] = json!(kind.name());
    object["metadata"]["name"] = json!(name);
    object["metadata"]["namespace"] = json!(draft.object.id.key.namespace);
    if let Some(live) = live {
        // The UID keeps an apply from bringing back an object that was deleted meanwhile.
        object["metadata"]["uid"] = json!(live.id.uid);
        object["metadata"]["resourceVersion"] = json!(live.id.resource_version);
    }
    let subject = Subject { role: draft.role, key: draft.object.id.key.clone() };
    let apply = Apply { subject, verb, kind: kind.clone(), key: beside(draft.object, name), object };
    match draft.memory.answer_to(&apply) {
        Some(Answer::Accepted) => return Ok(true),
        Some(Answer::Refused { cause, at }) if draft.reconcile.now < *at + REFUSAL_RETRY => {
            draft.wake_by(*at + REFUSAL_RETRY);
            return Err(Wait::blocked(format!("cannot {apply}: {cause}")));
        }
        _ => {}
    }
    draft.plan.effects.push(Effect::Apply(apply));
    draft.status_may_wait = true;
    // No watch tells of an apply that changed nothing.
    draft.wake_by(draft.reconcile.now);
    Ok(false)
}

fn is_ready(draft: &mut Draft<'_>, kind: &AsoKind, live: &Cached<Resource>) -> bool {
    report_failure(draft, kind, live);
    let is_new = |created| draft.reconcile.now.duration_since(created).abs() < FIRST_WORD;
    if let Some(created) =
        live.created.filter(|&created| live.readiness == Readiness::Unseen && is_new(created))
        && draft.object.status.resources.is_empty()
    {
        draft.status_may_wait = true;
        draft.wake_by(created + FIRST_WORD);
    }
    live.readiness == Readiness::Ready
}

fn report_failure(draft: &mut Draft<'_>, kind: &AsoKind, live: &Cached<Resource>) {
    if let Readiness::Failed(cause) = &live.readiness {
        draft.halt(Wait::blocked(format!(
            "ASO has given up on the {} {}: {cause}",
            kind.name(),
            live.name()
        )));
    }
}

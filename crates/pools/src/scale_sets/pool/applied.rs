//! Tags and identities, which others add to a scale set too. Only those that were recorded as the pool's are removed.

use std::collections::BTreeSet;

use refit_azure::model::Identity;
use refit_azure::{ResourceId, Tags};
use serde::Serialize;
use serde_json::json;

use super::Draft;
use super::change::Goal;
use crate::scale_sets::halt::Halt;
use crate::scale_sets::names::{APPLIED_IDENTITIES, APPLIED_TAGS, CLOUD_PROVIDER_TAG, OWNED};

/// Stands for the system-assigned identity in the record.
const SYSTEM: &str = "system";

/// All the tags that the scale set should have. A tag stays on record until Azure shows it gone.
pub fn tags(draft: &mut Draft<'_>, goal: &Goal<'_>, actual: &Tags) -> Tags {
    let mut wanted = goal.place.infrastructure.tags.merged(&goal.spec.additional_tags);
    wanted.insert(&format!("{CLOUD_PROVIDER_TAG}{}", goal.place.cluster.name()), OWNED);
    let old: Tags = draft.recorded(APPLIED_TAGS);
    let dropped: Tags =
        old.iter().filter(|(name, _)| wanted.get(name).is_none() && actual.get(name).is_some()).collect();
    record(draft, APPLIED_TAGS, &old, &dropped.merged(&wanted));
    actual.iter().filter(|(name, _)| dropped.get(name).is_none()).chain(wanted.iter()).collect()
}

pub fn identity(draft: &mut Draft<'_>, goal: &Goal<'_>, actual: &Identity) -> Result<Identity, Halt> {
    let users: BTreeSet<ResourceId> =
        goal.spec.user_identities().map(|id| id.parse()).collect::<Result<_, _>>()?;
    let entries = |has_system: bool, users: &BTreeSet<ResourceId>| -> BTreeSet<String> {
        users.iter().map(entry).chain(has_system.then(|| SYSTEM.to_owned())).collect()
    };
    let wanted = entries(goal.spec.has_system_identity(), &users);
    let old: BTreeSet<String> = draft.recorded(APPLIED_IDENTITIES);
    let dropped = &(&old - &wanted) & &entries(actual.system_assigned, &actual.user_assigned);
    record(draft, APPLIED_IDENTITIES, &old, &(&wanted | &dropped));

    let kept = actual.user_assigned.iter().filter(|id| !dropped.contains(&entry(id))).cloned();
    Ok(Identity {
        system_assigned: wanted.contains(SYSTEM) || actual.system_assigned && !dropped.contains(SYSTEM),
        principal_id: actual.principal_id.clone(),
        user_assigned: kept.chain(users).collect(),
    })
}

fn entry(identity: &ResourceId) -> String {
    identity.as_str().to_lowercase()
}

fn record<T: Serialize + PartialEq>(draft: &mut Draft<'_>, key: &str, old: &T, new: &T) {
    if old != new {
        let order = if key == APPLIED_TAGS { "record its tags" } else { "record its identities" };
        draft.annotate(key, Some(&json!(new).to_string()), order);
    }
}

//! What others add to a scale set too: tags, identities, extensions and data disks. Only those that were recorded as
//! the pool's are removed.

use std::collections::BTreeSet;

use refit_azure::model::{AttachedDisk, ExtensionSettings, Identity, Named, VmProfile};
use refit_azure::{ResourceId, Tags};
use serde::Serialize;
use serde_json::json;

use super::Draft;
use super::change::Goal;
use crate::scale_sets::halt::Halt;
use crate::scale_sets::names::{
    APPLIED_IDENTITIES, APPLIED_PARTS, APPLIED_TAGS, CLOUD_PROVIDER_TAG, LINUX_BOOTSTRAP_EXTENSION, OWNED,
    WINDOWS_BOOTSTRAP_EXTENSION,
};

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

/// What others have put in the model, such as a policy's monitoring agent. A new model replaces these lists whole.
#[derive(Default)]
pub struct ForeignParts {
    extensions: Vec<Named<ExtensionSettings>>,
    disks: Vec<AttachedDisk>,
}

impl ForeignParts {
    pub fn find(draft: &mut Draft<'_>, goal: &Goal<'_>, actual: Option<&VmProfile>) -> Self {
        let extension = |name: &str| format!("extension {}", name.to_lowercase());
        let disk = |lun: Option<i32>| format!("disk {}", lun.unwrap_or_default());
        let template = &goal.spec.template;
        let wanted: BTreeSet<_> = (template.vm_extensions.iter().map(|it| extension(&it.name)))
            .chain(template.data_disks.iter().map(|it| disk(it.lun)))
            .collect();
        let extensions = actual.and_then(|it| it.extension_profile.as_ref()).map(|it| &it.extensions);
        let disks = actual.and_then(|it| it.storage_profile.as_ref()?.data_disks.as_ref());
        let mut parts = Self {
            extensions: extensions.cloned().unwrap_or_default(),
            disks: disks.cloned().unwrap_or_default(),
        };
        let present: BTreeSet<_> = (parts.extensions.iter().map(|it| extension(&it.name)))
            .chain(parts.disks.iter().map(|it| disk(it.lun)))
            .collect();
        let old: BTreeSet<String> = draft.recorded(APPLIED_PARTS);
        let mut own = &wanted | &(&old & &present);
        record(draft, APPLIED_PARTS, &old, &own);

        own.extend([LINUX_BOOTSTRAP_EXTENSION, WINDOWS_BOOTSTRAP_EXTENSION].map(extension));
        parts.extensions.retain(|it| !own.contains(&extension(&it.name)));
        parts.disks.retain(|it| !own.contains(&disk(it.lun)));
        parts
    }

    pub fn add_to(self, profile: &mut VmProfile) {
        profile.extension_profile.get_or_insert_default().extensions.extend(self.extensions);
        profile.storage_profile.get_or_insert_default().data_disks.get_or_insert_default().extend(self.disks);
    }
}

fn entry(identity: &ResourceId) -> String {
    identity.as_str().to_lowercase()
}

fn record<T: Serialize + PartialEq>(draft: &mut Draft<'_>, key: &str, old: &T, new: &T) {
    if old != new {
        let order = match key {
            APPLIED_TAGS => "record its tags",
            APPLIED_PARTS => "record its extensions and disks",
            _ => "record its identities",
        };
        draft.annotate(key, Some(&json!(new).to_string()), order);
    }
}

//! The one write that brings a scale set closer to its pool's spec, and the reasons for it.

use std::collections::BTreeSet;

use refit_azure::model::{
    Identity, OsProfile, ProvisioningState, ScaleSet, ScaleSetSku, ScaleSetSpec, VmProfile,
};
use refit_azure::{Method, Secret, Tags, Throwaway, Write};
use refit_runtime::Cached;
use sha2::{Digest, Sha256};

use super::applied::ForeignParts;
use super::rollout::Bounds;
use super::{Draft, applied, model, models, validate};
use crate::machine_pool::MachinePool;
use crate::scale_sets::azure::{Build, Member, Outcome, ScaleSetCache, Survey, state_of};
use crate::scale_sets::halt::Halt;
use crate::scale_sets::image::Image;
use crate::scale_sets::names::{CUSTOM_DATA_ANNOTATION, CUSTOM_DATA_TAG, OWNED, OWNER_TAG, ROLE_TAG};
use crate::scale_sets::operations::Service;
use crate::scale_sets::snapshot::Place;
use crate::scale_sets::view::PoolSpec;

/// A valid spec, with all that it refers to.
pub struct Goal<'a> {
    pub spec: &'a PoolSpec,
    pub place: &'a Place<'a>,
    pub image: Image,
    pub zones: &'a [String],
    pub bounds: Bounds,
    pub is_autoscaled: bool,
    /// The bootstrap data, in base64.
    pub custom_data: Secret,
    pub password: &'a Secret,
    /// The VMs that are replaced only to free their model, by instance ID.
    pub retiring: BTreeSet<String>,
}

impl<'a> Goal<'a> {
    pub fn new(
        draft: &Draft<'_>,
        spec: &'a PoolSpec,
        place: &'a Place<'a>,
        machine_pool: &'a Cached<MachinePool>,
        throwaway: &'a Throwaway,
    ) -> Result<Self, Halt> {
        let version = machine_pool.version.as_deref();
        validate::spec(spec, version)?;
        let image = Image::of(draft.pool, version).map_err(Halt::invalid)?;
        let bounds = Bounds::new(spec, machine_pool)?;

        let waiting = |what: &str| Halt::waiting("WaitingForBootstrapData", format!("waiting for {what}"));
        let name = machine_pool
            .bootstrap_secret
            .as_ref()
            .ok_or_else(|| waiting("the MachinePool's bootstrap data"))?;
        let secret = draft.snapshot.secret(&machine_pool.id.key.beside(name))?;
        let data =
            secret.and_then(|secret| secret.data.get("value")).filter(|data| !data.expose().is_empty());
        Ok(Self {
            spec,
            place,
            image,
            zones: &machine_pool.failure_domains,
            bounds,
            is_autoscaled: machine_pool.replicas_manager().is_some(),
            custom_data: data
                .ok_or_else(|| waiting(&format!("the key `value` in the Secret {name}")))?
                .clone(),
            password: &throwaway.password,
            retiring: BTreeSet::new(),
        })
    }

    pub fn build(&self) -> Build {
        Build::new(self.image.key(), Some(&self.spec.template.vm_size))
    }

    fn outdated(&self, survey: &Survey) -> usize {
        let wanted = self.build();
        survey
            .members
            .values()
            .filter(|member| member.build.differs_from(&wanted) || self.retires(member))
            .count()
    }

    pub fn retires(&self, member: &Member) -> bool {
        self.retiring.contains(member.id.name())
    }

    fn custom_data_hash(&self) -> String {
        hex::encode(Sha256::digest(self.custom_data.expose()))
    }
}

/// Call it only while the scale set is idle. Returns whether the plan now holds a write.
///
/// `spare` is the capacity that an autoscaled pool needs to replace a VM, if it does.
pub fn send_next(
    draft: &mut Draft<'_>,
    goal: &Goal<'_>,
    survey: &Survey,
    spare: Option<u32>,
) -> Result<bool, Halt> {
    let next = match &survey.set {
        Some(set) => update(draft, goal, survey, set, spare)?,
        None => Some(create(draft, goal, survey)?),
    };
    let failure = draft.snapshot.azure.failure(&goal.place.set);
    let failure = failure.map(|(method, error)| Service::ScaleSets.failed(method, &models::explain(error)));
    let Some((write, why)) = next else {
        // A write can take effect and still fail. Its error is then all that explains the scale set's state.
        match (survey.set.as_ref().is_some_and(has_failed), failure) {
            (false, _) => draft.report_write(Ok(())),
            (true, Some(failure)) => draft.report_write(Err(failure)),
            (true, None) => {}
        }
        return Ok(false);
    };
    draft.report_write(Err(failure.unwrap_or_else(|| Service::ScaleSets.pending(write.method()))));
    Ok(draft.send(write, why))
}

fn has_failed(set: &ScaleSet) -> bool {
    *state_of(set) == ProvisioningState::Failed
}

fn create(draft: &mut Draft<'_>, goal: &Goal<'_>, survey: &Survey) -> Result<(Write, String), Halt> {
    let tags = applied::tags(draft, goal, &Tags::default());
    let identity = applied::identity(draft, goal, &Identity::default())?;
    let desired = goal.bounds.desired;
    let mut spec = whole(goal, survey, tags, ForeignParts::find(draft, goal, None))?;
    spec.sku.get_or_insert_default().capacity = u32::try_from(desired).ok();
    let write = Write::put_scale_set(&goal.place.set, &spec, &identity).if_absent();
    Ok((write, format!("create the scale set with a capacity of {desired}")))
}

fn update(
    draft: &mut Draft<'_>,
    goal: &Goal<'_>,
    survey: &Survey,
    set: &ScaleSet,
    spare: Option<u32>,
) -> Result<Option<(Write, String)>, Halt> {
    let foreign = ForeignParts::find(draft, goal, set.spec.properties.virtual_machine_profile.as_ref());
    let actual_capacity = set.spec.sku.as_ref().and_then(|sku| sku.capacity);
    let actual_tags = set.spec.tags.clone().unwrap_or_default();
    let mut tags = applied::tags(draft, goal, &actual_tags);
    let identity = applied::identity(draft, goal, &set.identity)?;
    let identity_change = set.identity.change_to(&identity);
    let azure = &draft.snapshot.azure;
    let going = survey.members.values().find(|member| is_being_deleted(azure, member));
    let cutback = cutback(goal, survey, set);
    let makes_no_vm =
        cutback.as_ref().is_some_and(|(to, _)| usize::try_from(*to) == Ok(survey.members.len()));
    let spare = spare.filter(|spare| actual_capacity < Some(*spare) && going.is_none());
    let spare = spare.map(|spare| (spare, format!("raise the capacity to {spare} to free an old model")));
    let growth = cutback.or_else(|| growth(goal, azure, survey, set)).or(spare);

    let mut reasons = model_changes(goal, set)?;
    let hash = actual_tags.get(CUSTOM_DATA_TAG).or(draft.pool.metadata.annotation(CUSTOM_DATA_ANNOTATION));
    let has_old_data = hash != Some(&goal.custom_data_hash());
    let restates = !reasons.is_empty() || has_old_data && growth.is_some() && !makes_no_vm;
    // Join tokens rotate often. They matter only to the next machine, which an autoscaler can add at any time.
    let refreshes = has_old_data && (restates || goal.is_autoscaled);
    let (capacity, growth) = growth.unzip();
    reasons.extend(growth);
    reasons.extend(refreshes.then(|| "refresh the bootstrap data".to_owned()));
    reasons.extend((tags != actual_tags).then(|| "update the tags".to_owned()));
    reasons.extend(identity_change.as_ref().map(|_| "update the identities".to_owned()));
    if reasons.is_empty() {
        return Ok(None);
    }
    // Any write has Azure fill the capacity that it failed to, on top of the VMs that are going.
    if has_failed(set)
        && let Some(going) = going
    {
        let why = format!("waiting for Azure to delete the VM {} of the failed scale set", going.id.name());
        draft.note(Err(Halt::waiting("WaitingForDeletion", why)));
        return Ok(None);
    }

    let write = if restates {
        let mut spec = whole(goal, survey, tags, foreign)?;
        // Azure may refuse a sku that has none. `If-Match` keeps this from undoing an autoscaler's change.
        spec.sku.get_or_insert_default().capacity = capacity.or(actual_capacity);
        Write::put_scale_set(&goal.place.set, &spec, &identity)
    } else {
        let sku = capacity.map(|capacity| ScaleSetSku { capacity: Some(capacity), ..ScaleSetSku::default() });
        let mut change = ScaleSetSpec { sku, ..ScaleSetSpec::default() };
        if refreshes {
            tags.insert(CUSTOM_DATA_TAG, goal.custom_data_hash());
            let os_profile =
                Some(OsProfile { custom_data: Some(goal.custom_data.clone()), ..OsProfile::default() });
            change.properties.virtual_machine_profile =
                Some(VmProfile { os_profile, ..VmProfile::default() });
        }
        change.tags = (tags != actual_tags).then(|| checked(tags)).transpose()?;
        Write::update_scale_set(&goal.place.set, &change, identity_change.as_ref())
    };
    Ok(Some((write.if_match(set.etag.as_deref()), reasons.join(", "))))
}

fn model_changes(goal: &Goal<'_>, set: &ScaleSet) -> Result<Vec<String>, Halt> {
    let (actual, wanted) = (Build::of(set), goal.build());
    let mut changes = Vec::new();
    if let Some(image) = wanted.image.filter(|image| actual.image.as_ref() != Some(image)) {
        changes.push(format!("change the image to {image}"));
    }
    if actual.size != wanted.size {
        changes.push(format!("change the size to {}", goal.spec.template.vm_size));
    }
    let zones = set.spec.zones.as_deref().unwrap_or_default();
    if let Some(zone) = zones.iter().find(|zone| !goal.zones.is_empty() && !goal.zones.contains(zone)) {
        return Err(Halt::invalid(format!(
            "Azure cannot take zone {zone} from a scale set; put it back in the MachinePool's failureDomains"
        )));
    }
    changes.extend(
        goal.zones.iter().filter(|zone| !zones.contains(zone)).map(|zone| format!("add zone {zone}")),
    );
    Ok(changes)
}

/// Gives up the VMs that Azure failed to make and that are no longer wanted.
///
/// The capacity never goes below the VMs that exist, since Azure would pick some and drain none.
fn cutback(goal: &Goal<'_>, survey: &Survey, set: &ScaleSet) -> Option<(u32, String)> {
    if goal.is_autoscaled || !has_failed(set) {
        return None;
    }
    let capacity = set.spec.sku.as_ref()?.capacity?;
    let enough =
        u32::try_from(goal.bounds.size_with(goal.outdated(survey)).max(survey.members.len())).ok()?;
    (enough < capacity).then(|| (enough, format!("lower the unfilled capacity from {capacity} to {enough}")))
}

fn growth(goal: &Goal<'_>, azure: &ScaleSetCache, survey: &Survey, set: &ScaleSet) -> Option<(u32, String)> {
    if goal.is_autoscaled {
        return None;
    }
    let capacity = set.spec.sku.as_ref()?.capacity?;
    let outdated = goal.outdated(survey);
    // A VM that is being deleted counts until it is gone, whether or not the capacity still includes it.
    let present = survey.members.len().max(usize::try_from(capacity).ok()?);
    let size = goal.bounds.size_with(outdated);
    let more = size.checked_sub(present)?;
    // Azure may have taken these off the capacity since it was read, and would then make that many more.
    let going = survey.members.values().filter(|member| is_being_deleted(azure, member)).count();
    let room = size.checked_sub(going)?.checked_sub(usize::try_from(capacity).ok()?)?;
    let more = more.min(room);
    if more == 0 {
        let lacks_vms = has_failed(set) && survey.members.len() < present;
        return lacks_vms.then(|| (capacity, format!("ask again for the capacity of {capacity}")));
    }
    let raised = capacity.checked_add(u32::try_from(more).ok()?)?;
    let why = match outdated {
        0 => format!("for {} replicas", goal.bounds.desired),
        _ => format!("with {outdated} left to replace"),
    };
    Some((raised, format!("raise the capacity from {capacity} to {raised} {why}")))
}

/// The survey can be older than the request to delete it.
fn is_being_deleted(azure: &ScaleSetCache, member: &Member) -> bool {
    let attempt = azure.attempts.get(&member.id);
    member.state == ProvisioningState::Deleting
        || attempt.is_some_and(|it| it.method == Method::Delete && !matches!(it.outcome, Outcome::Failed(_)))
}

/// The whole model, with the tags that go with one.
fn whole(
    goal: &Goal<'_>,
    survey: &Survey,
    mut tags: Tags,
    foreign: ForeignParts,
) -> Result<ScaleSetSpec, Halt> {
    let size = validate::size(goal, survey.sizes.as_ref()?)?;
    // A tag of the user's wins over these, or the next reconcile would change it back.
    let owner = format!("{OWNER_TAG}{}", goal.place.cluster.name());
    for (name, value) in [("Name", goal.place.set.name()), (ROLE_TAG, "node"), (&owner, OWNED)] {
        if tags.get(name).is_none() {
            tags.insert(name, value);
        }
    }
    tags.insert(CUSTOM_DATA_TAG, goal.custom_data_hash());
    let mut spec = model::build(goal, size, survey.set.is_none())?;
    foreign.add_to(spec.properties.virtual_machine_profile.get_or_insert_default());
    Ok(ScaleSetSpec { tags: Some(checked(tags)?), ..spec })
}

fn checked(tags: Tags) -> Result<Tags, Halt> {
    tags.validate().map(|()| tags).map_err(|error| Halt::invalid(format!("{error}; change additionalTags")))
}

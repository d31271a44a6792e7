//! What is known of one scale set, as planners see it.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use refit_azure::model::{ProvisioningState, RoleGrant, ScaleSet, Sku, VirtualMachine};
use refit_azure::{Method, Operation, ResourceId};
use refit_runtime::{Cached, Unknown};

use super::Target;
use crate::scale_sets::halt::Halt;
use crate::scale_sets::image::ImageKey;
use crate::scale_sets::names::{LINUX_BOOTSTRAP_EXTENSION, WINDOWS_BOOTSTRAP_EXTENSION};
use crate::scale_sets::view::Child;

/// Nothing is decided on a survey that began longer ago than this.
pub const MAX_AGE: SignedDuration = SignedDuration::from_secs(90);

#[derive(Clone, Debug)]
pub struct ScaleSetCache {
    /// What is being read, and as whom. `None` while nothing is.
    pub target: Option<Arc<Target>>,
    /// It began after Refit's last write to the scale set, and after every ending in `attempts`.
    pub survey: Result<Arc<Survey>, Unknown>,
    pub surveyed_at: Timestamp,
    /// The last write to each resource.
    pub attempts: Arc<BTreeMap<ResourceId, Attempt>>,
    /// The stored operations that `attempts` answers for, even if a poll has changed their link or their VM has gone.
    pub considered: Arc<[Operation]>,
}

/// One whole reading.
#[derive(Clone, Debug, PartialEq)]
pub struct Survey {
    /// `None` if Azure says that it does not exist.
    pub set: Option<ScaleSet>,
    /// By [`slug`].
    pub members: BTreeMap<String, Member>,
    /// What Kubernetes names and the listing lacks. Pages can shift under a reader, so each was asked for by ID.
    pub missing: BTreeMap<ResourceId, Missing>,
    /// The rest can fail without the whole failing.
    pub sizes: Result<Arc<Vec<Sku>>, Unknown>,
    pub role: Option<Lookup<RoleGrant>>,
    pub client_id: Option<Lookup<String>>,
}

/// What was asked for, and the answer: `None` if it does not exist.
pub type Lookup<T> = (ResourceId, Result<Option<T>, Unknown>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    Gone,
    /// It is something else's, and must never be deleted.
    Stranger,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub id: ResourceId,
    pub state: ProvisioningState,
    pub bootstrap: Option<ProvisioningState>,
    pub build: Build,
    /// Azure's word, which any change to the model makes false. Only Uniform scale sets give it.
    pub has_latest_model: Option<bool>,
}

/// The part of a model that only a new machine can take on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Build {
    pub image: Option<ImageKey>,
    /// In lower case.
    pub size: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attempt {
    pub method: Method,
    pub why: String,
    pub operation: Option<Operation>,
    pub outcome: Outcome,
    /// The same write is not sent again before this, whatever became of it.
    pub repeat_at: Timestamp,
    pub repeats: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Running,
    Succeeded,
    Failed(String),
}

impl Default for ScaleSetCache {
    fn default() -> Self {
        Self {
            target: None,
            survey: Err(Unknown::NotYet),
            surveyed_at: Timestamp::UNIX_EPOCH,
            attempts: Arc::default(),
            considered: Arc::default(),
        }
    }
}

impl ScaleSetCache {
    pub fn fresh(&self, now: Timestamp) -> Result<&Survey, Halt> {
        let survey = self.survey.as_deref()?;
        if now.duration_since(self.surveyed_at) <= MAX_AGE {
            return Ok(survey);
        }
        let limit = MAX_AGE.as_secs();
        let why = format!("Azure answers so slowly that the reading of the scale set is over {limit} s old");
        Err(Halt::from(&Unknown::Failed(why)))
    }

    /// The operation that is not known to be over: Refit's own, or else the one that a status holds.
    pub fn running(&self, resource: &ResourceId, stored: Option<Operation>) -> Option<Operation> {
        match self.attempts.get(resource) {
            Some(attempt) if attempt.outcome == Outcome::Running => attempt.operation.clone(),
            Some(attempt) if attempt.operation == stored => None,
            _ => stored.filter(|stored| !self.considered.contains(stored)),
        }
    }

    pub fn failure(&self, resource: &ResourceId) -> Option<(Method, &str)> {
        match self.attempts.get(resource)? {
            Attempt { method, outcome: Outcome::Failed(error), .. } => Some((*method, error)),
            _ => None,
        }
    }

    /// When a write for this reason may go, if not yet.
    pub fn not_before(&self, resource: &ResourceId, why: &str, now: Timestamp) -> Option<Timestamp> {
        let last = self.attempts.get(resource).filter(|attempt| attempt.why == why)?;
        Some(last.repeat_at).filter(|at| *at > now)
    }
}

impl Survey {
    /// A child's name outranks its provider ID, because only the name cannot be edited.
    pub fn member_for(&self, child: &Cached<Child>) -> Option<&Member> {
        let by_name = || self.members.get(child.name().strip_prefix(child.pool()?)?.strip_prefix('-')?);
        by_name().or_else(|| self.member(child.resource.as_ref()?))
    }

    pub fn member(&self, id: &ResourceId) -> Option<&Member> {
        self.members.get(&slug(id)).filter(|member| member.id == *id)
    }

    /// `None` if it has a member, or if its VM has not been asked for yet.
    pub fn missing_for(&self, child: &Cached<Child>) -> Option<Missing> {
        match (self.member_for(child), &child.resource) {
            (Some(_), _) => None,
            (None, Some(id)) => self.missing.get(id).copied(),
            (None, None) => Some(Missing::Stranger),
        }
    }

    /// Whether Azure is in the middle of something.
    pub fn is_changing(&self) -> bool {
        self.set.as_ref().is_some_and(|set| !state_of(set).is_terminal())
            || self.members.values().any(|member| !member.state.is_terminal())
    }
}

pub fn answer<'a, T>(lookup: Option<&'a Lookup<T>>, id: &ResourceId) -> Result<Option<&'a T>, Halt> {
    let (_, answer) = lookup.filter(|(asked, _)| asked == id).ok_or(Halt::NotRead)?;
    Ok(answer.as_ref()?.as_ref())
}

/// What follows the pool's name in the name of a member's child.
pub fn slug(member: &ResourceId) -> String {
    member.name().to_lowercase().replace('_', "-")
}

pub fn state_of(set: &ScaleSet) -> &ProvisioningState {
    set.spec.properties.provisioning_state.as_ref().unwrap_or(&ProvisioningState::Creating)
}

impl Member {
    pub fn new(id: ResourceId, vm: &VirtualMachine) -> Self {
        let names = [LINUX_BOOTSTRAP_EXTENSION, WINDOWS_BOOTSTRAP_EXTENSION];
        let extension =
            vm.extensions.iter().find(|it| names.iter().any(|name| it.id.name().eq_ignore_ascii_case(name)));
        Self {
            id,
            state: vm.properties.provisioning_state.clone().unwrap_or(ProvisioningState::Creating),
            bootstrap: extension.and_then(|extension| extension.properties.provisioning_state.clone()),
            build: Build::new(
                vm.properties.storage_profile.image_reference.as_ref().and_then(ImageKey::of),
                vm.size(),
            ),
            has_latest_model: vm.properties.latest_model_applied,
        }
    }
}

impl Build {
    pub fn new(image: Option<ImageKey>, size: Option<&str>) -> Self {
        Self { image, size: size.map(str::to_lowercase) }
    }

    pub fn of(set: &ScaleSet) -> Self {
        let storage =
            set.spec.properties.virtual_machine_profile.as_ref().and_then(|it| it.storage_profile.as_ref());
        let image = storage.and_then(|storage| ImageKey::of(storage.image_reference.as_ref()?));
        Self::new(image, set.spec.sku.as_ref().and_then(|sku| sku.name.as_deref()))
    }

    /// What Azure did not say is no reason to replace a machine.
    pub fn differs_from(&self, other: &Self) -> bool {
        fn differ<T: PartialEq>(pair: Option<(&T, &T)>) -> bool {
            pair.is_some_and(|(one, other)| one != other)
        }
        differ(self.image.as_ref().zip(other.image.as_ref()))
            || differ(self.size.as_ref().zip(other.size.as_ref()))
    }
}

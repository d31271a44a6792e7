//! Works out a class's status. A step that cannot read what it needs leaves its part as it was.

use std::time::Duration;

use jiff::Timestamp;
use refit_azure::Reason;
use semver::Version;

use super::conditions::{Conditions, IMAGES, LOCAL_DNS, SUBNETS, VALIDATION, VERSION};
use super::facts::{Answer, Facts, Question};
use super::images::{self, Definition};
use super::subnet;
use super::window::Window;
use crate::agenda::{Agenda, Miss, later};
use crate::kinds::{ClassStatus, Image, NodeClass};
use crate::settings::ClassSettings;

pub const LONGEST_RETRY: Duration = Duration::from_mins(1);

// How long each answer is trusted.
const VERSION_AGE: Duration = Duration::from_mins(15);
const IMAGE_AGE: Duration = Duration::from_hours(3 * 24);
const NO_IMAGE_AGE: Duration = Duration::from_mins(5);
const SUBNET_AGE: Duration = Duration::from_mins(3);
const ENCRYPTION_SET_AGE: Duration = Duration::from_hours(1);

/// All that a status depends on besides its class.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub settings: &'a ClassSettings,
    pub facts: &'a Facts,
    pub window: &'a Window,
}

/// `None` while an answer is on its way, so that one patch says it all.
pub fn status(
    class: &NodeClass,
    around: Surroundings<'_>,
    agenda: &mut Agenda<Question>,
) -> Option<ClassStatus> {
    let conditions = Conditions::of(class, agenda.now);
    let mut steps = Steps { class, around, agenda, status: class.status.clone(), conditions };
    steps.version();
    steps.images();
    steps.subnet();
    steps.validation();
    steps.local_dns();
    let Steps { agenda, status, conditions, .. } = steps;
    (!agenda.pending).then(|| ClassStatus { conditions: conditions.finish(), ..status })
}

struct Steps<'a> {
    class: &'a NodeClass,
    around: Surroundings<'a>,
    agenda: &'a mut Agenda<Question>,
    status: ClassStatus,
    conditions: Conditions,
}

impl<'a> Steps<'a> {
    fn consult(&mut self, question: Question, max_age: Duration) -> Result<&'a Answer, Miss> {
        let reading = self.around.facts.get(&question);
        self.agenda.consult(question, reading, max_age)
    }

    fn version(&mut self) {
        let server = match self.consult(Question::ServerVersion, VERSION_AGE) {
            Ok(Answer::Version(version)) => version,
            Ok(_) => return,
            Err(miss) => return self.agenda.missed("the API server's version", miss),
        };
        let stored = self.status.kubernetes_version.as_ref();
        if let Some(stored) = stored.filter(|stored| !stored.is_empty() && self.conditions.is_true(VERSION)) {
            let (Ok(new), Ok(old)) = (Version::parse(server), Version::parse(stored)) else {
                let text = format!("cannot compare the Kubernetes versions {server:?} and {stored:?}");
                return self.agenda.problem("VersionInvalid", text);
            };
            if new.cmp_precedence(&old).is_lt() {
                return self.conditions.succeed(VERSION);
            } else if new.cmp_precedence(&old).is_gt() {
                self.conditions.fail(
                    IMAGES,
                    "KubernetesUpgrade",
                    format!("Kubernetes {new} needs the latest images"),
                );
            }
        }
        self.status.kubernetes_version = Some(server.clone());
        self.conditions.succeed(VERSION);
    }

    fn images(&mut self) {
        if self.class.spec.fips && self.around.settings.shared_galleries.is_none() {
            self.status.images = None;
            let message = "only AKS's shared galleries have FIPS images, and USE_SIG is not true";
            return self.conditions.fail(IMAGES, "SIGRequiredForFIPS", message);
        }
        let (window, now) = (self.around.window, self.agenda.now);
        match window {
            Window::Between(start, _) if now <= *start => {
                self.agenda.wake_by(later(*start, Duration::from_millis(1)))
            }
            Window::Unknown(problem) => {
                self.agenda.problem(
                    "MaintenanceWindowInvalid",
                    format!("the maintenance window counts as closed: {problem}"),
                );
            }
            _ => {}
        }
        let Some(mut images) = self.latest_images() else { return };
        if self.conditions.is_true(IMAGES) && !window.is_open(now) {
            images = images::keep_versions(images, self.status.images.as_deref().unwrap_or_default());
        }
        self.status.images = Some(images).filter(|images| !images.is_empty());
        match self.status.images {
            Some(_) => self.conditions.succeed(IMAGES),
            None => self.conditions.fail(
                IMAGES,
                "ImagesNotFound",
                "the gallery has no image that suits this class",
            ),
        }
    }

    /// `None` unless every definition is known, since a shorter list would drift the nodes of the others.
    fn latest_images(&mut self) -> Option<Vec<Image>> {
        let kubernetes = self.status.kubernetes_version.clone()?;
        self.conditions.verdict(VERSION).filter(|&is_current| is_current)?;
        let (mut images, mut first_miss) = (Vec::new(), None);
        for definition in images::definitions(&self.class.spec, &kubernetes) {
            match self.latest_version(definition, kubernetes.clone()) {
                Ok(version) => {
                    let shared_galleries = self.around.settings.shared_galleries.as_deref();
                    images.extend(version.map(|version| definition.image(version, shared_galleries)));
                }
                Err(miss) => first_miss = first_miss.or(Some((definition, miss))),
            }
        }
        let Some((definition, miss)) = first_miss else { return Some(images) };
        self.agenda.missed(&format!("the versions of the image {}", definition.name), miss);
        None
    }

    fn latest_version(
        &mut self,
        definition: Definition,
        kubernetes: String,
    ) -> Result<Option<&'a str>, Miss> {
        let question = match self.around.settings.shared_galleries {
            Some(_) => Question::SharedImages { kubernetes },
            None => Question::CommunityImage { definition, kubernetes },
        };
        let latest = |answer: &'a Answer| match answer {
            Answer::Version(version) => Some(version.as_str()),
            Answer::Images(listing) => images::latest_in_shared(listing, definition),
            _ => None,
        };
        // A window may be shorter than an answer's life, so it starts with a fresh one.
        let opened = match self.around.window {
            window @ Window::Between(start, _) if window.is_open(self.agenda.now) => *start,
            _ => Timestamp::MIN,
        };
        let reading = self.around.facts.get(&question).filter(|reading| reading.at > opened);
        let found = reading.and_then(|reading| latest(reading.value.as_ref().ok()?));
        self.agenda
            .consult(question, reading, if found.is_some() { IMAGE_AGE } else { NO_IMAGE_AGE })
            .map(latest)
    }

    fn subnet(&mut self) {
        let id = match subnet::choose(self.around.settings, self.class.spec.subnet.as_deref()) {
            Ok(id) => id,
            Err(problem) => return self.conditions.fail(SUBNETS, "SubnetIDInvalid", problem),
        };
        match self.consult(Question::Subnet(id), SUBNET_AGE) {
            Ok(_) => self.conditions.succeed(SUBNETS),
            Err(Miss::Failed(failure)) if failure.reason == Reason::NotFound => {
                self.conditions.fail(SUBNETS, "SubnetNotFound", failure.text);
            }
            // With no earlier verdict to keep, the class cannot be Ready anyway.
            Err(Miss::Failed(failure)) if self.conditions.verdict(SUBNETS).is_none() => {
                self.conditions.fail(SUBNETS, "SubnetUnknownError", failure.text);
            }
            Err(miss) => self.agenda.missed("the subnet", miss),
        }
    }

    fn validation(&mut self) {
        let Some(id) = &self.around.settings.encryption_set else {
            return self.conditions.succeed(VALIDATION);
        };
        match self.consult(Question::EncryptionSet(id.clone()), ENCRYPTION_SET_AGE) {
            Ok(_) => self.conditions.succeed(VALIDATION),
            Err(Miss::Failed(failure)) if failure.reason == Reason::Denied => {
                let message = format!("give the controller's identity the Reader role on {id}");
                self.conditions.fail(VALIDATION, "DiskEncryptionSetRBACMissing", message);
            }
            Err(miss) => self.agenda.missed("the disk encryption set", miss),
        }
    }

    fn local_dns(&mut self) {
        let was_enabled = self.status.local_dns_state.as_deref() == Some("Enabled");
        let enabled = match self.class.spec.local_dns_mode.as_str() {
            "Required" => true,
            "Preferred" if !was_enabled && self.conditions.verdict(VERSION) != Some(true) => {
                let message = "the Kubernetes version is not known";
                return self.conditions.fail(LOCAL_DNS, "CheckingClusterRequirementsFailed", message);
            }
            // Karpenter turns it on only from Kubernetes 1.99, which is its way of saying "not yet".
            "Preferred" => was_enabled,
            _ => false,
        };
        // Older schemas drop the field, and writing it again would never end.
        let was_dropped =
            self.status.local_dns_state.is_none() && self.conditions.verdict(LOCAL_DNS) == Some(true);
        if enabled || !was_dropped {
            self.status.local_dns_state = Some(if enabled { "Enabled" } else { "Disabled" }.to_owned());
        }
        self.conditions.succeed(LOCAL_DNS);
    }
}

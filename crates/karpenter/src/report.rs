//! One look at the classes and claims, with the controllers' own reasoning and no write.

use std::collections::hash_map::Entry;
use std::time::Duration;

use futures::future::join_all;
use refit_api::conditions::{READY, ready};
use refit_runtime::{Cached, Table, clock, describe};
use serde::Serialize;

use crate::agenda::{Agenda, Reading};
use crate::claim::arm::{self, Scopes};
use crate::claim::instance::label;
use crate::claim::inventory::{Audit, Inventory, Notes};
use crate::claim::{Subject, Update, disagreement};
use crate::class::facts::{Facts, Sources};
use crate::class::images::short_name;
use crate::class::window::{self, Schedule, Window};
use crate::class::{self, Snapshot, Surroundings};
use crate::control::gallery::{Galleries, Releases};
use crate::control::plan::Hold;
use crate::control::state::{Outlook, State};
use crate::control::{self, hold};
use crate::kinds::{self, NodeClaim, NodeClass};
use crate::{Mode, Settings};

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub classes: Vec<ClassReport>,
    pub claims: usize,
    /// Whether every claim was compared with its goal, which takes the settings and whole listings.
    pub compared: bool,
    pub differing_claims: Vec<ClaimReport>,
    /// What concerns no single object, such as a listing that failed.
    pub warnings: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClassReport {
    pub name: String,
    pub ready: String,
    pub kubernetes_version: Option<String>,
    pub claims: usize,
    /// Each as `definition/version`.
    pub images: Vec<String>,
    /// The version that it will have next, if one is known.
    pub next_image: Option<String>,
    pub next_image_when: Option<String>,
    /// How its present version stands, if Refit chooses its images.
    pub image_note: Option<String>,
    /// Conditions that do not hold, and where the class differs from what Refit would write.
    pub problems: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct ClaimReport {
    pub name: String,
    pub differences: Vec<String>,
}

/// Karpenter's objects, as they were listed.
pub struct Kinds {
    cluster: kube::Client,
    classes: Table<NodeClass>,
    claims: Table<NodeClaim>,
}

impl Kinds {
    /// `None` if the cluster does not serve Karpenter's Azure kinds.
    pub async fn list(cluster: &kube::Client) -> Result<Option<Self>, kube::Error> {
        let (classes, claims) = (kinds::classes(cluster), kinds::claims(cluster));
        match tokio::try_join!(classes.list(), claims.list()) {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            both => both.map(|(classes, claims)| Some(Self { cluster: cluster.clone(), classes, claims })),
        }
    }

    pub async fn report(self, comparison: Option<(&refit_azure::Client, &Settings)>) -> Report {
        let Self { ref cluster, classes, claims } = self;
        let unreadable = classes.unreadable().iter().chain(claims.unreadable());
        let mut report = Report {
            classes: classes.iter().map(|class| ClassReport::of(class, &classes, &claims)).collect(),
            claims: claims.iter().filter(|claim| claim.class.is_some()).count(),
            warnings: unreadable.map(|(key, cause)| format!("{key} cannot be read: {cause}")).collect(),
            ..Report::default()
        };
        if let Some((azure, settings)) = comparison {
            report.compare_claims(azure, settings, &claims, &classes).await;
            let mode = settings.options.mode;
            if let Some(settings) = &settings.classes {
                report.compare_classes(&Sources { cluster, azure, settings }, mode, &claims, &classes).await;
            }
        }
        report
    }
}

impl Report {
    async fn compare_claims(
        &mut self,
        azure: &refit_azure::Client,
        settings: &Settings,
        claims: &Table<NodeClaim>,
        classes: &Table<NodeClass>,
    ) {
        let audit = arm::audit(azure, settings, Scopes::of(claims.iter().map(|claim| &claim.view))).await;
        for claim in claims.iter() {
            let differences = match Subject::of(settings, claim, classes) {
                Ok(subject) => {
                    subject.map(|subject| differences(claim, &subject, &audit)).unwrap_or_default()
                }
                Err(problem) => vec![problem],
            };
            if !differences.is_empty() {
                self.differing_claims.push(ClaimReport { name: claim.name().to_owned(), differences });
            }
        }
        self.compared = audit.failures.is_empty();
        self.warnings.extend(audit.failures.into_iter().chain(disagreement(settings, claims, classes)));
    }

    async fn compare_classes(
        &mut self,
        sources: &Sources<'_>,
        mode: Mode,
        claims: &Table<NodeClaim>,
        classes: &Table<NodeClass>,
    ) {
        let schedules = match &sources.settings.window_namespace {
            Some(namespace) => window::index(sources.cluster, Some(namespace)).list().await,
            None => Ok(Table::default()),
        };
        let window_by = |read: fn(&Table<Schedule>) -> Window| {
            schedules.as_ref().map_or_else(|error| Window::Unknown(describe(error)), read)
        };
        let (shared_window, users_window) = (window_by(Window::of), window_by(hold::users_window));
        let hold = schedules.as_ref().map_or(Hold::Open, |schedules| Hold::of(mode, schedules));
        let mut galleries = Galleries::new();
        // With time standing still no answer expires and no failure is retried, so the questions end.
        let (now, mut facts) = (clock::now(), Facts::default());
        for (class, report) in classes.iter().zip(&mut self.classes) {
            let is_opted_in = control::is_opted_in(class, classes);
            if let Some(image) = class.status.images.iter().flatten().next().filter(|_| !is_opted_in) {
                if let Entry::Vacant(entry) = galleries.entry(image.definition().to_owned()) {
                    let releases = Releases::read(sources.azure, sources.settings, entry.key()).await;
                    entry.insert(Reading::after(None, releases, now));
                }
                let (galleries, users_window, max_age) = (&galleries, &users_window, Duration::MAX);
                let snapshot = control::plan::Snapshot {
                    class,
                    classes,
                    claims,
                    nodes: None,
                    galleries,
                    max_age,
                    hold,
                    users_window,
                };
                report.foresee(control::plan::outlook(&snapshot, &mut Agenda::new(now, max_age)));
            }
            let window = if is_opted_in { &Window::CLOSED } else { &shared_window };
            loop {
                let around = Surroundings { settings: sources.settings, facts: &facts, window };
                let (_, mut agenda) =
                    class::plan(&Snapshot { mode: Mode::Beside, class, claims, around }, now);
                if agenda.questions.is_empty() {
                    report.problems.extend(agenda.findings.into_iter().map(|finding| finding.text));
                    break;
                }
                agenda.questions.dedup();
                let answers =
                    join_all(agenda.questions.iter().map(|question| sources.answer(question))).await;
                for (question, answer) in agenda.questions.into_iter().zip(answers) {
                    facts.record(question, answer, now);
                }
            }
        }
    }
}

impl ClassReport {
    fn of(class: &Cached<NodeClass>, classes: &Table<NodeClass>, claims: &Table<NodeClaim>) -> Self {
        let status = &class.status;
        let failed = status.conditions.iter().filter(|it| it.type_ != READY && it.status == "False");
        let mut problems: Vec<_> = failed.map(|it| format!("{}: {}", it.reason, it.message)).collect();
        problems.extend(class.deleting.then(|| "it is being deleted".to_owned()));
        let (is_opted_in, state) = (control::is_opted_in(class, classes), State::of(class));
        if is_opted_in && state.is_none() {
            problems.push(
                "no Refit has taken charge of its images yet, so Karpenter still chooses them".to_owned(),
            );
        }
        let mut report = Self {
            name: class.name().to_owned(),
            ready: ready(&status.conditions).map_or("Unknown", |ready| &ready.status).to_owned(),
            kubernetes_version: status.kubernetes_version.clone(),
            claims: claims.group(class.name()).count(),
            images: status.images.iter().flatten().map(short_name).collect(),
            problems,
            ..Self::default()
        };
        report.foresee(state.filter(|_| is_opted_in).map(|state| state.outlook));
        report
    }

    fn foresee(&mut self, outlook: Option<Outlook>) {
        let Outlook { next, when, note } = outlook.unwrap_or_default();
        let unless_empty = |text: String| (!text.is_empty()).then_some(text);
        (self.next_image, self.next_image_when, self.image_note) =
            (next, unless_empty(when), unless_empty(note));
    }
}

fn differences(claim: &NodeClaim, Subject { goal, instance }: &Subject, audit: &Audit) -> Vec<String> {
    let inventory = Inventory { audit, notes: &Notes::default() };
    let resources = std::iter::once(&instance.main).chain(&instance.parts);
    let updates = resources.filter_map(|id| Update::towards(goal, id, inventory.state(id)?));
    let mut found: Vec<_> = updates.map(|update| update.difference()).collect();
    if audit.failures.is_empty() && inventory.state(&instance.main).is_none() {
        found.push(format!("{} does not exist", label(&instance.main)));
    }
    if claim.update_hash.as_ref() != Some(&goal.hash) {
        found.push(format!(
            "hash is {}, not {}",
            claim.update_hash.as_deref().unwrap_or("missing"),
            goal.hash
        ));
    }
    found
}

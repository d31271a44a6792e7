//! One look at the classes and claims, with the controllers' own reasoning and no write.

use futures::future::join_all;
use refit_api::conditions::{READY, ready};
use refit_runtime::{Cached, Table, clock, describe};
use serde::Serialize;

use crate::claim::arm::{self, Scopes};
use crate::claim::instance::label;
use crate::claim::inventory::{Audit, Inventory, Notes};
use crate::claim::{Subject, Update, disagreement};
use crate::class::facts::{Facts, Sources};
use crate::class::images::short_name;
use crate::class::window::{self, Window};
use crate::class::{self, Snapshot, Surroundings};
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
    /// Conditions that do not hold, and where the class differs from what Refit would write.
    pub problems: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct ClaimReport {
    pub name: String,
    pub differences: Vec<String>,
}

impl Report {
    /// `None` if the cluster does not serve Karpenter's Azure kinds.
    pub async fn gather(
        cluster: &kube::Client,
        comparison: Option<(&refit_azure::Client, &Settings)>,
    ) -> Result<Option<Self>, kube::Error> {
        let (classes, claims) = (kinds::classes(cluster), kinds::claims(cluster));
        let (classes, claims) = match tokio::try_join!(classes.list(), claims.list()) {
            Err(kube::Error::Api(status)) if status.code == 404 => return Ok(None),
            both => both?,
        };
        let unreadable = classes.unreadable().iter().chain(claims.unreadable());
        let mut report = Self {
            classes: classes.iter().map(|class| ClassReport::of(class, &claims)).collect(),
            claims: claims.iter().filter(|claim| claim.class.is_some()).count(),
            warnings: unreadable.map(|(key, cause)| format!("{key} cannot be read: {cause}")).collect(),
            ..Self::default()
        };
        if let Some((azure, settings)) = comparison {
            report.compare_claims(azure, settings, &claims, &classes).await;
            if let Some(settings) = &settings.classes {
                report.compare_classes(&Sources { cluster, azure, settings }, &claims, &classes).await;
            }
        }
        Ok(Some(report))
    }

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
        claims: &Table<NodeClaim>,
        classes: &Table<NodeClass>,
    ) {
        let window = match &sources.settings.window_namespace {
            Some(namespace) => match window::index(sources.cluster, namespace).list().await {
                Ok(schedules) => Window::of(&schedules),
                Err(error) => Window::Unknown(describe(&error)),
            },
            None => Window::Always,
        };
        // With time standing still no answer expires and no failure is retried, so the questions end.
        let (now, mut facts) = (clock::now(), Facts::default());
        for (class, report) in classes.iter().zip(&mut self.classes) {
            loop {
                let around = Surroundings { settings: sources.settings, facts: &facts, window: &window };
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
    fn of(class: &Cached<NodeClass>, claims: &Table<NodeClaim>) -> Self {
        let status = &class.status;
        let failed = status.conditions.iter().filter(|it| it.type_ != READY && it.status == "False");
        let mut problems: Vec<_> = failed.map(|it| format!("{}: {}", it.reason, it.message)).collect();
        problems.extend(class.deleting.then(|| "it is being deleted".to_owned()));
        Self {
            name: class.name().to_owned(),
            ready: ready(&status.conditions).map_or("Unknown", |ready| &ready.status).to_owned(),
            kubernetes_version: status.kubernetes_version.clone(),
            claims: claims.group(class.name()).count(),
            images: status.images.iter().flatten().map(short_name).collect(),
            problems,
        }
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
        let waiting = if goal.complete { "" } else { "; tags wait until the node registers" };
        found.push(format!(
            "hash is {}, not {}{waiting}",
            claim.update_hash.as_deref().unwrap_or("missing"),
            goal.hash
        ));
    }
    found
}

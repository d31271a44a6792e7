//! Asks hosts what a plan needs of them: their checks, and the newest releases. It needs no CRD and no operator.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Namespace;
use kube::api::DeleteParams;
use kube::{Api, Client};
use refit_api::{Leg, NodeNote, Procedure};
use refit_protocol::{Channel, Outcome, Report, Step, Version};

use super::resolve::{self, Unresolved};
use super::{Answer, Delivery, Host, RunError, Runner, Task, on_leg, request};
use crate::observe::namespace;

/// One run of the checks. Its pods stay until [`HostCheck::clean_up`].
pub struct HostCheck {
    client: Client,
    runner: Runner,
    /// Whether the namespace is this run's alone.
    is_temporary: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Verdicts {
    pub blockers: Vec<NodeNote>,
    pub warnings: Vec<NodeNote>,
    pub checked: usize,
    /// How many hosts are fit.
    pub passed: usize,
    /// By release, as its kubeadm names them on a control plane.
    pub images: BTreeMap<String, Vec<String>>,
    /// What each host needs, of all that it was asked about.
    pub dues: BTreeMap<String, refit_protocol::Due>,
    /// Why a control plane will take kubeadm's slow way.
    pub slow_way: Option<NodeNote>,
}

/// A host, and what its first NodeUpdate will ask of it.
pub struct Candidate<'a> {
    pub host: Host,
    pub version: &'a Version,
    pub leg: &'a Leg,
}

impl HostCheck {
    /// Writes nothing yet. If Refit's namespace is missing, the run gets another: were it to make and
    /// delete that one, an upgrade that began meanwhile would go with it.
    pub async fn new(client: &Client, own_namespace: &str, delivery: Delivery) -> Result<Self, kube::Error> {
        let found = Api::<Namespace>::all(client.clone()).get_metadata_opt(own_namespace).await?;
        let mut runner = Runner::new(client, own_namespace, delivery);
        if found.is_none() {
            runner.namespace = format!("refit-check-{}", runner.id);
        }
        Ok(Self { client: client.clone(), runner, is_temporary: found.is_none() })
    }

    pub fn namespace(&self) -> &str {
        &self.runner.namespace
    }

    /// Each pod is like the one that would stage its node.
    pub async fn run(
        &self,
        candidates: &[Candidate<'_>],
        target: Option<&Version>,
        procedure: &Procedure,
        interrupted: impl Future<Output = ()>,
    ) -> Result<Verdicts, RunError> {
        self.create_namespace().await.map_err(RunError::Refused)?;
        let tasks = candidates.iter().map(|Candidate { host, version, leg }| {
            let own = target.and_then(|target| procedure.for_release(target, version));
            let own = own.as_ref().unwrap_or(procedure);
            let request =
                request(self.runner.id(), Step::Check, &host.name, host.role, &host.version, version, own);
            let pull_secrets = procedure.host.image_pull_secrets.clone();
            Task { request: on_leg(request, leg), attempt: 0, pull_secrets, owner: None }
        });
        let answers = self.runner.run(tasks, procedure.timeouts.step.into(), interrupted).await?;
        let version_of = |node: &str| candidates.iter().find(|it| it.host.name == node).map(|it| it.version);
        Ok(Verdicts::of(answers, version_of))
    }

    /// The newest release of each channel, as `host` finds it.
    pub async fn resolve(
        &self,
        host: &Host,
        channels: &[Channel],
        procedure: &Procedure,
        interrupted: impl Future<Output = ()>,
    ) -> Result<Result<Vec<Version>, Unresolved>, RunError> {
        self.create_namespace().await.map_err(RunError::Refused)?;
        let task = resolve::task(self.runner.id(), host, channels, procedure);
        let report =
            match self.runner.run([task], procedure.timeouts.step.into(), interrupted).await?.pop_first() {
                Some((_, Answer::Reported(report))) => report,
                Some((_, Answer::Missing(cause))) => Report::new(Outcome::Untouched, cause),
                None => Report::new(Outcome::Untouched, "it gave no answer"),
            };
        Ok(resolve::releases(&host.name, channels, report))
    }

    pub async fn clean_up(&self) -> Result<(), kube::Error> {
        self.runner.clean_up().await?;
        if self.is_temporary {
            match Api::<Namespace>::all(self.client.clone())
                .delete(self.namespace(), &DeleteParams::default())
                .await
            {
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                deleted => drop(deleted?),
            }
        }
        Ok(())
    }

    pub fn selector(&self) -> String {
        self.runner.selector()
    }

    async fn create_namespace(&self) -> Result<(), kube::Error> {
        if self.is_temporary { namespace::ensure(&self.client, self.namespace()).await } else { Ok(()) }
    }
}

impl Verdicts {
    /// A host that failed its checks may need more than it could say.
    pub fn unblocked_dues(&self) -> BTreeMap<String, refit_protocol::Due> {
        let mut dues = self.dues.clone();
        for note in &self.blockers {
            if dues.get(&note.node).is_some_and(refit_protocol::Due::is_nothing) {
                dues.remove(&note.node);
            }
        }
        dues
    }

    /// A host that gave no answer has not passed.
    fn of<'a>(answers: BTreeMap<String, Answer>, version_of: impl Fn(&str) -> Option<&'a Version>) -> Self {
        let mut verdicts = Self { checked: answers.len(), ..Self::default() };
        for (node, answer) in answers {
            if let Answer::Reported(report) = &answer {
                let own = (!report.images.is_empty())
                    .then(|| version_of(&node))
                    .flatten()
                    .map(|it| (it, &report.images));
                for (version, images) in report.later.iter().map(|it| (&it.version, &it.images)).chain(own) {
                    verdicts.images.entry(version.to_string()).or_default().extend(images.iter().cloned());
                }
                verdicts.dues.extend(report.due.clone().map(|due| (node.clone(), *due)));
                let reason = report.slow_way.clone().map(|message| NodeNote { node: node.clone(), message });
                verdicts.slow_way = verdicts.slow_way.or(reason);
            }
            let (notes, messages) = match answer {
                Answer::Reported(report) if report.outcome == Outcome::Done => {
                    verdicts.passed += 1;
                    (&mut verdicts.warnings, report.log)
                }
                Answer::Reported(report) => {
                    let findings = report.findings.iter().map(|it| format!("[{}] {}", it.check, it.message));
                    (&mut verdicts.blockers, findings.chain([report.message]).chain(report.log).collect())
                }
                Answer::Missing(cause) => {
                    (&mut verdicts.blockers, vec![format!("its host could not be checked: {cause}")])
                }
            };
            notes.extend(messages.into_iter().map(|message| NodeNote { node: node.clone(), message }));
        }
        verdicts
    }
}

#[cfg(test)]
mod tests {
    use refit_protocol::Finding;

    use super::*;

    #[test]
    fn only_a_host_that_says_so_has_passed() {
        let findings = vec![Finding { check: "Disk".into(), message: "full".into() }];
        let states = [
            (
                "fit",
                Answer::Reported(Report {
                    log: vec!["by table".into()],
                    ..Report::new(Outcome::Done, "fit")
                }),
            ),
            ("full", Answer::Reported(Report { findings, ..Report::new(Outcome::Untouched, "fix it") })),
            ("lost", Answer::Missing("OutOfpods".into())),
        ];
        let verdicts = Verdicts::of(states.map(|(node, state)| (node.to_owned(), state)).into(), |_| None);
        let lines = |notes: &[NodeNote]| notes.iter().map(ToString::to_string).collect::<Vec<_>>();
        assert_eq!(lines(&verdicts.warnings), ["fit: by table"]);
        assert_eq!(
            lines(&verdicts.blockers),
            ["full: [Disk] full", "full: fix it", "lost: its host could not be checked: OutOfpods"]
        );
    }
}

//! The names of the preflight checks, and which of their findings stop an upgrade.

use refit_protocol::{Finding, LaterRelease, Outcome, Report, Version};

use crate::{excerpt, log};

/// A variant's name is what `--ignore-preflight-errors` accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Systemd,
    KubeadmHost,
    NodeRole,
    Disk,
    Cgroups,
    KubeadmPatches,
    Architecture,
    BinaryVersion,
    KubeletFlags,
    FeatureGates,
    StaticPods,
    KubeletApi,
    KubeadmPhases,
    KubeadmConfig,
    KubeletEdits,
    ManifestEdits,
    ControlPlaneFlags,
    AdmissionPlugins,
    Certificates,
    Addons,
    RemovedAPIs,
    EtcdQuorum,
    EtcdVersion,
    EtcdSnapshot,
    Packages,
    ContainerRuntime,
    OsUpdates,
    Reboot,
    /// Also one of kubeadm's checks.
    ImagePull,
    /// kubeadm's alone. Its Job needs an image, which Refit looks for.
    CreateJob,
}

impl Check {
    const ONLY_REFITS: &[Self] = &[
        Self::Systemd,
        Self::KubeadmHost,
        Self::NodeRole,
        Self::Disk,
        Self::Cgroups,
        Self::KubeadmPatches,
        Self::Architecture,
        Self::BinaryVersion,
        Self::KubeletFlags,
        Self::FeatureGates,
        Self::StaticPods,
        Self::KubeletApi,
        Self::KubeadmPhases,
        Self::KubeadmConfig,
        Self::KubeletEdits,
        Self::ManifestEdits,
        Self::ControlPlaneFlags,
        Self::AdmissionPlugins,
        Self::Certificates,
        Self::Addons,
        Self::RemovedAPIs,
        Self::EtcdQuorum,
        Self::EtcdVersion,
        Self::EtcdSnapshot,
        Self::Packages,
        Self::ContainerRuntime,
        Self::OsUpdates,
        Self::Reboot,
    ];

    pub fn is_ignored(self, ignored: &[String]) -> bool {
        ignored.iter().any(|name| is_all(name) || self.is_named(name))
    }

    /// kubeadm refuses `all` beside any other name.
    pub fn left_for_kubeadm(ignored: &[String]) -> Vec<&str> {
        if ignored.iter().any(|name| is_all(name)) {
            return vec!["all"];
        }
        let is_refits = |name: &str| Self::ONLY_REFITS.iter().any(|check| check.is_named(name));
        ignored.iter().map(|name| name.trim()).filter(|name| !is_refits(name)).collect()
    }

    fn name(self) -> String {
        format!("{self:?}")
    }

    fn is_named(self, name: &str) -> bool {
        name.trim().eq_ignore_ascii_case(&self.name())
    }
}

fn is_all(name: &str) -> bool {
    name.trim().eq_ignore_ascii_case("all")
}

pub struct Findings<'a> {
    ignore: &'a [String],
    blocking: Vec<Finding>,
    ignored: Vec<String>,
    notes: Vec<String>,
    pub images: Vec<String>,
    pub later: Vec<LaterRelease>,
    pub slow_way: Option<String>,
    pub due: refit_protocol::Due,
}

impl<'a> Findings<'a> {
    pub fn ignoring(ignore: &'a [String]) -> Self {
        Self {
            ignore,
            blocking: Vec::new(),
            ignored: Vec::new(),
            notes: Vec::new(),
            images: Vec::new(),
            later: Vec::new(),
            slow_way: None,
            due: refit_protocol::Due::default(),
        }
    }

    pub fn add(&mut self, check: Check, problems: impl IntoIterator<Item = String>) {
        for message in problems {
            log(format_args!("{check:?}: {message}"));
            if !check.is_ignored(self.ignore) {
                let finding = Finding { check: check.name(), message: excerpt::redacted(&message) };
                if !self.blocking.contains(&finding) {
                    self.blocking.push(finding);
                }
            } else if !self.ignored.contains(&check.name()) {
                self.ignored.push(check.name());
            }
        }
    }

    pub fn add_error(&mut self, check: Check, result: anyhow::Result<()>) {
        self.unless_failed(check, result);
    }

    /// A check that could not be made has not passed.
    pub fn add_all(&mut self, check: Check, problems: anyhow::Result<Vec<String>>) {
        let problems = self.unless_failed(check, problems);
        self.add(check, problems.unwrap_or_default());
    }

    pub fn unless_failed<T>(&mut self, check: Check, result: anyhow::Result<T>) -> Option<T> {
        result.map_err(|error| self.add(check, [format!("{error:#}")])).ok()
    }

    /// For what other checks rest on. Ignoring its failure must not pass them unseen.
    pub fn needed_by<T>(&mut self, others: &[Check], check: Check, result: anyhow::Result<T>) -> Option<T> {
        if result.is_err() && check.is_ignored(self.ignore) {
            for &other in others {
                self.add(
                    other,
                    [format!("this cannot be checked while {check:?} fails; fix that, or ignore this too")],
                );
            }
        }
        self.unless_failed(check, result)
    }

    /// Something that a passing report should still say.
    pub fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Adds what blocks a later release, unless it blocks already. Its notes can wait for its own stage.
    pub fn include(&mut self, later: Findings<'_>, release: &Version) {
        for Finding { check, message } in later.blocking {
            if !self.blocking.iter().any(|known| known.message.ends_with(&message)) {
                self.blocking.push(Finding { check, message: format!("for {release}: {message}") });
            }
        }
    }

    pub fn block(&self) -> bool {
        !self.blocking.is_empty()
    }

    pub fn passed(self, mut message: String) -> Report {
        if !self.ignored.is_empty() {
            message = format!("{message}, ignoring {}", self.ignored.join(", "));
        }
        Report {
            log: self.notes,
            images: self.images,
            later: self.later,
            due: Some(self.due.into()),
            slow_way: self.slow_way,
            ..Report::new(Outcome::Done, message)
        }
    }

    /// Offers no list to ignore: a finding predicts an outage or a loss, and each names its own fix.
    pub fn failed(self) -> Report {
        let mut names: Vec<_> = self.blocking.iter().map(|finding| finding.check.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        let message =
            format!("preflight failed at {}; fix what each finding names, then try again", names.join(", "));
        Report {
            findings: self.blocking,
            images: self.images,
            later: self.later,
            due: Some(self.due.into()),
            ..Report::new(Outcome::Untouched, message)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(list: &str) -> Vec<String> {
        list.split(',').map(str::to_owned).collect()
    }

    #[test]
    fn an_ignored_finding_is_said_but_does_not_block() {
        let ignore = names("DISK");
        let mut findings = Findings::ignoring(&ignore);
        findings.add(Check::Disk, names("full,read-only"));
        assert!(!findings.block());
        assert_eq!(findings.passed("staged".into()).message, "staged, ignoring Disk");
    }

    #[test]
    fn a_report_names_only_what_blocks_and_never_offers_to_ignore_it() {
        let ignore = names("Disk");
        let mut findings = Findings::ignoring(&ignore);
        findings.add(Check::Disk, names("full"));
        findings.add(Check::KubeletFlags, names("a,b"));
        let report = findings.failed();
        assert_eq!((report.outcome, report.findings.len()), (Outcome::Untouched, 2));
        assert_eq!(
            report.message,
            "preflight failed at KubeletFlags; fix what each finding names, then try again"
        );
    }

    #[test]
    fn kubeadm_gets_the_rest() {
        assert_eq!(
            Check::left_for_kubeadm(&names("cgroups,CreateJob,ImagePull")),
            ["CreateJob", "ImagePull"]
        );
        assert_eq!(Check::left_for_kubeadm(&names("CreateJob,All")), ["all"]);
        assert!(Check::Cgroups.is_ignored(&names("All")));
    }

    #[test]
    fn ignoring_a_check_does_not_pass_those_that_rest_on_it() {
        let blocking = |ignored| {
            let ignore = names(ignored);
            let mut findings = Findings::ignoring(&ignore);
            findings.needed_by::<()>(
                &[Check::ManifestEdits],
                Check::KubeadmConfig,
                Err(anyhow::anyhow!("unread")),
            );
            findings.blocking.into_iter().map(|finding| finding.check).collect::<String>()
        };
        assert_eq!(
            ["", "KubeadmConfig", "KubeadmConfig,ManifestEdits"].map(blocking),
            ["KubeadmConfig", "ManifestEdits", ""]
        );
    }
}

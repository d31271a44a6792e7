//! The order of the host's work, and what follows from a failure at each point.

use std::time::Duration;

use refit_protocol::{Outcome, Report, Request, Role, Step};
use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::host::manifests;

/// A new kubelet that crashes the machine would otherwise get a fresh deadline at every boot.
const MOST_STARTS: u32 = 4;

/// A deadline that was too short for the new kubelet must not condemn the old one too.
const SHORTEST_RESTORE_DEADLINE: Duration = Duration::from_mins(5);

const REPAIR: &str = "repair the node from /var/lib/refit/backup";

/// An open step. Each phase is stored before it runs, and is safe to run again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Work {
    pub request: Request,
    pub phase: Phase,
    /// How often the unit has started on this step.
    pub starts: u32,
    /// From [`manifests::changed_at`], before any phase ran.
    pub manifests_changed_at: Option<(i64, i64)>,
    /// What the finished phases have to say in the report.
    #[serde(default)]
    pub notes: Vec<String>,
    #[serde(default)]
    pub warnings: Vec<String>,
    /// The path of the etcd snapshot.
    #[serde(default)]
    pub snapshot: Option<String>,
}

/// What a phase that succeeded has to say.
#[derive(Default)]
pub struct Remarks {
    pub note: Option<String>,
    pub warnings: Vec<String>,
    pub snapshot: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    BackUp,
    Snapshot,
    Kubeadm,
    Swap,
    Restart,
    StaticPods,
    Restore(Failure),
    /// The restore that [`Step::Restore`] asks for.
    RollBack,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    Run(Phase),
    Close(Report),
}

impl Phase {
    /// How long a kubelet that this phase starts has to become healthy.
    pub fn kubelet_deadline(&self, request: &Request) -> Duration {
        let asked = Duration::from_secs(request.kubelet_timeout_seconds);
        if self.goes_back() { asked.max(SHORTEST_RESTORE_DEADLINE) } else { asked }
    }

    pub fn goes_back(&self) -> bool {
        matches!(self, Self::Restore(_) | Self::RollBack)
    }
}

impl Work {
    pub fn new(request: &Request) -> Self {
        Self {
            request: request.clone(),
            phase: if request.step == Step::Restore { Phase::RollBack } else { Phase::BackUp },
            starts: 0,
            manifests_changed_at: manifests::changed_at(),
            notes: Vec::new(),
            warnings: Vec::new(),
            snapshot: None,
        }
    }

    pub fn remember(&mut self, Remarks { note, warnings, snapshot }: Remarks) {
        self.notes.extend(note);
        self.warnings.extend(warnings);
        self.snapshot = snapshot.or(self.snapshot.take());
    }

    /// A restore is never given up.
    pub fn was_interrupted_too_often(&self) -> bool {
        self.starts > MOST_STARTS && !self.phase.goes_back()
    }

    pub fn after_success(&self) -> Next {
        let Request { step, role, from, target, .. } = &self.request;
        if let Phase::Restore(failure) = &self.phase {
            let sequel = format!("the node went back to {from}");
            return Next::Close(failure.clone().and(sequel).report(Outcome::Restored));
        }
        if let Some(next) = self.route().iter().skip_while(|phase| **phase != self.phase).nth(1) {
            return Next::Run(next.clone());
        }
        let result = match (step, role) {
            (Step::ControlPlane, _) => format!("kubeadm upgraded the control plane to {target}"),
            (Step::Restore, _) => format!("the node went back to {from}"),
            (_, Role::Worker) => format!("kubelet {target} is healthy"),
            _ => format!("kubelet {target} and the static pods are healthy"),
        };
        let message = [&[result], &self.notes[..]].concat().join("; ");
        Next::Close(Report { log: self.warnings.clone(), ..Report::new(Outcome::Done, message) })
    }

    /// `host_changed`: whether anything that this step may write differs from before.
    pub fn after_failure(&self, failure: Failure, host_changed: bool) -> Next {
        let Request { step, role, from, target, .. } = &self.request;
        let broken =
            |failure: Failure, advice: &str| Next::Close(failure.and(advice).report(Outcome::Broken));
        match &self.phase {
            Phase::Restore(first) => {
                let log = [first.log.clone(), failure.log].concat();
                let sequel = format!("going back to {from} failed too: {}", failure.cause);
                broken(first.clone().and(sequel).with_log(log), REPAIR)
            }
            Phase::RollBack => broken(failure, REPAIR),
            Phase::BackUp | Phase::Snapshot => Next::Close(failure.report(Outcome::Untouched)),
            Phase::Kubeadm | Phase::Swap if !host_changed => Next::Close(failure.report(Outcome::Untouched)),
            _ if *step == Step::ControlPlane => {
                broken(failure, "the control plane may be partly upgraded: fix the cause and retry")
            }
            Phase::StaticPods => {
                broken(failure, "see their containers' logs on the node, fix the cause and retry")
            }
            phase if *role != Role::Worker && from.minors_behind(target) > 0 => {
                // After a failed swap, a restart would only start the old kubelet again.
                let remedy = if *phase == Phase::Swap { "retry" } else { "restart the kubelet" };
                let rule = "a control plane never goes back across a minor version";
                broken(failure, &format!("{rule}: fix the cause and {remedy}"))
            }
            _ => Next::Run(Phase::Restore(failure)),
        }
    }

    fn route(&self) -> &'static [Phase] {
        use Phase::{BackUp, Kubeadm, Restart, RollBack, Snapshot, StaticPods, Swap};
        match (self.request.step, self.request.role) {
            (Step::Restore, _) => &[RollBack],
            (Step::ControlPlane, Role::FirstControlPlane) => &[BackUp, Snapshot, Kubeadm],
            (Step::ControlPlane, Role::ControlPlane | Role::Worker) => &[BackUp, Kubeadm],
            (Step::Apply, Role::Worker) => &[BackUp, Kubeadm, Swap, Restart],
            (Step::Apply, Role::FirstControlPlane | Role::ControlPlane) => {
                &[BackUp, Swap, Restart, StaticPods]
            }
            // Their pods do these themselves.
            (Step::Resolve | Step::Check | Step::Stage | Step::Reboot | Step::Clean, _) => &[],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Phase::{BackUp, Kubeadm, Restart, Restore, Snapshot, StaticPods, Swap};
    use super::*;
    use crate::journal::tests::request;

    fn work(step: Step, role: Role, phase: Phase) -> Work {
        Work { phase, ..Work::new(&Request { role, ..request("a", step) }) }
    }

    fn failure() -> Failure {
        Failure::new("it exits").with_log(vec!["E unknown flag".into()])
    }

    /// The outcome of a failure, or `None` if a restore follows.
    fn outcome(work: &Work, host_changed: bool) -> Option<Outcome> {
        match work.after_failure(failure(), host_changed) {
            Next::Close(report) => Some(report.outcome),
            Next::Run(phase) => {
                assert_eq!(phase, Restore(failure()));
                None
            }
        }
    }

    #[test]
    fn each_role_has_its_route() {
        for (step, role, expected) in [
            (Step::ControlPlane, Role::FirstControlPlane, &[BackUp, Snapshot, Kubeadm][..]),
            (Step::ControlPlane, Role::ControlPlane, &[BackUp, Kubeadm]),
            (Step::Apply, Role::FirstControlPlane, &[BackUp, Swap, Restart, StaticPods]),
            (Step::Apply, Role::Worker, &[BackUp, Kubeadm, Swap, Restart]),
        ] {
            let (mut phases, mut next) = (Vec::new(), Next::Run(BackUp));
            while let Next::Run(phase) = next {
                phases.push(phase.clone());
                next = work(step, role, phase).after_success();
            }
            assert_eq!(phases, expected);
            assert!(matches!(next, Next::Close(Report { outcome: Outcome::Done, .. })));
        }
    }

    #[test]
    fn a_worker_restores_whatever_changed() {
        let at = |phase| work(Step::Apply, Role::Worker, phase);
        assert_eq!(outcome(&at(BackUp), true), Some(Outcome::Untouched));
        assert_eq!(outcome(&at(Kubeadm), false), Some(Outcome::Untouched));
        for phase in [Kubeadm, Swap, Restart] {
            assert_eq!(outcome(&at(phase), true), None);
        }
        assert_eq!(outcome(&at(Restart), false), None);
    }

    #[test]
    fn a_control_plane_restores_its_kubelet_only_within_a_minor() {
        let mut work = work(Step::Apply, Role::ControlPlane, Restart);
        assert_eq!(outcome(&work, true), Some(Outcome::Broken));
        work.request.target = "1.33.5".parse().unwrap();
        assert_eq!(outcome(&work, true), None);
    }

    #[test]
    fn kubeadms_work_on_a_control_plane_is_never_undone() {
        let mut work = work(Step::ControlPlane, Role::FirstControlPlane, Kubeadm);
        work.request.target = "1.33.5".parse().unwrap();
        assert_eq!(outcome(&work, false), Some(Outcome::Untouched));
        assert_eq!(outcome(&work, true), Some(Outcome::Broken));
    }

    #[test]
    fn a_restore_reports_the_failure_that_caused_it() {
        let work = work(Step::Apply, Role::Worker, Restore(failure()));
        let expected = failure().and("the node went back to v1.33.4").report(Outcome::Restored);
        assert_eq!(work.after_success(), Next::Close(expected));

        let Next::Close(report) = work.after_failure(Failure::new("disk full"), false) else { panic!() };
        assert_eq!((report.outcome, report.log), (Outcome::Broken, failure().log));
        assert!(report.message.starts_with("it exits; going back to v1.33.4 failed too: disk full"));
    }

    /// As the operator reads it.
    fn message(next: Next) -> String {
        let Next::Close(report) = next else { panic!("{next:?}") };
        Report::decode(&report.encode()).unwrap().message
    }

    #[test]
    fn a_control_plane_that_cannot_go_back_is_told_its_way_forwards() {
        let advice =
            |phase| message(work(Step::Apply, Role::ControlPlane, phase).after_failure(failure(), true));
        assert!(advice(Swap).ends_with("fix the cause and retry"));
        assert!(advice(Restart).ends_with("fix the cause and restart the kubelet"));
    }

    #[test]
    fn long_causes_leave_room_for_the_outcome_and_the_remedy() {
        let long = |word: &str| Failure::new(word.repeat(400));
        let work = work(Step::Apply, Role::Worker, Restore(long("first ")));
        assert!(message(work.after_success()).ends_with("…; the node went back to v1.33.4"));
        let broken = message(work.after_failure(long("second "), true));
        assert!(broken.starts_with("first ") && broken.ends_with(REPAIR), "{broken}");
        assert!(broken.contains("; going back to v1.33.4 failed too: second "), "{broken}");
    }

    #[test]
    fn a_rollback_is_never_given_up_and_ends_done_or_broken() {
        let work = Work { starts: 50, ..Work::new(&request("a", Step::Restore)) };
        assert!(work.phase == Phase::RollBack && !work.was_interrupted_too_often());
        assert_eq!(
            work.after_success(),
            Next::Close(Report::new(Outcome::Done, "the node went back to v1.33.4"))
        );
        assert_eq!(outcome(&work, false), Some(Outcome::Broken));
    }

    #[test]
    fn a_short_deadline_binds_only_the_new_kubelet() {
        let deadlines = |kubelet_timeout_seconds| {
            let request = Request { kubelet_timeout_seconds, ..request("a", Step::Apply) };
            [Restart, Restore(failure())].map(|phase| phase.kubelet_deadline(&request).as_secs())
        };
        assert_eq!(deadlines(1), [1, 300]);
        assert_eq!(deadlines(900), [900, 900]);
    }

    #[test]
    fn endless_reboots_end_an_upgrade_but_not_a_restore() {
        let started = |starts, phase| Work { starts, ..work(Step::Apply, Role::Worker, phase) };
        assert!(!started(2, Restart).was_interrupted_too_often());
        assert!(started(5, Restart).was_interrupted_too_often());
        assert!(!started(50, Restore(failure())).was_interrupted_too_often());
    }
}

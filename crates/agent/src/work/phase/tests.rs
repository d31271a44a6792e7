use super::Phase::{
    BackUp, Census, Finish, Kubeadm, Prepare, PutBack, Renew, Restart, Restore, Settle, Snapshot, Start,
    StartEtcd, StaticPods, Stop, Swap,
};
use super::*;
use crate::journal::tests::request;

fn work(step: Step, role: Role, phase: Phase) -> Work {
    Work { phase, ..Work::new(&Request { role, ..request("a", step) }, refit_protocol::Due::default()) }
}

fn failure() -> Failure {
    Failure::new("it exits").with_log(vec!["E unknown flag".into()])
}

/// The outcome of a failure, or `None` if a restore follows.
fn outcome(work: &Work, host_changed: bool) -> Option<Outcome> {
    match work.clone().after_failure(failure(), host_changed) {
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
        (Step::ControlPlane, Role::FirstControlPlane, &[BackUp, Snapshot, Census, Kubeadm][..]),
        (Step::ControlPlane, Role::ControlPlane, &[BackUp, Census, Kubeadm]),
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
    let mut work = work(Step::Apply, Role::Worker, Restore(failure()));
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
    let advice = |phase| message(work(Step::Apply, Role::ControlPlane, phase).after_failure(failure(), true));
    assert!(advice(Swap).ends_with("fix the cause and retry"));
    assert!(advice(Restart).ends_with("fix the cause and restart the kubelet"));
}

#[test]
fn long_causes_leave_room_for_the_outcome_and_the_remedy() {
    let long = |word: &str| Failure::new(word.repeat(400));
    let mut work = work(Step::Apply, Role::Worker, Restore(long("first ")));
    assert!(message(work.after_success()).ends_with("…; the node went back to v1.33.4"));
    let broken = message(work.after_failure(long("second "), true));
    assert!(broken.starts_with("first ") && broken.ends_with(REPAIR), "{broken}");
    assert!(broken.contains("; going back to v1.33.4 failed too: second "), "{broken}");
}

#[test]
fn a_rollback_is_never_given_up_and_ends_done_or_broken() {
    let work = Work { starts: 50, ..Work::new(&request("a", Step::Restore), refit_protocol::Due::default()) };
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
        [Restart, Restore(failure())].map(|phase| {
            Work { phase, ..Work::new(&request, refit_protocol::Due::default()) }.kubelet_deadline().as_secs()
        })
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

/// The phases of a first control plane and its report. Each of the `faults` strikes once, in turn.
fn walk(scope: Scope, at_once: bool, faults: &[Phase]) -> (Vec<Phase>, Work, Report) {
    let mut work = work(Step::ControlPlane, Role::FirstControlPlane, BackUp);
    work.request.scope = scope;
    let (mut phases, mut faults) = (Vec::new(), faults.iter().peekable());
    loop {
        phases.push(work.phase.clone());
        let next = if faults.next_if_eq(&&work.phase).is_some() {
            work.after_failure(failure(), true)
        } else {
            let replacement = (at_once && work.phase == Prepare).then(Replacement::default);
            work.remember(Remarks { replacement, ..Remarks::default() });
            work.after_success()
        };
        match next {
            Next::Run(phase) => work.phase = phase,
            Next::Close(report) => return (phases, work, report),
        }
    }
}

#[test]
fn the_preflight_comes_before_the_one_restart_and_kubeadm_finishes_after_it() {
    let phases = |scope, at_once| walk(scope, at_once, &[]).0.split_off(3);
    for scope in [Scope::WithKubelet, Scope::KubeletStays] {
        assert_eq!(phases(scope, true), [Census, Renew, Swap, Stop, StartEtcd, Start, Settle, Finish]);
    }
    assert_eq!(phases(Scope::Etcd, true), [Census, Stop, StartEtcd, Start, Settle]);
    assert_eq!(phases(Scope::WithKubelet, false), [Census, Kubeadm, Swap, Restart, StaticPods]);
    assert_eq!(phases(Scope::KubeletStays, false), [Census, Kubeadm, Swap, StaticPods]);
}

#[test]
fn until_kubeadm_finishes_every_failure_ends_with_the_old_control_plane() {
    let end = |fault| walk(Scope::WithKubelet, true, &[fault]);
    assert_eq!([Prepare, Census].map(|fault| end(fault).2.outcome), [Outcome::Untouched; 2]);
    for fault in [Renew, Swap] {
        let (phases, _, report) = end(fault);
        assert!(!phases.contains(&Stop) && report.outcome == Outcome::Restored);
    }
    for (fault, new_etcd_came_up) in [(Stop, false), (StartEtcd, false), (Start, true), (Settle, true)] {
        let (phases, work, report) = end(fault.clone());
        assert!(phases.ends_with(&[fault, Stop, PutBack, StartEtcd, Start, Settle]));
        assert_eq!(work.direction(), Direction::Back { new_etcd_came_up });
        assert_eq!(report, failure().and("the old control plane serves again").report(Outcome::Restored));
    }
    assert_eq!(end(Finish).2.outcome, Outcome::Broken);
}

#[test]
fn a_failure_on_the_way_back_still_starts_whatever_can_run() {
    for second in [Stop, PutBack, StartEtcd, Start, Settle] {
        let (phases, work, report) = walk(Scope::KubeletStays, true, &[Start, second]);
        assert!(phases.ends_with(&[Start, Stop, PutBack, StartEtcd, Start, Settle]));
        assert!(report.outcome == Outcome::Broken && report.message.contains("failed too: it exits"));
        assert!(!Work { starts: 50, ..work }.was_interrupted_too_often());
    }
}

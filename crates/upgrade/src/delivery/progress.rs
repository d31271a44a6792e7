//! What an agent's pod says about its step.

use std::time::Duration;

use refit_protocol::{Report, Step};

use crate::observe::{AgentPod, AgentState};
use crate::words;

/// How many pods may end without a report in one step before the host counts as lost.
pub const RESTARTS: u32 = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    NotStarted,
    /// With the kubelet's complaint, if it has one.
    Running(Option<String>),
    /// The pod was lost. The next attempt joins its work, or repeats its answer.
    Replace,
    /// The kubelet turned the pod away, so it never ran.
    Refused(String),
    Ended(Report),
}

/// `overdue` is the timeout, once it has run out. A report counts however late it is.
pub fn progress(pod: Option<&AgentPod>, step: Step, restarts: u32, overdue: Option<Duration>) -> Progress {
    let Some(pod) = pod else { return Progress::NotStarted };
    // Once a pod may have run, only the host can say that it is unharmed.
    let unknown = |message| Progress::Ended(Report::new(step.unknown_outcome(), message));
    match (&pod.state, overdue) {
        (AgentState::Reported(report), _) => Progress::Ended(report.clone()),
        (AgentState::Refused(why), _) => Progress::Refused(format!("the kubelet refused its pod: {why}")),
        (AgentState::Unusable(why), _) => unknown(format!("the agent cannot start: {why}")),
        (AgentState::Lost(_), _) if restarts < RESTARTS => Progress::Replace,
        (AgentState::Lost(why), _) => unknown(format!("the agent keeps ending without a report: {why}")),
        (AgentState::Underway(complaint), Some(timeout)) => {
            let cause = complaint.as_deref().unwrap_or("check that the host and its kubelet are running");
            unknown(format!("the agent did not report within {}: {cause}", words::length(timeout)))
        }
        (AgentState::Underway(complaint), None) => Progress::Running(complaint.clone()),
    }
}

#[cfg(test)]
mod tests {
    use refit_protocol::Outcome;

    use super::*;

    const LATE: Option<Duration> = Some(Duration::from_mins(20));

    fn of(state: AgentState, step: Step, restarts: u32, overdue: Option<Duration>) -> Progress {
        let mut pod: AgentPod = serde_json::from_str("{}").unwrap();
        pod.state = state;
        progress(Some(&pod), step, restarts, overdue)
    }

    #[test]
    fn a_late_report_counts_and_a_lost_pod_is_replaced_a_few_times() {
        let done = Report::new(Outcome::Done, "healthy");
        assert_eq!(
            of(AgentState::Reported(done.clone()), Step::Apply, RESTARTS, LATE),
            Progress::Ended(done)
        );
        let lost = |restarts| of(AgentState::Lost("Evicted".into()), Step::Apply, restarts, LATE);
        assert_eq!(lost(RESTARTS - 1), Progress::Replace);
        let given_up = Report::new(Outcome::Broken, "the agent keeps ending without a report: Evicted");
        assert_eq!(lost(RESTARTS), Progress::Ended(given_up));
    }

    #[test]
    fn silence_is_harmless_only_in_a_step_that_changes_nothing() {
        let pulling = || AgentState::Underway(Some("ErrImagePull".into()));
        assert_eq!(of(pulling(), Step::Apply, 0, None), Progress::Running(Some("ErrImagePull".into())));
        for (step, outcome) in [
            (Step::Check, Outcome::Untouched),
            (Step::Stage, Outcome::Untouched),
            (Step::Apply, Outcome::Broken),
        ] {
            let report = Report::new(outcome, "the agent did not report within 20m: ErrImagePull");
            assert_eq!(of(pulling(), step, 0, LATE), Progress::Ended(report));
        }
    }
}

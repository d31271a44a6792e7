//! What a command asked of a ClusterUpgrade, and whether that still stands.

use kube::ResourceExt;
use refit_api::{ClusterUpgrade, RolloutPhase, names};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    Upgrade,
    Abort,
    Rollback,
}

pub struct Request {
    /// As the command stored it.
    pub stored: ClusterUpgrade,
    pub intent: Intent,
}

/// What someone else has asked for since.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replacement {
    Version,
    Selector,
    Run,
    Rollback,
    Abort,
    Resume,
}

impl Replacement {
    /// By the run that each asks for, whatever is done with that run.
    pub fn of_run(before: &ClusterUpgrade, now: &ClusterUpgrade) -> Option<Self> {
        if now.spec.version != before.spec.version || now.spec.goals() != before.spec.goals() {
            Some(Self::Version)
        } else if now.spec.node_selector != before.spec.node_selector {
            Some(Self::Selector)
        } else if now.uid() != before.uid()
            || now.annotations().get(names::RUN) != before.annotations().get(names::RUN)
        {
            Some(Self::Run)
        } else {
            None
        }
    }

    pub fn describe(self, now: &ClusterUpgrade) -> String {
        match self {
            Self::Version => format!("someone changed the version to {}", now.spec.aim()),
            Self::Selector => "someone changed the node selector".into(),
            Self::Run => "someone began a new run".into(),
            Self::Rollback => "someone asked for a rollback".into(),
            Self::Abort => "someone aborted it".into(),
            Self::Resume => "someone resumed the upgrade".into(),
        }
    }
}

impl Request {
    pub fn replacement(&self, now: &ClusterUpgrade) -> Option<Replacement> {
        Replacement::of_run(&self.stored, now).or(match self.intent {
            Intent::Upgrade if now.is_rolled_back() => Some(Replacement::Rollback),
            // An abort that came too late has stopped nothing.
            Intent::Upgrade if now.phase() == RolloutPhase::Succeeded => None,
            Intent::Upgrade | Intent::Rollback if now.is_aborted() => Some(Replacement::Abort),
            Intent::Rollback if !now.is_rolled_back() => Some(Replacement::Resume),
            Intent::Abort if !now.is_aborted() => Some(Replacement::Resume),
            Intent::Upgrade | Intent::Rollback | Intent::Abort => None,
        })
    }

    /// For a ClusterUpgrade that has come to rest. The stop after the canaries was asked for too.
    pub fn is_met(&self, now: &ClusterUpgrade) -> bool {
        let welcome: &[_] = match self.intent {
            Intent::Upgrade => &[RolloutPhase::Succeeded, RolloutPhase::Paused],
            Intent::Abort => &[RolloutPhase::Aborted, RolloutPhase::Succeeded],
            Intent::Rollback => &[RolloutPhase::RolledBack],
        };
        self.replacement(now).is_none() && welcome.contains(&now.phase())
    }
}

#[cfg(test)]
mod tests {
    use refit_api::names::{ABORTED, ROLLBACK, RUN};
    use serde_json::{Value, from_value, json};

    use super::*;

    fn upgrade(spec: &Value, marks: &[&str], phase: &str) -> ClusterUpgrade {
        let annotations: Value = marks.iter().map(|mark| (*mark, "true")).collect();
        from_value(
            json!({"metadata": {"annotations": annotations}, "spec": spec, "status": {"phase": phase}}),
        )
        .unwrap()
    }

    #[test]
    fn only_a_request_that_stands_is_met() {
        let same = json!({"version": "v1.34.3"});
        let faster = json!({"version": "v1.34.3", "maxUnavailable": 5});
        let version = json!({"version": "v1.34.4"});
        let pool = json!({"version": "v1.34.3", "nodeSelector": {"matchLabels": {"pool": "a"}}});
        let cases: [(_, _, &[&str], _, _); 14] = [
            (Intent::Upgrade, &same, &[], "Succeeded", true),
            (Intent::Upgrade, &faster, &[], "Succeeded", true),
            (Intent::Upgrade, &same, &[ABORTED], "Succeeded", true),
            (Intent::Upgrade, &version, &[], "Succeeded", false),
            (Intent::Upgrade, &pool, &[], "Succeeded", false),
            (Intent::Upgrade, &same, &[RUN], "Succeeded", false),
            (Intent::Upgrade, &same, &[ABORTED], "Aborted", false),
            (Intent::Upgrade, &same, &[ROLLBACK, ABORTED], "Succeeded", false),
            (Intent::Abort, &same, &[ABORTED], "Aborted", true),
            (Intent::Abort, &same, &[], "Succeeded", false),
            (Intent::Abort, &same, &[], "Paused", false),
            (Intent::Rollback, &same, &[ROLLBACK], "RolledBack", true),
            (Intent::Rollback, &same, &[], "Succeeded", false),
            (Intent::Rollback, &same, &[ROLLBACK, ABORTED], "Succeeded", false),
        ];
        for (intent, spec, marks, phase, expected) in cases {
            let request = Request { stored: upgrade(&same, &[], "Waiting"), intent };
            assert_eq!(
                request.is_met(&upgrade(spec, marks, phase)),
                expected,
                "{intent:?}: {spec} {marks:?} {phase}"
            );
        }
    }
}

//! Opens a NodeUpdate's status from before schema revision 4, which had a phase and a history but no steps.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{HostState, NodePhase, NodeRole, NodeStep, NodeUpdateStatus, StepStatus};

impl<'de> Deserialize<'de> for NodeUpdateStatus {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut status = Self::deserialize(deserializer)?;
        if status.steps.is_empty() && status.steps_taken == 0 && status.phase != NodePhase::Pending {
            migrate(&mut status);
        }
        Ok(status)
    }
}

impl Serialize for NodeUpdateStatus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

fn migrate(status: &mut NodeUpdateStatus) {
    let times = |phase| status.history.iter().filter(|entry| entry.phase == phase).count();
    let count = |number: usize| u32::try_from(number).unwrap_or(u32::MAX);
    status.host = match status.phase {
        _ if status.needs_repair => HostState::Broken,
        NodePhase::Restored | NodePhase::RolledBack => HostState::Restored,
        NodePhase::ControlPlane | NodePhase::Applying | NodePhase::Reverting | NodePhase::Restoring => {
            HostState::Changing
        }
        NodePhase::BeforeUncordon if status.going_back => HostState::Restored,
        _ if times(NodePhase::Verifying) + times(NodePhase::Rebooting) > 0 => HostState::AtGoal,
        NodePhase::Draining | NodePhase::Blocked if times(NodePhase::ControlPlane) > 0 => HostState::Changing,
        _ => HostState::Untouched,
    };
    // These two are in the names of Jobs and pods that may be running.
    status.steps_taken = count(status.history.len());
    status.rollbacks = count(times(NodePhase::Reverting));

    // The runner passes over those that the node does not need.
    let names: &[NodeStep] = match status.phase {
        NodePhase::Unhealthy => &[NodeStep::AwaitRollback],
        _ if status.going_back => &NodeStep::BACK,
        _ => &NodeStep::FORWARD,
    };
    let was_taken = |step: &NodeStep| match step {
        NodeStep::ControlPlane => status.role != NodeRole::Worker,
        step => !matches!(step, NodeStep::ControlPlaneAndKubelet | NodeStep::UpdateOs),
    };
    let mut steps: Vec<StepStatus> = names.iter().copied().filter(was_taken).map(Into::into).collect();
    let cursor = steps.iter().position(|step| step.name.phase() == status.phase).unwrap_or(steps.len());
    let mut history = status.history.iter().rev().skip_while(|entry| entry.phase.is_final()).peekable();
    for step in steps.iter_mut().take(cursor + 1).rev() {
        step.started_at =
            history.next_if(|entry| entry.phase == step.name.phase()).map(|entry| entry.at.clone());
    }
    status.steps = steps;
    status.cursor = count(cursor);
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn stored(role: &str, going_back: bool, phases: &str) -> NodeUpdateStatus {
        let history: Vec<_> =
            phases.split(' ').map(|it| json!({"phase": it, "at": "2026-01-01T00:00:00Z"})).collect();
        let phase = &history.last().unwrap()["phase"];
        from_value(json!({"phase": phase, "role": role, "goingBack": going_back, "history": history}))
            .unwrap()
    }

    #[test]
    fn each_phase_becomes_its_step_and_the_hosts_state() {
        let upgraded = "Staging Staged Draining Applying Verifying Gating";
        for (role, going_back, phases, step, host) in [
            ("Worker", false, "Staging Staged Draining".into(), Some(NodeStep::Drain), HostState::Untouched),
            (
                "ControlPlane",
                false,
                "Staging Staged ControlPlane Draining".into(),
                Some(NodeStep::Drain),
                HostState::Changing,
            ),
            ("Worker", false, "Staging Staged Applying".into(), Some(NodeStep::Apply), HostState::Changing),
            ("Worker", false, "Staging Staged Applying Failed".into(), None, HostState::Untouched),
            ("Worker", false, format!("{upgraded} Soaking"), Some(NodeStep::Soak), HostState::AtGoal),
            (
                "Worker",
                false,
                format!("{upgraded} Soaking Unhealthy"),
                Some(NodeStep::AwaitRollback),
                HostState::AtGoal,
            ),
            ("Worker", false, format!("{upgraded} Succeeded"), None, HostState::AtGoal),
            (
                "Worker",
                true,
                format!("{upgraded} Succeeded Draining"),
                Some(NodeStep::Drain),
                HostState::AtGoal,
            ),
            (
                "Worker",
                true,
                format!("{upgraded} Draining Reverting Restoring Restored"),
                None,
                HostState::Restored,
            ),
        ] {
            let status = stored(role, going_back, &phases);
            assert_eq!((status.step(), status.host), (step, host), "{phases}");
            assert!(step.is_none_or(|step| status.started(step).is_some()), "{phases}");
            assert_eq!(from_value::<NodeUpdateStatus>(json!(status)).unwrap(), status);
        }
    }

    #[test]
    fn only_a_drain_on_the_present_way_counts() {
        let upgraded = "Staging Staged Draining Applying Verifying Gating";
        let undrained = stored("Worker", true, &format!("{upgraded} Reverting"));
        assert_eq!(
            (undrained.started(NodeStep::Drain), undrained.rollbacks, undrained.steps_taken),
            (None, 1, 7)
        );
        assert!(
            stored("Worker", true, &format!("{upgraded} Draining Reverting"))
                .started(NodeStep::Drain)
                .is_some()
        );
    }
}

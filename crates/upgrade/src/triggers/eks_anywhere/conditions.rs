//! A NodeUpdate's phases as a NodeUpgrade's conditions.

use jiff::Timestamp;
use refit_api::conditions::{self, Health};
use refit_api::{NodePhase, NodeStep};
use refit_cluster_api::Condition;
use refit_protocol::{printable, shortened};

use super::views::NodeUpgrade;
use crate::CachedUpdate;
use crate::triggers::machines::desired;
use refit_runtime::{Wait, upsert_condition};

/// In order. containerd and the CNI plugins change together with the kubelet, and a skipped step counts as passed.
const STEPS: [&str; 7] = [
    "UpgraderPodCreated",
    "BinariesCopied",
    "ContainerdUpgraded",
    "CNIPluginsUpgraded",
    "KubeadmUpgraded",
    "KubeletUpgraded",
    "PostUpgradeCleanupCompleted",
];

/// The schema allows 256 and 10,240 characters.
const REASON_LENGTH: usize = 200;
const MESSAGE_LENGTH: usize = 4000;

pub struct Progress {
    /// How many of the steps have passed.
    passed: usize,
    /// Of the next step.
    severity: &'static str,
    sentence: String,
}

impl Progress {
    pub fn complete() -> Self {
        Self { passed: STEPS.len(), severity: "", sentence: String::new() }
    }

    pub fn of(update: &CachedUpdate) -> Self {
        let severity = match update.phase().health() {
            _ if update.status.is_none() => "Warning",
            Health::Stalled => "Error",
            _ => "Info",
        };
        Self { passed: steps_passed(update), severity, sentence: desired::progress_of(update) }
    }

    pub fn waiting(update: Option<&CachedUpdate>, sentence: &str) -> Self {
        Self { passed: update.map_or(0, steps_passed), severity: "Info", sentence: sentence.into() }
    }

    pub fn held_up(update: Option<&CachedUpdate>, wait: Wait) -> Self {
        let severity = if wait.is_blocked() { "Error" } else { "Warning" };
        Self { passed: update.map_or(0, steps_passed), severity, sentence: wait.message }
    }

    pub fn is_complete(&self) -> bool {
        self.passed == STEPS.len()
    }

    /// `Ready` repeats the first step that has not passed.
    pub fn conditions(&self, previous: &[Condition], now: Timestamp) -> Vec<Condition> {
        let condition = |name: &str, place: usize| {
            let (status, severity, sentence) = match place.cmp(&self.passed) {
                _ if self.is_complete() => ("True", "", ""),
                std::cmp::Ordering::Less => ("True", "", ""),
                std::cmp::Ordering::Equal => ("False", self.severity, &*self.sentence),
                std::cmp::Ordering::Greater => ("False", "Info", "waiting for an earlier step"),
            };
            let sentence = printable(sentence);
            let reason = shortened(&sentence, REASON_LENGTH);
            Condition {
                r#type: name.into(),
                status: status.into(),
                severity: severity.into(),
                message: if reason == sentence {
                    String::new()
                } else {
                    shortened(&sentence, MESSAGE_LENGTH)
                },
                reason,
                last_transition_time: conditions::time(now).0.to_string(),
                ..Condition::default()
            }
        };
        let steps = STEPS.iter().enumerate().map(|(place, name)| condition(name, place));
        let mut conditions = previous.to_vec();
        [condition("Ready", self.passed)]
            .into_iter()
            .chain(steps)
            .for_each(|new| upsert_condition(&mut conditions, new));
        conditions
    }
}

impl NodeUpgrade {
    /// What its `Ready` condition gives as an error.
    pub fn refusal(&self) -> Option<String> {
        let ready =
            self.status.conditions.iter().find(|it| it.r#type == "Ready" && it.severity == "Error")?;
        Some(if ready.message.is_empty() { &ready.reason } else { &ready.message }.clone())
    }
}

/// Never all: the last step passes when the node is released and its Machine written.
fn steps_passed(update: &CachedUpdate) -> usize {
    let passed = |step| match step {
        NodeStep::Stage => 1,
        NodeStep::Start | NodeStep::BeforeDrain | NodeStep::ControlPlane => 4,
        NodeStep::AwaitJobs
        | NodeStep::Drain
        | NodeStep::AwaitVolumes
        | NodeStep::AwaitBudgets
        | NodeStep::ControlPlaneAndKubelet
        | NodeStep::Apply
        | NodeStep::UpdateOs
        | NodeStep::Reboot => 4 + usize::from(update.is_control_plane()),
        NodeStep::AwaitRollback | NodeStep::RollBack | NodeStep::VerifyRollback => 5,
        NodeStep::Verify | NodeStep::BeforeUncordon | NodeStep::Gate | NodeStep::Soak => {
            6 - usize::from(update.is_going_back())
        }
    };
    if update.phase() == NodePhase::Succeeded {
        return 6;
    }
    let steps = update.status.iter().flat_map(|status| &status.steps);
    steps.filter(|step| step.started_at.is_some()).map(|step| passed(step.name)).max().unwrap_or(0)
}

use jiff::Timestamp;
use kube::core::Duration as GoDuration;
use refit_api::{DrainPolicy, Pacing, names};
use serde_json::{Value, json};

use super::claims::CLAIMED;

/// What an admission tells a NodeUpdate.
#[derive(Clone, Debug, PartialEq)]
pub enum Grant {
    /// `by` is the end of the maintenance window.
    Start {
        soak: Option<GoDuration>,
        by: Option<Timestamp>,
    },
    GoBack {
        token: String,
        drain: Option<DrainPolicy>,
    },
    AwaitJobs {
        since: Timestamp,
    },
    Claim,
    Withdraw,
}

impl Grant {
    pub fn start(pacing: &Pacing, as_canary: bool, now: Timestamp) -> Self {
        let openings = pacing.maintenance_windows.iter().filter_map(|it| it.current_or_next(now).ok()?);
        Self::Start {
            soak: pacing.canary.as_ref().filter(|_| as_canary).map(|canary| canary.soak),
            by: openings.filter(|opening| opening.contains(&now)).map(|opening| opening.end).max(),
        }
    }

    pub fn patch(&self) -> Value {
        let unheld = |by: Option<Timestamp>| {
            json!({"annotations": {
                CLAIMED: null, names::HELD_BECAUSE: null, names::AWAITS_JOBS_SINCE: null, names::START_BY: by,
            }})
        };
        match self {
            Self::Start { soak, by } => {
                json!({"metadata": unheld(*by), "spec": {"hold": false, "soak": soak}})
            }
            Self::GoBack { token, drain } => {
                json!({"metadata": unheld(None), "spec": {"rollback": token, "rollbackDrain": drain}})
            }
            Self::Claim => json!({"metadata": {"annotations": {CLAIMED: "true"}}}),
            Self::Withdraw => json!({"metadata": {"annotations": {CLAIMED: null}}}),
            Self::AwaitJobs { since } => {
                json!({"metadata": {"annotations": {names::AWAITS_JOBS_SINCE: since}}})
            }
        }
    }

    pub fn gives_a_place(&self) -> bool {
        matches!(self, Self::Start { .. } | Self::GoBack { .. })
    }

    pub fn purpose(&self) -> &'static str {
        match self {
            Self::Start { .. } => "start",
            Self::GoBack { .. } => "turn back",
            Self::Claim => "claim a place for",
            Self::Withdraw => "withdraw the claim of",
            Self::AwaitJobs { .. } => "begin the wait for long jobs of",
        }
    }
}

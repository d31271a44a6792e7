//! Begins a standing order's next run.

use refit_api::RolloutPhase;

use super::progress::{Decision, Rollout};
use crate::plan::pacing;
use crate::{time, words};

impl Rollout<'_> {
    /// A run that is blocked makes way too, so that one node cannot keep the others from their updates for good.
    pub(super) fn repeat(&self, mut decision: Decision) -> Decision {
        let status = &mut decision.status;
        let (Some(every), Some(began), Some(run)) =
            (self.upgrade.spec.every, &status.started_at, &mut status.run)
        else {
            return decision;
        };
        let is_over = matches!(status.phase, RolloutPhase::Succeeded | RolloutPhase::Blocked);
        if !is_over
            || !status.in_progress.is_empty()
            || self.upgrade.is_rolled_back()
            || self.upgrade.is_aborted()
        {
            return decision;
        }
        let due = time::after(began.0, every);
        // Outside a window, what it stages would grow stale.
        let next = match pacing::closed(self.pacing(), due.max(self.now)) {
            Some(closed) => closed.until,
            None => Some(due),
        };
        run.expired = next.is_some_and(|next| next <= self.now);
        if let Some(next) = next.filter(|_| !run.expired) {
            decision.message =
                format!("{}; the next run begins at {}", decision.message, words::moment(next));
            decision.wake_at = decision.wake_at.into_iter().chain([next]).min();
        }
        decision
    }
}

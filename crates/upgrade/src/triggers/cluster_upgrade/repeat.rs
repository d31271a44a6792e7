//! Ends a run so that the next begins, and asks every host anew.

use refit_api::RolloutPhase;
use refit_protocol::Reboot;

use super::progress::{Decision, Rollout};
use crate::plan::pacing;
use crate::{time, words};

impl Rollout<'_> {
    /// What a host needs may have changed with the repair, or with time. So a retry asks them all again, unless
    /// that would reboot them again.
    pub(super) fn ask_again(&self, decision: &mut Decision) {
        let spec = &self.upgrade.spec;
        let is_retried = self.upgrade.pending_retry().is_some()
            && matches!(self.upgrade.phase(), RolloutPhase::Halted | RolloutPhase::Blocked)
            && !self.upgrade.is_rolled_back();
        let may_repeat = spec.version.is_none() && spec.procedure.maintenance.reboot != Some(Reboot::Always);
        if let Some(run) = decision.status.run.as_mut().filter(|_| is_retried && may_repeat) {
            run.expired = true;
        }
    }

    /// A run that has stopped without harming a host makes way too, so that a mirror's bad hour or one node
    /// cannot end the updates for good.
    pub(super) fn repeat(&self, mut decision: Decision) -> Decision {
        let is_harmless = self.own.iter().all(|update| !(update.halts_others() && update.has_applied()));
        let status = &mut decision.status;
        let (Some(every), Some(began), Some(run)) =
            (self.upgrade.spec.every, &status.started_at, &mut status.run)
        else {
            return decision;
        };
        let is_over = matches!(status.phase, RolloutPhase::Succeeded | RolloutPhase::Blocked)
            || (status.phase == RolloutPhase::Halted && is_harmless);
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
        run.expired |= next.is_some_and(|next| next <= self.now);
        if let Some(next) = next.filter(|_| !run.expired) {
            decision.message =
                format!("{}; the next run begins at {}", decision.message, words::moment(next));
            decision.wake_at = decision.wake_at.into_iter().chain([next]).min();
        }
        decision
    }
}

//! Gives workers the places in the budgets that they need to go back.

use jiff::Timestamp;
use kube::ResourceExt;
use refit_api::{NodePhase, RolloutPhase, names};
use refit_protocol::shortened;

use super::heed_control_planes;
use super::progress::{Decision, Rollout};
use crate::admission::{self, Grant, Holdup};
use crate::plan::rollback;
use crate::plan::route as survey;

use crate::{CachedUpdate, words};

impl<'a> Rollout<'a> {
    /// A canary that failed its soak is started work, so no pause, halt or window keeps it waiting.
    /// Returns what does.
    pub(super) fn restore_unhealthy(&self, decision: &mut Decision, now: Timestamp) -> Option<Holdup> {
        let unhealthy = |update: &&CachedUpdate| update.awaits_restore() || self.is_sent_back_again(update);
        let line: Vec<_> = self.own.iter().copied().filter(unhealthy).collect();
        let holdup = (!line.is_empty()).then(|| self.turn_back(&line, decision, now).err())??;
        decision.wake_by(holdup.changes_at(now));
        Some(holdup)
    }

    /// A worker that failed its gates, which are still the spec's, and has the new version all the same.
    pub(super) fn is_stranded(&self, update: &CachedUpdate) -> bool {
        let (wanted, had) = (&self.upgrade.spec, &update.spec);
        update.phase() == NodePhase::Failed
            && update.status.as_ref().is_some_and(|status| status.failure.is_some())
            && (&wanted.version, &wanted.procedure.gates, &wanted.procedure.hooks)
                == (&had.version, &had.procedure.gates, &had.procedure.hooks)
            && rollback::obstacle(update, self.cluster).is_none()
    }

    /// To retry a stranded worker is to restore it first. Forgetting it would count it as upgraded.
    pub(super) fn is_sent_back_again(&self, update: &CachedUpdate) -> bool {
        self.upgrade.pending_retry().is_some()
            && self.is_stranded(update)
            && update.is_released()
            && update.spec.rollback != Some(self.token())
            && self.is_reachable(update)
    }

    fn is_reachable(&self, update: &CachedUpdate) -> bool {
        self.cluster.node_of(update).is_some_and(|node| node.ready)
    }

    fn is_back(&self, update: &CachedUpdate) -> bool {
        let from = update.status.as_ref().and_then(|status| status.from_version.as_ref());
        let never_left = self.cluster.node_of(update).zip(from).is_some_and(|(node, from)| node.runs(from));
        matches!(update.phase(), NodePhase::RolledBack | NodePhase::Restored)
            || (never_left && update.is_released() && !update.needs_repair())
    }

    /// The workers that a rollback has yet to ask.
    pub(super) fn to_roll_back(&self) -> Vec<&'a CachedUpdate> {
        let token = self.token();
        let waits = |update: &&CachedUpdate| {
            !update.is_disruptive()
                && !update.needs_repair()
                && update.metadata.deletion_timestamp.is_none()
                && update.spec.rollback.as_ref() != Some(&token)
                && rollback::obstacle(update, self.cluster).is_none()
        };
        self.own.iter().copied().filter(waits).collect()
    }

    pub(super) fn roll_back(&self, mut decision: Decision, ahead: Option<&str>, now: Timestamp) -> Decision {
        let line = self.to_roll_back();
        let changed = self.own.iter().filter(|update| update.has_applied() && !update.is_control_plane());
        let (back, away): (Vec<&&CachedUpdate>, Vec<_>) = changed.partition(|update| self.is_back(update));
        let tally =
            format!("{} of {} rolled back", back.len(), words::count(back.len() + away.len(), "worker"));
        let broken = away.iter().find(|update| update.needs_repair() && update.is_going_back());

        let holdup = match (broken, ahead) {
            (Some(update), _) => Some(Holdup::lasting(self.why_not_back(&[update]))),
            _ if line.is_empty() => None,
            (_, Some(ahead)) => {
                Some(Holdup::passing(format!("waiting for ClusterUpgrade {ahead} to finish")))
            }
            _ => match admission::outside(&self.pacing().maintenance_windows, now) {
                Some(closed) if !self.upgrade.rolls_back_at_once() => {
                    self.restore_unhealthy(&mut decision, now);
                    let reason = format!("{}; `refit rollback --now` does not wait", closed.reason);
                    Some(Holdup { reason, ..closed })
                }
                _ => self.turn_back(&line, &mut decision, now).err(),
            },
        };
        decision.wake_by(holdup.as_ref().and_then(|holdup| holdup.changes_at(now)));

        let releasing =
            self.own.iter().any(|update| !update.is_released() && !update.phase().is_in_service());
        let (phase, doing) = match holdup {
            Some(holdup) if broken.is_some() => (RolloutPhase::Halted, holdup.reason),
            _ if !decision.status.in_progress.is_empty() => (
                RolloutPhase::RollingBack,
                format!("working on {}", words::some_of(&decision.status.in_progress)),
            ),
            _ if releasing => (RolloutPhase::RollingBack, "releasing nodes".into()),
            Some(holdup) if holdup.blocks(now) => (RolloutPhase::Blocked, holdup.reason),
            Some(holdup) => (RolloutPhase::Waiting, holdup.reason),
            None if !line.is_empty() => (RolloutPhase::Waiting, "waiting for a place in the budget".into()),
            None if !away.is_empty() => (RolloutPhase::Blocked, self.why_not_back(&away)),
            None => return decision.with(RolloutPhase::RolledBack, tally + &self.what_stays()),
        };
        decision.with(phase, format!("{tally}; {doing}"))
    }

    fn turn_back(
        &self,
        line: &[&'a CachedUpdate],
        decision: &mut Decision,
        now: Timestamp,
    ) -> Result<(), Holdup> {
        let busy = self.busy();
        heed_control_planes(self.cluster, &busy)?;
        // The spec may by now name a version that a survey refuses.
        let workers = survey::selected_workers(&self.upgrade.spec, self.cluster);
        let budget = self.upgrade.spec.max_unavailable.of(workers.len());
        let (line, away): (Vec<&CachedUpdate>, Vec<_>) =
            line.iter().partition(|update| self.is_reachable(update));
        if line.is_empty() {
            let names = words::some_of(away.iter().map(|update| &update.spec.node_name));
            let nodes = away.iter().filter_map(|update| self.cluster.node_of(update));
            return Err(Holdup::by(nodes, format!("waiting for {names} to be Ready, or to be removed")));
        }
        let choice = self.choose(budget, workers, &busy, (&line, None), now);
        decision.grant(
            choice,
            &Grant::GoBack { token: self.token(), drain: Some(self.upgrade.drain_back()) },
            now,
        )
    }

    /// Each worker is asked once for each request, so a new request tries the failed ones again.
    fn token(&self) -> String {
        shortened(self.upgrade.annotations().get(names::RETRY).map_or("asked", String::as_str), 60)
    }

    fn why_not_back(&self, away: &[&&CachedUpdate]) -> String {
        let why = |update: &&&CachedUpdate| {
            let name = &update.spec.node_name;
            if update.needs_repair() {
                return format!("{name}: {}, then delete its NodeUpdate", update.message());
            }
            let obstacle = rollback::obstacle(update, self.cluster).filter(|_| !update.is_going_back());
            format!("{name}: {}", obstacle.as_deref().unwrap_or(update.message()))
        };
        words::first_of(&away.iter().map(why).collect::<Vec<_>>())
    }

    fn what_stays(&self) -> String {
        let upgraded = self.own.iter().filter(|update| update.is_control_plane() && update.has_applied());
        match words::some_of(upgraded.map(|update| &update.spec.node_name)) {
            names if names.is_empty() => String::new(),
            names => format!("; not {names}, since {}", rollback::CONTROL_PLANES_STAY),
        }
    }
}

//! Takes the workers of a ClusterUpgrade's last run back.

use kube::ResourceExt;
use refit_api::{HostState, NodePhase, RolloutPhase, names};
use refit_protocol::shortened;
use refit_runtime::Wait;

use super::progress::{Decision, Rollout};
use crate::admission::{Round, Run};
use crate::plan::{pacing, rollback, route};
use crate::{CachedUpdate, words};

impl<'a> Rollout<'a> {
    /// A canary that failed its soak is started work, so no pause, halt or window keeps it waiting.
    /// Returns what does.
    pub(super) fn restore_unhealthy(&self, decision: &mut Decision, round: &mut Round<'a>) -> Option<Wait> {
        let is_due = |update: &&CachedUpdate| {
            (update.awaits_restore() || self.is_sent_back_again(update)) && !round.has_slot(update)
        };
        let queue: Vec<_> = self.own.iter().copied().filter(is_due).collect();
        if queue.is_empty() { None } else { self.turn_back(queue, decision, round) }
    }

    /// A worker that failed its gates, which are still the spec's, and has the new version all the same.
    pub(super) fn is_stranded(&self, update: &CachedUpdate) -> bool {
        let (wanted, had) = (&self.upgrade.spec, &update.spec);
        update.phase() == NodePhase::Failed
            && update.status.as_ref().is_some_and(|status| status.failure.is_some())
            && self.is_for_version(update)
            && (&wanted.procedure.gates, &wanted.procedure.hooks)
                == (&had.procedure.gates, &had.procedure.hooks)
            && rollback::obstacle(update, self.cluster).is_none()
    }

    /// To retry a stranded worker is to restore it first. Forgetting it would count it as upgraded.
    pub(super) fn is_sent_back_again(&self, update: &CachedUpdate) -> bool {
        self.upgrade.pending_retry().is_some()
            && self.is_stranded(update)
            && update.is_released()
            && update.spec.rollback != Some(self.token())
            && self.cluster.node_of(update).is_some_and(|node| node.ready)
    }

    /// The updates that changed a host in the run that is rolled back.
    fn changed(&self) -> impl Iterator<Item = &'a CachedUpdate> {
        let run = self.upgrade.run();
        let is_of_run =
            move |update: &CachedUpdate| run.as_ref().is_some_and(|run| update.is_of_run(&run.id));
        self.own
            .iter()
            .copied()
            .filter(move |update| update.has_applied() && rollback::has_backup(update) && is_of_run(update))
    }

    /// The workers that a rollback has yet to ask.
    pub(super) fn to_roll_back(&self) -> Vec<&'a CachedUpdate> {
        let token = self.token();
        let waits = |update: &&CachedUpdate| {
            !update.is_disruptive()
                && update.host() != HostState::Broken
                && update.metadata.deletion_timestamp.is_none()
                && update.spec.rollback.as_ref() != Some(&token)
                && rollback::obstacle(update, self.cluster).is_none()
        };
        self.changed().filter(waits).collect()
    }

    pub(super) fn roll_back(
        &self,
        mut decision: Decision,
        ahead: Option<&str>,
        round: &mut Round<'a>,
    ) -> Decision {
        let mut queue = self.to_roll_back();
        let workers = self.changed().filter(|update| !update.is_control_plane());
        let (back, away): (Vec<_>, Vec<_>) =
            workers.partition(|update| rollback::is_back(update, self.cluster));
        let tally =
            format!("{} of {} rolled back", back.len(), words::count(back.len() + away.len(), "worker"));
        let broken = away.iter().copied().find(|it| it.host() == HostState::Broken && it.is_going_back());
        queue.retain(|update| !round.has_slot(update));
        let has_queue = !queue.is_empty();
        let closed = pacing::closed_window(&self.pacing().maintenance_windows, self.now);
        let wait = match (broken, ahead, closed) {
            (Some(update), ..) => Some(Wait::blocked(self.why_not_back(&[update]))),
            (_, None, _) if !has_queue => self.restore_unhealthy(&mut decision, round),
            _ if !has_queue => None,
            (_, Some(ahead), _) => {
                Some(Wait::transient(format!("waiting for ClusterUpgrade {ahead} to finish")))
            }
            (.., Some(closed)) if !self.upgrade.rolls_back_at_once() => {
                self.restore_unhealthy(&mut decision, round);
                decision.note_wait(&closed);
                Some(Wait { message: format!("{closed}; `refit rollback --now` does not wait"), ..closed })
            }
            _ => self.turn_back(queue, &mut decision, round),
        };
        let (phase, doing) = match wait {
            Some(wait) if broken.is_some() => (RolloutPhase::Halted, wait.message),
            _ if !decision.status.in_progress.is_empty() => (
                RolloutPhase::RollingBack,
                format!("working on {}", words::some_of(&decision.status.in_progress)),
            ),
            _ if self.is_releasing() => (RolloutPhase::RollingBack, "releasing nodes".into()),
            Some(wait) if wait.is_blocked() => (RolloutPhase::Blocked, wait.message),
            Some(wait) => (RolloutPhase::Waiting, wait.message),
            None if has_queue => (RolloutPhase::Waiting, "waiting for a slot".into()),
            None if !away.is_empty() => (RolloutPhase::Blocked, self.why_not_back(&away)),
            None => return decision.with(RolloutPhase::RolledBack, tally + &self.what_stays()),
        };
        decision.with(phase, format!("{tally}; {doing}"))
    }

    fn turn_back(
        &self,
        queue: Vec<&'a CachedUpdate>,
        decision: &mut Decision,
        round: &mut Round<'a>,
    ) -> Option<Wait> {
        // The spec may by now name nodes or a version that are refused.
        let selector = self.upgrade.run().unwrap_or_else(|| self.run.clone()).node_selector;
        let workers = route::selected_workers(&selector, self.cluster);
        let max_unavailable = self.upgrade.spec.max_unavailable.of(workers.len());
        let run = Run { workers, max_unavailable, queue, ..Run::empty(self.pacing(), &self.procedure) };
        let hold = round.roll_back(&run, &self.token(), Some(&self.upgrade.drain_back())).err();
        decision.status.in_progress = self.in_progress(round);
        let wait = hold?.wait();
        decision.note_wait(&wait);
        Some(wait)
    }

    /// Each worker is asked once for each request, so a new request tries the failed ones again.
    fn token(&self) -> String {
        shortened(self.upgrade.annotations().get(names::RETRY).map_or("asked", String::as_str), 60)
    }

    fn why_not_back(&self, away: &[&CachedUpdate]) -> String {
        let why = |update: &&CachedUpdate| {
            let name = &update.spec.node_name;
            if update.host() == HostState::Broken {
                return format!("{name}: {}, then delete its NodeUpdate", update.message());
            }
            let obstacle = rollback::obstacle(update, self.cluster).filter(|_| !update.is_going_back());
            format!("{name}: {}", obstacle.as_deref().unwrap_or(update.message()))
        };
        words::first_of(&away.iter().map(why).collect::<Vec<_>>())
    }

    fn what_stays(&self) -> String {
        let upgraded = self.changed().filter(|it| it.is_control_plane() && it.host() != HostState::Restored);
        match words::some_of(upgraded.map(|update| &update.spec.node_name)) {
            names if names.is_empty() => String::new(),
            names => format!("; not {names}, since {}", rollback::CONTROL_PLANES_STAY),
        }
    }
}

//! Checks every node, asks admission to start some, and says what came of it.

use refit_api::{NodePhase, RolloutPhase};
use refit_runtime::{Cached, Wait};

use super::progress::{Decision, LISTED_PROBLEMS, Rollout, TO_CONTINUE, is_stalled};
use super::updates::is_for;
use crate::admission::{Hold, Round, Run, wait_for_nodes};
use crate::observe::Node;
use crate::plan::route::{Move, Route, Stage};
use crate::{CachedUpdate, words};

impl<'a> Rollout<'a> {
    pub(super) fn advance(
        &self,
        route: &Route<'a>,
        run: &Run<'_, 'a>,
        mut decision: Decision,
        tally: &str,
        round: &mut Round<'a>,
    ) -> Decision {
        let prepared = self.prepare(route, &decision.writes);
        decision.writes.extend(prepared);
        for update in &self.own {
            round.follow_long_jobs(update, run.pacing);
        }
        let unchecked = self.unchecked(route);
        // No node starts while a check that could halt the rollout is still open.
        let is_checking = !unchecked.is_empty() || !decision.writes.is_empty();
        let mut hold = if is_checking { None } else { round.start(run).err() };
        // Workers that cannot be maintained must not let a control plane's certificates expire.
        let is_stuck = match &hold {
            None => run.queue.is_empty(),
            Some(Hold::Halted(_) | Hold::Blockers { .. } | Hold::Promotion(_)) => false,
            Some(hold) => hold.wait().is_blocked(),
        };
        if is_stuck && !is_checking && matches!(run.stages, [_, last] if last.only_maintains()) {
            hold = round.start(&self.as_run(route, 1)).err().or(hold);
        }
        if let Some(hold) = &hold {
            decision.note_wait(&hold.wait());
        }
        decision.status.in_progress = self.in_progress(round);
        decision.status.awaits_promotion = matches!(hold, Some(Hold::Promotion(_)));
        if let Some(run) = decision.status.run.as_mut().filter(|_| decision.status.awaits_promotion) {
            run.canary_version = self.canary_version(route);
        }

        let lacking =
            self.own.iter().find_map(|update| Some((&update.spec.node_name, update.why_not_begun()?)));
        let soaking = self.own.iter().find(|update| update.phase().is_in_service());
        let (phase, doing) = match (lacking, soaking, hold) {
            (Some((_, wait)), ..) if wait.blocked => (RolloutPhase::Blocked, wait.message.clone()),
            _ if !decision.status.in_progress.is_empty() => {
                let lack =
                    lacking.map(|(node, wait)| format!("; {node}: {}", wait.message)).unwrap_or_default();
                (
                    RolloutPhase::Upgrading,
                    format!("working on {}{lack}", words::some_of(&decision.status.in_progress)),
                )
            }
            _ if is_checking => {
                // Names would cost a write for each node.
                let few = if (1..=3).contains(&unchecked.len()) {
                    words::some_of(unchecked)
                } else {
                    "nodes".into()
                };
                (RolloutPhase::Upgrading, format!("checking and staging {few}"))
            }
            (_, Some(canary), _) => {
                (RolloutPhase::Soaking, format!("canary {}: {}", canary.spec.node_name, canary.message()))
            }
            (.., Some(hold @ Hold::Promotion(_))) => (RolloutPhase::Paused, format!("{hold}; {TO_CONTINUE}")),
            (.., hold) => {
                if let Some(Hold::Blockers { notes, .. }) = &hold {
                    decision.status.problems = notes.iter().take(LISTED_PROBLEMS).cloned().collect();
                }
                let wait = hold.map_or_else(|| self.remainder(route, &decision, round), |hold| hold.wait());
                decision.note_wait(&wait);
                (if wait.is_blocked() { RolloutPhase::Blocked } else { RolloutPhase::Waiting }, wait.message)
            }
        };
        decision.with(phase, format!("{tally}; {doing}"))
    }

    pub(super) fn staged_update_for(&self, next: &Move<'_>) -> Option<&'a CachedUpdate> {
        let update = self.held_update_of(next.node).filter(|update| is_for(update, next))?;
        (next.node.ready && update.phase() == NodePhase::Staged).then_some(update)
    }

    /// Why nodes remain although admission holds none.
    fn remainder(&self, route: &Route<'a>, decision: &Decision, round: &Round<'a>) -> Wait {
        let (ready, unready): (Vec<_>, Vec<_>) =
            route.stages.iter().take(1).flat_map(Stage::nodes).partition(|node| node.ready);
        let unexplained =
            ready.into_iter().filter(|node| self.update_of(node).is_none_or(|update| !is_stalled(update)));
        let (unreadable, taken): (Vec<_>, Vec<_>) =
            unexplained.partition(|node| self.update_of(node).is_none());
        let foreign: Vec<_> =
            taken.iter().copied().filter(|node| self.held_update_of(node).is_none()).collect();
        let names = |nodes: &[&Cached<Node>]| words::some_of(nodes.iter().map(|node| node.name()));
        if !taken.is_empty() {
            let others =
                if foreign.is_empty() { words::some_of(round.busy_nodes()) } else { names(&foreign) };
            Wait::transient(format!("waiting for the NodeUpdate that something else made for {others}"))
        } else if !unready.is_empty() {
            let message = format!("waiting for {} to be Ready, or to be removed", names(&unready));
            wait_for_nodes(unready, self.now, message)
        } else if !unreadable.is_empty() {
            Wait::blocked(words::unreadable_update(&names(&unreadable)))
        } else if self.own.iter().any(|update| !update.is_released() && update.phase() != NodePhase::Staged) {
            Wait::transient("releasing nodes")
        } else {
            Wait::blocked(words::first_of(&decision.status.problems))
        }
    }
}

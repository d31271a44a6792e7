//! Which evictions a drain asks for now.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use refit_api::{Blocker, BlockerReason};
use refit_runtime::Key;

use super::{Drain, Leaving};
use crate::observe::PodState;
use crate::observe::evictions::{Answer, Answers, Eviction};

/// For refusals that have no event to wait for.
const RETRY_REFUSED: SignedDuration = SignedDuration::from_secs(5);

/// A replacement starts on another node, whose pods do not wake this drain. The look is only at the cache.
const LOOK_FOR_REPLICA: SignedDuration = SignedDuration::from_millis(500);

/// A reconcile hears nothing, not even an abort, until its evictions are answered.
const EVICTED_AT_ONCE: usize = 120;

#[derive(Debug, Default, PartialEq)]
pub struct Progress {
    pub evict: Vec<Eviction>,
    /// What the other pods wait for, the most telling first.
    pub waiting: Vec<Blocker>,
    pub retry_at: Option<Timestamp>,
    /// These evictions take all the room of a budget that more of the node's pods need.
    pub uses_up_a_budget: bool,
}

impl Progress {
    fn retry_by(&mut self, time: Timestamp) {
        self.retry_at = Some(self.retry_at.map_or(time, |earlier| earlier.min(time)));
    }
}

impl<'a> Drain<'a> {
    /// A workload's last replicas wait for each other until `patient_until`.
    pub fn progress(&self, answers: &Answers, now: Timestamp, patient_until: Timestamp) -> Progress {
        let mut progress = Progress::default();
        let mut spent: HashMap<&Key, usize> = HashMap::new();
        let has_gone = |leaving: &Leaving<'_>| {
            leaving.pod.state == PodState::Terminating
                || answers.get(&leaving.pod.id.uid) == Some(&Answer::Accepted)
        };
        let first = self.leaving.iter().map(|leaving| leaving.order).min();
        let due: Vec<_> = self.leaving.iter().filter(|leaving| Some(leaving.order) == first).collect();
        for &leaving in &due {
            let budget_version = leaving.budgets.first().map(|budget| budget.id.resource_version.clone());
            let answer = answers.get(&leaving.pod.id.uid);
            let mut detail = None;
            let wait = match answer {
                _ if has_gone(leaving) => Some(BlockerReason::Terminating),
                _ if leaving.completes => Some(BlockerReason::NotCompleted),
                _ if leaving.budgets.len() > 1 => Some(BlockerReason::BudgetsOverlap),
                Some(Answer::OverBudget(version)) if budget_version.as_ref() == Some(version) => {
                    Some(BlockerReason::BudgetExhausted)
                }
                Some(Answer::Refused { at, message }) if now < *at + RETRY_REFUSED => {
                    progress.retry_by(*at + RETRY_REFUSED);
                    detail = Some(message.clone());
                    Some(BlockerReason::EvictionRefused)
                }
                _ if now < patient_until && self.is_last_replica(leaving, answers) => {
                    progress.retry_by(patient_until.min(now + LOOK_FOR_REPLICA));
                    Some(BlockerReason::LastReplica)
                }
                _ if self.would_starve(leaving, due.iter().copied().filter(|other| !has_gone(other))) => {
                    continue;
                }
                _ => leaving.charged_to().and_then(|budget| {
                    let spent = spent.entry(&budget.id.key).or_default();
                    *spent += 1;
                    progress.uses_up_a_budget |= budget.allowed > 0 && *spent > budget.allowed;
                    // Some operators relax their budget only once they have seen an eviction fail.
                    let knocks =
                        budget.is_operators(leaving.pod) && !matches!(answer, Some(Answer::OverBudget(_)));
                    (*spent > budget.allowed && !knocks).then_some(BlockerReason::BudgetExhausted)
                }),
            };
            match wait {
                Some(reason) => progress.waiting.push(Blocker { detail, ..leaving.blocker(reason) }),
                None => progress.evict.push(Eviction { pod: leaving.pod.id.clone(), budget_version }),
            }
        }
        // Those that were refused before must not crowd out the rest.
        progress.evict.sort_by_key(|eviction| answers.contains_key(&eviction.pod.uid));
        progress.evict.truncate(EVICTED_AT_ONCE);
        progress.waiting.sort_by_key(|blocker| blocker.reason);
        progress
    }

    /// A pod that stays down takes from its budget for good, so those that can move go before it.
    fn would_starve<'l>(&self, leaving: &Leaving<'a>, mut left: impl Iterator<Item = &'l Leaving<'a>>) -> bool
    where
        'a: 'l,
    {
        let Some(budget) = leaving.charged_to() else { return false };
        leaving.operators_budget().is_none()
            && self.is_stranded(leaving)
            && left.any(|other| other.draws_on(budget) && !self.is_stranded(other))
    }
}

//! What no amount of waiting would solve.

use jiff::Timestamp;
use refit_api::{Blocker, BlockerReason, LongJobs, NodePhase, NodeUpdate};
use refit_runtime::Cached;

use super::{Drain, Leaving, Terms};
use crate::observe::{ClusterState, Owner, Pdb, Pod, PodState};

impl<'a> Drain<'a> {
    /// While there is any, nothing is evicted.
    pub fn blockers(&self) -> Vec<Blocker> {
        let mut blockers: Vec<_> =
            self.evicted().filter_map(|leaving| self.lasting_obstacle(leaving)).collect();
        blockers.extend(self.reboot_blockers());
        blockers
    }

    /// For a worker that has yet to wait for its long jobs, which may have ended by then.
    pub fn blockers_beside(&self, jobs: &LongJobs, now: Timestamp) -> Vec<Blocker> {
        let mut blockers = self.blockers();
        if !blockers.is_empty() && !self.around.node.is_control_plane() {
            let jobs: Vec<_> = self.long_jobs(jobs, now).map(|(pod, _)| pod.id.key.to_string()).collect();
            blockers.retain(|blocker| !jobs.contains(&blocker.pod));
        }
        blockers
    }

    fn lasting_obstacle(&self, leaving: &Leaving<'a>) -> Option<Blocker> {
        let (pod, policy) = (leaving.pod, self.terms.policy);
        let users_budgets = leaving.budgets.iter().filter(|budget| !budget.is_operators(pod));
        let reason = if pod.owner != Owner::Controller && !policy.force {
            BlockerReason::NoController
        } else if pod.uses_empty_dir && !policy.delete_empty_dir_data {
            BlockerReason::LocalData
        } else if users_budgets.count() > 1 {
            BlockerReason::SeveralBudgets
        } else if leaving.operators_budget().is_some()
            || pod.controller.as_ref().is_some_and(|it| &*it.kind == "Job")
        {
            // An operator may relax its budget, and a Job's pod ends by itself.
            return None;
        } else {
            let budget = leaving.charged_to()?;
            if !budget.never_allows || self.slack_of(budget, pod) > 0 {
                return self.stranded_beyond(budget, leaving);
            }
            BlockerReason::BudgetAllowsNone
        };
        Some(leaving.blocker(reason))
    }

    /// If more pods would stay down than the budget can spare. It is said of the first of them.
    fn stranded_beyond(&self, budget: &'a Cached<Pdb>, leaving: &Leaving<'a>) -> Option<Blocker> {
        let counts = |it: &&Leaving<'a>| it.pod.state == PodState::Ready && it.draws_on(budget);
        let slack = self.slack_of(budget, leaving.pod);
        if budget.expected == 0 || self.leaving.iter().filter(counts).nth(slack).is_none() {
            return None;
        }
        let stranded: Vec<_> = self.leaving.iter().filter(counts).filter(|it| self.is_stranded(it)).collect();
        if stranded.len() <= slack || stranded[0].pod.id != leaving.pod.id {
            return None;
        }
        let detail = self.around.pin_of(leaving.pod).map(|pin| pin.to_string());
        Some(Blocker { detail, ..leaving.blocker(BlockerReason::CannotMove) })
    }

    /// Between an eviction and its replacement, a budget counts fewer pods than their controller wants.
    pub(super) fn slack_of(&self, budget: &Pdb, pod: &Cached<Pod>) -> usize {
        let replicas = self.around.cluster.replicas.as_ref().ok();
        let wanted = replicas.and_then(|replicas| replicas.wanted_beside(pod)).unwrap_or(0);
        budget.slack + wanted.saturating_sub(budget.expected)
    }

    /// Whether nothing has changed about a pod that a drain gave up over.
    fn still_holds(&self, blocker: &Blocker) -> bool {
        let mut same = self.leaving.iter().filter(|leaving| leaving.pod.id.key.to_string() == blocker.pod);
        same.any(|leaving| {
            leaving.is_short()
                || leaving.completes
                || leaving.budgets.len() > 1
                || matches!(blocker.reason, BlockerReason::EvictionRefused | BlockerReason::Terminating)
        })
    }
}

/// Whether a worker's drain was blocked, and is worth another try.
pub fn has_unblocked(update: &NodeUpdate, cluster: &ClusterState) -> bool {
    let (Some(node), Some(status)) = (cluster.node_of(update), &update.status) else { return false };
    // Without any blocker, nothing would show that the cause has gone.
    if status.phase != NodePhase::Blocked || update.is_control_plane() || status.blockers.is_empty() {
        return false;
    }
    let Some(terms) = Terms::of(update, node, false) else { return true };
    let Ok(drain) = Drain::of(node, cluster, terms) else { return false };
    // The uncordon brings the evicted pods back, so the next round would end as this one did.
    if (status.has_evicted || status.drew_on_budget) && drain.pods_left() > 0 {
        return false;
    }
    drain.blockers().is_empty()
        && drain.reboot_delays().is_empty()
        && !status.blockers.iter().any(|blocker| drain.still_holds(blocker))
}

//! A reboot stops the pods that a drain leaves, and no API server asks their budgets.

use refit_api::{Blocker, BlockerReason};
use refit_runtime::Cached;

use super::Drain;
use super::fate::Stay;
use crate::observe::{Owner, Pdb, Pod, PodState};

/// A Ready pod under a budget that is on the node when it reboots, or is likely to be.
pub struct Rebooted<'a> {
    pub pod: &'a Cached<Pod>,
    pub budget: &'a Cached<Pdb>,
    /// Only the scheduler knows whether it will be there, and nothing can keep it away.
    pub is_tolerant: bool,
    /// It is not there yet, but the pod that it will replace is.
    pub is_foreseen: bool,
}

impl<'a> Drain<'a> {
    /// In order of budget.
    pub(super) fn rebooted(&self) -> Vec<Rebooted<'a>> {
        if !self.terms.reboots {
            return Vec::new();
        }
        let comes_back = |pod: &Pod| pod.owner == Owner::Controller && pod.bypasses_cordon();
        let returning = self.running().filter(|pod| comes_back(pod)).map(|pod| (pod, Stay::CameBack, true));
        let staying = self.staying.iter().map(|&(pod, why)| (pod, why, false));
        let mut rebooted = Vec::new();
        for (pod, why, is_foreseen) in
            staying.chain(returning).filter(|(pod, ..)| pod.state == PodState::Ready)
        {
            // One that counts no pods, as over a DaemonSet with maxUnavailable, protects none.
            let budgets = self.around.workloads.budgets_of(pod).filter(|budget| budget.expected > 0);
            let is_tolerant = why == Stay::CameBack && !pod.names_its_node;
            // An operator that names a node heeds the cordon itself.
            let budgets = budgets.filter(|budget| !is_foreseen || is_tolerant || !budget.is_operators(pod));
            rebooted.extend(budgets.map(|budget| Rebooted { pod, budget, is_tolerant, is_foreseen }));
        }
        rebooted.sort_by_key(|it| (&it.budget.id.key, it.is_tolerant));
        rebooted
    }

    /// Where the pods that are certain to be there are more than their budget could ever spare.
    pub(super) fn reboot_blockers(&self) -> Vec<Blocker> {
        self.for_each_budget(|pods, slack| {
            let first = &pods[0];
            let certain = pods.iter().filter(|it| !it.is_tolerant).count();
            (certain > slack && !first.budget.is_operators(first.pod)).then(|| {
                let detail = Some(if first.pod.names_its_node && self.terms.evicts {
                    "returns to the node by its nodeName".to_owned()
                } else {
                    "stays on the node".to_owned()
                });
                Blocker { detail, ..first.blocker(BlockerReason::RebootOverBudget) }
            })
        })
    }

    /// Where a budget lacks room at the moment. Tolerant pods can wait for no more than all that it has.
    pub fn reboot_delays(&self) -> Vec<Blocker> {
        self.for_each_budget(|pods, slack| {
            let there = || pods.iter().filter(|it| !it.is_foreseen);
            let needed = there().count().min(slack.max(1).max(there().filter(|it| !it.is_tolerant).count()));
            (pods[0].budget.allowed < needed).then(|| pods[0].blocker(BlockerReason::BudgetExhausted))
        })
    }

    /// Where tolerant pods make a reboot stop more pods than their budget allows, or may.
    pub fn reboot_overdrafts(&self) -> Vec<String> {
        self.for_each_budget(|pods, slack| {
            let last = pods.last().filter(|it| it.is_tolerant)?;
            // The emptied node draws the replacements of other nodes' pods too.
            let most = if last.is_foreseen { last.budget.expected } else { pods.len() };
            (most > slack).then(|| {
                format!(
                    "pod {} and its like tolerate the cordon, so no drain can keep them away, and the reboot may \
                     stop up to {most} of them although the PodDisruptionBudget {} allows {slack}; narrow their \
                     tolerations",
                    last.pod.id.key,
                    last.budget.name()
                )
            })
        })
    }

    /// `judge` gets a budget's pods, and how many it lets go when all are Ready.
    fn for_each_budget<T>(&self, judge: impl Fn(&[Rebooted<'a>], usize) -> Option<T>) -> Vec<T> {
        let rebooted = self.rebooted();
        let by_budget = rebooted.chunk_by(|one, next| std::ptr::eq(one.budget, next.budget));
        by_budget.filter_map(|pods| judge(pods, self.slack_of(pods[0].budget, pods[0].pod))).collect()
    }
}

impl Rebooted<'_> {
    fn blocker(&self, reason: BlockerReason) -> Blocker {
        Blocker {
            pod: self.pod.id.key.to_string(),
            reason,
            budgets: vec![self.budget.name().to_owned()],
            detail: None,
        }
    }
}

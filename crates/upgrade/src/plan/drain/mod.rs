//! What becomes of a node's pods while it is out of service: which leave, in what order, and what stands in
//! the way.

mod blockers;
mod coverage;
mod fate;
mod last_replicas;
mod mobility;
mod progress;
mod reboot;
mod risks;
mod terms;
mod volumes;

#[cfg(test)]
mod tests;

use std::cell::OnceCell;

use jiff::Timestamp;
use kube::core::{Selector, SelectorExt};
use refit_api::{Blocker, BlockerReason, LongJobs};
use refit_runtime::{Cached, Unknown};

pub use blockers::has_unblocked;
pub use coverage::Coverage;
use coverage::Pdbs;
use fate::{Fate, Fates, Stay};
use mobility::Surroundings;
pub use terms::{Terms, is_needed, is_needed_going_back};

use crate::observe::{ClusterState, Node, Owner, Pdb, Pod, PodState};

/// The pods of one node.
pub struct Drain<'a> {
    terms: Terms<'a>,
    around: Surroundings<'a>,
    leaving: Vec<Leaving<'a>>,
    staying: Vec<(&'a Cached<Pod>, Stay)>,
}

struct Leaving<'a> {
    pod: &'a Cached<Pod>,
    /// Only those that the API server will consult.
    budgets: Pdbs<'a>,
    order: i32,
    /// It leaves by ending, and is never evicted.
    completes: bool,
    is_stranded: OnceCell<bool>,
}

/// A drain that has begun.
#[derive(Clone, Copy)]
pub struct Underway<'a> {
    pub since: Timestamp,
    /// Knows the nodes whose own drains are about to begin, which no cordon shows yet.
    pub is_next: &'a dyn Fn(&str) -> bool,
}

impl<'a> Drain<'a> {
    /// As it would go if it began now.
    pub fn of(
        node: &'a Cached<Node>,
        cluster: &'a ClusterState,
        terms: Terms<'a>,
    ) -> Result<Self, &'a Unknown> {
        Self::new(node, cluster, terms, None, &mut Coverage::default())
    }

    /// One `coverage` serves all the drains that are planned on one snapshot.
    pub fn new(
        node: &'a Cached<Node>,
        cluster: &'a ClusterState,
        terms: Terms<'a>,
        underway: Option<Underway<'a>>,
        coverage: &mut Coverage<'a>,
    ) -> Result<Self, &'a Unknown> {
        let workloads = cluster.workloads.as_ref()?;
        let around = Surroundings { node, cluster, workloads, underway };
        let fates = Fates::new(around, terms);
        let (mut leaving, mut staying) = (Vec::new(), Vec::new());
        for pod in Pod::living_on(&workloads.pods, node.name()) {
            match fates.of(pod) {
                Fate::Stays(why) => staying.push((pod, why)),
                Fate::Leaves { order, completes } => {
                    let is_judged = !completes && matches!(pod.state, PodState::Ready | PodState::NotReady);
                    let budgets =
                        if is_judged { coverage.budgets_of(pod, workloads) } else { Pdbs::default() };
                    leaving.push(Leaving { pod, budgets, order, completes, is_stranded: OnceCell::new() });
                }
            }
        }
        Ok(Self { terms, around, leaving, staying })
    }

    pub fn evicts(&self) -> bool {
        self.terms.evicts
    }

    pub fn pods_left(&self) -> usize {
        self.leaving.len()
    }

    /// Whether a pod that was made at this time stays, as one that came back.
    pub fn came_back_at(&self, time: Timestamp) -> bool {
        self.staying.iter().any(|(pod, why)| *why == Stay::CameBack && pod.created == Some(time))
    }

    /// The pods that an eviction would stop.
    pub fn running(&self) -> impl Iterator<Item = &'a Cached<Pod>> {
        self.evicted().map(|leaving| leaving.pod)
    }

    /// Those of them that a controller will start again.
    pub fn replaced(&self) -> impl Iterator<Item = &'a Cached<Pod>> {
        self.running().filter(|pod| pod.owner == Owner::Controller)
    }

    /// Those that are to be let finish, each with when its own request for that runs out.
    pub fn long_jobs(
        &self,
        jobs: &LongJobs,
        now: Timestamp,
    ) -> impl Iterator<Item = (&'a Cached<Pod>, Timestamp)> {
        let selector = jobs.selector.clone().and_then(|selector| Selector::try_from(selector).ok());
        self.running().filter_map(move |pod| {
            let is_selected = selector.iter().any(|it| it.matches(&pod.labels));
            Some((pod, if is_selected { Timestamp::MAX } else { pod.undisturbed_until(now)? }))
        })
    }

    /// A budget for each eviction that draws on one.
    pub fn charges(&self) -> impl Iterator<Item = &'a Cached<Pdb>> {
        self.leaving.iter().filter_map(Leaving::charged_to)
    }

    /// A budget for each evicted pod that is down until the node is back.
    pub fn lasting_charges(&self) -> impl Iterator<Item = &'a Cached<Pdb>> {
        self.leaving.iter().filter_map(|it| it.charged_to().filter(|_| self.is_stranded(it)))
    }

    /// A budget for each pod that the reboot stops.
    pub fn reboot_charges(&self) -> impl Iterator<Item = &'a Cached<Pdb>> {
        self.rebooted().into_iter().map(|it| it.budget)
    }

    pub fn operators_budget(&self) -> Option<&'a Cached<Pdb>> {
        self.leaving.iter().find_map(Leaving::operators_budget)
    }

    fn evicted(&self) -> impl Iterator<Item = &Leaving<'a>> {
        self.leaving.iter().filter(|it| !it.completes && it.pod.state != PodState::Terminating)
    }

    /// Whether its replacement cannot start before the node is back.
    fn is_stranded(&self, leaving: &Leaving<'a>) -> bool {
        let pod = leaving.pod;
        *leaving.is_stranded.get_or_init(|| !pod.bypasses_cordon() && self.around.pin_of(pod).is_some())
    }
}

impl<'a> Leaving<'a> {
    /// The budget that evicting this pod would draw on.
    fn charged_to(&self) -> Option<&'a Cached<Pdb>> {
        let budget = self.budgets.first()?;
        (self.pod.state == PodState::Ready || !budget.allows_unready).then_some(budget)
    }

    fn draws_on(&self, budget: &Cached<Pdb>) -> bool {
        self.charged_to().is_some_and(|own| std::ptr::eq(own, budget))
    }

    fn operators_budget(&self) -> Option<&'a Cached<Pdb>> {
        self.budgets.iter().copied().find(|budget| budget.is_operators(self.pod))
    }

    fn is_short(&self) -> bool {
        self.charged_to().is_some_and(|budget| budget.allowed == 0)
    }

    fn blocker(&self, reason: BlockerReason) -> Blocker {
        let budgets = self.budgets.iter().map(|budget| budget.name().to_owned()).collect();
        Blocker { pod: self.pod.id.key.to_string(), reason, budgets, detail: None }
    }
}

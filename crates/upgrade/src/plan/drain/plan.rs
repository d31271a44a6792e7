use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use refit_api::{Blocker, BlockerReason, DrainPolicy, names};
use refit_runtime::{Cached, Key};

use super::coverage::{Coverage, Pdbs};
use crate::observe::evictions::{Answer, Answers, Eviction};
use crate::observe::{Owner, Pdb, Pod, PodState, Replicas, Workloads};

/// For refusals that have no event to wait for.
const RETRY_REFUSED: SignedDuration = SignedDuration::from_secs(5);

/// The pods that must leave one node.
pub struct Drain<'a> {
    policy: &'a DrainPolicy,
    leaving: Vec<Leaving<'a>>,
}

struct Leaving<'a> {
    pod: &'a Cached<Pod>,
    /// Only those that the API server will consult.
    budgets: Pdbs<'a>,
}

/// What a drain can do now.
#[derive(Debug, Default, PartialEq)]
pub struct Progress {
    pub evict: Vec<Eviction>,
    /// The other pods, the most telling first.
    pub waiting: Vec<Blocker>,
    pub retry_at: Option<Timestamp>,
    /// These evictions take all the room of a budget that more of the node's pods need.
    pub uses_up_a_budget: bool,
}

impl<'a> Drain<'a> {
    /// `began` is when the drain did, if it has.
    pub fn of(
        node: &str,
        workloads: &'a Workloads,
        policy: &'a DrainPolicy,
        began: Option<Timestamp>,
    ) -> Self {
        Self::among_many(node, workloads, policy, began, &mut Coverage::default())
    }

    /// For one of many drains that are planned on one snapshot.
    pub fn among_many(
        node: &str,
        workloads: &'a Workloads,
        policy: &'a DrainPolicy,
        began: Option<Timestamp>,
        coverage: &mut Coverage<'a>,
    ) -> Self {
        let leaving = workloads.pods.group(node).filter(|pod| !stays(pod, workloads, began)).map(|pod| {
            let running = matches!(pod.state, PodState::Ready | PodState::NotReady);
            Leaving {
                pod,
                budgets: if running { coverage.budgets_of(pod, workloads) } else { Pdbs::default() },
            }
        });
        Self { policy, leaving: leaving.collect() }
    }

    pub fn pods_left(&self) -> usize {
        self.leaving.len()
    }

    pub fn pods(&self) -> impl Iterator<Item = &'a Cached<Pod>> {
        self.leaving.iter().map(|leaving| leaving.pod)
    }

    /// The pods that an eviction would stop.
    pub fn running(&self) -> impl Iterator<Item = &'a Cached<Pod>> {
        self.pods().filter(|pod| !matches!(pod.state, PodState::Finished | PodState::Terminating))
    }

    /// Those of them that a controller will start again elsewhere.
    pub fn replaced(&self) -> impl Iterator<Item = &'a Cached<Pod>> {
        self.running().filter(|pod| pod.owner == Owner::Controller)
    }

    /// A budget for each eviction that draws on one.
    pub fn charges(&self) -> impl Iterator<Item = &'a Cached<Pdb>> {
        self.leaving.iter().filter_map(Leaving::charged_to)
    }

    pub fn is_operator_managed(&self) -> bool {
        self.charges().any(|budget| budget.managed)
    }

    /// The pods whose eviction takes from a budget for good, since nothing will replace them.
    pub fn irreplaceable(&self) -> impl Iterator<Item = (&'a Cached<Pod>, &'a Cached<Pdb>)> {
        let forced = self.leaving.iter().filter(|it| it.pod.owner != Owner::Controller && self.policy.force);
        forced.filter_map(|leaving| Some((leaving.pod, leaving.charged_to()?)))
    }

    /// What no amount of waiting would solve. While there is any, nothing is evicted.
    pub fn blockers(&self, replicas: Option<&Replicas>) -> Vec<Blocker> {
        self.leaving
            .iter()
            .filter_map(|leaving| Some(leaving.blocker(self.lasting_obstacle(leaving, replicas)?)))
            .collect()
    }

    /// The pods whose budgets have no room at the moment.
    pub fn delays(&self, replicas: Option<&Replicas>) -> Vec<Blocker> {
        let delayed = self
            .leaving
            .iter()
            .filter(|leaving| self.lasting_obstacle(leaving, replicas).is_none() && leaving.is_short());
        delayed.map(|leaving| leaving.blocker(BlockerReason::BudgetExhausted)).collect()
    }

    /// Whether a drain that gave up over these pods is worth another try.
    pub fn is_clear_of(
        &self,
        blockers: &[Blocker],
        drew_on_budget: bool,
        replicas: Option<&Replicas>,
    ) -> bool {
        let still_in_the_way = |leaving: &Leaving<'_>| {
            let pod = leaving.pod.id.key.to_string();
            blockers.iter().filter(|blocker| blocker.pod == pod).any(|blocker| {
                matches!(blocker.reason, BlockerReason::EvictionRefused | BlockerReason::Terminating)
                    || leaving.is_short()
                    || (drew_on_budget
                        && blocker.reason == BlockerReason::BudgetExhausted
                        && !leaving.budgets.is_empty())
            })
        };
        self.blockers(replicas).is_empty() && !self.leaving.iter().any(still_in_the_way)
    }

    pub fn progress(&self, answers: &Answers, now: Timestamp) -> Progress {
        let mut progress = Progress::default();
        let mut spent: HashMap<&Key, usize> = HashMap::new();
        for leaving in &self.leaving {
            let budget = leaving.budgets.first();
            let budget_version = budget.map(|budget| budget.id.resource_version.clone());
            let answer = answers.get(&leaving.pod.id.uid);
            let wait = match answer {
                _ if leaving.pod.state == PodState::Terminating => {
                    Some(leaving.blocker(BlockerReason::Terminating))
                }
                Some(Answer::Accepted) => Some(leaving.blocker(BlockerReason::Terminating)),
                Some(Answer::OverBudget(version)) if budget_version.as_ref() == Some(version) => {
                    Some(leaving.blocker(BlockerReason::BudgetExhausted))
                }
                Some(Answer::Refused { at, message }) if now < *at + RETRY_REFUSED => {
                    progress.retry_at = progress.retry_at.into_iter().chain([*at + RETRY_REFUSED]).min();
                    Some(Blocker {
                        detail: Some(message.clone()),
                        ..leaving.blocker(BlockerReason::EvictionRefused)
                    })
                }
                _ => leaving.charged_to().and_then(|budget| {
                    let spent = spent.entry(&budget.id.key).or_default();
                    *spent += 1;
                    progress.uses_up_a_budget |= budget.allowed > 0 && *spent > budget.allowed;
                    // Some operators relax their budget only once they have seen an eviction fail.
                    let knock = budget.managed && answer.is_none();
                    (*spent > budget.allowed && !knock)
                        .then(|| leaving.blocker(BlockerReason::BudgetExhausted))
                }),
            };
            match wait {
                Some(blocker) => progress.waiting.push(blocker),
                None => progress.evict.push(Eviction { pod: leaving.pod.id.clone(), budget_version }),
            }
        }
        progress.waiting.sort_by_key(|blocker| blocker.reason);
        progress
    }

    fn lasting_obstacle(&self, leaving: &Leaving<'_>, replicas: Option<&Replicas>) -> Option<BlockerReason> {
        let pod = leaving.pod;
        if matches!(pod.state, PodState::Finished | PodState::Terminating) {
            None
        } else if pod.owner != Owner::Controller && !self.policy.force {
            Some(BlockerReason::NoController)
        } else if pod.uses_empty_dir && !self.policy.delete_empty_dir_data {
            Some(BlockerReason::LocalData)
        } else if leaving.budgets.len() > 1 {
            Some(BlockerReason::SeveralBudgets)
        } else {
            let budget = leaving.charged_to().filter(|budget| budget.never_allows && !budget.managed)?;
            // Between an eviction and its replacement, a budget only seems hopeless.
            let wanted = replicas.and_then(|replicas| replicas.wanted_beside(pod));
            wanted.is_none_or(|wanted| wanted <= budget.expected).then_some(BlockerReason::BudgetAllowsNone)
        }
    }
}

impl<'a> Leaving<'a> {
    /// The budget that evicting this pod would draw on.
    fn charged_to(&self) -> Option<&'a Cached<Pdb>> {
        self.budgets
            .first()
            .copied()
            .filter(|budget| self.pod.state == PodState::Ready || !budget.allows_unready)
    }

    fn is_short(&self) -> bool {
        self.charged_to().is_some_and(|budget| budget.allowed == 0)
    }

    fn blocker(&self, reason: BlockerReason) -> Blocker {
        let budgets = self.budgets.iter().map(|budget| budget.name().to_owned()).collect();
        Blocker { pod: self.pod.id.key.to_string(), reason, budgets, detail: None }
    }
}

fn stays(pod: &Cached<Pod>, workloads: &Workloads, began: Option<Timestamp>) -> bool {
    let namespace = &pod.id.key.namespace;
    let belongs_to_node = match &pod.owner {
        Owner::Kubelet => true,
        Owner::DaemonSet(name) => workloads.daemon_sets.get(&Key::new(namespace, name)).is_some(),
        Owner::None | Owner::Controller => false,
    };
    // An eviction would fail a hook, or take its logs.
    let is_refits = *namespace == workloads.agent_namespace
        && [names::AGENT_FOR, names::HOOK_FOR].iter().any(|label| pod.labels.contains_key(*label));
    // Evicting a pod that came back despite the cordon would only bring the next one.
    let came_back =
        pod.tolerates_cordon && began.zip(pod.created).is_some_and(|(began, created)| created >= began);
    belongs_to_node || is_refits || came_back
}

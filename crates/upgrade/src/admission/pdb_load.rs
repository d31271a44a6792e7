//! What draining a node asks of the PodDisruptionBudgets.

use std::collections::HashMap;

use refit_runtime::Cached;

use crate::observe::Pdb;
use crate::plan::drain::Drain;

/// How many pods a drain evicts under each budget, by the budget's number in [`PdbLoad`].
#[derive(Debug, Default)]
pub struct EvictionsByPdb {
    all: Vec<(usize, usize)>,
    /// The pods that are down until the node is back.
    lasting: Vec<(usize, usize)>,
}

/// A round is one eviction and the start of its replacement, for every budget at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Delay {
    /// Until the last pod has left.
    pub rounds: usize,
    /// Summed over the budgets, since other nodes wait for them too.
    pub queueing: usize,
}

/// The evictions that each budget has yet to digest.
#[derive(Default)]
pub struct PdbLoad {
    /// By address, which is unique within one snapshot and the cheapest to hash.
    numbers: HashMap<*const Cached<Pdb>, usize>,
    queues: Vec<PdbQueue>,
}

struct PdbQueue {
    /// How many pods it lets go at once when all are Ready.
    width: usize,
    /// Its pods that are not Ready, and those that are about to be evicted.
    backlog: usize,
    /// How many it lets go now.
    allowed: usize,
    /// How many of those the nodes under way will keep down.
    promised: usize,
}

impl PdbLoad {
    pub fn evictions_of(&mut self, drain: &Drain<'_>) -> EvictionsByPdb {
        EvictionsByPdb { all: self.count(drain.charges()), lasting: self.count(drain.lasting_charges()) }
    }

    /// Two nodes that keep the same budgets' pods down could each wait for the other, or overdraw them together.
    pub fn is_contended(&self, evictions: &EvictionsByPdb) -> bool {
        evictions.lasting.iter().any(|&(number, pods)| {
            let PdbQueue { allowed, promised, .. } = self.queues[number];
            promised + pods > allowed
        })
    }

    pub fn delay_of(&self, evictions: &EvictionsByPdb) -> Delay {
        evictions.all.iter().fold(Delay::default(), |delay, &(number, pods)| {
            let PdbQueue { width, backlog, .. } = self.queues[number];
            // A plan spends much of its time here, and most budgets need no division.
            let rounds = match backlog + pods {
                waiting if waiting <= width => 1,
                waiting if width <= 1 => waiting,
                waiting => waiting.div_ceil(width),
            };
            Delay { rounds: delay.rounds.max(rounds), queueing: delay.queueing + rounds - 1 }
        })
    }

    pub fn enqueue(&mut self, evictions: &EvictionsByPdb) {
        evictions.all.iter().for_each(|&(number, pods)| self.queues[number].backlog += pods);
        evictions.lasting.iter().for_each(|&(number, pods)| self.queues[number].promised += pods);
    }

    pub fn dequeue(&mut self, evictions: &EvictionsByPdb) {
        evictions.all.iter().for_each(|&(number, pods)| self.queues[number].backlog -= pods);
        evictions.lasting.iter().for_each(|&(number, pods)| self.queues[number].promised -= pods);
    }

    fn count<'a>(&mut self, budgets: impl IntoIterator<Item = &'a Cached<Pdb>>) -> Vec<(usize, usize)> {
        let mut numbers: Vec<_> = budgets.into_iter().map(|budget| self.number_of(budget)).collect();
        numbers.sort_unstable();
        numbers.chunk_by(PartialEq::eq).map(|same| (same[0], same.len())).collect()
    }

    fn number_of(&mut self, budget: &Cached<Pdb>) -> usize {
        *self.numbers.entry(budget).or_insert_with(|| {
            let width = budget.slack.max(1);
            self.queues.push(PdbQueue {
                width,
                backlog: width.saturating_sub(budget.allowed),
                allowed: budget.allowed,
                promised: 0,
            });
            self.queues.len() - 1
        })
    }
}

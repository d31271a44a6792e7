//! What taking a node down asks of the PodDisruptionBudgets.

use std::collections::HashMap;
use std::ops::{AddAssign, SubAssign};

use refit_runtime::Cached;

use crate::observe::Pdb;
use crate::plan::drain::Drain;

/// By the budget's number in [`PdbLoad`].
#[derive(Debug, Default)]
pub struct EvictionsByPdb(Vec<(usize, Pods)>);

#[derive(Clone, Copy, Debug, Default)]
struct Pods {
    evicted: usize,
    /// Those of them that are down until the node is back.
    stranded: usize,
    rebooted: usize,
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
    /// How many it lets go now.
    allowed: usize,
    /// Those of the nodes that are under way.
    promised: Pods,
}

impl PdbLoad {
    pub fn evictions_of(&mut self, drain: &Drain<'_>) -> EvictionsByPdb {
        let evicted = drain.charges().map(|budget| (budget, Pods { evicted: 1, ..Pods::default() }));
        let stranded =
            drain.lasting_charges().map(|budget| (budget, Pods { stranded: 1, ..Pods::default() }));
        let rebooted = drain.reboot_charges().map(|budget| (budget, Pods { rebooted: 1, ..Pods::default() }));
        let all = evicted.chain(stranded).chain(rebooted);
        let mut all: Vec<_> = all.map(|(budget, pods)| (self.number_of(budget), pods)).collect();
        all.sort_unstable_by_key(|(number, _)| *number);
        all.dedup_by(|(number, more), (same, pods)| {
            if number == same {
                *pods += *more;
            }
            number == same
        });
        EvictionsByPdb(all)
    }

    /// Two nodes that keep a budget's pods down could each wait for the other. And the API server would let an
    /// eviction use the room that a reboot has counted on.
    pub fn is_contended(&self, evictions: &EvictionsByPdb) -> bool {
        evictions.0.iter().any(|&(number, own)| {
            let PdbQueue { allowed, promised: mut all, .. } = self.queues[number];
            all += own;
            (own.stranded > 0 && all.stranded > allowed)
                || (all.rebooted > 0 && all.rebooted + all.evicted > allowed)
        })
    }

    pub fn delay_of(&self, evictions: &EvictionsByPdb) -> Delay {
        let evicting = evictions.0.iter().filter(|(_, pods)| pods.evicted > 0);
        evicting.fold(Delay::default(), |delay, &(number, pods)| {
            let PdbQueue { width, allowed, promised } = self.queues[number];
            // A plan spends much of its time here, and most budgets need no division.
            let rounds = match width.saturating_sub(allowed) + promised.evicted + pods.evicted {
                waiting if waiting <= width => 1,
                waiting if width <= 1 => waiting,
                waiting => waiting.div_ceil(width),
            };
            Delay { rounds: delay.rounds.max(rounds), queueing: delay.queueing + rounds - 1 }
        })
    }

    pub fn enqueue(&mut self, evictions: &EvictionsByPdb) {
        evictions.0.iter().for_each(|&(number, pods)| self.queues[number].promised += pods);
    }

    pub fn dequeue(&mut self, evictions: &EvictionsByPdb) {
        evictions.0.iter().for_each(|&(number, pods)| self.queues[number].promised -= pods);
    }

    fn number_of(&mut self, budget: &Cached<Pdb>) -> usize {
        *self.numbers.entry(budget).or_insert_with(|| {
            self.queues.push(PdbQueue {
                width: budget.slack.max(1),
                allowed: budget.allowed,
                promised: Pods::default(),
            });
            self.queues.len() - 1
        })
    }
}

impl AddAssign for Pods {
    fn add_assign(&mut self, other: Self) {
        self.evicted += other.evicted;
        self.stranded += other.stranded;
        self.rebooted += other.rebooted;
    }
}

impl SubAssign for Pods {
    fn sub_assign(&mut self, other: Self) {
        self.evicted -= other.evicted;
        self.stranded -= other.stranded;
        self.rebooted -= other.rebooted;
    }
}

//! Picks workers one by one, by what runs on them.

use std::collections::VecDeque;

use jiff::Timestamp;
use refit_api::Pacing;
use refit_runtime::Cached;

use super::budgets::{Exhausted, Need, NodeBudgets};
use super::pdb_load::{EvictionsByPdb, PdbLoad};
use super::scheduler_model::{Mark, SchedulerModel};
use super::spread::{Spread, Zone};
use crate::observe::{ClusterState, Node, Pod};
use crate::plan::drain::{Coverage, Drain, Terms};
use refit_runtime::Wait;

/// How many workers each pick compares. Without a bound, planning would grow with the square of the nodes.
const LOOKAHEAD: usize = 100;

/// A worker that wants a slot.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub node: &'a Cached<Node>,
    /// `None` if its pods keep running.
    pub terms: Option<Terms<'a>>,
}

pub struct Pick<'a> {
    pub node: &'a Cached<Node>,
    pub drain: Option<Drain<'a>>,
    /// How many times in a row its drain waits for pods to be replaced.
    pub rounds: usize,
    /// A pod of its that fits on no node that remains.
    pub unschedulable: Option<&'a Cached<Pod>>,
    pub long_job: Option<&'a Cached<Pod>>,
}

#[derive(Clone, Copy)]
enum Obstacle {
    Exhausted(Exhausted),
    /// Another zone is under way, or a canary, or another node that needs the same budget or an operator's.
    TakesTurns,
    /// It would hold its slot for long, so it takes only one that no other worker can.
    LongJob,
}

struct Entry<'a> {
    candidate: Candidate<'a>,
    need: Need,
    zone: Zone,
    /// Worked out when the worker first comes near the front.
    load: Option<Load<'a>>,
    /// Its pods have failed to fit once, so they are not tried again for every pick.
    failed_fit: bool,
}

#[derive(Default)]
struct Load<'a> {
    drain: Option<Drain<'a>>,
    evictions: EvictionsByPdb,
    pods: usize,
    long_job: Option<&'a Cached<Pod>>,
    operator_managed: bool,
}

pub struct NodePicker<'a> {
    pacing: &'a Pacing,
    cluster: &'a ClusterState,
    now: Timestamp,
    /// Workers are named by their place here, so that moving one is cheap.
    entries: Vec<Entry<'a>>,
    waiting: VecDeque<usize>,
    /// Slots only get scarcer within a wave, so these need no second look until the next.
    passed_over: Vec<(usize, Obstacle)>,
    budgets: NodeBudgets<'a>,
    coverage: Coverage<'a>,
    pdb_load: PdbLoad,
    spread: Spread<'a>,
    /// Made only if some pod has to move.
    room: Option<SchedulerModel<'a>>,
    /// What the workers that are down now hold.
    draining: Vec<EvictionsByPdb>,
    /// Of the first worker that went down.
    zone: Option<Zone>,
    operator_busy: bool,
    must_serve: bool,
    spares_jobs: bool,
}

impl<'a> NodePicker<'a> {
    /// Between workers that are otherwise equal, the order of `line` decides.
    pub(super) fn new(
        pacing: &'a Pacing,
        cluster: &'a ClusterState,
        budgets: NodeBudgets<'a>,
        line: impl IntoIterator<Item = Candidate<'a>>,
        now: Timestamp,
    ) -> Self {
        let mut spread = Spread::default();
        let entries = line.into_iter().map(|candidate| Entry {
            candidate,
            need: budgets.need_of(candidate.node),
            zone: spread.zone_of(candidate.node),
            load: None,
            failed_fit: false,
        });
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by_cached_key(|Entry { candidate: Candidate { node, .. }, .. }| {
            (!node.is_down(), pacing.one_zone_at_a_time.then(|| node.zone()))
        });
        Self {
            pacing,
            cluster,
            now,
            waiting: (0..entries.len()).collect(),
            entries,
            passed_over: Vec::new(),
            budgets,
            coverage: Coverage::default(),
            pdb_load: PdbLoad::default(),
            spread,
            room: None,
            draining: Vec::new(),
            zone: None,
            operator_busy: false,
            must_serve: false,
            spares_jobs: true,
        }
    }

    /// For a plan, which starts from a cluster in which Refit has no node down.
    pub fn at_rest(
        pacing: &'a Pacing,
        cluster: &'a ClusterState,
        (budget, workers): (usize, &[&'a Cached<Node>]),
        line: impl IntoIterator<Item = Candidate<'a>>,
        now: Timestamp,
    ) -> Self {
        let will_be_back = |node: &Cached<Node>| {
            (node.ready && node.cordoned_by.is_some()) || cluster.other_tool_on(node, now).is_some()
        };
        let budgets = NodeBudgets::new(pacing, budget, workers, 0, will_be_back);
        let mut picker = Self::new(pacing, cluster, budgets, line, now);
        picker.next_wave();
        picker
    }

    /// Counts a worker that is down already, whose slots are taken.
    pub(super) fn add_busy(&mut self, node: &'a Cached<Node>, terms: Option<Terms<'a>>, managed: bool) {
        let load = self.load_of(node, terms);
        self.operator_busy |= managed;
        vacate(&mut self.room, self.cluster, node, &load);
        self.go_down(node, load, None);
    }

    /// All the workers that have a slot, or only so many `canaries`.
    pub fn wave(&mut self, canaries: Option<usize>) -> Vec<Pick<'a>> {
        // A soak proves little of a worker that gets no pods.
        self.must_serve = canaries.is_some() && self.entries.iter().any(|it| !it.candidate.node.is_down());
        self.spares_jobs = true;
        std::iter::from_fn(|| self.pick().or_else(|| self.pick_with_job()))
            .take(canaries.unwrap_or(usize::MAX))
            .collect()
    }

    fn pick_with_job(&mut self) -> Option<Pick<'a>> {
        self.spares_jobs = false;
        let with_jobs =
            self.passed_over.extract_if(.., |(_, obstacle)| matches!(obstacle, Obstacle::LongJob));
        let with_jobs: Vec<_> = with_jobs.collect();
        with_jobs.iter().rev().for_each(|&(number, _)| self.waiting.push_front(number));
        if with_jobs.is_empty() { None } else { self.pick() }
    }

    /// The best worker that has a slot, which it then takes.
    fn pick(&mut self) -> Option<Pick<'a>> {
        let mut front = self.front();
        let cost = |Entry { load, zone, .. }: &Entry<'_>| {
            let load = load.as_ref()?;
            let delay = self.pdb_load.delay_of(&load.evictions);
            // Light nodes go first, so that their pods fit on emptied ones and need not move twice.
            Some((delay.rounds, self.spread.down_in(*zone), load.pods, delay.queueing))
        };
        let rank = |&number: &usize| (self.entries[number].failed_fit, cost(&self.entries[number]), number);
        let mut ranked: Vec<_> = front.iter().map(rank).collect();
        let (best, unschedulable) = loop {
            let (place, &(failed_fit, _, number)) =
                ranked.iter().enumerate().min_by_key(|(_, rank)| **rank)?;
            let before = self.room.as_ref().map(SchedulerModel::mark).unwrap_or_default();
            let unschedulable = self.move_pods_of(number);
            if unschedulable.is_none() || failed_fit || front.len() == 1 {
                break (number, unschedulable);
            }
            self.room.iter_mut().for_each(|room| room.go_back(before));
            self.entries[number].failed_fit = true;
            ranked[place].0 = true;
        };
        front.retain(|&number| number != best);
        front.into_iter().rev().for_each(|number| self.waiting.push_front(number));
        self.budgets.take(&self.entries[best].need);
        Some(self.start(best, unschedulable))
    }

    /// Moves on to when all the workers picked so far are back.
    pub fn next_wave(&mut self) {
        self.budgets.release_all();
        self.spread.release_all();
        self.draining.drain(..).for_each(|evictions| self.pdb_load.dequeue(&evictions));
        self.room.iter_mut().for_each(|room| room.go_back(Mark::default()));
        (self.zone, self.operator_busy) = (None, false);
        if !self.passed_over.is_empty() {
            self.passed_over.drain(..).rev().for_each(|(number, _)| self.waiting.push_front(number));
            self.waiting.make_contiguous().sort_unstable();
        }
    }

    /// Any worker that is left, although it has no slot.
    pub fn pick_regardless(&mut self) -> Option<Pick<'a>> {
        self.next_wave();
        let number = self.waiting.pop_front()?;
        self.weigh(number);
        let unschedulable = self.move_pods_of(number);
        Some(self.start(number, unschedulable))
    }

    /// A worker that will have no slot even when every update has ended.
    pub fn stuck(&self) -> Option<(&'a Cached<Node>, Wait)> {
        self.passed_over.iter().find_map(|&(number, obstacle)| match obstacle {
            Obstacle::Exhausted(full) => {
                Some((self.entries[number].candidate.node, self.budgets.wait(full, self.now)?))
            }
            _ => None,
        })
    }

    /// Takes the next workers that could start out of the line.
    fn front(&mut self) -> Vec<usize> {
        let (mut front, mut zone) = (Vec::new(), self.zone);
        while self.budgets.has_any()
            && front.len() < LOOKAHEAD
            && let Some(number) = self.waiting.pop_front()
        {
            let Candidate { node, terms } = self.entries[number].candidate;
            if let Some(obstacle) = self.obstacle(number, zone) {
                self.passed_over.push((number, obstacle));
                // Those behind it are up too, and so need no less.
                if matches!(obstacle, Obstacle::Exhausted(Exhausted::Overall)) {
                    break;
                }
                continue;
            }
            front.push(number);
            zone = Some(self.entries[number].zone);
            // No other could do better. One that a user has cordoned costs the budget nothing more.
            if front.len() == 1 && (node.is_down() || terms.is_none()) {
                break;
            }
        }
        front
    }

    fn obstacle(&mut self, number: usize, zone: Option<Zone>) -> Option<Obstacle> {
        let entry = &self.entries[number];
        let node = entry.candidate.node;
        if let Some(full) = self.budgets.lack(&entry.need) {
            return Some(Obstacle::Exhausted(full));
        }
        let other_zone = self.pacing.one_zone_at_a_time && zone.is_some_and(|zone| zone != entry.zone);
        if other_zone || (self.must_serve && node.is_down()) {
            return Some(Obstacle::TakesTurns);
        }
        self.weigh(number);
        let load = self.entries[number].load.as_ref()?;
        let is_contended = !self.draining.is_empty() && self.pdb_load.is_contended(&load.evictions);
        if is_contended || (load.operator_managed && self.operator_busy) {
            return Some(Obstacle::TakesTurns);
        }
        (self.spares_jobs && load.long_job.is_some()).then_some(Obstacle::LongJob)
    }

    fn weigh(&mut self, number: usize) {
        if let Entry { candidate: Candidate { node, terms }, load: None, .. } = self.entries[number] {
            self.entries[number].load = Some(self.load_of(node, terms));
        }
    }

    fn load_of(&mut self, node: &'a Cached<Node>, terms: Option<Terms<'a>>) -> Load<'a> {
        let drain =
            terms.and_then(|terms| Drain::new(node, self.cluster, terms, None, &mut self.coverage).ok());
        let Some(drain) = drain else { return Load::default() };
        let long_job = drain.long_jobs(&self.pacing.long_jobs, self.now).next().map(|(pod, _)| pod);
        let operator_managed = drain.operators_budget().is_some();
        Load {
            evictions: self.pdb_load.evictions_of(&drain),
            pods: drain.pods_left(),
            long_job,
            operator_managed,
            drain: Some(drain),
        }
    }

    fn move_pods_of(&mut self, number: usize) -> Option<&'a Cached<Pod>> {
        let Entry { candidate, load, .. } = &self.entries[number];
        vacate(&mut self.room, self.cluster, candidate.node, load.as_ref()?)
    }

    fn start(&mut self, number: usize, unschedulable: Option<&'a Cached<Pod>>) -> Pick<'a> {
        let load = self.entries[number].load.take().unwrap_or_default();
        self.go_down(self.entries[number].candidate.node, load, unschedulable)
    }

    fn go_down(
        &mut self,
        node: &'a Cached<Node>,
        load: Load<'a>,
        unschedulable: Option<&'a Cached<Pod>>,
    ) -> Pick<'a> {
        let Load { drain, evictions, pods, long_job, operator_managed } = load;
        let rounds = self.pdb_load.delay_of(&evictions).rounds.max(pods.min(1));
        let zone = self.spread.zone_of(node);
        self.spread.take(zone);
        self.pdb_load.enqueue(&evictions);
        self.draining.push(evictions);
        self.zone = self.zone.or(Some(zone));
        self.operator_busy |= operator_managed;
        Pick { node, drain, rounds, unschedulable, long_job }
    }
}

/// Moves a worker's pods in the model, and returns one that fits nowhere.
fn vacate<'a>(
    room: &mut Option<SchedulerModel<'a>>,
    cluster: &'a ClusterState,
    node: &Cached<Node>,
    load: &Load<'a>,
) -> Option<&'a Cached<Pod>> {
    let (drain, workloads) =
        (load.drain.as_ref().filter(|drain| drain.evicts())?, cluster.workloads.as_ref().ok()?);
    room.get_or_insert_with(|| SchedulerModel::new(&cluster.nodes, &workloads.pods))
        .vacate(node.name(), drain.replaced())
}

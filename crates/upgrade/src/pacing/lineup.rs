//! Picks workers one by one, by what runs on them.

use std::collections::VecDeque;

use jiff::Timestamp;
use kube::core::{Selector, SelectorExt};
use refit_api::{DrainPolicy, Pacing};
use refit_runtime::Seen;

use super::Holdup;
use super::load::{Draws, Traffic};
use super::places::{Full, Need, Places};
use super::room::{Mark, Room};
use super::spread::{Spread, Zone};
use crate::cluster::{ClusterState, Node, Pod};
use crate::drain::{Coverage, Drain};

/// How many workers each pick compares. Without a bound, planning would grow with the square of the nodes.
const LOOKAHEAD: usize = 100;

/// A worker that wants a place.
#[derive(Clone, Copy)]
pub struct Applicant<'a> {
    pub node: &'a Seen<Node>,
    /// `None` if it will not be drained.
    pub drain: Option<&'a DrainPolicy>,
    /// It goes before the others, whatever runs on it.
    pub urgent: bool,
    /// Its long jobs have not had all their time yet.
    pub spares_jobs: bool,
}

pub struct Pick<'a> {
    pub node: &'a Seen<Node>,
    pub drain: Option<Drain<'a>>,
    /// How many times in a row its drain waits for pods to be replaced.
    pub rounds: usize,
    /// A pod of its that fits on no node that remains.
    pub homeless: Option<&'a Seen<Pod>>,
    pub long_job: Option<&'a Seen<Pod>>,
}

#[derive(Clone, Copy)]
enum Obstacle<'a> {
    Full(Full),
    /// Another zone is under way, or a canary, or another node with an operator's budget.
    TakesTurns,
    LongJob(&'a Seen<Pod>),
}

struct Entry<'a> {
    applicant: Applicant<'a>,
    need: Need,
    zone: Zone,
    /// Worked out when the worker first comes near the front.
    load: Option<Load<'a>>,
    /// Its pods have failed to fit once, so they are not tried again for every pick.
    cramped: bool,
}

#[derive(Default)]
struct Load<'a> {
    drain: Option<Drain<'a>>,
    draws: Draws,
    pods: usize,
    long_job: Option<&'a Seen<Pod>>,
    operator_managed: bool,
}

pub struct Lineup<'a> {
    pacing: &'a Pacing,
    cluster: &'a ClusterState,
    long_jobs: Option<Selector>,
    now: Timestamp,
    /// Workers are named by their place here, so that moving one is cheap.
    entries: Vec<Entry<'a>>,
    waiting: VecDeque<usize>,
    /// Places only get scarcer within a wave, so these need no second look until the next.
    passed_over: Vec<(usize, Obstacle<'a>)>,
    places: Places<'a>,
    coverage: Coverage<'a>,
    traffic: Traffic,
    spread: Spread<'a>,
    /// Made only if some pod has to move.
    room: Option<Room<'a>>,
    /// What the workers that are down now hold.
    draining: Vec<Draws>,
    /// Of the first worker that went down.
    zone: Option<Zone>,
    operator_busy: bool,
    must_serve: bool,
}

impl<'a> Lineup<'a> {
    /// Between workers that are otherwise equal, the order of `line` decides.
    pub(super) fn new(
        pacing: &'a Pacing,
        cluster: &'a ClusterState,
        places: Places<'a>,
        line: impl IntoIterator<Item = Applicant<'a>>,
        now: Timestamp,
    ) -> Self {
        let mut spread = Spread::default();
        let entries = line.into_iter().map(|applicant| Entry {
            applicant,
            need: places.need_of(applicant.node),
            zone: spread.zone_of(applicant.node),
            load: None,
            cramped: false,
        });
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by_cached_key(|Entry { applicant: Applicant { node, urgent, .. }, .. }| {
            (!urgent, !node.is_down(), pacing.one_zone_at_a_time.then(|| node.zone()))
        });
        Self {
            pacing,
            cluster,
            long_jobs: pacing.long_jobs.selector.clone().and_then(|selector| selector.try_into().ok()),
            now,
            waiting: (0..entries.len()).collect(),
            entries,
            passed_over: Vec::new(),
            places,
            coverage: Coverage::default(),
            traffic: Traffic::default(),
            spread,
            room: None,
            draining: Vec::new(),
            zone: None,
            operator_busy: false,
            must_serve: false,
        }
    }

    /// For a plan, which starts from a cluster in which Refit has no node down.
    pub fn at_rest(
        pacing: &'a Pacing,
        cluster: &'a ClusterState,
        (budget, workers): (usize, &[&'a Seen<Node>]),
        line: impl IntoIterator<Item = Applicant<'a>>,
        now: Timestamp,
    ) -> Self {
        let places = Places::new(pacing, budget, workers, 0, |node| node.ready && node.cordoned_by.is_some());
        let mut lineup = Self::new(pacing, cluster, places, line, now);
        lineup.next_wave();
        lineup
    }

    /// Counts a worker that is down already, whose places are taken.
    pub(super) fn add_busy(&mut self, node: &'a Seen<Node>, drain: Option<&'a DrainPolicy>, managed: bool) {
        let load = self.load_of(node, drain);
        self.operator_busy |= managed;
        vacate(&mut self.room, self.cluster, node, &load);
        self.go_down(node, load, None);
    }

    /// All the workers that have a place, or only so many `canaries`.
    pub fn wave(&mut self, canaries: Option<usize>) -> Vec<Pick<'a>> {
        // A soak proves little of a worker that gets no pods.
        self.must_serve = canaries.is_some() && self.entries.iter().any(|it| !it.applicant.node.is_down());
        std::iter::from_fn(|| self.pick()).take(canaries.unwrap_or(usize::MAX)).collect()
    }

    /// The best worker that has a place, which it then takes.
    fn pick(&mut self) -> Option<Pick<'a>> {
        let mut front = self.front();
        let cost = |Entry { load, zone, .. }: &Entry<'_>| {
            let load = load.as_ref()?;
            let delay = self.traffic.delay_of(&load.draws);
            // Light nodes go first, so that their pods fit on emptied ones and need not move twice.
            Some((delay.rounds, self.spread.down_in(*zone), load.pods, delay.queueing))
        };
        let rank = |&number: &usize| (self.entries[number].cramped, cost(&self.entries[number]), number);
        let mut ranked: Vec<_> = front.iter().map(rank).collect();
        let (best, homeless) = loop {
            let (place, &(cramped, _, number)) = ranked.iter().enumerate().min_by_key(|(_, rank)| **rank)?;
            let before = self.room.as_ref().map(Room::mark).unwrap_or_default();
            let homeless = self.move_pods_of(number);
            if homeless.is_none() || cramped || front.len() == 1 {
                break (number, homeless);
            }
            self.room.iter_mut().for_each(|room| room.go_back(before));
            self.entries[number].cramped = true;
            ranked[place].0 = true;
        };
        front.retain(|&number| number != best);
        front.into_iter().rev().for_each(|number| self.waiting.push_front(number));
        self.places.take(&self.entries[best].need);
        Some(self.start(best, homeless))
    }

    /// Moves on to when all the workers picked so far are back.
    pub fn next_wave(&mut self) {
        self.places.release_all();
        self.spread.release_all();
        self.draining.drain(..).for_each(|draws| self.traffic.dequeue(&draws));
        self.room.iter_mut().for_each(|room| room.go_back(Mark::default()));
        (self.zone, self.operator_busy) = (None, false);
        if !self.passed_over.is_empty() {
            self.passed_over.drain(..).rev().for_each(|(number, _)| self.waiting.push_front(number));
            self.waiting.make_contiguous().sort_unstable();
        }
    }

    /// Moves on to when long jobs have had their time. Returns whether any worker waited for that.
    pub fn outwait_jobs(&mut self) -> bool {
        self.entries.iter_mut().for_each(|entry| entry.applicant.spares_jobs = false);
        self.awaited_jobs().next().is_some()
    }

    /// Any worker that is left, although it has no place.
    pub fn pick_regardless(&mut self) -> Option<Pick<'a>> {
        self.next_wave();
        let number = self.waiting.pop_front()?;
        self.weigh(number);
        let homeless = self.move_pods_of(number);
        Some(self.start(number, homeless))
    }

    /// The workers that only a long job keeps from starting.
    pub(super) fn awaited_jobs(&self) -> impl Iterator<Item = (&'a Seen<Node>, &'a Seen<Pod>)> {
        self.passed_over.iter().filter_map(|&(number, obstacle)| match obstacle {
            Obstacle::LongJob(pod) => Some((self.entries[number].applicant.node, pod)),
            _ => None,
        })
    }

    /// A place is free, and no other worker is left to take it.
    pub(super) fn only_jobs_remain(&self) -> bool {
        self.places.has_any()
            && self.waiting.is_empty()
            && self.awaited_jobs().count() == self.passed_over.len()
    }

    /// A worker that will have no place even when every update has ended.
    pub fn stuck(&self) -> Option<(&'a Seen<Node>, Holdup)> {
        self.passed_over.iter().find_map(|&(number, obstacle)| match obstacle {
            Obstacle::Full(full) => Some((self.entries[number].applicant.node, self.places.holdup(full)?)),
            _ => None,
        })
    }

    /// Takes the next workers that could start out of the line.
    fn front(&mut self) -> Vec<usize> {
        let (mut front, mut zone) = (Vec::new(), self.zone);
        while self.places.has_any()
            && front.len() < LOOKAHEAD
            && let Some(number) = self.waiting.pop_front()
        {
            let Applicant { node, urgent, drain, .. } = self.entries[number].applicant;
            if let Some(obstacle) = self.obstacle(number, zone) {
                self.passed_over.push((number, obstacle));
                // Those behind it are up too, and so need no less.
                if matches!(obstacle, Obstacle::Full(Full::Overall)) && !urgent {
                    break;
                }
                continue;
            }
            front.push(number);
            zone = Some(self.entries[number].zone);
            // No other could do better. One that a user has cordoned costs the budget nothing more.
            if front.len() == 1 && (urgent || node.is_down() || drain.is_none()) {
                break;
            }
        }
        front
    }

    fn obstacle(&mut self, number: usize, zone: Option<Zone>) -> Option<Obstacle<'a>> {
        let entry = &self.entries[number];
        let Applicant { node, spares_jobs, .. } = entry.applicant;
        if let Some(full) = self.places.lack(&entry.need) {
            return Some(Obstacle::Full(full));
        }
        let other_zone = self.pacing.one_zone_at_a_time && zone.is_some_and(|zone| zone != entry.zone);
        if other_zone || (self.must_serve && node.is_down()) {
            return Some(Obstacle::TakesTurns);
        }
        self.weigh(number);
        let load = self.entries[number].load.as_ref()?;
        match load.long_job {
            Some(pod) if spares_jobs => Some(Obstacle::LongJob(pod)),
            _ => (load.operator_managed && self.operator_busy).then_some(Obstacle::TakesTurns),
        }
    }

    fn weigh(&mut self, number: usize) {
        if let Entry { applicant: Applicant { node, drain, .. }, load: None, .. } = self.entries[number] {
            self.entries[number].load = Some(self.load_of(node, drain));
        }
    }

    fn load_of(&mut self, node: &Seen<Node>, policy: Option<&'a DrainPolicy>) -> Load<'a> {
        let (Some(policy), Ok(workloads)) = (policy, &self.cluster.workloads) else { return Load::default() };
        let drain = Drain::among_many(node.name(), workloads, policy, None, &mut self.coverage);
        let is_long = |pod: &&Seen<Pod>| {
            pod.asks_not_to_be_disrupted(self.now) || self.long_jobs.iter().any(|it| it.matches(&pod.labels))
        };
        let long_job = drain.running().find(is_long);
        let operator_managed = drain.is_operator_managed();
        Load {
            draws: self.traffic.draws_of(&drain),
            pods: drain.pods_left(),
            long_job,
            operator_managed,
            drain: Some(drain),
        }
    }

    fn move_pods_of(&mut self, number: usize) -> Option<&'a Seen<Pod>> {
        let Entry { applicant, load, .. } = &self.entries[number];
        vacate(&mut self.room, self.cluster, applicant.node, load.as_ref()?)
    }

    fn start(&mut self, number: usize, homeless: Option<&'a Seen<Pod>>) -> Pick<'a> {
        let load = self.entries[number].load.take().unwrap_or_default();
        self.go_down(self.entries[number].applicant.node, load, homeless)
    }

    fn go_down(&mut self, node: &'a Seen<Node>, load: Load<'a>, homeless: Option<&'a Seen<Pod>>) -> Pick<'a> {
        let Load { drain, draws, pods, long_job, operator_managed } = load;
        let rounds = self.traffic.delay_of(&draws).rounds.max(pods.min(1));
        let zone = self.spread.zone_of(node);
        self.spread.take(zone);
        self.traffic.enqueue(&draws);
        self.draining.push(draws);
        self.zone = self.zone.or(Some(zone));
        self.operator_busy |= operator_managed;
        Pick { node, drain, rounds, homeless, long_job }
    }
}

/// Moves a worker's pods in the model, and returns one that fits nowhere.
fn vacate<'a>(
    room: &mut Option<Room<'a>>,
    cluster: &'a ClusterState,
    node: &Seen<Node>,
    load: &Load<'a>,
) -> Option<&'a Seen<Pod>> {
    let (drain, workloads) = (load.drain.as_ref()?, cluster.workloads.as_ref().ok()?);
    room.get_or_insert_with(|| Room::new(&cluster.nodes, &workloads.pods))
        .vacate(node.name(), drain.replaced())
}

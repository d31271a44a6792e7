//! Two replicas of Refit's runtime under faults, and then without.

use std::collections::{BTreeMap, VecDeque};

use jiff::{SignedDuration, Timestamp};
use refit_runtime::{Error, Reconcile};

use crate::{Delivery, Fate, Run, Scenario, Watches};

const STORMY_STEPS: usize = 160;
const STEP: SignedDuration = SignedDuration::from_secs(3);

// In seconds.
const LONGEST_STALL: i64 = 60;
const LONGEST_CUT: i64 = 90;
const LATEST_ARRIVAL: i64 = 30;

/// Rest must outlast each of these pauses, which together outlast every backoff and cache.
const PAUSES: [i64; 8] = [3, 3, 360, 3, 4 * 24 * 3600, 3, 3, 3];
const MOST_CALM_STEPS: usize = 400;

pub struct Engine<'a, S: Scenario> {
    world: S,
    run: &'a mut Run,
    replicas: [Replica<S>; 2],
    leader: usize,
    term: usize,
    /// Requests that nobody waits for, each with its time of arrival.
    strays: Vec<(Timestamp, S::Request, Delivery)>,
}

struct Replica<S: Scenario> {
    watches: Watches,
    memory: S::Memory,
    reconciles: BTreeMap<S::Key, (VecDeque<S::Request>, Delivery)>,
    /// The answered writes that each key's next reconcile must see.
    unseen: BTreeMap<S::Key, Vec<(String, usize)>>,
    errors: BTreeMap<S::Key, String>,
    /// Keys that need no reconcile before this time, unless there is news.
    idle: BTreeMap<S::Key, Timestamp>,
}

impl<S: Scenario> Replica<S> {
    fn start() -> Self {
        let (memory, reconciles, unseen, errors, idle) = Default::default();
        Self { watches: Watches::unlisted(S::KINDS), memory, reconciles, unseen, errors, idle }
    }
}

impl<'a, S: Scenario> Engine<'a, S> {
    pub fn play(run: &'a mut Run) {
        let replicas = [Replica::start(), Replica::start()];
        let mut engine = Self { world: S::begin(run), run, replicas, leader: 0, term: 0, strays: Vec::new() };
        for _ in 0..STORMY_STEPS {
            engine.step(STEP);
        }
        engine.run.is_calm = true;
        engine.run.note("calm", "faults and edits stop");
        engine.come_to_rest();
        engine.world.check_goal(engine.run);

        engine.replicas[engine.leader] = Replica::start();
        let planned = engine.run.tally.get("plans").copied();
        for _ in 0..4 {
            engine.step(STEP);
        }
        let is_silent = engine.run.tally.get("plans").copied() == planned;
        engine.run.require(6, is_silent, "it writes after a restart at rest");
    }

    fn come_to_rest(&mut self) {
        let mut quiet = 0;
        for _ in 0..MOST_CALM_STEPS {
            let Some(&pause) = PAUSES.get(quiet) else { return };
            let deeds: usize = self.run.tally.values().sum();
            self.step(SignedDuration::from_secs(pause));
            quiet = if self.run.tally.values().sum::<usize>() == deeds { quiet + 1 } else { 0 };
        }
        self.run.require(6, false, "it never comes to rest");
    }

    fn step(&mut self, pause: SignedDuration) {
        if self.run.breach.is_some() {
            return;
        }
        self.world.store().now += pause;
        self.run.now = self.world.store().now;
        if !self.run.is_calm {
            self.world.disturb(self.run);
            self.world.check(self.run);
            self.break_things();
        }
        self.world.evolve(self.run);
        self.world.check(self.run);
        self.land_strays();
        for replica in &mut self.replicas {
            let has_events = replica.watches.advance(self.world.store(), self.run);
            if self.world.observe(&mut replica.memory, self.run) || has_events || self.run.is_calm {
                replica.idle.clear();
            }
        }
        let keys = self.world.keys(&self.replicas[self.leader].watches);
        for (place, key) in keys.iter().enumerate() {
            if self.run.soon(if place == 0 { 80 } else { 40 }) {
                self.begin_reconcile(key);
            }
            self.continue_reconcile(key);
        }
        let left: Vec<_> = self.replicas[self.leader].reconciles.keys().cloned().collect();
        left.iter().filter(|key| !keys.contains(key)).for_each(|key| self.continue_reconcile(key));
    }

    fn break_things(&mut self) {
        let (place, kind) = (self.run.below(2), self.run.pick(S::KINDS));
        let replica = &mut self.replicas[place];
        if self.run.fault(20) {
            replica.watches.stall(kind, self.world.store(), self.run.within(LONGEST_STALL));
            self.run.note("stalled watch", format_args!("{kind} on replica {place}"));
        } else if self.run.fault(3) {
            replica.watches.cut(kind, self.run.within(LONGEST_CUT));
            replica.idle.clear();
            self.run.note("broken watch", format_args!("{kind} on replica {place}"));
        }
        if self.run.fault(1) {
            self.unseat();
        }
    }

    /// The leader dies or loses its Lease. A request that it has already sent may still arrive.
    fn unseat(&mut self) {
        let (old, dies) = (&mut self.replicas[self.leader], self.run.chance(50));
        for (mut requests, delivery) in std::mem::take(&mut old.reconciles).into_values() {
            if let Some(request) = requests.pop_front().filter(|_| self.run.chance(60)) {
                let delivery = Delivery { fate: Fate::Abandoned, ..delivery };
                let _ = self.world.perform(&mut old.memory, request.clone(), delivery, self.run);
                self.strays.push((self.run.within(LATEST_ARRIVAL), request, delivery));
            }
        }
        self.run.note(if dies { "crash" } else { "lost Lease" }, format_args!("replica {}", self.leader));
        if dies {
            *old = Replica::start();
        }
        if !dies || self.run.chance(50) {
            self.leader = 1 - self.leader;
        }
        self.term += 1;
        for replica in &mut self.replicas {
            S::forget(&mut replica.memory);
            replica.idle.clear();
        }
    }

    fn land_strays(&mut self) {
        let (now, is_calm) = (self.run.now, self.run.is_calm);
        let due: Vec<_> = self.strays.extract_if(.., |(at, ..)| is_calm || *at <= now).collect();
        for (_, request, delivery) in due {
            self.run.note("late request", &request);
            let delivery = Delivery { fate: Fate::Late, ..delivery };
            let _ = self.world.perform(&mut S::Memory::default(), request, delivery, self.run);
            self.world.check(self.run);
        }
    }

    fn begin_reconcile(&mut self, key: &S::Key) {
        let (replica, now) = (&mut self.replicas[self.leader], self.run.now);
        if replica.reconciles.contains_key(key) || replica.idle.get(key).is_some_and(|until| *until > now) {
            return;
        }
        for (kind, revisions) in replica.unseen.remove(key).unwrap_or_default() {
            replica.watches.reach(&kind, revisions);
        }
        let error = replica.errors.remove(key);
        let reconcile = Reconcile { now, last_error: error.as_deref() };
        let plan = self.world.plan(&mut replica.memory, &replica.watches, key, reconcile);
        if !plan.effects.is_empty() {
            let horizon = replica.watches.horizon(self.world.store());
            let lag = horizon.duration_until(now);
            self.run.note("plans", format_args!("replica {} for {key}, {lag:#} behind", self.leader));
            let delivery = Delivery { fate: Fate::Answered, term: self.term, planned_at: now, horizon };
            replica.reconciles.insert(key.clone(), (plan.effects.into(), delivery));
        } else if error.is_none() {
            replica.idle.insert(key.clone(), plan.wake_at.unwrap_or(Timestamp::MAX));
        }
    }

    fn continue_reconcile(&mut self, key: &S::Key) {
        while self.replicas[self.leader].reconciles.contains_key(key) && self.run.soon(85) {
            self.send_next(key);
            self.world.check(self.run);
            if self.run.fault(3) {
                self.unseat();
            }
        }
    }

    fn send_next(&mut self, key: &S::Key) {
        let (run, replica) = (&mut *self.run, &mut self.replicas[self.leader]);
        let Some((mut requests, mut delivery)) = replica.reconciles.remove(key) else { return };
        let Some(request) = requests.pop_front() else { return };
        if run.fault(6) {
            delivery.fate = Fate::ReplyLost;
            run.note("lost reply", &request);
        } else if run.fault(4) {
            delivery.fate = Fate::NeverArrives;
            run.note("lost request", &request);
            if run.chance(40) {
                self.strays.push((run.within(LATEST_ARRIVAL), request.clone(), delivery));
            }
        } else {
            run.note("request", &request);
        }
        let before = self.world.store().revision;
        let outcome = self.world.perform(&mut replica.memory, request, delivery, run);
        let store = self.world.store();
        let written =
            store.kind_written_after(before).map(|kind| (kind.to_owned(), store.revisions(kind).len()));
        match outcome {
            Ok(next) => {
                replica.unseen.entry(key.clone()).or_default().extend(written);
                if let Some(next) = next {
                    requests.push_front(next);
                }
                if !requests.is_empty() {
                    replica.reconciles.insert(key.clone(), (requests, delivery));
                }
            }
            Err(error) => {
                run.note("failed", &error);
                // Whatever lost the reply is likely to hold up the event too.
                if let Some((kind, _)) = written.filter(|_| run.chance(60)) {
                    replica.watches.stall(&kind, store, run.within(LONGEST_STALL));
                }
                if let Error::Failed(text) = error {
                    replica.errors.insert(key.clone(), text);
                }
            }
        }
    }
}

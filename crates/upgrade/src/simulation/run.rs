//! One seed's course: a storm, the rest after it, a person's repairs, the goal, and silence.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Debug, Display};
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use jiff::SignedDuration;
use refit_model::Outcome;
use refit_runtime::Reconcile;

use super::hosts::Hosts;
use super::plot::{Flaw, Plot, Trigger, one_in};
use super::promises::{self, Breach, Checker, Verdict};
use super::replica::{Flight, OF_MACHINES, OF_NODES, OF_UPGRADES, Replica};
use super::requests::Stray;
use crate::fixtures::{Caches, Shelves, World};

pub const NO_VERSION: &str = "NoVersion";
const STEP: SignedDuration = SignedDuration::from_millis(20);
const STEPS_TO_REST: usize = 30_000;

pub struct Simulation {
    pub rng: Rng,
    pub plot: Plot,
    pub world: World,
    pub hosts: Hosts,
    /// Every state that the objects have been in.
    pub past: Vec<Shelves>,
    pub kinds: Vec<&'static str>,
    pub replicas: [Replica; 2],
    pub leader: usize,
    pub strays: Vec<Stray>,
    /// The step before which the nodes' cluster is out of reach.
    pub cut_off_until: usize,
    /// For each Machine, the revision at which Cluster API last got an answer that was up to date.
    pub hook_calls: BTreeMap<String, i64>,
    pub steps: usize,
    pub stormy: bool,
    /// Nothing outside Refit had anything to do, and nothing has changed since.
    surroundings_rest: bool,
    checker: Checker,
    history: Vec<String>,
    befell: BTreeSet<String>,
}

#[derive(Clone, Copy)]
enum Move {
    Plan(usize),
    Send(usize),
    Surroundings,
}

impl Simulation {
    /// Also returns every object as it was left.
    pub fn run(seed: u64, flaw: Flaw) -> (Outcome, String) {
        let mut simulation = Self::new(seed);
        simulation.plot.flaw = flaw;
        let failure = match catch_unwind(AssertUnwindSafe(|| simulation.course())) {
            Ok(verdict) => verdict.err().map(|breach| breach.to_string()),
            Err(panic) => Some(format!(
                "off with a panic: {}",
                panic.downcast_ref::<String>().map_or("", String::as_str)
            )),
        };
        let Self { world, kinds, history, befell, .. } = simulation;
        let end = kinds.iter().flat_map(|kind| world.all(kind)).map(ToString::to_string).collect();
        (Outcome { history, befell, failure }, end)
    }

    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let plot = Plot::draw(&mut rng);
        let world = plot.world(&mut rng);
        let mut kinds = [&OF_NODES[..], &OF_UPGRADES].concat();
        if plot.trigger != Trigger::ClusterUpgrade {
            kinds.extend(OF_MACHINES);
        }
        Self {
            hosts: Hosts::default(),
            past: vec![world.snapshot()],
            replicas: [(); 2].map(|()| Replica::start(&kinds, world.now)),
            leader: 0,
            strays: Vec::new(),
            cut_off_until: 0,
            hook_calls: BTreeMap::new(),
            steps: 0,
            stormy: true,
            surroundings_rest: false,
            checker: Checker::new(plot.budget),
            history: vec![format!("seed {seed}: {plot:?}")],
            befell: [format!("{:?}", plot.trigger)]
                .into_iter()
                .chain((!plot.has_version).then(|| NO_VERSION.into()))
                .collect(),
            kinds,
            rng,
            plot,
            world,
        }
    }

    fn course(&mut self) -> Verdict {
        self.ask_for_upgrade();
        self.check(None)?;
        while self.steps < self.plot.stormy_steps {
            if one_in(&mut self.rng, self.plot.calm) {
                self.stir()?;
            }
            if !self.step()? && one_in(&mut self.rng, 20) {
                self.await_alarm()?;
            }
        }

        self.tell("the faults stop");
        self.calm_down()?;
        self.come_to_rest()?;
        promises::all_is_explained(&self.checker, &self.world)?;
        self.keep_silent()?;

        self.tell("a person repairs what is broken, and asks again");
        // A worker that failed its gates goes back first, and halts the upgrade once more. So does a resume
        // that Refit sees before the Node's recovery.
        for _ in 0..3 {
            let halts_again = self.has_worker_to_restore();
            self.repair()?;
            self.come_to_rest()?;
            if !halts_again {
                break;
            }
        }
        // Workers that are far behind have two stages, each with its own canaries.
        for _ in 0..=u8::from(self.plot.is_far_behind) {
            self.approve_canaries()?;
            self.come_to_rest()?;
        }
        promises::all_is_explained(&self.checker, &self.world)?;
        promises::goal_is_reached(&self.checker, &self.world, self.plot.target)?;
        let needy = self.world.needs.iter().find(|(_, needs)| !needs.is_nothing());
        promises::keep(7, needy.is_none(), || format!("after the repairs, a host still needs: {needy:?}"))?;
        self.keep_silent()
    }

    /// Returns whether anything could move.
    fn step(&mut self) -> Result<bool, Breach> {
        self.steps += 1;
        self.world.now += STEP;
        self.land_some_stray()?;
        self.feed(self.leader);

        let (now, replica) = (self.world.now, &mut self.replicas[self.leader]);
        replica.wake();
        let mut moves = if self.surroundings_rest { Vec::new() } else { vec![Move::Surroundings; 2] };
        for (number, slot) in replica.slots.iter().enumerate() {
            match &slot.flight {
                Some(flight)
                    if flight.writes.is_empty() && !flight.unseen.iter().all(|it| replica.shows(it)) => {}
                Some(_) => moves.extend([Move::Send(number); 2]),
                None if slot.due || slot.wake_at.is_some_and(|at| at <= now) => {
                    moves.push(Move::Plan(number))
                }
                None => {}
            }
        }
        match self.rng.choice(moves) {
            Some(Move::Plan(slot)) => self.plan(slot),
            Some(Move::Send(slot)) => self.send_next(slot)?,
            Some(Move::Surroundings) => self.move_surroundings()?,
            None => return Ok(!self.replicas[self.leader].is_current(&self.past)),
        }
        Ok(true)
    }

    pub fn feed(&mut self, replica: usize) {
        let (steps, out_of_reach) = (self.steps, self.out_of_reach());
        self.replicas[replica].receive(&self.past, &mut self.rng, |watch| {
            watch.stalled_until <= steps && !out_of_reach(watch.kind)
        });
    }

    fn plan(&mut self, slot: usize) {
        let Replica { caches, memory, fresh_since, slots, .. } = &mut self.replicas[self.leader];
        let slot = &mut slots[slot];
        let reconcile = Reconcile { now: self.world.now, last_error: slot.last_error.as_deref() };
        let plan = caches.plan(&slot.work, memory, *fresh_since, reconcile);
        (slot.due, slot.wake_at) = (false, plan.wake_at);
        if plan.effects.is_empty() {
            slot.due = slot.last_error.take().is_some();
            return;
        }
        let writes = plan
            .effects
            .into_iter()
            .flat_map(|planned| planned.requests.into_iter().map(move |write| (planned.text.clone(), write)));
        slot.flight = Some(Flight {
            basis: caches.clone(),
            writes: writes.collect(),
            unseen: Vec::new(),
            overtaken: false,
        });
    }

    fn move_surroundings(&mut self) -> Verdict {
        // Whoever is asked first and has something to do moves.
        let first = self.rng.u8(..3);
        for actor in first..first + 3 {
            let moved = match actor % 3 {
                0 => self.move_host(),
                1 => self.move_kubernetes(),
                _ => self.move_cluster_api()?,
            };
            if moved {
                return self.check(None);
            }
        }
        self.surroundings_rest = true;
        Ok(())
    }

    /// Judges whatever has changed since the last time. `basis` is what Refit saw, if Refit did it.
    pub fn check(&mut self, basis: Option<&Caches>) -> Verdict {
        self.surroundings_rest = false;
        let before = self.past.last().unwrap();
        let differences = self.world.differences_from(before);
        let verdict = self.checker.step(&differences, &self.world, &self.hosts.changing(), basis);
        if !differences.is_empty() {
            self.past.push(self.world.snapshot());
        }
        verdict
    }

    fn come_to_rest(&mut self) -> Verdict {
        let limit = self.steps + STEPS_TO_REST;
        while self.step()? || self.await_alarm()? {
            promises::keep(6, self.steps < limit, || "Refit never comes to rest".into())?;
        }
        Ok(())
    }

    /// Moves the clock to the next wake-up that a planner asked for, if there is one.
    fn await_alarm(&mut self) -> Result<bool, Breach> {
        let alarm = self.replicas[self.leader].slots.iter().filter_map(|slot| slot.wake_at).min();
        if let Some(alarm) = alarm {
            self.pass_time(self.world.now.duration_until(alarm).max(SignedDuration::ZERO))?;
        }
        Ok(alarm.is_some())
    }

    /// A write here would also show a wake-up that a planner failed to ask for.
    fn keep_silent(&mut self) -> Verdict {
        self.tell("a day passes, and Refit restarts");
        self.pass_time(SignedDuration::from_hours(24))?;
        self.restart();
        let told = self.history.len();
        self.come_to_rest()?;
        promises::keep(6, self.history.len() == told, || {
            format!("not silent at rest: {}", self.history[told])
        })
    }

    pub fn tell(&mut self, what: impl Display) {
        self.history.push(format!("{:>5} {} {what}", self.steps, self.world.now.strftime("%T")));
    }

    pub fn tell_trouble(&mut self, kind: impl Debug, detail: impl Display) {
        self.tell(format!("! {kind:?} {detail}"));
        self.befell.insert(format!("{kind:?}"));
    }
}

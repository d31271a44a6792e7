//! One seed's dice, history and verdict.

use std::collections::BTreeMap;
use std::fmt::Display;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};

pub struct Run {
    pub(crate) now: Timestamp,
    pub(crate) is_calm: bool,
    /// Kept only when a seed is replayed.
    pub(crate) history: Option<Vec<String>>,
    pub(crate) tally: BTreeMap<&'static str, usize>,
    pub(crate) breach: Option<String>,
    rng: Rng,
    /// Some seeds get far with few faults, and others pile them up.
    severity: usize,
}

impl Run {
    pub(crate) fn new(seed: u64, history: Option<Vec<String>>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (now, severity) = (Timestamp::UNIX_EPOCH, rng.u32(1..=3) as usize);
        Self { now, is_calm: false, history, tally: BTreeMap::new(), breach: None, rng, severity }
    }

    /// Faults and edits have stopped.
    pub fn is_calm(&self) -> bool {
        self.is_calm
    }

    /// The same on every platform.
    pub fn below(&mut self, end: usize) -> usize {
        self.rng.u32(..u32::try_from(end).unwrap_or(u32::MAX)) as usize
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn pick_any<T: Clone>(&mut self, choices: &[T]) -> Option<T> {
        (!choices.is_empty()).then(|| self.pick(choices))
    }

    pub fn chance(&mut self, percent: usize) -> bool {
        self.below(100) < percent
    }

    /// Never once it is calm.
    pub fn fault(&mut self, percent: usize) -> bool {
        !self.is_calm && self.below(200) < percent * self.severity
    }

    /// Always once it is calm.
    pub fn soon(&mut self, percent: usize) -> bool {
        self.is_calm || self.chance(percent)
    }

    pub fn within(&mut self, seconds: i64) -> Timestamp {
        self.now + SignedDuration::from_secs(self.rng.i64(1..=seconds))
    }

    /// Counts what happened, and adds it to the history.
    pub fn note(&mut self, what: &'static str, detail: impl Display) {
        *self.tally.entry(what).or_default() += 1;
        if let Some(history) = &mut self.history {
            history.push(format!("{} {what}: {detail}", self.now.strftime("%d %T")));
        }
    }

    pub fn require(&mut self, promise: u8, holds: bool, otherwise: impl Display) {
        if !holds && self.breach.is_none() {
            self.note("broken", &otherwise);
            self.breach = Some(format!("promise {promise}: {otherwise}"));
        }
    }
}

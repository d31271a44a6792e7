use std::fmt::Display;

use jiff::Timestamp;
use refit_runtime::{Error, Plan, Reconcile};

use crate::{Run, Store, Watches};

/// A family's planners, the world that they act on, and the checker of their promises.
pub trait Scenario {
    type Key: Clone + Ord + Display;
    /// An effect, or what is left of one that takes several requests.
    type Request: Clone + Display;
    /// What a process loses when it dies.
    type Memory: Default;

    /// The kinds whose watches lag and break.
    const KINDS: &'static [&'static str];

    fn begin(run: &mut Run) -> Self;

    fn store(&mut self) -> &mut Store;

    /// The first gets the most reconciles.
    fn keys(&self, watches: &Watches) -> Vec<Self::Key>;

    fn plan(
        &self,
        memory: &mut Self::Memory,
        watches: &Watches,
        key: &Self::Key,
        reconcile: Reconcile<'_>,
    ) -> Plan<Self::Request>;

    /// Makes one request and judges it. Returns the effect's next one, if it has more.
    fn perform(
        &mut self,
        memory: &mut Self::Memory,
        request: Self::Request,
        delivery: Delivery,
        run: &mut Run,
    ) -> Result<Option<Self::Request>, Error>;

    /// As `Controller::forget`.
    fn forget(memory: &mut Self::Memory) {
        *memory = Self::Memory::default();
    }

    /// A process's reads of what has no watch. Returns whether they brought news.
    fn observe(&self, memory: &mut Self::Memory, run: &mut Run) -> bool;

    /// What people do, and what breaks.
    fn disturb(&mut self, run: &mut Run);

    /// What other programs do. Each deed must be noted, since that is how rest is told.
    fn evolve(&mut self, run: &mut Run);

    /// After every step.
    fn check(&mut self, run: &mut Run);

    /// Once all has come to rest.
    fn check_goal(&self, run: &mut Run);
}

#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub fate: Fate,
    /// Counts the changes of leader, restarts included.
    pub term: usize,
    pub planned_at: Timestamp,
    /// The plan's tables lacked no write from before this.
    pub horizon: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Answered,
    NeverArrives,
    ReplyLost,
    /// The sender's term ends first.
    Abandoned,
    /// It arrives after its sender gave it up, or died.
    Late,
}

impl Fate {
    /// Has `serve` take the request if it arrives, and returns what the sender learns.
    pub fn send<T>(self, serve: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        let unanswered = || Err(Error::Failed("no answer".into()));
        match self {
            Self::Answered | Self::Late => serve(),
            Self::ReplyLost => {
                drop(serve());
                unanswered()
            }
            Self::NeverArrives => unanswered(),
            Self::Abandoned => Err(Error::NotLeader),
        }
    }
}

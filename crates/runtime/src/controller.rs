use std::fmt::Display;
use std::hash::Hash;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;

use crate::{Error, Event, Writer};

/// Joins a pure planner to the indexes that feed it and the writes that it asks for.
pub trait Controller: Send + Sync + 'static {
    /// Labels this controller's metrics and logs.
    const NAME: &'static str;

    /// A unit of work. Reconciles for one key never overlap, so a budget's owner makes a safe key.
    type Key: Clone + Eq + Hash + Display + Send + Sync + Unpin + 'static;

    /// Displays as an order, such as "cordon w1".
    type Effect: Display + Send + Sync + 'static;

    /// Every key, for when an index cannot say what changed.
    fn keys(&self) -> Vec<Self::Key>;

    /// Takes a snapshot and hands it to the planner.
    fn plan(&self, key: &Self::Key, reconcile: Reconcile<'_>) -> Plan<Self::Effect>;

    fn perform(
        &self,
        effect: &Self::Effect,
        writer: &Writer,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    /// Drops what it has read without a watch, which knows nothing of another leader's writes.
    /// Called when this replica loses the Lease, and again when it gets it back.
    fn forget(&self) {}

    /// The event that marks a performed effect, if it deserves one.
    fn event(&self, effect: &Self::Effect) -> Option<Event>;

    /// The object on which a failed effect is reported.
    fn subject(&self, key: &Self::Key) -> Option<ObjectReference>;
}

/// All that a planner knows besides its snapshot.
#[derive(Clone, Copy, Debug)]
pub struct Reconcile<'a> {
    pub now: Timestamp,
    /// Why this key's reconciles keep failing, so that a status can say so. A single failure is not told.
    pub last_error: Option<&'a str>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Plan<E> {
    /// Performed in order, up to the first failure. A status that records intent comes first.
    pub effects: Vec<E>,
    /// When to plan again if nothing changes before then.
    pub wake_at: Option<Timestamp>,
}

impl<E> Plan<E> {
    /// Brings the wake-up forward to `time`.
    pub fn wake_by(&mut self, time: impl Into<Option<Timestamp>>) {
        self.wake_at = self.wake_at.into_iter().chain(time.into()).min();
    }
}

impl<E> Default for Plan<E> {
    fn default() -> Self {
        Self { effects: Vec::new(), wake_at: None }
    }
}

impl<E> From<Vec<E>> for Plan<E> {
    fn from(effects: Vec<E>) -> Self {
        Self { effects, wake_at: None }
    }
}

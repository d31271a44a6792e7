use std::collections::{HashSet, VecDeque};
use std::hash::Hash;

/// The keys that are due, first come first served, and those that are in a reconcile.
pub struct Line<K> {
    order: VecDeque<K>,
    waiting: HashSet<K>,
    running: HashSet<K>,
}

impl<K: Clone + Eq + Hash> Line<K> {
    pub fn new() -> Self {
        Self { order: VecDeque::new(), waiting: HashSet::new(), running: HashSet::new() }
    }

    /// A key that is waiting already keeps its place.
    pub fn join(&mut self, key: K) {
        if self.waiting.insert(key.clone()) {
            self.order.push_back(key);
        }
    }

    /// The first key that is not in a reconcile already. It counts as running until [`Self::finish`].
    pub fn start_next(&mut self) -> Option<K> {
        let key = self.order.remove(self.order.iter().position(|key| !self.running.contains(key))?)?;
        self.waiting.remove(&key);
        self.running.insert(key.clone());
        Some(key)
    }

    pub fn finish(&mut self, key: &K) {
        self.running.remove(key);
    }

    pub fn waiting(&self) -> usize {
        self.order.len()
    }
}

/// How many keys a queue has in each state.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Load {
    pub waiting: usize,
    pub running: usize,
    pub failing: usize,
}

impl Load {
    pub fn by_state(self) -> [(&'static str, i64); 3] {
        [("waiting", self.waiting), ("running", self.running), ("failing", self.failing)]
            .map(|(state, keys)| (state, keys.try_into().unwrap_or(i64::MAX)))
    }
}

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

/// What is true, and when all else last was. A checker forgives a planner what its reads could not yet show.
pub struct Recent<F> {
    holding: BTreeSet<F>,
    ended: BTreeMap<F, Timestamp>,
}

impl<F> Default for Recent<F> {
    fn default() -> Self {
        Self { holding: BTreeSet::new(), ended: BTreeMap::new() }
    }
}

impl<F: Ord> Recent<F> {
    pub fn sample(&mut self, now: Timestamp, facts: impl IntoIterator<Item = F>) {
        let before = std::mem::replace(&mut self.holding, facts.into_iter().collect());
        self.ended.extend(before.into_iter().filter(|it| !self.holding.contains(it)).map(|it| (it, now)));
    }

    /// Whether it was true at any moment from `since` on.
    pub fn held(&self, fact: &F, since: Timestamp) -> bool {
        self.holding.contains(fact) || self.ended.get(fact).is_some_and(|end| *end >= since)
    }

    pub fn all_held(&self, since: Timestamp) -> impl Iterator<Item = &F> {
        self.ended.iter().filter(move |(_, end)| **end >= since).map(|(fact, _)| fact).chain(&self.holding)
    }
}

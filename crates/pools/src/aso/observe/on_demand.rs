//! Watches that come and go with the objects that need them.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Mutex;

use refit_runtime::{Index, Unknown, View};
use tokio_util::task::AbortOnDropHandle;

use crate::{Known, locked};

/// Each index, or why it could not be opened.
pub struct OnDemand<K, T>(Mutex<Slots<K, T>>);

type Slots<K, T> = BTreeMap<K, Result<Index<T>, Unknown>>;

/// The tasks that fill an [`OnDemand`]. Dropping it ends them.
pub type Tasks<K> = BTreeMap<K, AbortOnDropHandle<Infallible>>;

impl<K: Clone + Ord, T: View> OnDemand<K, T> {
    pub fn index(&self, key: &K) -> Option<Index<T>> {
        locked(&self.0).get(key)?.clone().ok()
    }

    pub fn snapshot(&self) -> BTreeMap<K, Known<T>> {
        let known = |slot: &Result<Index<T>, Unknown>| slot.as_ref().map_err(Clone::clone)?.snapshot();
        locked(&self.0).iter().map(|(key, slot)| (key.clone(), known(slot))).collect()
    }

    /// Returns whether that is news.
    pub fn set(&self, key: &K, slot: Result<Index<T>, Unknown>) -> bool {
        let failure = slot.as_ref().err().cloned();
        locked(&self.0).insert(key.clone(), slot).is_none_or(|old| old.err() != failure)
    }

    /// Runs `fill` for each of `wanted`, and for no other.
    pub fn keep<F>(&self, wanted: BTreeSet<K>, tasks: &mut Tasks<K>, fill: impl Fn(K) -> F)
    where
        F: Future<Output = Infallible> + Send + 'static,
    {
        tasks.retain(|key, _| wanted.contains(key));
        locked(&self.0).retain(|key, _| wanted.contains(key));
        for key in wanted {
            tasks.entry(key.clone()).or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(fill(key))));
        }
    }
}

impl<K, T> Default for OnDemand<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

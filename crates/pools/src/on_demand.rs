//! Watches that come and go with the objects that need them.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use parking_lot::Mutex;
use refit_runtime::{Error, Index, Key, Metrics, Scope, Unknown, View};
use tokio_util::task::AbortOnDropHandle;

use crate::Known;

/// Each index, or why it could not be opened.
pub struct OnDemand<K, T>(Mutex<Slots<K, T>>);

type Slots<K, T> = BTreeMap<K, Result<Index<T>, Unknown>>;

/// The tasks that fill an [`OnDemand`]. Dropping it ends them.
pub type Tasks<K> = BTreeMap<K, AbortOnDropHandle<Infallible>>;

impl<K: Clone + Ord, T: View> OnDemand<K, T> {
    /// To write through.
    pub fn index(&self, key: &K) -> Result<Index<T>, Error> {
        let index = self.0.lock().get(key).and_then(|slot| slot.clone().ok());
        index.ok_or_else(|| Error::Outdated("it is no longer needed".into()))
    }

    pub fn snapshot(&self) -> BTreeMap<K, Known<T>> {
        let known = |slot: &Result<Index<T>, Unknown>| slot.as_ref().map_err(Clone::clone)?.snapshot();
        self.0.lock().iter().map(|(key, slot)| (key.clone(), known(slot))).collect()
    }

    /// Returns whether that is news.
    pub fn set(&self, key: &K, slot: Result<Index<T>, Unknown>) -> bool {
        let failure = slot.as_ref().err().cloned();
        self.0.lock().insert(key.clone(), slot).is_none_or(|old| old.err() != failure)
    }

    /// Runs `fill` for each of `wanted`, and for no other.
    pub fn keep<F>(&self, wanted: BTreeSet<K>, tasks: &mut Tasks<K>, fill: impl Fn(K) -> F)
    where
        F: Future<Output = Infallible> + Send + 'static,
    {
        tasks.retain(|key, _| wanted.contains(key));
        self.0.lock().retain(|key, _| wanted.contains(key));
        for key in wanted {
            tasks.entry(key.clone()).or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(fill(key))));
        }
    }
}

impl<T: View> OnDemand<Key, T> {
    /// Watches each of `wanted` by its name, so that no other Secret is read. `on_open` sees each new index.
    pub fn keep_secrets(
        &self,
        wanted: BTreeSet<Key>,
        tasks: &mut Tasks<Key>,
        client: &Client,
        metrics: &Metrics,
        on_open: impl Fn(&Key, &Index<T>),
    ) {
        self.keep(wanted, tasks, |key| {
            let fields = Some(format!("metadata.name={}", key.name));
            let index = Index::of::<Secret>(client, Scope { fields, ..Scope::namespace(&key.namespace) });
            on_open(&key, &index);
            self.set(&key, Ok(index.clone()));
            index.watch(metrics.clone())
        });
    }
}

impl<K, T> Default for OnDemand<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

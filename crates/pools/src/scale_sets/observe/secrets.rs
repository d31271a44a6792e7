//! The Secrets that pools name. Each is watched by its name, for as long as a pool needs it.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Mutex;

use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use refit_runtime::{Index, Key, Metrics, Scope};
use tokio_util::task::AbortOnDropHandle;

use super::triggers::Triggers;
use crate::scale_sets::view::NamedSecret;
use crate::{Known, locked};

pub struct Secrets {
    client: Client,
    triggers: Triggers,
    metrics: Metrics,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    wanted_by_pool: BTreeMap<Key, BTreeSet<Key>>,
    watches: BTreeMap<Key, (Index<NamedSecret>, AbortOnDropHandle<Infallible>)>,
}

impl Secrets {
    pub(super) fn new(client: &Client, triggers: Triggers, metrics: Metrics) -> Self {
        Self { client: client.clone(), triggers, metrics, state: Mutex::default() }
    }

    pub fn want(&self, pool: &Key, secrets: BTreeSet<Key>) {
        let State { wanted_by_pool, watches } = &mut *locked(&self.state);
        if wanted_by_pool.get(pool).map_or(secrets.is_empty(), |wanted| *wanted == secrets) {
            return;
        }
        for key in &secrets {
            watches.entry(key.clone()).or_insert_with(|| {
                let fields = Some(format!("metadata.name={}", key.name));
                let index =
                    Index::of::<Secret>(&self.client, Scope { fields, ..Scope::namespace(&key.namespace) });
                self.triggers.wake_pools_on(&index);
                (index.clone(), AbortOnDropHandle::new(tokio::spawn(index.watch(self.metrics.clone()))))
            });
        }
        wanted_by_pool.insert(pool.clone(), secrets);
        wanted_by_pool.retain(|_, wanted| !wanted.is_empty());
        watches.retain(|key, _| wanted_by_pool.values().any(|wanted| wanted.contains(key)));
        // Another pool may have had the watch running already, and then no event is coming.
        self.triggers.wake_with_children(pool);
    }

    pub fn index(&self, key: &Key) -> Option<Index<NamedSecret>> {
        locked(&self.state).watches.get(key).map(|(index, _)| index.clone())
    }

    pub fn snapshot(&self, pool: &Key) -> BTreeMap<Key, Known<NamedSecret>> {
        let state = locked(&self.state);
        let wanted = state.wanted_by_pool.get(pool).into_iter().flatten();
        wanted.filter_map(|key| Some((key.clone(), state.watches.get(key)?.0.snapshot()))).collect()
    }
}

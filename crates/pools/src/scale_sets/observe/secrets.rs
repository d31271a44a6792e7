//! The Secrets that pools name. Each is watched by its name, for as long as a pool needs it.

use std::collections::{BTreeMap, BTreeSet};

use kube::Client;
use parking_lot::Mutex;
use refit_runtime::{Error, Index, Key, Metrics};

use super::triggers::Triggers;
use crate::Known;
use crate::on_demand::{OnDemand, Tasks};
use crate::scale_sets::view::NamedSecret;

pub struct Secrets {
    client: Client,
    triggers: Triggers,
    metrics: Metrics,
    watches: OnDemand<Key, NamedSecret>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    wanted_by_pool: BTreeMap<Key, BTreeSet<Key>>,
    tasks: Tasks<Key>,
}

impl Secrets {
    pub(super) fn new(client: &Client, triggers: Triggers, metrics: Metrics) -> Self {
        Self {
            client: client.clone(),
            triggers,
            metrics,
            watches: OnDemand::default(),
            state: Mutex::default(),
        }
    }

    pub fn want(&self, pool: &Key, secrets: BTreeSet<Key>) {
        let State { wanted_by_pool, tasks } = &mut *self.state.lock();
        if wanted_by_pool.get(pool).map_or(secrets.is_empty(), |wanted| *wanted == secrets) {
            return;
        }
        wanted_by_pool.insert(pool.clone(), secrets);
        wanted_by_pool.retain(|_, wanted| !wanted.is_empty());
        let wanted = wanted_by_pool.values().flatten().cloned().collect();
        self.watches.keep_secrets(wanted, tasks, &self.client, &self.metrics, |_, index| {
            self.triggers.wake_pools_on(index);
        });
        // Another pool may have had the watch running already, and then no event is coming.
        self.triggers.wake_with_children(pool);
    }

    pub fn index(&self, key: &Key) -> Result<Index<NamedSecret>, Error> {
        self.watches.index(key)
    }

    pub fn snapshot(&self, pool: &Key) -> BTreeMap<Key, Known<NamedSecret>> {
        let state = self.state.lock();
        let wanted = state.wanted_by_pool.get(pool).into_iter().flatten();
        wanted.filter_map(|key| Some((key.clone(), self.watches.index(key).ok()?.snapshot()))).collect()
    }
}

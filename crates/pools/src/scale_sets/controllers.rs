//! Joins the two planners to the watches, and performs their effects.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use refit_azure::Throwaway;
use refit_runtime::{AnyIndex, Controller, Error, Event, Key, Plan, Reconcile, Writer};

use super::effect::{Effect, Target};
use super::observe::{Observed, keys_of};
use super::pool::Needs;
use super::{child, pool};

pub struct PoolController(pub Arc<Observed>);
pub struct ChildController(pub Arc<Observed>);

impl Controller for PoolController {
    const NAME: &'static str = "scale-set-pool";
    type Key = Key;
    type Effect = Effect;

    fn keys(&self) -> Vec<Key> {
        self.0.pool_keys()
    }

    fn plan(&self, key: &Key, reconcile: Reconcile<'_>) -> Plan<Effect> {
        if let Some(needs) = Needs::of(&self.0.snapshot(key), key) {
            self.0.provide(key, needs);
        }
        let Ok(throwaway) = Throwaway::generate() else {
            tracing::error!("the system gives no random numbers");
            return Plan::default();
        };
        pool::plan(&self.0.snapshot(key), key, reconcile, &throwaway)
    }

    async fn perform(&self, effect: &Effect, writer: &Writer) -> Result<(), Error> {
        perform(&self.0, effect, writer).await
    }

    fn forget(&self) {
        self.0.forget_azure();
    }

    fn event(&self, effect: &Effect) -> Option<Event> {
        event(&self.0, effect)
    }

    fn subject(&self, key: &Key) -> Option<ObjectReference> {
        self.0.indexes.pools.reference_by_key(key)
    }
}

impl Controller for ChildController {
    const NAME: &'static str = "scale-set-machine";
    type Key = Key;
    type Effect = Effect;

    fn keys(&self) -> Vec<Key> {
        keys_of(&self.0.indexes.children)
    }

    fn plan(&self, key: &Key, reconcile: Reconcile<'_>) -> Plan<Effect> {
        let pool =
            self.0.indexes.children.snapshot().ok().and_then(|all| Some(key.beside(all.get(key)?.pool()?)));
        pool.map_or_else(Plan::default, |pool| child::plan(&self.0.snapshot(&pool), key, reconcile.now))
    }

    async fn perform(&self, effect: &Effect, writer: &Writer) -> Result<(), Error> {
        perform(&self.0, effect, writer).await
    }

    fn forget(&self) {
        self.0.forget_azure();
    }

    fn event(&self, effect: &Effect) -> Option<Event> {
        event(&self.0, effect)
    }

    fn subject(&self, key: &Key) -> Option<ObjectReference> {
        self.0.indexes.children.reference_by_key(key)
    }
}

async fn perform(observed: &Observed, effect: &Effect, writer: &Writer) -> Result<(), Error> {
    match effect {
        Effect::Write(write) if write.kind == Target::Secret => {
            let index = observed.secrets.index(&write.key)?;
            write.apply(|_| Some(&index), writer).await
        }
        Effect::Write(write) | Effect::DeleteMachine { write, .. } => {
            write.apply(|kind| observed.indexes.of(kind), writer).await
        }
        Effect::Send { pool, write, why } => observed.azure.send(&pool.key, write, why, writer).await,
    }
}

fn event(observed: &Observed, effect: &Effect) -> Option<Event> {
    let pools = &observed.indexes.pools;
    match effect {
        Effect::Write(write) => write.event(|kind| observed.indexes.of(kind)),
        Effect::DeleteMachine { pool, write } => {
            Some(Event::normal(pools.reference(pool), "DeletingMachine", write.to_string()))
        }
        Effect::Send { pool, why, .. } => Some(Event::normal(pools.reference(pool), "SentToAzure", why)),
    }
}

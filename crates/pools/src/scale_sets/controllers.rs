//! Joins the two planners to the watches, and performs their effects.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::api::core::v1::ObjectReference;
use refit_azure::Throwaway;
use refit_runtime::{Controller, Error, Event, Index, Key, Plan, Reconcile, View, Writer};
use serde_json::json;

use super::effect::{Edit, Effect};
use super::observe::{Observed, keys_of};
use super::pool::{CLOUD_CONFIG_KEYS, Needs};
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
        reference(&self.0.standing.pools, key)
    }
}

impl Controller for ChildController {
    const NAME: &'static str = "scale-set-machine";
    type Key = Key;
    type Effect = Effect;

    fn keys(&self) -> Vec<Key> {
        keys_of(&self.0.standing.children)
    }

    fn plan(&self, key: &Key, reconcile: Reconcile<'_>) -> Plan<Effect> {
        let pool =
            self.0.standing.children.snapshot().ok().and_then(|all| Some(key.beside(all.get(key)?.pool()?)));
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
        reference(&self.0.standing.children, key)
    }
}

async fn perform(observed: &Observed, effect: &Effect, writer: &Writer) -> Result<(), Error> {
    let standing = &observed.standing;
    match effect {
        Effect::SavePool(edit) => save(&standing.pools, edit, writer).await,
        Effect::SaveChild(edit) => save(&standing.children, edit, writer).await,
        Effect::CreateChild { key, object } => {
            writer.create(&standing.children, &key.namespace, object).await
        }
        Effect::DeleteChild(child) => writer.delete(&standing.children, child).await,
        Effect::DeleteMachine { machine, .. } => writer.delete(&standing.machines, machine).await,
        Effect::FollowCapacity { machine_pool, replicas } => {
            writer.patch(&standing.machine_pools, machine_pool, json!({"spec": {"replicas": replicas}})).await
        }
        Effect::StoreCloudConfig { key, existing, metadata, text } => {
            let index = observed
                .secrets
                .index(key)
                .ok_or_else(|| Error::Outdated("it is no longer needed".into()))?;
            let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
            for name in CLOUD_CONFIG_KEYS {
                secret["data"][name] = BASE64_STANDARD.encode(text.expose()).into();
            }
            match existing {
                Some(id) => writer.patch(&index, id, secret).await,
                None => writer.create(&index, &key.namespace, &secret).await,
            }
        }
        Effect::Send { pool, write, why } => observed.azure.send(&pool.key, write, why, writer).await,
    }
}

/// The spec goes first, so that no pool is ready before its list of IDs is.
async fn save<T: View>(index: &Index<T>, edit: &Edit, writer: &Writer) -> Result<(), Error> {
    let (id, patch, status) = (&edit.id, edit.patch.clone(), edit.status.clone());
    match (patch.is_null(), status.is_null()) {
        (_, true) => writer.patch(index, id, patch).await,
        (true, _) => writer.patch_status(index, id, status).await,
        _ => writer.patch_status(index, &writer.patch_before_more(index, id, patch).await?, status).await,
    }
}

fn event(observed: &Observed, effect: &Effect) -> Option<Event> {
    let (pools, children) = (&observed.standing.pools, &observed.standing.children);
    let warning = |regarding, edit: &Edit| {
        edit.warning.as_ref().map(|(reason, note)| Event::warning(regarding, reason, note))
    };
    match effect {
        Effect::SavePool(edit) => warning(pools.reference(&edit.id), edit),
        Effect::SaveChild(edit) => warning(children.reference(&edit.id), edit),
        Effect::DeleteMachine { pool, .. } => {
            Some(Event::normal(pools.reference(pool), "DeletingMachine", effect.to_string()))
        }
        Effect::Send { pool, why, .. } => Some(Event::normal(pools.reference(pool), "SentToAzure", why)),
        _ => None,
    }
}

fn reference<T: View>(index: &Index<T>, key: &Key) -> Option<ObjectReference> {
    Some(index.reference(&index.snapshot().ok()?.get(key)?.id))
}

//! Joins the planner to the watches, and performs its effects.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{Patch, PatchParams};
use parking_lot::Mutex;
use refit_cluster_api::names::CLUSTER_NAME;
use refit_runtime::{AnyIndex, Controller, Error, Event, Index, Key, Plan, Reconcile, View, Writer, clock};
use serde_json::{Value, json};

use super::effect::{Apply, Effect, Kubeconfig};
use super::entra::Entra;
use super::kinds::{Role, Subject};
use super::names::{FIELD_MANAGER, RENEW_AT};
use super::observe::Observed;
use super::plan::{self, KUBECONFIG_KEY, Memory};

pub struct AsoController {
    observed: Arc<Observed>,
    entra: Entra,
    /// Only for subjects that have something to remember.
    memories: Mutex<HashMap<Subject, Memory>>,
}

impl AsoController {
    pub fn new(observed: Arc<Observed>, entra: Entra) -> Self {
        Self { observed, entra, memories: Mutex::default() }
    }

    async fn apply_resource(&self, apply: &Apply, writer: &Writer) -> Result<(), Error> {
        let index = self.observed.resources.index(&apply.kind)?;
        let outcome = send_apply(writer, &index, &apply.key, &apply.object).await;
        let mut memories = self.memories.lock();
        memories.entry(apply.subject.clone()).or_default().hear(apply, &outcome, clock::now());
        outcome
    }

    async fn store_kubeconfig(&self, kubeconfig: &Kubeconfig, writer: &Writer) -> Result<(), Error> {
        let Kubeconfig { key, cluster, owner_reference, text, sign_in } = kubeconfig;
        let mut metadata = json!({"name": key.name, "labels": {CLUSTER_NAME: cluster}, "ownerReferences": [owner_reference]});
        let mut text = text.clone();
        if let Some(credential) = sign_in {
            let token = self
                .entra
                .token(&key.namespace, credential)
                .await
                .map_err(|error| Error::Failed(error.to_string()))?;
            text = plan::with_token(&text, &token.bearer).map_err(|fault| Error::Failed(fault.into()))?;
            metadata["annotations"][RENEW_AT] = json!(token.renew_at);
        }
        let data = json!({KUBECONFIG_KEY: ByteString(text.expose().into())});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data});
        send_apply(writer, &self.observed.secrets.index(key)?, key, &secret).await
    }
}

impl Controller for AsoController {
    const NAME: &'static str = "aso-managed";
    type Key = Subject;
    type Effect = Effect;

    fn keys(&self) -> Vec<Subject> {
        let mut all = Vec::new();
        for role in Role::ALL {
            if let Ok(objects) = self.observed.managed(role).snapshot() {
                all.extend(objects.iter().map(|object| Subject { role, key: object.id.key.clone() }));
            }
        }
        all
    }

    fn plan(&self, subject: &Subject, reconcile: Reconcile<'_>) -> Plan<Effect> {
        let snapshot = self.observed.snapshot_for(subject);
        let mut memory = self.memories.lock().remove(subject).unwrap_or_default();
        let object = snapshot.managed(subject.role).iter().find_map(|objects| objects.get(&subject.key));
        let Some(object) = object else { return Plan::default() };
        let decision = plan::plan(&snapshot, &memory, reconcile, subject.role, object);
        memory.blind_since = decision.blind_since;
        if memory != Memory::default() {
            self.memories.lock().insert(subject.clone(), memory);
        }
        decision.plan
    }

    async fn perform(&self, effect: &Effect, writer: &Writer) -> Result<(), Error> {
        let observed = &self.observed;
        match effect {
            Effect::Write(write) => write.apply(|kind| Some(observed.index_of(kind)), writer).await,
            Effect::Apply(apply) => self.apply_resource(apply, writer).await,
            Effect::Delete { kind, id } => writer.delete(&observed.resources.index(kind)?, id).await,
            Effect::StoreKubeconfig(kubeconfig) => self.store_kubeconfig(kubeconfig, writer).await,
        }
    }

    fn event(&self, effect: &Effect) -> Option<Event> {
        let Effect::Write(write) = effect else { return None };
        write.event(|kind| Some(self.observed.index_of(kind)))
    }

    fn subject(&self, subject: &Subject) -> Option<ObjectReference> {
        self.observed.managed(subject.role).reference_by_key(&subject.key)
    }
}

async fn send_apply<T: View>(
    writer: &Writer,
    index: &Index<T>,
    key: &Key,
    object: &Value,
) -> Result<(), Error> {
    let params = PatchParams::apply(FIELD_MANAGER).force();
    let request = index.requests(&key.namespace).patch(&key.name, &params, &Patch::Apply(object));
    writer.update(index, "apply", request).await
}

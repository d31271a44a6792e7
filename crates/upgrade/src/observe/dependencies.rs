//! What pods depend on, and what depends on them: volumes, webhooks and namespaces.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1;
use kube::Client;
use refit_runtime::{Cached, Change, Index, Key, Metrics, Scope, Table, Unknown, View};
use serde::Deserialize;
use tokio::sync::watch;

use super::Pod;
use super::volume::{Claim, Volume};
use super::webhook::{Service, Webhooks};

#[derive(Clone, Debug, Default)]
pub struct Dependencies {
    pub claims: Arc<Table<Claim>>,
    pub volumes: Arc<Table<Volume>>,
    pub validating: Arc<Table<Webhooks>>,
    pub mutating: Arc<Table<Webhooks>>,
    pub services: Arc<Table<Service>>,
    pub namespaces: Arc<Table<Labelled>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Labelled {
    metadata: Labels,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Labels {
    labels: BTreeMap<String, String>,
}

impl View for Labelled {}

impl Dependencies {
    /// Those that the pod's replacement would use too.
    pub fn volumes_of<'a>(&'a self, pod: &'a Cached<Pod>) -> impl Iterator<Item = &'a Cached<Volume>> {
        let claims = pod.claims.iter().filter_map(|name| self.claims.get(&pod.id.key.beside(&**name)));
        claims.filter_map(|claim| self.volume_of(claim))
    }

    pub fn volume_of(&self, claim: &Claim) -> Option<&Cached<Volume>> {
        self.volumes.get(&Key::unscoped(claim.volume()))
    }

    /// The Services of the webhooks that could refuse Refit's writes.
    pub fn webhook_services(&self) -> impl Iterator<Item = &Cached<Service>> {
        let names = self.validating.iter().chain(self.mutating.iter()).flat_map(|it| &it.services);
        names.filter_map(|key| self.services.get(key))
    }

    pub fn has_load_balancers(&self) -> bool {
        self.services.group("LoadBalancer").next().is_some()
    }

    pub fn labels_of(&self, namespace: &str) -> Option<&BTreeMap<String, String>> {
        self.namespaces.get(&Key::unscoped(namespace)).map(|it| &it.metadata.labels)
    }
}

pub struct DependencyIndexes {
    claims: Index<Claim>,
    volumes: Index<Volume>,
    validating: Index<Webhooks>,
    mutating: Index<Webhooks>,
    services: Index<Service>,
    namespaces: Index<Labelled>,
}

impl DependencyIndexes {
    pub(super) fn new(client: &Client) -> Self {
        Self {
            claims: Index::of::<v1::PersistentVolumeClaim>(client, Scope::default()),
            volumes: Index::of::<v1::PersistentVolume>(client, Scope::default()),
            validating: Index::of::<ValidatingWebhookConfiguration>(client, Scope::default()),
            mutating: Index::of::<MutatingWebhookConfiguration>(client, Scope::default()),
            services: Index::of::<v1::Service>(client, Scope::default()),
            namespaces: Index::of::<v1::Namespace>(client, Scope::default()),
        }
    }

    pub(super) fn snapshot(&self) -> Result<Dependencies, Unknown> {
        Ok(Dependencies {
            claims: self.claims.snapshot()?,
            volumes: self.volumes.snapshot()?,
            validating: self.validating.snapshot()?,
            mutating: self.mutating.snapshot()?,
            services: self.services.snapshot()?,
            namespaces: self.namespaces.snapshot()?,
        })
    }

    pub(super) async fn list(&self) -> Result<Dependencies, kube::Error> {
        let (claims, volumes, validating, mutating, services, namespaces) = tokio::try_join!(
            self.claims.list(),
            self.volumes.list(),
            self.validating.list(),
            self.mutating.list(),
            self.services.list(),
            self.namespaces.list()
        )?;
        Ok(Dependencies {
            claims: claims.into(),
            volumes: volumes.into(),
            validating: validating.into(),
            mutating: mutating.into(),
            services: services.into(),
            namespaces: namespaces.into(),
        })
    }

    pub(super) async fn watch_while(&self, wanted: &watch::Sender<bool>, metrics: &Metrics) -> Infallible {
        tokio::select! {
            never = self.claims.clone().watch_while(wanted.subscribe(), metrics.clone()) => never,
            never = self.volumes.clone().watch_while(wanted.subscribe(), metrics.clone()) => never,
            never = self.validating.clone().watch_while(wanted.subscribe(), metrics.clone()) => never,
            never = self.mutating.clone().watch_while(wanted.subscribe(), metrics.clone()) => never,
            never = self.services.clone().watch_while(wanted.subscribe(), metrics.clone()) => never,
            never = self.namespaces.clone().watch_while(wanted.subscribe(), metrics.clone()) => never,
        }
    }

    /// For when one of them is listed or lost. What else changes them also changes some pod.
    pub(crate) fn on_list(&self, listener: impl Fn() + Clone + Send + Sync + 'static) {
        fn listen<T: View>(index: &Index<T>, listener: impl Fn() + Send + Sync + 'static) {
            index.on_change(move |change| {
                if matches!(change, Change::Everything) {
                    listener();
                }
            });
        }
        listen(&self.claims, listener.clone());
        listen(&self.volumes, listener.clone());
        listen(&self.validating, listener.clone());
        listen(&self.mutating, listener.clone());
        listen(&self.services, listener.clone());
        listen(&self.namespaces, listener);
    }
}

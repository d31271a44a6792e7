//! Keeps Refit from writing while CAPZ's own controller for the same kinds may run.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use kube::Client;
use parking_lot::Mutex;
use refit_protocol::printable;
use refit_runtime::{
    Controller, Error, Event, Executor, Index, Key, Metrics, Plan, Reconcile, Scope, Table, Unknown, View,
    Writer,
};
use serde::Deserialize;

/// The feature gates that run the kinds of each family. Both are on by default.
pub const SCALE_SET_GATE: &str = "MachinePool";
pub const ASO_GATE: &str = "ASOAPI";

const PROVIDER: &str = "cluster.x-k8s.io/provider=infrastructure-azure";

/// A manager's command line.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Arguments(pub Vec<String>);

impl Arguments {
    /// Every value of a flag, written with `=` or as the next argument.
    pub fn values<'a>(&'a self, flag: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().enumerate().filter_map(move |(place, argument)| match argument.strip_prefix(flag)? {
            "" => self.0.get(place + 1).map(String::as_str),
            rest => rest.strip_prefix('='),
        })
    }

    pub fn flag<'a>(&'a self, flag: &'a str) -> Option<&'a str> {
        self.values(flag).last().filter(|value| !value.is_empty())
    }

    /// `None` if the gate is left at its default.
    pub fn gate(&self, name: &str) -> Option<bool> {
        let gates = self.values("--feature-gates").flat_map(|list| list.split(','));
        let (_, value) = gates.filter_map(|it| it.split_once('=')).filter(|it| it.0.trim() == name).last()?;
        Some(!matches!(value.trim(), "0" | "f" | "F" | "false" | "False" | "FALSE"))
    }
}

/// A Deployment of CAPZ's, which tells before a pod starts, or a pod, which tells until it has ended.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(from = "Wire")]
struct Manager(Option<Arguments>);

impl View for Manager {}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    replicas: Option<i32>,
    template: Option<Box<Wire>>,
    containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    command: Vec<String>,
    args: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

impl From<Wire> for Manager {
    fn from(Wire { spec, status }: Wire) -> Self {
        let is_over = spec.replicas == Some(0) || matches!(status.phase.as_str(), "Succeeded" | "Failed");
        let containers = spec.template.map_or(spec.containers, |pod| pod.spec.containers);
        let manager = containers.into_iter().find(|container| container.name == "manager" && !is_over);
        Self(manager.map(|it| Arguments([it.command, it.args].concat())))
    }
}

/// A CAPZ that runs a family's kinds.
#[derive(Clone, Debug, PartialEq)]
pub struct Rival {
    /// `None` for all. Its `--watch-filter` does not count: CAPZ filters events by it, and not what it reconciles.
    namespace: Option<String>,
    pub message: String,
}

impl Rival {
    pub fn covers(&self, namespace: &str) -> bool {
        self.namespace.as_deref().is_none_or(|own| own == namespace)
    }
}

#[derive(Clone)]
pub struct Capz {
    gate: &'static str,
    /// Deployments, then pods.
    managers: [Index<Manager>; 2],
}

impl Capz {
    pub fn new(client: &Client, gate: &'static str) -> Self {
        let scope = || Scope::default().labelled(PROVIDER);
        Self { gate, managers: [Index::of::<Deployment>(client, scope()), Index::of::<Pod>(client, scope())] }
    }

    /// For `refit status`, whose user may not be allowed to look.
    pub async fn list(&self) -> Vec<Rival> {
        let [deployments, pods] = &self.managers;
        let (deployments, pods) = tokio::join!(deployments.list(), pods.list());
        self.among([&deployments.unwrap_or_default(), &pods.unwrap_or_default()])
    }

    pub fn rivals(&self) -> Result<Vec<Rival>, Unknown> {
        let [deployments, pods] = &self.managers;
        Ok(self.among([&*deployments.snapshot()?, &*pods.snapshot()?]))
    }

    fn among(&self, tables: [&Table<Manager>; 2]) -> Vec<Rival> {
        let gate = self.gate;
        let managers = ["Deployment", "pod"].into_iter().zip(tables).flat_map(|(kind, table)| {
            // CAPZ brings it along, and both have the label.
            table.iter().filter(|it| !it.name().starts_with("azureserviceoperator")).map(move |it| (kind, it))
        });
        let rivals = managers.filter_map(|(kind, manager)| {
            let arguments = manager.0.as_ref().filter(|arguments| arguments.gate(gate) != Some(false))?;
            let message = format!(
                "CAPZ's {kind} {} runs this kind too, so Refit writes nothing; put {gate}=false in its --feature-gates",
                manager.id.key
            );
            Some(Rival { namespace: arguments.flag("--namespace").map(str::to_owned), message })
        });
        rivals.collect()
    }

    /// Calls `changed` when the rivals may have, with whether they really did.
    pub async fn watch(
        &self,
        metrics: &Metrics,
        changed: impl Fn(bool) + Send + Sync + 'static,
    ) -> Infallible {
        let shared = Arc::new((Mutex::new(Vec::new()), changed));
        for index in &self.managers {
            let (this, shared) = (self.clone(), Arc::clone(&shared));
            index.on_change(move |_| {
                let ((known, changed), Ok(mut found)) = (&*shared, this.rivals()) else { return };
                found.dedup_by_key(|rival| rival.namespace.clone());
                let is_news = std::mem::replace(&mut *known.lock(), found.clone()) != found;
                if is_news && found.is_empty() {
                    tracing::info!("CAPZ no longer runs these kinds, so Refit does");
                } else if is_news {
                    for rival in &found {
                        tracing::warn!("{}", printable(&rival.message));
                    }
                }
                changed(is_news);
            });
        }
        let [deployments, pods] = self.managers.clone();
        tokio::select! {
            never = deployments.watch(metrics.clone()) => never,
            never = pods.watch(metrics.clone()) => never,
        }
    }
}

/// A controller that stands still wherever CAPZ may act, or while that cannot be told. A dry run goes on.
pub struct Yielding<C: Controller> {
    controller: C,
    capz: Capz,
    executor: Executor,
    object: fn(&C::Key) -> &Key,
    /// The objects that an event has told. `None` if none is to.
    told: Option<Mutex<HashSet<C::Key>>>,
}

impl<C: Controller> Yielding<C> {
    pub fn new(controller: C, capz: &Capz, executor: &Executor, object: fn(&C::Key) -> &Key) -> Self {
        Self {
            controller,
            capz: capz.clone(),
            executor: executor.clone(),
            object,
            told: Some(Mutex::default()),
        }
    }

    pub fn without_events(self) -> Self {
        Self { told: None, ..self }
    }
}

impl<C: Controller> Controller for Yielding<C> {
    const NAME: &'static str = C::NAME;
    type Key = C::Key;
    type Effect = Scoped<C::Effect>;

    fn keys(&self) -> Vec<C::Key> {
        self.controller.keys()
    }

    fn plan(&self, key: &C::Key, reconcile: Reconcile<'_>) -> Plan<Self::Effect> {
        let object = (self.object)(key);
        if !self.executor.is_dry_run() {
            let Ok(rivals) = self.capz.rivals() else { return Plan::default() };
            if let Some(rival) = rivals.into_iter().find(|rival| rival.covers(&object.namespace)) {
                if let (Some(regarding), Some(told)) = (self.subject(key), &self.told)
                    && told.lock().insert(key.clone())
                {
                    self.executor.publish(Event::warning(regarding, "CAPZIsActive", rival.message));
                }
                return Plan::default();
            }
        }
        if let Some(told) = &self.told {
            told.lock().remove(key);
        }
        let Plan { effects, wake_at } = self.controller.plan(key, reconcile);
        let scoped = |effect| Scoped { effect, namespace: object.namespace.clone() };
        Plan { effects: effects.into_iter().map(scoped).collect(), wake_at }
    }

    /// A plan can hold hundreds of writes, and CAPZ can come back in the middle.
    async fn perform(&self, scoped: &Self::Effect, writer: &Writer) -> Result<(), Error> {
        if !self.capz.rivals().is_ok_and(|rivals| !rivals.iter().any(|it| it.covers(&scoped.namespace))) {
            return Err(Error::Outdated("CAPZ may be running".into()));
        }
        self.controller.perform(&scoped.effect, writer).await
    }

    fn forget(&self) {
        self.controller.forget();
    }

    fn event(&self, scoped: &Self::Effect) -> Option<Event> {
        self.controller.event(&scoped.effect)
    }

    fn subject(&self, key: &C::Key) -> Option<ObjectReference> {
        self.controller.subject(key)
    }
}

pub struct Scoped<E> {
    effect: E,
    namespace: String,
}

impl<E: std::fmt::Display> std::fmt::Display for Scoped<E> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.effect.fmt(f)
    }
}

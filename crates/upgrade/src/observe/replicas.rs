use std::sync::Arc;

use refit_api::Workload;
use refit_runtime::{Cached, Key, Table, View};
use serde::Deserialize;

use super::Pod;

/// A `ReplicaSet` or a `StatefulSet`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct Replicated {
    /// It has fewer pods than it wants, as when a quota or a webhook refuses the new ones.
    pub lacks_pods: bool,
    pub wanted: usize,
}

impl View for Replicated {}

/// The controllers that say how many pods they want.
#[derive(Clone, Debug, Default)]
pub struct Replicas {
    pub replica_sets: Arc<Table<Replicated>>,
    pub stateful_sets: Arc<Table<Replicated>>,
}

impl Replicas {
    /// False for a workload that is gone, or of a kind that does not say.
    pub fn lacks_pods(&self, workload: &Workload) -> bool {
        self.get(&workload.kind, &Key::new(&workload.namespace, &workload.name))
            .is_some_and(|it| it.lacks_pods)
    }

    /// How many pods the controller of `pod` wants, if it says.
    pub fn wanted_beside(&self, pod: &Cached<Pod>) -> Option<usize> {
        let controller = pod.controller.as_ref()?;
        Some(self.get(&controller.kind, &pod.id.key.beside(&*controller.name))?.wanted)
    }

    fn get(&self, kind: &str, key: &Key) -> Option<&Cached<Replicated>> {
        match kind {
            "ReplicaSet" => self.replica_sets.get(key),
            "StatefulSet" => self.stateful_sets.get(key),
            _ => None,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    spec: Count,
    status: Count,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Count {
    replicas: usize,
}

impl From<Wire> for Replicated {
    fn from(Wire { spec, status }: Wire) -> Self {
        Self { lacks_pods: status.replicas < spec.replicas, wanted: spec.replicas }
    }
}

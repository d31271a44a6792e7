//! Which events wake which NodeUpdates.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use refit_api::{NodePhase, names};
use refit_runtime::{Change, Key, Seen, Waker};

use super::NodeUpdates;
use crate::SeenUpdate;
use crate::cluster::{Budget, Cluster};

struct Triggers {
    waker: Waker<Key>,
    cluster: Weak<Cluster>,
    namespace: String,
    /// The nodes whose updates have been let go, and so read pods and budgets.
    started: Mutex<BTreeSet<String>>,
}

impl NodeUpdates {
    pub fn wake_on_changes(&self, waker: Waker<Key>) {
        let triggers = Arc::new(Triggers {
            waker,
            cluster: Arc::downgrade(&self.cluster),
            namespace: self.settings.namespace.clone(),
            started: Mutex::default(),
        });

        let (on, updates) = (Arc::clone(&triggers), self.updates.clone());
        self.updates.on_change(move |change| {
            if let Change::Object { old, new } = change {
                on.update_changed(*old, *new);
            } else if let Ok(updates) = updates.snapshot() {
                on.started().clear();
                updates.iter().for_each(|update| on.update_changed(None, Some(update)));
            }
        });

        let on = Arc::clone(&triggers);
        self.cluster.nodes.on_change(move |change| match change.object() {
            Some(node) if !node.is_control_plane() => on.wake_node(node.name()),
            _ => on.waker.wake_all(),
        });

        let on = Arc::clone(&triggers);
        self.cluster.agents.on_change(move |change| {
            match change.object().and_then(|pod| pod.node.as_ref()) {
                Some(node) => on.wake_node(node),
                None => on.waker.wake_all(),
            }
        });

        let on = Arc::clone(&triggers);
        self.cluster.pods.on_change(move |change| {
            on.forget_evictions(change);
            match change.object() {
                Some(pod) => pod
                    .node
                    .iter()
                    .filter(|node| on.started().contains(*node))
                    .for_each(|node| on.wake_node(node)),
                None => on.wake_started(|_| true),
            }
        });

        let on = Arc::clone(&triggers);
        self.cluster.budgets.on_change(move |change| match change {
            Change::Object { old, new } => {
                on.wake_started(|node| {
                    [old, new].into_iter().flatten().any(|budget| on.guards_pod_on(budget, node))
                });
            }
            Change::Everything => on.wake_started(|_| true),
        });

        self.cluster.daemon_sets.on_change(move |_| triggers.wake_started(|_| true));
    }
}

impl Triggers {
    fn started(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.started.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update_changed(&self, old: Option<&SeenUpdate>, new: Option<&SeenUpdate>) {
        let Some(update) = new.or(old) else { return };
        self.waker.wake(update.id.key.clone());
        if update.id.key != self.key_of(&update.spec.node_name) {
            return;
        }
        if new.is_some_and(|update| {
            !update.spec.hold && !update.phase().is_final() && update.phase() != NodePhase::Applying
        }) {
            self.started().insert(update.spec.node_name.clone());
        } else {
            self.started().remove(&update.spec.node_name);
        }
    }

    fn key_of(&self, node: &str) -> Key {
        Key::new(&self.namespace, names::node_update(None, node))
    }

    fn wake_node(&self, node: &str) {
        self.waker.wake(self.key_of(node));
    }

    fn wake_started(&self, concerns: impl Fn(&str) -> bool) {
        self.started().iter().filter(|node| concerns(node)).for_each(|node| self.wake_node(node));
    }

    fn guards_pod_on(&self, budget: &Seen<Budget>, node: &str) -> bool {
        let Some(Ok(pods)) = self.cluster.upgrade().map(|cluster| cluster.pods.snapshot()) else {
            return false;
        };
        pods.group(node).any(|pod| pod.id.key.namespace == budget.id.key.namespace && budget.covers(pod))
    }

    fn forget_evictions<T>(&self, change: &Change<'_, T>) {
        let Some(cluster) = self.cluster.upgrade() else { return };
        match change {
            Change::Object { old: Some(old), new: None } => {
                cluster.evictions.answers().remove(&old.id.uid);
            }
            Change::Object { .. } => {}
            Change::Everything => cluster.evictions.answers().clear(),
        }
    }
}

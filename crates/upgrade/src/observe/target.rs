//! Where a NodeUpdate's node is: in the cluster that Refit runs in, or in one that Cluster API manages.

use refit_api::{Slot, names};
use refit_runtime::Key;

use crate::CachedUpdate;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TargetCluster {
    /// Of its NodeUpdates.
    pub namespace: String,
    /// The Cluster in that namespace; `None` for Refit's own.
    pub cluster: Option<String>,
}

impl TargetCluster {
    pub fn of(update: &CachedUpdate) -> Self {
        Self { namespace: update.id.key.namespace.clone(), cluster: update.cluster().map(str::to_owned) }
    }

    pub fn of_slot(slot: &Slot) -> Self {
        Self { namespace: slot.namespace.clone(), cluster: slot.cluster_name.clone() }
    }

    pub fn local(namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), cluster: None }
    }

    pub fn workload(cluster: &Key) -> Self {
        Self { namespace: cluster.namespace.clone(), cluster: Some(cluster.name.clone()) }
    }

    pub fn holds(&self, update: &CachedUpdate) -> bool {
        update.id.key.namespace == self.namespace && update.cluster() == self.cluster.as_deref()
    }

    pub fn update_key(&self, node: &str) -> Key {
        Key::new(&self.namespace, names::node_update(self.cluster.as_deref(), node))
    }

    pub fn cluster_key(&self) -> Option<Key> {
        Some(Key::new(&self.namespace, self.cluster.as_ref()?))
    }
}

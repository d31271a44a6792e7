//! Where a NodeUpdate's node is: in the cluster that Refit runs in, or in one that Cluster API manages.

use std::sync::Arc;

use refit_api::names;
use refit_runtime::{Key, Shard, Unknown};

use crate::CachedUpdate;
use crate::observe::Cluster;
use crate::triggers::management::{ClusterLifecycle, Management, holds_cluster};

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

    fn cluster_key(&self) -> Option<Key> {
        Some(Key::new(&self.namespace, self.cluster.as_ref()?))
    }
}

/// The clusters that the running triggers reach.
#[derive(Clone)]
pub struct TargetClusters {
    /// Refit's own.
    pub namespace: String,
    pub shard: Shard,
    pub local: Option<Arc<Cluster>>,
    pub management: Option<Arc<Management>>,
}

impl TargetClusters {
    pub fn local_cluster(&self) -> TargetCluster {
        TargetCluster::local(&self.namespace)
    }

    /// Why this Refit leaves the site's NodeUpdates alone, if it does.
    pub fn ignores(&self, target_cluster: &TargetCluster) -> Option<String> {
        match target_cluster.cluster {
            Some(_) if self.management.is_none() => {
                Some("a clusterRef needs --controllers cluster-api or eks-anywhere".into())
            }
            None if target_cluster.namespace != self.namespace => Some(format!(
                "without a clusterRef, Refit honours a NodeUpdate only in the namespace {}",
                self.namespace
            )),
            None if self.local.is_none() => Some("this Refit runs without --controllers upgrade".into()),
            _ => None,
        }
    }

    pub fn cluster(&self, target_cluster: &TargetCluster) -> Result<Arc<Cluster>, Unknown> {
        match target_cluster.cluster_key() {
            Some(key) => self.management.as_ref().ok_or(Unknown::NotYet)?.connections.get(&key),
            None => self
                .local
                .clone()
                .filter(|_| target_cluster.namespace == self.namespace)
                .ok_or(Unknown::NotYet),
        }
    }

    /// Whether the site is left to another instance, or to none, without a word.
    pub fn is_anothers(&self, target_cluster: &TargetCluster) -> bool {
        match (target_cluster.cluster_key(), &self.management) {
            _ if self.shard.is_everything() => false,
            (None, _) => self.local.is_none(),
            (Some(_), None) => true,
            (Some(key), Some(management)) => match management.clusters.snapshot() {
                Ok(clusters) => !holds_cluster(&self.shard, &clusters, &key),
                Err(_) => true,
            },
        }
    }

    /// Never known of another instance's site, so that nothing is planned for it.
    pub fn lifecycle(&self, target_cluster: &TargetCluster) -> Result<ClusterLifecycle, Unknown> {
        if self.is_anothers(target_cluster) {
            return Err(Unknown::NotYet);
        }
        let Some((key, management)) = target_cluster.cluster_key().zip(self.management.as_ref()) else {
            return Ok(ClusterLifecycle::Active);
        };
        match management.clusters.snapshot() {
            Err(Unknown::Absent(_)) => Ok(ClusterLifecycle::Gone),
            clusters => Ok(ClusterLifecycle::of(&*clusters?, &key)),
        }
    }
}

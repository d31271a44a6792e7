//! Where a NodeUpdate's node is: in the cluster that Refit runs in, or in one that Cluster API manages.

use std::sync::Arc;

use refit_api::names;
use refit_runtime::{Key, Share, Unknown};

use crate::SeenUpdate;
use crate::cluster::Cluster;
use crate::managed::{Management, Standing, holds_cluster};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    /// Of its NodeUpdates.
    pub namespace: String,
    /// The Cluster in that namespace; `None` for Refit's own.
    pub cluster: Option<String>,
}

impl Site {
    pub fn of(update: &SeenUpdate) -> Self {
        Self { namespace: update.id.key.namespace.clone(), cluster: update.cluster().map(str::to_owned) }
    }

    pub fn local(namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), cluster: None }
    }

    pub fn workload(cluster: &Key) -> Self {
        Self { namespace: cluster.namespace.clone(), cluster: Some(cluster.name.clone()) }
    }

    pub fn holds(&self, update: &SeenUpdate) -> bool {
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
pub struct Sites {
    /// Refit's own.
    pub namespace: String,
    pub share: Share,
    pub local: Option<Arc<Cluster>>,
    pub management: Option<Arc<Management>>,
}

impl Sites {
    pub fn local_site(&self) -> Site {
        Site::local(&self.namespace)
    }

    /// Why this Refit leaves the site's NodeUpdates alone, if it does.
    pub fn ignores(&self, site: &Site) -> Option<String> {
        match site.cluster {
            Some(_) if self.management.is_none() => {
                Some("a clusterRef needs --controllers cluster-api or eks-anywhere".into())
            }
            None if site.namespace != self.namespace => Some(format!(
                "without a clusterRef, Refit honours a NodeUpdate only in the namespace {}",
                self.namespace
            )),
            None if self.local.is_none() => Some("this Refit runs without --controllers upgrade".into()),
            _ => None,
        }
    }

    pub fn cluster(&self, site: &Site) -> Result<Arc<Cluster>, Unknown> {
        match site.cluster_key() {
            Some(key) => self.management.as_ref().ok_or(Unknown::NotYet)?.connections.get(&key),
            None => self.local.clone().filter(|_| site.namespace == self.namespace).ok_or(Unknown::NotYet),
        }
    }

    /// Whether the site is left to another instance, or to none, without a word.
    pub fn is_anothers(&self, site: &Site) -> bool {
        match (site.cluster_key(), &self.management) {
            _ if self.share.is_everything() => false,
            (None, _) => self.local.is_none(),
            (Some(_), None) => true,
            (Some(key), Some(management)) => match management.clusters.snapshot() {
                Ok(clusters) => !holds_cluster(&self.share, &clusters, &key),
                Err(_) => true,
            },
        }
    }

    /// Never known of another instance's site, so that nothing is planned for it.
    pub fn standing(&self, site: &Site) -> Result<Standing, Unknown> {
        if self.is_anothers(site) {
            return Err(Unknown::NotYet);
        }
        let Some((key, management)) = site.cluster_key().zip(self.management.as_ref()) else {
            return Ok(Standing::Active);
        };
        match management.clusters.snapshot() {
            Err(Unknown::Absent(_)) => Ok(Standing::Gone),
            clusters => Ok(Standing::of(&*clusters?, &key)),
        }
    }
}

//! The way to each cluster whose nodes this Refit upgrades.

use std::sync::Arc;

use refit_api::{Admission, ClusterUpgrade, NodeUpdate};
use refit_runtime::{AnyIndex, Error, Event, Full, Index, Shard, Unknown, Verb, Writer};

use super::{ClusterLifecycle, Management, holds_cluster};
use crate::observe::{Cluster, Kind, TargetCluster, Write};

/// The clusters that the running triggers reach.
#[derive(Clone)]
pub struct TargetClusters {
    /// Refit's own.
    pub namespace: String,
    pub shard: Shard,
    pub upgrades: Index<Full<ClusterUpgrade>>,
    pub updates: Index<Full<NodeUpdate>>,
    pub admissions: Index<Full<Admission>>,
    pub local: Option<Arc<Cluster>>,
    pub management: Option<Arc<Management>>,
}

impl TargetClusters {
    pub fn index_of<'a>(&'a self, kind: Kind, nodes: Option<&'a Cluster>) -> Option<&'a dyn AnyIndex> {
        match kind {
            Kind::ClusterUpgrade => Some(&self.upgrades),
            Kind::NodeUpdate => Some(&self.updates),
            Kind::Admission => Some(&self.admissions),
            _ => nodes.and_then(|it| it.index_of(kind)).or_else(|| self.management.as_ref()?.index_of(kind)),
        }
    }

    /// `nodes` is the connection whose snapshot the write was planned on.
    pub async fn apply(&self, write: &Write, nodes: Option<&Cluster>, writer: &Writer) -> Result<(), Error> {
        let outcome = match (write.kind, &write.verb, nodes, &self.management) {
            (Kind::AgentPod, Verb::Create { .. }, Some(nodes), _) => nodes.start_agent(write, writer).await,
            (Kind::AgentPod, Verb::DeleteLabelled(labels), Some(nodes), _) => {
                nodes.delete_agents(write, labels, writer).await
            }
            (Kind::InfrastructureMachine, Verb::Patch(machine, patch), _, Some(management)) => {
                management.patch_infrastructure(&machine.key, patch, writer).await
            }
            _ => write.apply(|kind| self.index_of(kind, nodes), writer).await,
        };
        if let (Err(Error::Failed(_)), Some(nodes)) = (&outcome, nodes)
            && nodes.index_of(write.kind).is_some()
        {
            nodes.invalidate();
        }
        outcome
    }

    /// Events go to the cluster that Refit runs in, and so are only about its objects.
    pub fn event(&self, write: &Write) -> Option<Event> {
        write.event(|kind| self.index_of(kind, None))
    }

    pub fn local_cluster(&self) -> TargetCluster {
        TargetCluster::local(&self.namespace)
    }

    /// Why this Refit leaves the cluster's NodeUpdates alone, if it does.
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

    /// Whether the cluster is left to another instance, or to none, without a word.
    pub fn is_in_other_shard(&self, target_cluster: &TargetCluster) -> bool {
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

    /// Never known of another instance's cluster, so that nothing is planned for it.
    pub fn lifecycle(&self, target_cluster: &TargetCluster) -> Result<ClusterLifecycle, Unknown> {
        if self.is_in_other_shard(target_cluster) {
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

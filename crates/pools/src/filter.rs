//! Which objects are this instance's, where several Refits share a fleet.

use kube::core::SelectorExt;
use refit_cluster_api::{Cluster, Meta};
use refit_runtime::{Cached, Shard};

pub const WATCH_FILTER: &str = Shard::WATCH_FILTER;

/// As in CAPZ, each object needs the filter's label itself.
pub(crate) fn admits(shard: &Shard, namespace: &str, meta: &Meta) -> bool {
    shard.covers(namespace) && shard.passes_filter(&meta.labels)
}

/// The selector reads only the Cluster, so that a cluster is never divided.
pub(crate) fn selects(shard: &Shard, cluster: Option<&Cached<Cluster>>) -> bool {
    cluster.is_none_or(|cluster| shard.selector.matches(&cluster.meta.labels))
}

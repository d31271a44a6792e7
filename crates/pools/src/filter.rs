//! `--watch-filter`, with which Refit and CAPZ share a fleet.

use refit_cluster_api::Meta;

pub const WATCH_FILTER: &str = "cluster.x-k8s.io/watch-filter";

/// Decides which objects Refit acts on.
///
/// It is no label selector on a watch, because a paused Cluster without the label would then look deleted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WatchFilter(pub Option<String>);

impl WatchFilter {
    pub fn admits(&self, meta: &Meta) -> bool {
        self.0.as_deref().is_none_or(|value| meta.label(WATCH_FILTER) == Some(value))
    }
}

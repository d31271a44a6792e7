//! In-place upgrades. Imports run one way, from the top:
//!
//! - [`triggers`] turn users' objects into runs and held NodeUpdates.
//! - `admission` decides who may start, and `node` takes one node through its steps.
//! - [`delivery`] gets a step to a host, and [`plan`] says what a goal means for a cluster.
//! - [`history`] records what the others did, and decides nothing.
//! - [`observe`] says what a cluster looks like.

pub mod delivery;
pub mod history;
pub mod observe;
pub mod plan;
pub mod triggers;
pub mod words;

mod admission;
mod family;
mod json;
mod node;
mod time;

#[cfg(test)]
mod fixtures;
#[cfg(test)]
mod simulation;

pub use admission::{preview, preview_machines};
pub use family::{Family, Settings};
pub use observe::prometheus::Prometheus;
pub use plan::rollback::preview_rollback;
pub use plan::route::Refusal;
pub use plan::skew::KUBELET_LAG;
pub use triggers::machines::choose_policy;

use refit_api::{ClusterUpgrade, NodeUpdate};
use refit_runtime::{Cached, Full};

type CachedUpgrade = Cached<Full<ClusterUpgrade>>;
type CachedUpdate = Cached<Full<NodeUpdate>>;

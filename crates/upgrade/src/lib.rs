//! In-place upgrades.
//!
//! A trigger decides *when* a node may go down, and says so with a NodeUpdate: `rollout` for a
//! ClusterUpgrade, and [`hooks`] or [`eks_anywhere`] through `managed` for Cluster API's machines.
//! `node_update` then takes that node through staging, drain, apply and verification.

pub mod delivery;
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

pub use family::{Family, Settings};
pub use observe::prometheus::Prometheus;
pub use plan::route::Refusal;
pub use triggers::management::choose_policy;

use refit_api::{ClusterUpgrade, NodeUpdate};
use refit_runtime::{Cached, Full};

type CachedUpgrade = Cached<Full<ClusterUpgrade>>;
type CachedUpdate = Cached<Full<NodeUpdate>>;

//! In-place upgrades.
//!
//! A trigger, such as [`rollout`] for ClusterUpgrades, decides *when* a node may
//! go down and says so with a NodeUpdate. [`node_update`] then takes that node
//! through staging, drain, apply and verification.

pub mod cluster;
pub mod preview;
pub mod words;

mod drain;
mod family;
mod node_update;
mod rollout;
mod skew;

#[cfg(test)]
mod fixtures;

pub use family::{Family, Settings};
pub use rollout::Refusal;

use refit_api::{ClusterUpgrade, NodeUpdate};
use refit_runtime::{Seen, Whole};

type SeenUpgrade = Seen<Whole<ClusterUpgrade>>;
type SeenUpdate = Seen<Whole<NodeUpdate>>;

//! What an upgrade means for a cluster: the goal, the route to it, and each node's drain.

pub mod addons;
pub mod downloads;
pub mod preview;
pub mod rollback;

pub(crate) mod drain;
pub mod drain_rules;
pub(crate) mod dropped_labels;
pub(crate) mod goal;
pub(crate) mod idle_limits;
pub(crate) mod pacing;
pub(crate) mod route;
pub(crate) mod skew;
pub(crate) mod steps;

//! What the planner reads of each kind.

mod applied;
mod managed;
mod manifest;
mod node;
mod resource;
mod secret;

pub use applied::{is_same, without_nulls};
pub use managed::{Endpoint, Managed, ResourceStatus, Status};
pub use manifest::Manifest;
pub use node::AksNode;
pub use resource::{Readiness, Resource};
pub use secret::{SecretData, SecretView};

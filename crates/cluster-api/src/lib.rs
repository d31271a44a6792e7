//! Cluster API as Refit sees it: one view of each kind for v1beta1 and v1beta2 alike, and a
//! connection to each workload cluster.

pub mod kinds;
pub mod names;

mod cluster;
mod condition;
mod connections;
mod drain_rule;
mod kubeconfig;
mod machines;
mod meta;
mod yaml;

pub use cluster::Cluster;
pub use condition::Condition;
pub use connections::{Connections, Observer, connect_once};
pub use drain_rule::{DrainConfig, DrainRuleSpec, MachineDrainRule, MachineSelector, PodSelector};
pub use machines::{Machine, MachineDeployment, MachineHealthCheck, MachineSet, Reference};
pub use meta::{Meta, Owner};
pub use yaml::yaml_limits;

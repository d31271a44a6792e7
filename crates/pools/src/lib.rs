//! CAPZ's machine pools, on the objects that users already have.

pub mod aso;
pub mod cluster;
pub mod filter;
pub mod machine_pool;
pub mod nodes;
pub mod scale_sets;

mod state;

pub use state::PoolState;

/// The API group of CAPZ's kinds.
pub const GROUP: &str = "infrastructure.cluster.x-k8s.io";

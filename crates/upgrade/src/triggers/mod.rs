//! What asks for upgrades. A trigger gives a node a held NodeUpdate, and describes its run to admission.

pub mod cluster_api;
pub mod eks_anywhere;

pub(crate) mod cluster_upgrade;
pub(crate) mod machine_runs;
pub(crate) mod machines;
pub(crate) mod wakers;

#[cfg(test)]
mod tests;

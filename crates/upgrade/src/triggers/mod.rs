//! What asks for upgrades.

pub mod cluster_api;
pub mod eks_anywhere;

pub(crate) mod cluster_upgrade;
pub(crate) mod management;

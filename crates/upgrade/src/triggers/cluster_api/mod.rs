//! Cluster API's in-place update hooks.

pub mod extension;

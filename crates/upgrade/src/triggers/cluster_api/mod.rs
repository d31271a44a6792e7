//! Cluster API's in-place update hooks, and Refit's marks on its Machines.

pub mod extension;

pub(crate) mod machine;

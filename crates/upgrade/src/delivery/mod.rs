//! Gets a step to a host, and its report back.

pub mod check;
pub mod clean;

pub(crate) mod pod;

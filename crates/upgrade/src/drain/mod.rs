//! Emptying a node through the Eviction API, by kubectl's rules.

mod evictions;
mod plan;

#[cfg(test)]
mod tests;

pub use evictions::{Answer, Answers, Eviction, Evictions};
pub use plan::Drain;

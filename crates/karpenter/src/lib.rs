//! Keeps Karpenter's Azure node classes and claims at their goal. It launches no nodes.
//!
//! Kubernetes objects come from watches. What Azure holds comes from a periodic audit, and from reads
//! that planners ask for through their [`agenda`].

mod agenda;
mod claim;
mod class;
mod family;
mod kinds;
mod reader;
mod report;
mod reporter;
mod settings;

#[cfg(test)]
mod fixtures;

pub use family::Family;
pub use report::{ClaimReport, ClassReport, Report};
pub use settings::{Mode, Options, Recipe, Settings, SettingsError};

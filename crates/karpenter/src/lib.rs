//! Keeps Karpenter's Azure node classes and claims at their goal. It launches no nodes.
//!
//! Kubernetes objects come from watches. What Azure holds comes from a periodic audit, and from reads
//! that planners ask for through their [`agenda`].

mod agenda;
mod claim;
mod class;
mod control;
mod deployment;
mod family;
mod kinds;
mod reader;
mod report;
mod reporter;
mod settings;

#[cfg(test)]
mod fixtures;

pub use control::{held_classes, release_window};
pub use deployment::{Error as SourceError, Following, Source};
pub use family::Family;
pub use kinds::annotation::IMAGE_STATE;
pub use report::{ClaimReport, ClassReport, Kinds, Report};
pub use settings::{Mode, Options, Recipe, Settings, SettingsError};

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

use std::sync::{Mutex, MutexGuard, PoisonError};

use kube::api::{Patch, PatchParams};
use refit_runtime::{Index, Key, View};

pub use family::Family;
pub use report::{ClaimReport, ClassReport, Report};
pub use settings::{Mode, Options, Recipe, Settings, SettingsError};

/// A pass that panics is retried, so it must not lock the others out.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For a patch whose precondition is not the resource version that the planner saw.
fn merge_patch<T: View>(
    index: &Index<T>,
    key: &Key,
    patch: serde_json::Value,
) -> Result<http::Request<Vec<u8>>, kube::core::request::Error> {
    let params = PatchParams { field_manager: Some("refit".to_owned()), ..PatchParams::default() };
    index.requests(&key.namespace).patch(&key.name, &params, &Patch::Merge(patch))
}

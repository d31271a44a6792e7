//! For tests only: a model of the API server and of Refit's runtime, and [`odd`] input for parsers.
//!
//! A [`Scenario`] brings a family's planners, the world around them and a checker. [`simulate`] runs it under
//! seeded faults, with the guarantees that the real runtime gives and no others.

pub mod odd;

mod apply;
mod engine;
mod recent;
mod run;
mod scenario;
mod seeds;
mod snapshot;
mod store;
mod watches;

pub use apply::Named;
pub use recent::Recent;
pub use run::Run;
pub use scenario::{Delivery, Fate, Scenario};
pub use seeds::{Outcome, asked_seeds, run_seeds, simulate};
pub use snapshot::{Difference, Snapshot, cached};
pub use store::Store;
pub use watches::Watches;

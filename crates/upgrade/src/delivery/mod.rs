//! Gets a step to a host, and its report back.
//!
//! [`Delivery::pod`] and [`progress`] are pure. A controller calls them in each reconcile, and a
//! command has a [`Runner`] do so.

pub mod check;
pub mod clean;
pub mod resolve;

mod pod;
mod progress;
mod runner;

pub use pod::{Delivery, Task, on_leg, pod_name, request, short_name};
pub use progress::{Progress, RESTARTS, progress};
pub use runner::{Answer, Host, RunError, Runner};

//! Which workers may go down next, and in what order. Every trigger's admission and `refit plan` ask here.

pub mod claims;

mod budgets;
mod canary;
mod grant;
mod holdup;
mod node_budget;
mod pdb_load;
mod picker;
mod scheduler_model;
mod spread;
mod topology;
mod turn;

#[cfg(test)]
mod tests;

use jiff::Timestamp;
use kube::core::Selector;
use refit_api::{Pacing, Window};
use refit_protocol::printable;

pub use canary::Canaries;
pub use grant::Grant;
pub use holdup::Holdup;
pub use picker::{Candidate, NodePicker, Pick};
pub use turn::{Choice, Turn};

use crate::{CachedUpdate, words};

/// Finds the mistakes that a schema cannot.
pub fn check(pacing: &Pacing) -> Result<(), String> {
    for window in &pacing.maintenance_windows {
        window
            .current_or_next(Timestamp::UNIX_EPOCH)
            .map_err(|error| format!("maintenanceWindows: {error}"))?;
    }
    let selector = pacing.long_jobs.selector.clone().map(Selector::try_from).transpose();
    selector.map(drop).map_err(|error| printable(&format!("longJobs.selector: {error}")))
}

/// `None` inside a window, or if there are none.
pub fn outside(windows: &[Window], now: Timestamp) -> Option<Holdup> {
    let openings =
        windows.iter().filter_map(|window| Some((window, window.current_or_next(now).ok()??.start)));
    match openings.min_by_key(|(_, start)| *start) {
        Some((window, start)) if now < start => Some(Holdup::until(
            start,
            format!("waiting for the maintenance window at {}", window.local(start)),
        )),
        None if !windows.is_empty() => Some(Holdup::lasting("no maintenance window ever opens".into())),
        _ => None,
    }
}

/// Of the updates that failed, those that halt the rest, the gravest first.
pub fn halting<'a>(mut failed: Vec<&'a CachedUpdate>, pacing: &Pacing) -> Vec<&'a CachedUpdate> {
    failed.sort_by_key(|update| update.counts_against_failure_budget());
    if failed.iter().filter(|update| update.counts_against_failure_budget()).count()
        <= pacing.failure_budget as usize
    {
        failed.retain(|update| !update.counts_against_failure_budget());
    }
    failed
}

/// For a status that `halting` has stopped, if there was a budget to exceed.
pub fn exceeded(halting: &[&CachedUpdate], pacing: &Pacing) -> String {
    match halting.iter().filter(|update| update.counts_against_failure_budget()).count() {
        failed if failed > 0 && pacing.failure_budget > 0 => {
            format!(
                "{} failed, and the failure budget is {}; ",
                words::count(failed, "worker"),
                pacing.failure_budget
            )
        }
        _ => String::new(),
    }
}

//! Reads a policy's pacing.

use jiff::Timestamp;
use kube::core::Selector;
use refit_api::{Pacing, Procedure, Window};
use refit_protocol::printable;
use refit_runtime::Wait;

/// Finds the mistakes that a schema cannot.
pub fn check(pacing: &Pacing, procedure: &Procedure) -> Result<(), String> {
    procedure.drain.check().map_err(|error| printable(&format!("a selector in drain: {error}")))?;
    for window in &pacing.maintenance_windows {
        window
            .current_or_next(Timestamp::UNIX_EPOCH)
            .map_err(|error| format!("maintenanceWindows: {error}"))?;
    }
    let selector = pacing.long_jobs.selector.clone().map(Selector::try_from).transpose();
    selector.map(drop).map_err(|error| printable(&format!("longJobs.selector: {error}")))
}

/// `None` inside a window, or if there are none.
pub fn closed_window(windows: &[Window], now: Timestamp) -> Option<Wait> {
    let openings =
        windows.iter().filter_map(|window| Some((window, window.current_or_next(now).ok()??.start)));
    match openings.min_by_key(|(_, start)| *start) {
        Some((window, start)) if now < start => {
            Some(Wait::until(start, format!("waiting for the maintenance window at {}", window.local(start))))
        }
        None if !windows.is_empty() => Some(Wait::blocked("no maintenance window ever opens")),
        _ => None,
    }
}

/// When the window that is open now closes.
pub fn window_end(windows: &[Window], now: Timestamp) -> Option<Timestamp> {
    let openings = windows.iter().filter_map(|window| window.current_or_next(now).ok()?);
    openings.filter(|opening| opening.contains(&now)).map(|opening| opening.end).max()
}

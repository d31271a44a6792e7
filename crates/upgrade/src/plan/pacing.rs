//! Reads a policy's pacing.

use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::Date;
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
    for freeze in &pacing.freezes {
        days_of(freeze).map_err(|error| printable(&format!("freezes: {freeze}: {error}")))?;
    }
    let selector = pacing.long_jobs.selector.clone().map(Selector::try_from).transpose();
    selector.map(drop).map_err(|error| printable(&format!("longJobs.selector: {error}")))
}

/// Why no node may start now.
pub fn closed(pacing: &Pacing, now: Timestamp) -> Option<Wait> {
    let freezes = pacing.freezes.iter().filter_map(|freeze| Some((freeze, days_of(freeze).ok()?)));
    match freezes.filter(|(_, days)| days.contains(&now)).max_by_key(|(_, days)| days.end) {
        Some((freeze, days)) => {
            Some(Wait::until(days.end, format!("waiting for the end of the freeze {freeze}")))
        }
        None => closed_window(&pacing.maintenance_windows, now),
    }
}

#[derive(Debug, thiserror::Error)]
enum InvalidFreeze {
    #[error(transparent)]
    Date(#[from] jiff::Error),
    #[error("its last day is before its first")]
    Backwards,
}

fn days_of(freeze: &str) -> Result<Range<Timestamp>, InvalidFreeze> {
    let (days, zone) = freeze.split_once(' ').unwrap_or((freeze, "UTC"));
    let (first, last) = days.split_once('/').unwrap_or((days, days));
    let (first, last): (Date, Date) = (first.parse()?, last.parse()?);
    if last < first {
        return Err(InvalidFreeze::Backwards);
    }
    Ok(first.in_tz(zone)?.timestamp()..last.tomorrow()?.in_tz(zone)?.timestamp())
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

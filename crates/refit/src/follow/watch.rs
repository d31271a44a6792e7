//! The loop of everything that follows NodeUpdates live.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use refit_api::NodeUpdate;
use refit_runtime::{Full, Index, Metrics, Scope, Table, Unknown, View};
use tokio::sync::Notify;

const REDRAW: Duration = Duration::from_secs(1);

/// A watch that has expired is listed afresh well within this, and is no news.
const GRACE: Duration = Duration::from_secs(3);

/// Calls `look` after each change, and once a second for the clocks' sake, until it has a result.
/// `outage` is called instead while either kind cannot be read, with how long that has lasted.
pub async fn watch<T: View, End>(
    subjects: Index<T>,
    updates: Scope,
    mut look: impl FnMut(&Table<T>, Vec<&NodeUpdate>) -> Result<Option<End>>,
    mut outage: impl FnMut(&Unknown, Duration),
) -> Result<End> {
    let updates = Index::<Full<NodeUpdate>>::of::<NodeUpdate>(subjects.client(), updates);
    let changed = Arc::new(Notify::new());
    let (on_subject, on_update) = (Arc::clone(&changed), Arc::clone(&changed));
    subjects.on_change(move |_| on_subject.notify_one());
    updates.on_change(move |_| on_update.notify_one());

    let report = async {
        let mut failing_since = None;
        loop {
            match subjects.snapshot().and_then(|subjects| Ok((subjects, updates.snapshot()?))) {
                Ok((subjects, updates)) => {
                    failing_since = None;
                    if let Some(end) = look(&subjects, updates.iter().map(|it| &it.view.0).collect())? {
                        return Ok(end);
                    }
                }
                Err(Unknown::NotYet) => {}
                Err(reason) => {
                    let lasted = failing_since.get_or_insert_with(Instant::now).elapsed();
                    if lasted >= GRACE || matches!(reason, Unknown::Absent(_)) {
                        outage(&reason, lasted);
                    }
                }
            }
            let _ = tokio::time::timeout(REDRAW, changed.notified()).await;
        }
    };
    tokio::select! {
        end = report => end,
        never = subjects.clone().watch(Metrics::default()) => match never {},
        never = updates.clone().watch(Metrics::default()) => match never {},
    }
}

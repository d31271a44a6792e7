//! Adds what is seen of a run to what its record holds, within the record's bounds.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use refit_api::conditions::time;
use refit_api::{NodePhase, RunEvent, RunOutcome, RunRecordSpec, UpdateRecord};

use super::sighting::Sighting;

const MOST_EVENTS: usize = 50;
const MOST_SNAPSHOTS: usize = 25;
const MOST_UPDATES: usize = 250;

pub fn revise(stored: Option<&RunRecordSpec>, seen: &Sighting, now: Timestamp) -> RunRecordSpec {
    let mut record = stored.cloned().unwrap_or_else(|| RunRecordSpec {
        summary: seen.summary.clone(),
        events: vec![RunEvent {
            at: seen.summary.started_at.clone(),
            outcome: RunOutcome::Running,
            message: String::new(),
        }],
        snapshots: Vec::new(),
        updates: Vec::new(),
    });
    let RunRecordSpec { summary, events, snapshots, updates } = &mut record;

    let renewed: HashSet<_> = seen.updates.iter().map(|it| &it.id).collect();
    updates.retain(|it| !renewed.contains(&it.id));
    updates.extend(seen.updates.iter().cloned());
    updates.sort_by_cached_key(|it| (it.problem.is_none(), !it.control_plane, turn(it)));
    let last_change = updates.iter().filter_map(|it| it.history.last()).map(|it| it.at.0).max();
    updates.truncate(MOST_UPDATES);
    updates.sort_by_cached_key(turn);
    for snapshot in &seen.snapshots {
        if !snapshots.contains(snapshot) {
            snapshots.push(snapshot.clone());
        }
    }
    snapshots.drain(..snapshots.len().saturating_sub(MOST_SNAPSHOTS));

    let outcome = seen.summary.outcome;
    if events.last().is_none_or(|last| last.outcome != outcome) {
        // A run that is first seen when it is over, or that a pause has proved over, ended with its last node.
        let is_late = outcome.is_an_end() && (stored.is_none() || summary.cluster.is_some());
        let at = last_change.filter(|_| is_late).unwrap_or(now);
        let at = time(events.last().map_or(at, |last| at.max(last.at.0)));
        summary.ended_at = outcome.is_an_end().then(|| at.clone());
        events.push(RunEvent { at, outcome, message: seen.summary.message.clone() });
        if events.len() > MOST_EVENTS {
            events.remove(1);
        }
    }
    (summary.nodes, summary.done) = (seen.summary.nodes, seen.summary.done);
    if summary.cluster.is_some() {
        // Machines' NodeUpdates come and go one by one.
        let last: BTreeMap<_, _> = updates.iter().map(|it| (&it.node, it.phase)).collect();
        let count = |number: usize| u32::try_from(number).unwrap_or(u32::MAX);
        summary.done =
            summary.done.max(count(last.values().filter(|it| **it == NodePhase::Succeeded).count()));
        summary.nodes = summary.nodes.max(count(last.len()));
    }
    summary.from = summary.from.take().or_else(|| seen.summary.from.clone());
    summary.outcome = outcome;
    summary.message.clone_from(&seen.summary.message);
    summary.observed.clone_from(&seen.summary.observed);
    summary.updated_at = time(now);
    record
}

/// When it was let start, or else when it last changed.
fn turn(update: &UpdateRecord) -> (Option<Timestamp>, String) {
    let is_held = |phase| matches!(phase, NodePhase::Pending | NodePhase::Staging | NodePhase::Staged);
    let first = update.history.iter().find(|it| !is_held(it.phase)).or(update.history.last());
    (first.map(|it| it.at.0), update.node.clone())
}

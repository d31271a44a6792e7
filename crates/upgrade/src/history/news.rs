//! What a chat is told of a run.

use jiff::SignedDuration;
use refit_api::{RunOutcome, RunRecordSpec};
use refit_protocol::printable;
use refit_runtime::Key;

use crate::words;

/// A run that ended longer ago than this, before Refit first recorded it, is no news.
const STALE_AFTER: SignedDuration = SignedDuration::from_mins(10);

/// The messages for a record that was just written. `before` is its outcome until then, if it existed.
pub fn of(key: &Key, record: &RunRecordSpec, before: Option<RunOutcome>, own_cluster: &str) -> Vec<String> {
    let run = &record.summary;
    let is_stale = run.ended_at.as_ref().is_some_and(|end| end.0 + STALE_AFTER < run.updated_at.0);
    if before.is_none() && is_stale {
        return Vec::new();
    }
    let cluster =
        run.cluster.as_ref().map_or_else(|| own_cluster.into(), |name| key.beside(name).to_string());
    let link = if run.to.starts_with('v') { "to" } else { "for" };
    let subject = format!("Refit's run {link} {} on {}", text(&run.to), text(&cluster));
    let mut messages = Vec::new();
    if before.is_none() {
        let selected = run.selector.as_ref().map(|it| format!(" with {}", text(it))).unwrap_or_default();
        let nodes = words::count(run.nodes as usize, "node");
        messages.push(format!(
            "{subject} has started: {nodes}{selected}, asked for by {}.",
            text(&run.requested_by)
        ));
    }
    if run.outcome == before.unwrap_or(RunOutcome::Running) {
        return messages;
    }
    let what = match run.outcome {
        RunOutcome::Running => "goes on",
        RunOutcome::Soaking => "has its canaries in service, and watches them",
        RunOutcome::AwaitingPromotion => "has healthy canaries, and waits for their promotion",
        RunOutcome::Paused => "is paused",
        RunOutcome::Blocked => "is blocked, and needs a person",
        RunOutcome::Halted => "has halted, and needs a person",
        RunOutcome::RollingBack => "is being rolled back",
        RunOutcome::RolledBack => "was rolled back",
        RunOutcome::Aborted => "was aborted",
        RunOutcome::Cancelled => "was cancelled",
        RunOutcome::Succeeded => "has succeeded",
    };
    let lasted = run.ended_at.as_ref().map(|end| end.0.duration_since(run.started_at.0).unsigned_abs());
    let lasted = lasted.map(|it| format!(" after {}", words::length(it))).unwrap_or_default();
    let mut lines = vec![format!(
        "{subject} {what}: {} of {} done{lasted}.",
        run.done,
        words::count(run.nodes as usize, "node")
    )];
    if !matches!(run.outcome, RunOutcome::Running | RunOutcome::Succeeded) && !run.message.is_empty() {
        lines.push(text(&run.message));
    }
    if run.outcome.is_an_end() {
        let place = run.cluster.as_ref().map(|_| format!(" -n {}", key.namespace)).unwrap_or_default();
        lines.push(format!("Details: {}", text(&format!("refit history {}{place}", key.name))));
    }
    messages.push(lines.join("\n"));
    messages
}

/// As inline code, where neither Slack nor Mattermost formats, links or mentions. Slack reads `<…>` even there, and
/// Mattermost would show its escapes, so those brackets become others.
fn text(words: &str) -> String {
    let plain = printable(words).replace('`', "'").replace('<', "‹").replace('>', "›");
    format!("`{}`", if plain.trim().is_empty() { "?" } else { plain.trim() })
}

//! Everything that the command line prints.
//!
//! Text from a cluster passes through [`printable`] before it is styled.

mod cordons;
pub mod due;
mod glance;
mod history;
mod karpenter;
mod machines;
mod outcome;
mod plan;
mod pools;
mod progress;
mod screen;
mod standing;
mod status;
mod timeline;

#[cfg(test)]
mod fixtures;

use std::fmt::Display;
use std::process::ExitCode;

use anyhow::Result;
use comfy_table::{ContentArrangement, Table, presets};
use console::{StyledObject, Term, measure_text_width, style};
use jiff::SignedDuration;
use kube::ResourceExt;
use refit_api::conditions::Health;
use refit_api::{ClusterUpgrade, NodeUpdate};
use refit_protocol::printable;
use refit_runtime::clock;
use serde::Serialize;

pub use cordons::{deletion, released, stranded, stranded_unready};
pub use glance::{Glance, outage};
pub use history::{run, runs};
pub use karpenter::karpenter;
pub use machines::machine_upgrades;
pub use outcome::{
    Handover, deployment_data, deployment_interruption, deployment_outcome, interruption, outcome,
};
pub use plan::{confirm, confirm_upgrade, plan, rollback_plan};
pub use pools::{aso_pools, scale_set_pools};
pub use progress::{Overview, Progress};
pub use screen::{Screen, Size};
pub use standing::standing;
pub use status::{control_plane_versions, kubelet_versions, nodes_at_work, status};
pub use timeline::{Timeline, timelines};

use crate::args::Format;
use crate::output;

pub fn line(text: impl Display) {
    output::stdout(format!("{text}\n"));
}

pub fn aside(text: impl Display) {
    output::stderr(format!("{text}\n"));
}

pub fn error(error: &anyhow::Error) {
    let lines: Vec<String> = format!("{error:#}").lines().map(printable).collect();
    aside(format_args!("{} {}", style("error:").for_stderr().red().bold(), lines.join("\n")));
}

pub fn warning(text: &str) {
    aside(format_args!("{} {}", style("warning:").for_stderr().yellow().bold(), printable(text)));
}

pub fn data(format: Format, value: &impl Serialize) -> Result<()> {
    let text = match format {
        Format::Json => serde_json::to_string_pretty(value)?,
        Format::Yaml => serde_saphyr::to_string(value)?,
    };
    output::data(format!("{}\n", text.trim_end()));
    Ok(())
}

/// Confirms a write that the command does not follow.
pub fn stored(output: Option<Format>, upgrade: &ClusterUpgrade, what: &str) -> Result<ExitCode> {
    match output {
        Some(format) => data(format, upgrade)?,
        None => line(format_args!("ClusterUpgrade {} {what}", upgrade.name_any())),
    }
    Ok(ExitCode::SUCCESS)
}

fn coloured<T>(health: Health, text: T) -> StyledObject<T> {
    match health {
        Health::Ready => style(text).green(),
        Health::Reconciling => style(text).cyan(),
        Health::Stalled => style(text).red().bold(),
        Health::Suspended => style(text).yellow(),
    }
}

/// Columns as kubectl draws them, wrapped to fit a terminal.
fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    if let Some((_, width)) = Term::stdout().size_checked().filter(|_| Term::stdout().is_term()) {
        table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width);
    }
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

fn bar(done: usize, total: usize, width: usize) -> String {
    let filled = done.min(total) * width / total.max(1);
    format!("{}{}", style("━".repeat(filled)).green(), style("─".repeat(width - filled)).dim())
}

/// Fills `text` in beside `head`, or under it if that leaves too little room. A word is never broken,
/// and neither is a `command`, so that it can be copied.
pub fn wrap(head: &str, text: &str, width: usize) -> Vec<String> {
    const LEAST_ROOM: usize = 30;
    let margin = measure_text_width(head);
    let is_cramped = margin > 14 && width < margin + measure_text_width(text).min(LEAST_ROOM);
    let (mut lines, margin) =
        if is_cramped { (vec![head.trim_end().to_owned()], 4) } else { (vec![], margin) };
    let mut line = if is_cramped { " ".repeat(margin) } else { head.to_owned() };
    let mut quoted = false;
    let words = text.split(|c| {
        quoted ^= c == '`' && text.matches('`').count().is_multiple_of(2);
        c == ' ' && !quoted
    });
    for (index, word) in words.enumerate() {
        if index > 0 && measure_text_width(&line) + 1 + measure_text_width(word) > width {
            lines.push(std::mem::replace(&mut line, " ".repeat(margin)));
        } else if index > 0 {
            line.push(' ');
        }
        line.push_str(word);
    }
    lines.push(line);
    lines
}

/// On a terminal, which would break a word or a command anywhere. A log keeps the line whole, and so does a
/// text with JSON to copy.
fn flow(head: &str, text: &str) -> String {
    let fits_terminal = Term::stdout().is_term() && !text.contains('{');
    if fits_terminal { wrap(head, text, Size::of_output().width).join("\n") } else { format!("{head}{text}") }
}

/// NAMESPACE/NAME, or `None` for the cluster that holds the NodeUpdate.
fn cluster_of(update: &NodeUpdate) -> Option<String> {
    Some(format!("{}/{}", update.metadata.namespace.as_deref()?, update.cluster()?))
}

fn time_in_phase(update: &NodeUpdate) -> String {
    let entered = update.status.as_ref().and_then(|status| status.history.last());
    span(entered.map(|entry| entry.at.0.duration_until(clock::now())).unwrap_or_default())
}

/// "45s", "3m07s", "2h05m".
fn span(duration: SignedDuration) -> String {
    match duration.as_secs().max(0) {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
    }
}

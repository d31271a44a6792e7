//! Past runs.

use console::style;
use jiff::Timestamp;
use kube::ResourceExt;
use refit_api::{EtcdSnapshot, NodePhase, RunOutcome, RunRecord, RunRecordSpec, RunSummary, UpdateRecord};
use refit_protocol::printable;
use refit_upgrade::words::{count, moment};

use super::{Size, Timeline, coloured, line, span, table, timelines, wrap};

/// A host keeps no more than three, so those of older runs are mostly gone.
const RUNS_WITH_SNAPSHOTS: usize = 3;

/// `records` has the newest first.
pub fn runs(cluster: &str, records: &[RunRecord], now: Timestamp) {
    if records.is_empty() {
        return line(format_args!(
            "No run is on record in {}. `refit plan` shows where it stands.",
            printable(cluster)
        ));
    }
    let row = |record: &RunRecord| {
        let run = &record.spec.summary;
        let place = workload_cluster(record).map(|it| format!(" on {it}")).unwrap_or_default();
        [
            record.name_any(),
            run.started_at.0.strftime("%Y-%m-%d %H:%M").to_string(),
            run.from.clone().unwrap_or_else(|| "-".into()),
            format!("{}{place}", run.to),
            format!("{}/{}", run.done, run.nodes),
            format!("{:?}", run.outcome),
            took(run, now),
            run.requested_by.clone(),
        ]
    };
    let mut parts = vec![table(
        ["RUN", "STARTED (UTC)", "FROM", "TO", "NODES", "OUTCOME", "TOOK", "BY"],
        records.iter().map(row),
    )];
    let with_snapshots = records.iter().filter_map(|it| Some((it.name_any(), it.spec.snapshots.first()?)));
    let snapshots: Vec<_> = with_snapshots
        .take(RUNS_WITH_SNAPSHOTS)
        .map(|(run, it)| printable(&format!("  {run}  {}", place_of(it))))
        .collect();
    if !snapshots.is_empty() {
        parts.push(format!(
            "{}\n{}",
            style("etcd snapshots from before these runs").bold(),
            snapshots.join("\n")
        ));
    }
    parts.push("`refit history RUN`, or `refit history last`, shows a run's nodes and their times.".into());
    line(parts.join("\n\n"));
}

pub fn run(own_cluster: &str, record: &RunRecord, now: Timestamp) {
    let RunRecordSpec { summary: run, events, snapshots, updates } = &record.spec;
    let size = Size::of_output().scrolling();
    let (place, link) = if run.to.starts_with('v') { ("from", "to") } else { ("at", "for") };
    let from = run.from.as_ref().map(|it| format!(" {place} {it}")).unwrap_or_default();
    let title = style(printable(&format!("Run {}{from} {link} {}", record.name_any(), run.to))).bold();
    let mut head = vec![format!("{title}: {}", coloured(run.outcome.health(), format!("{:?}", run.outcome)))];
    let selected = run.selector.as_ref().map(|it| format!(", selected by {it}")).unwrap_or_default();
    let end = run.ended_at.as_ref().map_or_else(
        || format!("last recorded {}", moment(run.updated_at.0)),
        |_| format!("took {}", took(run, now)),
    );
    let fields = [
        ("Cluster:", workload_cluster(record).unwrap_or_else(|| own_cluster.into())),
        ("By:", run.requested_by.clone()),
        ("Started:", format!("{}; {end}", moment(run.started_at.0))),
        ("Nodes:", format!("{} of {} done{selected}", run.done, count(run.nodes as usize, "node"))),
    ];
    let snapshots =
        snapshots.iter().map(|it| ("Snapshot:", format!("{}, from before {}", place_of(it), it.before)));
    for (name, text) in fields.into_iter().chain(snapshots) {
        head.extend(wrap(&format!("{name:11}"), &printable(&text), size.width));
    }

    // The day is named only where it is not the first.
    let clock = |time: Timestamp| {
        let day = |time: Timestamp| time.as_second().div_euclid(24 * 3600);
        time.strftime(if day(time) == day(run.started_at.0) { "%H:%M:%S" } else { "%b %d %H:%M:%S" })
            .to_string()
    };
    let log = events.iter().enumerate().flat_map(|(place, event)| {
        let word = match event.outcome {
            RunOutcome::Running if place == 0 => "Started".into(),
            outcome => format!("{outcome:?}"),
        };
        let head = format!("{}  {}", clock(event.at.0), coloured(event.outcome.health(), word));
        if event.message.is_empty() {
            vec![head]
        } else {
            wrap(&format!("{head}: "), &printable(&event.message), size.width)
        }
    });
    let mut parts = vec![head.join("\n"), log.collect::<Vec<_>>().join("\n")];
    if !updates.is_empty() {
        let row = |update: &UpdateRecord| {
            let is_held =
                |phase| matches!(phase, NodePhase::Pending | NodePhase::Staging | NodePhase::Staged);
            let began = update.history.iter().find(|it| !is_held(it.phase)).map(|it| it.at.0);
            let ended = update.history.last().filter(|it| it.phase.is_final()).map(|it| it.at.0);
            let [from, until] = [began, ended].map(|time| time.map_or("-".into(), clock));
            let lasted =
                began.zip(ended).map_or("-".into(), |(began, ended)| span(began.duration_until(ended)));
            [update.node.clone(), update.to.clone(), from, until, lasted, format!("{:?}", update.phase)]
        };
        parts.push(table(["NODE", "TO", "BEGAN", "ENDED", "TOOK", "RESULT"], updates.iter().map(row)));
    }
    let problems = updates.iter().filter_map(|it| Some((printable(&it.node), it.problem.as_ref()?)));
    let problems: Vec<_> = problems
        .flat_map(|(node, problem)| {
            wrap(&format!("{}: ", style(node).bold()), &printable(problem), size.width)
        })
        .collect();
    parts.extend((!problems.is_empty()).then(|| problems.join("\n")));
    if !updates.is_empty() && updates.len() < run.done as usize {
        parts.push(format!(
            "{} of its nodes are listed; the rest needed nothing, or did not fit the record.",
            updates.len()
        ));
    }
    parts.extend(Timeline::of_record(record).map(|timeline| timelines(&[timeline], size).join("\n")));
    line(parts.join("\n\n"));
}

fn workload_cluster(record: &RunRecord) -> Option<String> {
    Some(format!("{}/{}", record.namespace()?, record.spec.summary.cluster.as_ref()?))
}

fn place_of(snapshot: &EtcdSnapshot) -> String {
    format!("{}:{}", snapshot.node, snapshot.path)
}

fn took(run: &RunSummary, now: Timestamp) -> String {
    match &run.ended_at {
        Some(end) => span(run.started_at.0.duration_until(end.0)),
        None => format!("{}+", span(run.started_at.0.duration_until(now))),
    }
}

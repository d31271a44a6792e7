use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use console::{StyledObject, style};
use refit_api::NodeNote;
use refit_protocol::{Version, printable};

use refit_upgrade::plan::preview::{PlannedNode, PlannedStage, Preview, StageKind};
use refit_upgrade::plan::rollback::{CONTROL_PLANES_STAY, RollbackPreview};
use refit_upgrade::words::{count, length, some_of};

use super::{aside, line, table};
use crate::output;

/// More than this is for `-o json`.
const LISTED_NODES: usize = 50;
const LISTED_NOTES: usize = 20;

/// `beside_data` keeps standard output free for `-o`.
pub fn plan(cluster: &str, preview: &Preview, remarks: &[String], beside_data: bool) {
    let Preview { version, server_version, source, max_unavailable, up_to_date, nodes, .. } = preview;
    let mut parts = Vec::new();
    let (cluster, hosts) = (printable(cluster), count(preview.hosts().count(), "node"));
    if nodes.is_empty() {
        let nodes = count(*up_to_date, "node");
        parts.push(match version {
            Some(version) => format!("Nothing to upgrade in {cluster}: {nodes} at {version}."),
            None => format!("Nothing is due in {cluster}, on {nodes}."),
        });
    } else {
        let (title, mut details) = match version {
            Some(version) => {
                (format!("Upgrade {hosts} to {version}"), vec![printable(&format!("Source:   {source}"))])
            }
            None => (format!("Maintain {hosts}"), Vec::new()),
        };
        details
            .extend((!preview.goals.is_empty()).then(|| format!("Goals:    {}", preview.goals.join(", "))));
        let done = if *up_to_date > 0 {
            format!("\nDone:     {} already", count(*up_to_date, "node"))
        } else {
            String::new()
        };
        parts.push(format!(
            "{}\nCluster:  {cluster}, API server {server_version}\n{}\nBudget:   {} down at a time\nEffort:   {}{}{done}",
            style(title).bold(),
            details.join("\n"),
            count(*max_unavailable, "worker"),
            effort(preview),
            outage(preview),
        ));
        parts.extend(stages(preview));
        let rows = nodes.iter().take(LISTED_NODES).map(|node| row(node, &preview.stages));
        let rows = if version.is_some() {
            table(["WAVE", "NODE", "ROLE", "FROM", "TO", "DRAIN"], rows)
        } else {
            table(
                ["WAVE", "NODE", "ROLE", "DUE", "DRAIN"],
                rows.map(|[wave, name, role, _, due, drain]| [wave, name, role, due, drain]),
            )
        };
        parts.push(rows + &rest(nodes.len(), LISTED_NODES));
        parts.extend(super::due::details(
            nodes.iter().filter_map(|node| Some((&*node.name, node.due.as_ref()?))),
        ));
    }
    let add_ons: Vec<_> =
        preview.add_ons.iter().map(|it| format!("  {}", printable(&it.to_string()))).collect();
    parts.extend(
        (!add_ons.is_empty()).then(|| format!("{}\n{}", style("Add-ons").bold(), add_ons.join("\n"))),
    );
    parts.extend(notes(&style("Warnings").yellow().bold(), &preview.warnings));
    parts.extend(notes(&style("Blockers").red().bold(), &preview.blockers));
    parts.extend(remarks.iter().map(|remark| remark.lines().map(printable).collect::<Vec<_>>().join("\n")));
    (if beside_data { aside } else { line })(parts.join("\n\n"));
}

pub fn rollback_plan(cluster: &str, preview: &RollbackPreview, beside_data: bool) {
    let RollbackPreview { workers, control_planes, blockers } = preview;
    let mut parts = Vec::new();
    if workers.is_empty() {
        parts.push("The last run has no worker left to roll back. No other will be upgraded.".to_owned());
    } else {
        let versions: BTreeSet<_> = workers.iter().map(|worker| worker.to.to_string()).collect();
        let title = format!(
            "Roll back {} to {}: {}.",
            count(workers.len(), "worker"),
            some_of(versions),
            some_of(workers.iter().map(|worker| &worker.name))
        );
        parts.push(format!(
            "{}\nCluster:  {}\nOnly the last run is undone, under its budgets.",
            style(printable(&title)).bold(),
            printable(cluster)
        ));
        let rows = workers
            .iter()
            .map(|it| [it.name.clone(), it.from.to_string(), it.to.to_string(), drain(it.evictions)]);
        parts.push(table(["NODE", "FROM", "TO", "DRAIN"], rows));
    }
    if !control_planes.is_empty() {
        parts.push(printable(&format!("Not {}, since {CONTROL_PLANES_STAY}.", some_of(control_planes))));
    }
    if !blockers.is_empty() {
        let lines: Vec<_> =
            blockers.iter().map(|note| format!("  {}", printable(&note.to_string()))).collect();
        parts.push(format!("{}\n{}", style("Blockers").red().bold(), lines.join("\n")));
    }
    (if beside_data { aside } else { line })(parts.join("\n\n"));
}

fn effort(preview: &Preview) -> String {
    let waves = preview.nodes.last().map_or(0, |node| node.wave);
    let evictions = preview.nodes.iter().filter_map(|node| node.evictions).sum();
    let time = length(Duration::from_mins(preview.estimated_seconds.div_ceil(60)));
    format!("{}, {}, roughly {time}", count(waves, "wave"), count(evictions, "eviction"))
}

/// A line of its own, if a control plane restarts.
fn outage(preview: &Preview) -> String {
    let restarts = preview.stages.iter().filter(|it| is_hop(it) || it.api_away_seconds > 0).count();
    match preview.api_away_seconds {
        _ if restarts == 0 => String::new(),
        0 => "\nAPI:      stays up behind a load balancer, since one control plane restarts at a time".into(),
        away => format!(
            "\nAPI:      away for roughly {} in all, in {}",
            seconds(away),
            count(restarts, "restart")
        ),
    }
}

/// The table of stages, and what it needs said. Workers alone need none.
fn stages(preview: &Preview) -> Option<String> {
    let has_restarts = preview.stages.iter().any(is_hop);
    let rows = preview.stages.iter().zip(1..).map(|(stage, number): (_, usize)| {
        let nodes = match stage.kind {
            StageKind::ControlPlanes | StageKind::Maintenance => count(stage.nodes, "control plane"),
            StageKind::Etcd => count(stage.nodes, "etcd member"),
            StageKind::Workers => count(stage.nodes, "worker"),
        };
        let or_dash = |text: &Option<String>| text.clone().unwrap_or_else(|| "-".into());
        [
            number.to_string(),
            nodes,
            stage.kubernetes.clone(),
            or_dash(&stage.etcd),
            or_dash(&stage.coredns),
            stage.evictions.to_string(),
            seconds(stage.estimated_seconds),
            or_dash(&(stage.api_away_seconds > 0).then(|| seconds(stage.api_away_seconds))),
        ]
    });
    let mut lines = vec![table(
        ["STAGE", "NODES", "KUBERNETES", "ETCD", "COREDNS", "EVICTIONS", "TIME", "API AWAY"],
        rows,
    )];
    if !has_restarts {
        lines.clear();
    }
    if !preview.unresolved.is_empty() {
        lines.push(format!(
            "A node will ask the source for the newest release of {} when the run begins; --via names them now.",
            some_of(preview.unresolved.iter().map(ToString::to_string))
        ));
    }
    if preview.stages.iter().flat_map(|it| [&it.etcd, &it.coredns]).flatten().any(|it| it.starts_with('~')) {
        lines.push(
            "A ~ marks the version that another patch release has; `refit plan --check-hosts` asks kubeadm."
                .into(),
        );
    }
    for alike in preview.stages.chunk_by(|one, next| one.slow_way == next.slow_way) {
        let Some(reason) = &alike[0].slow_way else { continue };
        let versions = some_of(alike.iter().map(|stage| &stage.kubernetes));
        lines.push(printable(&format!(
            "For {versions}, kubeadm restarts the static pods one by one: {reason}."
        )));
    }
    (!lines.is_empty()).then(|| lines.join("\n"))
}

fn is_hop(stage: &PlannedStage) -> bool {
    matches!(stage.kind, StageKind::ControlPlanes | StageKind::Etcd)
}

fn seconds(seconds: u64) -> String {
    length(Duration::from_secs(seconds))
}

fn row(node: &PlannedNode, stages: &[PlannedStage]) -> [String; 6] {
    let role = if node.control_plane {
        "control plane"
    } else if node.canary {
        "canary"
    } else {
        "worker"
    };
    let from = match &node.components_from {
        Some(components) => format!("{components} (kubelet {})", node.from),
        None => node.from.clone(),
    };
    let to = match stages.get(node.stage.saturating_sub(1)) {
        Some(PlannedStage { kind: StageKind::Etcd, etcd, .. }) => {
            format!("etcd {}", etcd.as_deref().unwrap_or(""))
        }
        Some(stage) if !node.replaces_kubelet => format!("{} (kubelet stays)", stage.kubernetes),
        stage => stage.map(|it| it.kubernetes.clone()).unwrap_or_default(),
    };
    let due = node.due.as_ref().map(refit_protocol::Due::summary);
    let to = match (node.only_maintained, due) {
        (true, None) => "unknown".to_owned(),
        (true, Some(due)) => due.join(", "),
        (false, due) => [vec![to], due.unwrap_or_default()].concat().join(", "),
    };
    [node.wave.to_string(), node.name.clone(), role.into(), from, to, drain(node.evictions)]
}

fn drain(evictions: Option<usize>) -> String {
    match evictions {
        None => "no".into(),
        Some(0) => "nothing to evict".into(),
        Some(pods) => format!("evicts {}", count(pods, "pod")),
    }
}

fn notes(title: &StyledObject<&str>, notes: &[NodeNote]) -> Option<String> {
    let lines: Vec<_> =
        notes.iter().take(LISTED_NOTES).map(|note| format!("  {}", printable(&note.to_string()))).collect();
    (!notes.is_empty()).then(|| format!("{title}\n{}{}", lines.join("\n"), rest(notes.len(), LISTED_NOTES)))
}

fn rest(all: usize, listed: usize) -> String {
    if all > listed {
        format!("\n… and {} more; `refit plan -o json` lists all", all - listed)
    } else {
        String::new()
    }
}

pub async fn confirm_upgrade(version: Option<&Version>, blocked: bool) -> Result<bool> {
    let despite = if blocked { " as far as the blockers allow" } else { "" };
    let what = version.map_or("Go ahead".to_owned(), |version| format!("Upgrade to {version}"));
    confirm(&format!("{what}{despite}?")).await
}

pub async fn confirm(question: &str) -> Result<bool> {
    output::stderr(format!("\n{question} [y/N] "));
    let answer = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await?.transpose()?;
    if answer.is_none() {
        aside("");
    }
    Ok(answer.is_some_and(|answer| matches!(&*answer.trim().to_lowercase(), "y" | "yes")))
}

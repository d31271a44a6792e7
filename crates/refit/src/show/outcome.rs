//! A command's last words.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use console::style;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use refit_api::conditions::Health;
use refit_api::{ClusterUpgrade, Finding, NodePhase, NodeUpdate, RolloutPhase};
use refit_protocol::{Scope, Version, printable, shortened};
use refit_runtime::Key;
use refit_upgrade::words::{count, first_of, some_of};
use serde_json::json;

use super::{aside, coloured, data, flow, line};
use crate::args::Format;

/// What becomes of an upgrade when the command ends.
pub struct Handover {
    /// Whether another Refit runs it.
    pub goes_on: bool,
    /// The command that continues it.
    pub resume: String,
}

pub fn outcome(upgrade: &ClusterUpgrade, updates: &[NodeUpdate], handover: &Handover, cordoned: &[String]) {
    let status = upgrade.status.clone().unwrap_or_default();
    let phase = coloured(status.phase.health(), format!("{:?}:", status.phase));
    let selects = upgrade.spec.node_selector != LabelSelector::default();
    let tally = format!(
        "{} of {} {}",
        status.upgraded,
        count(status.nodes as usize, if selects { "selected node" } else { "node" }),
        upgrade.spec.exact_version().map_or("done".to_owned(), |version| format!("at {version}"))
    );
    let problems = problems(updates);
    match status.phase {
        RolloutPhase::Succeeded | RolloutPhase::Aborted => line(format_args!("\n{phase} {tally}.")),
        RolloutPhase::Halted if !problems.is_empty() && !upgrade.is_rolled_back() => {
            line(format_args!("\n{phase} {tally}."))
        }
        _ => line(format_args!("\n{}", flow(&format!("{phase} "), &printable(status.message())))),
    }
    if !problems.is_empty() && (status.phase != RolloutPhase::Blocked || status.problems.len() > 1) {
        line(format_args!("\n{problems}"));
    }
    let done = updates.iter().filter(|it| upgrade.last_run_has(it) && it.phase() == NodePhase::Succeeded);
    let got = done.filter_map(|it| Some((it.spec.node_name.as_str(), it.status.as_ref()?.due.as_deref()?)));
    let changes = super::due::details(got);
    if !changes.is_empty() {
        line(format_args!("\nThis has changed.\n\n{}", changes.join("\n\n")));
    }
    for part in aftermath(updates) {
        line(format_args!("\n{part}"));
    }
    if let Some(run) = status.run.as_ref().filter(|_| upgrade.has_begun() && !updates.is_empty()) {
        line(format_args!("\n`refit history {}` has each node's times.", printable(&run.id)));
    }
    if !cordoned.is_empty() {
        line(format_args!("\nStill cordoned: {}", printable(&cordoned.join(", "))));
    }
    let resume = &handover.resume;
    match status.phase {
        RolloutPhase::Halted | RolloutPhase::Blocked => {
            let next = format!(
                "Fix the cause, then run `{resume}`. To change a flag, run the command again with it; the others are kept."
            );
            line(format_args!("\n{}", flow("", &next)));
        }
        RolloutPhase::Succeeded if !upgrade.is_aborted() && upgrade.spec.version.is_some() => {
            line(joiners(upgrade, selects))
        }
        RolloutPhase::Aborted => line(format_args!("Run `{resume}` to continue.")),
        RolloutPhase::Paused if resume != "refit resume" => {
            line(format_args!("No operator runs here, so the full command is `{resume}`."))
        }
        RolloutPhase::RolledBack => line(format_args!("Run `{resume}` to upgrade them again.")),
        _ => {}
    }
}

/// A ClusterUpgrade stands until it is changed or deleted.
fn joiners(upgrade: &ClusterUpgrade, selects: bool) -> String {
    let which = if selects { "Selected nodes" } else { "Nodes" };
    let stored = &upgrade.spec.procedure.drain;
    let in_force = upgrade.procedure().drain;
    let ended = [
        ("--force", stored.force && !in_force.force),
        ("--delete-emptydir-data", stored.delete_empty_dir_data && !in_force.delete_empty_dir_data),
    ];
    let ended: Vec<_> = ended.into_iter().filter_map(|(flag, has_ended)| has_ended.then_some(flag)).collect();
    let without = if ended.is_empty() { String::new() } else { format!(", without {}", ended.join(" or ")) };
    format!("{which} that join later at an older version are upgraded too whenever Refit runs{without}.")
}

pub fn deployment_data(
    format: Format,
    version: &Version,
    problem: Option<&str>,
    updates: &[NodeUpdate],
) -> Result<()> {
    data(format, &json!({"version": version, "problem": problem, "nodeUpdates": updates}))
}

pub fn deployment_outcome(
    key: &Key,
    version: &Version,
    problem: Option<&str>,
    paused: bool,
    updates: &[NodeUpdate],
) {
    for part in aftermath(updates) {
        line(format_args!("\n{part}"));
    }
    let Some(problem) = problem else {
        let pause = if paused { " Its rollouts are paused, as they were before." } else { "" };
        let succeeded = coloured(Health::Ready, "Succeeded:");
        return line(format_args!("\n{succeeded} the machines of {key} run {version}.{pause}"));
    };
    let details = Some(problems(updates)).filter(|details| !details.is_empty());
    line(format_args!(
        "\n{} {}",
        coloured(Health::Stalled, "Halted:"),
        details.unwrap_or_else(|| printable(problem))
    ));
    line("\nFix the cause and run the same command again. To replace a machine instead, delete its Machine.");
    if paused {
        line(format_args!("{key} stays paused meanwhile: unpaused, Cluster API would replace its machines."));
    }
}

pub fn deployment_interruption(handover: &Handover, key: &Key, underway: &[String]) {
    let nodes = match underway {
        [] => "No node was being worked on.".to_owned(),
        nodes => format!("These may be cordoned: {}", printable(&nodes.join(", "))),
    };
    let next = if handover.goes_on {
        format!("The upgrade of {key} goes on without this command.")
    } else {
        format!("{key} stays paused. Run the same command to go on.")
    };
    aside(format_args!("\nInterrupted. {nodes}\n{next}"));
}

/// The hosts' warnings, each once, and where the etcd snapshots are.
fn aftermath(updates: &[NodeUpdate]) -> Vec<String> {
    const LISTED_WARNINGS: usize = 20;
    // A later stage's kubeadm repeats a warning with other versions in it, and has the last word.
    const ALIKE: usize = 80;
    let mut warned = BTreeMap::<String, (&str, BTreeSet<&str>)>::new();
    for update in updates {
        for warning in update.status.iter().flat_map(|status| &status.warnings) {
            let beginning =
                if warning.starts_with("kubeadm: ") { shortened(warning, ALIKE) } else { warning.clone() };
            let (text, nodes) = warned.entry(beginning).or_default();
            *text = warning;
            nodes.insert(&update.spec.node_name);
        }
    }
    let listed = warned.values().take(LISTED_WARNINGS);
    let warnings: String = listed.fold(String::new(), |lines, (warning, nodes)| {
        lines + "\n" + &flow("  ", &printable(&format!("{}: {warning}", some_of(nodes))))
    });
    let warnings = (!warnings.is_empty()).then(|| format!("{}{warnings}", style("Warnings").yellow().bold()));
    let snapshots = snapshots(updates).reduce(|lines, next| lines + "\n" + &next);
    warnings.into_iter().chain(snapshots).collect()
}

pub fn snapshots(updates: &[NodeUpdate]) -> impl Iterator<Item = String> {
    updates.iter().filter_map(|update| {
        let (path, spec) = (update.status.as_ref()?.etcd_snapshot.as_ref()?, &update.spec);
        let change = match &spec.route.etcd_floor {
            Some(floor) if spec.route.scope == Scope::Etcd => format!("etcd {floor}"),
            _ if update.only_maintains() => "the new settings".to_owned(),
            _ => spec.version.to_string(),
        };
        Some(printable(&format!("The etcd snapshot from before {change} is {path} on {}.", spec.node_name)))
    })
}

/// Each distinct problem once, with the nodes that have it and the host's own words.
pub fn problems(updates: &[NodeUpdate]) -> String {
    let mut groups: Vec<(&NodeUpdate, Vec<&str>)> = Vec::new();
    for update in updates.iter().filter(|update| update.phase().health() == Health::Stalled) {
        let is_alike =
            |other: &NodeUpdate| other.message() == update.message() && findings(other) == findings(update);
        match groups.iter_mut().find(|(first, _)| is_alike(first)) {
            Some((_, nodes)) => nodes.push(&update.spec.node_name),
            None => groups.push((update, vec![&update.spec.node_name])),
        }
    }
    let mut lines = Vec::new();
    for (update, nodes) in groups {
        // A finding may end in a patch to copy, so each gets a line of its own.
        let quoted = format!("{}; ", first_of(findings(update)));
        let message = update.message().strip_prefix(&quoted).unwrap_or(update.message());
        lines.push(flow(&format!("{}: ", style(printable(&some_of(nodes))).bold()), &printable(message)));
        let Some(status) = &update.status else { continue };
        // The message has the first.
        let blockers = status.blockers.iter().skip(1).map(ToString::to_string);
        let findings = status.findings.iter().map(ToString::to_string);
        lines.extend(blockers.chain(findings).map(|text| format!("    {}", printable(&text))));
        lines.extend(status.host_log.iter().map(|text| format!("    {}", style(printable(text)).dim())));
    }
    lines.join("\n")
}

fn findings(update: &NodeUpdate) -> &[Finding] {
    update.status.as_ref().map_or(&[], |status| &status.findings)
}

/// `cordoned` is `None` if the API server did not answer.
pub fn interruption(handover: &Handover, cordoned: Option<&[String]>, underway: &[String]) {
    let nodes = match cordoned {
        Some([]) => "No node is cordoned by Refit.".to_owned(),
        Some(nodes) => format!("Still cordoned: {}", nodes.join(", ")),
        None if underway.is_empty() => {
            "The API server does not answer; no node was being worked on.".to_owned()
        }
        None => format!("The API server does not answer. These may be cordoned: {}", underway.join(", ")),
    };
    let next = if handover.goes_on {
        "The upgrade goes on without this command; `refit pause` or `refit abort` stops it."
    } else {
        "A host finishes or undoes its current step by itself.\n\
         Run the same command to go on, or `refit abort` to release the nodes."
    };
    aside(format_args!("\nInterrupted. {}\n{next}", printable(&nodes)));
}

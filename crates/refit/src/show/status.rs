use std::collections::BTreeMap;

use console::style;
use kube::ResourceExt;
use refit_api::conditions::Health;
use refit_api::{ClusterUpgrade, NodePhase, NodeUpdate, RolloutPhase, Trigger};
use refit_protocol::{Version, printable};
use refit_runtime::Table;
use refit_upgrade::history::selector_text;
use refit_upgrade::observe::Node;
use refit_upgrade::words::count;

use super::outcome::{problems, snapshots};
use super::{cluster_of, coloured, line, table, time_in_phase};
use crate::leases::Leader;

pub fn status(
    cluster: &str,
    server: &Version,
    nodes: &Table<Node>,
    upgrades: &[ClusterUpgrade],
    updates: &[NodeUpdate],
    leader: Option<&Leader>,
) {
    let control_plane = control_plane(nodes, Some(server)).unwrap_or_default();
    line(format_args!("Cluster:        {}", printable(cluster)));
    line(format_args!("Control plane:  {control_plane}\nKubelets:       {}", census(nodes)));
    if upgrades.is_empty() {
        line("\nNo ClusterUpgrade. `refit plan` shows what is newer, and `refit history` past runs.");
    }
    for upgrade in upgrades {
        let phase = coloured(upgrade.phase().health(), format!("{:?}", upgrade.phase()));
        let title = style(format!("ClusterUpgrade {} ({})", upgrade.name_any(), upgrade.spec.aim())).bold();
        let message = upgrade.status.as_ref().map_or("no Refit has seen it yet", |status| status.message());
        line(format_args!("\n{title}: {phase}"));
        if let Some(selector) = selector_text(&upgrade.spec.node_selector) {
            line(format_args!("Selector: {}", printable(&selector)));
        }
        // A halt is told below, with the host's own words.
        if upgrade.phase() == RolloutPhase::Halted && updates.iter().any(NodeUpdate::halts_others) {
            line("Run `refit resume` to try again.");
        } else {
            line(printable(message));
        }
        // A node that is left out has no NodeUpdate to speak for it.
        for note in upgrade.status.iter().flat_map(|status| &status.problems) {
            if !message.contains(&note.to_string()) && updates.iter().all(|it| it.spec.node_name != note.node)
            {
                line(printable(&note.to_string()));
            }
        }
    }

    for part in nodes_at_work(updates).into_iter().chain(snapshots(updates)) {
        line(format_args!("\n{part}"));
    }
    if upgrades.iter().any(|upgrade| upgrade.phase().health() == Health::Reconciling) {
        match leader {
            Some(leader) if leader.triggers.contains(&Trigger::Upgrade) => {}
            Some(Leader { holder, role: None, .. }) => line(format_args!(
                "\n{} holds the Lease and is an earlier release of Refit; upgrade it.",
                printable(holder)
            )),
            Some(Leader { holder, .. }) => line(format_args!(
                "\n{} holds the Lease and ignores ClusterUpgrades; add upgrade to its --controllers.",
                printable(holder)
            )),
            None => line(
                "\nNo Refit holds the Lease, so this may be out of date. Run `refit resume` to continue.",
            ),
        }
    }
}

/// A table of the nodes that are being worked on, and the problems of those that have stopped.
pub fn nodes_at_work(updates: &[NodeUpdate]) -> Vec<String> {
    let several_clusters = updates.iter().any(|it| cluster_of(it) != cluster_of(&updates[0]));
    let row = |update: &NodeUpdate| {
        let cluster = cluster_of(update).filter(|_| several_clusters).map(|name| name + "/");
        let node = cluster.unwrap_or_default() + &update.spec.node_name;
        [node, format!("{:?}", update.phase()), time_in_phase(update), waits_for(update).into()]
    };
    let (in_line, at_work): (Vec<_>, Vec<_>) =
        updates.iter().filter(|it| !it.phase().is_final()).partition(|it| is_in_line(it));
    let table = (!at_work.is_empty())
        .then(|| table(["NODE", "PHASE", "FOR", "STATUS"], at_work.into_iter().map(row)));
    let in_line =
        (!in_line.is_empty()).then(|| format!("Staged and in line: {}", count(in_line.len(), "node")));
    table.into_iter().chain(in_line).chain(Some(problems(updates)).filter(|text| !text.is_empty())).collect()
}

/// Whether nothing but the nodes ahead of it holds it back.
pub(super) fn is_in_line(update: &NodeUpdate) -> bool {
    update.spec.hold && update.phase() == NodePhase::Staged && update.held_because().is_none()
}

pub(super) fn waits_for(update: &NodeUpdate) -> &str {
    match update.message() {
        "" => "waiting for a Refit to take it up",
        message => message,
    }
}

/// How many control planes have each version, by their oldest static pod. Without any, the API server's counts.
pub fn control_plane_versions(nodes: &Table<Node>, server: Option<&Version>) -> BTreeMap<String, usize> {
    let known =
        Node::control_planes(nodes).filter_map(|node| Some(node.components.as_ref()?.oldest.to_string()));
    let versions = tally(known);
    if versions.is_empty() { tally(server.map(ToString::to_string).into_iter()) } else { versions }
}

pub fn kubelet_versions(nodes: &Table<Node>) -> BTreeMap<String, usize> {
    tally(
        nodes
            .iter()
            .map(|node| node.version.as_ref().map_or("an unknown version".into(), ToString::to_string)),
    )
}

fn tally(versions: impl Iterator<Item = String>) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    versions.for_each(|version| *counts.entry(version).or_default() += 1);
    counts
}

fn at_each(versions: &BTreeMap<String, usize>) -> Option<String> {
    versions
        .iter()
        .map(|(version, nodes)| format!("{nodes} at {version}"))
        .reduce(|all, next| all + ", " + &next)
}

/// "v1.34.3", or "2 at v1.33.4, 1 at v1.34.3".
pub(super) fn control_plane(nodes: &Table<Node>, server: Option<&Version>) -> Option<String> {
    let versions = control_plane_versions(nodes, server);
    if versions.len() == 1 { versions.into_keys().next() } else { at_each(&versions) }
}

/// "2 at v1.33.4, 1 at v1.34.3; 1 node cordoned".
pub(super) fn census(nodes: &Table<Node>) -> String {
    let mut parts = vec![at_each(&kubelet_versions(nodes)).unwrap_or_else(|| "none".into())];
    let unready = nodes.iter().filter(|node| !node.ready).count();
    let cordoned = nodes.iter().filter(|node| node.cordoned).count();
    parts.extend((unready > 0).then(|| format!("{} not Ready", count(unready, "node"))));
    parts.extend((cordoned > 0).then(|| format!("{} cordoned", count(cordoned, "node"))));
    parts.join("; ")
}

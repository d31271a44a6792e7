use std::collections::BTreeMap;

use console::style;
use kube::ResourceExt;
use refit_api::conditions::Health;
use refit_api::{ClusterUpgrade, NodePhase, NodeUpdate, RolloutPhase, Trigger};
use refit_protocol::printable;
use refit_runtime::Table;
use refit_upgrade::observe::Node;
use refit_upgrade::words::count;

use super::outcome::{problems, snapshots};
use super::{cluster_of, coloured, line, table, time_in_phase};
use crate::leases::Leader;

pub fn status(
    cluster: &str,
    nodes: &Table<Node>,
    upgrades: &[ClusterUpgrade],
    updates: &[NodeUpdate],
    leader: Option<&Leader>,
) {
    line(format_args!("Cluster:  {}\nNodes:    {}", printable(cluster), census(nodes)));
    if upgrades.is_empty() {
        line("\nNo ClusterUpgrade. `refit plan --to VERSION` shows what one would do.");
    }
    for upgrade in upgrades {
        let phase = coloured(upgrade.phase().health(), format!("{:?}", upgrade.phase()));
        let title =
            style(format!("ClusterUpgrade {} to {}", upgrade.name_any(), upgrade.spec.version)).bold();
        let message = upgrade.status.as_ref().map_or("no Refit has seen it yet", |status| status.message());
        line(format_args!("\n{title}: {phase}"));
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
                "\nNo Refit holds the Lease, so this may be out of date. Run `refit resume --agent-image IMAGE` to continue.",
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

/// "2 at v1.33.4, 1 at v1.34.3; 1 node cordoned".
pub(super) fn census(nodes: &Table<Node>) -> String {
    let mut versions: BTreeMap<String, usize> = BTreeMap::new();
    for node in nodes.iter() {
        *versions
            .entry(node.version.as_ref().map_or("an unknown version".into(), ToString::to_string))
            .or_default() += 1;
    }
    let versions: Vec<_> = versions.iter().map(|(version, nodes)| format!("{nodes} at {version}")).collect();
    let mut parts = vec![if versions.is_empty() { "none".into() } else { versions.join(", ") }];
    let unready = nodes.iter().filter(|node| !node.ready).count();
    let cordoned = nodes.iter().filter(|node| node.cordoned).count();
    parts.extend((unready > 0).then(|| format!("{} not Ready", count(unready, "node"))));
    parts.extend((cordoned > 0).then(|| format!("{} cordoned", count(cordoned, "node"))));
    parts.join("; ")
}

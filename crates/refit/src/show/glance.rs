//! The fleet on one screen: a bar for each upgrade, and under it what it waits for.

use std::collections::BTreeMap;

use console::{Alignment, pad_str, style};
use jiff::Timestamp;
use refit_api::conditions::Health;
use refit_api::{ClusterUpgrade, NodePhase, NodeUpdate, RolloutPhase};
use refit_protocol::printable;
use refit_runtime::{Table, Unknown};
use refit_upgrade::observe::Node;

use super::status::{census, control_plane, is_in_line, waits_for};
use super::{Size, bar, coloured, span, wrap};
use crate::args::Controllers;
use crate::leases::Leader;

const INDENT: &str = "  ";

pub struct Glance<'a> {
    pub cluster: &'a str,
    /// `None` while they are not known.
    pub nodes: Option<&'a Table<Node>>,
    /// Likewise.
    pub leaders: Option<&'a [Leader]>,
    pub upgrades: Vec<&'a ClusterUpgrade>,
    pub updates: Vec<&'a NodeUpdate>,
    /// What the other families have to say, ready for a terminal.
    pub notes: &'a [String],
}

/// The upgrade of one cluster to one version.
struct Entry<'a> {
    name: String,
    is_workload_cluster: bool,
    version: String,
    done: usize,
    total: usize,
    state: String,
    health: Health,
    message: &'a str,
    /// Those that are worth a line, the most pressing first.
    nodes: Vec<&'a NodeUpdate>,
}

impl<'a> Entry<'a> {
    fn of_upgrade(upgrade: &'a ClusterUpgrade, updates: &[&'a NodeUpdate]) -> Self {
        let (status, health) = (upgrade.status.as_ref(), upgrade.phase().health());
        let nodes = pressing(updates.iter().copied().filter(|update| upgrade.owns(update)));
        Self {
            name: upgrade.metadata.name.clone().unwrap_or_default(),
            is_workload_cluster: false,
            version: upgrade.spec.aim(),
            done: status.map_or(0, |status| status.upgraded as usize),
            total: status.map_or(0, |status| status.nodes as usize),
            state: format!("{:?}", upgrade.phase()),
            health,
            message: match status {
                None => "no Refit has seen it yet",
                Some(_) if health == Health::Ready => "",
                // The node's own line says why.
                Some(_)
                    if upgrade.phase() == RolloutPhase::Halted
                        && nodes.iter().any(|it| it.halts_others()) =>
                {
                    "run `refit resume` to try again"
                }
                Some(status) => status.message(),
            },
            nodes,
        }
    }

    /// For NodeUpdates that no ClusterUpgrade sums up.
    fn of_updates(name: String, version: String, updates: &[&'a NodeUpdate]) -> Self {
        let any = |health| updates.iter().any(|update| update.phase().health() == health);
        let states = [
            (Health::Stalled, "Stalled"),
            (Health::Reconciling, "Upgrading"),
            (Health::Suspended, "Stopped"),
        ];
        let (health, state) = states.into_iter().find(|it| any(it.0)).unwrap_or((Health::Ready, "Succeeded"));
        let nodes = pressing(updates.iter().copied());
        let only_queued = health == Health::Reconciling && nodes.is_empty();
        Self {
            name,
            is_workload_cluster: updates.iter().any(|update| update.cluster().is_some()),
            version,
            done: updates.iter().filter(|update| update.phase() == NodePhase::Succeeded).count(),
            total: updates.len(),
            state: state.into(),
            health,
            message: if only_queued { "the staged nodes wait for their turn" } else { "" },
            nodes,
        }
    }

    fn lacks_a_leader(&self, leaders: &[Leader]) -> bool {
        let runs_it = |it: &Leader| {
            if self.is_workload_cluster { it.runs_machines() } else { it.runs(Controllers::Upgrade) }
        };
        self.health == Health::Reconciling && !leaders.iter().any(runs_it)
    }

    fn headline(&self, name_width: usize, tally_width: usize, width: usize) -> String {
        let name = printable(&self.name);
        let name = pad_str(&name, name_width, Alignment::Left, Some("…"));
        let tally = format!("{:>tally_width$}", format!("{}/{}", self.done, self.total));
        let room = width.saturating_sub(name_width + self.version.len() + tally_width + 20).min(30);
        let bar = if room < 5 { String::new() } else { format!("{}  ", bar(self.done, self.total, room)) };
        format!(
            "{}  {}  {bar}{tally}  {}",
            style(name).bold(),
            self.version,
            coloured(self.health, &self.state)
        )
    }

    fn node_lines(&self, most: usize, width: usize, now: Option<Timestamp>) -> Vec<String> {
        let shown =
            if self.nodes.len() > most { &self.nodes[..most.saturating_sub(1).max(1)] } else { &self.nodes };
        let phase = |update: &NodeUpdate| format!("{:?}", update.phase());
        let name_width = shown.iter().map(|update| update.spec.node_name.len()).max().unwrap_or(0);
        let phase_width = shown.iter().map(|update| phase(update).len()).max().unwrap_or(0);
        let mut lines = Vec::new();
        for update in shown {
            let entered = update.status.as_ref().and_then(|status| status.history.last());
            let lasted = entered.zip(now).map(|(entered, now)| span(entered.at.0.duration_until(now)));
            let head = format!(
                "{INDENT}{:<name_width$}  {}  {}",
                printable(&update.spec.node_name),
                coloured(update.phase().health(), format!("{:<phase_width$}", phase(update))),
                style(now.map(|_| format!("{:>6}  ", lasted.unwrap_or_default())).unwrap_or_default()).dim(),
            );
            lines.extend(wrap(&head, &printable(waits_for(update)), width));
        }
        let hidden = self.nodes.len() - shown.len();
        lines.extend((hidden > 0).then(|| style(format!("{INDENT}and {hidden} more")).dim().to_string()));
        lines
    }
}

fn pressing<'a>(updates: impl Iterator<Item = &'a NodeUpdate>) -> Vec<&'a NodeUpdate> {
    let is_news = |it: &&NodeUpdate| matches!(it.phase().health(), Health::Stalled | Health::Reconciling);
    let mut updates: Vec<_> = updates.filter(is_news).filter(|update| !is_in_line(update)).collect();
    updates.sort_by_key(|update| {
        (!update.phase().is_final(), update.phase() == NodePhase::Soaking, update.spec.hold)
    });
    updates
}

impl Glance<'_> {
    /// Without `now`, nothing says how long it has lasted.
    pub fn lines(&self, size: Size, now: Option<Timestamp>) -> Vec<String> {
        let entries = self.entries();
        let mut lines = vec![format!("Cluster:  {}", printable(self.cluster))];
        if let Some(nodes) = self.nodes {
            let planes =
                control_plane(nodes, None).map(|it| format!("control plane {it}; ")).unwrap_or_default();
            lines.extend(wrap("Nodes:    ", &format!("{planes}kubelets {}", census(nodes)), size.width));
        }
        if self.leaders.is_some_and(|leaders| entries.iter().any(|entry| entry.lacks_a_leader(leaders))) {
            let head = format!("{}  ", style("Warning:").yellow().bold());
            lines.extend(wrap(
                &head,
                "no Refit holds a Lease for this, so it may be out of date",
                size.width,
            ));
        }
        lines.push(String::new());
        if entries.is_empty() {
            lines.push("No upgrade is under way.".into());
        }

        let name_width = entries.iter().map(|it| it.name.len()).max().unwrap_or(0).min(size.width / 3);
        let tally_width = entries.iter().map(|it| 2 * it.total.to_string().len() + 1).max().unwrap_or(0);
        let busy = entries.iter().filter(|entry| !entry.nodes.is_empty()).count().max(1);
        let lines_per_node = if size.width < 80 { 2 } else { 1 };
        let most_nodes =
            size.height.saturating_sub(lines.len() + entries.len() + 2 * busy) / busy / lines_per_node;
        for entry in &entries {
            lines.push(entry.headline(name_width, tally_width, size.width));
            if !entry.message.is_empty() {
                lines.extend(wrap(INDENT, &printable(entry.message), size.width));
            }
            lines.extend(entry.node_lines(most_nodes.max(1), size.width, now));
        }
        lines.extend(
            self.notes.iter().flat_map(|note| [""].into_iter().chain(note.lines())).map(str::to_owned),
        );
        lines
    }

    /// Trouble first, and what has ended last.
    fn entries(&self) -> Vec<Entry<'_>> {
        let mut others: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for &update in self.updates.iter().filter(|it| !self.upgrades.iter().any(|upgrade| upgrade.owns(it)))
        {
            others
                .entry((super::cluster_of(update), update.spec.version.to_string()))
                .or_default()
                .push(update);
        }
        let upgrades = self.upgrades.iter().map(|upgrade| Entry::of_upgrade(upgrade, &self.updates));
        let others = others.into_iter().map(|((cluster, version), updates)| {
            Entry::of_updates(cluster.unwrap_or_else(|| "this cluster".into()), version, &updates)
        });
        let mut entries: Vec<_> = upgrades.chain(others).collect();
        entries.sort_by_key(|entry| (entry.health != Health::Stalled, entry.health == Health::Ready));
        entries
    }
}

pub fn outage(cluster: &str, why: &Unknown) -> String {
    printable(&format!("Waiting for {cluster}: {why}"))
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{at, plain, update};
    use super::*;

    #[test]
    fn trouble_comes_first_and_every_node_says_what_it_waits_for() {
        let updates = [
            update(Some("a"), "w1", &[(NodePhase::Succeeded, 0)], "Ready"),
            update(Some("b"), "w1", &[(NodePhase::Succeeded, 0)], "Ready"),
            update(
                Some("b"),
                "w2",
                &[(NodePhase::Draining, 10)],
                "pod shop/db-0 is under the PodDisruptionBudget db",
            ),
            update(Some("b"), "w3", &[], ""),
            update(Some("c"), "w1", &[(NodePhase::Failed, 60)], "the disk is \x1b[2Jfull"),
        ];
        let updates = Vec::from_iter(&updates);
        let glance = Glance {
            cluster: "home",
            nodes: None,
            leaders: Some(&[]),
            upgrades: vec![],
            updates,
            notes: &[],
        };
        let lines = |width| plain(&glance.lines(Size { width, height: 40 }, Some(at(75))));
        let wide = "\
Cluster:  home
Warning:  no Refit holds a Lease for this, so it may be out of date

fleet/c  v1.34.3  ──────────────────────────────  0/1  Stalled
  w1  Failed     15s  the disk is  [2Jfull
fleet/b  v1.34.3  ━━━━━━━━━━────────────────────  1/3  Upgrading
  w2  Draining   1m05s  pod shop/db-0 is under the PodDisruptionBudget db
  w3  Pending           waiting for a Refit to take it up
fleet/a  v1.34.3  ━━━━━━━━━━━━━━━━━━━━━━━━━━━━━━  1/1  Succeeded";
        assert_eq!(lines(100), wide);
        let narrow = lines(40);
        assert!(narrow.lines().all(|line| line.chars().count() <= 40), "{narrow}");
        assert!(
            narrow.contains(
                "  w2  Draining   1m05s\n    pod shop/db-0 is under the\n    PodDisruptionBudget db"
            ),
            "{narrow}"
        );
    }
}

//! Stops a run before its first change, if it could only end blocked.

use std::collections::HashSet;

use refit_api::{Blocker, NodeNote};
use refit_runtime::{Cached, Key, Unknown, Wait};

use super::budgets::NodeBudgets;
use super::{Hold, Round, Run};
use crate::plan::drain::{Coverage, Drain, Terms};
use crate::plan::route::{NodeGroup, Stage};

impl<'a> Round<'a> {
    /// A worker that is not Ready is no certain blocker, since it may come back by itself.
    pub(super) fn check_blockers(&self, run: &Run<'_, 'a>) -> Result<(), Hold<'a>> {
        let has_begun = run.updates.iter().any(|update| !update.spec.hold || self.has_slot(update));
        if has_begun || !run.stops_for_blockers {
            return Ok(());
        }
        let skips = run.pacing.skip_blocked_nodes;
        // A control plane cannot go on without the workers that have to catch up first.
        let catching_up: HashSet<_> = awaited(run).iter().flat_map(Stage::nodes).map(Cached::name).collect();
        let is_skippable = |note: &NodeNote| {
            self.cluster.nodes.get(&Key::unscoped(&note.node)).is_none_or(|node| !node.is_control_plane())
                && !catching_up.contains(&*note.node)
        };
        let mut notes = [run.excluded, &self.drain_blockers(run)?].concat();
        notes.retain(|note| !(skips && is_skippable(note)));
        if !notes.is_empty() {
            notes.sort_by_key(is_skippable);
            return Err(Hold::Blockers { can_be_skipped: notes.iter().all(is_skippable), notes });
        }
        if skips { Ok(()) } else { Ok(self.check_room_for_workers(run)?) }
    }

    fn drain_blockers(&self, run: &Run<'_, 'a>) -> Result<Vec<NodeNote>, Wait> {
        let mut coverage = Coverage::default();
        let mut notes = Vec::new();
        let mut in_doubt = false;
        let mut seen = HashSet::new();
        let counts = |&(number, stage): &(usize, &Stage<'a>)| {
            !run.pacing.skip_blocked_nodes
                || number < awaited(run).len()
                || stage.group == NodeGroup::ControlPlanes
        };
        for (_, stage) in run.stages.iter().enumerate().filter(counts) {
            for next in &stage.moves {
                let node = next.node;
                let Some(terms) = Terms::forward(run.procedure, node, next.goal()) else { continue };
                if !seen.insert(node.name()) {
                    continue;
                }
                let terms = terms.in_workload_cluster(self.target.cluster.is_some());
                let blockers = Drain::new(node, self.cluster, terms, None, &mut coverage)?
                    .blockers_beside(&run.pacing.long_jobs, self.now);
                in_doubt |= blockers.iter().any(Blocker::is_by_count);
                notes.extend(
                    blockers
                        .iter()
                        .map(|it| NodeNote { node: node.name().to_owned(), message: it.to_string() }),
                );
            }
        }
        // Between an eviction and its replacement, only the workloads show that a budget is not hopeless.
        match &self.cluster.replicas {
            Err(why @ Unknown::NotYet) if in_doubt => Err(why.into()),
            _ => Ok(notes),
        }
    }

    /// A control plane moves for good, so it does not while no worker could follow.
    fn check_room_for_workers(&self, run: &Run<'_, 'a>) -> Result<(), Wait> {
        let [first, later @ ..] = run.stages else { return Ok(()) };
        if first.group != NodeGroup::ControlPlanes {
            return Ok(());
        }
        let is_busy = |name: &str| self.busy.contains_key(name);
        let budgets =
            NodeBudgets::new(run.pacing, run.max_unavailable, &run.workers, 0, |node| is_busy(node.name()));
        let mut workers =
            later.iter().filter(|stage| stage.group == NodeGroup::Workers).flat_map(Stage::nodes);
        let Some(wait) =
            workers.find_map(|node| budgets.wait(budgets.lack(&budgets.need_of(node))?, self.now))
        else {
            return Ok(());
        };
        self.check_other_tools(run.workers.iter().copied()).and(Err(wait))
    }
}

/// The stages up to the control planes' last hop.
fn awaited<'r, 'a>(run: &Run<'r, 'a>) -> &'r [Stage<'a>] {
    let last = run
        .stages
        .iter()
        .rposition(|stage| stage.group == NodeGroup::ControlPlanes && !stage.only_maintains());
    last.map_or(&[], |last| &run.stages[..=last])
}

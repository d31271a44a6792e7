//! Stops a run before its first change, if it could only end blocked.

use refit_api::{Blocker, NodeNote};
use refit_runtime::{Key, Unknown, Wait};

use super::budgets::NodeBudgets;
use super::{Hold, Round, Run};
use crate::plan::drain::{Coverage, Drain, Terms};
use crate::plan::route::NodeGroup;

impl<'a> Round<'a> {
    /// A worker that is not Ready is no certain blocker, since it may come back by itself.
    pub(super) fn check_blockers(&self, run: &Run<'_, 'a>) -> Result<(), Hold<'a>> {
        let has_begun = run.updates.iter().any(|update| !update.spec.hold || self.has_slot(update));
        if has_begun || !run.knows_all_nodes {
            return Ok(());
        }
        let skips = run.pacing.skip_blocked_nodes;
        let is_worker = |note: &NodeNote| {
            self.cluster.nodes.get(&Key::unscoped(&note.node)).is_none_or(|node| !node.is_control_plane())
        };
        let mut notes = [run.excluded, &self.drain_blockers(run)?].concat();
        notes.retain(|note| !(skips && is_worker(note)));
        if !notes.is_empty() {
            notes.sort_by_key(is_worker);
            return Err(Hold::Blockers { can_be_skipped: notes.iter().all(is_worker), notes });
        }
        if skips { Ok(()) } else { Ok(self.check_room_for_workers(run)?) }
    }

    fn drain_blockers(&self, run: &Run<'_, 'a>) -> Result<Vec<NodeNote>, Wait> {
        let mut coverage = Coverage::default();
        let mut notes = Vec::new();
        let mut in_doubt = false;
        let stages = run.stages.iter();
        for stage in
            stages.filter(|it| it.group == NodeGroup::ControlPlanes || !run.pacing.skip_blocked_nodes)
        {
            for node in &stage.nodes {
                let Some(terms) = Terms::forward(run.procedure, node, stage.goal) else { continue };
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
        let mut workers = later.iter().flat_map(|stage| &stage.nodes);
        let Some(wait) =
            workers.find_map(|node| budgets.wait(budgets.lack(&budgets.need_of(node))?, self.now))
        else {
            return Ok(());
        };
        self.check_other_tools(run.workers.iter().copied()).and(Err(wait))
    }
}

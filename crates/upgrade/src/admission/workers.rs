//! Gives workers their slots, under the PodDisruptionBudgets and by what runs on them.

use refit_api::{NodeStep, Pacing, Slot};
use refit_runtime::{Cached, Kind as _, Wait};
use serde_json::json;

use super::budgets::NodeBudgets;
use super::picker::{Candidate, NodePicker};
use super::{Hold, Round, Run};
use crate::CachedUpdate;
use crate::json::merge_patch;
use crate::observe::{Kind, Node};
use crate::plan::drain::Terms;

/// More would not fit into one object.
const MOST_SLOTS: usize = 2000;

impl<'a> Round<'a> {
    /// Gives slots to those in `queue` that have room, or only to so many `canaries`.
    pub(super) fn pick_workers(
        &mut self,
        run: &Run<'_, 'a>,
        queue: &[&'a CachedUpdate],
        canaries: Option<usize>,
        complete: impl Fn(Slot) -> Slot,
    ) -> Result<(), Hold<'a>> {
        let (cluster, now) = (self.cluster, self.now);
        let is_busy = |node: &Cached<Node>| self.busy.contains_key(node.name());
        let limit = run.max_unavailable.min(MOST_SLOTS);
        let budgets = NodeBudgets::new(run.pacing, limit, &run.workers, self.busy.len(), is_busy);
        if queue.is_empty() || !budgets.has_any() {
            return Ok(());
        }
        let free = queue
            .iter()
            .filter_map(|&update| Some((update, cluster.node_of(update).filter(|it| !is_busy(it))?)));
        let candidates = free.filter(|(_, node)| cluster.other_tool_on(node, now).is_none());
        let candidates: Vec<_> =
            candidates.map(|(update, node)| Candidate { node, terms: terms_of(update, node) }).collect();
        if candidates.iter().any(|it| it.terms.is_some()) {
            cluster.workloads.as_ref().map_err(Wait::from)?;
        }
        let mut picker = NodePicker::new(run.pacing, cluster, budgets, candidates, now);
        for update in self.busy.values().flatten() {
            let Some(node) = cluster.node_of(update) else { continue };
            let baseline = update.status.as_ref().and_then(|status| status.baseline.as_ref());
            picker.add_busy(node, terms_of(update, node), baseline.is_some_and(|it| it.operator_managed));
        }
        let update_of =
            |node: &Cached<Node>| queue.iter().copied().find(|it| it.spec.node_name == node.name());
        let long_jobs = run.pacing.long_jobs.unless_default();
        for update in picker.wave(canaries).iter().filter_map(|pick| update_of(pick.node)) {
            self.grant(update, |slot| complete(Slot { long_jobs: long_jobs.clone(), ..slot }));
        }
        let stuck = picker.stuck().map(|(_, wait)| wait);
        if stuck.is_some() || self.busy.is_empty() {
            self.check_other_tools(run.workers.iter().copied())?;
        }
        stuck.map_or(Ok(()), |wait| Err(wait.into()))
    }

    /// Such a node is left alone, and is back in service without anyone's help.
    pub(super) fn check_other_tools(
        &self,
        nodes: impl IntoIterator<Item = &'a Cached<Node>>,
    ) -> Result<(), Wait> {
        let wait = |node| Some(self.cluster.other_tool_on(node, self.now)?.wait(node.name(), self.now));
        nodes.into_iter().find_map(wait).map_or(Ok(()), Err)
    }

    /// Passes a changed policy on to a worker that waits for long jobs.
    pub fn follow_long_jobs(&mut self, update: &CachedUpdate, pacing: &Pacing) {
        if update.step() == Some(NodeStep::AwaitJobs)
            && update.spec.long_jobs != pacing.long_jobs.unless_default()
        {
            let spec = |jobs| json!({"spec": {"longJobs": jobs}});
            let patch =
                merge_patch(&spec(update.spec.long_jobs.clone()), &spec(pacing.long_jobs.unless_default()));
            self.note(Kind::NodeUpdate.patch(&update.id, "set the long jobs of", patch));
        }
    }
}

fn terms_of<'a>(update: &'a CachedUpdate, node: &Node) -> Option<Terms<'a>> {
    if !update.has_applied() || update.is_control_plane() {
        return Terms::of(update, node, false);
    }
    // One that has applied wants a slot only to go back.
    if !update.is_disruptive() || update.awaits_rollback() || update.is_going_back() {
        return Terms::of(update, node, true);
    }
    let will_reboot = !matches!(update.step(), Some(NodeStep::BeforeUncordon | NodeStep::Gate) | None);
    Terms::of(update, node, false)
        .filter(|terms| terms.reboots && will_reboot)
        .map(|it| Terms { evicts: false, ..it })
}

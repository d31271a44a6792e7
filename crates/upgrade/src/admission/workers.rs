//! Gives workers their slots, under the PodDisruptionBudgets and by what runs on them.

use jiff::Timestamp;
use kube::ResourceExt;
use refit_api::{DrainPolicy, Slot, names};
use refit_runtime::{Cached, Kind as _, Wait};
use serde_json::json;

use super::budgets::NodeBudgets;
use super::picker::{Candidate, NodePicker};
use super::{Hold, Round, Run};
use crate::observe::{Kind, Node, Pod};
use crate::plan::drain;
use crate::plan::goal::Goal;
use crate::{CachedUpdate, time, words};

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
        let candidates = queue.iter().filter_map(|&update| {
            let node = cluster.node_of(update).filter(|node| !is_busy(node))?;
            let spares_jobs = jobs_deadline(run, update).is_none_or(|deadline| now < deadline);
            Some(Candidate { node, drain: drain_of(update, node), spares_jobs })
        });
        let candidates: Vec<_> = candidates.collect();
        if candidates.iter().any(|it| it.drain.is_some()) {
            cluster.workloads.as_ref().map_err(Wait::from)?;
        }
        let mut picker = NodePicker::new(run.pacing, cluster, budgets, candidates, now);
        for update in self.busy.values().flatten() {
            let Some(node) = cluster.node_of(update) else { continue };
            let baseline = update.status.as_ref().and_then(|status| status.baseline.as_ref());
            picker.add_busy(node, drain_of(update, node), baseline.is_some_and(|it| it.operator_managed));
        }
        let update_of =
            |node: &Cached<Node>| queue.iter().copied().find(|it| it.spec.node_name == node.name());
        for update in picker.wave(canaries).iter().filter_map(|pick| update_of(pick.node)) {
            self.grant(update, &complete);
        }
        if self.busy.is_empty() || picker.only_jobs_remain() {
            self.await_jobs(
                run,
                picker.awaited_jobs().filter_map(|(node, pod)| Some((update_of(node)?, pod))),
            )?;
        }
        picker.stuck().map_or(Ok(()), |(_, wait)| Err(wait.into()))
    }

    /// Begins the long jobs' time, where it has not begun.
    fn await_jobs<'p>(
        &mut self,
        run: &Run<'_, 'a>,
        awaited: impl Iterator<Item = (&'a CachedUpdate, &'p Cached<Pod>)>,
    ) -> Result<(), Wait> {
        let mut jobs = Vec::new();
        let mut deadlines = Vec::new();
        let mut expiries = Vec::new();
        for (update, pod) in awaited {
            deadlines.push(jobs_deadline(run, update).unwrap_or_else(|| {
                let since = json!({names::AWAITS_JOBS_SINCE: self.now});
                self.note(Kind::NodeUpdate.annotate(&update.id, "begin the wait for long jobs of", &since));
                time::after(self.now, run.pacing.long_jobs.timeout)
            }));
            jobs.push(format!("{} on {}", pod.id.key, update.spec.node_name));
            expiries.extend(pod.undisturbed_until(self.now));
        }
        let Some(deadline) = deadlines.into_iter().min() else { return Ok(()) };
        let message = format!(
            "waiting until {} for the long job {} to finish",
            words::moment(deadline),
            words::some_of(jobs)
        );
        // No event tells that a pod's own time has run out.
        Err(Wait::until(expiries.into_iter().fold(deadline, Timestamp::min), message))
    }
}

fn jobs_deadline(run: &Run<'_, '_>, update: &CachedUpdate) -> Option<Timestamp> {
    let since = update.annotations().get(names::AWAITS_JOBS_SINCE)?.parse().ok()?;
    Some(time::after(since, run.pacing.long_jobs.timeout))
}

/// One that has applied wants a slot only to go back.
fn drain_of<'a>(update: &'a CachedUpdate, node: &Node) -> Option<&'a DrainPolicy> {
    if update.has_applied() && !update.is_control_plane() {
        let returns = !update.is_disruptive() || update.awaits_rollback() || update.is_going_back();
        return Some(update.drain_back()).filter(|policy| returns && drain::is_needed_going_back(policy));
    }
    let procedure = &update.spec.procedure;
    drain::is_needed(procedure, node, Goal::of(update)).then_some(&procedure.drain)
}

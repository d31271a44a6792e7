//! One round of admission: the lineup, applied to the NodeUpdates that exist.

use jiff::Timestamp;
use kube::ResourceExt;
use refit_api::{DrainPolicy, Pacing, names};
use refit_runtime::Cached;

use super::budgets::NodeBudgets;
use super::{Candidate, Grant, Holdup, NodePicker};
use crate::observe::{Busy, ClusterState, Node};
use crate::plan::drain;
use crate::{CachedUpdate, time, words};

pub struct Turn<'a> {
    pub pacing: &'a Pacing,
    pub cluster: &'a ClusterState,
    /// How many of `workers` may be down.
    pub budget: usize,
    pub workers: Vec<&'a Cached<Node>>,
    pub busy: &'a Busy<'a>,
    pub now: Timestamp,
}

#[derive(Default)]
pub struct Choice<'a> {
    pub start: Vec<&'a CachedUpdate>,
    /// Their long jobs' time begins now, which [`names::AWAITS_JOBS_SINCE`] must record.
    pub await_jobs: Vec<&'a CachedUpdate>,
    /// Why others do not start, unless it is only that their places are taken.
    pub holdup: Option<Holdup>,
}

impl<'a> Choice<'a> {
    /// What to tell each update, where `start` is for those that have a place.
    pub fn grants(&self, start: &Grant, now: Timestamp) -> impl Iterator<Item = (&'a CachedUpdate, Grant)> {
        let waits = self.await_jobs.iter().map(move |&update| (update, Grant::AwaitJobs { since: now }));
        self.start.iter().map(|&update| (update, start.clone())).chain(waits)
    }
}

impl<'a> Turn<'a> {
    /// Gives places to the updates in `line`, the `urgent` ones first, or only to so many `canaries`.
    pub fn choose<'u: 'a>(
        &self,
        line: &[&'u CachedUpdate],
        canaries: Option<usize>,
        urgent: impl Fn(&CachedUpdate) -> bool,
    ) -> Choice<'u> {
        let is_busy = |node: &Cached<Node>| self.busy.contains_key(node.name());
        let places = NodeBudgets::new(self.pacing, self.budget, &self.workers, self.busy.len(), is_busy);
        if line.is_empty() || !places.has_any() {
            return Choice::default();
        }
        let candidates = line.iter().filter_map(|&update| {
            let node = self.cluster.node_of(update).filter(|node| !is_busy(node))?;
            let spares_jobs = self.jobs_deadline(update).is_none_or(|deadline| self.now < deadline);
            Some(Candidate { node, drain: drain_of(update, node), urgent: urgent(update), spares_jobs })
        });
        let candidates: Vec<_> = candidates.collect();
        if let Err(why) = &self.cluster.workloads
            && candidates.iter().any(|it| it.drain.is_some())
        {
            return Choice { holdup: Some(Holdup::unread("the cluster's pods", why)), ..Choice::default() };
        }

        let mut picker = NodePicker::new(self.pacing, self.cluster, places, candidates, self.now);
        for update in self.busy.values() {
            let Some(node) = self.cluster.node_of(update) else { continue };
            let baseline = update.status.as_ref().and_then(|status| status.baseline.as_ref());
            picker.add_busy(node, drain_of(update, node), baseline.is_some_and(|it| it.operator_managed));
        }
        let update_of =
            |node: &Cached<Node>| line.iter().copied().find(|it| it.spec.node_name == node.name());
        let start: Vec<_> = picker.wave(canaries).iter().filter_map(|pick| update_of(pick.node)).collect();

        let idle = start.is_empty() && self.busy.is_empty();
        let awaited = picker.awaited_jobs().filter(|_| idle || picker.only_jobs_remain());
        let (mut await_jobs, mut jobs, mut expiries) = (Vec::new(), Vec::new(), Vec::new());
        for (update, pod) in awaited.filter_map(|(node, pod)| Some((update_of(node)?, pod))) {
            let deadline = self.jobs_deadline(update).unwrap_or_else(|| {
                await_jobs.push(update);
                time::after(self.now, self.pacing.long_jobs.timeout)
            });
            jobs.push((deadline, format!("{} on {}", pod.id.key, update.spec.node_name)));
            expiries.extend(pod.undisturbed_until(self.now));
        }
        let for_jobs = jobs.iter().map(|(deadline, _)| *deadline).min().map(|deadline| {
            let (pods, until) = (words::some_of(jobs.iter().map(|(_, pod)| pod)), words::moment(deadline));
            // No event tells that a pod's own time has run out.
            let end = expiries.into_iter().fold(deadline, Timestamp::min);
            Holdup::until(end, format!("waiting until {until} for the long job {pods} to finish"))
        });
        Choice { start, await_jobs, holdup: for_jobs.or_else(|| picker.stuck().map(|(_, holdup)| holdup)) }
    }

    fn jobs_deadline(&self, update: &CachedUpdate) -> Option<Timestamp> {
        let since = update.annotations().get(names::AWAITS_JOBS_SINCE)?.parse().ok()?;
        Some(time::after(since, self.pacing.long_jobs.timeout))
    }
}

/// One that has applied wants a place only to go back.
fn drain_of<'a>(update: &'a CachedUpdate, node: &Node) -> Option<&'a DrainPolicy> {
    if update.has_applied() {
        let returns = !update.is_disruptive() || update.awaits_rollback() || update.is_going_back();
        return Some(update.drain_back()).filter(|policy| returns && drain::is_needed_going_back(policy));
    }
    let procedure = &update.spec.procedure;
    drain::is_needed(procedure, node, &update.spec.version).then_some(&procedure.drain)
}

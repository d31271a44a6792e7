//! Taking an upgraded worker back to what it ran before.

use std::ops::ControlFlow::Continue;

use jiff::Timestamp;
use kube::ResourceExt;
use refit_api::{Baseline, NodePhase, names};
use refit_protocol::{Outcome, Report, Step, printable};
use refit_runtime::Cached;

use super::{Flow, Phases, wait, wait_until};
use crate::observe::Node;
use crate::plan::drain::Drain;
use crate::plan::rollback::{self, CONTROL_PLANES_STAY};

impl Phases<'_> {
    /// Echoes a new request to go back, and says whether there was one.
    pub(super) fn accept_rollback(&mut self) -> bool {
        let asked = &self.update.spec.rollback;
        let is_new = asked.is_some() && *asked != self.status.last_handled_rollback;
        self.status.last_handled_rollback.clone_from(asked);
        is_new
    }

    pub(super) fn roll_back(&mut self, node: &Cached<Node>) -> Flow {
        if let Some(why) = rollback::obstacle(self.update, self.cluster) {
            let refusal = format!("not rolled back: {why}");
            return if self.status.phase.is_final() {
                wait(refusal)
            } else {
                self.end(NodePhase::Failed, refusal)
            };
        }
        self.status.blockers.clear();
        self.turn_back(node, false)
    }

    pub(super) fn fail_gate(&mut self, node: &Cached<Node>, failure: &str) -> Flow {
        if node.is_control_plane() {
            let message = format!("{failure}; it stays at {}, since {CONTROL_PLANES_STAY}", self.target);
            return self.end(NodePhase::Failed, message);
        }
        self.status.failure = Some(failure.to_owned());
        match self.status.phase {
            // It gave up its place in the budget, and needs one again.
            NodePhase::Soaking => Continue(NodePhase::Unhealthy),
            phase => self.turn_back(node, phase != NodePhase::Gating),
        }
    }

    pub(super) fn await_turn_back(&mut self, node: &Node) -> Flow {
        let failure = self.status.failure.clone().unwrap_or_default();
        if node.ready {
            return wait(match self.update.annotations().get(names::HELD_BECAUSE) {
                Some(reason) => format!("{failure}; to be restored: {}", printable(reason)),
                None => format!("{failure}; waiting for its turn to be restored"),
            });
        }
        let since = self.entered().max(node.ready_changed.unwrap_or(Timestamp::MIN));
        let deadline = self.deadline(since, self.procedure.timeouts.step);
        if self.now >= deadline {
            let lost = format!("{failure}; it cannot be restored while it is not Ready");
            return self.fail(&Report::new(Outcome::Broken, lost));
        }
        wait_until(deadline, format!("{failure}; waiting for the node to be Ready, to restore it"))
    }

    pub(super) fn revert(&mut self) -> Flow {
        let from = self.origin()?;
        let report = self.run_agent(Step::Restore, &format!("putting back the kubelet {from}"))?;
        match report.outcome {
            Outcome::Done | Outcome::Restored => Continue(NodePhase::Restoring),
            Outcome::Untouched => {
                // One that failed a gate must not get pods again.
                self.status.needs_repair = self.status.failure.is_some();
                self.stay(&report.message)
            }
            Outcome::Broken => self.fail(&report),
        }
    }

    pub(super) fn await_restore(&mut self, node: &Cached<Node>) -> Flow {
        let from = self.origin()?;
        self.await_ready(node, &from)?;
        self.status.going_back = true;
        match self.procedure.hooks.before_uncordon {
            Some(_) => Continue(NodePhase::BeforeUncordon),
            None => self.arrive_back(None),
        }
    }

    pub(super) fn arrive_back(&mut self, hook_failure: Option<String>) -> Flow {
        let back = format!("Ready at {} again", self.origin()?);
        let remark = hook_failure.map(|failure| format!("; on the way back, {failure}")).unwrap_or_default();
        match self.status.failure.clone() {
            None => self.end(NodePhase::RolledBack, back + &remark),
            Some(failure) if self.status.entered(NodePhase::Reverting).is_some() => {
                self.end(NodePhase::Restored, format!("{failure}; {back}{remark}"))
            }
            // The host's own words say that it went back.
            Some(failure) if remark.is_empty() => self.end(NodePhase::Restored, failure),
            Some(failure) => {
                self.end(NodePhase::Restored, format!("{}{remark}", failure.trim_end_matches('.')))
            }
        }
    }

    /// Ends an attempt to go back that has not changed the host.
    pub(super) fn stay<T>(&mut self, cause: &str) -> Flow<T> {
        let failure = self.status.failure.as_ref().map(|failure| format!("{failure}; ")).unwrap_or_default();
        let message = format!("{failure}it stays at {} and cannot go back: {cause}", self.target);
        self.end(NodePhase::Failed, message)
    }

    /// `still_out` says that the node has not been in service since its hook ran and it was drained.
    fn turn_back(&mut self, node: &Cached<Node>, still_out: bool) -> Flow {
        self.status.going_back = true;
        self.status.needs_repair = false;
        if self.drains(node)
            && let Ok(workloads) = &self.cluster.workloads
        {
            let drain = Drain::of(node.name(), workloads, self.update.drain_back(), None);
            self.status.baseline.get_or_insert_with(Baseline::default).operator_managed |=
                drain.is_operator_managed();
        }
        Continue(if still_out { self.drain_or_change(node) } else { self.hook_or_go_down(node) })
    }
}

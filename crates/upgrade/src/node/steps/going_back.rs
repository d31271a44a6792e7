//! Taking an upgraded worker back to what it ran before.

use std::ops::ControlFlow::Continue;

use jiff::Timestamp;
use refit_api::{Baseline, HostState, NodePhase, NodeStep};
use refit_protocol::{Outcome, Report, Step, printable};
use refit_runtime::Cached;

use super::{Flow, Runner, stop, stop_until};
use crate::observe::Node;
use crate::plan::drain::{Drain, Terms};
use crate::plan::goal::Goal;
use crate::plan::rollback::{self, CONTROL_PLANES_STAY, NO_WAY_BACK};

impl Runner<'_> {
    /// Echoes a new request to go back, and says whether there was one.
    pub(super) fn accept_rollback(&mut self) -> bool {
        let asked = &self.update.spec.rollback;
        let is_new = asked.is_some() && *asked != self.status.last_handled_rollback;
        self.status.last_handled_rollback.clone_from(asked);
        is_new
    }

    pub(super) fn begin_rollback(&mut self, node: &Cached<Node>) -> Flow {
        if let Some(why) = rollback::obstacle(self.update, self.cluster) {
            let refusal = format!("not rolled back: {why}");
            return if self.status.phase.is_final() {
                stop(refusal)
            } else {
                self.end(NodePhase::Failed, refusal)
            };
        }
        self.status.blockers.clear();
        self.turn_back(node, &NodeStep::BACK)
    }

    pub(super) fn fail_gate(&mut self, node: &Cached<Node>, failure: &str) -> Flow {
        let is_for_good =
            self.update.due().is_some_and(|due| due.os_updates > 0) || !rollback::has_backup(self.update);
        if is_for_good {
            self.status.failure = Some(failure.to_owned());
            return self.end(
                NodePhase::Failed,
                format!("{failure}; it stays cordoned, since {NO_WAY_BACK}; repair or replace it"),
            );
        }
        if node.is_control_plane() {
            let message = format!("{failure}; it stays at {}, since {CONTROL_PLANES_STAY}", self.goal);
            return self.end(NodePhase::Failed, message);
        }
        self.status.failure = Some(failure.to_owned());
        match self.status.step() {
            // It gave up its slot, and needs one again.
            Some(step) if !step.disturbs() => self.take_way(&[NodeStep::AwaitRollback], node),
            Some(NodeStep::Gate) => self.turn_back(node, &NodeStep::BACK),
            // It has not been in service since its hook ran.
            _ => self.turn_back(node, &NodeStep::BACK[1..]),
        }
    }

    pub(super) fn await_rollback(&mut self, node: &Node) -> Flow {
        let failure = self.status.failure.clone().unwrap_or_default();
        if node.ready {
            return stop(match &self.status.wait {
                Some(wait) => format!("{failure}; to be restored: {}", printable(&wait.message)),
                None => format!("{failure}; waiting for its turn to be restored"),
            });
        }
        let since = self.step_started().max(node.ready_changed.unwrap_or(Timestamp::MIN));
        let deadline = self.deadline(since, self.procedure.timeouts.step);
        if self.is_overdue(deadline) {
            let lost = format!("{failure}; it cannot be restored while it is not Ready");
            return self.fail(&Report::new(Outcome::Broken, lost));
        }
        stop_until(deadline, format!("{failure}; waiting for the node to be Ready, to restore it"))
    }

    pub(super) fn roll_back(&mut self, node: &Node) -> Flow {
        let from = self.origin()?;
        if self.turns_aside(Step::Restore)? {
            return Continue(());
        }
        let what =
            if self.update.only_maintains() { "its old files".into() } else { format!("the kubelet {from}") };
        let report = self.run_agent(Step::Restore, &format!("putting back {what}"))?;
        match report.outcome {
            Outcome::Done | Outcome::Restored => self.advance(node),
            Outcome::Untouched => {
                self.status.host = HostState::AtGoal;
                self.stay(&report.message)
            }
            Outcome::Broken => self.fail(&report),
        }
    }

    pub(super) fn verify_rollback(&mut self, node: &Cached<Node>) -> Flow {
        let from = self.origin()?;
        // A control plane's host has seen its static pods serve, whichever version they had.
        if !(node.is_control_plane() && node.ready && node.has_kubelet(&from)) {
            self.await_ready(node, Goal::kubernetes(&from))?;
        }
        self.status.going_back = true;
        self.status.host = HostState::Restored;
        self.advance(node)
    }

    pub(super) fn arrive_back(&mut self, hook_failure: Option<String>) -> Flow {
        let from = self.origin()?;
        let back = if self.update.only_maintains() {
            "Ready as it was".into()
        } else {
            format!("Ready at {from} again")
        };
        let remark = hook_failure.map(|failure| format!("; on the way back, {failure}")).unwrap_or_default();
        match self.status.failure.clone() {
            None => self.end(NodePhase::RolledBack, back + &remark),
            Some(failure) if self.status.rollbacks > 0 => {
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
        self.end(NodePhase::Failed, format!("{failure}it stays at {} and cannot go back: {cause}", self.goal))
    }

    fn turn_back(&mut self, node: &Cached<Node>, way: &[NodeStep]) -> Flow {
        self.status.going_back = true;
        self.status.needs_repair = false;
        self.status.host = HostState::AtGoal;
        let drain =
            Terms::of(self.update, node, true).and_then(|terms| Drain::of(node, self.cluster, terms).ok());
        if drain.is_some_and(|drain| drain.operators_budget().is_some()) {
            self.status.baseline.get_or_insert_with(Baseline::default).operator_managed = true;
        }
        self.take_way(way, node)
    }
}

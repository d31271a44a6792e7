//! The steps in which the agent changes the host.

use std::ops::ControlFlow::Continue;

use jiff::SignedDuration;
use refit_api::{Finding, HostState, NodePhase, NodeRole, NodeStep};
use refit_protocol::{Outcome, Report, Step};
use refit_runtime::Cached;

use super::{Flow, Runner, act, stop_until};
use crate::observe::{Node, marks};
use crate::plan::goal::Goal;
use crate::words;

/// For a cloud's load balancers to stop sending traffic to a node that has been labelled.
const DEREGISTRATION: SignedDuration = SignedDuration::from_secs(30);

impl Runner<'_> {
    pub(super) fn apply(&mut self, node: &Cached<Node>) -> Flow {
        let is_worker = self.status.role == NodeRole::Worker;
        let doing = if self.update.only_maintains() {
            "restarting the kubelet with what has changed"
        } else if is_worker {
            "replacing the kubelet"
        } else {
            "replacing the kubelet, then letting the control plane settle"
        };
        if self.turns_aside(Step::Apply)? {
            return Continue(());
        }
        let report = self.run_agent(Step::Apply, doing)?;
        match report.outcome {
            Outcome::Done => self.arrive(node),
            Outcome::Restored => self.follow_restored_host(report, node),
            Outcome::Untouched if is_worker => {
                self.status.host = HostState::Untouched;
                self.fail(&report)
            }
            Outcome::Untouched | Outcome::Broken => self.fail(&report),
        }
    }

    /// After the last step that changes the host.
    pub(super) fn arrive(&mut self, node: &Node) -> Flow {
        self.status.host = HostState::AtGoal;
        self.status.boot_id = self.will_reboot().then(|| node.boot_id.clone());
        self.advance(node)
    }

    /// The host has put back what it ran before, by itself.
    pub(super) fn follow_restored_host(&mut self, report: Report, node: &Node) -> Flow {
        self.status.host_log = report.log;
        self.status.failure = Some(report.message);
        self.status.going_back = true;
        self.take_way(&[NodeStep::VerifyRollback, NodeStep::BeforeUncordon], node)
    }

    /// Only the Node's boot ID proves a reboot; the agent's pod may well die before it reports.
    pub(super) fn reboot(&mut self, node: &Cached<Node>) -> Flow {
        // It may be the only step that changes the host.
        self.status.host = HostState::AtGoal;
        match self.status.boot_id.as_deref() {
            None | Some("") => {
                return self.fail_gate(node, "its Node has no boot ID that could prove a reboot");
            }
            Some(old) if !node.boot_id.is_empty() && node.boot_id != old => return self.advance(node),
            Some(_) => {}
        }
        let is_first = self.status.kubelet_started().is_none() && self.agent_pod(Step::Reboot).is_none();
        if is_first
            && node.has_provider_id
            && let Some(mark) = marks::protect(node, &self.update.id.uid, true)
        {
            return act(vec![mark.into()], "rebooting");
        }
        let labelled = self.status.kubelet_started().or_else(|| self.status.started(NodeStep::Reboot));
        let labelled = labelled.filter(|_| node.excluded_from_load_balancers.by().is_some());
        let settled = labelled.and_then(|since| since.checked_add(DEREGISTRATION).ok());
        if let Some(settled) = settled.filter(|&time| node.has_provider_id && self.now < time)
            && self.workloads()?.dependencies.has_load_balancers()
        {
            return stop_until(settled, "waiting for load balancers to let go of the node");
        }
        if self.turns_aside(Step::Reboot)? {
            return Continue(());
        }
        let report = self.run_agent(Step::Reboot, "rebooting")?;
        match report.outcome {
            // Going back would take another pod.
            Outcome::Untouched if self.status.failing_since.is_some() => self.end_unrebooted(&report.message),
            Outcome::Done => self.await_host("the host to reboot"),
            Outcome::Untouched => self.fail_gate(node, &report.message),
            Outcome::Restored | Outcome::Broken => self.fail(&report),
        }
    }

    pub(super) fn end_unrebooted<T>(&mut self, cause: &str) -> Flow<T> {
        let message =
            format!("it runs {}, but was not rebooted: {cause}; drain and reboot it yourself", self.goal);
        self.end(NodePhase::Failed, message)
    }

    pub(super) fn await_ready(&mut self, node: &Cached<Node>, goal: Goal<'_>) -> Flow {
        if node.ready && goal.is_met(node) {
            return Continue(());
        }
        self.await_host(&format!("the node to be Ready at {goal}"))
    }

    pub(super) fn await_host<T>(&mut self, what: &str) -> Flow<T> {
        let timeout = self.procedure.timeouts.step;
        let deadline = self.deadline(self.step_started(), timeout);
        if self.is_overdue(deadline) {
            return self.fail(&Report::new(
                Outcome::Broken,
                format!("waited {} in vain for {what}", words::length(timeout)),
            ));
        }
        stop_until(deadline, format!("waiting for {what}"))
    }

    pub(super) fn fail<T>(&mut self, report: &Report) -> Flow<T> {
        let findings =
            report.findings.iter().map(|it| Finding { check: it.check.clone(), message: it.message.clone() });
        self.status.findings = findings.collect();
        let mut message = match &*self.status.findings {
            [] => report.message.clone(),
            findings => format!("{}; {}", words::first_of(findings), report.message),
        };
        if !report.log.is_empty() {
            self.status.host_log.clone_from(&report.log);
        }
        if report.outcome == Outcome::Broken {
            self.status.host = HostState::Broken;
            message += "; repair or replace this host (see `journalctl -u kubelet -u 'refit-*'` there)";
        }
        self.end(NodePhase::Failed, message)
    }
}

//! The phases in which the agent changes the host.

use std::ops::ControlFlow::{Break, Continue};

use refit_api::{Finding, NodePhase, NodeRole};
use refit_protocol::{Outcome, Report, Request, Step, Version};
use refit_runtime::Cached;

use super::{Flow, Phases, Wait, act, wait, wait_until};
use crate::delivery;
use crate::node::Effect;
use crate::node::plan::agents_of;
use crate::observe::{AgentState, Node};
use crate::time::after;
use crate::words;

/// How many pods may end without a report in one phase before the host counts as lost.
const AGENT_RESTARTS: u32 = 4;

impl Phases<'_> {
    /// Before the drain, because kubeadm runs a test Job that a drained cluster may have no room for.
    pub(super) fn upgrade_control_plane(&mut self, node: &Cached<Node>) -> Flow {
        let report = self.run_agent(Step::ControlPlane, "kubeadm is upgrading the control plane")?;
        match report.outcome {
            Outcome::Done if node.is_unfinished => {
                let finished = Effect::MarkUnfinished { node: node.id.clone(), is_unfinished: false };
                act(vec![finished], self.update.message())
            }
            Outcome::Done => Continue(self.drain_or_change(node)),
            _ => self.fail(&report),
        }
    }

    pub(super) fn apply(&mut self, node: &Cached<Node>) -> Flow {
        let doing = match self.status.role {
            NodeRole::Worker => "replacing the kubelet",
            _ => "replacing the kubelet, then letting the control plane settle",
        };
        let report = self.run_agent(Step::Apply, doing)?;
        match report.outcome {
            Outcome::Done if self.procedure.reboot => {
                self.status.boot_id = Some(node.boot_id.clone());
                Continue(NodePhase::Rebooting)
            }
            Outcome::Done => Continue(NodePhase::Verifying),
            Outcome::Restored => {
                self.status.host_log = report.log;
                self.status.failure = Some(report.message);
                self.status.going_back = true;
                Continue(NodePhase::Restoring)
            }
            Outcome::Untouched | Outcome::Broken => self.fail(&report),
        }
    }

    /// Only the Node's boot ID proves a reboot; the agent's pod may well die before it reports.
    pub(super) fn reboot(&mut self, node: &Cached<Node>) -> Flow {
        match self.status.boot_id.as_deref() {
            None | Some("") => {
                return self.fail_gate(node, "its Node has no boot ID that could prove a reboot");
            }
            Some(old) if !node.boot_id.is_empty() && node.boot_id != old => {
                return Continue(NodePhase::Verifying);
            }
            Some(_) => {}
        }
        let report = self.run_agent(Step::Reboot, "rebooting")?;
        match report.outcome {
            Outcome::Done => self.await_host("the host to reboot"),
            Outcome::Untouched => self.fail_gate(node, &report.message),
            Outcome::Restored | Outcome::Broken => self.fail(&report),
        }
    }

    /// Continues once the agent has reported on `step`.
    pub(super) fn run_agent(&mut self, step: Step, doing: &str) -> Flow<Report> {
        let name =
            delivery::pod_name(&self.update.id.uid, &self.update.spec.node_name, step, self.attempt(step));
        // Once a pod may have run, only the host can say that it is unharmed.
        let unknown = if step == Step::Stage { Outcome::Untouched } else { Outcome::Broken };
        let timeout = self.procedure.timeouts.step;
        let Some(pod) = agents_of(self.update, self.cluster).find(|pod| pod.name() == name) else {
            let overdue = self.now >= self.deadline(self.entered(), timeout);
            if let Some(error) = self.last_error.filter(|_| overdue) {
                return Continue(Report::new(unknown, format!("the agent cannot start: {error}")));
            }
            let Some(image) = self.snapshot.agent_image else {
                return wait("waiting for a Refit that was given --agent-image");
            };
            let from = self.origin()?;
            let request = Request {
                boot_id: self.status.boot_id.clone().filter(|_| step == Step::Reboot),
                drained: self
                    .status
                    .history
                    .iter()
                    .rev()
                    .nth(1)
                    .is_some_and(|it| it.phase == NodePhase::Draining),
                kube_vip_manifest: self
                    .update
                    .spec
                    .control_plane
                    .as_ref()
                    .filter(|_| step == Step::ControlPlane)
                    .and_then(|it| it.kube_vip_manifest.clone()),
                ..delivery::request(
                    &self.update.id.uid,
                    step,
                    &self.update.spec.node_name,
                    self.status.role,
                    &from,
                    &self.update.spec.version,
                    &self.update.spec.procedure,
                )
            };
            let task = delivery::Task {
                request,
                attempt: self.attempt(step),
                pull_secrets: self.update.spec.procedure.host.image_pull_secrets.clone(),
                owner: kube::Resource::controller_owner_ref(&self.update.view.0, &())
                    .filter(|_| self.update.cluster().is_none()),
            };
            let start = Effect::StartAgent(Box::new(delivery::Delivery { image: image.into() }.pod(&task)));
            let tag =
                self.update.spec.control_plane.as_ref().and_then(|changes| changes.etcd_image_tag.clone());
            let tag = tag.filter(|_| step == Step::ControlPlane).map(Effect::SetEtcdTag);
            let effects = tag.into_iter().chain([start]).collect();
            return act(effects, doing);
        };
        let deadline = after(pod.created.unwrap_or(self.now), timeout);
        match &pod.state {
            AgentState::Reported(report) => {
                self.remember(report);
                Continue(report.clone())
            }
            AgentState::Unusable(why) => {
                Continue(Report::new(unknown, format!("the agent cannot start: {why}")))
            }
            AgentState::Lost(_) if self.status.agent_restarts < AGENT_RESTARTS => {
                self.status.agent_restarts += 1;
                self.run_agent(step, doing)
            }
            AgentState::Lost(why) => {
                Continue(Report::new(unknown, format!("the agent keeps ending without a report: {why}")))
            }
            AgentState::Underway(complaint) if self.now >= deadline => {
                let cause = complaint.as_deref().unwrap_or("check that the host and its kubelet are running");
                Continue(Report::new(
                    unknown,
                    format!("the agent did not report within {}: {cause}", words::length(timeout)),
                ))
            }
            AgentState::Underway(complaint) => Break(Wait {
                message: complaint
                    .as_ref()
                    .map_or_else(|| doing.into(), |why| format!("the agent has not started: {why}")),
                effects: Vec::new(),
                wake_at: Some(deadline),
            }),
        }
    }

    /// What outlasts the agent's pod.
    fn remember(&mut self, report: &Report) {
        const MOST_WARNINGS: usize = 10;
        if report.snapshot.is_some() {
            self.status.etcd_snapshot.clone_from(&report.snapshot);
        }
        for warning in report.log.iter().filter(|_| report.outcome == Outcome::Done) {
            if self.status.warnings.len() < MOST_WARNINGS && !self.status.warnings.contains(warning) {
                self.status.warnings.push(warning.clone());
            }
        }
    }

    /// Tells a step's pods apart. A node can try to go back more than once.
    fn attempt(&self, step: Step) -> u32 {
        let reverts =
            self.status.history.iter().filter(|it| step == Step::Restore && it.phase == NodePhase::Reverting);
        reverts.skip(1).fold(self.status.agent_restarts, |attempt, _| attempt + AGENT_RESTARTS + 1)
    }

    pub(super) fn await_ready(&mut self, node: &Cached<Node>, version: &Version) -> Flow<()> {
        if node.ready && node.runs(version) {
            return Continue(());
        }
        self.await_host(&format!("the node to be Ready at {version}"))
    }

    pub(super) fn await_host<T>(&mut self, what: &str) -> Flow<T> {
        let timeout = self.procedure.timeouts.step;
        let deadline = after(self.entered(), timeout);
        if self.now >= deadline {
            return self.fail(&Report::new(
                Outcome::Broken,
                format!("waited {} in vain for {what}", words::length(timeout)),
            ));
        }
        wait_until(deadline, format!("waiting for {what}"))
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
            self.status.needs_repair = true;
            message += "; repair or replace this host (see `journalctl -u kubelet -u 'refit-*'` there)";
        }
        self.end(NodePhase::Failed, message)
    }
}

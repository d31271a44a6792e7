//! The steps in which the agent changes the host.

use std::ops::ControlFlow::Continue;
use std::time::Duration;

use kube::Resource;
use kube::core::Duration as GoDuration;
use refit_api::{Finding, HostState, NodePhase, NodeRole, NodeStep};
use refit_protocol::{KUBEADM_TIMEOUT, Outcome, Report, Step};
use refit_runtime::{Cached, Key, Kind as _};
use serde_json::json;

use super::{Flow, Runner, act, stop, stop_until};
use crate::delivery::{self, Progress, Task};
use crate::node::Effect;
use crate::node::plan::agents_of;
use crate::observe::{Kind, Node, kind};
use crate::plan::goal::Goal;
use crate::words;

impl Runner<'_> {
    /// Before the drain, because kubeadm runs a test Job that a drained cluster may have no room for.
    pub(super) fn upgrade_control_plane(&mut self, node: &Cached<Node>) -> Flow {
        let report = self.run_agent(Step::ControlPlane, "kubeadm is upgrading the control plane")?;
        match report.outcome {
            Outcome::Done if node.is_unfinished => {
                act(vec![kind::mark_unfinished(node, false).into()], self.update.message())
            }
            Outcome::Done => self.advance(node),
            Outcome::Untouched | Outcome::Restored => {
                self.status.host = HostState::Untouched;
                self.fail(&report)
            }
            Outcome::Broken => self.fail(&report),
        }
    }

    pub(super) fn apply(&mut self, node: &Cached<Node>) -> Flow {
        let is_worker = self.status.role == NodeRole::Worker;
        let doing = if is_worker {
            "replacing the kubelet"
        } else {
            "replacing the kubelet, then letting the control plane settle"
        };
        let report = self.run_agent(Step::Apply, doing)?;
        match report.outcome {
            Outcome::Done => {
                self.status.host = HostState::AtGoal;
                self.status.boot_id = self.procedure.reboot.then(|| node.boot_id.clone());
                self.advance(node)
            }
            Outcome::Restored => {
                self.status.host_log = report.log;
                self.status.failure = Some(report.message);
                self.status.going_back = true;
                self.take_way(&[NodeStep::VerifyRollback, NodeStep::BeforeUncordon], node)
            }
            Outcome::Untouched if is_worker => {
                self.status.host = HostState::Untouched;
                self.fail(&report)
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
            Some(old) if !node.boot_id.is_empty() && node.boot_id != old => return self.advance(node),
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
        let pod = agents_of(self.update, self.cluster).find(|pod| pod.name() == name);
        let timeout = self.timeout_of(step);
        let since = pod.and_then(|pod| pod.created).into_iter().fold(self.step_started(), Ord::max);
        let deadline = self.deadline(since, timeout);
        let pod = pod.map(|pod| &pod.view);
        let restarts = self.status.agent_restarts;
        let progress = match delivery::progress(pod, step, restarts, None) {
            Progress::Running(_) if self.is_overdue(deadline) => {
                delivery::progress(pod, step, restarts, Some(timeout.into()))
            }
            progress => progress,
        };
        let last_error = self.last_error;
        match progress {
            Progress::NotStarted => match last_error {
                Some(error) if self.is_overdue(deadline) => {
                    Continue(Report::new(step.unknown_outcome(), format!("the agent cannot start: {error}")))
                }
                _ => self.start_agent(step, &name, doing),
            },
            Progress::Running(None) => stop_until(deadline, doing),
            Progress::Running(Some(complaint)) => {
                stop_until(deadline, format!("the agent has not started: {complaint}"))
            }
            Progress::Replace => {
                self.status.agent_restarts += 1;
                self.run_agent(step, doing)
            }
            Progress::Ended(report) => {
                self.remember(&report);
                Continue(report)
            }
        }
    }

    fn start_agent<T>(&mut self, step: Step, name: &str, doing: &str) -> Flow<T> {
        let Some(delivery) = self.snapshot.delivery else {
            return stop("waiting for a Refit that was given --agent-image");
        };
        let from = self.origin()?;
        let update = self.update;
        let (id, node) = (&update.id.uid, &update.spec.node_name);
        let mut request =
            delivery::request(id, step, node, self.status.role, &from, self.goal.kubernetes, self.procedure);
        let mut effects = Vec::new();
        match step {
            Step::ControlPlane => {
                let changes = update.spec.control_plane.clone().unwrap_or_default();
                request.kube_vip_manifest = changes.kube_vip_manifest;
                effects.extend(changes.etcd_image_tag.map(Effect::SetEtcdTag));
            }
            Step::Apply | Step::Restore => request.drained = self.status.started(NodeStep::Drain).is_some(),
            Step::Reboot => request.boot_id.clone_from(&self.status.boot_id),
            Step::Check | Step::Stage | Step::Clean => {}
        }
        let pod = delivery.pod(&Task {
            request,
            attempt: self.attempt(step),
            pull_secrets: self.procedure.host.image_pull_secrets.clone(),
            // Another cluster would collect a pod whose owner it cannot find.
            owner: if update.cluster().is_none() { update.controller_owner_ref(&()) } else { None },
        });
        effects.push(
            Kind::AgentPod.create(&Key::new(&*self.cluster.agent_namespace, name), json!(pod), None).into(),
        );
        act(effects, doing)
    }

    fn timeout_of(&self, step: Step) -> GoDuration {
        let timeouts = &self.procedure.timeouts;
        let kubelet = Duration::from(timeouts.kubelet);
        match step {
            Step::ControlPlane => timeouts.step_allowing(KUBEADM_TIMEOUT),
            // The new kubelet has that long, and then the old one.
            Step::Apply => timeouts.step_allowing(kubelet.saturating_mul(2)),
            Step::Restore => timeouts.step_allowing(kubelet),
            Step::Check | Step::Stage | Step::Reboot | Step::Clean => timeouts.step,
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
        let earlier = if step == Step::Restore { self.status.rollbacks.saturating_sub(1) } else { 0 };
        earlier.saturating_mul(delivery::RESTARTS + 1).saturating_add(self.status.agent_restarts)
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

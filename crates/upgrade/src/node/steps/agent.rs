//! Runs one step of the agent on the host, through a pod.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use jiff::SignedDuration;
use kube::Resource;
use kube::core::Duration as GoDuration;
use refit_api::{NodeStep, conditions};
use refit_protocol::{KUBEADM_TIMEOUT, Outcome, Report, Step};
use refit_runtime::{Cached, Key, Kind as _};
use serde_json::json;

use super::{Flow, Runner, Stop, act, stop, stop_until};
use crate::delivery::{self, Progress, Task};
use crate::node::Effect;
use crate::node::plan::agents_of;
use crate::observe::{AgentPod, Kind, marks};

/// The pause before a kubelet that has refused a pod is asked again.
const RETRY_REFUSED: SignedDuration = SignedDuration::from_secs(10);

/// A container that has not started by then never will.
const LONGEST_START: SignedDuration = SignedDuration::from_mins(1);

/// How long a node stays out of service for an agent whose pod is refused.
const LONGEST_REFUSAL: Duration = Duration::from_mins(5);

/// A refusal that comes later than this into its step may follow a pod that ran and was deleted. It has room for
/// a few requests that a webhook leaves hanging.
const FIRST_ATTEMPT: Duration = Duration::from_mins(3);

impl<'a> Runner<'a> {
    /// Continues once the agent has reported on `step`.
    pub(super) fn run_agent(&mut self, step: Step, doing: &str) -> Flow<Report> {
        let cached = self.agent_pod(step);
        if cached.is_some_and(|pod| pod.is_admitted) {
            self.status.failing_since = None;
        }
        let timeout = self.timeout_of(step);
        let since = cached.and_then(|pod| pod.created).into_iter().fold(self.step_started(), Ord::max);
        let deadline = self.deadline(since, timeout);
        let pod = cached.map(|pod| &pod.view);
        let restarts = self.status.agent_restarts;
        let stuck = pod.filter(|pod| pod.is_only_created && restarts < delivery::RESTARTS);
        let stuck_at = stuck.and_then(|pod| pod.created?.checked_add(LONGEST_START).ok());
        let progress = match delivery::progress(pod, step, restarts, None) {
            Progress::Running(_) if stuck_at.is_some_and(|at| at <= self.now) => Progress::Replace,
            Progress::Running(_) if self.is_overdue(deadline) => {
                delivery::progress(pod, step, restarts, Some(timeout.into()))
            }
            progress => progress,
        };
        match progress {
            Progress::NotStarted => {
                match self.last_error.and_then(|error| self.give_up_on_pod(step, error)) {
                    Some(report) => Continue(report),
                    None => self.start_agent(step, doing),
                }
            }
            Progress::Refused(why) => match self.give_up_on_pod(step, &why) {
                Some(report) => Continue(report),
                None => self.replace_refused(cached, format!("the agent has not started: {why}")),
            },
            Progress::Running(None) => stop_until(
                stuck_at.unwrap_or(deadline),
                pod.and_then(|it| it.progress.as_deref()).unwrap_or(doing),
            ),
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

    pub(super) fn agent_pod(&self, step: Step) -> Option<&'a Cached<AgentPod>> {
        let name = self.pod_name(step);
        agents_of(self.update, self.cluster).find(|pod| pod.name() == name)
    }

    fn pod_name(&self, step: Step) -> String {
        delivery::pod_name(&self.update.id.uid, &self.update.spec.node_name, step, self.attempt(step))
    }

    /// For a pod that admission or the kubelet has refused. `None` while it is worth another try.
    fn give_up_on_pod(&mut self, step: Step, refusal: &str) -> Option<Report> {
        let since = self.status.failing_since.get_or_insert_with(|| conditions::time(self.now)).0;
        let never_ran = self.status.agent_restarts == 0
            && since <= self.deadline(self.step_started(), FIRST_ATTEMPT.into())
            && self.shows_no_change(step);
        let mut timeout = self.timeout_of(step);
        if never_ran && self.status.step().is_some_and(NodeStep::disturbs) {
            timeout = timeout.min(LONGEST_REFUSAL.into());
        }
        let outcome = if never_ran { Outcome::Untouched } else { step.unknown_outcome() };
        let deadline = self.deadline(self.step_started(), timeout);
        self.is_overdue(deadline).then(|| Report::new(outcome, format!("the agent cannot start: {refusal}")))
    }

    /// Whether the Node is Ready, and says of itself what it did before `step`.
    pub(super) fn shows_no_change(&self, step: Step) -> bool {
        let Some(node) = self.cluster.node_of(self.update).filter(|node| node.ready) else { return false };
        match step {
            Step::Resolve | Step::Check | Step::Stage | Step::UpdateOs | Step::Clean => true,
            Step::ControlPlane => self.cluster.workloads.as_ref().is_ok_and(|workloads| {
                let mut components =
                    workloads.pods.group(node.name()).filter(|it| it.is_control_plane_component());
                let began = self.status.kubelet_started().unwrap_or_else(|| self.step_started());
                components.all(|pod| pod.created.is_none_or(|created| created < began))
                    && self.status.from_version.as_ref().is_some_and(|it| node.has_kubelet(it))
            }),
            Step::Apply => self.status.from_version.as_ref().is_some_and(|it| node.has_kubelet(it)),
            Step::Restore => self.goal.is_met(node),
            Step::Reboot => self.status.boot_id.as_ref() == Some(&node.boot_id),
        }
    }

    /// The next pod has the same name, since this one never ran.
    fn replace_refused<T>(&self, pod: Option<&Cached<AgentPod>>, message: String) -> Flow<T> {
        let due =
            pod.and_then(|pod| pod.created?.checked_add(RETRY_REFUSED).ok()).filter(|&due| self.now < due);
        let spent = pod.filter(|pod| due.is_none() && !pod.terminating);
        let effects = spent.map(|pod| Kind::AgentPod.delete(&pod.id).into()).into_iter().collect();
        Break(Stop { message, effects, wake_at: due, is_recorded: true })
    }

    fn start_agent<T>(&mut self, step: Step, doing: &str) -> Flow<T> {
        let Some(delivery) = self.snapshot.delivery else {
            return stop("waiting for a Refit that was given --agent-image");
        };
        let from = self.origin()?;
        let update = self.update;
        let (id, node) = (&update.id.uid, &update.spec.node_name);
        let request =
            delivery::request(id, step, node, self.status.role, &from, self.goal.kubernetes, self.procedure);
        let mut request = delivery::on_leg(request, &update.spec.route);
        let key = Key::new(&*self.cluster.agent_namespace, self.pod_name(step));
        let mut effects = Vec::new();
        if let Some(node) =
            self.cluster.node_of(update).filter(|_| self.status.step().is_some_and(NodeStep::stops_pods))
        {
            effects.extend(marks::protect(node, id, self.will_reboot()).map(Effect::from));
        }
        match step {
            Step::ControlPlane => {
                let changes = update.spec.control_plane.clone().unwrap_or_default();
                request.pod = Some(key.to_string());
                request.drained = self.status.started(NodeStep::Drain).is_some();
                if request.drained && !self.has_room_for_kubeadms_job() {
                    request.ignore_preflight_errors.push("CreateJob".into());
                }
                request.kube_vip_manifest = changes.kube_vip_manifest;
                effects.extend(changes.etcd_image_tag.map(Effect::SetEtcdTag));
            }
            Step::Apply | Step::Restore => request.drained = self.status.started(NodeStep::Drain).is_some(),
            Step::Reboot => request.boot_id.clone_from(&self.status.boot_id),
            Step::Resolve | Step::Check | Step::Stage | Step::UpdateOs | Step::Clean => {}
        }
        let pod = delivery.pod(&Task {
            request,
            attempt: self.attempt(step),
            pull_secrets: self.procedure.host.image_pull_secrets.clone(),
            // Another cluster would collect a pod whose owner it cannot find.
            owner: if update.cluster().is_none() { update.controller_owner_ref(&()) } else { None },
        });
        effects.push(Kind::AgentPod.create(&key, json!(pod), None).into());
        act(effects, doing)
    }

    fn timeout_of(&self, step: Step) -> GoDuration {
        let timeouts = &self.procedure.timeouts;
        let kubelet = Duration::from(timeouts.kubelet);
        match step {
            Step::ControlPlane => timeouts.step_allowing(KUBEADM_TIMEOUT.max(kubelet.saturating_mul(2))),
            // The new kubelet has that long, and then the old one.
            Step::Apply => timeouts.step_allowing(kubelet.saturating_mul(2)),
            Step::Restore => timeouts.step_allowing(kubelet),
            Step::UpdateOs => timeouts.step_allowing(KUBEADM_TIMEOUT),
            Step::Resolve | Step::Check | Step::Stage | Step::Reboot | Step::Clean => timeouts.step,
        }
    }

    /// What outlasts the agent's pod.
    fn remember(&mut self, report: &Report) {
        if report.snapshot.is_some() {
            self.status.etcd_snapshot.clone_from(&report.snapshot);
        }
        if report.outcome == Outcome::Done {
            report.log.iter().for_each(|warning| self.warn(warning.clone()));
        }
    }

    /// Tells a step's pods apart. A node can try to go back more than once.
    fn attempt(&self, step: Step) -> u32 {
        let earlier = if step == Step::Restore { self.status.rollbacks.saturating_sub(1) } else { 0 };
        earlier.saturating_mul(delivery::RESTARTS + 1).saturating_add(self.status.agent_restarts)
    }
}

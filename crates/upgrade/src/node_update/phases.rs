//! The node procedure.
//!
//! ```text
//! Pending → Staging → Staged → [ControlPlane] → [Draining] → Applying → Verifying → Succeeded
//!                                                    │           └────→ Restoring → Restored
//!                                                    └→ Blocked         (any) → Failed, Cancelled
//! ```

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use jiff::Timestamp;
use kube::core::Duration as GoDuration;
use refit_api::{Blocker, Finding, NodePhase, NodeRole, NodeUpdateStatus, PhaseEntry, conditions, names};
use refit_protocol::{Outcome, Report, Step, Version, printable};
use refit_runtime::{Pass, Seen, Unknown};

use super::plan::{Snapshot, agents_of, remove_agents};
use super::{Effect, agent};
use crate::cluster::{AgentState, ClusterState, Node, Workloads};
use crate::drain::Drain;
use crate::managed::Standing;
use crate::skew::{Skew, Violation};
use crate::{SeenUpdate, words};

/// How many pods may end without a report in one phase before the host counts as lost.
const AGENT_RESTARTS: u32 = 4;
const LISTED_BLOCKERS: usize = 20;

/// Where a pass stops: what the update waits for, or how it ended.
#[derive(Debug, Default)]
pub struct Wait {
    pub message: String,
    pub effects: Vec<Effect>,
    pub wake_at: Option<Timestamp>,
}

/// A phase either breaks with a [`Wait`] or continues with the next phase.
type Flow<T = NodePhase> = ControlFlow<Wait, T>;

fn wait<T>(message: impl Into<String>) -> Flow<T> {
    Break(Wait { message: message.into(), ..Wait::default() })
}

pub struct Phases<'a> {
    snapshot: &'a Snapshot<'a>,
    update: &'a SeenUpdate,
    cluster: &'a ClusterState,
    target: &'a Version,
    now: Timestamp,
    last_error: Option<&'a str>,
    status: NodeUpdateStatus,
}

impl<'a> Phases<'a> {
    pub fn new(
        snapshot: &'a Snapshot<'a>,
        cluster: &'a ClusterState,
        Pass { now, last_error }: Pass<'a>,
    ) -> Self {
        let update = snapshot.update;
        let status = update.status.clone().unwrap_or_default();
        Self { snapshot, update, cluster, target: &update.spec.version, now, last_error, status }
    }

    /// Goes as far as the snapshot allows.
    pub fn run(mut self) -> (NodeUpdateStatus, Wait) {
        loop {
            match self.step() {
                Continue(phase) => self.enter(phase),
                Break(wait) => return (self.status, wait),
            }
        }
    }

    fn step(&mut self) -> Flow {
        let committed = self.status.is_committed();
        if self.update.metadata.deletion_timestamp.is_some() && !committed {
            return self.end(NodePhase::Cancelled, "cancelled before the host was changed");
        }
        let Some(node) = self.cluster.node_of(self.update) else {
            if committed {
                return self.end(
                    NodePhase::Failed,
                    "the Node was deleted during its upgrade; find out why before going on",
                );
            }
            return self.end(NodePhase::Cancelled, "the Node is gone");
        };
        match self.status.phase {
            NodePhase::Pending => self.begin(node),
            NodePhase::Staging => self.stage(),
            NodePhase::Staged => self.start(node),
            NodePhase::ControlPlane => self.upgrade_control_plane(),
            NodePhase::Draining => self.drain(node),
            NodePhase::Applying => self.apply(),
            NodePhase::Verifying => self.verify(node),
            NodePhase::Restoring => self.await_restore(node),
            NodePhase::Succeeded
            | NodePhase::Restored
            | NodePhase::Blocked
            | NodePhase::Failed
            | NodePhase::Cancelled => wait(self.update.message()),
        }
    }

    fn begin(&mut self, node: &Seen<Node>) -> Flow {
        let name = names::node_update(self.update.cluster(), node.name());
        if self.update.name() != name {
            return self
                .end(NodePhase::Failed, format!("this node's NodeUpdate must be named {name}, as its lock"));
        }
        self.heed_pause()?;
        if node.is_control_plane() {
            self.status.role = NodeRole::ControlPlane;
        }
        // A worker is staged ahead of the control planes that it will have to wait for.
        self.check_version(node)?;
        Continue(NodePhase::Staging)
    }

    fn stage(&mut self) -> Flow {
        let report = self.run_agent(Step::Stage, "checking the host and fetching the binaries")?;
        match report.outcome {
            Outcome::Done => Continue(NodePhase::Staged),
            _ => self.fail(&report),
        }
    }

    fn start(&mut self, node: &Seen<Node>) -> Flow {
        if self.update.spec.hold {
            let effects = remove_agents(self.update, self.cluster).collect();
            let message = self.update.held_because().map_or_else(|| "waiting for its turn".into(), printable);
            return Break(Wait { message, effects, wake_at: None });
        }
        self.heed_pause()?;
        if let Some(violation) = self.check_version(node)? {
            return wait(format!("waiting: {violation}"));
        }
        if !node.ready {
            return wait("waiting for the node to be Ready");
        }
        if self.drains() {
            let blockers =
                Drain::of(node.name(), self.workloads()?, &self.update.spec.procedure.drain, None).blockers();
            self.give_up_over(blockers)?;
        }
        if !node.is_control_plane() {
            return Continue(self.drain_or_apply());
        }
        // `upgrade apply` can be repeated, so it is the safe choice until some control plane has finished.
        let first =
            !self.cluster.nodes.iter().any(|other| other.is_control_plane() && other.runs(self.target));
        self.status.role = if first { NodeRole::FirstControlPlane } else { NodeRole::ControlPlane };
        Continue(NodePhase::ControlPlane)
    }

    /// Before the drain, because kubeadm runs a test Job that a drained cluster may have no room for.
    fn upgrade_control_plane(&mut self) -> Flow {
        let report = self.run_agent(Step::ControlPlane, "kubeadm is upgrading the control plane")?;
        match report.outcome {
            Outcome::Done => Continue(self.drain_or_apply()),
            _ => self.fail(&report),
        }
    }

    fn drain(&mut self, node: &Seen<Node>) -> Flow {
        let policy = &self.update.spec.procedure.drain;
        let drain = Drain::of(node.name(), self.workloads()?, policy, Some(self.entered()));
        let left = format!("{} to evict", words::count(drain.pods_left(), "pod"));
        if !node.cordoned {
            let cordon = Effect::Cordon { node: node.id.clone(), update_uid: self.update.id.uid.clone() };
            return Break(Wait { message: left, effects: vec![cordon], wake_at: None });
        }
        if drain.pods_left() == 0 {
            return Continue(NodePhase::Applying);
        }
        self.give_up_over(drain.blockers())?;

        let progress = drain.progress(self.snapshot.answers, self.now);
        self.status.drew_on_budget |= progress.evict.iter().any(|eviction| eviction.budget_version.is_some());
        // Time in which no Refit was evicting does not count against the pods.
        let deadline = after(self.entered().max(self.snapshot.running_since), policy.timeout);
        if self.now >= deadline {
            self.give_up_over(progress.waiting.clone())?;
        }
        Break(Wait {
            message: match progress.waiting.first() {
                Some(blocker) if progress.evict.is_empty() => format!("{left}; {blocker}"),
                _ => left,
            },
            // No watch tells of a refusal, so the answers are looked at as soon as they are in.
            wake_at: Some(if progress.evict.is_empty() {
                progress.retry_at.unwrap_or(deadline).min(deadline)
            } else {
                self.now
            }),
            effects: Vec::from_iter((!progress.evict.is_empty()).then_some(Effect::Evict(progress.evict))),
        })
    }

    fn apply(&mut self) -> Flow {
        let doing = match self.status.role {
            NodeRole::Worker => "replacing the kubelet",
            _ => "replacing the kubelet, then letting the control plane settle",
        };
        let report = self.run_agent(Step::Apply, doing)?;
        match report.outcome {
            Outcome::Done => Continue(NodePhase::Verifying),
            Outcome::Restored => {
                self.status.host_log = report.log;
                self.status.failure = Some(report.message);
                Continue(NodePhase::Restoring)
            }
            Outcome::Untouched | Outcome::Broken => self.fail(&report),
        }
    }

    fn verify(&mut self, node: &Seen<Node>) -> Flow {
        self.await_ready(node, self.target)?;
        if node.is_control_plane() {
            self.workloads()?;
            let unready = words::some_of(self.cluster.unready_components(node.name()).unwrap_or_default());
            if !unready.is_empty() {
                return self.await_host(&format!("{unready} to be Ready"));
            }
        }
        self.end(NodePhase::Succeeded, format!("Ready at {}", self.target))
    }

    fn await_restore(&mut self, node: &Seen<Node>) -> Flow {
        let from = self.origin()?;
        self.await_ready(node, &from)?;
        let failure = self.status.failure.clone().unwrap_or_default();
        self.end(NodePhase::Restored, failure)
    }

    fn heed_pause(&self) -> Flow<()> {
        if self.snapshot.standing == Standing::Paused {
            wait("waiting: its Cluster is paused")
        } else {
            Continue(())
        }
    }

    /// Ends the update if it is needless or impossible. Returns a violation that time may cure.
    fn check_version(&mut self, node: &Seen<Node>) -> Flow<Option<Violation>> {
        let from = match &node.version {
            Ok(version) => version,
            Err(error) => return self.end(NodePhase::Failed, format!("the kubelet's version {error}")),
        };
        self.status.from_version = Some(from.clone());
        if node.runs(self.target) {
            return self.end(NodePhase::Succeeded, format!("already at {}", self.target));
        }
        match Skew::of(&self.cluster.server, &self.cluster.nodes).allows(node, from, self.target) {
            Ok(()) => Continue(None),
            Err(violation @ Violation::AheadOfControlPlane { .. }) => Continue(Some(violation)),
            Err(violation) => self.end(NodePhase::Failed, violation.to_string()),
        }
    }

    /// Continues once the agent has reported on `step`.
    fn run_agent(&mut self, step: Step, doing: &str) -> Flow<Report> {
        let name = agent::pod_name(self.update, step, self.status.agent_restarts);
        // Once a pod may have run, only the host can say that it is unharmed.
        let unknown = if step == Step::Stage { Outcome::Untouched } else { Outcome::Broken };
        let timeout = self.update.spec.procedure.timeouts.step;
        let Some(pod) = agents_of(self.update, self.cluster).find(|pod| pod.name() == name) else {
            let overdue = self.now >= after(self.entered().max(self.snapshot.running_since), timeout);
            if let Some(error) = self.last_error.filter(|_| overdue) {
                return Continue(Report::new(unknown, format!("the agent cannot start: {error}")));
            }
            let Some(image) = self.snapshot.agent_image else {
                return wait("waiting for a Refit that was given --agent-image");
            };
            let from = self.origin()?;
            let request = agent::request(self.update, &self.status, &from, step);
            let start = Effect::StartAgent(Box::new(agent::pod(self.update, name, &request, image)));
            let tag =
                self.update.spec.control_plane.as_ref().and_then(|changes| changes.etcd_image_tag.clone());
            let tag = tag.filter(|_| step == Step::ControlPlane).map(Effect::SetEtcdTag);
            let effects = tag.into_iter().chain([start]).collect();
            return Break(Wait { message: doing.into(), effects, wake_at: None });
        };
        let deadline = after(pod.created.unwrap_or(self.now), timeout);
        match &pod.state {
            AgentState::Reported(report) => Continue(report.clone()),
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

    fn await_ready(&mut self, node: &Seen<Node>, version: &Version) -> Flow<()> {
        if node.ready && node.runs(version) {
            return Continue(());
        }
        self.await_host(&format!("the node to be Ready at {version}"))
    }

    fn await_host<T>(&mut self, what: &str) -> Flow<T> {
        let timeout = self.update.spec.procedure.timeouts.step;
        let deadline = after(self.entered(), timeout);
        if self.now >= deadline {
            return self.fail(&Report::new(
                Outcome::Broken,
                format!("waited {} in vain for {what}", words::length(timeout)),
            ));
        }
        Break(Wait { message: format!("waiting for {what}"), effects: Vec::new(), wake_at: Some(deadline) })
    }

    fn give_up_over(&mut self, mut blockers: Vec<Blocker>) -> Flow<()> {
        if blockers.is_empty() {
            return Continue(());
        }
        let message = format!("cannot be drained: {}", words::first_of(&blockers));
        blockers.truncate(LISTED_BLOCKERS);
        self.status.blockers = blockers;
        self.end(NodePhase::Blocked, message)
    }

    fn fail<T>(&mut self, report: &Report) -> Flow<T> {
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

    fn end<T>(&mut self, phase: NodePhase, message: impl Into<String>) -> Flow<T> {
        self.enter(phase);
        wait(message)
    }

    fn enter(&mut self, phase: NodePhase) {
        self.status.phase = phase;
        self.status.agent_restarts = 0;
        self.status.history.push(PhaseEntry { phase, at: conditions::time(self.now) });
    }

    fn entered(&self) -> Timestamp {
        self.status.history.last().map_or(self.now, |entry| entry.at.0)
    }

    fn origin(&mut self) -> Flow<Version> {
        match self.status.from_version.clone() {
            Some(from) => Continue(from),
            None => self.end(NodePhase::Failed, "status.fromVersion was removed"),
        }
    }

    fn drains(&self) -> bool {
        let mode = self.update.spec.procedure.drain.mode;
        self.status.from_version.as_ref().is_none_or(|from| mode.drains(from, self.target))
    }

    fn drain_or_apply(&self) -> NodePhase {
        if self.drains() { NodePhase::Draining } else { NodePhase::Applying }
    }

    fn workloads(&self) -> Flow<&'a Workloads> {
        match &self.cluster.workloads {
            Ok(workloads) => Continue(workloads),
            Err(Unknown::NotYet) => wait("reading the cluster's pods"),
            Err(reason) => wait(format!("waiting: {reason}")),
        }
    }
}

fn after(start: Timestamp, timeout: GoDuration) -> Timestamp {
    start.checked_add(Duration::from(timeout)).unwrap_or(Timestamp::MAX)
}

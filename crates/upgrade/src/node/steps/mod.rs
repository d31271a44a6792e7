//! Runs a node's steps. `plan::steps` chooses them, and each either stops the runner or moves its cursor.
//!
//! ```text
//! Stage → Start → [BeforeDrain] → [ControlPlane] → [Drain] → [ControlPlaneAndKubelet or Apply] → [UpdateOs]
//!     → [Reboot] → Verify → [BeforeUncordon] → Gate → [Soak]
//!
//! After a failed gate or on request, a worker goes back:
//!     [AwaitRollback] → [BeforeDrain] → [Drain] → RollBack → VerifyRollback → [BeforeUncordon]
//! ```
//!
//! Just before each step that may stop its pods, the node is checked again, and takes whichever detour it needs:
//! another Drain, `AwaitVolumes` or `AwaitBudgets`. A Drain that finds a long job makes way for `AwaitJobs`.
//!
//! A host that restores itself goes straight to `VerifyRollback`. Any step may end the update.

mod agent;
mod control_plane;
mod detours;
mod draining;
mod gating;
mod going_back;
mod hooks;
mod host;
mod maintenance;
mod starting;

use std::ops::ControlFlow::{self, Break, Continue};

use jiff::Timestamp;
use kube::core::Duration as GoDuration;
use refit_api::{NodePhase, NodeStep, NodeUpdateStatus, Procedure, Proof, WaitStatus};
use refit_protocol::Version;
use refit_runtime::{Cached, Kind as _, Reconcile, Unknown, Wait};
pub use starting::STAGING;

use super::Effect;
use super::plan::{Snapshot, agents_of};
use crate::observe::{AgentState, ClusterState, Kind, Node, Owner, PodState, Workloads, Write, marks};
use crate::plan::goal::Goal;
use crate::plan::steps;
use crate::{CachedUpdate, time};

/// Where a reconcile stops: what the update does or waits for, or how it ended.
#[derive(Debug)]
pub struct Stop {
    pub message: String,
    pub effects: Vec<Effect>,
    pub wake_at: Option<Timestamp>,
    /// False if the effects go ahead of the status, on the strength of the slot alone.
    pub is_recorded: bool,
}

/// A step either breaks with a [`Stop`], or has moved the cursor and continues.
type Flow<T = ()> = ControlFlow<Stop, T>;

fn stop<T>(message: impl Into<String>) -> Flow<T> {
    act(Vec::new(), message)
}

fn stop_until<T>(deadline: Timestamp, message: impl Into<String>) -> Flow<T> {
    Break(Stop { message: message.into(), effects: Vec::new(), wake_at: Some(deadline), is_recorded: true })
}

fn act<T>(effects: Vec<Effect>, message: impl Into<String>) -> Flow<T> {
    Break(Stop { message: message.into(), effects, wake_at: None, is_recorded: true })
}

pub struct Runner<'a> {
    snapshot: &'a Snapshot<'a>,
    /// With any new slot taken.
    update: &'a CachedUpdate,
    cluster: &'a ClusterState,
    goal: Goal<'a>,
    procedure: &'a Procedure,
    now: Timestamp,
    last_error: Option<&'a str>,
    status: NodeUpdateStatus,
    /// The reads that must agree with the caches before a missed deadline is recorded.
    confirmations: Vec<Write>,
}

impl<'a> Runner<'a> {
    pub fn new(
        snapshot: &'a Snapshot<'a>,
        update: &'a CachedUpdate,
        cluster: &'a ClusterState,
        Reconcile { now, last_error }: Reconcile<'a>,
    ) -> Self {
        Self {
            snapshot,
            update,
            cluster,
            goal: Goal::of(update),
            procedure: &update.spec.procedure,
            now,
            last_error,
            status: update.status.clone().unwrap_or_default(),
            confirmations: Vec::new(),
        }
    }

    /// Goes as far as the snapshot allows.
    pub fn run(mut self) -> (NodeUpdateStatus, Vec<Write>, Stop) {
        loop {
            if let Break(stop) = self.step() {
                return (self.status, self.confirmations, stop);
            }
        }
    }

    fn step(&mut self) -> Flow {
        let phase = self.status.phase;
        let is_past_cancellation = self.status.is_past_cancellation();
        let turns_back = (phase.is_final() || phase.is_in_service()) && self.accept_rollback();
        if self.update.metadata.deletion_timestamp.is_some() && !is_past_cancellation {
            if self.update.has_applied() {
                return self.end(NodePhase::Cancelled, format!("cancelled; the node stays at {}", self.goal));
            }
            return self.end(NodePhase::Cancelled, "cancelled before the host was changed");
        }
        let Some(node) = self.cluster.node_of(self.update) else {
            if is_past_cancellation {
                return self.end(
                    NodePhase::Failed,
                    "the Node was deleted during its upgrade; find out why before going on",
                );
            }
            return self.end(NodePhase::Cancelled, "the Node is gone");
        };
        if turns_back {
            return self.begin_rollback(node);
        }
        let Some(step) = self.status.step() else {
            return match phase {
                NodePhase::Pending => self.begin(node),
                _ if phase.is_final() => stop(self.update.message()),
                _ => self.end(NodePhase::Failed, "status.steps or status.cursor was edited"),
            };
        };
        match step {
            NodeStep::Stage => self.stage(node),
            NodeStep::Start => self.start(node),
            NodeStep::BeforeDrain => self.before_drain(node),
            NodeStep::ControlPlane | NodeStep::ControlPlaneAndKubelet => self.upgrade_control_plane(node),
            NodeStep::AwaitJobs => self.await_jobs(node),
            NodeStep::Drain => self.drain(node),
            NodeStep::AwaitVolumes => self.await_volumes(node),
            NodeStep::AwaitBudgets => self.await_budgets(node),
            NodeStep::Apply => self.apply(node),
            NodeStep::UpdateOs => self.update_os(node),
            NodeStep::Reboot => self.reboot(node),
            NodeStep::Verify => self.verify(node),
            NodeStep::BeforeUncordon => self.before_uncordon(node),
            NodeStep::Gate => self.gate(node),
            NodeStep::Soak => self.soak(node),
            NodeStep::AwaitRollback => self.await_rollback(node),
            NodeStep::RollBack => self.roll_back(node),
            NodeStep::VerifyRollback => self.verify_rollback(node),
        }
    }

    /// Moves the cursor to the next step that has something to do, or ends the update after its last.
    fn advance(&mut self, node: &Node) -> Flow {
        self.go_on_from(self.status.cursor as usize + 1, node)
    }

    /// Gives the node a new way, of those of `way` that it needs.
    fn take_way(&mut self, way: &[NodeStep], node: &Node) -> Flow {
        self.status.steps = steps::choose(way, self.update, node, self.status.going_back);
        self.go_on_from(0, node)
    }

    fn go_on_from(&mut self, cursor: usize, node: &Node) -> Flow {
        match self.next_step(cursor, node) {
            Some(cursor) => {
                if let Some(detour) = self.detour_before(cursor)? {
                    return self.take_detour(detour, cursor);
                }
                self.status.enter(cursor, self.now);
                Continue(())
            }
            None if self.status.going_back => self.arrive_back(None),
            None => self.end(NodePhase::Succeeded, self.result()),
        }
    }

    fn next_step(&self, from: usize, node: &Node) -> Option<usize> {
        let is_needed = |&cursor: &usize| {
            steps::is_needed(self.status.steps[cursor].name, self.update, node, self.status.going_back)
        };
        (from..self.status.steps.len()).find(is_needed)
    }

    fn end<T>(&mut self, phase: NodePhase, message: impl Into<String>) -> Flow<T> {
        if self.status.is_stranded_by(phase) {
            self.keep_pods_away()?;
        }
        self.take_back_kubeadms_mark()?;
        self.status.end(phase, self.now);
        stop(message)
    }

    /// Nothing is stored but a new step, so the next reconcile comes to the same end. Only a Node that has long
    /// refused its cordon is left open.
    fn keep_pods_away(&mut self) -> Flow {
        let Some(node) = self.cluster.node_of(self.update).filter(|node| !node.cordoned) else {
            return Continue(());
        };
        let limit = self.deadline(
            self.deadline(self.step_started(), self.procedure.timeouts.step),
            self.procedure.drain.timeout,
        );
        if self.update.metadata.deletion_timestamp.is_some()
            || (self.last_error.is_some() && self.now >= limit)
        {
            return Continue(());
        }
        let effects = vec![marks::cordon(node, &self.update.id.uid).into()];
        Break(Stop { message: "cordoning it".into(), effects, wake_at: None, is_recorded: self.has_moved() })
    }

    /// For what keeps a node from starting, which its trigger reports.
    fn wait<T>(&mut self, wait: &Wait) -> Flow<T> {
        if wait.is_not_read() && self.status.phase == self.snapshot.update.phase() {
            self.status.wait = self.update.wait().cloned();
            return stop(self.update.message());
        }
        if self.status.step() == Some(NodeStep::Start) && !wait.is_not_read() {
            self.status.wait = Some(WaitStatus { blocked: wait.is_blocked(), message: wait.message.clone() });
        }
        wait.until.map_or_else(|| stop(&wait.message), |until| stop_until(until, &wait.message))
    }

    /// Whether this reconcile has begun a step.
    fn has_moved(&self) -> bool {
        self.status.steps_taken != self.update.status.as_ref().map_or(0, |status| status.steps_taken)
    }

    fn warn(&mut self, warning: String) {
        const MOST_WARNINGS: usize = 10;
        if self.status.warnings.len() < MOST_WARNINGS && !self.status.warnings.contains(&warning) {
            self.status.warnings.push(warning);
        }
    }

    fn step_started(&self) -> Timestamp {
        let step = self.status.steps.get(self.status.cursor as usize);
        step.and_then(|step| step.started_at.as_ref()).map_or(self.now, |time| time.0)
    }

    /// Time in which Refit had no fresh view does not count.
    fn deadline(&self, since: Timestamp, timeout: GoDuration) -> Timestamp {
        time::after_without(since, timeout, self.snapshot.outages)
    }

    /// If so, the step's proof is read afresh before any status follows from that.
    fn is_overdue(&mut self, deadline: Timestamp) -> bool {
        const MOST_PODS: usize = 5;
        if self.now < deadline {
            return false;
        }
        let uid = &self.update.id.uid;
        let node = self.cluster.node_of(self.update);
        self.confirmations.extend(node.map(|node| Kind::Node.confirm(&node.id)));
        match self.status.step().map(NodeStep::proof) {
            Some(Proof::AgentReport) => {
                let pods = agents_of(self.update, self.cluster);
                let running = pods.filter(|pod| matches!(pod.state, AgentState::Underway(_)));
                self.confirmations.extend(running.map(|pod| Kind::AgentPod.confirm(&pod.id)));
            }
            Some(Proof::Job) => {
                let jobs = self.cluster.hooks.iter().flat_map(|jobs| jobs.group(uid));
                self.confirmations
                    .extend(jobs.filter(|job| job.outcome.is_none()).map(|job| Kind::Job.confirm(&job.id)));
            }
            Some(Proof::Pods) => {
                let workloads = self.cluster.workloads.iter();
                let mut pods: Vec<&Cached<_>> =
                    workloads.flat_map(|it| it.pods.group(&self.update.spec.node_name)).collect();
                pods.retain(|pod| pod.state != PodState::Finished);
                pods.sort_by_key(|pod| (pod.state == PodState::Ready, pod.owner != Owner::Controller));
                self.confirmations.extend(pods.iter().take(MOST_PODS).map(|pod| Kind::Pod.confirm(&pod.id)));
            }
            Some(Proof::Slot | Proof::Node) | None => {}
        }
        true
    }

    fn origin(&mut self) -> Flow<Version> {
        match self.status.from_version.clone() {
            Some(from) => Continue(from),
            None => self.end(NodePhase::Failed, "status.fromVersion was removed"),
        }
    }

    fn workloads(&mut self) -> Flow<&'a Workloads> {
        self.known(&self.cluster.workloads)
    }

    /// Waits for a cache that cannot be read.
    fn known<T>(&mut self, cache: &'a Result<T, Unknown>) -> Flow<&'a T> {
        match cache {
            Ok(known) => Continue(known),
            Err(why) => self.wait(&why.into()),
        }
    }
}

//! The node procedure. Phases in brackets are passed only if they have something to do.
//!
//! ```text
//! Pending → Staging → Staged → [BeforeDrain] → [ControlPlane] → [Draining] → Applying → [Rebooting]
//!     → Verifying → [BeforeUncordon] → Gating → [Soaking] → Succeeded
//!
//! After a failed gate or on request, a worker goes back:
//!     [Unhealthy] → [BeforeDrain] → [Draining] → Reverting → Restoring → [BeforeUncordon] → Restored, RolledBack
//! ```
//!
//! A host that restores itself goes from Applying to Restoring. Any phase may end Blocked, Failed or Cancelled.

mod draining;
mod gating;
mod going_back;
mod hooks;
mod host;
mod starting;

use std::ops::ControlFlow::{self, Break, Continue};

use jiff::Timestamp;
use kube::core::Duration as GoDuration;
use refit_api::{NodePhase, NodeUpdateStatus, PhaseEntry, Procedure, conditions};
use refit_protocol::Version;
use refit_runtime::{Reconcile, Unknown};

pub use starting::why_not_begun;

use super::Effect;
use super::plan::Snapshot;
use crate::observe::{ClusterState, Workloads};

use crate::{CachedUpdate, time};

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

fn wait_until<T>(deadline: Timestamp, message: impl Into<String>) -> Flow<T> {
    Break(Wait { message: message.into(), effects: Vec::new(), wake_at: Some(deadline) })
}

fn act<T>(effects: Vec<Effect>, message: impl Into<String>) -> Flow<T> {
    Break(Wait { message: message.into(), effects, wake_at: None })
}

pub struct Phases<'a> {
    snapshot: &'a Snapshot<'a>,
    update: &'a CachedUpdate,
    cluster: &'a ClusterState,
    target: &'a Version,
    procedure: &'a Procedure,
    now: Timestamp,
    last_error: Option<&'a str>,
    status: NodeUpdateStatus,
}

impl<'a> Phases<'a> {
    pub fn new(
        snapshot: &'a Snapshot<'a>,
        cluster: &'a ClusterState,
        Reconcile { now, last_error }: Reconcile<'a>,
    ) -> Self {
        let update = snapshot.update;
        let status = update.status.clone().unwrap_or_default();
        Self {
            snapshot,
            update,
            cluster,
            target: &update.spec.version,
            procedure: &update.spec.procedure,
            now,
            last_error,
            status,
        }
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
        let (phase, committed) = (self.status.phase, self.status.is_past_cancellation());
        let turns_back = (phase.is_final() || phase.is_in_service()) && self.accept_rollback();
        if self.update.metadata.deletion_timestamp.is_some() && !committed {
            if self.update.has_applied() {
                return self
                    .end(NodePhase::Cancelled, format!("cancelled; the node stays at {}", self.target));
            }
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
        match phase {
            _ if turns_back => self.roll_back(node),
            NodePhase::Pending => self.begin(node),
            NodePhase::Staging => self.stage(),
            NodePhase::Staged => self.start(node),
            NodePhase::BeforeDrain => self.before_drain(node),
            NodePhase::ControlPlane => self.upgrade_control_plane(node),
            NodePhase::Draining => self.drain(node),
            NodePhase::Applying => self.apply(node),
            NodePhase::Rebooting => self.reboot(node),
            NodePhase::Verifying => self.verify(node),
            NodePhase::BeforeUncordon => self.before_uncordon(node),
            NodePhase::Gating => self.gate(node),
            NodePhase::Soaking => self.soak(node),
            NodePhase::Unhealthy => self.await_turn_back(node),
            NodePhase::Reverting => self.revert(),
            NodePhase::Restoring => self.await_restore(node),
            NodePhase::Succeeded
            | NodePhase::Restored
            | NodePhase::RolledBack
            | NodePhase::Blocked
            | NodePhase::Failed
            | NodePhase::Cancelled => wait(self.update.message()),
        }
    }

    fn end<T>(&mut self, phase: NodePhase, message: impl Into<String>) -> Flow<T> {
        self.enter(phase);
        wait(message)
    }

    fn enter(&mut self, phase: NodePhase) {
        self.status.phase = phase;
        self.status.agent_restarts = 0;
        self.status.failing_since = None;
        if phase.is_final() {
            self.status.baseline = None;
        }
        self.status.history.push(PhaseEntry { phase, at: conditions::time(self.now) });
    }

    fn entered(&self) -> Timestamp {
        self.status.history.last().map_or(self.now, |entry| entry.at.0)
    }

    /// Time in which no Refit was at work does not count.
    fn deadline(&self, since: Timestamp, timeout: GoDuration) -> Timestamp {
        time::after(since.max(self.snapshot.running_since), timeout)
    }

    fn origin(&mut self) -> Flow<Version> {
        match self.status.from_version.clone() {
            Some(from) => Continue(from),
            None => self.end(NodePhase::Failed, "status.fromVersion was removed"),
        }
    }

    fn workloads(&self) -> Flow<&'a Workloads> {
        self.known(&self.cluster.workloads, "pods")
    }

    /// Waits for an index that cannot be read.
    fn known<T>(&self, index: &'a Result<T, Unknown>, what: &str) -> Flow<&'a T> {
        match index {
            Ok(known) => Continue(known),
            // A restart alone is no cause to write.
            Err(Unknown::NotYet) if self.status.phase == self.update.phase() => wait(self.update.message()),
            Err(Unknown::NotYet) => wait(format!("reading the cluster's {what}")),
            Err(reason) => wait(format!("waiting: {reason}")),
        }
    }
}

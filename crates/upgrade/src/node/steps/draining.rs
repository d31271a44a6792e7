//! Emptying the node, on the way there or back.

use std::ops::ControlFlow::{Break, Continue};

use jiff::{SignedDuration, Timestamp};
use refit_api::{Blocker, BlockerReason, Gate, NodePhase, NodeStep};
use refit_runtime::Cached;

use super::{Flow, Runner, Stop, act};
use crate::node::{Effect, gates};
use crate::observe::evictions::Eviction;
use crate::observe::{Node, kind};
use crate::plan::drain::Drain;
use crate::words;

const LISTED_BLOCKERS: usize = 20;

/// Most drains are over sooner, and a status for each of their pods would double the writes.
const QUIET_FOR: SignedDuration = SignedDuration::from_secs(10);

impl Runner<'_> {
    pub(super) fn drain(&mut self, node: &Cached<Node>) -> Flow {
        let policy = if self.status.going_back { self.update.drain_back() } else { &self.procedure.drain };
        let drain = Drain::of(node.name(), self.workloads()?, policy, Some(self.step_started()));
        let gated = self.procedure.gates.has(Gate::Workloads) && !self.status.going_back;
        if gated && let Some(baseline) = &mut self.status.baseline {
            gates::note_evicted(baseline, &drain, self.cluster.replicas.as_ref().ok());
        }
        let quiet_until = self.step_started().checked_add(QUIET_FOR).unwrap_or(Timestamp::MAX);
        let quiet = self.now < quiet_until;
        let draining = "evicting its pods";
        let progress = drain.progress(self.snapshot.answers, self.now);
        // Noted with the cordon, which saves a write.
        self.status.drew_on_budget |= progress.uses_up_a_budget;
        if drain.pods_left() == 0 {
            self.cordon_empty(node, draining)?;
            return self.advance(node);
        }
        self.cordon(node, draining)?;
        self.give_up_if_hopeless(&drain)?;

        let deadline = self.deadline(self.step_started(), policy.timeout);
        if self.is_overdue(deadline) {
            self.give_up_over(progress.waiting.clone())?;
            // An eviction that gets no answer leaves only the reconcile's error behind.
            if let Some(error) = self.last_error {
                self.give_up_over(progress.evict.iter().map(|eviction| failed(eviction, error)).collect())?;
            }
        }
        // No watch tells of a refusal, so the answers are looked at as soon as they are in.
        let answered = (!progress.evict.is_empty()).then_some(self.now);
        Break(Stop {
            message: match progress.waiting.first() {
                Some(blocker) if !quiet => {
                    format!("{} to evict; {blocker}", words::count(drain.pods_left(), "pod"))
                }
                _ => draining.into(),
            },
            wake_at: [answered, progress.retry_at, quiet.then_some(quiet_until), Some(deadline)]
                .into_iter()
                .flatten()
                .min(),
            effects: Vec::from_iter(answered.map(|_| Effect::Evict(progress.evict))),
            is_recorded: true,
        })
    }

    /// Gives up before anything is touched, if the drain could never end. Says if an operator has a say in it.
    pub(super) fn foresee_drain(&mut self, node: &Cached<Node>) -> Flow<bool> {
        let drain = Drain::of(node.name(), self.workloads()?, &self.procedure.drain, None);
        self.give_up_if_hopeless(&drain)?;
        Continue(drain.is_operator_managed())
    }

    pub(super) fn cordon(&mut self, node: &Cached<Node>, doing: &str) -> Flow<()> {
        if node.cordoned {
            return Continue(());
        }
        // A Node that refuses the change must not keep its slot for good.
        let deadline = self.deadline(self.step_started(), self.procedure.drain.timeout);
        if let Some(error) = self.last_error
            && self.is_overdue(deadline)
        {
            return self.give_up(format!("cannot be drained: {error}"));
        }
        act(vec![kind::cordon(node, &self.update.id.uid).into()], doing)
    }

    /// A node with nothing to evict goes from its slot to its next step with one status.
    fn cordon_empty(&mut self, node: &Cached<Node>, doing: &str) -> Flow {
        let stored = self.snapshot.update;
        let is_first_step = stored.spec.hold && stored.step() == Some(NodeStep::Start);
        let is_recorded = !is_first_step || self.last_error.is_some();
        self.cordon(node, doing).map_break(|stop| Stop { is_recorded, ..stop })
    }

    fn give_up_if_hopeless(&mut self, drain: &Drain<'_>) -> Flow<()> {
        if drain.blockers(None).is_empty() {
            return Continue(());
        }
        let replicas = self.known(&self.cluster.replicas)?;
        self.give_up_over(drain.blockers(Some(replicas)))
    }

    fn give_up_over(&mut self, mut blockers: Vec<Blocker>) -> Flow<()> {
        if blockers.is_empty() {
            return Continue(());
        }
        let mut message = format!("cannot be drained: {}", words::first_of(&blockers));
        if self.status.drew_on_budget && blockers.iter().any(|it| it.reason == BlockerReason::BudgetExhausted)
        {
            message +=
                "; the drain itself used that up, so it is not retried by itself. Add capacity, then retry";
        }
        blockers.truncate(LISTED_BLOCKERS);
        self.status.blockers = blockers;
        self.give_up(message)
    }

    fn give_up(&mut self, message: String) -> Flow<()> {
        if self.status.going_back { self.stay(&message) } else { self.end(NodePhase::Blocked, message) }
    }
}

fn failed(eviction: &Eviction, error: &str) -> Blocker {
    Blocker {
        pod: eviction.pod.key.to_string(),
        reason: BlockerReason::EvictionRefused,
        budgets: Vec::new(),
        detail: Some(error.to_owned()),
    }
}

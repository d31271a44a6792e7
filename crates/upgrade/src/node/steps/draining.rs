//! Emptying the node, on the way there or back.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use refit_api::{Blocker, BlockerReason, DrainPolicy, Gate, HostState, NodePhase, NodeStep};
use refit_protocol::{Outcome, Report, Step};
use refit_runtime::Cached;

use super::{Flow, Runner, Stop, act, stop_until};
use crate::node::{Effect, gates};
use crate::observe::evictions::Eviction;
use crate::observe::{Node, marks};
use crate::plan::drain::{Coverage, Drain, Terms, Underway};
use crate::words;

const LISTED_BLOCKERS: usize = 20;

/// Most drains are over sooner, and a status for each of their pods would double the writes.
const QUIET_FOR: SignedDuration = SignedDuration::from_secs(10);

/// How long a workload's last replicas wait for a replacement, at most.
const LAST_REPLICAS_WAIT: Duration = Duration::from_mins(2);

const SECOND: SignedDuration = SignedDuration::from_secs(1);

const DRAINING: &str = "evicting its pods";

impl<'a> Runner<'a> {
    pub(super) fn drain(&mut self, node: &Cached<Node>) -> Flow {
        let next = self.with_own_drain(node, |runner, drain| {
            if runner.spares_jobs(node, drain) {
                return Continue(Some(NodeStep::AwaitJobs));
            }
            runner.await_other_tool(node)?;
            runner.await_next_second(drain)?;
            runner.evict(node, drain)?;
            Continue(None)
        })?;
        match next {
            Some(detour) => self.take_detour(detour, self.status.cursor as usize),
            None => self.advance(node),
        }
    }

    /// A worker that has failed a gate goes back at once.
    fn spares_jobs(&self, node: &Node, drain: &Drain<'_>) -> bool {
        !node.is_control_plane()
            && self.status.failure.is_none()
            && self.status.started(NodeStep::AwaitJobs).is_none()
            && drain.long_jobs(&self.long_jobs(), self.now).next().is_some()
    }

    /// It would uncordon the node when it has done.
    fn await_other_tool(&mut self, node: &Cached<Node>) -> Flow {
        let Some(tool) = self.cluster.other_tool_on(node, self.now) else { return Continue(()) };
        let (doing, deadline) = (tool.working_on("the node"), self.drain_deadline());
        if self.is_overdue(deadline) {
            return self.give_up(format!("cannot be drained: {doing}"));
        }
        self.wait(&tool.wait("the node", self.now))
    }

    /// Timestamps have whole seconds. A pod from the drain's first one would pass for an evicted one that came
    /// back, so the drain begins a second later.
    fn await_next_second(&mut self, drain: &Drain<'_>) -> Flow {
        let mut began = self.step_started();
        if !self.status.has_evicted
            && drain.came_back_at(began)
            && let Some(step) = self.status.steps.get_mut(self.status.cursor as usize)
        {
            began = began.checked_add(SECOND).unwrap_or(began);
            step.started_at = Some(refit_api::conditions::time(began));
        }
        let is_early = self.now < began && self.now.duration_until(began) <= SECOND;
        if is_early { stop_until(began, DRAINING.to_owned()) } else { Continue(()) }
    }

    /// Continues once the node is cordoned and empty.
    fn evict(&mut self, node: &Cached<Node>, drain: &Drain<'_>) -> Flow {
        if drain.pods_left() == 0 {
            return self.cordon_empty(node, DRAINING);
        }
        let gated = self.procedure.gates.has(Gate::Workloads) && !self.status.going_back;
        if gated && let Some(baseline) = &mut self.status.baseline {
            gates::note_evicted(baseline, drain, self.cluster.replicas.as_ref().ok());
        }
        self.give_up_if_hopeless(drain.blockers())?;
        let patience = LAST_REPLICAS_WAIT.min(Duration::from(self.drain_policy().timeout) / 2);
        let patient_until = self.deadline(self.step_started(), patience.into());
        let progress = drain.progress(self.snapshot.answers, self.now, patient_until);
        // Noted with the cordon, which saves a write.
        self.status.has_evicted |= !progress.evict.is_empty();
        self.status.drew_on_budget |= progress.uses_up_a_budget;
        self.cordon(node, DRAINING)?;

        let deadline = self.drain_deadline();
        if self.is_overdue(deadline) {
            self.give_up_over(progress.waiting.clone())?;
            // An eviction that gets no answer leaves only the reconcile's error behind.
            if let Some(error) = self.last_error {
                self.give_up_over(progress.evict.iter().map(|eviction| failed(eviction, error)).collect())?;
            }
            // Each look finds new pods, as when their maker heeds no cordon.
            if self.now >= self.deadline(deadline, self.drain_policy().timeout) {
                let cause = "new pods keep coming to the node";
                self.give_up_over(progress.evict.iter().map(|eviction| failed(eviction, cause)).collect())?;
            }
        }
        let quiet_until = self.step_started().checked_add(QUIET_FOR).unwrap_or(Timestamp::MAX);
        let quiet = self.now < quiet_until;
        // No watch tells of a refusal, so the answers are looked at as soon as they are in.
        let answered = (!progress.evict.is_empty()).then_some(self.now);
        Break(Stop {
            message: match progress.waiting.first() {
                Some(blocker) if !quiet => {
                    format!("{} to evict; {blocker}", words::count(drain.pods_left(), "pod"))
                }
                _ => DRAINING.into(),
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
        let Some(terms) = Terms::of(self.update, node, false) else { return Continue(false) };
        self.with_drain(node, terms, |runner, drain| {
            runner.give_up_if_hopeless(drain.blockers_beside(&runner.long_jobs(), runner.now))?;
            Continue(drain.operators_budget().is_some())
        })
    }

    pub(super) fn drain_policy(&self) -> &'a DrainPolicy {
        if self.status.going_back { self.update.drain_back() } else { &self.procedure.drain }
    }

    fn drain_deadline(&self) -> Timestamp {
        self.deadline(self.step_started(), self.drain_policy().timeout)
    }

    /// On the node's present way. Whether it evicts was settled as it began, since its version changes.
    pub(super) fn terms(&self, node: &Node) -> Option<Terms<'a>> {
        let terms = self.terms_if_drained(node);
        let evicts = self.status.started(NodeStep::Drain).is_some();
        (evicts || terms.reboots).then_some(Terms { evicts, ..terms })
    }

    fn terms_if_drained(&self, node: &Node) -> Terms<'a> {
        let terms =
            Terms::drained(self.drain_policy(), node).in_workload_cluster(self.update.cluster().is_some());
        Terms { reboots: self.will_reboot(), ..terms }
    }

    pub(super) fn will_reboot(&self) -> bool {
        let is_dropped = self.status.started(NodeStep::UpdateOs).is_some()
            && self.status.steps.iter().all(|it| it.name != NodeStep::Reboot);
        let node = self.cluster.node_of(self.update).filter(|_| !self.status.going_back && !is_dropped);
        node.is_some_and(|node| self.goal.work(self.procedure, node).may_reboot)
    }

    pub(super) fn with_own_drain<T>(
        &mut self,
        node: &Cached<Node>,
        look: impl FnOnce(&mut Self, &Drain<'_>) -> Flow<T>,
    ) -> Flow<T> {
        let terms = self.terms(node).unwrap_or_else(|| self.terms_if_drained(node));
        self.with_drain(node, terms, look)
    }

    /// Waits while the pods cannot be read.
    pub(super) fn with_drain<T>(
        &mut self,
        node: &Cached<Node>,
        terms: Terms<'_>,
        look: impl FnOnce(&mut Self, &Drain<'_>) -> Flow<T>,
    ) -> Flow<T> {
        let (snapshot, cluster) = (self.snapshot, self.cluster);
        let is_next = |other: &str| snapshot.drains(cluster, other);
        let since = self.status.started(NodeStep::Drain).unwrap_or(Timestamp::MAX);
        let underway = Underway { since, is_next: &is_next };
        match Drain::new(node, cluster, terms, Some(underway), &mut Coverage::default()) {
            Ok(drain) => look(self, &drain),
            Err(why) => self.wait(&why.into()),
        }
    }

    pub(super) fn cordon(&mut self, node: &Cached<Node>, doing: &str) -> Flow<()> {
        if node.cordoned {
            let mark = marks::protect(node, &self.update.id.uid, false).filter(|_| self.last_error.is_none());
            return mark.map_or(Continue(()), |mark| act(vec![mark.into()], doing));
        }
        // A Node that refuses the change must not keep its slot for good.
        let deadline = self.deadline(self.step_started(), self.procedure.drain.timeout);
        if let Some(error) = self.last_error
            && self.is_overdue(deadline)
        {
            return self.give_up(format!("cannot be drained: {error}"));
        }
        act(vec![marks::cordon(node, &self.update.id.uid).into()], doing)
    }

    /// A node with nothing to evict goes from its slot to its next step with one status.
    fn cordon_empty(&mut self, node: &Cached<Node>, doing: &str) -> Flow {
        let stored = self.snapshot.update;
        let is_first_step = stored.spec.hold && stored.step() == Some(NodeStep::Start);
        let is_recorded = !is_first_step || self.last_error.is_some();
        self.cordon(node, doing).map_break(|stop| Stop { is_recorded, ..stop })
    }

    pub(super) fn give_up_if_hopeless(&mut self, blockers: Vec<Blocker>) -> Flow {
        if blockers.iter().any(Blocker::is_by_count) {
            self.known(&self.cluster.replicas)?;
        }
        // An agent's pod may have begun unseen, and its host needs time to show that.
        let is_in_doubt = self.is_on_detour();
        let deadline = self.drain_deadline();
        match blockers.first() {
            Some(first) if is_in_doubt && !self.is_overdue(deadline) => {
                stop_until(deadline, format!("cannot be drained again: {first}"))
            }
            _ => self.give_up_over(blockers),
        }
    }

    pub(super) fn give_up_over(&mut self, mut blockers: Vec<Blocker>) -> Flow {
        if blockers.is_empty() {
            return Continue(());
        }
        let mut message = format!("cannot be drained: {}", words::first_of(&blockers));
        if self.status.drew_on_budget && blockers.iter().any(|it| it.reason == BlockerReason::BudgetExhausted)
        {
            message +=
                "; the drain itself used that up, so it is not retried by itself. Add capacity, then retry";
        } else if self.status.has_evicted && !self.status.going_back {
            message += "; it is not retried by itself, since that could evict the same pods again";
        }
        blockers.truncate(LISTED_BLOCKERS);
        self.status.blockers = blockers;
        self.give_up(message)
    }

    /// Whether the host counts as changing only because the drain is a detour from the step that was to change it.
    fn is_on_detour(&self) -> bool {
        self.status.host == HostState::Changing && self.status.started(NodeStep::ControlPlane).is_none()
    }

    pub(super) fn give_up<T>(&mut self, message: String) -> Flow<T> {
        let going_back = self.status.going_back;
        if self.is_on_detour() {
            let forward = if self.update.is_control_plane() { Step::ControlPlane } else { Step::Apply };
            if !self.shows_no_change(if going_back { Step::Restore } else { forward }) {
                return self.fail(&Report::new(Outcome::Broken, message));
            }
            self.status.host = if going_back { HostState::AtGoal } else { HostState::Untouched };
        }
        if going_back {
            self.stay(&message)
        } else if self.status.host == HostState::AtGoal {
            self.end_unrebooted(&message)
        } else {
            self.end(NodePhase::Blocked, message)
        }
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

//! What a node turns out to need before its pods may stop. Each such step is put in before the one that it holds up.

use std::ops::ControlFlow::Continue;

use jiff::Timestamp;
use refit_api::{LongJobs, NodeStep};
use refit_protocol::{Step, printable, shortened};
use refit_runtime::Cached;

use super::{Flow, Runner, stop_until};
use crate::observe::Node;
use crate::{time, words};

/// Only a node that someone keeps uncordoning comes to so many.
const MOST_STEPS: usize = 24;

impl Runner<'_> {
    /// Checks the node again, if the step at `cursor` may stop its pods.
    pub(super) fn detour_before(&mut self, cursor: usize) -> Flow<Option<NodeStep>> {
        let node = self.cluster.node_of(self.update).filter(|_| self.status.steps[cursor].name.stops_pods());
        let Some((node, terms)) = node.and_then(|node| Some((node, self.terms(node)?))) else {
            return Continue(None);
        };
        let earlier = self.status.steps[..cursor].iter().rev().map(|step| step.name);
        let has_waited =
            earlier.take_while(|&it| it != NodeStep::Drain).any(|it| it == NodeStep::AwaitVolumes);
        self.with_drain(node, terms, |runner, drain| {
            let is_shared = runner.cluster.other_tool_on(node, runner.now).is_some();
            Continue(if terms.evicts && (!node.cordoned || drain.pods_left() > 0 || is_shared) {
                Some(NodeStep::Drain)
            } else if terms.evicts && !has_waited && !drain.attached_volumes().is_empty() {
                Some(NodeStep::AwaitVolumes)
            } else if drain.reboot_delays().is_empty() {
                drain.reboot_overdrafts().into_iter().for_each(|warning| runner.warn(warning));
                None
            } else {
                Some(NodeStep::AwaitBudgets)
            })
        })
    }

    pub(super) fn take_detour(&mut self, detour: NodeStep, cursor: usize) -> Flow {
        if self.status.steps.len() >= MOST_STEPS {
            return self
                .give_up("cannot be drained: it is uncordoned, or gets new pods, again and again".into());
        }
        self.status.steps.insert(cursor, detour.into());
        self.status.enter(cursor, self.now);
        Continue(())
    }

    /// Takes a detour if the agent's pod has been so long in coming that the node is no longer as it was checked.
    pub(super) fn turns_aside(&mut self, step: Step) -> Flow<bool> {
        let has_begun =
            self.status.agent_restarts > 0 || self.agent_pod(step).is_some() || !self.shows_no_change(step);
        let cursor = self.status.cursor as usize;
        if self.has_moved() || has_begun {
            return Continue(false);
        }
        let Some(detour) = self.detour_before(cursor)? else { return Continue(false) };
        self.take_detour(detour, cursor)?;
        Continue(true)
    }

    /// The node is cordoned, so no new job comes, and its other pods keep running.
    pub(super) fn await_jobs(&mut self, node: &Cached<Node>) -> Flow {
        self.cordon(node, "waiting for its long jobs")?;
        let jobs = self.long_jobs();
        let deadline = time::after(self.step_started(), jobs.timeout);
        let now = self.now;
        let running = self.with_own_drain(node, |_, drain| {
            Continue(
                drain
                    .long_jobs(&jobs, now)
                    .map(|(pod, until)| (pod.id.key.to_string(), until))
                    .collect::<Vec<_>>(),
            )
        })?;
        if running.is_empty() || now >= deadline {
            return self.advance(node);
        }
        // No event tells that a pod's own time has run out.
        let wake_at = running.iter().map(|(_, until)| *until).fold(deadline, Timestamp::min);
        let noun = if running.len() == 1 { "job" } else { "jobs" };
        let names = words::some_of(running.iter().map(|(name, _)| name));
        stop_until(
            wake_at,
            format!("waiting until {} for the long {noun} {names} to finish", words::moment(deadline)),
        )
    }

    pub(super) fn long_jobs(&self) -> LongJobs {
        self.update.spec.long_jobs.clone().unwrap_or_default()
    }

    pub(super) fn await_volumes(&mut self, node: &Cached<Node>) -> Flow {
        let attached = self.with_own_drain(node, |_, drain| {
            let names = drain
                .attached_volumes()
                .into_iter()
                .map(|name| name.trim_start_matches("kubernetes.io/csi/"));
            Continue(words::some_of(names.map(|name| printable(&shortened(name, 100)))))
        })?;
        let timeout = self.drain_policy().volume_detach_timeout;
        let deadline = self.deadline(self.step_started(), timeout);
        if !attached.is_empty() {
            if !self.is_overdue(deadline) {
                return stop_until(deadline, format!("waiting for volumes to detach: {attached}"));
            }
            self.warn(format!(
                "went on after {} with volumes still attached: {attached}",
                words::length(timeout)
            ));
        }
        self.advance(node)
    }

    /// Until the budgets of the pods that stay can spare them for a reboot.
    pub(super) fn await_budgets(&mut self, node: &Cached<Node>) -> Flow {
        let delays = self.with_own_drain(node, |runner, drain| {
            runner.give_up_if_hopeless(drain.blockers())?;
            Continue(drain.reboot_delays())
        })?;
        let Some(first) = delays.first() else { return self.advance(node) };
        let message = format!("waiting to reboot: {first}");
        let deadline = self.deadline(self.step_started(), self.drain_policy().timeout);
        if self.is_overdue(deadline) {
            self.give_up_over(delays)?;
        }
        stop_until(deadline, message)
    }
}

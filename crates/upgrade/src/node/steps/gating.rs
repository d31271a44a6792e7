//! Proving that an upgraded node is healthy: first while it is cordoned, then in service.

use std::ops::ControlFlow::{Break, Continue};
use std::ops::Range;

use jiff::{SignedDuration, Timestamp};
use refit_api::{Gate, NodeStep, conditions};
use refit_protocol::Step;
use refit_runtime::{Cached, Wait};

use super::{Flow, Runner, Stop, act, stop_until};
use crate::delivery;
use crate::node::plan::agents_of;
use crate::node::{Effect, gates};
use crate::observe::{Node, marks};

use crate::{time, words};

const QUERY_EVERY: SignedDuration = SignedDuration::from_secs(10);

impl Runner<'_> {
    pub(super) fn verify(&mut self, node: &Cached<Node>) -> Flow {
        // A cache may have shown the mark too late for the step that set it.
        self.note_kubeadm_finished(node)?;
        self.await_ready(node, self.goal)?;
        if node.is_control_plane() {
            self.workloads()?;
            let unready = words::some_of(self.cluster.unready_components(node.name()).unwrap_or_default());
            if !unready.is_empty() {
                return self.await_host(&format!("{unready} to be Ready"));
            }
        }
        if let Some(unmet) = self.unmet_on_node(node)? {
            return self.await_gate(node, &unmet);
        }
        self.advance(node)
    }

    pub(super) fn gate(&mut self, node: &Cached<Node>) -> Flow {
        let is_last = self.next_step(self.status.cursor as usize + 1, node).is_none();
        // An update that can end at once uncordons as it ends, which saves a write.
        let ends_now = is_last
            && self.procedure.gates.queries.is_empty()
            && matches!(self.unmet_in_cluster(node), Continue(None));
        let is_marked = !ends_now && node.marked_by() == Some(&self.update.id.uid);
        let uncordon = act(vec![marks::release(node).into()], "checking its gates");
        // Once a gate is failing, the cordon is that of a node which cannot go back.
        if is_marked && self.status.failing_since.is_none() {
            return uncordon;
        }
        match self.unmet(node, "checking its gates")? {
            Some(unmet) => self.await_gate(node, &unmet),
            None if is_marked => uncordon,
            None => self.advance(node),
        }
    }

    pub(super) fn soak(&mut self, node: &Cached<Node>) -> Flow {
        let end = self.update.spec.soak.map_or(self.now, |soak| time::after(self.step_started(), soak));
        let soaking = format!("soaking until {}", words::moment(end));
        if let Some(unmet) = self.unmet(node, &soaking)? {
            return self.await_gate(node, &unmet);
        }
        self.status.failing_since = None;
        if self.now >= end {
            return self.advance(node);
        }
        stop_until(self.next_query().map_or(end, |next| next.min(end)), soaking)
    }

    /// A gate that cannot be asked would fail the first node, after its upgrade.
    pub(super) fn require_answers(&mut self) -> Flow<()> {
        self.require_prometheus()?;
        let reading = self.snapshot.reading;
        let is_fresh = reading.is_some_and(|it| (it.at..it.at + QUERY_EVERY).contains(&self.now));
        let wait = match reading.and_then(|it| it.unanswered.as_ref()) {
            None if is_fresh || self.procedure.gates.queries.is_empty() => return Continue(()),
            None => Wait::transient("asking Prometheus whether it answers the gates' queries"),
            Some(why) => Wait::blocked(format!("{why}; check --prometheus-url and the query")),
        };
        let mut flow = self.wait(&wait);
        if let Break(stop) = &mut flow {
            let (update_uid, queries) = (self.update.id.uid.clone(), gates::queries_of(self.update));
            stop.effects.extend((!is_fresh).then_some(Effect::Query { update_uid, queries }));
            stop.wake_at = if is_fresh { self.next_query() } else { Some(self.now) };
        }
        flow
    }

    fn require_prometheus(&mut self) -> Flow<()> {
        if self.procedure.gates.queries.is_empty() || self.snapshot.has_prometheus {
            return Continue(());
        }
        self.wait(&Wait::transient("waiting for a Refit that was given --prometheus-url"))
    }

    /// The first gate that does not pass. `doing` is what to say while Prometheus is being asked.
    fn unmet(&mut self, node: &Cached<Node>, doing: &str) -> Flow<Option<String>> {
        let unmet = self.unmet_in_cluster(node)?;
        if unmet.is_some() || self.procedure.gates.queries.is_empty() {
            return Continue(unmet);
        }
        self.require_prometheus()?;
        // After the clock was set back, the step seems to begin in the future.
        let started = self.step_started();
        let reading = self.snapshot.reading.filter(|reading| reading.at >= started || started > self.now);
        let last = reading.and_then(|reading| reading.unmet.clone());
        if reading.is_some_and(|reading| (reading.at..reading.at + QUERY_EVERY).contains(&self.now)) {
            return Continue(last);
        }
        let ask =
            Effect::Query { update_uid: self.update.id.uid.clone(), queries: gates::queries_of(self.update) };
        let message = last.map_or_else(|| doing.to_owned(), |unmet| waiting_for(&unmet));
        Break(Stop { message, effects: vec![ask], wake_at: Some(self.now), is_recorded: true })
    }

    fn unmet_in_cluster(&mut self, node: &Cached<Node>) -> Flow<Option<String>> {
        if !node.ready {
            return Continue(Some("the node is not Ready".into()));
        }
        let on_node = self.unmet_on_node(node)?;
        let has_evicted = self.status.baseline.as_ref().is_some_and(|baseline| !baseline.evicted.is_empty());
        let (None, true, Some(drain)) = (&on_node, has_evicted, self.time_of_drain()) else {
            return Continue(on_node);
        };
        let workloads = self.workloads()?;
        let replicas = self.known(&self.cluster.replicas)?;
        let evicted = self.status.baseline.as_ref().map_or(&[][..], |baseline| &baseline.evicted);
        Continue(gates::unrecovered(evicted, drain, workloads, replicas))
    }

    /// Wide enough to hold by the API server's clock too, which dates the pods. The agent's pod shows that
    /// clock at the drain's end.
    fn time_of_drain(&self) -> Option<Range<Timestamp>> {
        let (began, (step, ended)) = (self.status.started(NodeStep::Drain)?, self.status.after_drain()?);
        let step = match step {
            NodeStep::Apply => Step::Apply,
            NodeStep::UpdateOs => Step::UpdateOs,
            NodeStep::Reboot => Step::Reboot,
            _ => Step::ControlPlane,
        };
        let name = delivery::pod_name(&self.update.id.uid, &self.update.spec.node_name, step, 0);
        let there =
            agents_of(self.update, self.cluster).find(|pod| pod.name() == name).and_then(|pod| pod.created);
        let there = there.unwrap_or(ended);
        let began_there = there.checked_sub(began.duration_until(ended)).unwrap_or(began);
        Some(began.min(began_there)..ended.max(there))
    }

    fn unmet_on_node(&mut self, node: &Cached<Node>) -> Flow<Option<String>> {
        let Some(baseline) = &self.status.baseline else { return Continue(None) };
        let devices =
            gates::missing_resource(baseline, node).filter(|_| self.procedure.gates.has(Gate::Resources));
        if devices.is_some() || baseline.daemon_sets.is_empty() {
            return Continue(devices);
        }
        let workloads = self.workloads()?;
        Continue(
            self.status
                .baseline
                .as_ref()
                .and_then(|baseline| gates::unready_daemon(baseline, node, workloads)),
        )
    }

    fn await_gate(&mut self, node: &Cached<Node>, unmet: &str) -> Flow {
        let since = self.status.failing_since.get_or_insert_with(|| conditions::time(self.now)).0;
        let timeout = self.procedure.gates.timeout;
        let deadline = self.deadline(since, timeout);
        if self.is_overdue(deadline) {
            return self.fail_gate(node, &format!("a gate failed for {}: {unmet}", words::length(timeout)));
        }
        stop_until(self.next_query().map_or(deadline, |next| next.min(deadline)), waiting_for(unmet))
    }

    fn next_query(&self) -> Option<Timestamp> {
        self.snapshot.reading.map(|reading| reading.at + QUERY_EVERY).filter(|&next| next > self.now)
    }
}

fn waiting_for(unmet: &str) -> String {
    format!("waiting for a gate: {unmet}")
}

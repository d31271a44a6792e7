//! Proving that an upgraded node is healthy: first while it is cordoned, then in service.

use std::ops::ControlFlow::{Break, Continue};
use std::ops::Range;

use jiff::{SignedDuration, Timestamp};
use refit_api::{Gate, NodePhase, conditions};
use refit_protocol::Step;
use refit_runtime::Cached;

use super::{Flow, Phases, Wait, act, wait, wait_until};
use crate::delivery;
use crate::node::plan::agents_of;
use crate::node::{Effect, gates};
use crate::observe::Node;

use crate::{time, words};

const QUERY_EVERY: SignedDuration = SignedDuration::from_secs(10);

impl Phases<'_> {
    pub(super) fn verify(&mut self, node: &Cached<Node>) -> Flow {
        self.await_ready(node, self.target)?;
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
        let has_hook = self.procedure.hooks.before_uncordon.is_some();
        Continue(if has_hook { NodePhase::BeforeUncordon } else { NodePhase::Gating })
    }

    pub(super) fn gate(&mut self, node: &Cached<Node>) -> Flow {
        let soaks = self.update.spec.soak.is_some() && !node.is_control_plane();
        // An update that can end at once uncordons as it ends, which saves a write.
        let ends_now = !soaks
            && self.procedure.gates.queries.is_empty()
            && matches!(self.unmet_in_cluster(node), Continue(None));
        if !ends_now && node.cordoned_by.as_ref() == Some(&self.update.id.uid) {
            return act(vec![Effect::Uncordon { node: node.id.clone() }], "checking its gates");
        }
        match self.unmet(node, "checking its gates")? {
            Some(unmet) => self.await_gate(node, &unmet),
            None if soaks => Continue(NodePhase::Soaking),
            None => self.succeed(),
        }
    }

    pub(super) fn soak(&mut self, node: &Cached<Node>) -> Flow {
        let end = self.update.spec.soak.map_or(self.now, |soak| time::after(self.entered(), soak));
        let soaking = format!("soaking until {}", words::moment(end));
        if let Some(unmet) = self.unmet(node, &soaking)? {
            return self.await_gate(node, &unmet);
        }
        self.status.failing_since = None;
        if self.now >= end {
            return self.succeed();
        }
        wait_until(self.next_query().map_or(end, |next| next.min(end)), soaking)
    }

    pub(super) fn require_prometheus(&self) -> Flow<()> {
        if self.procedure.gates.queries.is_empty() || self.snapshot.has_prometheus {
            return Continue(());
        }
        wait("waiting for a Refit that was given --prometheus-url")
    }

    fn succeed(&mut self) -> Flow {
        self.end(NodePhase::Succeeded, format!("Ready at {}", self.target))
    }

    /// The first gate that does not pass. `doing` is what to say while Prometheus is being asked.
    fn unmet(&self, node: &Cached<Node>, doing: &str) -> Flow<Option<String>> {
        let unmet = self.unmet_in_cluster(node)?;
        if unmet.is_some() || self.procedure.gates.queries.is_empty() {
            return Continue(unmet);
        }
        self.require_prometheus()?;
        let reading = self.snapshot.reading.filter(|reading| reading.at >= self.entered());
        let last = reading.and_then(|reading| reading.unmet.clone());
        if reading.is_some_and(|reading| self.now < reading.at + QUERY_EVERY) {
            return Continue(last);
        }
        let ask =
            Effect::Query { update_uid: self.update.id.uid.clone(), queries: gates::queries_of(self.update) };
        let message = last.map_or_else(|| doing.to_owned(), |unmet| waiting_for(&unmet));
        Break(Wait { message, effects: vec![ask], wake_at: Some(self.now) })
    }

    fn unmet_in_cluster(&self, node: &Cached<Node>) -> Flow<Option<String>> {
        if !node.ready {
            return Continue(Some("the node is not Ready".into()));
        }
        let on_node = self.unmet_on_node(node)?;
        let evicted = self.status.baseline.as_ref().map_or(&[][..], |baseline| &baseline.evicted);
        let Some(drain) = self.time_of_drain().filter(|_| on_node.is_none() && !evicted.is_empty()) else {
            return Continue(on_node);
        };
        let (workloads, replicas) = (self.workloads()?, self.known(&self.cluster.replicas, "workloads")?);
        Continue(gates::unrecovered(evicted, drain, workloads, replicas))
    }

    /// Wide enough to hold by the API server's clock too, which dates the pods. The agent's pod shows that
    /// clock at the drain's end.
    fn time_of_drain(&self) -> Option<Range<Timestamp>> {
        let (began, ended) =
            (self.status.entered(NodePhase::Draining)?, self.status.entered(NodePhase::Applying)?);
        let name = delivery::pod_name(&self.update.id.uid, &self.update.spec.node_name, Step::Apply, 0);
        let there =
            agents_of(self.update, self.cluster).find(|pod| pod.name() == name).and_then(|pod| pod.created);
        let there = there.unwrap_or(ended);
        let began_there = there.checked_sub(began.duration_until(ended)).unwrap_or(began);
        Some(began.min(began_there)..ended.max(there))
    }

    fn unmet_on_node(&self, node: &Cached<Node>) -> Flow<Option<String>> {
        let Some(baseline) = &self.status.baseline else { return Continue(None) };
        let devices =
            gates::missing_resource(baseline, node).filter(|_| self.procedure.gates.has(Gate::Resources));
        if devices.is_some() || baseline.daemon_sets.is_empty() {
            return Continue(devices);
        }
        Continue(gates::unready_daemon(baseline, node, self.workloads()?))
    }

    fn await_gate(&mut self, node: &Cached<Node>, unmet: &str) -> Flow {
        let since = self.status.failing_since.get_or_insert_with(|| conditions::time(self.now)).0;
        let timeout = self.procedure.gates.timeout;
        let deadline = self.deadline(since, timeout);
        if self.now >= deadline {
            return self.fail_gate(node, &format!("a gate failed for {}: {unmet}", words::length(timeout)));
        }
        wait_until(self.next_query().map_or(deadline, |next| next.min(deadline)), waiting_for(unmet))
    }

    fn next_query(&self) -> Option<Timestamp> {
        self.snapshot.reading.map(|reading| reading.at + QUERY_EVERY).filter(|&next| next > self.now)
    }
}

fn waiting_for(unmet: &str) -> String {
    format!("waiting for a gate: {unmet}")
}

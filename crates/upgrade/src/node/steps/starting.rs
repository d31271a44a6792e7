//! Until a node has its slot.

use std::ops::ControlFlow::{Break, Continue};

use jiff::Timestamp;
use kube::ResourceExt;
use refit_api::{Finding, Gate, NodePhase, NodeRole, NodeStep, names};
use refit_protocol::removed_apis::{REMOVED_APIS_CHECK, RemovedApi};
use refit_protocol::{Outcome, Step, printable};
use refit_runtime::{Cached, Unknown, Wait};

use super::{Flow, Runner, stop};
use crate::node::gates;
use crate::node::plan::marked_node;
use crate::observe::management::ClusterLifecycle;
use crate::observe::{Node, marks};
use crate::plan::skew::{Skew, Violation};
use crate::plan::steps;
use crate::words;

pub const STAGING: &str = "checking the host and fetching the binaries";

impl Runner<'_> {
    pub(super) fn begin(&mut self, node: &Cached<Node>) -> Flow {
        let name = names::node_update(self.update.cluster(), node.name());
        if self.update.name() != name {
            return self
                .end(NodePhase::Failed, format!("this node's NodeUpdate must be named {name}, as its lock"));
        }
        self.check_pause()?;
        if node.is_control_plane() {
            self.status.role = NodeRole::ControlPlane;
        }
        if let Some(unfit) = &node.unfit
            && (!self.goal.is_met(node) || self.goal.maintains(self.procedure))
        {
            return self.end(NodePhase::Failed, unfit.to_string());
        }
        // A worker is staged ahead of the control planes that it will have to wait for.
        self.check_version(node)?;
        self.take_way(&[NodeStep::Stage, NodeStep::Start], node)
    }

    pub(super) fn stage(&mut self, node: &Node) -> Flow {
        let report = self.run_agent(Step::Stage, STAGING)?;
        if report.outcome != Outcome::Done {
            return self.fail(&report);
        }
        self.learn_due(report.due, node)?;
        // Admission's reason stands whatever the step.
        let wait = self.status.wait.take();
        self.advance(node)?;
        self.status.wait = wait;
        // The steps are chosen by the status as it is stored.
        if self.status.due.is_some() && !self.update.spec.hold {
            stop("its host is checked")
        } else {
            Continue(())
        }
    }

    pub(super) fn start(&mut self, node: &Cached<Node>) -> Flow {
        self.forget_past_reboot(node)?;
        if self.update.spec.hold {
            return stop(
                self.status.wait.as_ref().map_or("waiting for its turn".into(), |it| printable(&it.message)),
            );
        }
        self.status.wait = None;
        if let Break(mut stop) = self.check_start(node) {
            // An empty node is cordoned ahead of its status, and must not stay so while it cannot start.
            stop.effects
                .extend(marked_node(self.update, self.cluster).map(|node| marks::release(node).into()));
            return Break(stop);
        }
        let cursor = self.status.cursor as usize;
        self.status.steps.truncate(cursor + 1);
        let onwards = NodeStep::FORWARD.into_iter().skip_while(|&step| step != NodeStep::Start).skip(1);
        self.status.steps.extend(steps::choose(&onwards.collect::<Vec<_>>(), self.update, node, false));
        self.advance(node)
    }

    /// All that can be known before the node is touched.
    fn check_start(&mut self, node: &Cached<Node>) -> Flow {
        let start_by = self.update.annotations().get(names::START_BY).and_then(|time| time.parse().ok());
        if start_by.is_some_and(|time: Timestamp| self.now >= time) {
            return self.end(NodePhase::Cancelled, "its maintenance window closed before it could start");
        }
        self.check_pause()?;
        if let Some(violation) = self.check_version(node)? {
            return self.wait(&Wait::transient(format!("waiting: {violation}")));
        }
        if !node.ready {
            return self.wait(&Wait::transient("waiting for the node to be Ready"));
        }
        if let Some(tool) = self.cluster.other_tool_on(node, self.now) {
            return self.wait(&tool.wait("the node", self.now));
        }
        if node.is_control_plane() {
            self.status.role = NodeRole::ControlPlane;
            self.require_no_removed_apis()?;
        }
        self.require_answers()?;
        self.require_hooks()?;
        let workloads =
            if self.procedure.gates.has(Gate::DaemonSets) { Some(self.workloads()?) } else { None };
        let managed = self.foresee_drain(node)?;
        self.status.baseline = Some(gates::baseline(node, workloads, managed));
        // `upgrade apply` can be repeated, so it is the safe choice until some control plane has finished.
        if node.is_control_plane() && self.is_first_control_plane() {
            self.status.role = NodeRole::FirstControlPlane;
        }
        Continue(())
    }

    fn is_first_control_plane(&self) -> bool {
        !Node::control_planes(&self.cluster.nodes).any(|other| self.goal.is_met(other))
    }

    /// Once an API server has the new minor version, what that removes is gone for good. Later stages count
    /// now, since a restarted server forgets what it was asked.
    fn require_no_removed_apis(&mut self) -> Flow {
        const MOST_FINDINGS: usize = 20;
        let target = self.update.last_version();
        let is_due = self.cluster.server.minors_behind(target) > 0 && self.is_first_control_plane();
        // Findings stay: a server that has restarted, or another one, would have forgotten.
        if self.status.findings.is_empty() && is_due && !self.procedure.ignores(REMOVED_APIS_CHECK) {
            let apis = match &self.cluster.removed_apis {
                Ok(apis) => apis,
                Err(why @ Unknown::NotYet) => return self.wait(&why.into()),
                Err(why) => {
                    return self.wait(&Wait::transient(format!(
                        "waiting: cannot read from /metrics which removed APIs are in use: {why}; allow that, or \
                         add --ignore-preflight-errors {REMOVED_APIS_CHECK}"
                    )));
                }
            };
            let problems = apis.iter().filter(|api| api.is_gone_in(target)).map(RemovedApi::problem);
            let finding = |message| Finding { check: REMOVED_APIS_CHECK.into(), message };
            self.status.findings = problems.take(MOST_FINDINGS).map(finding).collect();
        }
        if self.status.findings.is_empty() {
            return Continue(());
        }
        self.wait(&Wait::blocked(words::first_of(&self.status.findings)))
    }

    fn check_pause(&mut self) -> Flow {
        if self.snapshot.lifecycle == ClusterLifecycle::Paused {
            return self.wait(&Wait::transient("waiting: its Cluster is paused"));
        }
        Continue(())
    }

    /// Ends the update if it is needless or impossible. Returns a violation that time may cure.
    fn check_version(&mut self, node: &Cached<Node>) -> Flow<Option<Violation>> {
        let from = match &node.version {
            Ok(version) => version,
            Err(error) => return self.end(NodePhase::Failed, format!("the kubelet's version {error}")),
        };
        self.status.from_version = Some(from.clone());
        if self.goal.is_met(node) && !self.goal.maintains(self.procedure) {
            return self.end(NodePhase::Succeeded, format!("already at {}", self.goal));
        }
        if let Err(why) = self.goal.check().and_then(|()| self.goal.check_node(self.procedure, node)) {
            return self.end(NodePhase::Failed, why.to_string());
        }
        match Skew::around(node, &self.cluster.server, &self.cluster.nodes).allows(node, from, self.goal) {
            Ok(()) => Continue(None),
            Err(violation @ Violation::AheadOfControlPlane { .. }) => Continue(Some(violation)),
            Err(violation) => self.end(NodePhase::Failed, violation.to_string()),
        }
    }
}

//! Until a node has its turn.

use std::ops::ControlFlow::Continue;

use jiff::Timestamp;
use kube::ResourceExt;
use refit_api::{Finding, Gate, NodePhase, NodeRole, NodeUpdate, names};
use refit_protocol::removed_apis::{REMOVED_APIS_CHECK, RemovedApi};
use refit_protocol::{Outcome, Step, printable};
use refit_runtime::{Cached, Unknown};

use super::{Flow, Phases, act, wait};
use crate::node::plan::remove_agents;
use crate::node::{Effect, gates};
use crate::observe::Node;
use crate::plan::drain;
use crate::plan::goal;
use crate::plan::skew::{Skew, Violation};
use crate::triggers::management::ClusterLifecycle;
use crate::words;

const AWAITS_TURN: &str = "waiting for its turn";

/// What an update lacks that has its place and has touched nothing, such as a hook's template.
pub fn why_not_begun(update: &NodeUpdate) -> Option<&str> {
    let waits = !update.spec.hold && update.phase() == NodePhase::Staged;
    // The message is an old one until the update has seen that it may start.
    Some(update.message()).filter(|message| waits && !message.starts_with(AWAITS_TURN))
}

impl Phases<'_> {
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
        if let Some(unfit) = node.unfit.as_ref().filter(|_| !node.runs(self.target)) {
            return self.end(NodePhase::Failed, unfit.to_string());
        }
        // A worker is staged ahead of the control planes that it will have to wait for.
        self.check_version(node)?;
        Continue(NodePhase::Staging)
    }

    pub(super) fn stage(&mut self) -> Flow {
        let report = self.run_agent(Step::Stage, "checking the host and fetching the binaries")?;
        match report.outcome {
            Outcome::Done => Continue(NodePhase::Staged),
            _ => self.fail(&report),
        }
    }

    pub(super) fn start(&mut self, node: &Cached<Node>) -> Flow {
        if self.update.spec.hold {
            let message = self.update.held_because().map_or_else(|| AWAITS_TURN.into(), printable);
            return act(remove_agents(self.update, self.cluster).collect(), message);
        }
        let start_by = self.update.annotations().get(names::START_BY).and_then(|time| time.parse().ok());
        if start_by.is_some_and(|time: Timestamp| self.now >= time) {
            return self.end(NodePhase::Cancelled, "its maintenance window closed before it could start");
        }
        self.check_pause()?;
        if let Some(violation) = self.check_version(node)? {
            return wait(format!("waiting: {violation}"));
        }
        if !node.ready {
            return wait("waiting for the node to be Ready");
        }
        if node.is_control_plane() {
            self.status.role = NodeRole::ControlPlane;
            self.require_no_removed_apis()?;
        }
        self.require_prometheus()?;
        self.require_hooks()?;
        let workloads =
            if self.procedure.gates.has(Gate::DaemonSets) { Some(self.workloads()?) } else { None };
        let managed = drain::is_needed(self.procedure, node, self.target) && self.foresee_drain(node)?;
        self.status.baseline = Some(gates::baseline(node, workloads, managed));
        if node.is_control_plane() {
            // Its static pods will have the target before kubeadm has stored the configuration or moved the add-ons.
            if node.has_kubelet(self.target) && !node.is_unfinished {
                let mark = Effect::MarkUnfinished { node: node.id.clone(), is_unfinished: true };
                return act(vec![mark], "waiting to mark its Node");
            }
            // `upgrade apply` can be repeated, so it is the safe choice until some control plane has finished.
            let first = self.is_first_control_plane();
            self.status.role = if first { NodeRole::FirstControlPlane } else { NodeRole::ControlPlane };
        }
        Continue(self.hook_or_go_down(node))
    }

    fn is_first_control_plane(&self) -> bool {
        !Node::control_planes(&self.cluster.nodes).any(|other| other.runs(self.target))
    }

    /// Once an API server has the new minor version, what that removes is gone for good.
    fn require_no_removed_apis(&mut self) -> Flow<()> {
        const MOST_FINDINGS: usize = 20;
        // A server that has restarted, or another one, would have forgotten.
        if !self.status.findings.is_empty() {
            return wait(words::first_of(&self.status.findings));
        }
        let is_minor = self.cluster.server.minors_behind(self.target) > 0;
        let is_first = self.is_first_control_plane();
        let problems = match &self.cluster.removed_apis {
            _ if !(is_minor && is_first) || self.procedure.ignores(REMOVED_APIS_CHECK) => Vec::new(),
            Ok(apis) => {
                apis.iter().filter(|api| api.is_gone_in(self.target)).map(RemovedApi::problem).collect()
            }
            Err(Unknown::NotYet) => return wait("waiting to read which removed APIs are in use"),
            Err(why) => {
                return wait(format!(
                    "waiting: cannot read from /metrics which removed APIs are in use: {why}; allow that, or \
                     add --ignore-preflight-errors {REMOVED_APIS_CHECK}"
                ));
            }
        };
        let finding = |message| Finding { check: REMOVED_APIS_CHECK.into(), message };
        self.status.findings = problems.into_iter().take(MOST_FINDINGS).map(finding).collect();
        if self.status.findings.is_empty() {
            Continue(())
        } else {
            wait(words::first_of(&self.status.findings))
        }
    }

    fn check_pause(&self) -> Flow<()> {
        if self.snapshot.lifecycle == ClusterLifecycle::Paused {
            wait("waiting: its Cluster is paused")
        } else {
            Continue(())
        }
    }

    /// Ends the update if it is needless or impossible. Returns a violation that time may cure.
    fn check_version(&mut self, node: &Cached<Node>) -> Flow<Option<Violation>> {
        let from = match &node.version {
            Ok(version) => version,
            Err(error) => return self.end(NodePhase::Failed, format!("the kubelet's version {error}")),
        };
        self.status.from_version = Some(from.clone());
        if node.runs(self.target) {
            return self.end(NodePhase::Succeeded, format!("already at {}", self.target));
        }
        let impossible = goal::check_version(self.target)
            .and_then(|()| goal::check_node(self.procedure, node, self.target));
        if let Err(why) = impossible {
            return self.end(NodePhase::Failed, why.to_string());
        }
        match Skew::around(node, &self.cluster.server, &self.cluster.nodes).allows(node, from, self.target) {
            Ok(()) => Continue(None),
            Err(violation @ Violation::AheadOfControlPlane { .. }) => Continue(Some(violation)),
            Err(violation) => self.end(NodePhase::Failed, violation.to_string()),
        }
    }
}

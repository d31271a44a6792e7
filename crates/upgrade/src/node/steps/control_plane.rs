//! The step that replaces a control plane's static pods, and the mark that outlasts it if it does not finish.

use std::ops::ControlFlow::{Break, Continue};

use refit_api::{HostState, NodeStep};
use refit_protocol::{Outcome, Scope, Step};
use refit_runtime::Cached;

use super::{Flow, Runner, Stop, act};
use crate::observe::{Node, NodeRules, marks};

impl Runner<'_> {
    pub(super) fn upgrade_control_plane(&mut self, node: &Cached<Node>) -> Flow {
        let doing = match self.goal.scope {
            Scope::Etcd => format!("going to {}", self.goal),
            Scope::VersionStays => "applying what has changed".into(),
            Scope::WithKubelet => format!("taking the control plane and the kubelet to {}", self.goal),
            Scope::BeforeKubelet | Scope::KubeletStays => {
                format!("taking the control plane to {}", self.goal)
            }
        };
        if self.turns_aside(Step::ControlPlane)? {
            return Continue(());
        }
        if self.runs_kubeadm()
            && self.agent_pod(Step::ControlPlane).is_none()
            && let Some(mark) = marks::begin_kubeadm(node, &self.update.id.uid, self.goal.kubernetes)
        {
            return act(vec![mark.into()], doing);
        }
        let report = self.run_agent(Step::ControlPlane, &doing)?;
        match report.outcome {
            Outcome::Done => {
                self.note_kubeadm_finished(node)?;
                if let Some(due) = self.status.due.as_mut().filter(|due| !due.certificates.is_empty()) {
                    due.certificates_expire_at = None;
                }
                if self.goal.scope == Scope::BeforeKubelet { self.advance(node) } else { self.arrive(node) }
            }
            Outcome::Restored => self.follow_restored_host(report, node),
            Outcome::Untouched => {
                self.status.host = HostState::Untouched;
                self.fail(&report)
            }
            Outcome::Broken => self.fail(&report),
        }
    }

    fn runs_kubeadm(&self) -> bool {
        !matches!(self.goal.scope, Scope::Etcd | Scope::VersionStays)
    }

    /// kubeadm's preflight runs a test Job, which tolerates only the control planes' taint.
    pub(super) fn has_room_for_kubeadms_job(&self) -> bool {
        let takes_job = |node: &Cached<Node>| {
            !node.is_down() && (node.is_control_plane() || NodeRules::default().allow(node))
        };
        self.cluster.nodes.iter().any(takes_job)
    }

    /// For after the host has reported that it is done.
    pub(super) fn note_kubeadm_finished(&mut self, node: &Cached<Node>) -> Flow {
        let steps = [NodeStep::ControlPlane, NodeStep::ControlPlaneAndKubelet];
        let has_run = self.runs_kubeadm() && steps.iter().any(|&it| self.status.started(it).is_some());
        if has_run && node.unfinished.is_some() {
            return act(vec![marks::end_kubeadm(node).into()], self.update.message());
        }
        Continue(())
    }

    /// Before an end at which the host is as this update found it. The next reconcile comes to the same end.
    pub(super) fn take_back_kubeadms_mark(&self) -> Flow {
        let is_own = |node: &&Cached<Node>| {
            node.unfinished.as_ref().is_some_and(|mark| mark.by.as_ref() == Some(&self.update.id.uid))
        };
        match self.cluster.node_of(self.update).filter(is_own) {
            Some(node) if matches!(self.status.host, HostState::Untouched | HostState::Restored) => {
                Break(Stop {
                    message: self.update.message().into(),
                    effects: vec![marks::end_kubeadm(node).into()],
                    wake_at: Some(self.now),
                    is_recorded: false,
                })
            }
            _ => Continue(()),
        }
    }
}

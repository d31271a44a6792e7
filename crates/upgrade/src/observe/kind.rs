//! The indexes that planners write to, and the mark of an unfinished kubeadm.

use std::fmt;

use refit_api::names;
use refit_runtime::{Cached, Key, Kind as _};
use serde_json::json;

use super::Node;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    // In the cluster of the nodes.
    Node,
    Pod,
    AgentPod,
    Job,
    // In the cluster that Refit runs in.
    Admission,
    NodeUpdate,
    ClusterUpgrade,
    Cluster,
    Machine,
    /// What a Machine's `infrastructureRef` names, of any provider's kind. It goes by its Machine's identity.
    InfrastructureMachine,
    MachineSet,
    MachineDeployment,
    MachineHealthCheck,
    KubeadmConfig,
    KubeadmControlPlane,
    MachineDeploymentUpgrade,
    ControlPlaneUpgrade,
    NodeUpgrade,
}

pub type Write = refit_runtime::Write<Kind>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Object {
    pub kind: Kind,
    pub key: Key,
}

impl refit_runtime::Kind for Kind {}

impl Kind {
    pub fn at(self, key: Key) -> Object {
        Object { kind: self, key }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key)
    }
}

pub fn mark_unfinished(node: &Cached<Node>, is_unfinished: bool) -> Write {
    let purpose = if is_unfinished { "mark kubeadm as unfinished on" } else { "mark kubeadm as finished on" };
    Kind::Node.annotate(
        &node.id,
        purpose,
        &json!({names::KUBEADM_UNFINISHED: is_unfinished.then_some("true")}),
    )
}

//! The indexes that planners write to.

use std::fmt;

use refit_runtime::Key;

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

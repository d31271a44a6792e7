//! What should be true of nodes, whichever trigger asks.

use refit_api::{NodeUpdate, Procedure};
use refit_protocol::Version;

use crate::observe::Node;

/// Each method takes it apart, so a new part must be answered in all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Goal<'a> {
    pub kubernetes: &'a Version,
}

/// A goal that no node could ever meet.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Impossible {
    #[error("{given} is a package's version; give the release of Kubernetes, {release}")]
    PackageVersion { given: String, release: String },
    #[error(
        "kubeadm's phase control-plane is skipped, so its API server would stay at {0}; take it out of \
         --kubeadm-skip-phases"
    )]
    ControlPlaneSkipped(String),
}

impl<'a> Goal<'a> {
    pub fn kubernetes(version: &'a Version) -> Self {
        Self { kubernetes: version }
    }

    pub fn of(update: &'a NodeUpdate) -> Self {
        Self::kubernetes(&update.spec.version)
    }

    /// What the update's node was before it.
    pub fn before(update: &'a NodeUpdate) -> Option<Self> {
        update.status.as_ref()?.from_version.as_ref().map(Self::kubernetes)
    }

    /// The one test of whether a node is done.
    pub fn is_met(self, node: &Node) -> bool {
        let Self { kubernetes } = self;
        node.has_kubelet(kubernetes) && node.lagging_components.is_none() && !node.is_unfinished
    }

    pub fn check(self) -> Result<(), Impossible> {
        let Self { kubernetes } = self;
        kubernetes.without_package_revision().map_or(Ok(()), |release| {
            Err(Impossible::PackageVersion { given: kubernetes.to_string(), release: release.to_string() })
        })
    }

    /// Only components that are behind their kubelet are known here. A host confirms the others after kubeadm.
    pub fn check_node(self, procedure: &Procedure, node: &Node) -> Result<(), Impossible> {
        let Self { kubernetes } = self;
        let is_skipped = procedure.kubeadm.skip_phases.iter().any(|phase| phase == "control-plane");
        match &node.lagging_components {
            Some(runs) if is_skipped && runs.is_older_than(kubernetes) => {
                Err(Impossible::ControlPlaneSkipped(runs.to_string()))
            }
            _ => Ok(()),
        }
    }
}

impl std::fmt::Display for Goal<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { kubernetes } = self;
        kubernetes.fmt(f)
    }
}

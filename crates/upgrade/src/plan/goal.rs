//! Requests that no node could ever meet, whichever trigger makes them.

use refit_api::Procedure;
use refit_protocol::Version;

use crate::observe::Node;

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

pub fn check_version(target: &Version) -> Result<(), Impossible> {
    target.without_package_revision().map_or(Ok(()), |release| {
        Err(Impossible::PackageVersion { given: target.to_string(), release: release.to_string() })
    })
}

/// Only components that are behind their kubelet are known here. A host confirms the others after kubeadm.
pub fn check_node(procedure: &Procedure, node: &Node, target: &Version) -> Result<(), Impossible> {
    let is_skipped = procedure.kubeadm.skip_phases.iter().any(|phase| phase == "control-plane");
    match &node.lagging_components {
        Some(runs) if is_skipped && runs.is_older_than(target) => {
            Err(Impossible::ControlPlaneSkipped(runs.to_string()))
        }
        _ => Ok(()),
    }
}

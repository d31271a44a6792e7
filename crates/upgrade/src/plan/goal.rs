//! What should be true of nodes, whichever trigger asks.

use refit_api::{Leg, NodeUpdate, Procedure};
use refit_protocol::{Scope, Version};

use crate::observe::Node;

/// Each method takes it apart, so a new part must be answered in all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Goal<'a> {
    pub kubernetes: &'a Version,
    /// The releases that a worker skips on its way there.
    pub via: &'a [Version],
    /// Which parts of a control plane it is about.
    pub scope: Scope,
    pub etcd_floor: Option<&'a Version>,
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
        Self { kubernetes: version, via: &[], scope: Scope::default(), etcd_floor: None }
    }

    pub fn on(version: &'a Version, leg: &'a Leg) -> Self {
        Self { kubernetes: version, via: &leg.via, scope: leg.scope, etcd_floor: leg.etcd_floor.as_ref() }
    }

    pub fn of(update: &'a NodeUpdate) -> Self {
        Self::on(&update.spec.version, &update.spec.route)
    }

    /// What the update's node was before it.
    pub fn before(update: &'a NodeUpdate) -> Option<Self> {
        update.status.as_ref()?.from_version.as_ref().map(Self::kubernetes)
    }

    /// The one test of whether a node is done.
    pub fn is_met(self, node: &Node) -> bool {
        let Self { kubernetes, via: _, scope, etcd_floor } = self;
        let has = |own: Option<&Version>, wanted| own.is_some_and(|own| !own.is_older_than(wanted));
        match scope {
            Scope::Etcd if node.is_control_plane() => {
                etcd_floor.is_none_or(|floor| has(node.etcd.as_deref(), floor))
            }
            Scope::KubeletStays if node.is_control_plane() => {
                has(node.level(), kubernetes) && node.unfinished.is_none()
            }
            _ => node.has_kubelet(kubernetes) && has(node.level(), kubernetes) && node.unfinished.is_none(),
        }
    }

    /// Only a control plane can do without a new kubelet.
    pub fn replaces_kubelet(self, node: &Node) -> bool {
        self.scope.replaces_kubelet() || !node.is_control_plane()
    }

    pub fn check(self) -> Result<(), Impossible> {
        let Self { kubernetes, via, scope: _, etcd_floor: _ } = self;
        via.iter().chain([kubernetes]).try_for_each(|given| match given.without_package_revision() {
            Some(release) => {
                Err(Impossible::PackageVersion { given: given.to_string(), release: release.to_string() })
            }
            None => Ok(()),
        })
    }

    /// Only components that show their version are known here. A host confirms the others after kubeadm.
    pub fn check_node(self, procedure: &Procedure, node: &Node) -> Result<(), Impossible> {
        let Self { kubernetes, via: _, scope: _, etcd_floor: _ } = self;
        let is_skipped = procedure.kubeadm.skip_phases.iter().any(|phase| phase == "control-plane");
        match node.components.as_ref().map(|it| &it.oldest) {
            Some(runs) if is_skipped && runs.is_older_than(kubernetes) => {
                Err(Impossible::ControlPlaneSkipped(runs.to_string()))
            }
            _ => Ok(()),
        }
    }
}

impl std::fmt::Display for Goal<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self { scope: Scope::Etcd, etcd_floor: Some(floor), .. } => write!(f, "etcd {floor} or later"),
            Self { kubernetes, .. } => kubernetes.fmt(f),
        }
    }
}

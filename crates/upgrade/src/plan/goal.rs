//! What should be true of nodes, whichever trigger asks.

use refit_api::{Leg, NodeUpdate, Procedure};
use refit_protocol::{Due, Scope, Version};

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
    /// Whether the node's route ends here, which is where it is maintained.
    pub is_last: bool,
    /// What its host has said that it needs, once it has.
    pub due: Option<&'a Due>,
}

/// What a goal comes to on one host. Until that has been asked, all that the procedure allows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "any may come with any other")]
pub struct Work {
    pub restarts_kubelet: bool,
    pub restarts_static_pods: bool,
    /// Only where the version stays.
    pub changes_runtime: bool,
    pub updates_os: bool,
    /// Also if only the OS updates can tell.
    pub may_reboot: bool,
}

impl Work {
    /// Whether it concerns the node's pods, and so the user's hooks.
    pub fn touches_pods(self) -> bool {
        self.restarts_kubelet || self.updates_os || self.may_reboot
    }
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
        Self {
            kubernetes: version,
            via: &[],
            scope: Scope::default(),
            etcd_floor: None,
            is_last: true,
            due: None,
        }
    }

    pub fn on(version: &'a Version, leg: &'a Leg, due: Option<&'a Due>) -> Self {
        let Leg { via, later, scope, etcd_floor } = leg;
        Self {
            kubernetes: version,
            via,
            scope: *scope,
            etcd_floor: etcd_floor.as_ref(),
            is_last: later.is_empty(),
            due,
        }
    }

    pub fn of(update: &'a NodeUpdate) -> Self {
        Self::on(&update.spec.version, &update.spec.route, update.due())
    }

    /// What the update's node was before it.
    pub fn before(update: &'a NodeUpdate) -> Option<Self> {
        update.status.as_ref()?.from_version.as_ref().map(Self::kubernetes)
    }

    /// The one test of whether a node has its version. Only its host knows what else is [due](Self::work).
    pub fn is_met(self, node: &Node) -> bool {
        let Self { kubernetes, scope, etcd_floor, .. } = self;
        let has = |own: Option<&Version>, wanted| own.is_some_and(|own| !own.is_older_than(wanted));
        match scope {
            Scope::VersionStays => true,
            Scope::Etcd if node.is_control_plane() => {
                etcd_floor.is_none_or(|floor| has(node.etcd.as_deref(), floor))
            }
            Scope::KubeletStays if node.is_control_plane() => {
                has(node.level(), kubernetes) && node.unfinished.is_none()
            }
            _ => node.has_kubelet(kubernetes) && has(node.level(), kubernetes) && node.unfinished.is_none(),
        }
    }

    pub fn replaces_kubelet(self, node: &Node) -> bool {
        self.scope != Scope::VersionStays && (self.scope.replaces_kubelet() || !node.is_control_plane())
    }

    /// Whether its host has to be asked what is due.
    pub fn maintains(self, procedure: &Procedure) -> bool {
        self.scope == Scope::VersionStays || (self.is_last && !procedure.maintenance.is_empty())
    }

    pub fn work(self, procedure: &Procedure, node: &Node) -> Work {
        let has_new_kubelet = self.replaces_kubelet(node);
        let upgrade = Work {
            restarts_kubelet: has_new_kubelet,
            restarts_static_pods: node.is_control_plane() && self.scope != Scope::VersionStays,
            may_reboot: has_new_kubelet && procedure.reboot,
            ..Work::default()
        };
        if !self.maintains(procedure) {
            return upgrade;
        }
        let (goals, stays) = (procedure.maintenance, self.scope == Scope::VersionStays);
        let is_due = |is_asked: bool, test: fn(&Due) -> bool| is_asked && self.due.is_none_or(test);
        let updates_os = is_due(goals.os_updates.is_some(), |due| due.os_updates > 0);
        let changes_runtime = is_due(stays && procedure.names_runtime(), |due| !due.runtime.is_empty());
        let has_static_pod_goals =
            node.is_control_plane() && (goals.sync_config || goals.renew_certificates.is_some());
        Work {
            restarts_kubelet: has_new_kubelet
                || changes_runtime
                || is_due(stays && goals.sync_config, Due::restarts_kubelet),
            restarts_static_pods: upgrade.restarts_static_pods
                || is_due(stays && has_static_pod_goals, Due::restarts_static_pods),
            changes_runtime,
            updates_os,
            may_reboot: upgrade.may_reboot
                || is_due(goals.reboot.is_some(), |due| due.reboot)
                || (updates_os && goals.reboot.is_some()),
        }
    }

    pub fn check(self) -> Result<(), Impossible> {
        let Self { kubernetes, via, .. } = self;
        via.iter().chain([kubernetes]).try_for_each(|given| match given.without_package_revision() {
            Some(release) => {
                Err(Impossible::PackageVersion { given: given.to_string(), release: release.to_string() })
            }
            None => Ok(()),
        })
    }

    /// Only components that show their version are known here. A host confirms the others after kubeadm.
    pub fn check_node(self, procedure: &Procedure, node: &Node) -> Result<(), Impossible> {
        let Self { kubernetes, .. } = self;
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

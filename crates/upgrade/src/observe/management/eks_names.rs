//! The names of EKS Anywhere's upgrades. All but those under `refit.dev` are EKS Anywhere's.

use crate::observe::Kind;

pub const GROUP: &str = "anywhere.eks.amazonaws.com";
pub const VERSION: &str = "v1alpha1";

pub const WORKERS_NEED_UPGRADE: &str = "machinedeployment.clusters.x-k8s.io/in-place-upgrade-needed";
pub const CONTROL_PLANE_NEEDS_UPGRADE: &str = "controlplane.clusters.x-k8s.io/in-place-upgrade-needed";

/// The ConfigMap that names an image of binaries for each version.
pub const IMAGES: &str = "in-place-upgrade";

pub const NODE_UPGRADE_FINALIZER: &str = "nodeupgrades.anywhere.eks.amazonaws.com/finalizer";

/// On a MachineDeployment: Refit set `spec.paused`, and clears it once that replaces no machine.
pub const UNPAUSE: &str = "refit.dev/unpause";

/// On a MachineHealthCheck: the groups for which Refit paused it, each as `KIND/NAME`.
pub const PAUSED_FOR: &str = "refit.dev/paused-for";

/// On a control-plane Machine: a digest of the spec that was last written back for it.
pub const RECORDED: &str = "refit.dev/control-plane-spec";

pub fn node_upgrade(machine: &str) -> String {
    format!("{machine}-node-upgrader")
}

/// The two halves of EKS Anywhere's trigger, which differ in little but names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Workers,
    ControlPlane,
}

impl Role {
    pub const ALL: [Self; 2] = [Self::Workers, Self::ControlPlane];

    fn pick<T>(self, workers: T, control_plane: T) -> T {
        if self == Self::Workers { workers } else { control_plane }
    }

    pub fn group_kind(self) -> Kind {
        self.pick(Kind::MachineDeployment, Kind::KubeadmControlPlane)
    }

    pub fn parent_kind(self) -> Kind {
        self.pick(Kind::MachineDeploymentUpgrade, Kind::ControlPlaneUpgrade)
    }

    pub fn annotation(self) -> &'static str {
        self.pick(WORKERS_NEED_UPGRADE, CONTROL_PLANE_NEEDS_UPGRADE)
    }

    pub fn machine_label(self) -> &'static str {
        use refit_cluster_api::names::{CONTROL_PLANE_NAME, DEPLOYMENT_NAME};
        self.pick(DEPLOYMENT_NAME, CONTROL_PLANE_NAME)
    }

    pub fn parent_name(self, group: &str) -> String {
        format!("{group}-{}-upgrade", self.pick("md", "cp"))
    }

    pub fn plural(self) -> &'static str {
        self.pick("machinedeploymentupgrades", "controlplaneupgrades")
    }

    pub fn finalizer(self) -> String {
        format!("{}.{GROUP}/finalizer", self.plural())
    }

    /// The parent's field that refers to the group.
    pub fn group_field(self) -> &'static str {
        self.pick("machineDeployment", "controlPlane")
    }

    pub fn data_field(self) -> &'static str {
        self.pick("machineSpecData", "controlPlaneSpecData")
    }

    /// An entry of [`PAUSED_FOR`].
    pub fn holder(self, group: &str) -> String {
        format!("{:?}/{group}", self.group_kind())
    }

    pub fn split_holder(holder: &str) -> Option<(Self, &str)> {
        Self::ALL.into_iter().find_map(|role| Some((role, holder.strip_prefix(&role.holder(""))?)))
    }
}

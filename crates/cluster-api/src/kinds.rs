//! The kinds, each in whichever version a cluster serves.

use kube::Client;
use refit_runtime::{Index, Scope, View};

const CORE: &str = "cluster.x-k8s.io";
const BOOTSTRAP: &str = "bootstrap.cluster.x-k8s.io";
const CONTROL_PLANE: &str = "controlplane.cluster.x-k8s.io";

pub const CLUSTER: Kind = Kind(CORE, "Cluster");
pub const MACHINE: Kind = Kind(CORE, "Machine");
pub const MACHINE_SET: Kind = Kind(CORE, "MachineSet");
pub const MACHINE_DEPLOYMENT: Kind = Kind(CORE, "MachineDeployment");
pub const MACHINE_HEALTH_CHECK: Kind = Kind(CORE, "MachineHealthCheck");
pub const MACHINE_DRAIN_RULE: Kind = Kind(CORE, "MachineDrainRule");
pub const MACHINE_POOL: Kind = Kind(CORE, "MachinePool");
pub const KUBEADM_CONFIG: Kind = Kind(BOOTSTRAP, "KubeadmConfig");
pub const KUBEADM_CONFIG_TEMPLATE: Kind = Kind(BOOTSTRAP, "KubeadmConfigTemplate");
pub const KUBEADM_CONTROL_PLANE: Kind = Kind(CONTROL_PLANE, "KubeadmControlPlane");

/// A group and a kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(&'static str, &'static str);

impl Kind {
    pub const fn name(self) -> &'static str {
        self.1
    }

    /// The view has to read both versions.
    pub fn index<T: View>(self, client: &Client, scope: Scope) -> Index<T> {
        let Self(group, kind) = self;
        let plural = format!("{}s", kind.to_lowercase());
        Index::discovering(client, group, kind, &plural, &["v1beta2", "v1beta1"], scope)
    }
}

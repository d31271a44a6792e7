//! Cluster API's labels and annotations.

pub const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
pub const DEPLOYMENT_NAME: &str = "cluster.x-k8s.io/deployment-name";
pub const CONTROL_PLANE_NAME: &str = "cluster.x-k8s.io/control-plane-name";

/// On any object, with any value: controllers leave it alone.
pub const PAUSED: &str = "cluster.x-k8s.io/paused";

/// On a Machine, with any value: no health check replaces it.
pub const SKIP_REMEDIATION: &str = "cluster.x-k8s.io/skip-remediation";

/// On any object that `clusterctl move` would take, with any value: the move waits.
pub const BLOCK_MOVE: &str = "clusterctl.cluster.x-k8s.io/block-move";

/// What Refit sets those two to. Cluster API heeds any value, so the value can say whose they are.
pub const SET_BY_REFIT: &str = "refit";

/// On an infrastructure machine: the template that it counts as made from.
pub const CLONED_FROM_NAME: &str = "cluster.x-k8s.io/cloned-from-name";

/// Equal on a MachineDeployment and its newest MachineSet.
pub const REVISION: &str = "machinedeployment.clusters.x-k8s.io/revision";

pub const UPDATE_IN_PROGRESS: &str = "in-place-updates.internal.cluster.x-k8s.io/update-in-progress";
pub const PENDING_HOOKS: &str = "runtime.cluster.x-k8s.io/pending-hooks";

/// Label on a pod: `skip` or `wait-completed`, which overrules every `MachineDrainRule`.
pub const DRAIN: &str = "cluster.x-k8s.io/drain";

//! The names that CAPZ and Cluster API have fixed, and the few that Refit adds.

pub const API_VERSION: &str = "infrastructure.cluster.x-k8s.io/v1beta1";
pub const POOL_KIND: &str = "AzureMachinePool";
pub const CHILD_KIND: &str = "AzureMachinePoolMachine";

pub const POOL_FINALIZER: &str = "machinepool.cluster.x-k8s.io";
pub const CHILD_FINALIZER: &str = "azuremachinepoolmachine.infrastructure.cluster.x-k8s.io";

pub const POOL_LABEL: &str = "azuremachinepool.infrastructure.cluster.x-k8s.io/machine-pool";
pub const MACHINE_POOL_LABEL: &str = "cluster.x-k8s.io/pool-name";
/// The value of every label and tag that names a cluster.
pub const OWNED: &str = "owned";

pub const DELETE_MACHINE: &str = "cluster.x-k8s.io/delete-machine";
/// Beside [`DELETE_MACHINE`]: it is a copy of the Machine's, and goes when that does.
pub const DELETE_MACHINE_COPIED: &str = "refit.dev/delete-machine-copied";
pub const APPLIED_TAGS: &str = "sigs.k8s.io/cluster-api-provider-azure-last-applied-tags-vmss";
pub const APPLIED_IDENTITIES: &str = "refit.dev/applied-identities";
/// The extensions and data disks that came from the spec, and so may be removed.
pub const APPLIED_PARTS: &str = "refit.dev/applied-parts";
/// Which VMs of a Uniform scale set share an older model, and which are being replaced to free one.
pub const MODELS: &str = "refit.dev/models";
/// The children whose Machines Refit has chosen to delete under the budget, each with the time.
pub const REMOVING: &str = "refit.dev/removing";
/// Where CAPZ kept [`CUSTOM_DATA_TAG`] before v1.22.
pub const CUSTOM_DATA_ANNOTATION: &str = "sigs.k8s.io/cluster-api-provider-azure-vmss-custom-data-hash";

pub const CUSTOM_DATA_TAG: &str = "capz-custom-data-hash";
pub const ROLE_TAG: &str = "sigs.k8s.io_cluster-api-provider-azure_role";
/// Followed by the cluster's name.
pub const OWNER_TAG: &str = "sigs.k8s.io_cluster-api-provider-azure_cluster_";
pub const CLOUD_PROVIDER_TAG: &str = "kubernetes.io_cluster_";

pub const LINUX_BOOTSTRAP_EXTENSION: &str = "CAPZ.Linux.Bootstrapping";
pub const WINDOWS_BOOTSTRAP_EXTENSION: &str = "CAPZ.Windows.Bootstrapping";
pub const PUBLIC_CLOUD: &str = "AzurePublicCloud";

pub const READY: &str = "Ready";
pub const BOOTSTRAP_SUCCEEDED: &str = "BootstrapSucceeded";
pub const NODE_HEALTHY: &str = "NodeHealthy";
pub const VM_RUNNING: &str = "VMRunning";
pub const SCALE_SET_RUNNING: &str = "ScaleSetRunning";
pub const MODEL_UPDATED: &str = "ScaleSetModelUpdated";
pub const DESIRED_REPLICAS: &str = "ScaleSetDesiredReplicas";
/// Refit's own condition. It is there only while something holds a pool back, and says what.
pub const RECONCILED: &str = "Reconciled";

pub const INVALID_CONFIGURATION: &str = "InvalidConfiguration";

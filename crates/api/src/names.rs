//! Labels, annotations and names that other programs may rely on.

use kube::ResourceExt;
use refit_protocol::Version;
use sha2::{Digest, Sha256};

/// The namespace in which Refit honours objects, unless told otherwise.
pub const DEFAULT_NAMESPACE: &str = "refit-system";

/// The Lease that the active operator holds.
pub const LEASE: &str = "refit";

/// On a ClusterUpgrade, `"true"`: started nodes finish and no other starts.
pub const PAUSED: &str = "refit.dev/paused";

/// On a ClusterUpgrade, `"true"`: like a pause, but drains are given up too.
pub const ABORTED: &str = "refit.dev/aborted";

/// On a ClusterUpgrade: a new value retries its failed and blocked nodes.
pub const RETRY: &str = "refit.dev/retry";

/// On a ClusterUpgrade: the version to take workers back from. A newer `spec.version` ends the rollback.
pub const ROLLBACK: &str = "refit.dev/rollback";

/// Beside [`ROLLBACK`], `"true"`: it does not wait for a maintenance window.
pub const ROLLBACK_NOW: &str = "refit.dev/rollback-now";

/// Beside [`ROLLBACK`], `"true"`: its drains evict pods that have no controller.
pub const ROLLBACK_FORCE: &str = "refit.dev/rollback-force";

/// Beside [`ROLLBACK`], `"true"`: its drains evict pods that use emptyDir volumes.
pub const ROLLBACK_DELETE_EMPTY_DIR_DATA: &str = "refit.dev/rollback-delete-emptydir-data";

/// All that asks for a rollback, or steers one.
pub const ROLLBACK_MARKS: [&str; 4] =
    [ROLLBACK, ROLLBACK_NOW, ROLLBACK_FORCE, ROLLBACK_DELETE_EMPTY_DIR_DATA];

/// The ClusterUpgrade that `refit upgrade` stores.
pub const COMMANDS_UPGRADE: &str = "cluster";
/// On a ClusterUpgrade: a new value begins a new run. `refit upgrade` sets it.
pub const RUN: &str = "refit.dev/run";
/// On a ClusterUpgrade: who ran the command that began its run.
pub const REQUESTED_BY: &str = "refit.dev/requested-by";
/// On a ClusterUpgrade: the `--to`, such as `latest`, that its version was resolved from.
pub const RESOLVED_FROM: &str = "refit.dev/resolved-from";
/// On a ClusterUpgrade or an UpgradePolicy: the run, or the version, whose canaries a person has accepted.
pub const PROMOTED: &str = "refit.dev/promoted";

/// On a NodeUpdate: when the maintenance window closes in which it was let go.
pub const START_BY: &str = "refit.dev/start-by";

/// On a Node: the UID of the NodeUpdate that cordoned it.
pub const CORDONED_BY: &str = "refit.dev/cordoned-by";

/// On a Node: the UID of the NodeUpdate that set [`SCALE_DOWN_DISABLED`].
pub const SCALE_DOWN_DISABLED_BY: &str = "refit.dev/scale-down-disabled-by";

/// The cluster autoscaler removes no Node that has this annotation, as `"true"`.
pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

/// On a Node: the UID of the NodeUpdate that set [`EXCLUDE_FROM_LOAD_BALANCERS`].
pub const EXCLUDED_BY: &str = "refit.dev/excluded-from-load-balancers-by";

/// Kubernetes' label for a Node that external load balancers must not send traffic to.
pub const EXCLUDE_FROM_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// On a control plane's Node: the version whose kubeadm has begun there, and has yet to finish.
pub const KUBEADM_UNFINISHED: &str = "refit.dev/kubeadm-unfinished";

/// On a Node: the UID of the NodeUpdate that set [`KUBEADM_UNFINISHED`].
pub const KUBEADM_UNFINISHED_BY: &str = "refit.dev/kubeadm-unfinished-by";

/// On a NodeUpdate, for as long as it has a cordon or a pod to remove.
pub const FINALIZER: &str = "refit.dev/release-node";

/// Label on a NodeUpdate: the trigger that made it.
pub const TRIGGER: &str = "refit.dev/trigger";

/// On another project's object, whose status is not Refit's to write: what is wrong and what to do.
pub const PROBLEM: &str = "refit.dev/problem";

/// Beside [`PROBLEM`], `"true"`: it will not pass unless someone acts.
pub const STALLED: &str = "refit.dev/stalled";
/// On an UpgradePolicy that holds the flags of one `refit upgrade`: the only version that it is for.
pub const COMMAND_FLAGS: &str = "refit.dev/command-flags";

/// Label on the agents' namespace, which must allow privileged pods.
pub const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";

/// Label on an agent pod or a hook's Job: the UID of its NodeUpdate.
pub const AGENT_FOR: &str = "refit.dev/node-update";

/// Label on a hook's pod: the UID of its NodeUpdate.
pub const HOOK_FOR: &str = "refit.dev/hook-for";

/// Label on an agent pod: the step that it runs.
pub const AGENT_STEP: &str = "refit.dev/step";

/// Label on a ConfigMap that holds a part of the agent: the process that made it.
pub const AGENT_PART: &str = "refit.dev/agent-part";

/// The name of a node's NodeUpdate. There is only one, so creating it locks the node.
///
/// `cluster` is `None` for the cluster that Refit runs in. Other clusters' names
/// end in a digest, since joining two names with a dash could collide.
pub fn node_update(cluster: Option<&str>, node: &str) -> String {
    let Some(cluster) = cluster else { return node.to_owned() };
    let readable = format!("{cluster}-{node}");
    let readable = readable[..readable.floor_char_boundary(200)].trim_end_matches(['-', '.']);
    format!("{readable}-{}", hex::encode(&Sha256::digest(format!("{cluster}/{node}"))[..4]))
}

/// The version that an annotation names.
pub(crate) fn version_in(object: &impl ResourceExt, annotation: &str) -> Option<Version> {
    object.annotations().get(annotation)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_node_of_each_cluster_has_a_name_of_its_own() {
        assert_eq!(node_update(None, "w1"), "w1");
        assert_ne!(node_update(Some("a-b"), "c"), node_update(Some("a"), "b-c"));
        assert!(node_update(Some("prod"), &"n.".repeat(126)).len() <= 253);
    }
}

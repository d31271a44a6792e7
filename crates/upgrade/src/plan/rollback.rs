//! Whether a node can return to what it ran before.

use refit_api::NodeUpdate;

use crate::observe::ClusterState;
use crate::plan::skew::KUBELET_LAG;

pub const CONTROL_PLANES_STAY: &str = "a control plane is never rolled back: once it has served at a new minor \
     version, etcd and the objects in it may have moved on; repair it forwards";

/// `None` if it can.
pub fn obstacle(update: &NodeUpdate, cluster: &ClusterState) -> Option<String> {
    let from = update.status.as_ref().and_then(|status| status.from_version.as_ref());
    let (Some(node), Some(from)) = (cluster.node_of(update), from.filter(|_| update.has_applied())) else {
        return Some("this update has not changed the node".into());
    };
    if node.is_control_plane() {
        Some(CONTROL_PLANES_STAY.into())
    } else if !node.runs(&update.spec.version) {
        Some(format!("the node does not run {}", update.spec.version))
    } else if from.minors_behind(&cluster.server) > KUBELET_LAG {
        Some(format!("a kubelet at {from} is too old for the API server at {}", cluster.server))
    } else {
        None
    }
}

//! AzureASOManagedCluster: what the control plane stands on, and where it can be reached.

use refit_cluster_api::Cluster;
use refit_runtime::{Cached, Wait};
use serde_json::json;

use super::snapshot::{beside, find};
use super::{Draft, claim, resources};
use crate::aso::kinds::Role;

/// Returns whether it is ready.
pub fn run(draft: &mut Draft<'_>, cluster: &Cached<Cluster>) -> Result<bool, Wait> {
    let control_plane = beside(cluster, claim(draft, cluster, Role::ControlPlane)?);
    let Draft { snapshot, object, .. } = *draft;
    if !resources::reconcile(draft, object.manifests.as_ref().map_err(Wait::blocked)?)? {
        return Ok(false);
    }
    let control_plane = find(snapshot.managed(Role::ControlPlane), &control_plane)?;
    let Some(endpoint) = control_plane.and_then(|it| it.status.control_plane_endpoint.as_ref()) else {
        return Ok(false);
    };
    if object.endpoint.as_ref() != Some(endpoint) {
        draft.set_spec(
            "controlPlaneEndpoint",
            json!(endpoint),
            &format!("record the endpoint {}", endpoint.host),
        );
    }
    Ok(true)
}

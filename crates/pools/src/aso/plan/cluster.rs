//! AzureASOManagedCluster: what the control plane stands on, and where it can be reached.

use refit_runtime::Cached;
use serde_json::json;

use super::snapshot::{beside, find};
use super::{Draft, Halt, claim, resources};
use crate::aso::kinds::Role;
use crate::cluster::Cluster;

/// Returns whether it is ready.
pub fn run(draft: &mut Draft<'_>, cluster: &Cached<Cluster>) -> Result<bool, Halt> {
    let control_plane = beside(cluster, claim(draft, cluster, Role::ControlPlane)?);
    let Draft { snapshot, object, .. } = *draft;
    if !resources::reconcile(draft, object.manifests.as_ref().map_err(Clone::clone)?)? {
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
            format!("record the endpoint {}", endpoint.host),
        );
    }
    Ok(true)
}

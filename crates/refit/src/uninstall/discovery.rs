//! Finding kinds that a cluster may not serve.

use anyhow::Result;
use kube::api::ApiResource;
use kube::error::DiscoveryError;

use crate::connection::Connection;

/// `None` if the cluster does not serve the kind.
pub async fn served(connection: &Connection, group: &str, kind: &str) -> Result<Option<ApiResource>> {
    match kube::discovery::group(&connection.client, group).await {
        Ok(group) => {
            let mut resources = group.resources_by_stability().into_iter().map(|(resource, _)| resource);
            Ok(resources.find(|resource| resource.kind == kind))
        }
        Err(kube::Error::Discovery(DiscoveryError::MissingApiGroup(_))) => Ok(None),
        Err(error) => Err(connection.failure(&format!("look for the kind {kind}"), &error)),
    }
}

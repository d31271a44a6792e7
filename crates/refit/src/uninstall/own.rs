//! Refit's own Leases, `ConfigMap`s and CRDs.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{DeleteParams, ListParams};
use kube::runtime::wait::delete::delete_and_finalize;
use kube::{Api, CustomResourceExt, ResourceExt};

use super::say;
use crate::connection::{Connection, delete};
use crate::leases::LeaseScope;

const CRD_TIMEOUT: Duration = Duration::from_mins(2);

/// The CRDs take all their objects with them.
pub async fn remove(connection: &Connection) -> Result<()> {
    let Connection { client, namespace, .. } = connection;
    let api = Api::<Lease>::namespaced(client.clone(), namespace);
    let failed = |error| connection.failure("delete Refit's Leases", &error);
    let leases = api.list(&ListParams::default()).await.map_err(failed)?;
    for lease in leases.iter().filter(|lease| LeaseScope::of(lease).is_some()) {
        delete(&api, &lease.name_any()).await.map_err(failed)?;
    }

    let removed = remove_agent_parts(client, namespace).await;
    removed.map_err(|error| connection.failure("delete the agent's ConfigMaps", &error))?;

    let api = Api::<CustomResourceDefinition>::all(client.clone());
    for name in refit_api::crds().iter().map(ResourceExt::name_any) {
        let found = api.get_metadata_opt(&name).await;
        if found.map_err(|error| connection.failure(&format!("read the CRD {name}"), &error))?.is_none() {
            continue;
        }
        let params = DeleteParams::default();
        tokio::time::timeout(CRD_TIMEOUT, delete_and_finalize(api.clone(), &name, &params))
            .await
            .with_context(|| {
                format!("a finalizer holds the CRD {name}; see `kubectl get {name} -A -o yaml`")
            })?
            .with_context(|| format!("cannot delete the CRD {name}"))?;
        say(&format!("Deleted the CRD {name}"));
    }
    Ok(())
}

/// Those that commands have brought the agent in.
pub async fn remove_agent_parts(client: &kube::Client, namespace: &str) -> kube::Result<()> {
    let parts = ListParams::default().labels(refit_api::names::AGENT_PART);
    let maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    maps.delete_collection(&DeleteParams::default(), &parts).await.map(drop)
}

/// Whether a cluster has Refit's CRDs.
pub async fn has_refit(client: &kube::Client) -> kube::Result<bool> {
    let crds = Api::<CustomResourceDefinition>::all(client.clone());
    Ok(crds.get_metadata_opt(refit_api::NodeUpdate::crd_name()).await?.is_some())
}

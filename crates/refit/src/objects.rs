//! Lists Refit's own objects.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, CustomResourceExt};
use refit_api::{ClusterUpgrade, NodeUpdate, RunRecord, UpgradePolicy};
use refit_runtime::{Full, Index, Scope, Table};
use serde::de::DeserializeOwned;

use crate::connection::Connection;
use crate::show;

/// One of Refit's own kinds.
pub trait OwnKind:
    kube::Resource<DynamicType = ()>
    + CustomResourceExt
    + Clone
    + DeserializeOwned
    + PartialEq
    + Send
    + Sync
    + 'static
{
}

impl OwnKind for ClusterUpgrade {}
impl OwnKind for NodeUpdate {}
impl OwnKind for RunRecord {}
impl OwnKind for UpgradePolicy {}

/// Empty if the CRD is not installed.
pub async fn table_of<K: OwnKind>(connection: &Connection, scope: Scope) -> Result<Table<Full<K>>> {
    let listed = Index::of::<K>(&connection.client, scope).list_if_served().await;
    listed.map_err(|error| connection.failure(&format!("list {}", K::plural(&())), &error))
}

/// For a decision that deletes. An API server also answers 404 for a CRD that it has yet to load.
pub async fn certain_table<K: OwnKind>(connection: &Connection, scope: Scope) -> Result<Table<Full<K>>> {
    const RETRIES: u32 = 20;
    let index = Index::of::<K>(&connection.client, scope);
    let mut retries = 0;
    loop {
        match index.list().await {
            Err(kube::Error::Api(status)) if status.code == 404 && retries < RETRIES => retries += 1,
            listed => {
                return listed
                    .map_err(|error| connection.failure(&format!("list {}", K::plural(&())), &error));
            }
        }
        if !has_crd::<K>(connection).await? {
            return Ok(Table::default());
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

pub async fn has_crd<K: OwnKind>(connection: &Connection) -> Result<bool> {
    let crds = Api::<CustomResourceDefinition>::all(connection.client.clone());
    let found = crds.get_metadata_opt(K::crd_name()).await;
    Ok(found.map_err(|error| connection.failure("read Refit's CRDs", &error))?.is_some())
}

/// The readable objects in Refit's own namespace.
pub async fn list<K: OwnKind>(connection: &Connection) -> Result<Vec<K>> {
    list_in(connection, Scope::namespace(&connection.namespace)).await
}

pub async fn list_in<K: OwnKind>(connection: &Connection, scope: Scope) -> Result<Vec<K>> {
    let table = table_of::<K>(connection, scope).await?;
    for (key, reason) in table.unreadable() {
        show::warning(&format!(
            "{} {key} cannot be read, and may be from a newer Refit: {reason}",
            K::kind(&())
        ));
    }
    Ok(table.iter().map(|cached| cached.view.0.clone()).collect())
}

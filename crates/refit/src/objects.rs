//! Lists Refit's own objects.

use anyhow::Result;
use refit_api::{ClusterUpgrade, NodeUpdate, UpgradePolicy};
use refit_runtime::{Full, Index, Scope, Table};
use serde::de::DeserializeOwned;

use crate::connection::Connection;
use crate::show;

/// One of Refit's own kinds.
pub trait OwnKind:
    kube::Resource<DynamicType = ()> + Clone + DeserializeOwned + PartialEq + Send + Sync + 'static
{
}

impl OwnKind for ClusterUpgrade {}
impl OwnKind for NodeUpdate {}
impl OwnKind for UpgradePolicy {}

/// Empty if the CRD is not installed.
pub async fn table_of<K: OwnKind>(connection: &Connection, scope: Scope) -> Result<Table<Full<K>>> {
    let listed = Index::of::<K>(&connection.client, scope).list_if_served().await;
    listed.map_err(|error| connection.failure(&format!("list {}", K::plural(&())), &error))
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

//! Takes Refit's hooks away from Cluster API.

use anyhow::Result;
use kube::api::{DynamicObject, ListParams};
use kube::{Api, ResourceExt};

use super::discovery::served;
use super::say;
use crate::connection::{Connection, delete};
use crate::extension::leads_to_refit;

async fn extension_configs(connection: &Connection) -> Result<Option<Api<DynamicObject>>> {
    let resource = served(connection, "runtime.cluster.x-k8s.io", "ExtensionConfig").await?;
    Ok(resource.map(|resource| Api::all_with(connection.client.clone(), &resource)))
}

/// The name of each `ExtensionConfig` that leads to Refit.
pub async fn find(connection: &Connection) -> Result<Vec<String>> {
    let Some(api) = extension_configs(connection).await? else { return Ok(Vec::new()) };
    let all = api.list(&ListParams::default()).await;
    let all = all.map_err(|error| connection.failure("list extensionconfigs", &error))?;
    let is_refits =
        |it: &&DynamicObject| leads_to_refit(&it.name_any(), &it.data["spec"], &connection.namespace);
    Ok(all.iter().filter(is_refits).map(ResourceExt::name_any).collect())
}

pub async fn unregister(connection: &Connection, extensions: &[String]) -> Result<()> {
    let Some(api) = extension_configs(connection).await? else { return Ok(()) };
    for name in extensions {
        let deleted = delete(&api, name).await;
        deleted.map_err(|error| connection.failure(&format!("delete the ExtensionConfig {name}"), &error))?;
        say(&format!("Deleted the ExtensionConfig {name}"));
    }
    Ok(())
}

use std::process::ExitCode;

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1;
use kube::ResourceExt;
use refit_api::{ClusterUpgrade, NodeUpdate};
use refit_runtime::{Index, Scope};
use refit_upgrade::cluster::Node;
use serde_json::json;

use super::list;
use crate::args::{Global, Which};
use crate::connection::Connection;
use crate::driver::lease_holder;
use crate::show;

pub async fn status(global: &Global, which: &Which) -> Result<ExitCode> {
    let connection = Connection::open(global).await?;
    let mut upgrades = list::<ClusterUpgrade>(&connection).await?;
    let mut updates = list::<NodeUpdate>(&connection).await?;
    if let Some(name) = &which.name {
        upgrades.retain(|upgrade| upgrade.name_any() == *name);
        let Some(upgrade) = upgrades.first() else {
            bail!("the namespace {} has no ClusterUpgrade {name:?}", connection.namespace);
        };
        updates.retain(|update| upgrade.owns(update));
    }
    let holder = lease_holder(&connection).await?;
    if let Some(format) = global.output {
        show::data(
            format,
            &json!({"leaseHolder": holder, "clusterUpgrades": upgrades, "nodeUpdates": updates}),
        )?;
    } else {
        let nodes = Index::<Node>::of::<v1::Node>(&connection.client, Scope::default()).list().await;
        let nodes = nodes.map_err(|error| connection.failure("list nodes", &error))?;
        show::status(&connection.cluster, &nodes, &upgrades, &updates, holder.is_some());
    }
    Ok(ExitCode::SUCCESS)
}

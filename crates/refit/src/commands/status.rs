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
use crate::{families, show};

pub async fn status(global: &Global, which: &Which) -> Result<ExitCode> {
    let connection = Connection::open(global).await?;
    let mut upgrades = list::<ClusterUpgrade>(&connection).await?;
    let mut updates = list::<NodeUpdate>(&connection).await?;
    updates.retain(|update| update.cluster().is_none());
    if let Some(name) = &which.name {
        upgrades.retain(|upgrade| upgrade.name_any() == *name);
        let Some(upgrade) = upgrades.first() else {
            bail!("the namespace {} has no ClusterUpgrade {name:?}", connection.namespace);
        };
        updates.retain(|update| upgrade.owns(update));
    }
    let holder = lease_holder(&connection).await?;
    let sections =
        if which.name.is_none() { Box::pin(families::sections(&connection)).await } else { Vec::new() };
    let warn = |error: anyhow::Error| show::warning(&format!("{error:#}"));
    let sections = sections.into_iter().filter_map(|section| section.map_err(warn).ok());
    if let Some(format) = global.output {
        let mut all = json!({"leaseHolder": holder, "clusterUpgrades": upgrades, "nodeUpdates": updates});
        sections.for_each(|section| all[section.key] = section.data);
        show::data(format, &all)?;
    } else {
        let nodes = Index::<Node>::of::<v1::Node>(&connection.client, Scope::default()).list().await;
        let nodes = nodes.map_err(|error| connection.failure("list nodes", &error))?;
        show::status(&connection.cluster, &nodes, &upgrades, &updates, holder.is_some());
        sections.for_each(|section| show::line(format_args!("\n{}", section.text)));
    }
    Ok(ExitCode::SUCCESS)
}

use std::sync::Arc;

use anyhow::{Context, Result};
use refit_azure::{Client, Variables};
use refit_karpenter::{Following, Kinds, Settings, Source};
use refit_runtime::{Family, Shard};
use serde_json::json;

use super::Section;
use crate::args::Karpenter;
use crate::connection::Connection;
use crate::show;

fn source(flags: &Karpenter, connection: &Connection) -> Result<Source> {
    let variables = Variables::from_env();
    let connector = super::azure_connector(connection, &variables)?;
    Ok(Source::new(&connection.client, &flags.namespace, flags.options(), variables, connector))
}

pub async fn start(connection: &Connection, shard: Shard, flags: &Karpenter) -> Result<Arc<dyn Family>> {
    let family = async { anyhow::Ok(Following::start(source(flags, connection)?, shard).await?) };
    Ok(Arc::new(family.await.context("cannot start the karpenter controllers")?))
}

/// From the environment and Karpenter's Deployment. Nothing is sent to Azure yet.
pub async fn connect(connection: &Connection) -> Result<(Client, Settings)> {
    Ok(source(&Karpenter::from_variables()?, connection)?.read().await?)
}

pub async fn status(connection: &Connection) -> Result<Option<Section>> {
    let failed = |error| connection.failure("list Karpenter's classes and claims", &error);
    let Some(kinds) = Kinds::list(&connection.client).await.map_err(failed)? else { return Ok(None) };
    let azure = connect(connection).await;
    let mut report = kinds.report(azure.as_ref().ok().map(|(azure, settings)| (azure, settings))).await;
    report.warnings.extend(azure.err().map(|cause| format!("nothing was compared with Azure: {cause:#}")));
    Ok(Some(Section { key: "karpenter", text: show::karpenter(&report), data: json!(report) }))
}

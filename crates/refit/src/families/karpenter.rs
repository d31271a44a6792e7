use std::sync::Arc;

use anyhow::{Context, Result};
use refit_azure::{Client, Variables};
use refit_karpenter::{Report, Settings};
use refit_runtime::{Family, Shard};
use serde_json::json;

use super::Section;
use crate::args::Karpenter;
use crate::connection::Connection;
use crate::show;

fn connect_with(flags: &Karpenter, connection: &Connection) -> Result<(Client, Settings)> {
    let variables = Variables::from_env();
    let settings = Settings::from_variables(flags.options(), &variables)?;
    Ok((super::azure_connector(connection, &variables)?.connect_from(&variables)?, settings))
}

pub fn start(connection: &Connection, shard: Shard, flags: &Karpenter) -> Result<Arc<dyn Family>> {
    let (azure, settings) =
        connect_with(flags, connection).context("cannot start the karpenter controllers")?;
    Ok(Arc::new(refit_karpenter::Family::new(&connection.client, azure, settings).sharing(shard)))
}

/// From the environment alone. Nothing is sent yet.
pub fn connect(connection: &Connection) -> Result<(Client, Settings)> {
    connect_with(&Karpenter::from_variables()?, connection)
}

pub async fn status(connection: &Connection) -> Result<Option<Section>> {
    let azure = connect(connection);
    let report =
        Report::gather(&connection.client, azure.as_ref().ok().map(|(azure, settings)| (azure, settings)));
    let report =
        report.await.map_err(|error| connection.failure("list Karpenter's classes and claims", &error))?;
    Ok(report.map(|mut report| {
        report
            .warnings
            .extend(azure.err().map(|cause| format!("nothing was compared with Azure: {cause:#}")));
        Section { key: "karpenter", text: show::karpenter(&report), data: json!(report) }
    }))
}

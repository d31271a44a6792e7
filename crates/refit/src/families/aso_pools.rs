use std::sync::Arc;

use anyhow::Result;
use refit_azure::Variables;
use refit_pools::aso::{self, Summary};
use refit_runtime::{Family, Shard};

use super::Section;
use crate::connection::Connection;
use crate::show;

pub fn start(connection: &Connection, shard: Shard) -> Arc<dyn Family> {
    Arc::new(aso::Family::new(&connection.client, shard, Variables::from_env()))
}

pub async fn status(connection: &Connection) -> Result<Option<Section>> {
    let summary = Summary::fetch(&connection.client).await;
    let summary = summary.map_err(|error| connection.failure("list ASO-managed pools", &error))?;
    if summary.pools.is_empty() && summary.problems.is_empty() {
        return Ok(None);
    }
    Ok(Some(Section {
        key: "asoPools",
        data: serde_json::to_value(&summary)?,
        text: show::aso_pools(&summary),
    }))
}

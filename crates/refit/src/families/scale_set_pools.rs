use std::sync::Arc;

use anyhow::Result;
use refit_azure::Variables;
use refit_pools::scale_sets;
use refit_runtime::{Family, Shard};

use super::{Section, azure_connector};
use crate::connection::Connection;
use crate::show;

pub fn start(connection: &Connection, shard: Shard) -> Result<Arc<dyn Family>> {
    let variables = Variables::from_env();
    let connector = azure_connector(connection, &variables)?;
    Ok(Arc::new(scale_sets::Family::new(&connection.client, shard, connector, variables)))
}

pub async fn status(connection: &Connection) -> Result<Option<Section>> {
    let pools = scale_sets::summarize(&connection.client).await;
    let pools = pools.map_err(|error| connection.failure("list scale-set pools", &error))?;
    if pools.is_empty() {
        return Ok(None);
    }
    Ok(Some(Section {
        key: "scaleSetPools",
        data: serde_json::to_value(&pools)?,
        text: show::scale_set_pools(&pools),
    }))
}

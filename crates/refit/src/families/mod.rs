//! Each family's start, and its part of `refit status`.

pub mod karpenter;
pub mod upgrade;

mod aso_pools;
mod scale_set_pools;

use std::sync::{Arc, OnceLock};

use anyhow::Result;
use clap::ValueEnum;
use refit_api::Trigger;
use refit_azure::{Connector, Variables};
use refit_protocol::printable;
use refit_runtime::Family;
use serde_json::Value;

use crate::args::{Controllers, Run};
use crate::connection::Connection;
use crate::leases::LeaseScope;
use crate::metrics::count_azure_requests;

/// A family and what its Lease is for. Each has its own, so that processes may divide them up.
pub struct Member {
    pub scope: LeaseScope,
    pub triggers: Vec<Trigger>,
    pub family: Arc<dyn Family>,
}

/// What `refit status` says of one family.
pub struct Section {
    /// Its key in JSON and YAML.
    pub key: &'static str,
    pub data: Value,
    /// Ready for a terminal.
    pub text: String,
}

/// The families that `--controllers` names.
pub async fn start(connection: &Connection, args: &Run) -> Result<Vec<Member>> {
    let mut members = upgrade::start(connection, args).await?;
    for &controllers in Controllers::value_variants().iter().filter(|it| args.controllers.contains(it)) {
        let scope = LeaseScope::new(controllers, args.shard_of(controllers));
        let shard = scope.shard.clone();
        let family = match controllers {
            Controllers::Upgrade | Controllers::ClusterApi | Controllers::EksAnywhere => continue,
            Controllers::AsoPools => aso_pools::start(connection, shard),
            Controllers::ScaleSetPools => scale_set_pools::start(connection, shard)?,
            Controllers::Karpenter => karpenter::start(connection, shard, &args.karpenter).await?,
        };
        members.push(Member { scope, triggers: Vec::new(), family });
    }
    Ok(members)
}

/// One for the process, so that all families keep within the same rate limits.
fn azure_connector(connection: &Connection, variables: &Variables) -> Result<Connector, refit_azure::Error> {
    static SHARED: OnceLock<Connector> = OnceLock::new();
    if let Some(connector) = SHARED.get() {
        return Ok(connector.clone());
    }
    let connector = Connector::new(variables)?;
    Ok(SHARED.get_or_init(|| count_azure_requests(connector, &connection.metrics)).clone())
}

/// All that `refit status` says besides what ClusterUpgrades and NodeUpdates do, ready for a terminal.
pub async fn notes(connection: &Connection) -> Vec<String> {
    let (marked, others) = tokio::join!(upgrade::marked_objects(connection), other_sections(connection));
    let all = marked.transpose().into_iter().chain(others);
    all.map(|section| section.map_or_else(|error| printable(&format!("{error:#}")), |it| it.text)).collect()
}

/// A family whose kinds the cluster lacks has no section.
pub async fn sections(connection: &Connection) -> Vec<Result<Section>> {
    let (machines, others) = tokio::join!(upgrade::status(connection), other_sections(connection));
    machines.transpose().into_iter().chain(others).collect()
}

async fn other_sections(connection: &Connection) -> Vec<Result<Section>> {
    let all = tokio::join!(
        aso_pools::status(connection),
        scale_set_pools::status(connection),
        karpenter::status(connection)
    );
    <[_; 3]>::from(all).into_iter().filter_map(Result::transpose).collect()
}

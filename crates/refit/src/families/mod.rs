//! Each family's flags, its start, and its part of `refit status`.

pub mod karpenter;
pub mod upgrade;

mod aso_pools;
mod scale_set_pools;

use std::sync::{Arc, OnceLock};

use anyhow::Result;
use refit_api::names;
use refit_azure::{Connector, Variables};
use refit_runtime::{Family, Metrics};
use serde_json::Value;

use crate::args::{Controllers, Run};
use crate::connection::Connection;

/// A family and the Lease that it needs. Each has its own, so that processes may divide them up.
pub struct Member {
    pub lease: &'static str,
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
pub async fn start(connection: &Connection, args: &Run, metrics: &Metrics) -> Result<Vec<Member>> {
    let mut members = Vec::new();
    if let Some(family) = upgrade::start(connection, args, metrics).await? {
        members.push(Member { lease: names::LEASE, family });
    }
    if args.controllers.contains(&Controllers::Karpenter) {
        let family = karpenter::start(connection, &args.karpenter).await?;
        members.push(Member { lease: "refit-karpenter", family });
    }
    if args.controllers.contains(&Controllers::AsoPools) {
        members.push(Member { lease: "refit-aso-pools", family: aso_pools::start(connection, args).await? });
    }
    if args.controllers.contains(&Controllers::ScaleSetPools) {
        let family = scale_set_pools::start(connection, args).await?;
        members.push(Member { lease: "refit-scale-set-pools", family });
    }
    Ok(members)
}

/// One for the process, so that all families keep within the same rate limits.
fn azure_connector(variables: &Variables) -> Result<Connector, refit_azure::Error> {
    static SHARED: OnceLock<Connector> = OnceLock::new();
    if let Some(connector) = SHARED.get() {
        return Ok(connector.clone());
    }
    Connector::new(variables).map(|connector| SHARED.get_or_init(|| connector).clone())
}

/// A family whose kinds the cluster lacks has no section.
pub async fn sections(connection: &Connection) -> Vec<Result<Section>> {
    let all = tokio::join!(
        upgrade::status(connection),
        aso_pools::status(connection),
        scale_set_pools::status(connection),
        karpenter::status(connection)
    );
    <[_; 4]>::from(all).into_iter().filter_map(Result::transpose).collect()
}

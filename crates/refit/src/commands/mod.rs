//! The commands other than `run`. Each is a thin client of Refit's objects.

pub mod deployment;

mod check_hosts;
mod chosen;
mod control;
mod rerun;
mod resolve;
mod rollback;
mod status;
mod upgrade;

use std::process::ExitCode;

use anyhow::{Result, bail};
use kube::ResourceExt;
use refit_api::{ClusterUpgrade, RolloutPhase};
use refit_runtime::{Scope, clock};
use refit_upgrade::observe::{Cluster, ClusterState};
use refit_upgrade::plan::preview::Preview;
use serde_json::json;

pub use control::{abort, pause, resume};
pub use rollback::rollback;
pub use status::status;
pub use upgrade::{plan, upgrade};

use crate::args::{Format, Global};
use crate::connection::Connection;
use crate::objects::list_in;
use crate::{install, show};

pub fn crds(global: &Global, eks_anywhere: bool) -> Result<ExitCode> {
    let crds: Vec<_> = if eks_anywhere {
        refit_upgrade::triggers::eks_anywhere::crds().into()
    } else {
        refit_api::crds().iter().map(|crd| json!(crd)).collect()
    };
    match global.output {
        Some(Format::Json) => {
            show::data(Format::Json, &json!({"apiVersion": "v1", "kind": "List", "items": crds}))?
        }
        _ => crds.iter().try_for_each(|crd| {
            show::line("---");
            show::data(Format::Yaml, crd)
        })?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Any new value asks for a retry; the time also tells a reader when.
fn retry_token() -> String {
    clock::now().to_string()
}

async fn read_cluster(connection: &Connection) -> Result<(Cluster, ClusterState)> {
    let server = connection.server_version().await?;
    let cluster = Cluster::new(&connection.client, &connection.namespace);
    let state = cluster.read(server).await;
    let state = state.map_err(|error| connection.failure("read the nodes and their pods", &error))?;
    Ok((cluster, state))
}

/// Before anything is stored: a control plane that has moved cannot move back.
fn refuse_if_stopped(preview: &Preview) -> Result<()> {
    if !preview.removed_apis.is_empty() {
        bail!("APIs that {} removes are in use, so nothing was changed", preview.version);
    }
    match &preview.stopped_by {
        Some(blocker) => bail!("nothing was changed: {blocker}"),
        None => Ok(()),
    }
}

fn is_unfinished(upgrade: &ClusterUpgrade) -> bool {
    upgrade.phase() != RolloutPhase::Succeeded
}

fn is_under_way(upgrade: &ClusterUpgrade) -> bool {
    upgrade.has_begun()
        && !matches!(
            upgrade.phase(),
            RolloutPhase::Succeeded | RolloutPhase::Aborted | RolloutPhase::RolledBack
        )
}

/// Before a command takes nodes down with controllers of its own.
async fn check_going_alone(connection: &Connection) -> Result<()> {
    install::check_rights(connection).await?;
    // Each namespace has a Lease of its own, so two would give the cluster two budgets.
    let everywhere = list_in::<ClusterUpgrade>(connection, Scope::default()).await?;
    let mut namespaces = everywhere.iter().filter(|it| is_under_way(it)).filter_map(ResourceExt::namespace);
    if let Some(other) = namespaces.find(|namespace| *namespace != connection.namespace) {
        bail!("an upgrade is under way in the namespace {other}; use `-n {other}`, or abort that one first");
    }
    Ok(())
}

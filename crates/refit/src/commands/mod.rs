//! The commands other than `run`. Each is a thin client of Refit's objects.

pub mod deployment;
pub mod due;
pub mod standing;

mod check_hosts;
mod chosen;
mod control;
mod history;
mod preflight;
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
pub use history::history;
pub use rollback::rollback;
pub use status::status;
pub use upgrade::{maintain, plan, upgrade};

use crate::args::{Format, Global};
use crate::connection::Connection;
use crate::objects::list_in;
use crate::{install, output, show};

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
            output::data("---\n".into());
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
        bail!("APIs that the new version removes are in use, so nothing was changed");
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
    other_namespace(connection).await?.map_or(Ok(()), |refusal| bail!(refusal))
}

/// Each namespace has a Lease of its own, so two would give the cluster two budgets.
async fn other_namespace(connection: &Connection) -> Result<Option<String>> {
    let everywhere = list_in::<ClusterUpgrade>(connection, Scope::default()).await?;
    let mut namespaces = everywhere.iter().filter(|it| is_under_way(it)).filter_map(ResourceExt::namespace);
    Ok(namespaces.find(|namespace| *namespace != connection.namespace).map(|other| {
        format!("an upgrade is under way in the namespace {other}; use `-n {other}`, or abort that one first")
    }))
}

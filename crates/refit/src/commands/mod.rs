//! The commands other than `run`. Each is a thin client of Refit's objects.

pub mod deployment;

mod check_hosts;
mod control;
mod status;
mod upgrade;

use std::process::ExitCode;

use anyhow::{Result, bail};
use kube::ResourceExt;
use refit_api::{ClusterUpgrade, RolloutPhase};
use refit_runtime::Scope;
use serde_json::json;

pub use control::{abort, pause, resume, rollback};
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
    jiff::Timestamp::now().to_string()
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

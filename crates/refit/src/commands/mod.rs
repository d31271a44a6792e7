//! The commands other than `run`. Each is a thin client of Refit's objects.

mod control;
mod status;
mod upgrade;

use std::process::ExitCode;

use anyhow::Result;
use refit_api::ClusterUpgrade;
use refit_runtime::{Index, Scope, Table, Whole};
use serde_json::json;

pub use control::{abort, pause, resume};
pub use status::status;
pub use upgrade::{plan, upgrade};

use crate::args::{Format, Global};
use crate::connection::Connection;
use crate::show;

pub fn crds(global: &Global) -> Result<ExitCode> {
    let crds = refit_api::crds();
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

/// Every readable object of one of Refit's kinds in its namespace; none if the CRD is not installed.
async fn list<K>(connection: &Connection) -> Result<Vec<K>>
where
    K: kube::Resource<DynamicType = ()> + Clone,
    Whole<K>: refit_runtime::View,
{
    let index = Index::<Whole<K>>::of::<K>(&connection.client, Scope::namespace(&connection.namespace));
    let table = match index.list().await {
        Err(kube::Error::Api(status)) if status.code == 404 => Table::default(),
        listed => listed.map_err(|error| connection.failure(&format!("list {}", K::plural(&())), &error))?,
    };
    for (key, reason) in table.unreadable() {
        show::warning(&format!(
            "{} {key} cannot be read, and may be from a newer Refit: {reason}",
            K::kind(&())
        ));
    }
    Ok(table.iter().map(|seen| seen.view.0.clone()).collect())
}

/// Any new value asks for a retry; the time also tells a reader when.
fn retry_token() -> String {
    jiff::Timestamp::now().to_string()
}

fn is_unfinished(upgrade: &ClusterUpgrade) -> bool {
    upgrade.phase() != refit_api::RolloutPhase::Succeeded
}

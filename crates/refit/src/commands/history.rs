//! `refit history`.

use std::cmp::Reverse;
use std::process::ExitCode;

use anyhow::{Result, bail};
use kube::ResourceExt;
use refit_api::RunRecord;
use refit_runtime::clock;
use serde_json::json;

use crate::args::{Global, History};
use crate::connection::Connection;
use crate::objects::{list, list_in};
use crate::show;

pub async fn history(global: &Global, args: &History) -> Result<ExitCode> {
    let connection = &Connection::open(global).await?;
    // Machines' runs are in their Clusters' namespaces, which not everyone may read.
    let mut records = match list_in::<RunRecord>(connection, connection.asked_scope()).await {
        Ok(records) => records,
        Err(error) => list(connection).await.map_err(|_| error)?,
    };
    records.sort_by_cached_key(|it| Reverse((it.spec.summary.started_at.clone(), it.name_any())));
    let Some(asked) = &args.run else {
        match global.output {
            Some(format) => {
                show::data(format, &json!({"runs": records.iter().map(entry).collect::<Vec<_>>()}))?
            }
            None => show::runs(&connection.cluster, &records, clock::now()),
        }
        return Ok(ExitCode::SUCCESS);
    };
    let Some(record) = records.iter().find(|it| asked == "last" || it.name_any() == *asked) else {
        bail!("no run {asked:?} is on record in {}; `refit history` lists them", connection.cluster);
    };
    match global.output {
        Some(format) => {
            let mut whole = entry(record);
            (whole["events"], whole["updates"]) = (json!(record.spec.events), json!(record.spec.updates));
            show::data(format, &whole)?;
        }
        None => show::run(&connection.cluster, record, clock::now()),
    }
    Ok(ExitCode::SUCCESS)
}

/// Without what only the recorder needs.
fn entry(record: &RunRecord) -> serde_json::Value {
    let run = &record.spec.summary;
    let mut entry = json!(run);
    let seconds = run.ended_at.as_ref().map(|end| end.0.duration_since(run.started_at.0).as_secs());
    let more = json!({"run": record.name_any(), "namespace": record.namespace(), "seconds": seconds,
        "snapshots": record.spec.snapshots, "observed": null});
    json_patch::merge(&mut entry, &more);
    entry
}

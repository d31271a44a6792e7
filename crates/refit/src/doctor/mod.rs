//! `refit doctor`: [`gather`] reads the cluster once, and the pure [`checks`] judge what it found.

mod checks;
mod facts;
mod finding;
mod gather;
pub mod manager;
mod probes;
mod report;

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use finding::{Finding, Level};

use crate::args::{Doctor, Global};
use crate::connection::Connection;
use crate::{agent, show};

pub async fn run(global: &Global, flags: &Doctor) -> Result<ExitCode> {
    let connection = Connection::open(global).await?;
    let server = connection.server_version().await?;
    let facts =
        Box::pin(gather::facts(&connection, &server, flags, agent::delivery(None, &flags.agent_file)?)).await;
    let findings = checks::all(&facts);
    let healthy = findings.iter().all(|finding| finding.level != Level::Failure);
    let controllers: Vec<_> = facts.controllers.iter().map(|it| it.name()).collect();
    match global.output {
        Some(format) => show::data(
            format,
            &json!({"healthy": healthy, "controllers": controllers, "findings": findings}),
        )?,
        None => {
            report::print(&format!("{}, API server {server}", connection.cluster), &controllers, &findings)
        }
    }
    Ok(ExitCode::from(u8::from(!healthy)))
}

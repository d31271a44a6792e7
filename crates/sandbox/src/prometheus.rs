//! A real Prometheus on loopback.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::control_plane::Port;
use crate::{Process, assets, wait_until};

/// Scrapes and evaluates its rules four times a second. It ends when dropped.
pub struct Prometheus {
    _process: Process,
    port: Port,
    _folder: TempDir,
}

impl Prometheus {
    /// With no way to get the program, says that the test is skipped.
    pub fn is_missing() -> bool {
        let missing = !assets::can_get_prometheus();
        if missing {
            crate::skip("it needs prometheus, or micromamba to fetch it");
        }
        missing
    }

    /// Scrapes `/metrics` of each target, as the job `refit`. Returns once it answers queries.
    pub async fn start(targets: &[SocketAddr]) -> Result<Self> {
        Self::with_rules(targets, &[]).await
    }

    pub async fn with_rules(targets: &[SocketAddr], rule_files: &[&Path]) -> Result<Self> {
        let program = tokio::task::spawn_blocking(assets::prometheus).await??;
        let (folder, port) = (TempDir::with_prefix("refit-prometheus-")?, Port::reserve()?);
        let config = json!({
            "global": {"scrape_interval": "250ms", "evaluation_interval": "250ms"},
            "rule_files": rule_files.iter().map(std::path::absolute).collect::<Result<Vec<_>, _>>()?,
            "scrape_configs": [{"job_name": "refit", "static_configs": [{"targets": targets}]}],
        });
        fs::write(folder.path().join("prometheus.yml"), config.to_string())?;

        let log = folder.path().join("prometheus.log");
        let mut command = Command::new(program);
        command.arg(format!("--web.listen-address=127.0.0.1:{}", port.number));
        // Debian's build looks for both elsewhere.
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        command.current_dir(folder.path()).env_clear().stderr(File::create(&log)?);
        let mut process = Process::spawn(&mut command)?;

        let url = url_of(&port);
        let ended = wait_until("Prometheus is ready", async || match process.exit_status()? {
            Some(status) => Ok(Some(status)),
            None => query(&url, "1").await.map(|_| None),
        });
        if let Some(status) = ended.await? {
            bail!("Prometheus ended ({status}):\n{}", fs::read_to_string(log)?);
        }
        Ok(Self { _process: process, port, _folder: folder })
    }

    /// Such as `http://127.0.0.1:20001`.
    pub fn url(&self) -> String {
        url_of(&self.port)
    }

    /// The `data.result` of an instant query.
    pub async fn query(&self, expression: &str) -> Result<Vec<Value>> {
        query(&self.url(), expression).await
    }

    /// The path of `promtool`, or how to get it.
    pub fn promtool() -> Result<PathBuf> {
        assets::promtool()
    }
}

fn url_of(port: &Port) -> String {
    format!("http://127.0.0.1:{}", port.number)
}

async fn query(url: &str, expression: &str) -> Result<Vec<Value>> {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build();
    let request = config.new_agent().get(format!("{url}/api/v1/query")).query("query", expression);
    let body = tokio::task::spawn_blocking(|| request.call()?.into_body().read_to_string()).await??;
    let answer: Value = serde_json::from_str(&body).with_context(|| format!("Prometheus said {body:?}"))?;
    ensure!(answer["status"] == "success", "Prometheus refuses {expression}: {}", answer["error"]);
    Ok(answer["data"]["result"].as_array().cloned().unwrap_or_default())
}

//! Runs the controllers: for good as `refit run`, or for the length of one command.

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{Context, Result};
use kube::Client;
use refit_api::names;
use refit_runtime::{Election, Executor, Leadership, Metrics, probes};
use refit_upgrade::{Family, Settings};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use crate::args::{BindAddress, Global, LogFormat, Run};
use crate::connection::Connection;
use crate::signals;

pub struct Operator {
    client: Client,
    family: Family,
    election: Option<Election>,
    metrics: Metrics,
    dry_run: bool,
}

impl Operator {
    /// `role` starts this process's name in the Lease.
    pub fn new(client: &Client, settings: Settings, role: &str) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| format!("pid-{}", std::process::id()));
        Self {
            client: client.clone(),
            election: Some(Election::new(
                client,
                &settings.namespace,
                names::LEASE,
                &format!("{role}/{host}"),
            )),
            family: Family::new(client, settings),
            metrics: Metrics::default(),
            dry_run: false,
        }
    }

    pub async fn run(self, shutdown: CancellationToken) {
        let leadership = self.election.as_ref().map_or_else(Leadership::unopposed, Election::leadership);
        self.metrics.set_leading(leadership.is_held() && !self.dry_run);
        let executor = Executor::new(self.client, leadership, self.metrics.clone()).dry_run(self.dry_run);
        // The Lease goes back only after the last write.
        let finished = CancellationToken::new();
        let controllers = async {
            Box::pin(self.family.run(executor.clone(), shutdown)).await;
            executor.flush_events().await;
            finished.cancel();
        };
        let election = async {
            if let Some(election) = self.election {
                election.run(self.metrics, finished.clone()).await;
            }
        };
        tokio::join!(controllers, election);
    }
}

pub async fn run(global: &Global, args: &Run) -> Result<ExitCode> {
    start_logs(args.log_format, "info,kube_client=off,kube_runtime=off");
    let interrupted = signals::interrupted()?;
    let connection = Connection::open(global).await?;
    let settings =
        Settings { namespace: global.namespace.clone(), agent_image: Some(args.agent_image.clone()) };
    let mut operator = Operator::new(&connection.client, settings, "operator");
    operator.dry_run = args.dry_run;
    operator.election = operator.election.filter(|_| args.leader_elect && !args.dry_run);

    if let Some(listener) = listen(args.metrics_bind_address, "--metrics-bind-address").await? {
        tokio::spawn(probes::serve_metrics(listener, operator.metrics.clone()));
    }
    if let Some(listener) = listen(args.health_probe_bind_address, "--health-probe-bind-address").await? {
        let family = operator.family.clone();
        tokio::spawn(probes::serve_health(listener, move || {
            family.readiness().map_err(|why| why.to_string())
        }));
    }

    tracing::info!(version = env!("CARGO_PKG_VERSION"), cluster = connection.cluster, controllers = ?args.controllers, "starting");
    let shutdown = CancellationToken::new();
    let stop = shutdown.clone();
    tokio::spawn(async move {
        interrupted.await;
        stop.cancel();
    });
    operator.run(shutdown).await;
    tracing::info!("stopped");
    Ok(ExitCode::SUCCESS)
}

async fn listen(BindAddress(address): BindAddress, flag: &str) -> Result<Option<TcpListener>> {
    let Some(address) = address else { return Ok(None) };
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} ({flag})"))?;
    tracing::info!(address = %listener.local_addr()?, flag, "listening");
    Ok(Some(listener))
}

pub fn start_logs(format: LogFormat, default_filter: &str) {
    let filter = EnvFilter::try_from_env("REFIT_LOG").unwrap_or_else(|_| EnvFilter::new(default_filter));
    let logs =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_target(false);
    match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).init(),
    }
}

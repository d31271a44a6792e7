//! The sandbox's command line.

mod bench;
mod cluster;
mod demo;
mod interop;
mod refit;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use refit_protocol::Version;
use refit_sandbox::azure::{Options, serve_alone};
use refit_sandbox::{Assets, KubeletOptions, Kubelets, SIMULATED, connect};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

use crate::demo::Scenario;

/// A real Kubernetes control plane with simulated nodes, to try Refit on. Needs no root and no Docker.
#[derive(Parser)]
#[command(name = "refit-sandbox", version, max_term_width = 100)]
enum Command {
    /// Start a cluster, show the real refit at work on it, and remove it
    Demo {
        #[arg(value_enum, default_value_t)]
        scenario: Scenario,
    },
    /// Start a demo's cluster and leave it running until Ctrl-C
    Up {
        #[arg(value_enum, default_value_t)]
        scenario: Scenario,
    },
    /// Measure the real refit; print tables on standard error and JSON on standard output
    Bench(bench::Flags),
    /// Run the real refit beside other projects' own programs, in a network namespace that has only loopback
    Interop(interop::Flags),
    /// Simulate Azure alone, and print the variables that point a client at it
    Azure {
        /// Apply the rate limits that Microsoft documents
        #[arg(long)]
        throttling: bool,
        /// How long each long-running operation takes
        #[arg(long, value_name = "N", default_value = "0", value_parser = seconds)]
        operation_seconds: Duration,
    },
    /// Play the kubelet and the agent for Nodes labelled refit.dev/simulated=true
    Kubelets {
        /// The cluster to play in
        #[arg(long, value_name = "FILE")]
        kubeconfig: PathBuf,
        /// How long applying a new kubelet takes; the other steps are instant
        #[arg(long, value_name = "N", default_value = "2", value_parser = seconds)]
        update_seconds: Duration,
        /// Play agent pods only: leave other pods alone, and send no heartbeats
        #[arg(long)]
        agents_only: bool,
    },
    /// Print a folder that holds etcd and the Kubernetes programs, fetching them if needed
    Assets {
        /// The Kubernetes version [default: any that is installed, or else v1.34.3]
        #[arg(long)]
        version: Option<Version>,
        /// Add kubeadm, kubelet and kube-proxy
        #[arg(long)]
        node: bool,
    },
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.trim().parse().ok().and_then(|number| Duration::try_from_secs_f64(number).ok());
    duration.ok_or("give a number of seconds, such as 5 or 0.5")
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Demo { scenario } => until_signal(scenario.play(), ExitCode::FAILURE),
        Command::Up { scenario } => until_signal(scenario.up(), ExitCode::SUCCESS),
        Command::Bench(flags) => until_signal(bench::run(flags), ExitCode::FAILURE),
        Command::Interop(flags) => until_signal(interop::run(flags), ExitCode::FAILURE),
        Command::Azure { throttling, operation_seconds: operation_time } => until_signal(
            serve_alone(Options { throttling, operation_time, ..Options::default() }),
            ExitCode::SUCCESS,
        ),
        Command::Kubelets { kubeconfig, update_seconds: update_time, agents_only } => {
            let options =
                KubeletOptions { update_time, agents_only, heartbeats: !agents_only, ..Default::default() };
            until_signal(kubelets(&kubeconfig, options), ExitCode::SUCCESS)
        }
        Command::Assets { version, node } => Assets { version, node }.folder().map(|folder| {
            println!("{}", folder.display());
            ExitCode::SUCCESS
        }),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

/// A signal drops `work`, and with it every process and file that it owns.
fn until_signal(work: impl Future<Output = Result<()>>, on_signal: ExitCode) -> Result<ExitCode> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        tokio::select! {
            outcome = work => return outcome.map(|()| ExitCode::SUCCESS),
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        eprintln!("\nStopped, and cleaned up.");
        Ok(on_signal)
    });
    // Do not wait for a download.
    runtime.shutdown_background();
    outcome
}

async fn kubelets(kubeconfig: &Path, options: KubeletOptions) -> Result<()> {
    let client = connect(kubeconfig).await?;
    let reached = client.apiserver_version().await;
    reached
        .with_context(|| format!("cannot reach the cluster of {}; is it running?", kubeconfig.display()))?;
    let _kubelets = Kubelets::start(client, options);
    eprintln!("Playing the Nodes labelled {SIMULATED}=true until Ctrl-C.");
    std::future::pending().await
}

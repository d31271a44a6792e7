//! The commands and their flags.

#![expect(clippy::doc_markdown, reason = "these comments are help text")]

mod goal;
mod host;
mod karpenter;
mod maintenance;
mod policy;
mod selector;
mod shard;
mod status;
mod target;

#[cfg(test)]
mod fuzz;

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};
use host::Unechoed;
use refit_api::Trigger;
use refit_runtime::Shard;
use shard::ShardFlags;

pub use goal::{Goal, forget_goals};
pub use karpenter::Karpenter;
pub use policy::Queries;
pub use shard::selector as watch_selector;
pub use status::Status;
pub use target::Target;

/// Keeps Kubernetes nodes at their goal version, in place.
#[derive(Parser)]
#[command(name = "refit", version, max_term_width = 100)]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Global options", next_display_order = 100)]
pub struct Global {
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// Refit's own namespace [default: refit-system]. With --machine-deployment it is that object's, and
    /// $REFIT_NAMESPACE names Refit's
    #[arg(short, long, global = true, value_parser = namespace)]
    pub namespace: Option<String>,
    /// Print the result for a program to read
    #[arg(short, long, global = true, value_name = "FORMAT")]
    pub output: Option<Format>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

impl Format {
    /// What a command line asks for that cannot be parsed as a whole.
    pub fn among(arguments: impl Iterator<Item = std::ffi::OsString>) -> Option<Self> {
        let words: Vec<_> = arguments.map(|it| it.to_string_lossy().into_owned()).collect();
        words.iter().enumerate().find_map(|(place, word)| {
            let joined = word.strip_prefix("--output").or_else(|| word.strip_prefix("-o"))?;
            let value =
                if joined.is_empty() { words.get(place + 1)? } else { joined.trim_start_matches('=') };
            Self::from_str(value, false).ok()
        })
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Show where the cluster stands; with --to, what an upgrade would do and what would block it. Change nothing
    Plan {
        #[command(flatten)]
        goal: Goal,
        /// Also run the preflight checks on every node, in short-lived privileged pods
        #[arg(long, conflicts_with = "machine_deployment", help_heading = "Hosts")]
        check_hosts: bool,
    },
    /// Show the plan, ask, and upgrade the cluster in place
    #[command(mut_arg("to", |to| to.required(true)))]
    Upgrade(Upgrade),
    /// Show what hosts need, ask, and patch, reboot, configure or certify them, with no new version
    #[command(mut_arg("to", |it| it.hide(true)), mut_arg("via", |it| it.hide(true)))]
    #[command(mut_arg("machine_deployment", |it| it.hide(true)))]
    Maintain(Upgrade),
    /// Show how far upgrades have come, and what they wait for
    Status(Status),
    /// List past runs, or show one with its nodes and their times
    History(History),
    /// Let started nodes finish, and start no other
    Pause(Which),
    /// Go on after a pause, an abort or a canary, and retry failed and blocked nodes
    Resume(Control),
    /// Let nodes that are being changed finish, give up drains, and start nothing new
    Abort(Control),
    /// Show the plan, ask, and return the last run's workers to what they ran before
    Rollback(Rollback),
    /// Check that the cluster is ready for Refit, and say how to fix what is not; change nothing
    Doctor(Doctor),
    /// Print Refit's CustomResourceDefinitions
    Crds {
        /// Print compatible definitions of EKS Anywhere's three upgrade kinds instead
        #[arg(long)]
        eks_anywhere: bool,
    },
    /// Print a script that completes commands and flags in a shell
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    /// Stop the operator, let hosts that are being changed finish, and remove Refit from the cluster and its hosts
    Uninstall(Uninstall),
    /// Run the operator
    Run(Run),
}

#[derive(Args)]
pub struct Upgrade {
    #[command(flatten)]
    pub goal: Goal,
    /// Do not ask
    #[arg(short, long, help_heading = None)]
    pub yes: bool,
    /// Only store the request, for an operator to carry out
    #[arg(long, help_heading = None)]
    pub no_wait: bool,
}

#[derive(Args)]
pub struct History {
    /// A run from the list, or last
    pub run: Option<String>,
}

#[derive(Args)]
pub struct Which {
    /// The ClusterUpgrade, if there are several
    pub name: Option<String>,
}

#[derive(Args)]
pub struct Control {
    #[command(flatten)]
    pub which: Which,
    #[command(flatten)]
    pub agent: Agent,
    /// Only store the request, for an operator to carry out
    #[arg(long)]
    pub no_wait: bool,
}

#[derive(Args)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Rollback {
    #[command(flatten)]
    pub control: Control,
    /// Do not wait for a maintenance window
    #[arg(long, help_heading = None)]
    pub now: bool,
    /// Evict pods that use emptyDir volumes, even if the upgrade did not
    #[arg(long, help_heading = None)]
    pub delete_emptydir_data: bool,
    /// Evict pods that no controller will start again, even if the upgrade did not
    #[arg(long, help_heading = None)]
    pub force: bool,
    /// Do not ask; needed without a terminal
    #[arg(short, long, help_heading = None)]
    pub yes: bool,
}

#[derive(Args)]
pub struct Doctor {
    /// The controllers to check for [default: the installed operator's; without one, upgrade]
    #[arg(long, value_delimiter = ',')]
    pub controllers: Vec<Controllers>,
    /// The image that holds refit-agent [default: the installed operator's; without one, none is needed]
    #[arg(long, env = "REFIT_AGENT_IMAGE", value_name = "IMAGE", value_parser = image)]
    pub agent_image: Option<String>,
    /// A static refit-agent to bring to nodes of another architecture than this program's; can be repeated
    #[arg(long, env = "REFIT_AGENT_FILE", value_name = "FILE", conflicts_with = "agent_image")]
    pub agent_file: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Uninstall {
    #[command(flatten)]
    pub agent: Agent,
    /// Also delete Refit's snapshots and kubeadm's copies of etcd on control planes
    #[arg(long)]
    pub delete_etcd_snapshots: bool,
    /// Leave Refit's files on the hosts, as when some cannot be reached
    #[arg(long, conflicts_with = "delete_etcd_snapshots")]
    pub skip_hosts: bool,
    /// A Secret in the agents' namespace for pulling the agent's image; can be repeated
    #[arg(long, value_name = "NAME", value_parser = Unechoed(secret_name))]
    pub image_pull_secret: Vec<String>,
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
}

#[derive(Args, Clone)]
#[expect(clippy::struct_field_names, reason = "the fields name the flags")]
pub struct Agent {
    /// An image that holds refit-agent [default: none; this program brings its own through the API server]
    #[arg(long, env = "REFIT_AGENT_IMAGE", value_name = "IMAGE", value_parser = image)]
    pub agent_image: Option<String>,
    /// A static refit-agent to bring to nodes of another architecture than this program's; can be repeated
    #[arg(long, env = "REFIT_AGENT_FILE", value_name = "FILE", conflicts_with = "agent_image")]
    pub agent_file: Vec<PathBuf>,
    #[command(flatten)]
    pub queries: Queries,
}

#[derive(Args)]
#[expect(clippy::struct_field_names, reason = "the fields name the flags")]
pub struct Run {
    /// The controllers to run
    #[arg(long, value_delimiter = ',', default_value = "upgrade,cluster-api")]
    pub controllers: Vec<Controllers>,
    /// The image that holds refit-agent; needed to upgrade nodes
    #[arg(long, env = "REFIT_AGENT_IMAGE", value_name = "IMAGE", value_parser = image)]
    pub agent_image: Option<String>,
    #[command(flatten)]
    pub queries: Queries,
    /// Log each write instead of making it, and take no Lease
    #[arg(long)]
    pub dry_run: bool,
    /// Act only while holding the Lease. Without it, nothing else may run Refit's controllers
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value_t = true, default_missing_value = "true")]
    pub leader_elect: bool,
    /// Where to serve /metrics; 0 for nowhere
    #[arg(long, default_value = ":8080", value_name = "ADDRESS", value_parser = bind_address)]
    pub metrics_bind_address: BindAddress,
    /// Where to serve /healthz and /readyz; 0 for nowhere
    #[arg(long, default_value = ":8081", value_name = "ADDRESS", value_parser = bind_address)]
    pub health_probe_bind_address: BindAddress,
    /// The form of log lines; $REFIT_LOG sets their level
    #[arg(long, default_value = "text", value_name = "FORMAT")]
    pub log_format: LogFormat,
    #[command(flatten)]
    shard: ShardFlags,
    #[command(flatten)]
    pub hooks: Hooks,
    #[command(flatten)]
    pub karpenter: Karpenter,
}

#[derive(Args)]
#[command(next_help_heading = "Cluster API's hooks")]
#[group(id = "hooks")]
#[expect(clippy::struct_field_names, reason = "the fields name the flags")]
pub struct Hooks {
    /// Where to serve the hooks; 0 for nowhere
    #[arg(long, default_value = ":9443", value_name = "ADDRESS", value_parser = bind_address)]
    pub webhook_bind_address: BindAddress,
    /// The folder that holds tls.crt and tls.key. Without it, the hooks are not served
    #[arg(long, value_name = "FOLDER")]
    pub webhook_cert_dir: Option<PathBuf>,
    /// Answer only callers with a certificate from this CA
    #[arg(long, value_name = "FILE", requires = "webhook_cert_dir")]
    pub webhook_client_ca: Option<PathBuf>,
}

impl Run {
    /// Beside pools, `--watch-filter` divides only the pools.
    pub fn shard_of(&self, controllers: Controllers) -> Shard {
        let runs_pools = self.controllers.iter().any(|it| it.is_for_pools());
        let mut shard = self.shard.shard();
        shard.watch_filter.take_if(|_| runs_pools && !controllers.is_for_pools());
        shard
    }

    pub fn triggers(&self) -> Vec<Trigger> {
        let is_named = |trigger: &Trigger| self.controllers.iter().any(|it| it.trigger() == Some(*trigger));
        Trigger::ALL.into_iter().filter(is_named).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Controllers {
    Upgrade,
    ClusterApi,
    EksAnywhere,
    AsoPools,
    ScaleSetPools,
    Karpenter,
}

impl Controllers {
    /// As `--controllers` takes it.
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    fn is_for_pools(self) -> bool {
        matches!(self, Self::AsoPools | Self::ScaleSetPools)
    }

    pub fn trigger(self) -> Option<Trigger> {
        match self {
            Self::Upgrade => Some(Trigger::Upgrade),
            Self::ClusterApi => Some(Trigger::ClusterApi),
            Self::EksAnywhere => Some(Trigger::EksAnywhere),
            Self::AsoPools | Self::ScaleSetPools | Self::Karpenter => None,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BindAddress(pub Option<SocketAddr>);

fn bind_address(text: &str) -> Result<BindAddress, &'static str> {
    let address = match text {
        "0" => return Ok(BindAddress(None)),
        _ if text.starts_with(':') => format!("0.0.0.0{text}").parse(),
        _ => text.parse(),
    };
    address.map(|address| BindAddress(Some(address))).map_err(|_| "give IP:PORT, :PORT or 0")
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let allowed = |b: u8| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-';
    let valid = (1..=63).contains(&text.len()) && text.bytes().all(allowed);
    valid.then(|| text.to_owned()).ok_or("a namespace has up to 63 lower-case letters, digits and dashes")
}

fn is_object_name(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || ".-".contains(c))
}

fn secret_name(text: &str) -> Result<String, &'static str> {
    is_object_name(text).then(|| text.to_owned()).ok_or("give the name of a Secret, not its content")
}

fn image(text: &str) -> Result<String, &'static str> {
    match format!("image:{}", text.trim()).parse() {
        Ok(refit_protocol::Source::Image(reference)) => Ok(reference),
        _ => Err("give an image reference, such as registry.example.com/refit:0.1.0"),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn beside_pools_the_watch_filter_divides_only_them() {
        let filter_of = |running: &str, controllers| {
            let flags = ["refit", "run", "--watch-filter=blue", "--controllers", running];
            let Command::Run(run) = Cli::parse_from(flags).command else { unreachable!() };
            run.shard_of(controllers).watch_filter
        };
        assert_eq!(filter_of("cluster-api", Controllers::ClusterApi).as_deref(), Some("blue"));
        assert_eq!(filter_of("cluster-api,aso-pools", Controllers::AsoPools).as_deref(), Some("blue"));
        assert_eq!(filter_of("cluster-api,aso-pools", Controllers::ClusterApi), None);
        assert_eq!(filter_of("karpenter,scale-set-pools", Controllers::Karpenter), None);
    }

    #[test]
    fn every_flag_that_names_an_object_checks_the_name() {
        for flag in [
            "plan --to 1.34.3 --before-drain",
            "plan --to 1.34.3 --image-pull-secret",
            "uninstall --image-pull-secret",
        ] {
            let accepts = |name| Cli::try_parse_from(format!("refit {flag} {name}").split(' ')).is_ok();
            assert_eq!(["a-1.b", "a-", "me:hunter2"].map(accepts), [true, false, false], "{flag}");
        }
    }

    #[test]
    fn bind_addresses_are_written_as_for_other_operators() {
        assert_eq!(bind_address(":8080"), Ok(BindAddress("0.0.0.0:8080".parse().ok())));
        assert_eq!(bind_address("[::1]:80"), Ok(BindAddress("[::1]:80".parse().ok())));
        assert_eq!(bind_address("0"), Ok(BindAddress(None)));
        assert!(bind_address("8080").is_err());
    }
}

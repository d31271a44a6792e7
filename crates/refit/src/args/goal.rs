use std::ffi::OsStr;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{Arg, Args};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Duration as GoDuration;
use refit_api::{
    ClusterUpgradeSpec, DrainMode, DrainPolicy, KubeadmOptions, MaxUnavailable, Procedure, Timeouts,
};
use refit_protocol::{Digest, Source, Version};

use super::{Agent, selector};

/// The flags that make up a ClusterUpgrade's spec.
#[derive(Args)]
pub struct Goal {
    /// The Kubernetes version to reach, such as v1.34.3
    #[arg(long, value_name = "VERSION")]
    to: Version,
    /// Upgrade only the nodes with these labels, written as for kubectl
    #[arg(short = 'l', long, value_parser = selector::parse)]
    selector: Option<LabelSelector>,
    /// Upgrade the machines of this Cluster API MachineDeployment instead of this cluster's nodes
    #[arg(long, value_name = "NAME", conflicts_with = "selector")]
    pub machine_deployment: Option<String>,
    /// How many workers may be down at once, such as 3 or 10%; those already down count
    #[arg(long, default_value_t, value_name = "N")]
    max_unavailable: MaxUnavailable,
    /// Where nodes get their binaries: an HTTPS mirror, file:///FOLDER on the node, or image:REFERENCE
    #[arg(long, default_value_t, value_parser = UnechoedSource)]
    source: Source,
    /// A digest that a binary must have; can be repeated
    #[arg(long, value_name = "[ARCH/]BINARY=SHA256")]
    digest: Vec<Digest>,
    #[command(flatten)]
    pub agent: Agent,

    /// When to drain; auto drains for a new minor version, and not for a patch
    #[arg(long, default_value = "auto", value_name = "WHEN", value_parser = drain_mode(), help_heading = "Drain")]
    drain: DrainMode,
    /// How long a drain may take before its worker is uncordoned, unchanged [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = "Drain")]
    drain_timeout: Option<GoDuration>,
    /// Evict pods that use emptyDir volumes, whose data is then lost
    #[arg(long, help_heading = "Drain")]
    delete_emptydir_data: bool,
    /// Evict pods that no controller will start again
    #[arg(long, help_heading = "Drain")]
    force: bool,

    /// A folder on every node that holds kubeadm patches
    #[arg(long, value_name = "FOLDER", value_parser = node_folder, help_heading = "Hosts")]
    kubeadm_patches: Option<String>,
    /// Phases that kubeadm skips, such as addon/coredns
    #[arg(long, value_name = "PHASES", value_delimiter = ',', value_parser = name, help_heading = "Hosts")]
    kubeadm_skip_phases: Vec<String>,
    /// Leave etcd as it is
    #[arg(long, help_heading = "Hosts")]
    skip_etcd: bool,
    /// Checks, Refit's or kubeadm's, that may fail; or all
    #[arg(long, value_name = "CHECKS", value_delimiter = ',', value_parser = name, help_heading = "Hosts")]
    ignore_preflight_errors: Vec<String>,
    /// How long a new kubelet has to become healthy before a worker restores the old one [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = "Hosts")]
    kubelet_timeout: Option<GoDuration>,
    /// How long to wait for a host in any one step before halting [default: 20m]
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = "Hosts")]
    step_timeout: Option<GoDuration>,
}

impl Goal {
    pub fn spec(&self) -> ClusterUpgradeSpec {
        let timeouts = Timeouts::default();
        ClusterUpgradeSpec {
            version: self.to.clone(),
            node_selector: self.selector.clone().unwrap_or_default(),
            max_unavailable: self.max_unavailable,
            procedure: Procedure {
                source: self.source.clone(),
                digests: self.digest.clone(),
                drain: DrainPolicy {
                    mode: self.drain,
                    timeout: self.drain_timeout.unwrap_or(DrainPolicy::default().timeout),
                    delete_empty_dir_data: self.delete_emptydir_data,
                    force: self.force,
                },
                kubeadm: KubeadmOptions {
                    patches: self.kubeadm_patches.clone(),
                    skip_phases: self.kubeadm_skip_phases.clone(),
                    skip_etcd: self.skip_etcd,
                },
                ignore_preflight_errors: self.ignore_preflight_errors.clone(),
                timeouts: Timeouts {
                    kubelet: self.kubelet_timeout.unwrap_or(timeouts.kubelet),
                    step: self.step_timeout.unwrap_or(timeouts.step),
                },
            },
        }
    }
}

/// clap's own message would repeat the value, and with it any password in a URL.
#[derive(Clone)]
struct UnechoedSource;

impl TypedValueParser for UnechoedSource {
    type Value = Source;

    fn parse_ref(
        &self,
        command: &clap::Command,
        _: Option<&Arg>,
        value: &OsStr,
    ) -> Result<Source, clap::Error> {
        let refuse =
            |error| clap::Error::raw(ErrorKind::ValueValidation, format!("invalid --source: {error}\n"));
        value.to_string_lossy().parse().map_err(|error| refuse(error).with_cmd(command))
    }
}

fn drain_mode() -> impl TypedValueParser<Value = DrainMode> {
    PossibleValuesParser::new(["auto", "always", "never"]).try_map(|mode| serde_json::from_value(mode.into()))
}

fn duration(text: &str) -> Result<GoDuration, &'static str> {
    let sensible = |duration: &GoDuration| {
        let length = Duration::from(*duration);
        !duration.is_negative() && length.subsec_nanos() == 0 && (1..=99_999).contains(&length.as_secs())
    };
    text.trim()
        .parse()
        .ok()
        .filter(sensible)
        .ok_or("give whole seconds, minutes or hours, from 1s to 24h, such as 1m30s")
}

fn node_folder(text: &str) -> Result<String, &'static str> {
    let valid = text.starts_with('/') && !text.contains(char::is_control);
    valid.then(|| text.to_owned()).ok_or("give an absolute path on the node")
}

fn name(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    let valid = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    valid.then(|| name.to_owned()).ok_or("give names with commas between them")
}

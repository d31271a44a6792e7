use std::time::Duration;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Duration as GoDuration;
use refit_api::{ClusterUpgradeSpec, DrainMode, MaxUnavailable, Procedure, VersionGoal};
use refit_protocol::{Digest, Source, Version};
use serde::de::DeserializeOwned;

use super::host::Unechoed;
use super::policy::Policy;
use super::{Agent, Target, selector};

/// The flags that make up a ClusterUpgrade's spec.
#[derive(Args)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Goal {
    /// The Kubernetes version to reach: v1.34.3, the newest patch of v1.34, latest, or patch for the newest of the
    /// running minor version
    #[arg(long, value_name = "VERSION")]
    pub to: Option<Target>,
    /// The releases to pass through [default: the newest of each minor version on the way]
    #[arg(long, value_name = "VERSIONS", value_delimiter = ',', conflicts_with = "machine_deployment")]
    pub via: Vec<Version>,
    /// Upgrade only the nodes with these labels, written as for kubectl
    #[arg(short = 'l', long, value_parser = selector::parse)]
    selector: Option<LabelSelector>,
    /// Upgrade the machines of this Cluster API MachineDeployment instead of this cluster's nodes
    #[arg(long, value_name = "NAME", conflicts_with = "selector", requires = "to")]
    pub machine_deployment: Option<String>,
    /// How many workers may be down at once, such as 3 or 10%; those already down count [default: 1]
    #[arg(long, value_name = "N")]
    max_unavailable: Option<MaxUnavailable>,
    /// Where nodes get their binaries: an HTTPS mirror, file:///FOLDER on the node, or image:REFERENCE
    /// [default: the official release site]
    #[arg(long, value_parser = Unechoed(str::parse::<Source>))]
    source: Option<Source>,
    /// A digest that a binary must have; can be repeated
    #[arg(long, value_name = "[VERSION/][ARCH/]BINARY=SHA256")]
    digest: Vec<Digest>,
    /// Start although some workers have certain blockers; those are left as they are
    #[arg(long)]
    skip_blocked_nodes: bool,
    /// Forget an unfinished run's stored settings, and begin a new run with only these flags
    #[arg(long)]
    pub reset: bool,
    #[command(flatten)]
    pub agent: Agent,

    #[command(flatten)]
    goals: super::maintenance::Goals,
    /// When to drain; auto drains for a new minor version or containerd, OS updates, a reboot or a node with devices [default: auto]
    #[arg(long, value_name = "WHEN", value_parser = one_of::<DrainMode>(&["auto", "always", "never"]), help_heading = "Drain")]
    drain: Option<DrainMode>,
    /// How long a drain may take before its worker is uncordoned, unchanged [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = "Drain")]
    drain_timeout: Option<GoDuration>,
    /// Evict pods that use emptyDir volumes, whose data is then lost
    #[arg(long, help_heading = "Drain")]
    delete_emptydir_data: bool,
    /// Evict pods that no controller will start again
    #[arg(long, help_heading = "Drain")]
    force: bool,
    /// Leave pods with these labels running on their node
    #[arg(long, value_name = "SELECTOR", value_parser = selector::parse, help_heading = "Drain")]
    skip_pods: Option<LabelSelector>,
    /// How long a drained node waits for its volumes to detach, before it goes on regardless [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = "Drain")]
    volume_detach_timeout: Option<GoDuration>,

    #[command(flatten)]
    policy: Policy,

    /// Carry hosts' hand edits over, now and in later upgrades
    #[arg(long, help_heading = "Hosts")]
    keep_edits: bool,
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

    #[command(flatten)]
    host: super::host::Host,

    /// What holds where no flag is given, if not the defaults.
    #[arg(skip)]
    base: Option<Box<ClusterUpgradeSpec>>,
    /// What a node has named for the minor versions on the way.
    #[arg(skip)]
    resolved: Vec<Version>,
}

impl Goal {
    /// `refit plan` then shows where the cluster stands.
    pub fn is_absent(&self) -> bool {
        self.to.is_none() && !self.has_maintenance()
    }

    pub fn exact_version(&self) -> Option<&Version> {
        self.to.as_ref()?.exact()
    }

    /// `version` is what `--to` has come to.
    pub fn spec(&self, version: Option<&Version>) -> ClusterUpgradeSpec {
        let mut spec = self.base.as_deref().cloned().unwrap_or_default();
        spec.version = version.cloned().map(Into::into);
        // Goals do not add up, or a forgotten one would reboot nodes.
        if version.is_none() && self.has_maintenance() {
            forget_goals(&mut spec.procedure, &Procedure::default());
        }
        self.apply_flags(&mut spec);
        spec
    }

    pub fn has_maintenance(&self) -> bool {
        self.goals.is_given() || self.host.names_runtime()
    }

    /// How nodes reach the source, before the version is known.
    pub fn procedure(&self, base: Option<&Procedure>) -> Procedure {
        let procedure = base.cloned().unwrap_or_default();
        let mut spec = ClusterUpgradeSpec { procedure, ..ClusterUpgradeSpec::default() };
        self.apply_flags(&mut spec);
        spec.procedure
    }

    pub fn pass_through(&mut self, releases: Vec<Version>) {
        self.resolved.extend(releases);
    }

    pub fn start_from(&mut self, base: ClusterUpgradeSpec) {
        self.base = Some(Box::new(base));
    }

    pub fn pins_digests(&self) -> bool {
        !self.digest.is_empty()
    }

    /// Sets what the flags that were given say, and leaves the rest.
    fn apply_flags(&self, spec: &mut ClusterUpgradeSpec) {
        let ClusterUpgradeSpec { version, every: _, via, node_selector, max_unavailable, pacing, procedure } =
            spec;
        let version = version.as_ref().and_then(VersionGoal::exact);
        self.goals.apply_flags(procedure, version.is_some());
        // An unfinished run's releases stay, for the minor versions that the flag does not name.
        via.retain(|kept| {
            version.is_some_and(|it| kept.minor() < it.minor())
                && self.via.iter().all(|it| it.minor() != kept.minor())
        });
        via.extend(self.via.iter().chain(&self.resolved).cloned());
        via.sort_by(Version::cmp_release);
        via.dedup();
        set(node_selector, self.selector.as_ref());
        pacing.skip_blocked_nodes |= self.skip_blocked_nodes;
        self.policy.apply_flags(pacing, procedure);
        let Procedure { source, digests, drain, kubeadm, ignore_preflight_errors, timeouts, host, .. } =
            procedure;
        self.host.apply_flags(host);
        set(max_unavailable, self.max_unavailable.as_ref());
        set(source, self.source.as_ref());
        set_list(digests, &self.digest);
        set(&mut drain.mode, self.drain.as_ref());
        set(&mut drain.timeout, self.drain_timeout.as_ref());
        drain.delete_empty_dir_data |= self.delete_emptydir_data;
        drain.force |= self.force;
        drain.skip_pods = self.skip_pods.clone().or(drain.skip_pods.take());
        set(&mut drain.volume_detach_timeout, self.volume_detach_timeout.as_ref());
        kubeadm.patches = self.kubeadm_patches.clone().or(kubeadm.patches.take());
        set_list(&mut kubeadm.skip_phases, &self.kubeadm_skip_phases);
        kubeadm.skip_etcd |= self.skip_etcd;
        kubeadm.keep_edits |= self.keep_edits;
        set_list(ignore_preflight_errors, &self.ignore_preflight_errors);
        set(&mut timeouts.kubelet, self.kubelet_timeout.as_ref());
        set(&mut timeouts.step, self.step_timeout.as_ref());
    }
}

/// Gives it the `standing` goals for hosts, and leaves the rest.
pub fn forget_goals(procedure: &mut Procedure, standing: &Procedure) {
    (procedure.reboot, procedure.maintenance) = (standing.reboot, standing.maintenance);
    procedure.host.runtime.clone_from(&standing.host.runtime);
}

pub(super) fn set<T: Clone>(field: &mut T, flag: Option<&T>) {
    if let Some(value) = flag {
        field.clone_from(value);
    }
}

pub(super) fn set_list<T: Clone>(field: &mut Vec<T>, flag: &[T]) {
    if !flag.is_empty() {
        flag.clone_into(field);
    }
}

/// One of the words that the field of a kind takes.
pub(super) fn one_of<T>(words: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(words).try_map(|word| serde_json::from_value(word.into()))
}

pub(super) fn duration(text: &str) -> Result<GoDuration, &'static str> {
    let sensible = |duration: &GoDuration| {
        let length = Duration::from(*duration);
        !duration.is_negative() && length.subsec_nanos() == 0 && (1..=720 * 3600).contains(&length.as_secs())
    };
    text.trim()
        .parse()
        .ok()
        .filter(sensible)
        .ok_or("give whole seconds, minutes or hours, from 1s to 720h, such as 1m30s")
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

#[cfg(test)]
mod tests {
    use clap::Parser;
    use serde_json::{from_value, json};

    use crate::args::{Cli, Command};

    #[test]
    fn a_flag_overrules_a_policy_even_with_its_default_and_the_rest_stands() {
        let arguments = "refit plan --to 1.34.3 --max-unavailable 1 --drain auto --force".split(' ');
        let Command::Plan { mut goal, .. } = Cli::parse_from(arguments).command else { panic!("not a plan") };
        let policy = |budget, drain| json!({"version": "v1.34.3", "source": "file:///bin", "maxUnavailable": budget, "drain": drain});
        goal.start_from(from_value(policy(5, json!({"mode": "never", "timeout": "1m"}))).unwrap());
        assert_eq!(
            goal.spec(goal.exact_version()),
            from_value(policy(1, json!({"force": true, "timeout": "1m"}))).unwrap()
        );
    }
}

use std::time::Duration;

use kube::core::Duration as GoDuration;
use refit_protocol::{Digest, Maintenance, Source, Version};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{DrainPolicy, Gates, Hooks, schema};

/// How each node is upgraded, whatever started the upgrade.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Procedure {
    /// Where nodes get kubeadm, kubelet and kubectl: an HTTPS mirror of the official release site,
    /// `file:///FOLDER` on the node, or `image:REFERENCE` in EKS Anywhere's layout.
    #[serde(default)]
    #[schemars(schema_with = "schema::source")]
    pub source: Source,
    /// Digests that the binaries must have, each as `[VERSION/][ARCHITECTURE/]BINARY=SHA256`; without a version,
    /// the target's. A mirror's own checksum proves only that a download is whole.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::digests")]
    pub digests: Vec<Digest>,
    /// When and how pods are evicted before a node's kubelet is replaced.
    #[serde(default)]
    pub drain: DrainPolicy,
    #[serde(flatten)]
    pub host: crate::HostSettings,
    /// What is passed to `kubeadm upgrade`.
    #[serde(default)]
    pub kubeadm: KubeadmOptions,
    /// Preflight checks, Refit's or kubeadm's, that may fail without stopping the upgrade; or `all`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::names")]
    pub ignore_preflight_errors: Vec<String>,
    /// How long the work on a host may take.
    #[serde(default)]
    pub timeouts: Timeouts,
    /// What must be true after each node, and throughout a canary's soak.
    #[serde(default)]
    pub gates: Gates,
    /// Jobs of your own that run around each node's drain.
    #[serde(default)]
    pub hooks: Hooks,
    /// Reboot each node after its kubelet is replaced, before it is uncordoned.
    #[serde(default)]
    pub reboot: bool,
    /// What every selected node gets once in a run if it needs it, with a new version or without.
    #[serde(default, skip_serializing_if = "Maintenance::is_empty")]
    pub maintenance: Maintenance,
}

impl Procedure {
    /// The same for a release on the way to `target`. `None` if the source holds only the target.
    pub fn for_release(&self, target: &Version, release: &Version) -> Option<Self> {
        if release == target {
            return Some(self.clone());
        }
        Some(Self {
            source: self.source.for_release(target, release)?,
            digests: self.digests.iter().map(|digest| digest.of_release(target)).collect(),
            ..self.clone()
        })
    }

    pub fn names_runtime(&self) -> bool {
        self.host.runtime.containerd.is_some() || self.host.runtime.cni_plugins.is_some()
    }

    /// Only a host can tell whether the source image has a containerd, and which.
    pub fn may_take_runtime_from_image(&self) -> bool {
        matches!(self.source, Source::Image(_)) && !self.host.runtime.keep
    }

    pub fn ignores(&self, check: &str) -> bool {
        let mut listed = self.ignore_preflight_errors.iter();
        listed.any(|it| it.eq_ignore_ascii_case("all") || it.eq_ignore_ascii_case(check))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KubeadmOptions {
    /// A folder on every node that holds kubeadm patches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::folder")]
    pub patches: Option<String>,
    /// Phases to skip, such as `addon/coredns`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::names")]
    pub skip_phases: Vec<String>,
    /// Leave etcd as it is.
    #[serde(default)]
    pub skip_etcd: bool,
    /// Carry each host's hand edits to its manifests and its kubelet's configuration over, in this upgrade
    /// and in later ones.
    #[serde(default)]
    pub keep_edits: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Timeouts {
    /// How long a new kubelet has to become healthy before a worker restores the old one.
    #[schemars(schema_with = "schema::duration")]
    pub kubelet: GoDuration,
    /// How long Refit waits to hear from a host in any one step before it halts the upgrade. It waits
    /// longer where `kubelet`, or kubeadm on a control plane, allows the host more.
    #[schemars(schema_with = "schema::duration")]
    pub step: GoDuration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { kubelet: minutes(2), step: minutes(20) }
    }
}

impl Timeouts {
    /// The time for a step in which the host allows itself `own`. It is not called broken before that is over,
    /// unless `step` alone was cut short.
    pub fn step_allowing(&self, own: Duration) -> GoDuration {
        /// To put the old files back and report.
        const UNDOING: Duration = Duration::from_mins(5);
        let usual = Self::default();
        if self.step < usual.step && self.kubelet <= usual.kubelet {
            return self.step;
        }
        Duration::from(self.step).max(own.saturating_add(UNDOING)).into()
    }
}

pub fn minutes(count: u64) -> GoDuration {
    Duration::from_mins(count).into()
}

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Channel, DecodeError, HostOptions, Maintenance, Outcome, Source, Version};

/// One step of one node's update.
///
/// Asking again for the same `id` and `step` is always safe: the agent joins
/// work under way, or repeats the answer that its journal holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    /// The same for every step of an update, and new for a retry.
    pub id: String,
    pub step: Step,
    /// The name of the host's Node.
    pub node: String,
    pub role: Role,
    /// The kubelet's version. On a control plane, the static pods may be ahead of it.
    pub from: Version,
    pub target: Version,
    /// For a worker that skips minor versions: one release of each, oldest first. Their kubeadm runs before
    /// the target's, since a release may migrate a host's files only once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub via: Vec<Version>,
    /// For [`Step::Check`] and [`Step::Stage`]: the node's later targets on the route, oldest first. The host
    /// is checked for them too, and gets their images.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub later: Vec<Version>,
    #[serde(default)]
    pub scope: Scope,
    /// For a control plane: etcd is taken at least to this patch release, unless the user has pinned it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub etcd_floor: Option<Version>,
    /// For [`Step::Resolve`]: what the source is asked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub channels: Vec<Channel>,
    /// `NAMESPACE/NAME` of the step's pod, where a control plane keeps [`crate::PROGRESS_ANNOTATION`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    pub source: Source,
    #[serde(default)]
    pub digests: Vec<Digest>,
    #[serde(default)]
    pub kubeadm: Kubeadm,
    /// Names of Refit's checks and of kubeadm's, in any case, or `all`.
    #[serde(default)]
    pub ignore_preflight_errors: Vec<String>,
    /// How long the new kubelet has to become healthy.
    pub kubelet_timeout_seconds: u64,
    /// For [`Step::ControlPlane`]: the new content of kube-vip's manifest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kube_vip_manifest: Option<String>,
    /// For [`Step::Reboot`]: the boot that is to end, as in the Node's `bootID`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot_id: Option<String>,
    /// Whether the node's pods were evicted, so that the kubelet's record of them can go.
    #[serde(default)]
    pub drained: bool,
    #[serde(default)]
    pub host: HostOptions,
    #[serde(default, skip_serializing_if = "Maintenance::is_empty")]
    pub maintenance: Maintenance,
    /// For the checks: whether the node will be drained for OS updates, so that the runtime's packages may move.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub will_be_drained: bool,
    /// For [`Step::Clean`]: whether the etcd snapshots go too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub delete_snapshots: bool,
}

impl Request {
    /// JSON without a dollar sign, since the kubelet expands `$(NAME)` and `$$` in variables.
    pub fn encode(&self) -> String {
        crate::encode(self).replace('$', "\\u0024")
    }

    pub fn decode(text: &str) -> Result<Self, DecodeError> {
        crate::decode(text)
    }

    /// The same request for another release of the route. `None` if the source holds only the target.
    pub fn for_release(&self, release: &Version) -> Option<Self> {
        Some(Self {
            target: release.clone(),
            source: self.source.for_release(&self.target, release)?,
            digests: self.digests.iter().map(|digest| digest.of_release(&self.target)).collect(),
            ..self.clone()
        })
    }

    /// Whether the host's own copy of the binary is to become the target's.
    pub fn replaces(&self, binary: Binary) -> bool {
        match self.scope {
            Scope::KubeletStays if self.role != Role::Worker => binary != Binary::Kubelet,
            Scope::Etcd if self.role != Role::Worker => false,
            Scope::VersionStays => false,
            _ => true,
        }
    }

    /// The release of the kubelet that runs once the update is done.
    pub fn next_kubelet(&self) -> &Version {
        if self.replaces(Binary::Kubelet) { &self.target } else { &self.from }
    }

    /// Whether this very step puts the target's kubelet in place.
    pub fn installs_kubelet(&self) -> bool {
        (self.step == Step::Apply && self.scope != Scope::VersionStays)
            || (self.step == Step::ControlPlane && self.scope == Scope::WithKubelet)
    }

    /// The step of a request that may be unreadable otherwise, such as one in another protocol version.
    pub fn step_of(text: &str) -> Option<Step> {
        #[derive(Deserialize)]
        struct Header {
            step: Step,
        }
        serde_json::from_str(text).ok().map(|Header { step }| step)
    }
}

/// What [`Step::ControlPlane`] replaces. A worker heeds only the last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    /// The static pods. [`Step::Apply`] follows, after a drain.
    #[default]
    BeforeKubelet,
    /// The static pods and the kubelet, in one restart of a node that is drained already.
    WithKubelet,
    /// The static pods, kubeadm and kubectl. The kubelet's turn comes at a later stage.
    KubeletStays,
    /// Only etcd, to the request's floor. The target is the version that the control plane runs.
    Etcd,
    /// No release of Kubernetes: the node is only maintained. The target is the version that it runs.
    VersionStays,
}

impl Scope {
    pub fn replaces_kubelet(self) -> bool {
        matches!(self, Self::BeforeKubelet | Self::WithKubelet)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    /// Asks the host's source for the newest release of each of the request's channels. Changes nothing.
    Resolve,
    /// Checks the host. Changes neither the journal nor what runs, but may leave images and suggested patches.
    Check,
    /// Checks the host, then fetches and verifies the binaries. Changes nothing that runs.
    Stage,
    /// Control planes only: snapshots etcd if first, then replaces what the request's [`Scope`] names.
    ControlPlane,
    /// Runs kubeadm on a worker; then, on any node, swaps and restarts the kubelet.
    Apply,
    /// Workers only: puts back what the [`Step::Apply`] with the same `id`, `from` and `target` replaced.
    Restore,
    /// Installs the OS updates that were staged. Nothing undoes that.
    UpdateOs,
    /// Reboots the host, unless it has rebooted since `boot_id`. The report may be lost with the boot.
    Reboot,
    /// Removes what the agent keeps on the host.
    Clean,
}

impl Step {
    /// What counts when the host's journal cannot be asked how far this step came.
    pub fn unknown_outcome(self) -> Outcome {
        match self {
            Self::Resolve | Self::Check | Self::Stage => Outcome::Untouched,
            Self::ControlPlane
            | Self::Apply
            | Self::Restore
            | Self::UpdateOs
            | Self::Reboot
            | Self::Clean => Outcome::Broken,
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Resolve => "resolve",
            Self::Check => "check",
            Self::Stage => "stage",
            Self::ControlPlane => "control-plane",
            Self::Apply => "apply",
            Self::Restore => "restore",
            Self::UpdateOs => "update-os",
            Self::Reboot => "reboot",
            Self::Clean => "clean",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Worker,
    /// Runs `kubeadm upgrade apply`. Known only once the node starts, so
    /// [`Step::Stage`] must treat both kinds of control plane alike.
    FirstControlPlane,
    /// Runs `kubeadm upgrade node`.
    ControlPlane,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Kubeadm {
    /// A folder on the node, for kubeadm's `--patches`.
    pub patches: Option<String>,
    /// Phases of `upgrade apply` or `upgrade node`; each command gets those that it knows.
    pub skip_phases: Vec<String>,
    /// Passes `--etcd-upgrade=false`.
    pub skip_etcd: bool,
    /// Carries the host's hand edits over, in this upgrade and in later ones.
    pub keep_edits: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Binary {
    Kubeadm,
    Kubelet,
    Kubectl,
}

impl Binary {
    pub const ALL: [Self; 3] = [Self::Kubeadm, Self::Kubelet, Self::Kubectl];

    pub fn name(self) -> &'static str {
        match self {
            Self::Kubeadm => "kubeadm",
            Self::Kubelet => "kubelet",
            Self::Kubectl => "kubectl",
        }
    }
}

impl fmt::Display for Binary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A digest that the user pinned, written `[VERSION/][ARCHITECTURE/]BINARY=SHA256`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Digest {
    /// Without one the digest is of the target.
    pub version: Option<Version>,
    /// As in Go, such as `arm64`. Without one the digest holds on every node.
    pub architecture: Option<String>,
    pub binary: Binary,
    /// 64 lower-case hexadecimal digits.
    pub sha256: String,
}

impl Digest {
    /// With its release spelled out, so that it means the same beside another target.
    #[must_use]
    pub fn of_release(&self, target: &Version) -> Self {
        Self { version: Some(self.version.as_ref().unwrap_or(target).clone()), ..self.clone() }
    }

    /// Whether it pins a binary of the request's target.
    pub fn is_of(&self, target: &Version) -> bool {
        self.version.as_ref().is_none_or(|own| own.is_same_release(target))
    }

    pub fn holds_on(&self, architecture: &str) -> bool {
        self.architecture.as_ref().is_none_or(|own| own == architecture)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "a digest is [VERSION/][ARCHITECTURE/]BINARY=SHA256: kubeadm, kubelet or kubectl, then 64 hexadecimal digits"
)]
pub struct InvalidDigest;

impl FromStr for Digest {
    type Err = InvalidDigest;

    fn from_str(text: &str) -> Result<Self, InvalidDigest> {
        let text = text.trim().to_ascii_lowercase();
        let (file, sha256) = text.split_once('=').ok_or(InvalidDigest)?;
        let release = file.split_once('/').and_then(|(first, rest)| Some((first.parse().ok()?, rest)));
        let (version, file) = release.map_or((None, file), |(version, rest)| (Some(version), rest));
        let (architecture, name) = file.split_once('/').map_or((None, file), |(a, name)| (Some(a), name));
        let binary = Binary::ALL.into_iter().find(|binary| binary.name() == name).ok_or(InvalidDigest)?;
        if !is_digest_for(architecture, sha256) {
            return Err(InvalidDigest);
        }
        Ok(Self { version, architecture: architecture.map(str::to_owned), binary, sha256: sha256.to_owned() })
    }
}

pub(crate) fn is_digest_for(architecture: Option<&str>, sha256: &str) -> bool {
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|b| b.is_ascii_alphanumeric());
    sha256.len() == 64 && sha256.bytes().all(|b| b.is_ascii_hexdigit()) && architecture.is_none_or(is_word)
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(version) = &self.version {
            write!(f, "{version}/")?;
        }
        if let Some(architecture) = &self.architecture {
            write!(f, "{architecture}/")?;
        }
        write!(f, "{}={}", self.binary, self.sha256)
    }
}

crate::serde_as_text!(Digest);

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = r#"{"protocol":2,"id":"u1","step":"control-plane","node":"cp","role":"first-control-plane",
        "from":"v1.33.4","target":"v1.34.3","source":"file:///opt/$(HOME)/$$","kubeletTimeoutSeconds":120}"#;

    #[test]
    fn the_kubelet_finds_nothing_to_expand() {
        let request = Request::decode(STORED).unwrap();
        assert_eq!(request.source, Source::Folder("/opt/$(HOME)/$$".into()));
        assert!(!request.encode().contains('$'));
        assert_eq!(Request::decode(&request.encode()).unwrap(), request);
    }

    #[test]
    fn another_protocol_is_named_before_its_fields_are_read() {
        assert!(matches!(Request::decode(r#"{"protocol":4}"#), Err(DecodeError::OtherProtocol(4))));
    }

    #[test]
    fn digests() {
        let digest: Digest = format!("arm64/kubelet={}", "AB".repeat(32)).parse().unwrap();
        assert_eq!(digest.to_string(), format!("arm64/kubelet={}", "ab".repeat(32)));
        assert!(digest.holds_on("arm64") && !digest.holds_on("amd64"));
        assert!(Digest { architecture: None, ..digest }.holds_on("amd64"));
        for file in ["etcd", "/kubelet", "a/b/kubelet"] {
            assert_eq!(format!("{file}={}", "ab".repeat(32)).parse::<Digest>(), Err(InvalidDigest));
        }
        assert_eq!("kubelet=abc".parse::<Digest>(), Err(InvalidDigest));
    }
}

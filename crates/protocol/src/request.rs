use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{DecodeError, HostOptions, Outcome, Source, Version};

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
    pub from: Version,
    pub target: Version,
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

    /// The step of a request that may be unreadable otherwise, such as one in another protocol version.
    pub fn step_of(text: &str) -> Option<Step> {
        #[derive(Deserialize)]
        struct Header {
            step: Step,
        }
        serde_json::from_str(text).ok().map(|Header { step }| step)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    /// Checks the host. Changes neither the journal nor what runs, but may leave images and suggested patches.
    Check,
    /// Checks the host, then fetches and verifies the binaries. Changes nothing that runs.
    Stage,
    /// Control planes only, before the drain: snapshots etcd if first, then runs kubeadm.
    ControlPlane,
    /// Runs kubeadm on a worker; then, on any node, swaps and restarts the kubelet.
    Apply,
    /// Workers only: puts back what the [`Step::Apply`] with the same `id`, `from` and `target` replaced.
    Restore,
    /// Reboots the host, unless it has rebooted since `boot_id`. The report may be lost with the boot.
    Reboot,
    /// Removes what the agent keeps on the host.
    Clean,
}

impl Step {
    /// What counts when the host's journal cannot be asked how far this step came.
    pub fn unknown_outcome(self) -> Outcome {
        match self {
            Self::Check | Self::Stage => Outcome::Untouched,
            Self::ControlPlane | Self::Apply | Self::Restore | Self::Reboot | Self::Clean => Outcome::Broken,
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Check => "check",
            Self::Stage => "stage",
            Self::ControlPlane => "control-plane",
            Self::Apply => "apply",
            Self::Restore => "restore",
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

/// A digest that the user pinned, written `[ARCHITECTURE/]BINARY=SHA256`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Digest {
    /// As in Go, such as `arm64`. Without one the digest holds on every node.
    pub architecture: Option<String>,
    pub binary: Binary,
    /// 64 lower-case hexadecimal digits.
    pub sha256: String,
}

impl Digest {
    pub fn holds_on(&self, architecture: &str) -> bool {
        self.architecture.as_ref().is_none_or(|own| own == architecture)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a digest is [ARCHITECTURE/]BINARY=SHA256: kubeadm, kubelet or kubectl, then 64 hexadecimal digits")]
pub struct InvalidDigest;

impl FromStr for Digest {
    type Err = InvalidDigest;

    fn from_str(text: &str) -> Result<Self, InvalidDigest> {
        let text = text.trim().to_ascii_lowercase();
        let (file, sha256) = text.split_once('=').ok_or(InvalidDigest)?;
        let (architecture, name) = file.split_once('/').map_or((None, file), |(a, name)| (Some(a), name));
        let binary = Binary::ALL.into_iter().find(|binary| binary.name() == name).ok_or(InvalidDigest)?;
        if !is_digest_for(architecture, sha256) {
            return Err(InvalidDigest);
        }
        Ok(Self { architecture: architecture.map(str::to_owned), binary, sha256: sha256.to_owned() })
    }
}

pub(crate) fn is_digest_for(architecture: Option<&str>, sha256: &str) -> bool {
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|b| b.is_ascii_alphanumeric());
    sha256.len() == 64 && sha256.bytes().all(|b| b.is_ascii_hexdigit()) && architecture.is_none_or(is_word)
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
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

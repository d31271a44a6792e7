//! What a request says about a host's packages, its container runtime and its way to downloads.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Source, Version};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HostOptions {
    pub packages: PackageUse,
    pub containerd: Option<Release>,
    pub cni_plugins: Option<Release>,
    /// Take neither containerd nor the CNI plugins from a source image.
    pub keep_runtime: bool,
    pub network: Network,
}

impl HostOptions {
    pub fn release(&self, component: Component) -> Option<&Release> {
        match component {
            Component::Containerd => self.containerd.as_ref(),
            Component::CniPlugins => self.cni_plugins.as_ref(),
        }
    }
}

/// Whether a host whose kubelet belongs to a package is upgraded through packages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PackageUse {
    /// Unless the user named a source, which is then obeyed.
    #[default]
    Auto,
    Always,
    Never,
}

impl PackageUse {
    pub fn applies(self, source: &Source) -> bool {
        match self {
            Self::Auto => *source == Source::default(),
            Self::Always => true,
            Self::Never => false,
        }
    }
}

/// A part of the container runtime that is released as one archive of programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Component {
    Containerd,
    CniPlugins,
}

impl Component {
    pub const ALL: [Self; 2] = [Self::Containerd, Self::CniPlugins];

    pub fn name(self) -> &'static str {
        match self {
            Self::Containerd => "containerd",
            Self::CniPlugins => "cni-plugins",
        }
    }

    /// The names of a release's archive and of the file with its digest.
    pub fn files(self, version: &Version, architecture: &str) -> [String; 2] {
        let (archive, suffix) = match self {
            Self::Containerd => {
                let number = version.to_string().replacen('v', "", 1);
                (format!("containerd-{number}-linux-{architecture}.tar.gz"), "sha256sum")
            }
            Self::CniPlugins => (format!("cni-plugins-linux-{architecture}-{version}.tgz"), "sha256"),
        };
        let checksum = format!("{archive}.{suffix}");
        [archive, checksum]
    }

    /// A mirror holds each release's files in a folder named for its version.
    pub fn source(self, release: &Release) -> Source {
        let repository = match self {
            Self::Containerd => "containerd/containerd",
            Self::CniPlugins => "containernetworking/plugins",
        };
        let official = || Source::Mirror(format!("https://github.com/{repository}/releases/download"));
        release.source.clone().unwrap_or_else(official)
    }
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    pub version: Version,
    /// A mirror or a folder, instead of the project's own site.
    #[serde(default)]
    pub source: Option<Source>,
    #[serde(default)]
    pub digests: Vec<ArchiveDigest>,
}

/// A digest that the user pinned for a release's archive, written `[ARCHITECTURE=]SHA256`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArchiveDigest {
    pub architecture: Option<String>,
    pub sha256: String,
}

impl ArchiveDigest {
    pub fn holds_on(&self, architecture: &str) -> bool {
        self.architecture.as_ref().is_none_or(|own| own == architecture)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("an archive's digest is [ARCHITECTURE=]SHA256, with 64 hexadecimal digits")]
pub struct InvalidArchiveDigest;

impl FromStr for ArchiveDigest {
    type Err = InvalidArchiveDigest;

    fn from_str(text: &str) -> Result<Self, InvalidArchiveDigest> {
        let text = text.trim().to_ascii_lowercase();
        let (architecture, sha256) = text.split_once('=').map_or((None, &*text), |(a, sum)| (Some(a), sum));
        if !crate::request::is_digest_for(architecture, sha256) {
            return Err(InvalidArchiveDigest);
        }
        Ok(Self { architecture: architecture.map(str::to_owned), sha256: sha256.to_owned() })
    }
}

impl fmt::Display for ArchiveDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(architecture) = &self.architecture {
            write!(f, "{architecture}=")?;
        }
        f.write_str(&self.sha256)
    }
}

crate::serde_as_text!(ArchiveDigest);

/// How the agent reaches mirrors and package repositories. It holds no credentials.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Network {
    pub proxy: Option<ProxyUrl>,
    pub no_proxy: Vec<String>,
    /// The Secret that fills [`crate::PROXY_VARIABLES`].
    pub proxy_secret: Option<String>,
    /// PEM certificates that are trusted beside the host's own.
    pub certificate_authority: Option<String>,
}

/// `http://HOST[:PORT]` or `https://HOST[:PORT]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProxyUrl(String);

/// These never repeat the text, which may hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidProxy {
    #[error("a proxy is http://HOST:PORT or https://HOST:PORT")]
    Malformed,
    #[error("a proxy's URL is stored in the cluster, so its user and password belong in a Secret")]
    Credentials,
}

impl FromStr for ProxyUrl {
    type Err = InvalidProxy;

    fn from_str(text: &str) -> Result<Self, InvalidProxy> {
        if text.contains('@') {
            return Err(InvalidProxy::Credentials);
        }
        let url = text.trim().trim_end_matches('/');
        let place = url.strip_prefix("http://").or_else(|| url.strip_prefix("https://"));
        let is_place = |place: &str| {
            place.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[')
                && place.chars().all(|c| c.is_ascii_alphanumeric() || "-._:[]".contains(c))
        };
        if place.is_some_and(is_place) { Ok(Self(url.to_owned())) } else { Err(InvalidProxy::Malformed) }
    }
}

impl fmt::Display for ProxyUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

crate::serde_as_text!(ProxyUrl);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_that_the_user_named_is_obeyed() {
        let (official, own) = (Source::default(), Source::Folder("/new".into()));
        assert!(PackageUse::Auto.applies(&official) && !PackageUse::Auto.applies(&own));
        assert!(PackageUse::Always.applies(&own) && !PackageUse::Never.applies(&official));
    }

    #[test]
    fn a_proxy_holds_no_password() {
        assert_eq!(" http://[::1]:3128/".parse::<ProxyUrl>().unwrap().to_string(), "http://[::1]:3128");
        assert_eq!("http://me:secret@p.test".parse::<ProxyUrl>(), Err(InvalidProxy::Credentials));
        for text in ["p.test:3128", "socks5://p.test", "http://", "http://p.test/?secret", "http://a b"] {
            assert_eq!(text.parse::<ProxyUrl>(), Err(InvalidProxy::Malformed), "{text}");
        }
    }

    #[test]
    fn archive_digests() {
        for text in ["ab".repeat(32), format!("arm64={}", "ab".repeat(32))] {
            let digest: ArchiveDigest = text.to_uppercase().parse().unwrap();
            assert_eq!(digest.to_string(), text);
            assert_eq!((digest.holds_on("arm64"), digest.holds_on("amd64")), (true, !text.contains('=')));
        }
        for text in ["abc".to_owned(), format!("={}", "ab".repeat(32))] {
            assert_eq!(text.parse::<ArchiveDigest>(), Err(InvalidArchiveDigest));
        }
    }
}

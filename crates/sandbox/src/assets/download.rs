//! The projects' own releases, each checked against its published SHA-256.

use std::env::consts::{ARCH, OS};
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use flate2::read::GzDecoder;
use refit_protocol::{Source, Version};
use sha2::{Digest, Sha256};
use ureq::Agent;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

use super::variable;

pub const KUBERNETES_MIRROR: &str = "REFIT_KUBERNETES_MIRROR";
pub const KUBERNETES_SITE: &str = "https://dl.k8s.io/release";
const ETCD_MIRROR: &str = "REFIT_ETCD_MIRROR";
const ETCD_SITE: &str = "https://github.com/etcd-io/etcd/releases/download";
const ETCD_VERSION: &str = "v3.5.21";

pub struct Mirrors {
    kubernetes: Option<String>,
    etcd: Option<String>,
}

impl Mirrors {
    pub fn from_environment() -> Self {
        Self { kubernetes: variable(KUBERNETES_MIRROR), etcd: variable(ETCD_MIRROR) }
    }

    pub fn is_chosen(&self) -> bool {
        self.kubernetes.is_some() || self.etcd.is_some()
    }

    pub fn download(&self, version: &Version, programs: &[&str], bin: &Path) -> Result<()> {
        let kubernetes = site(KUBERNETES_MIRROR, self.kubernetes.as_deref().unwrap_or(KUBERNETES_SITE))?;
        let etcd = site(ETCD_MIRROR, self.etcd.as_deref().unwrap_or(ETCD_SITE))?;
        let (agent, architecture) = (agent()?, architecture()?);
        eprintln!("Downloading Kubernetes {version} and etcd {ETCD_VERSION} into {}", bin.display());
        fs::create_dir_all(bin)?;
        for &program in programs {
            let path = bin.join(program);
            let mut file = File::create(&path)?;
            if program == "etcd" {
                let release = format!("{etcd}/{ETCD_VERSION}");
                let url = format!("{release}/etcd-{ETCD_VERSION}-linux-{architecture}.tar.gz");
                let mut archive = tempfile::tempfile_in(bin)?;
                fetch(&agent, &url, &format!("{release}/SHA256SUMS"), &mut archive)?;
                archive.rewind()?;
                extract(archive, program, &mut file).with_context(|| format!("cannot unpack {url}"))?;
            } else {
                let url = format!("{kubernetes}/{version}/bin/linux/{architecture}/{program}");
                fetch(&agent, &url, &format!("{url}.sha256"), &mut file)?;
            }
            fs::set_permissions(path, Permissions::from_mode(0o755))?;
        }
        Ok(())
    }
}

fn site(variable: &str, url: &str) -> Result<String> {
    match url.parse() {
        Ok(Source::Mirror(url)) => Ok(url),
        _ => bail!("{variable} must be https://HOST/PATH, with no user, password or query"),
    }
}

fn architecture() -> Result<&'static str> {
    match (OS, ARCH) {
        ("linux", "x86_64") => Ok("amd64"),
        ("linux", "aarch64") => Ok("arm64"),
        _ => bail!(
            "there is no control plane to download for {OS} on {ARCH}; install micromamba or set KUBEBUILDER_ASSETS"
        ),
    }
}

fn agent() -> Result<Agent> {
    let roots = match variable("SSL_CERT_FILE") {
        None => RootCerts::WebPki,
        Some(path) => {
            let pem = fs::read(&path).with_context(|| format!("cannot read SSL_CERT_FILE ({path})"))?;
            let certificates = parse_pem(&pem).filter_map(|item| match item {
                Ok(PemItem::Certificate(certificate)) => Some(certificate),
                _ => None,
            });
            RootCerts::new_with_certs(&certificates.collect::<Vec<_>>())
        }
    };
    let config = Agent::config_builder()
        .https_only(true)
        .timeout_connect(Some(Duration::from_secs(30)))
        .timeout_global(Some(Duration::from_mins(30)))
        .tls_config(TlsConfig::builder().root_certs(roots).build());
    Ok(config.build().into())
}

fn fetch(agent: &Agent, url: &str, checksums_url: &str, file: &mut File) -> Result<()> {
    let get = |url: &str| {
        let advice = "check the version and the network, or set KUBEBUILDER_ASSETS";
        agent.get(url).call().with_context(|| format!("cannot download {url} ({advice})"))
    };
    let checksums = get(checksums_url)?.into_body().read_to_string()?;
    let expected = checksum_for(url, &checksums);
    let expected = expected.with_context(|| format!("{checksums_url} holds no checksum for {url}"))?;

    let mut body = get(url)?.into_body().into_reader();
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
    loop {
        let count = body.read(&mut buffer).with_context(|| format!("the download of {url} broke off"))?;
        if count == 0 {
            break;
        }
        hasher.update(&buffer[..count]);
        file.write_all(&buffer[..count])?;
    }
    let actual = hex::encode(hasher.finalize());
    ensure!(
        actual.eq_ignore_ascii_case(expected),
        "{url} has the SHA-256 {actual}, not the published {expected}; try again or use another mirror"
    );
    Ok(())
}

/// Reads a bare digest, or the line for this file in `sha256sum`'s format.
fn checksum_for<'a>(url: &str, checksums: &'a str) -> Option<&'a str> {
    let file = url.rsplit('/').next()?;
    checksums.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let digest = words.next().filter(|word| word.len() == 64 && hex::decode(word).is_ok())?;
        words.next().is_none_or(|name| name.trim_start_matches('*') == file).then_some(digest)
    })
}

/// Copies one file out, so that no path in the archive is ever written to.
fn extract(archive: File, program: &str, file: &mut File) -> Result<()> {
    for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with(program) {
            io::copy(&mut entry, file)?;
            return Ok(());
        }
    }
    bail!("it holds no {program}")
}

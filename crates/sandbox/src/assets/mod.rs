//! Finds or fetches the Kubernetes programs, and Prometheus.

mod conda;
mod download;
mod prometheus;
mod tools;

use std::env;
use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use refit_protocol::Version;
use sha2::{Digest, Sha256};

use download::{KUBERNETES_MIRROR, KUBERNETES_SITE};
pub(crate) use prometheus::{can_get_prometheus, prometheus, promtool};
pub use tools::Tool;

/// The version to fetch when none is asked for and none is installed.
pub const DEFAULT_VERSION: &str = "v1.34.3";

/// Marks a folder of the cache as whole.
const COMPLETE: &str = ".complete";

const CONTROL_PLANE: [&str; 5] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"];
const NODE: [&str; 3] = ["kubeadm", "kubelet", "kube-proxy"];

/// Which programs are wanted. The default is a control plane of any version.
#[derive(Clone, Debug, Default)]
pub struct Assets {
    pub version: Option<Version>,
    /// Adds kubeadm, kubelet and kube-proxy.
    pub node: bool,
}

impl Assets {
    /// One folder that holds them all: from `KUBEBUILDER_ASSETS` or `PATH`, else from the user's
    /// cache, which is filled from conda-forge or the official downloads. Blocks meanwhile.
    pub fn folder(&self) -> Result<PathBuf> {
        let chosen = variable("KUBEBUILDER_ASSETS").map(PathBuf::from);
        let folders: Vec<PathBuf> = chosen.iter().cloned().chain(search_path()).collect();
        if let Some(whole) = folders.iter().find(|folder| self.find_in(&[folder]).is_some()) {
            return Ok(std::path::absolute(whole)?);
        }
        if let Some(scattered) = self.find_in(&folders) {
            return gather(&scattered);
        }
        if let Some(chosen) = chosen {
            let version = self.version.as_ref().map(|version| format!(" at {version}")).unwrap_or_default();
            let programs = self.programs().join(", ");
            eprintln!(
                "KUBEBUILDER_ASSETS ({}) lacks some of {programs}{version}; using the cache.",
                chosen.display()
            );
        }
        self.fetch()
    }

    fn programs(&self) -> Vec<&'static str> {
        CONTROL_PLANE.into_iter().chain(NODE.into_iter().filter(|_| self.node)).collect()
    }

    fn find_in(&self, folders: &[impl AsRef<Path>]) -> Option<Vec<PathBuf>> {
        let found: Vec<_> = self.programs().iter().map(|name| find(name, folders)).collect::<Option<_>>()?;
        let Some(wanted) = &self.version else { return Some(found) };
        let mut telling =
            found.iter().filter(|path| path.ends_with("kube-apiserver") || path.ends_with("kubelet"));
        telling.all(|path| version_of(path).is_some_and(|it| it.is_same_release(wanted))).then_some(found)
    }

    fn fetch(&self) -> Result<PathBuf> {
        let version = self.version.clone().map_or_else(|| DEFAULT_VERSION.parse(), Ok)?;
        let name = format!("kubernetes-{version}{}", if self.node { "-node" } else { "" });
        cached(&name, |prefix| {
            let mirrors = download::Mirrors::from_environment();
            match conda::installer().filter(|_| !mirrors.is_chosen()) {
                Some(installer) => self.install(&installer, &version, prefix),
                None => mirrors.download(&version, &self.programs(), &prefix.join("bin")),
            }
        })
    }

    fn install(&self, installer: &Path, version: &Version, prefix: &Path) -> Result<()> {
        let number = version.to_string().replacen('v', "", 1);
        let parts = ["server", "client"].into_iter().chain(self.node.then_some("node"));
        let packages: Vec<_> =
            parts.map(|part| format!("kubernetes-{part}=={number}")).chain(["etcd".into()]).collect();
        let otherwise = format!("to download them instead, set {KUBERNETES_MIRROR}={KUBERNETES_SITE}");
        conda::install(installer, &packages, prefix, &format!("Kubernetes {version} and etcd"), &otherwise)
    }
}

/// Links programs from several folders into one.
fn gather(programs: &[PathBuf]) -> Result<PathBuf> {
    let programs: Vec<_> = programs.iter().map(std::path::absolute).collect::<Result<_, _>>()?;
    let digest = Sha256::digest(env::join_paths(&programs)?.as_encoded_bytes());
    cached(&format!("links-{}", hex::encode(&digest[..8])), |prefix| {
        let bin = prefix.join("bin");
        fs::create_dir_all(&bin)?;
        for program in &programs {
            symlink(program, bin.join(program.file_name().unwrap_or_default()))?;
        }
        Ok(())
    })
}

/// The `bin` folder of a cache entry, which one process fills while the others wait.
///
/// A conda prefix cannot be moved, so a marker, not a rename, says that an entry is whole.
fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = cache()?;
    let lock = fs::create_dir_all(&cache).and_then(|()| File::create(cache.join(format!("{name}.lock"))));
    let lock = lock.with_context(|| format!("cannot write to {}; set XDG_CACHE_HOME", cache.display()))?;
    lock.lock()?;

    let prefix = cache.join(name);
    let marker = prefix.join(COMPLETE);
    if !marker.exists() {
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        fill(&prefix)?;
        File::create(marker)?;
    }
    Ok(prefix.join("bin"))
}

/// Like [`cached`], but fetches nothing.
fn in_cache(name: &str) -> Option<PathBuf> {
    let prefix = cache().ok()?.join(name);
    prefix.join(COMPLETE).exists().then(|| prefix.join("bin"))
}

fn cache() -> Result<PathBuf> {
    let cache = variable("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(cache.context("there is no home folder for a cache; set XDG_CACHE_HOME")?.join("refit"))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn search_path() -> Vec<PathBuf> {
    env::var_os("PATH").iter().flat_map(env::split_paths).filter(|folder| folder.is_absolute()).collect()
}

fn find(program: &str, folders: &[impl AsRef<Path>]) -> Option<PathBuf> {
    let can_run = |file: fs::Metadata| file.is_file() && file.permissions().mode() & 0o111 != 0;
    folders.iter().map(|folder| folder.as_ref().join(program)).find(|path| path.metadata().is_ok_and(can_run))
}

/// Reads `Kubernetes v1.34.3`.
fn version_of(program: &Path) -> Option<Version> {
    let output = Command::new(program).arg("--version").output().ok()?;
    String::from_utf8_lossy(&output.stdout).split_whitespace().last()?.parse().ok()
}

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use refit_protocol::Version;

use super::download::{KUBERNETES_MIRROR, KUBERNETES_SITE};
use crate::Process;

pub fn installer() -> Option<PathBuf> {
    let folders = super::search_path();
    ["micromamba", "conda"].iter().find_map(|name| super::find(name, &folders))
}

pub fn install(installer: &Path, version: &Version, node: bool, prefix: &Path) -> Result<()> {
    eprintln!("Installing Kubernetes {version} and etcd from conda-forge into {}", prefix.display());
    let number = version.to_string().replacen('v', "", 1);
    let parts = ["server", "client"].into_iter().chain(node.then_some("node"));
    let log = tempfile::NamedTempFile::new()?;
    let mut command = Command::new(installer);
    command
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .arg("etcd")
        .args(parts.map(|part| format!("kubernetes-{part}=={number}")))
        .stdout(log.as_file().try_clone()?)
        .stderr(log.as_file().try_clone()?);
    // An installer that outlived this process would write to the cache without its lock.
    ensure!(
        Process::spawn(&mut command)?.wait()?.success(),
        "{} could not install Kubernetes {version}; to download it instead, set \
         {KUBERNETES_MIRROR}={KUBERNETES_SITE}\n{}",
        installer.display(),
        String::from_utf8_lossy(&fs::read(log.path())?).trim()
    );
    Ok(())
}

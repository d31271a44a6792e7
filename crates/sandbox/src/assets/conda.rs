use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use refit_protocol::Version;

use super::download::{KUBERNETES_MIRROR, KUBERNETES_SITE};

pub fn installer() -> Option<PathBuf> {
    let folders = super::search_path();
    ["micromamba", "conda"].iter().find_map(|name| super::find(name, &folders))
}

pub fn install(installer: &Path, version: &Version, node: bool, prefix: &Path) -> Result<()> {
    eprintln!("Installing Kubernetes {version} and etcd from conda-forge into {}", prefix.display());
    let number = version.to_string().replacen('v', "", 1);
    let parts = ["server", "client"].into_iter().chain(node.then_some("node"));
    let output = Command::new(installer)
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .arg("etcd")
        .args(parts.map(|part| format!("kubernetes-{part}=={number}")))
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot run {}", installer.display()))?;
    ensure!(
        output.status.success(),
        "{} could not install Kubernetes {version}; to download it instead, set \
         {KUBERNETES_MIRROR}={KUBERNETES_SITE}\n{}",
        installer.display(),
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}

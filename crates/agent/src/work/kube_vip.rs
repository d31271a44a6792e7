//! kube-vip's static pod, which kubeadm does not know of.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::host::{files, manifests};

pub const MANIFEST: &str = "/etc/kubernetes/manifests/kube-vip.yaml";

/// Keeps the manifest that it replaces at `previous`. Safe to run again.
pub fn replace(manifest: &Path, content: &str, previous: &Path) -> Result<()> {
    let old = fs::read(manifest).with_context(|| format!("cannot read {}", manifest.display()))?;
    if old == content.as_bytes() {
        return Ok(());
    }
    files::install(&*old, previous, 0o600, None)?;
    manifests::place(manifest, content.as_bytes(), files::mode(manifest)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_run_keeps_the_first_runs_backup() {
        let folder = tempfile::tempdir().unwrap();
        let [manifest, previous] = ["kube-vip.yaml", "previous"].map(|name| folder.path().join(name));
        assert!(replace(&manifest, "new", &previous).is_err());
        fs::write(&manifest, "old").unwrap();
        (0..2).for_each(|_| replace(&manifest, "new", &previous).unwrap());
        assert_eq!([manifest, previous].map(|file| fs::read_to_string(file).unwrap()), ["new", "old"]);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }
}

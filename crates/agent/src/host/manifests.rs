//! The static pod manifests that kubeadm writes.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;

use super::files;

pub const API_SERVER: &str = "kube-apiserver";
pub const ETCD: &str = "etcd";
const COMPONENTS: [&str; 4] = [ETCD, API_SERVER, "kube-controller-manager", "kube-scheduler"];

fn path(component: &str) -> PathBuf {
    format!("/etc/kubernetes/manifests/{component}.yaml").into()
}

pub fn exists(component: &str) -> bool {
    path(component).exists()
}

pub fn components() -> Vec<&'static str> {
    COMPONENTS.into_iter().filter(|component| exists(component)).collect()
}

/// When a manifest was last written or moved, so that even one that kubeadm put back shows.
pub fn changed_at() -> Option<(i64, i64)> {
    let times = COMPONENTS.iter().filter_map(|component| path(component).metadata().ok());
    times.map(|file| (file.ctime(), file.ctime_nsec())).max()
}

/// The value of one of a component's flags.
pub fn flag(component: &str, name: &str) -> Result<String> {
    let path = path(component);
    let pod: Value = files::read_yaml(&path)?.unwrap_or_default();
    let container = &pod["spec"]["containers"][0];
    let words = ["command", "args"].into_iter().filter_map(|field| container[field].as_array()).flatten();
    words
        .filter_map(|word| word.as_str()?.strip_prefix("--")?.strip_prefix(name)?.strip_prefix('='))
        .next_back()
        .map(str::to_owned)
        .with_context(|| format!("{} has no --{name}", path.display()))
}

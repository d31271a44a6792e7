//! The static pod manifests that kubeadm writes.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use refit_protocol::Version;
use serde_json::Value;

use super::files;

pub const API_SERVER: &str = "kube-apiserver";
pub const ETCD: &str = "etcd";
/// Each has a Lease of its own name.
pub const CONTROLLERS: [&str; 2] = ["kube-controller-manager", "kube-scheduler"];
const COMPONENTS: [&str; 4] = [ETCD, API_SERVER, CONTROLLERS[0], CONTROLLERS[1]];

pub const FOLDER: &str = "/etc/kubernetes/manifests";

pub fn path(component: &str) -> PathBuf {
    path_in(Path::new(FOLDER), component)
}

pub fn path_in(folder: &Path, component: &str) -> PathBuf {
    folder.join(format!("{component}.yaml"))
}

/// Writes a manifest where the kubelet is watching. It runs every file there, but for hidden ones.
pub fn place(manifest: &Path, content: &[u8], mode: u32) -> Result<()> {
    let hidden = manifest.with_file_name(".refit");
    files::write(&hidden, content, mode)?;
    fs::rename(&hidden, manifest).with_context(|| format!("cannot write {}", manifest.display()))?;
    files::sync_parent(manifest)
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

/// Null if the host has no such manifest.
pub fn read(component: &str) -> Result<Value> {
    Ok(files::read_yaml(&path(component))?.unwrap_or_default())
}

pub fn image(pod: &Value) -> &str {
    pod["spec"]["containers"][0]["image"].as_str().unwrap_or_default()
}

/// An image's repository and its tag. A digest names one version's image, so it goes with the tag.
pub fn repository_and_tag(image: &str) -> (&str, &str) {
    let image = image.split('@').next().unwrap_or_default();
    image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((image, ""))
}

/// Of the API server. kubeadm takes it from an annotation, and not from the flags.
pub fn advertised_endpoint(pod: &Value) -> Result<SocketAddr> {
    const ANNOTATION: &str = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint";
    let endpoint = pod["metadata"]["annotations"][ANNOTATION].as_str().and_then(|text| text.parse().ok());
    endpoint.with_context(|| {
        format!("the API server's manifest lacks the annotation {ANNOTATION}, which kubeadm needs")
    })
}

/// A flag in a container's `command` or `args`.
pub struct Flag<'a> {
    /// Without the dashes.
    pub name: &'a str,
    /// Of its first word in the list.
    pub index: usize,
    /// Two, if its value is a word of its own.
    pub words: Vec<&'a str>,
}

impl<'a> Flag<'a> {
    pub fn value(&self) -> Option<&'a str> {
        self.words.first()?.split_once('=').map(|(_, value)| value).or(self.words.get(1).copied())
    }
}

pub fn flags_in(words: &Value) -> Vec<Flag<'_>> {
    let mut flags: Vec<Flag<'_>> = Vec::new();
    for (index, word) in words.as_array().into_iter().flatten().enumerate() {
        let word = word.as_str().unwrap_or_default();
        if word.starts_with('-') {
            let name = word.trim_start_matches('-').split('=').next().unwrap_or_default();
            flags.push(Flag { name, index, words: vec![word] });
        } else if let Some(flag) = flags.last_mut() {
            flag.words.push(word);
        }
    }
    flags
}

/// Those of the first container's `command`, then of its `args`.
pub fn flags_of(pod: &Value) -> Vec<Flag<'_>> {
    ["command", "args"].into_iter().flat_map(|list| flags_in(&pod["spec"]["containers"][0][list])).collect()
}

/// The value of one of a component's flags.
pub fn flag(component: &str, name: &str) -> Result<String> {
    let value = flag_of(&read(component)?, name).map(str::to_owned);
    value.with_context(|| format!("{} has no --{name}", path(component).display()))
}

pub fn flag_of<'a>(pod: &'a Value, name: &str) -> Option<&'a str> {
    flags_of(pod).iter().filter(|flag| flag.name == name).filter_map(Flag::value).next_back()
}

/// The release of this host's API server, if it has one that tells.
pub fn release() -> Option<Version> {
    Version::of_component(image(&read(API_SERVER).ok()?))
}

/// The environment in which kubeadm keeps the host's proxy settings: it copies its own `*_proxy`
/// variables into all three of Kubernetes' manifests, and drops any that it does not have.
pub fn proxy_variables() -> Vec<(String, String)> {
    let kubernetes = COMPONENTS.into_iter().filter(|component| *component != ETCD);
    let pods = kubernetes.filter_map(|component| files::read_yaml(&path(component)).ok()?);
    shared_proxy_variables(&pods.collect::<Vec<_>>())
}

/// One that only some pods have came from a patch or from `extraEnvs`, and must not spread.
fn shared_proxy_variables(pods: &[Value]) -> Vec<(String, String)> {
    fn variables(pod: &Value) -> &[Value] {
        pod["spec"]["containers"][0]["env"].as_array().map_or(&[], Vec::as_slice)
    }
    let first = pods.first().map(variables).unwrap_or_default();
    first
        .iter()
        .filter(|variable| pods.iter().all(|pod| variables(pod).contains(variable)))
        .filter_map(|variable| {
            Some((variable["name"].as_str()?.to_owned(), variable["value"].as_str()?.to_owned()))
        })
        .filter(|(name, _)| name.to_ascii_lowercase().ends_with("_proxy"))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_proxy_settings_that_kubeadm_wrote_are_handed_back_to_it() {
        let pod = |names: &[&str]| {
            let variables: Vec<_> = names.iter().map(|name| json!({"name": name, "value": "v"})).collect();
            json!({"spec": {"containers": [{"env": variables}]}})
        };
        let pods =
            [pod(&["HTTPS_PROXY", "no_proxy", "TZ", "http_proxy"]), pod(&["no_proxy", "HTTPS_PROXY", "TZ"])];
        let names: Vec<_> = shared_proxy_variables(&pods).into_iter().map(|(name, _)| name).collect();
        assert_eq!(names, ["HTTPS_PROXY", "no_proxy"]);
        assert!(shared_proxy_variables(&[]).is_empty() && shared_proxy_variables(&[json!({})]).is_empty());
    }
}

//! Calls the API server with credentials that are already on the host.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use refit_protocol::{Binary, Version};
use serde_json::Value;

use super::command::Command;
use super::manifests;
use crate::kubelet::Kubelet;
use crate::state::State;

pub const ADMIN_KUBECONFIG: &str = "/etc/kubernetes/admin.conf";

const API_SERVER_PODS: &str = "/api/v1/namespaces/kube-system/pods?labelSelector=component%3Dkube-apiserver";

/// An admission webhook may take this long.
const WRITE_TIMEOUT: Duration = Duration::from_secs(35);

#[derive(Clone)]
pub struct Kubectl {
    program: PathBuf,
    kubeconfig: PathBuf,
    server: Option<SocketAddr>,
}

impl Kubectl {
    pub fn staged(state: &State, kubeconfig: impl AsRef<Path>) -> Self {
        Self {
            program: state.staged(Binary::Kubectl),
            kubeconfig: kubeconfig.as_ref().to_owned(),
            server: None,
        }
    }

    /// With the kubelet's credentials, even when nothing is staged, as in a rollback.
    pub fn at_hand(state: &State, kubelet: &Kubelet) -> Self {
        let staged = Some(state.staged(Binary::Kubectl)).filter(|path| path.is_file());
        let program = staged.or_else(|| kubelet.binaries().ok()?.remove(&Binary::Kubectl));
        Self {
            program: program.unwrap_or_else(|| state.spare_kubectl()),
            kubeconfig: kubelet.kubeconfig().into(),
            server: None,
        }
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        answer(self.command("get", path, Duration::from_secs(3)), path)
    }

    pub fn get_patiently(&self, path: &str) -> Result<Value> {
        patiently(|| self.get(path))
    }

    /// Calls this one API server, whichever the kubeconfig names.
    pub fn at(self, server: SocketAddr) -> Self {
        Self { server: Some(server), ..self }
    }

    pub fn readyz(&self) -> Result<()> {
        self.command("get", "/readyz", Duration::from_secs(3)).stdout().map(drop)
    }

    pub fn metrics(&self) -> Result<String> {
        self.command("get", "/metrics", Duration::from_secs(20)).stdout()
    }

    /// The version of each API server whose mirror pod tells it, with its node's name.
    pub fn api_servers(&self) -> Result<Vec<(String, Version)>> {
        Ok(versions_in(&self.get_patiently(API_SERVER_PODS)?))
    }

    /// Where each API server listens, by its mirror pod.
    pub fn api_endpoints(&self) -> Result<Vec<SocketAddr>> {
        let pods = self.get(API_SERVER_PODS)?;
        Ok(items(&pods).iter().filter_map(|pod| manifests::advertised_endpoint(pod).ok()).collect())
    }

    /// kubectl has no raw patch, so this needs a folder for its `cache`.
    pub fn annotate_pod(&self, pod: &str, key: &str, value: &str, cache: &Path) -> Result<()> {
        let (namespace, name) = pod.split_once('/').context("the pod has no namespace")?;
        let patch = serde_json::json!({"metadata": {"annotations": {key: value}}});
        let command = Command::new(&self.program)
            .args(["patch", &format!("pod/{name}"), &format!("--namespace={namespace}"), "--type=merge"])
            .args(["--request-timeout=2s", &format!("--patch={patch}"), "--kubeconfig"])
            .arg(&self.kubeconfig)
            .arg("--cache-dir")
            .arg(cache);
        command.timeout(Duration::from_secs(4)).stdout().map(drop)
    }

    pub fn create(&self, path: &str, object: &Value) -> Result<Value> {
        self.send("create", path, object)
    }

    pub fn replace(&self, path: &str, object: &Value) -> Result<Value> {
        self.send("replace", path, object)
    }

    pub fn delete(&self, path: &str) -> Result<Value> {
        answer(self.command("delete", path, WRITE_TIMEOUT), path)
    }

    fn send(&self, verb: &str, path: &str, object: &Value) -> Result<Value> {
        let command = self.command(verb, path, WRITE_TIMEOUT).args(["--validate=false", "--filename=-"]);
        answer(command.input(&object.to_string())?, path)
    }

    /// A raw request needs no discovery, whose cache kubectl would leave in root's home.
    fn command(&self, verb: &str, path: &str, timeout: Duration) -> Command {
        Command::new(&self.program)
            .args([verb, &format!("--request-timeout={}s", timeout.as_secs()), "--raw", path, "--kubeconfig"])
            .arg(&self.kubeconfig)
            .args(self.server.map(|server| format!("--server=https://{server}")))
            .timeout(timeout + Duration::from_secs(7))
    }
}

fn versions_in(pods: &Value) -> Vec<(String, Version)> {
    let version = |pod: &Value| {
        Some((pod["spec"]["nodeName"].as_str()?.to_owned(), Version::of_component(manifests::image(pod))?))
    };
    items(pods).iter().filter_map(version).collect()
}

pub fn items(list: &Value) -> &[Value] {
    list["items"].as_array().map_or(&[], Vec::as_slice)
}

fn answer(command: Command, path: &str) -> Result<Value> {
    serde_json::from_str(&command.stdout()?).with_context(|| format!("the API server's {path} is not JSON"))
}

/// Outlasts an API server that is being upgraded or is still booting.
pub fn patiently<T>(mut ask: impl FnMut() -> Result<T>) -> Result<T> {
    const PATIENCE: Duration = Duration::from_mins(3);
    let started = Instant::now();
    loop {
        match ask() {
            Err(_) if started.elapsed() < PATIENCE => sleep(Duration::from_secs(1)),
            answer => return answer,
        }
    }
}

/// The `Ready` condition of a Node or a Pod.
pub fn ready_condition(object: &Value) -> Option<&Value> {
    object["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == "Ready")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_api_server_has_a_node_and_a_version_whatever_its_repository() {
        let pod =
            |node: Option<&str>, image| json!({"spec": {"nodeName": node, "containers": [{"image": image}]}});
        let pods =
            [pod(Some("cp"), "fips/a:v1.34.3"), pod(None, "a:v1.0.0"), pod(Some("cp2"), "a@sha256:ab")];
        assert_eq!(versions_in(&json!({"items": pods})), [("cp".to_owned(), Version::new(1, 34, 3))]);
    }
}

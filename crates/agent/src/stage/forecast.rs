//! What kubeadm would write on this host, from its own dry runs in a scratch folder.
//!
//! These are phases of `init`, which share their code with `upgrade`. Unlike `upgrade diff` and
//! `upgrade --dry-run` they take patches, need no API server, and work whatever the cluster's version.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use refit_protocol::{Binary, Request, Role, Version};
use serde_json::{Value, json};

use crate::host::command::Command;
use crate::host::kubectl::{ADMIN_KUBECONFIG, Kubectl};
use crate::host::manifests::{self, API_SERVER, ETCD};
use crate::host::{files, image_store};
use crate::kubeadm;
use crate::kubelet::Kubelet;
use crate::state::State;

/// Static pods, by component.
pub type Pods = BTreeMap<&'static str, Value>;

pub struct Forecast<'a> {
    pub request: &'a Request,
    /// An administrator's on a control plane, and the kubelet's on a worker.
    pub kubectl: Kubectl,
    /// kubeadm's ClusterConfiguration.
    pub cluster: Value,
    /// The manifests that kubeadm will replace, as they are now.
    pub live: Pods,
    runtime_endpoint: &'a str,
    new_kubeadm: PathBuf,
    scratch: PathBuf,
}

impl<'a> Forecast<'a> {
    pub fn read(state: &State, request: &'a Request, kubelet: &'a Kubelet) -> Result<Self> {
        let is_worker = request.role == Role::Worker;
        let kubectl = Kubectl::staged(state, if is_worker { kubelet.kubeconfig() } else { ADMIN_KUBECONFIG });
        let keeps_all = is_worker || skips(request, "control-plane");
        let is_replaced =
            |component: &&str| !(keeps_all || (*component == ETCD && request.kubeadm.skip_etcd));
        let components = manifests::components().into_iter().filter(is_replaced);
        let live = components.map(|component| Ok((component, manifests::read(component)?)));
        Ok(Self {
            request,
            cluster: kubeadm::cluster_configuration(&kubectl)?,
            kubectl,
            live: live.collect::<Result<_>>()?,
            runtime_endpoint: kubelet.runtime_endpoint(),
            new_kubeadm: state.staged(Binary::Kubeadm),
            scratch: state.staging().join("forecast"),
        })
    }

    /// Whether the cluster's own CA is on the host, so that kubeadm can renew certificates.
    pub fn has_ca_key(&self) -> bool {
        Path::new(self.certificates()).join("ca.key").exists()
    }

    /// The same as [`Self::next_pods`], as kubeadm's own text.
    pub fn next_manifests(&self, patches: Option<&Path>) -> Result<BTreeMap<&'static str, String>> {
        let text = |component| {
            let path = find(&self.scratch.join("written"), &format!("{component}.yaml"));
            Ok((component, std::fs::read_to_string(path.context("kubeadm's dry run is gone")?)?))
        };
        self.next_pods(patches)?.into_keys().map(text).collect()
    }

    /// The images of the target version.
    pub fn images(&self) -> Result<Vec<String>> {
        Ok(run(self.images_command("list")?)?.lines().map(str::to_owned).collect())
    }

    /// Pulls all of them, even those that are there, and stops at the first failure.
    pub fn pull_images(&self) -> Result<()> {
        run(self.images_command("pull")?.timeout(image_store::PULL_TIMEOUT)).map(drop)
    }

    /// The manifests after an upgrade with these patches.
    pub fn next_pods(&self, patches: Option<&Path>) -> Result<Pods> {
        self.pods(&self.new_kubeadm, &self.request.target, patches)
    }

    /// The manifests as `kubeadm` writes them for a version that runs, if it can read the configuration.
    pub fn stock_pods(&self, kubeadm: Option<&Path>, version: &Version) -> Result<Pods> {
        self.pods(kubeadm.unwrap_or(&self.new_kubeadm), version, None)
    }

    /// The live manifests in kubeadm's spelling, so that `cpu: 0.5` equals the `500m` that a patch gives.
    pub fn respelt_pods(&self) -> Result<Pods> {
        let folder = self.fresh_folder("live")?;
        for (component, pod) in &self.live {
            let whole = |part| json!({"op": "add", "path": format!("/{part}"), "value": pod[part]});
            let patch = json!([whole("metadata"), whole("spec")]).to_string();
            files::write(&folder.join(format!("{component}+json.json")), patch.as_bytes(), 0o600)?;
        }
        self.next_pods(Some(&folder))
    }

    /// The kubelet's configuration after an upgrade with these patches. `shared` is the cluster's.
    pub fn next_kubelet(&self, shared: &Value, patches: Option<&Path>) -> Result<Value> {
        let config = self.write_config(&self.new_kubeadm, &self.request.target, patches, Some(shared))?;
        let folder = self.fresh_folder("written")?;
        dry_run(&self.new_kubeadm, &["kubelet-start"], &config, &folder)?;
        self.written(&folder, "config.yaml")
    }

    fn pods(&self, kubeadm: &Path, version: &Version, patches: Option<&Path>) -> Result<Pods> {
        if self.live.is_empty() {
            return Ok(Pods::new());
        }
        let config = self.write_config(kubeadm, version, patches, None)?;
        let folder = self.fresh_folder("written")?;
        dry_run(kubeadm, &["control-plane", "all"], &config, &folder)?;
        // kubeadm leaves an etcd alone that the configuration calls external, wherever it runs.
        let has_etcd = self.live.contains_key(ETCD) && self.cluster["etcd"]["external"].is_null();
        if has_etcd {
            dry_run(kubeadm, &["etcd", "local"], &config, &folder)?;
        }
        let components = self.live.keys().filter(|&&component| component != ETCD || has_etcd);
        components.map(|&name| Ok((name, self.written(&folder, &format!("{name}.yaml"))?))).collect()
    }

    fn images_command(&self, verb: &str) -> Result<Command> {
        let config = self.write_config(&self.new_kubeadm, &self.request.target, None, None)?;
        Ok(Command::new(&self.new_kubeadm).args(["config", "images", verb, "--config"]).arg(config))
    }

    fn write_config(
        &self,
        kubeadm: &Path,
        version: &Version,
        patches: Option<&Path>,
        kubelet: Option<&Value>,
    ) -> Result<PathBuf> {
        let mut cluster = self.cluster.clone();
        cluster["kubernetesVersion"] = version.to_string().into();
        // `init` refuses a gate that it does not know, where `upgrade` only says so.
        if let Some(gates) = cluster.get_mut("featureGates").and_then(Value::as_object_mut) {
            let help = run(Command::new(kubeadm).args(["init", "--help"]))?;
            gates.retain(|name, _| lists_gate(&help, name));
        }
        // Without the CA's key `init` would demand every file of a first control plane.
        if !self.has_ca_key() {
            cluster["certificatesDir"] = self.no_certificates().into();
        }
        let endpoint = self.api_endpoint()?;
        let node = json!({
            "apiVersion": cluster["apiVersion"],
            "kind": "InitConfiguration",
            "localAPIEndpoint": {"advertiseAddress": endpoint.ip(), "bindPort": endpoint.port()},
            "nodeRegistration": {"name": self.request.node, "criSocket": self.runtime_endpoint},
            "patches": patches.map(|folder| json!({"directory": folder})),
        });
        let documents: Vec<_> = [&cluster, &node].into_iter().chain(kubelet).map(Value::to_string).collect();
        let path = self.fresh_folder("config")?.join("kubeadm.yaml");
        files::write(&path, documents.join("\n---\n").as_bytes(), 0o600)?;
        Ok(path)
    }

    fn api_endpoint(&self) -> Result<SocketAddr> {
        let Some(pod) = self.live.get(API_SERVER) else { return Ok((kubeadm::NO_ADDRESS, 6443).into()) };
        manifests::advertised_endpoint(pod)
    }

    fn written(&self, folder: &Path, name: &str) -> Result<Value> {
        let path = find(folder, name).with_context(|| format!("kubeadm's dry run wrote no {name}"))?;
        let written: Value = files::read_yaml(&path)?.unwrap_or_default();
        Ok(serde_json::from_str(&written.to_string().replace(&self.no_certificates(), self.certificates()))?)
    }

    fn certificates(&self) -> &str {
        kubeadm::certificates_folder(&self.cluster)
    }

    fn no_certificates(&self) -> String {
        self.scratch.join("no-certificates").display().to_string()
    }

    fn fresh_folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.scratch.join(name);
        files::remove(&folder)?;
        files::create_private_folder(&folder)?;
        Ok(folder)
    }
}

impl Drop for Forecast<'_> {
    fn drop(&mut self) {
        files::remove(&self.scratch).ok();
    }
}

pub fn skips(request: &Request, phase: &str) -> bool {
    request.kubeadm.skip_phases.iter().any(|skipped| skipped == phase)
}

fn lists_gate(help: &str, name: &str) -> bool {
    help.split_whitespace().any(|word| word.strip_suffix("=true|false") == Some(name))
}

fn dry_run(kubeadm: &Path, phase: &[&str], config: &Path, folder: &Path) -> Result<()> {
    let command = Command::new(kubeadm).args(["init", "phase"]).args(phase).args(["--dry-run", "--config"]);
    run(command.arg(config).envs([("KUBEADM_INIT_DRYRUN_DIR", folder)]).envs(manifests::proxy_variables()))
        .map(drop)
}

/// An older kubeadm makes a folder of its own for each dry run, below the one that it is given.
fn find(folder: &Path, name: &str) -> Option<PathBuf> {
    let below = || folder.read_dir().ok()?.flatten().find_map(|entry| find(&entry.path(), name));
    Some(folder.join(name)).filter(|path| path.is_file()).or_else(below)
}

fn run(kubeadm: Command) -> Result<String> {
    let output = kubeadm.output()?;
    if !output.succeeded() {
        bail!("kubeadm {}: {}", output.ending(), complaint(&output.stderr));
    }
    Ok(output.stdout)
}

/// The first line after any warnings. Later ones quote a failed patch, which may hold a secret.
fn complaint(stderr: &str) -> &str {
    let is_log = |line: &str| {
        line.starts_with(['I', 'W', 'E'])
            && line.as_bytes().get(1..5).is_some_and(|date| date.iter().all(u8::is_ascii_digit))
    };
    stderr.lines().find(|line| !is_log(line)).map_or("no message", |line| line.trim_end_matches(':'))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The help is that of v1.33.4.
    #[test]
    fn only_the_gates_that_kubeadm_lists_are_rehearsed() {
        let help =
            "--feature-gates string  Options are:\n  NodeLocalCRISocket=true|false (ALPHA - default=false)\n";
        let listed = ["NodeLocalCRISocket", "EtcdLearnerMode", "Socket"].map(|name| lists_gate(help, name));
        assert_eq!(listed, [true, false, false]);
    }

    #[test]
    fn a_failed_patch_is_named_and_not_quoted() {
        let stderr = "W1225 17:24:44.375971 475 utils.go:69] The recommended value\n\
            error: could not apply the following patch to target \"etcd\":\n[{\"value\":\"hunter2\"}]\n";
        assert_eq!(complaint(stderr), "error: could not apply the following patch to target \"etcd\"");
    }

    #[test]
    fn a_dry_runs_files_are_found_wherever_kubeadm_puts_them() {
        let folder = tempfile::tempdir().unwrap();
        for path in [
            "config.yaml",
            "tmp/kubeadm-init-dryrun1/kube-scheduler.yaml",
            "tmp/kubeadm-init-dryrun2/etcd.yaml",
        ] {
            let path = folder.path().join(path);
            files::create_private_folder(path.parent().unwrap()).unwrap();
            files::write(&path, b"", 0o600).unwrap();
            assert_eq!(
                find(folder.path(), path.file_name().unwrap().to_str().unwrap()).as_ref(),
                Some(&path)
            );
        }
        assert_eq!(find(folder.path(), "absent.yaml"), None);
    }
}

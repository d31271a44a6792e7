//! A control plane's pods as the host sees them, with neither a kubelet nor an API server to ask.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use ureq::tls::TlsConfig;

use super::{files, http};
use crate::excerpt;

/// The kubelet names a pod's folder `NAMESPACE_NAME_UID`. A static pod's UID is nowhere else on the host.
const POD_LOGS: &str = "/var/log/pods";

const POLL: Duration = Duration::from_millis(20);

/// Only a process that hangs in the kernel outlives SIGKILL for so long.
const LONGEST_DEATH: Duration = Duration::from_secs(30);

/// Every pod that a component has had on this node.
#[derive(Clone, Copy)]
pub struct StaticPod<'a> {
    pub component: &'a str,
    pub node: &'a str,
}

impl StaticPod<'_> {
    /// Those of all its containers but the sandbox.
    pub fn processes(self) -> Vec<Pid> {
        let folders = self.folders();
        let uids: Vec<_> = folders.iter().filter_map(|folder| folder.to_str()?.rsplit('_').next()).collect();
        let own = |folder: &PathBuf| {
            let pid = Pid::from_raw(folder.file_name()?.to_str()?.parse().ok()?)?;
            let read = |name| fs::read_to_string(folder.join(name)).ok();
            (is_in_pod(&read("cgroup")?, &uids) && is_at_work(&read("stat")?)).then_some(pid)
        };
        files::entries(Path::new("/proc")).iter().flatten().filter_map(own).collect()
    }

    pub fn runs(self) -> bool {
        !self.processes().is_empty()
    }

    /// Whether the component itself does, whatever else its pod has.
    pub fn main_container_runs(self) -> bool {
        let name =
            |process: &Pid| fs::read_to_string(format!("/proc/{}/comm", process.as_raw_nonzero())).ok();
        self.processes().iter().filter_map(name).any(|name| is_named(&name, self.component))
    }

    /// Asks it to end, as the kubelet would.
    pub fn terminate(self) {
        self.signal(Signal::TERM);
    }

    /// Returns once it has ended, by itself until the deadline and then by force.
    pub fn await_end(self, deadline: Instant) -> Result<()> {
        while self.runs() {
            if Instant::now() >= deadline {
                ensure!(
                    deadline.elapsed() < LONGEST_DEATH,
                    "{} does not end, even when killed",
                    self.component
                );
                self.signal(Signal::KILL);
            }
            sleep(POLL);
        }
        Ok(())
    }

    /// One for each start of its main container that the kubelet still remembers.
    pub fn logs(self) -> BTreeSet<PathBuf> {
        let of_container = |folder: &PathBuf| files::within(&folder.join(self.component)).unwrap_or_default();
        let is_current = |path: &PathBuf| path.extension().is_some_and(|end| end == "log");
        // The file is there a moment before the process.
        let has_run = |path: &PathBuf| path.metadata().is_ok_and(|file| file.len() > 0);
        self.folders().iter().flat_map(of_container).filter(is_current).filter(has_run).collect()
    }

    fn signal(self, signal: Signal) {
        for process in self.processes() {
            // It may just have ended.
            kill_process(process, signal).ok();
        }
    }

    fn folders(self) -> Vec<PathBuf> {
        let prefix = format!("{POD_LOGS}/kube-system_{}-{}_", self.component, self.node);
        let mut folders = files::entries(Path::new(POD_LOGS)).unwrap_or_default();
        folders.retain(|folder| folder.to_string_lossy().starts_with(&prefix));
        folders
    }
}

/// The last errors in a container's log.
pub fn last_errors(log: &Path) -> Vec<String> {
    let text = files::read_if_present(log).ok().flatten().unwrap_or_default();
    // Each line begins with a time, a stream and a tag.
    let lines: Vec<_> = text.lines().filter_map(|line| line.splitn(4, ' ').nth(3)).collect();
    excerpt::last_errors(&lines.join("\n"))
}

/// Both cgroup drivers put `podUID` in the path, and a static pod's UID has no dashes for systemd to change.
fn is_in_pod(cgroups: &str, uids: &[&str]) -> bool {
    uids.iter().any(|uid| uid.len() >= 32 && cgroups.contains(&format!("pod{uid}")))
}

/// The kernel keeps 15 bytes of a program's name.
fn is_named(comm: &str, program: &str) -> bool {
    comm.trim_end() == program.get(..15).unwrap_or(program)
}

/// From `/proc/PID/stat`. A zombie that has threads left still holds its ports and locks.
fn is_at_work(stat: &str) -> bool {
    const THREADS: usize = 17;
    let Some((name, rest)) = stat.rsplit_once(") ") else { return false };
    let fields: Vec<_> = rest.split(' ').collect();
    !name.ends_with("(pause") && (fields.first() != Some(&"Z") || fields.get(THREADS) != Some(&"1"))
}

/// The request by which the kubelet tells that a component is ready.
#[derive(Debug, PartialEq, Eq)]
pub struct Probe(String);

impl Probe {
    /// `None` unless the manifest has one over HTTP that needs no headers.
    pub fn of(pod: &Value) -> Option<Self> {
        let container = &pod["spec"]["containers"][0];
        let probes = ["readinessProbe", "startupProbe", "livenessProbe"].map(|name| &container[name]);
        let get = &probes.into_iter().find(|probe| !probe.is_null())?["httpGet"];
        let named = || container["ports"].as_array()?.iter().find(|port| port["name"] == get["port"]);
        let port = get["port"].as_u64().or_else(|| named()?["containerPort"].as_u64())?;
        let host = get["host"].as_str().filter(|_| get["httpHeaders"].is_null())?;
        let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
        let scheme = get["scheme"].as_str().unwrap_or("http").to_ascii_lowercase();
        let path = get["path"].as_str().unwrap_or_default().trim_start_matches('/');
        Some(Self(format!("{scheme}://{host}:{port}/{path}")))
    }

    /// Like the kubelet it verifies no certificate, and sends nothing that is secret.
    pub fn ask(&self) -> Result<()> {
        let settings = http::settings()
            .max_redirects(0)
            .timeout_global(Some(Duration::from_secs(5)))
            .tls_config(TlsConfig::builder().disable_verification(true).build());
        http::client(settings).get(&self.0).call().map(drop).with_context(|| self.0.clone())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_sidecar_does_not_pass_for_the_component() {
        assert!(is_named("kube-controller\n", "kube-controller-manager") && is_named("etcd\n", "etcd"));
        assert!(!is_named("sleep\n", "etcd") && !is_named("kube\n", "kube-apiserver"));
    }

    #[test]
    fn finds_a_pods_processes_under_either_cgroup_driver() {
        let uid = "0123456789abcdef0123456789abcdef";
        for path in [
            format!("4:cpu:/kubepods/burstable/pod{uid}/c"),
            format!("0::/a.slice/kubepods-pod{uid}.slice/c"),
        ] {
            assert!(is_in_pod(&path, &[uid]));
            assert!(!is_in_pod(&path, &[&uid.replace('0', "f"), ""]));
        }
    }

    #[test]
    fn neither_the_sandbox_nor_a_dead_process_is_at_work() {
        let stat = |name, state, threads| format!("7 ({name}) {state} {}{threads} 0", "0 ".repeat(16));
        assert!(is_at_work(&stat("etcd", "S", 9)) && is_at_work(&stat("etcd", "Z", 2)));
        assert!(!is_at_work(&stat("pause", "S", 1)) && !is_at_work(&stat("etcd", "Z", 1)));
    }

    #[test]
    fn a_probe_is_read_as_kubeadm_writes_it() {
        let url = |text: &str| Probe::of(&serde_saphyr::from_str(text).unwrap()).unwrap().0;
        assert_eq!(url(include_str!("../stage/edits/pod/etcd-v1.34.3.yaml")), "http://127.0.0.1:2381/readyz");
        assert_eq!(
            url(include_str!("../stage/edits/pod/kube-scheduler-v1.30.3.yaml")),
            "https://127.0.0.1:10259/healthz"
        );
        let with = |probe| Probe::of(&json!({"spec": {"containers": [{"readinessProbe": probe}]}}));
        assert_eq!(
            with(json!({"httpGet": {"host": "::1", "port": 1}})),
            Some(Probe("http://[::1]:1/".into()))
        );
        assert_eq!(with(json!({"exec": {"command": ["true"]}})), None);
    }
}

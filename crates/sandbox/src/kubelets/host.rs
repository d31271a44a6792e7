//! One simulated machine, and the agent on it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use refit_protocol::{Channel, Due, Outcome, Report, Request, Step, Version};
use serde_json::{Value, json};
use tokio::sync::{Mutex, watch};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::cluster::Cluster;
use super::{Fault, due, status};
use crate::watch::request_of;

pub struct Host {
    pub name: String,
    pub uid: String,
    cluster: Cluster,
    update_time: Duration,
    node_changed: watch::Sender<()>,
    spent_faults: Mutex<HashSet<Fault>>,
}

/// The steps that a host has begun. Like the real agent's, they outlive the pod that asked.
#[derive(Default)]
pub struct Journal(Mutex<HashMap<(String, Step), Entry>>);

struct Entry {
    report: watch::Receiver<Option<Report>>,
    _work: AbortOnDropHandle<()>,
}

impl Journal {
    async fn begin_or_join(&self, host: &Arc<Host>, request: Request) -> watch::Receiver<Option<Report>> {
        let mut entries = self.0.lock().await;
        let entry = entries.entry((request.id.clone(), request.step)).or_insert_with(|| {
            let (host, (done, report)) = (Arc::clone(host), watch::channel(None));
            let work = tokio::spawn(async move {
                done.send_replace(Some(host.perform_and_maintain(&request).await));
            });
            Entry { report, _work: AbortOnDropHandle::new(work) }
        });
        entry.report.clone()
    }
}

impl Host {
    pub fn new(name: String, uid: String, cluster: Cluster, update_time: Duration) -> Self {
        let (node_changed, spent_faults) = (watch::Sender::new(()), Mutex::default());
        Self { name, uid, cluster, update_time, node_changed, spent_faults }
    }

    pub fn notice_change(&self) {
        self.node_changed.send_replace(());
    }

    pub async fn run_agent(self: &Arc<Self>, journal: &Journal, pod: &Pod) {
        let faults = self.faults_once_free_of(Fault::Silent).await;
        let mut next_boot = None;
        let (container, report) = match request_of(pod) {
            None => ("", None),
            Some((container, Err(error))) => (
                container,
                Some(Report::new(Outcome::Untouched, format!("Cannot read the request: {error}."))),
            ),
            Some((container, Ok(request))) => {
                let applies = request.installs_kubelet() || request.step == Step::Apply;
                next_boot = (request.step == Step::Reboot).then(|| request.id.clone());
                let mut work = journal.begin_or_join(self, request).await;
                if applies {
                    self.cluster.set_pod_status(pod, status::running(pod)).await;
                }
                let report = work.wait_for(Option::is_some).await.ok().and_then(|report| report.clone());
                let lost = applies && self.strikes_once(Fault::LoseReportOnce, &faults).await;
                (container, report.filter(|_| !lost))
            }
        };
        let ended = status::ended(pod, container, report.as_ref());
        let Some(boot_id) = next_boot else { return self.cluster.set_pod_status(pod, ended).await };
        // No container outlives a reboot, and this task ends with its pod.
        let (host, pod) = (Arc::clone(self), pod.clone());
        tokio::spawn(async move {
            host.cluster.set_pod_status(&pod, ended).await;
            host.set_node_info(json!({"bootID": boot_id})).await;
        });
    }

    async fn perform_and_maintain(&self, request: &Request) -> Report {
        let report = self.perform(request).await;
        if report.outcome != Outcome::Done || request.maintenance.is_empty() {
            return report;
        }
        let before = self.faults().await;
        let faults = due::after(request.step, &before);
        if faults != before {
            self.cluster.set_faults(&self.name, &faults).await;
        }
        let due = match request.step {
            Step::Stage | Step::Check => due::of(request, &faults),
            Step::UpdateOs => Due { reboot: faults.contains(&Fault::RebootRequired), ..Due::default() },
            _ => return report,
        };
        Report { due: Some(due.into()), ..report }
    }

    async fn perform(&self, request: &Request) -> Report {
        let target = &request.target;
        match request.step {
            Step::Stage | Step::Check if self.faults().await.contains(&Fault::BadDigest) => Report::new(
                Outcome::Untouched,
                format!(
                    "kubelet {target} does not match its SHA-256 (simulated); check the source and the digests."
                ),
            ),
            Step::Stage => Report::new(Outcome::Done, format!("{target} is staged (simulated).")),
            Step::ControlPlane if self.faults().await.contains(&Fault::Broken) => {
                broken("kubeadm upgrade failed")
            }
            Step::ControlPlane if !request.installs_kubelet() => {
                Report::new(Outcome::Done, format!("The control plane runs {target} (simulated)."))
            }
            Step::ControlPlane | Step::Apply => self.apply(request).await,
            Step::Resolve => self.resolve(&request.channels).await,
            Step::Check | Step::Clean => Report::new(Outcome::Done, "The host is in order (simulated)."),
            Step::Restore => {
                sleep(self.update_time).await;
                self.set_node_info(json!({"kubeletVersion": request.from})).await;
                Report::new(Outcome::Done, format!("The kubelet runs {} again (simulated).", request.from))
            }
            Step::UpdateOs => Report::new(Outcome::Done, "The OS updates are installed (simulated)."),
            Step::Reboot => Report::new(Outcome::Done, "The host is rebooting (simulated)."),
        }
    }

    async fn apply(&self, request: &Request) -> Report {
        sleep(self.update_time).await;
        let faults = self.faults_once_free_of(Fault::HoldApply).await;
        if faults.contains(&Fault::Broken) {
            return broken("Neither the new kubelet nor the old one starts");
        }
        if faults.contains(&Fault::BadKubelet) || self.strikes_once(Fault::BadKubeletOnce, &faults).await {
            return restored(request);
        }
        if !faults.contains(&Fault::WrongVersion) {
            self.set_node_info(json!({"kubeletVersion": request.target})).await;
        }
        Report::new(Outcome::Done, format!("The kubelet runs {} (simulated).", request.target))
    }

    /// The source ends with the API server's release, and each earlier minor version with the same patch.
    async fn resolve(&self, channels: &[Channel]) -> Report {
        let Some(latest) = self.cluster.version().await else {
            return Report::new(Outcome::Untouched, "The API server names no version (simulated).");
        };
        let newest = |channel: &Channel| match *channel {
            Channel::Latest => Some(latest.clone()),
            Channel::Minor(major, minor) => {
                (minor <= latest.minor()).then(|| Version::new(major, minor, latest.patch()))
            }
        };
        match channels.iter().map(newest).collect() {
            Some(resolved) => {
                Report { resolved, ..Report::new(Outcome::Done, "The source has answered (simulated).") }
            }
            None => Report::new(Outcome::Untouched, "The source has no such release (simulated)."),
        }
    }

    async fn set_node_info(&self, info: Value) {
        self.cluster.set_node_status(&self.name, &self.uid, json!({"nodeInfo": info})).await;
    }

    /// Read live, since the Node watch may lag the pod watch and miss a fault that was set first.
    async fn faults(&self) -> Vec<Fault> {
        self.cluster.node_metadata(&self.name).await.iter().flat_map(Fault::on).flatten().collect()
    }

    async fn faults_once_free_of(&self, fault: Fault) -> Vec<Fault> {
        let mut changes = self.node_changed.subscribe();
        loop {
            let faults = self.faults().await;
            if !faults.contains(&fault) || changes.changed().await.is_err() {
                return faults;
            }
        }
    }

    async fn strikes_once(&self, fault: Fault, faults: &[Fault]) -> bool {
        faults.contains(&fault) && self.spent_faults.lock().await.insert(fault)
    }
}

fn restored(Request { from, target, .. }: &Request) -> Report {
    let message = format!("Kubelet {target} did not become healthy, so the node went back to {from}.");
    let log = [
        r#"(simulated) run.go:72] "command failed" err="failed to run Kubelet: validate service connection: CRI v1 runtime API is not implemented""#,
        "(simulated) kubelet.service: Main process exited, code=exited, status=1/FAILURE",
    ];
    Report { log: log.map(str::to_owned).into(), ..Report::new(Outcome::Restored, message) }
}

fn broken(cause: &str) -> Report {
    let log = vec!["(simulated) write /var/lib/kubelet/config.yaml: input/output error".to_owned()];
    Report { log, ..Report::new(Outcome::Broken, format!("{cause} (simulated); repair the host.")) }
}

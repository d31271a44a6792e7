//! The four programs and their flags. Each runs in the sandbox's folder.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail};

use crate::{Process, wait_until};

/// What workloads and drains need. The others would only cost time at start.
const CONTROLLERS: &str = "clusterrole-aggregation,daemonset,deployment,disruption,garbagecollector,job,\
                           namespace,nodelifecycle,podgc,replicaset,serviceaccount,statefulset";

pub struct Launcher {
    pub programs: PathBuf,
    pub folder: PathBuf,
}

impl Launcher {
    pub fn etcd(&self, client_port: u16, peer_port: u16) -> Result<Server> {
        let [client, peer] = [client_port, peer_port].map(|port| format!("http://127.0.0.1:{port}"));
        self.launch(
            "etcd",
            &[
                "--data-dir=etcd",
                "--logger=zap",
                "--unsafe-no-fsync",
                "--heartbeat-interval=10",
                "--election-timeout=100",
                &format!("--listen-client-urls={client}"),
                &format!("--advertise-client-urls={client}"),
                &format!("--listen-peer-urls={peer}"),
                &format!("--initial-advertise-peer-urls={peer}"),
                &format!("--initial-cluster=default={peer}"),
            ],
        )
    }

    pub fn api_server(&self, port: u16, etcd_port: u16) -> Result<Server> {
        self.launch(
            "kube-apiserver",
            &[
                &format!("--etcd-servers=http://127.0.0.1:{etcd_port}"),
                &format!("--secure-port={port}"),
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                // Endpoints may not hold a loopback address.
                "--endpoint-reconciler-type=none",
                // With etcd before 3.4.31, the watch cache works only without streaming lists.
                "--feature-gates=WatchList=false",
                // New Nodes would stay tainted where no controller manager runs.
                "--disable-admission-plugins=TaintNodesByCondition",
                "--tls-cert-file=server.crt",
                "--tls-private-key-file=server.key",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=RBAC",
                "--allow-privileged",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-account-key-file=accounts.pub",
                "--service-account-signing-key-file=accounts.key",
                "--service-cluster-ip-range=10.96.0.0/16",
                "--audit-policy-file=audit-policy.json",
                "--audit-log-path=audit.log",
                // In megabytes: never rotate.
                "--audit-log-maxsize=1000000",
            ],
        )
    }

    pub fn controller_manager(&self) -> Result<Server> {
        self.launch(
            "kube-controller-manager",
            &[
                "--kubeconfig=system.conf",
                "--secure-port=0",
                "--leader-elect=false",
                "--kube-api-qps=200",
                "--kube-api-burst=400",
                // Spares simulated nodes their heartbeats.
                "--node-monitor-grace-period=8760h",
                &format!("--controllers={CONTROLLERS}"),
            ],
        )
    }

    pub fn scheduler(&self) -> Result<Server> {
        self.launch(
            "kube-scheduler",
            &["--kubeconfig=system.conf", "--secure-port=0", "--leader-elect=false"],
        )
    }

    fn launch(&self, name: &'static str, flags: &[&str]) -> Result<Server> {
        let log = self.folder.join(format!("{name}.log"));
        let output = File::options().create(true).append(true).open(&log)?;
        let mut command = Command::new(self.programs.join(name));
        // The user's ETCD_* and proxy variables must not apply. GOGC trades memory for CPU.
        command.args(flags).current_dir(&self.folder).env_clear().env("GOGC", "300");
        let process = Process::spawn(command.stdout(output.try_clone()?).stderr(output))?;
        Ok(Server { name, log, process })
    }
}

pub struct Server {
    name: &'static str,
    log: PathBuf,
    process: Process,
}

impl Server {
    /// Fails at once, with the end of the log, if the program exits.
    pub async fn wait_until_ready(&mut self, mut probe: impl AsyncFnMut() -> Result<()>) -> Result<()> {
        let what = format!("{} is ready", self.name);
        let ended = wait_until(&what, async || match self.process.exit_status()? {
            Some(status) => Ok(Some(status)),
            None => probe().await.map(|()| None),
        });
        match ended.await {
            Ok(None) => Ok(()),
            Ok(Some(status)) => bail!("{} ended ({status}); its last lines:\n{}", self.name, tail(&self.log)),
            Err(error) => bail!("{error}; its last lines:\n{}", tail(&self.log)),
        }
    }
}

fn tail(log: &Path) -> String {
    let text = fs::read_to_string(log).unwrap_or_default();
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(10)..].join("\n")
}

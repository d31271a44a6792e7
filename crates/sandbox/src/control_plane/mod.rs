//! A real etcd and API server on loopback, for any user.

mod audit;
mod credentials;
mod http_proxy;
mod port;
mod proxy;
pub(crate) mod replay;
mod server;
pub(crate) mod storage;

use std::fs::{self, Permissions};
use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use refit_api::{ClusterUpgrade, NodeUpdate, names};
use refit_protocol::Version;
use tokio::net::{TcpListener, TcpStream};

pub use self::audit::{ApiRequest, RequestLog};
use self::credentials::Credentials;
pub use self::credentials::{User, connect};
pub use self::http_proxy::{Call, HttpProxy, Treatment};
pub(crate) use self::port::Port;
pub use self::proxy::Proxy;
use self::server::{Launcher, Server};
use crate::process::Janitor;
use crate::tls::TlsListener;
use crate::{Assets, Breakpoint, create_namespace, wait_until};

/// What runs beside etcd and the API server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Controllers {
    /// Nothing: no pod is scheduled, no budget gets a status and no owner's deletion cascades.
    None,
    /// The scheduler, and the controller manager with its workload, disruption and garbage controllers.
    Workloads,
}

/// Dropping it kills the servers and removes their data.
pub struct ControlPlane {
    // Fields drop in order: the servers before their ports and folder.
    controllers: Vec<Server>,
    api_server: Option<Server>,
    _etcd: Server,
    ports: [Port; 3],
    _folder: Janitor,
    launcher: Launcher,
    credentials: Credentials,
    client: Client,
    version: Version,
}

impl ControlPlane {
    pub async fn start(controllers: Controllers) -> Result<Self> {
        let programs = tokio::task::spawn_blocking(|| Assets::default().folder()).await??;
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("refit-sandbox-").permissions(private).tempdir();
        let folder = folder.context("cannot make a temporary folder; set TMPDIR")?.keep();
        let janitor = Janitor::removing(&folder)?;

        let ports = [Port::reserve()?, Port::reserve()?, Port::reserve()?];
        let [api_port, etcd_port, peer_port] = ports.each_ref().map(|port| port.number);
        let credentials = Credentials::create(&folder)?;
        for user in User::ALL {
            fs::write(kubeconfig_in(&folder, user), credentials.kubeconfig(user, api_port))?;
        }
        fs::write(folder.join("audit-policy.json"), audit::policy().to_string())?;
        let client = connect(&kubeconfig_in(&folder, User::Admin)).await?;

        let launcher = Launcher { programs, folder };
        let mut etcd = launcher.etcd(etcd_port, peer_port)?;
        let listens = async || Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, etcd_port)).await.map(drop)?);
        etcd.wait_until_ready(listens).await?;
        let mut api_server = launcher.api_server(api_port, etcd_port)?;
        api_server.wait_until_ready(async || is_serving(&client).await).await?;
        let version = client.apiserver_version().await?.git_version.parse()?;
        create_namespace(&client, "default").await?;

        let mut plane = Self {
            controllers: Vec::new(),
            api_server: Some(api_server),
            _etcd: etcd,
            ports,
            _folder: janitor,
            launcher,
            credentials,
            client,
            version,
        };
        if controllers == Controllers::Workloads {
            plane.start_controllers().await?;
        }
        Ok(plane)
    }

    async fn start_controllers(&mut self) -> Result<()> {
        let (mut manager, scheduler) = (self.launcher.controller_manager()?, self.launcher.scheduler()?);
        let accounts = Api::<ServiceAccount>::namespaced(self.client(), "kube-system");
        manager.wait_until_ready(async || Ok(accounts.get_metadata("default").await.map(drop)?)).await?;
        self.controllers = vec![manager, scheduler];
        Ok(())
    }

    /// A client for [`User::Admin`].
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub fn kubeconfig(&self, user: User) -> PathBuf {
        kubeconfig_in(self.folder(), user)
    }

    /// Holds the servers' logs, and is a place for a test's own files.
    pub fn folder(&self) -> &Path {
        &self.launcher.folder
    }

    pub fn kubectl(&self) -> PathBuf {
        self.launcher.programs.join("kubectl")
    }

    /// The API server's own version, which is the newest that a kubelet may have.
    pub fn new_version(&self) -> Version {
        Version::new(self.version.major(), self.version.minor(), self.version.patch())
    }

    /// A release of the minor version before.
    pub fn old_version(&self) -> Version {
        Version::new(self.version.major(), self.version.minor().saturating_sub(1), 4)
    }

    /// Everything that `user` has asked since the start.
    pub fn request_log(&self, user: User) -> RequestLog {
        RequestLog { file: self.folder().join("audit.log"), user, skip: 0 }
    }

    /// Kills the API server. etcd keeps the data.
    pub fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    /// Kills the API server if it runs, and returns once a new one is ready on the same port.
    pub async fn restart_api_server(&mut self) -> Result<()> {
        self.stop_api_server();
        let [api, etcd, _] = &self.ports;
        let server = self.api_server.insert(self.launcher.api_server(api.number, etcd.number)?);
        server.wait_until_ready(async || is_serving(&self.client).await).await
    }

    pub async fn proxy(&self, user: User) -> Result<Proxy> {
        let (listener, kubeconfig) = self.entrance(user).await?;
        Ok(Proxy::start(listener, self.ports[0].number, kubeconfig))
    }

    /// `breakpoint` counts the writes that pass through it.
    pub async fn http_proxy(&self, user: User, breakpoint: &Breakpoint) -> Result<HttpProxy> {
        let (listener, kubeconfig) = self.entrance(user).await?;
        let server = connect(&self.kubeconfig(user)).await?;
        let listener = TlsListener::new(listener, credentials::server_config(self.folder())?);
        Ok(HttpProxy::start(listener, server, breakpoint.clone(), kubeconfig))
    }

    /// A new port, and a kubeconfig that leads to it.
    async fn entrance(&self, user: User) -> Result<(TcpListener, PathBuf)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let port = listener.local_addr()?.port();
        let kubeconfig = self.folder().join(format!("proxy-{port}.conf"));
        fs::write(&kubeconfig, self.credentials.kubeconfig(user, port))?;
        Ok((listener, kubeconfig))
    }

    /// Installs Refit's CRDs, namespace and roles, and returns once its kinds are served.
    pub async fn install_refit(&self) -> Result<()> {
        let definitions = Api::<CustomResourceDefinition>::all(self.client());
        for crd in refit_api::crds() {
            definitions.patch(&crd.name_any(), &PatchParams::apply("refit"), &Patch::Apply(&crd)).await?;
        }
        crate::install_roles(&self.client, names::DEFAULT_NAMESPACE).await?;
        wait_until("Refit's kinds are served", async || {
            Api::<ClusterUpgrade>::all(self.client()).list(&ListParams::default()).await?;
            Api::<NodeUpdate>::all(self.client()).list(&ListParams::default()).await.map(drop)
        })
        .await
    }
}

fn kubeconfig_in(folder: &Path, user: User) -> PathBuf {
    folder.join(format!("{}.conf", user.name()))
}

async fn is_serving(client: &Client) -> Result<()> {
    let answer = client.request_text(http::Request::get("/readyz").body(Vec::new())?).await?;
    ensure!(answer == "ok", "/readyz says {answer}");
    Ok(())
}

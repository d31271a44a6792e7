use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client};
use parking_lot::{Mutex, MutexGuard};
use refit_protocol::Version;
use refit_runtime::{Unknown, backoff, describe};
use tokio::sync::{Notify, watch};

use super::kubeadm_config::NAMESPACE;

const REFRESH: Duration = Duration::from_mins(5);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

type Listeners = Vec<Box<dyn Fn() + Send + Sync>>;

/// The API server's version. No watch tells of it, so it is read again on any hint of a change.
#[derive(Clone)]
pub struct ServerVersion {
    known: watch::Sender<Result<(Version, Arc<str>), Unknown>>,
    invalidated: Arc<Notify>,
    listeners: Arc<Mutex<Listeners>>,
}

impl Default for ServerVersion {
    fn default() -> Self {
        Self {
            known: watch::Sender::new(Err(Unknown::NotYet)),
            invalidated: Arc::default(),
            listeners: Arc::default(),
        }
    }
}

impl ServerVersion {
    pub async fn read(client: &Client) -> Result<Version, String> {
        let info = client.apiserver_version().await.map_err(|error| describe(&error))?;
        info.git_version.parse().map_err(|error| format!("{error}"))
    }

    /// With the cluster's ID.
    pub fn get(&self) -> Result<(Version, Arc<str>), Unknown> {
        self.known.borrow().clone()
    }

    pub fn invalidate(&self) {
        self.invalidated.notify_one();
    }

    pub fn on_change(&self, listener: impl Fn() + Send + Sync + 'static) {
        self.listeners().push(Box::new(listener));
    }

    pub(super) fn tell(&self) {
        self.listeners().iter().for_each(|listener| listener());
    }

    fn listeners(&self) -> MutexGuard<'_, Listeners> {
        self.listeners.lock()
    }

    async fn read_with_id(client: &Client, id: &mut Option<Arc<str>>) -> Result<(Version, Arc<str>), String> {
        let version = Self::read(client).await;
        let version = version.map_err(|cause| format!("cannot read the API server's version: {cause}"))?;
        if id.is_none() {
            let namespace = Api::<Namespace>::all(client.clone()).get_metadata(NAMESPACE).await;
            let namespace =
                namespace.map_err(|error| format!("cannot read {NAMESPACE}: {}", describe(&error)))?;
            *id = namespace.metadata.uid.map(Arc::from);
        }
        Ok((version, id.clone().ok_or_else(|| format!("{NAMESPACE} has no UID"))?))
    }

    pub async fn follow(&self, client: &Client) -> Infallible {
        let mut failures = 0;
        let mut id = None;
        loop {
            let read = Self::read_with_id(client, &mut id).await.map_err(Unknown::Failed);
            let pause = if read.is_ok() { REFRESH } else { backoff(FIRST_RETRY, failures, LONGEST_RETRY) };
            failures = if read.is_ok() { 0 } else { failures.saturating_add(1) };
            if self.known.send_replace(read.clone()) != read {
                self.tell();
            }
            let _ = tokio::time::timeout(pause, self.invalidated.notified()).await;
        }
    }
}

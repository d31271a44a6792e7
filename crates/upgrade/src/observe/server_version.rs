use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kube::Client;
use refit_protocol::Version;
use refit_runtime::{Unknown, describe};
use tokio::sync::{Notify, watch};

const REFRESH: Duration = Duration::from_mins(5);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

type Listeners = Vec<Box<dyn Fn() + Send + Sync>>;

/// The API server's version. No watch tells of it, so it is read again on any hint of a change.
#[derive(Clone)]
pub struct ServerVersion {
    known: watch::Sender<Result<Version, Unknown>>,
    invalidate: Arc<Notify>,
    listeners: Arc<Mutex<Listeners>>,
}

impl Default for ServerVersion {
    fn default() -> Self {
        Self {
            known: watch::Sender::new(Err(Unknown::NotYet)),
            invalidate: Arc::default(),
            listeners: Arc::default(),
        }
    }
}

impl ServerVersion {
    pub async fn read(client: &Client) -> Result<Version, String> {
        let info = client.apiserver_version().await.map_err(|error| describe(&error))?;
        info.git_version.parse().map_err(|error| format!("{error}"))
    }

    pub fn get(&self) -> Result<Version, Unknown> {
        self.known.borrow().clone()
    }

    pub fn invalidate(&self) {
        self.invalidate.notify_one();
    }

    pub fn on_change(&self, listener: impl Fn() + Send + Sync + 'static) {
        self.listeners().push(Box::new(listener));
    }

    pub(super) fn tell(&self) {
        self.listeners().iter().for_each(|listener| listener());
    }

    fn listeners(&self) -> MutexGuard<'_, Listeners> {
        self.listeners.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn follow(&self, client: &Client) -> Infallible {
        let mut retry = FIRST_RETRY;
        loop {
            let read = Self::read(client).await;
            let read = read
                .map_err(|cause| Unknown::Failed(format!("cannot read the API server's version: {cause}")));
            let pause = if read.is_ok() { REFRESH } else { retry };
            retry = if read.is_ok() { FIRST_RETRY } else { (2 * retry).min(LONGEST_RETRY) };
            if self.known.send_replace(read.clone()) != read {
                self.tell();
            }
            let _ = tokio::time::timeout(pause, self.invalidate.notified()).await;
        }
    }
}

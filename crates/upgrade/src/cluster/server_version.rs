use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use refit_protocol::Version;
use refit_runtime::{Unknown, describe};
use tokio::sync::{Notify, watch};

const REFRESH: Duration = Duration::from_mins(5);
const RETRY: Duration = Duration::from_secs(2);

/// The API server's version. No watch tells of it, so it is read again on any hint of a change.
#[derive(Clone)]
pub struct ServerVersion {
    known: watch::Sender<Result<Version, Unknown>>,
    doubt: Arc<Notify>,
}

impl Default for ServerVersion {
    fn default() -> Self {
        Self { known: watch::Sender::new(Err(Unknown::NotYet)), doubt: Arc::default() }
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

    pub fn doubt(&self) {
        self.doubt.notify_one();
    }

    pub async fn follow(&self, client: &Client, on_change: impl Fn()) -> Infallible {
        loop {
            let read = Self::read(client).await;
            let read = read
                .map_err(|cause| Unknown::Failed(format!("cannot read the API server's version: {cause}")));
            let pause = if read.is_ok() { REFRESH } else { RETRY };
            if self.known.send_replace(read.clone()) != read {
                on_change();
            }
            let _ = tokio::time::timeout(pause, self.doubt.notified()).await;
        }
    }
}

//! Reads from the API server which removed APIs it has been asked for.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use refit_protocol::removed_apis::{RemovedApi, among};
use refit_runtime::{Unknown, describe};
use tokio::sync::watch;

/// The metrics take megabytes, and a node may wait long for a hook or a pause.
const REFRESH: Duration = Duration::from_mins(1);
const RETRY: Duration = Duration::from_secs(5);

/// Every API that was asked for and that some release removes.
pub type Requested = Result<Arc<[RemovedApi]>, Unknown>;

pub async fn read(client: &Client) -> Result<Vec<RemovedApi>, kube::Error> {
    let mut request = http::Request::new(Vec::new());
    *request.uri_mut() = http::Uri::from_static("/metrics");
    Ok(among(&client.request_text(request).await?))
}

/// Tells `publish` what the server says while that is `wanted`, and that it is unknown otherwise.
pub(super) async fn follow(
    client: &Client,
    wanted: &watch::Sender<bool>,
    publish: impl Fn(Requested),
) -> Infallible {
    let mut wanted = wanted.subscribe();
    loop {
        // The sender outlives this, so neither wait can fail.
        drop(wanted.wait_for(|wanted| *wanted).await);
        let read = read(client).await.map(Arc::from).map_err(|error| Unknown::Failed(describe(&error)));
        let pause = if read.is_ok() { REFRESH } else { RETRY };
        publish(read);
        if tokio::time::timeout(pause, wanted.changed()).await.is_ok() {
            publish(Err(Unknown::NotYet));
        }
    }
}

//! Sets the scene for the benchmarks, and plays the parts around Refit.

pub mod aks;
pub mod applications;
pub mod evictions;
pub mod machines;
pub mod nodes;
pub mod upgrade;
pub mod witness;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use http::header::CONTENT_TYPE;
use kube::Client;
use refit_sandbox::{ControlPlane, User, connect};
use serde_json::Value;

/// Enough to keep an API server busy.
const AT_ONCE: usize = 16;

/// A client whose requests are not logged, which makes them cheaper.
pub async fn stagehand(plane: &ControlPlane) -> Result<Client> {
    connect(&plane.kubeconfig(User::System)).await
}

/// Does `work` for each number below `count`, several at once.
pub async fn each<T>(count: usize, work: impl AsyncFn(usize) -> Result<T>) -> Result<()> {
    let all = futures::stream::iter(0..count).map(|number| work(number));
    all.buffer_unordered(AT_ONCE).map_ok(drop).try_collect().await
}

/// Returns the stored object as text, since decoding thousands takes long.
async fn post(client: &Client, collection: &str, object: &Value) -> Result<String> {
    let request = http::Request::post(collection).header(CONTENT_TYPE, "application/json");
    let created = client.request_text(request.body(serde_json::to_vec(object)?)?).await;
    created.with_context(|| format!("cannot create {} in {collection}", object["metadata"]["name"]))
}

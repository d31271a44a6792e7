use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};

use crate::index::Header;
use crate::{Error, Identity, Index, Leadership, Metrics, View};

pub const FIELD_MANAGER: &str = "refit";

/// A watch this far behind is broken, and will soon say so itself.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(90);

type Request = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

/// The only way to write during a reconcile.
///
/// Every write needs the Lease and applies only to the object as the planner
/// saw it. Nothing here replaces an object, so fields that Refit does not know survive.
pub struct Writer {
    leadership: Leadership,
    metrics: Metrics,
    unseen: Mutex<Vec<BoxFuture<'static, ()>>>,
}

impl Writer {
    pub(crate) fn new(leadership: Leadership, metrics: Metrics) -> Self {
        Self { leadership, metrics, unseen: Mutex::default() }
    }

    /// For a write that is safe from any replica, outside any reconcile.
    pub fn without_lease(metrics: Metrics) -> Self {
        Self::new(Leadership::unopposed(), metrics)
    }

    /// The object must have a name, so that a repeat fails instead of making a twin.
    pub async fn create<T: View>(
        &self,
        index: &Index<T>,
        namespace: &str,
        object: &impl Serialize,
    ) -> Result<(), Error> {
        let params = PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), dry_run: false };
        let request = index.requests(namespace).create(&params, encode(object)?);
        let version = self.send(index, "create", request).await??;
        self.expect_version(index, version);
        Ok(())
    }

    /// A JSON merge patch: `null` removes a field, and a list is replaced whole.
    pub async fn patch<T: View>(&self, index: &Index<T>, id: &Identity, patch: Value) -> Result<(), Error> {
        let releases = patch["metadata"]["finalizers"].as_array().is_some_and(Vec::is_empty);
        self.patch_before_more(index, id, patch).await?;
        // If that let a deletion finish, the answer had the old resource version.
        if releases {
            self.expect_change(index, id);
        }
        Ok(())
    }

    /// Like [`Writer::patch`], for an object that stays. Returns the identity that the next write to it needs.
    pub async fn patch_before_more<T: View>(
        &self,
        index: &Index<T>,
        id: &Identity,
        mut patch: Value,
    ) -> Result<Identity, Error> {
        // A resource version belongs to one object only, so it pins the UID too.
        patch["metadata"]["resourceVersion"] = json!(id.resource_version);
        let request =
            index.requests(&id.key.namespace).patch(&id.key.name, &patch_params(), &Patch::Merge(patch));
        Ok(Identity { resource_version: self.change(index, "patch", request).await?, ..id.clone() })
    }

    /// Like [`Writer::patch`], for a status that others write too. `status` holds its fields.
    pub async fn patch_status<T: View>(
        &self,
        index: &Index<T>,
        id: &Identity,
        status: Value,
    ) -> Result<(), Error> {
        let patch = json!({"metadata": {"resourceVersion": id.resource_version}, "status": status});
        let requests = index.requests(&id.key.namespace);
        let request =
            requests.patch_subresource("status", &id.key.name, &patch_params(), &Patch::Merge(patch));
        self.update(index, "status", request).await
    }

    /// Replaces the whole status, which must be Refit's alone.
    pub async fn set_status<T: View>(
        &self,
        index: &Index<T>,
        id: &Identity,
        status: &impl Serialize,
    ) -> Result<(), Error> {
        let steps = serde_json::from_value(json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": id.resource_version},
            {"op": "add", "path": "/status", "value": status},
        ]));
        let patch = Patch::<()>::Json(steps.map_err(|error| Error::Failed(error.to_string()))?);
        let request = index.requests(&id.key.namespace).patch_subresource(
            "status",
            &id.key.name,
            &patch_params(),
            &patch,
        );
        self.update(index, "status", request).await
    }

    pub async fn delete<T: View>(&self, index: &Index<T>, id: &Identity) -> Result<(), Error> {
        let preconditions =
            Preconditions { uid: Some(id.uid.clone()), resource_version: Some(id.resource_version.clone()) };
        let params = DeleteParams::background().preconditions(preconditions);
        match self
            .send(index, "delete", index.requests(&id.key.namespace).delete(&id.key.name, &params))
            .await?
        {
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            answer => drop(answer?),
        }
        self.expect_change(index, id);
        Ok(())
    }

    /// Sends any other write. The inner result is the server's answer: the new resource version, if it gave one.
    pub async fn send<T: View>(
        &self,
        index: &Index<T>,
        verb: &'static str,
        request: Request,
    ) -> Result<Result<String, kube::Error>, Error> {
        let request = request.map_err(kube::Error::BuildRequest)?;
        let _turn = index.turn_to_write().await;
        let answer = self.leadership.during_term(index.client().request::<Header>(request)).await?;
        self.metrics.write_ended(&index.resource().kind, verb, answer.as_ref().err());
        Ok(answer.map(|header| header.metadata.resource_version))
    }

    /// Runs a write to something other than Kubernetes, under the same Lease.
    pub async fn elsewhere<T>(&self, write: impl Future<Output = T>) -> Result<T, Error> {
        self.leadership.during_term(write).await
    }

    /// Sends a write that changes or makes an object, which the key's next reconcile then sees.
    pub async fn update<T: View>(
        &self,
        index: &Index<T>,
        verb: &'static str,
        request: Request,
    ) -> Result<(), Error> {
        self.change(index, verb, request).await.map(drop)
    }

    /// Returns the new resource version.
    async fn change<T: View>(
        &self,
        index: &Index<T>,
        verb: &'static str,
        request: Request,
    ) -> Result<String, Error> {
        let version = match self.send(index, verb, request).await? {
            Err(kube::Error::Api(status)) if status.code == 404 => {
                return Err(Error::Outdated(status.message));
            }
            answer => answer?,
        };
        self.expect_version(index, version.clone());
        Ok(version)
    }

    fn expect_version<T: View>(&self, index: &Index<T>, version: String) {
        let index = index.clone();
        self.expect(async move { index.reached(&version).await });
    }

    /// Has the key's next reconcile wait until the cache no longer shows the object so.
    pub fn expect_change<T: View>(&self, index: &Index<T>, id: &Identity) {
        let (index, id) = (index.clone(), id.clone());
        self.expect(async move { index.moved_past(&id).await });
    }

    fn expect(&self, seen: impl Future<Output = ()> + Send + 'static) {
        self.unseen.lock().push(seen.boxed());
    }

    /// Waits until the indexes show every write made so far.
    pub(crate) async fn settle(self) -> Result<(), Error> {
        let unseen = self.unseen.into_inner();
        let all_seen = tokio::time::timeout(SETTLE_TIMEOUT, futures::future::join_all(unseen));
        all_seen.await.map(drop).map_err(|_| Error::Failed("a watch has not shown Refit's own write".into()))
    }
}

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() }
}

fn encode(object: &impl Serialize) -> Result<Vec<u8>, Error> {
    serde_json::to_vec(object).map_err(|error| Error::Failed(error.to_string()))
}

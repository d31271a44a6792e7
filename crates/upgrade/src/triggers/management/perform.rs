//! Sends an [`Effect`] to the management cluster.

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{Patch, PatchParams};
use refit_cluster_api::Reference;
use refit_runtime::{Error, Identity, Index, Key, NameOnly, Scope, View, Writer};
use serde_json::{Value, json};

use super::Management;
use super::effect::{Action, Effect};

impl Effect {
    pub async fn perform(&self, management: &Management, writer: &Writer) -> Result<(), Error> {
        let index_of =
            |kind| management.index_of(kind).ok_or_else(|| Error::Failed(format!("{kind:?} is not watched")));
        let index = index_of(self.target.kind)?;
        let namespace = &self.target.key.namespace;
        match &self.action {
            Action::Create { body, owner: (kind, owner) } => {
                let mut body = body.clone();
                (body["apiVersion"], body["kind"]) =
                    (json!(index.api_version()), json!(format!("{:?}", self.target.kind)));
                body["metadata"]["name"] = json!(self.target.key.name);
                body["metadata"]["ownerReferences"] = json!([{
                    "apiVersion": index_of(*kind)?.api_version(),
                    "kind": format!("{kind:?}"),
                    "name": owner.key.name,
                    "uid": owner.uid,
                }]);
                index.create(writer, namespace, body).await
            }
            Action::Patch(id, patch) => index.patch(writer, id, patch).await,
            Action::SetStatus(id, status) => index.set_status(writer, id, status).await,
            Action::Delete(id) => index.delete(writer, id).await,
            Action::AnnotateReferenced(reference, annotations) => {
                annotate(management.clusters.client(), namespace, reference, annotations, writer).await
            }
        }
    }
}

async fn annotate(
    client: &kube::Client,
    namespace: &str,
    reference: &Reference,
    annotations: &Value,
    writer: &Writer,
) -> Result<(), Error> {
    let group = kube::discovery::group(client, reference.group()).await?;
    let found =
        group.resources_by_stability().into_iter().find(|(resource, _)| resource.kind == reference.kind);
    let (resource, _) = found.ok_or_else(|| Error::Failed(format!("{} is not served", reference.kind)))?;
    let index = Index::<NameOnly>::new(client, resource, Scope::default());
    let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
    let request = index.requests(namespace).patch(&reference.name, &PatchParams::default(), &patch);
    writer.send(&index, "patch", request).await?.map(drop).map_err(Error::from)
}

type Write<'a> = BoxFuture<'a, Result<(), Error>>;

/// An [`Index`] without the type of its view.
pub trait Writable: Sync {
    fn api_version(&self) -> &str;
    fn refer_to(&self, key: &Key) -> Option<ObjectReference>;
    fn create<'a>(&'a self, writer: &'a Writer, namespace: &'a str, body: Value) -> Write<'a>;
    fn patch<'a>(&'a self, writer: &'a Writer, id: &'a Identity, patch: &Value) -> Write<'a>;
    fn set_status<'a>(&'a self, writer: &'a Writer, id: &'a Identity, status: &'a Value) -> Write<'a>;
    fn delete<'a>(&'a self, writer: &'a Writer, id: &'a Identity) -> Write<'a>;
}

impl<T: View> Writable for Index<T> {
    fn api_version(&self) -> &str {
        &self.resource().api_version
    }

    fn refer_to(&self, key: &Key) -> Option<ObjectReference> {
        Some(self.reference(&self.snapshot().ok()?.get(key)?.id))
    }

    fn create<'a>(&'a self, writer: &'a Writer, namespace: &'a str, body: Value) -> Write<'a> {
        Box::pin(async move { writer.create(self, namespace, &body).await })
    }

    fn patch<'a>(&'a self, writer: &'a Writer, id: &'a Identity, patch: &Value) -> Write<'a> {
        Box::pin(writer.patch(self, id, patch.clone()))
    }

    fn set_status<'a>(&'a self, writer: &'a Writer, id: &'a Identity, status: &'a Value) -> Write<'a> {
        Box::pin(writer.set_status(self, id, status))
    }

    fn delete<'a>(&'a self, writer: &'a Writer, id: &'a Identity) -> Write<'a> {
        Box::pin(writer.delete(self, id))
    }
}

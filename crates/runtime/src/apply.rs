//! Sends a [`Write`] to the API server.

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Api;
use kube::api::{DeleteParams, DynamicObject, ListParams};
use kube::core::ApiResource;

use crate::{Error, Event, EventKind, Identity, Index, Key, Kind, Verb, View, Write, Writer};

/// An [`Index`] without the type of its view.
pub trait AnyIndex: Sync {
    fn api_resource(&self) -> &ApiResource;

    fn reference_to(&self, id: &Identity) -> ObjectReference;

    /// `None` unless the cache shows the object.
    fn reference_by_key(&self, key: &Key) -> Option<ObjectReference>;

    /// A create's owner must be in its body by now.
    fn send<'a>(
        &'a self,
        key: &'a Key,
        verb: Verb<()>,
        writer: &'a Writer,
    ) -> BoxFuture<'a, Result<(), Error>>;
}

impl<K: Kind> Write<K> {
    pub async fn apply<'a>(
        &self,
        index_of: impl Fn(K) -> Option<&'a dyn AnyIndex>,
        writer: &Writer,
    ) -> Result<(), Error> {
        let index_of = |kind| index_of(kind).ok_or_else(|| Error::Failed(format!("{kind} is not watched")));
        let type_of = |kind| {
            let resource = index_of(kind)?.api_resource();
            Ok::<_, Error>((resource.api_version.clone(), resource.kind.clone()))
        };
        let verb = match self.verb.clone() {
            Verb::Create { .. } => Verb::Create { body: self.new_object(type_of)?, owner: None },
            Verb::Patch(id, patch) => Verb::Patch(id, patch),
            Verb::SetStatus(id, status) => Verb::SetStatus(id, status),
            Verb::PatchStatus(id, status) => Verb::PatchStatus(id, status),
            Verb::PatchThenStatus { id, patch, status } => Verb::PatchThenStatus { id, patch, status },
            Verb::Delete(id) => Verb::Delete(id),
            Verb::DeleteLabelled(labels) => Verb::DeleteLabelled(labels),
            Verb::Confirm(id) => Verb::Confirm(id),
            Verb::ConfirmGone(uid) => Verb::ConfirmGone(uid),
        };
        index_of(self.kind)?.send(&self.key, verb, writer).await
    }

    pub fn event<'a>(&self, index_of: impl Fn(K) -> Option<&'a dyn AnyIndex>) -> Option<Event> {
        let note = self.note.as_ref()?;
        let (kind, id) = self.regarding()?;
        let regarding = index_of(kind)?.reference_to(id);
        let text = note.event_text.as_ref().unwrap_or(&note.text);
        Some(match note.event.as_ref()? {
            EventKind::Normal(reason) => Event::normal(regarding, reason, text),
            EventKind::Warning(reason) => Event::warning(regarding, reason, text),
        })
    }
}

impl<T: View> AnyIndex for Index<T> {
    fn api_resource(&self) -> &ApiResource {
        self.resource()
    }

    fn reference_to(&self, id: &Identity) -> ObjectReference {
        self.reference(id)
    }

    fn reference_by_key(&self, key: &Key) -> Option<ObjectReference> {
        Some(self.reference(&self.snapshot().ok()?.get(key)?.id))
    }

    fn send<'a>(
        &'a self,
        key: &'a Key,
        verb: Verb<()>,
        writer: &'a Writer,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move {
            match verb {
                Verb::Create { body, .. } => writer.create(self, &key.namespace, &body).await,
                Verb::Patch(id, patch) => writer.patch(self, &id, patch).await,
                Verb::SetStatus(id, status) => writer.set_status(self, &id, &status).await,
                Verb::PatchStatus(id, status) => writer.patch_status(self, &id, status).await,
                Verb::PatchThenStatus { id, patch, status } => {
                    let id = writer.patch_before_more(self, &id, patch).await?;
                    writer.patch_status(self, &id, status).await
                }
                Verb::Delete(id) => writer.delete(self, &id).await,
                Verb::DeleteLabelled(labels) => {
                    let terms =
                        labels.iter().map(|(label, values)| format!("{label} in ({})", values.join(",")));
                    let selector = ListParams::default().labels(&terms.collect::<Vec<_>>().join(","));
                    let request = self
                        .requests(&key.namespace)
                        .delete_collection(&DeleteParams::background(), &selector);
                    Ok(writer.send(self, "delete", request).await?.map(drop)?)
                }
                Verb::Confirm(id) => agrees(read(self, key).await?.contains(&(id.uid, id.resource_version))),
                Verb::ConfirmGone(gone) => agrees(read(self, key).await?.iter().all(|(uid, _)| *uid != gone)),
            }
        })
    }
}

fn agrees(agrees: bool) -> Result<(), Error> {
    if agrees { Ok(()) } else { Err(Error::Outdated("the watch has not caught up".into())) }
}

/// UIDs and resource versions. A list needs no right that the watch does not.
async fn read<T: View>(index: &Index<T>, key: &Key) -> Result<Vec<(String, String)>, Error> {
    let client = index.client().clone();
    let api: Api<DynamicObject> = if key.namespace.is_empty() {
        Api::all_with(client, index.resource())
    } else {
        Api::namespaced_with(client, &key.namespace, index.resource())
    };
    let field_selector = (!key.name.is_empty()).then(|| format!("metadata.name={}", key.name));
    let found = api.list_metadata(&ListParams { field_selector, ..ListParams::default() }).await?;
    let identities = found.into_iter().map(|it| it.metadata);
    Ok(identities.map(|it| (it.uid.unwrap_or_default(), it.resource_version.unwrap_or_default())).collect())
}

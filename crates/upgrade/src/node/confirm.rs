//! Asks the API server whether an index is right, for the few steps that no precondition protects.

use kube::Api;
use kube::api::{DynamicObject, ListParams};
use refit_runtime::{Error, Identity, Index, Key, View};

pub async fn as_seen<T: View>(index: &Index<T>, seen: &Identity) -> Result<(), Error> {
    agrees(read(index, &seen.key).await?.as_ref() == Some(seen))
}

pub async fn gone<T: View>(index: &Index<T>, key: &Key, uid: &str) -> Result<(), Error> {
    agrees(read(index, key).await?.is_none_or(|found| found.uid != uid))
}

fn agrees(agrees: bool) -> Result<(), Error> {
    if agrees { Ok(()) } else { Err(Error::Outdated("the watch has not caught up".into())) }
}

/// By a list, which needs no right that the watch does not.
async fn read<T: View>(index: &Index<T>, key: &Key) -> Result<Option<Identity>, Error> {
    let client = index.client().clone();
    let api: Api<DynamicObject> = if key.namespace.is_empty() {
        Api::all_with(client, index.resource())
    } else {
        Api::namespaced_with(client, &key.namespace, index.resource())
    };
    let named = ListParams::default().fields(&format!("metadata.name={}", key.name));
    let found = api.list(&named).await?.items.into_iter().next();
    Ok(found.map(|object| Identity {
        key: key.clone(),
        uid: object.metadata.uid.unwrap_or_default(),
        resource_version: object.metadata.resource_version.unwrap_or_default(),
    }))
}

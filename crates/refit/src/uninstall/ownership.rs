//! Tells what is Refit's from what is someone else's.

use k8s_openapi::api::batch::v1::CronJob;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{ListParams, ObjectMeta};
use kube::{Api, Client};
use refit_runtime::FIELD_MANAGER;

/// Whether the API server has recorded Refit as the writer of a field, given in the form of `managedFields`.
pub fn refit_wrote(metadata: &ObjectMeta, path: &[&str]) -> bool {
    let mut own =
        metadata.managed_fields.iter().flatten().filter(|it| it.manager.as_deref() == Some(FIELD_MANAGER));
    own.any(|entry| {
        entry
            .fields_v1
            .iter()
            .any(|all| path.iter().try_fold(&all.0, |fields, step| fields.get(step)).is_some())
    })
}

/// Hooks' templates, a proxy's login and pull secrets belong in Refit's namespace. The label selector `others`
/// leaves out what is Refit's.
pub async fn holds_users_objects(client: &Client, namespace: &str, others: &str) -> kube::Result<bool> {
    let others = &ListParams::default().labels(others);
    Ok(!Api::<Pod>::namespaced(client.clone(), namespace).list_metadata(others).await?.items.is_empty()
        || !Api::<CronJob>::namespaced(client.clone(), namespace)
            .list_metadata(others)
            .await?
            .items
            .is_empty()
        || !Api::<Secret>::namespaced(client.clone(), namespace)
            .list_metadata(others)
            .await?
            .items
            .is_empty())
}

//! The objects that make a namespace fit for the agent's pods.

use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::api::PostParams;
use kube::core::ObjectMeta;
use kube::{Api, Client};
use refit_api::names;

pub fn privileged(name: &str) -> Namespace {
    let labels = Some([(names::POD_SECURITY.to_owned(), "privileged".to_owned())].into());
    Namespace { metadata: ObjectMeta { labels, ..named(name) }, ..Namespace::default() }
}

/// No pod is admitted before its service account exists, and Kubernetes takes a moment to make it.
pub(crate) fn default_account() -> ServiceAccount {
    ServiceAccount { metadata: named("default"), ..ServiceAccount::default() }
}

/// One that exists keeps its labels.
pub(crate) async fn ensure(client: &Client, name: &str) -> Result<(), kube::Error> {
    let (namespaces, params) = (Api::<Namespace>::all(client.clone()), PostParams::default());
    if namespaces.get_metadata_opt(name).await?.is_some() {
        return Ok(());
    }
    let unless_present = |created| match created {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        created => created,
    };
    unless_present(namespaces.create(&params, &privileged(name)).await.map(drop))?;
    unless_present(Api::namespaced(client.clone(), name).create(&params, &default_account()).await.map(drop))
}

fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() }
}

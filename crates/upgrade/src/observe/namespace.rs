//! The objects that make a namespace fit for the agent's pods.

use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::core::ObjectMeta;
use refit_api::names;

pub fn privileged(name: &str) -> Namespace {
    let labels = Some([(names::POD_SECURITY.to_owned(), "privileged".to_owned())].into());
    Namespace { metadata: ObjectMeta { labels, ..named(name) }, ..Namespace::default() }
}

/// No pod is admitted before its service account exists, and Kubernetes takes a moment to make it.
pub(crate) fn default_account() -> ServiceAccount {
    ServiceAccount { metadata: named("default"), ..ServiceAccount::default() }
}

fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() }
}

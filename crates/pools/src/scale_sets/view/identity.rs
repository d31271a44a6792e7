//! The AzureClusterIdentity, and who may use it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use refit_cluster_api::Meta;
use refit_runtime::{Key, View};
use serde::Deserialize;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ClusterIdentity {
    pub spec: IdentitySpec,
}

impl View for ClusterIdentity {}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct IdentitySpec {
    pub r#type: String,
    #[serde(rename = "tenantID")]
    pub tenant_id: String,
    #[serde(rename = "clientID")]
    pub client_id: String,
    pub client_secret: Pointer,
    pub cert_path: String,
    pub user_assigned_identity_credentials_path: String,
    pub allowed_namespaces: Option<AllowedNamespaces>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct AllowedNamespaces {
    list: Option<Vec<String>>,
    selector: Option<LabelSelector>,
}

impl AllowedNamespaces {
    /// `{}` allows every namespace, but an empty list or selector allows none.
    pub fn allows_by_name(&self, namespace: &str) -> bool {
        *self == Self::default() || self.list.iter().flatten().any(|listed| listed == namespace)
    }

    pub fn selector(&self) -> Option<Selector> {
        Selector::try_from(self.selector.clone()?).ok().filter(|selector| !selector.selects_all())
    }
}

/// A reference that may leave its namespace.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Pointer {
    namespace: String,
    name: String,
}

impl Pointer {
    /// `None` if it names nothing.
    pub fn seen_from(&self, holder: &Key) -> Option<Key> {
        let namespace = if self.namespace.is_empty() { &holder.namespace } else { &self.namespace };
        (!self.name.is_empty()).then(|| Key::new(namespace, &self.name))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Namespace {
    pub metadata: Meta,
}

impl View for Namespace {}

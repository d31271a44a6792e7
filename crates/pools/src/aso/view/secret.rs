use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use refit_azure::Secret;
use refit_cluster_api::Meta;
use refit_runtime::View;
use serde::Deserialize;

pub type SecretData = BTreeMap<String, Secret>;

/// A kubeconfig or a credential. Values that are not text are left out.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct SecretView {
    pub meta: Meta,
    pub data: SecretData,
}

impl View for SecretView {}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Meta,
    data: BTreeMap<String, ByteString>,
}

impl From<Wire> for SecretView {
    fn from(Wire { metadata, data }: Wire) -> Self {
        let text = |(key, ByteString(bytes))| Some((key, Secret::new(String::from_utf8(bytes).ok()?)));
        Self { meta: metadata, data: data.into_iter().filter_map(text).collect() }
    }
}

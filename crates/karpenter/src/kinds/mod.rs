//! Karpenter's kinds, reduced to the fields that Refit reads.

mod claim;
mod class;
mod node;

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::Client;
use refit_runtime::{Index, Scope};
use serde::Deserialize;

pub use claim::NodeClaim;
pub use class::{ClassSpec, ClassStatus, Image, NodeClass};
pub use node::Node;

const POOL_LABEL: &str = "karpenter.sh/nodepool";
pub const FINALIZER: &str = "karpenter.azure.com/termination";

/// The annotations that Refit shares with Karpenter, and its own.
pub mod annotation {
    pub const UPDATE_HASH: &str = "karpenter.azure.com/in-place-update-hash";
    pub const CLASS_HASH: &str = "karpenter.azure.com/aksnodeclass-hash";
    pub const CLASS_HASH_VERSION: &str = "karpenter.azure.com/aksnodeclass-hash-version";
    pub const MACHINE_ID: &str = "karpenter.azure.com/aks-machine-resource-id";
    /// A JSON list of the tag names that came from a claim's goal, and so may be removed.
    pub const MANAGED_TAGS: &str = "refit.dev/managed-tags";
    /// A JSON list of the identities that Refit added to a claim's VM.
    pub const ADDED_IDENTITIES: &str = "refit.dev/added-identities";

    pub const IMAGE_PREFIX: &str = "refit.dev/image-";
    pub const IMAGE_VERSION: &str = "refit.dev/image-version";
    pub const IMAGE_MIN_AGE: &str = "refit.dev/image-min-age";
    pub const IMAGE_WINDOW: &str = "refit.dev/image-window";
    pub const IMAGE_CANARY: &str = "refit.dev/image-canary";
    pub const IMAGE_SOAK: &str = "refit.dev/image-soak";
    pub const IMAGE_JOIN_TIMEOUT: &str = "refit.dev/image-join-timeout";
    /// Refit's record of the versions that it has given a class.
    pub const IMAGE_STATE: &str = "refit.dev/image-state";
}

pub fn claims(client: &Client) -> Index<NodeClaim> {
    Index::discovering(client, "karpenter.sh", "NodeClaim", "nodeclaims", &["v1"], Scope::default())
}

pub fn nodes(client: &Client) -> Index<Node> {
    Index::of::<k8s_openapi::api::core::v1::Node>(client, Scope::default().labelled(POOL_LABEL))
}

pub fn classes(client: &Client) -> Index<NodeClass> {
    let versions = ["v1beta1", "v1alpha2"];
    Index::discovering(
        client,
        "karpenter.azure.com",
        class::KIND,
        "aksnodeclasses",
        &versions,
        Scope::default(),
    )
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    generation: i64,
    creation_timestamp: Timestamp,
    deletion_timestamp: Option<Timestamp>,
    finalizers: Vec<String>,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

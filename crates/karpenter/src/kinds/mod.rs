//! Karpenter's kinds, reduced to the fields that Refit reads.

mod claim;
mod class;

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::Client;
use refit_runtime::{Index, Scope};
use serde::Deserialize;

pub use claim::NodeClaim;
pub use class::{ClassSpec, ClassStatus, Image, NodeClass};

pub const FINALIZER: &str = "karpenter.azure.com/termination";

/// The annotations that Refit shares with Karpenter, and its own two.
pub mod annotation {
    pub const UPDATE_HASH: &str = "karpenter.azure.com/in-place-update-hash";
    pub const CLASS_HASH: &str = "karpenter.azure.com/aksnodeclass-hash";
    pub const CLASS_HASH_VERSION: &str = "karpenter.azure.com/aksnodeclass-hash-version";
    pub const MACHINE_ID: &str = "karpenter.azure.com/aks-machine-resource-id";
    /// A JSON list of the tag names that came from a claim's goal, and so may be removed.
    pub const MANAGED_TAGS: &str = "refit.dev/managed-tags";
    /// A JSON list of the identities that Refit added to a claim's VM.
    pub const ADDED_IDENTITIES: &str = "refit.dev/added-identities";
}

pub fn claims(client: &Client) -> Index<NodeClaim> {
    Index::discovering(client, "karpenter.sh", "NodeClaim", "nodeclaims", &["v1"], Scope::default())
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

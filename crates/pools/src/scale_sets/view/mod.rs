//! What Refit reads of CAPZ's kinds. Enums stay text, so that a value from a newer release fails no decoding.

mod child;
mod identity;
mod infrastructure;
mod pool;
mod scalars;

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::Client;
use refit_azure::Secret;
use refit_cluster_api::Meta;
use refit_runtime::{Index, Scope, View};
use serde::Deserialize;

pub use self::child::{Child, ChildStatus, NodeRef};
pub use self::identity::{ClusterIdentity, Namespace};
pub use self::infrastructure::{AzureCluster, Infrastructure, ManagedControlPlane};
pub use self::pool::{BootDiagnostics, Disk, Interface, Pool, PoolSpec, PoolStatus, Role, Template};
pub use self::scalars::{Release, decimal};

/// An index of one of CAPZ's kinds, in every namespace.
pub fn index<T: View>(client: &Client, kind: &str) -> Index<T> {
    let singular = kind.to_lowercase();
    let plural =
        singular.strip_suffix('y').map_or_else(|| format!("{singular}s"), |stem| format!("{stem}ies"));
    Index::discovering(client, crate::GROUP, kind, &plural, &["v1beta1"], Scope::default())
}

/// A Secret that a pool names. No other is ever watched.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NamedSecret {
    pub metadata: Meta,
    /// In base64.
    pub data: BTreeMap<String, Secret>,
}

impl NamedSecret {
    pub fn text(&self, key: &str) -> Option<Secret> {
        let bytes = BASE64_STANDARD.decode(self.data.get(key)?.expose()).ok()?;
        Some(Secret::new(String::from_utf8_lossy(&bytes)))
    }
}

impl View for NamedSecret {}

//! Cluster API's kinds and objects, for tests that play its part.

use std::fs;
use std::path::Path;

use anyhow::Result;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::ForeignKind;

/// A release of Cluster API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClusterApi {
    /// Serves v1beta1.
    V1_8,
    /// Serves v1beta2.
    V1_14,
}

impl ClusterApi {
    /// One of its kinds, such as `("Machine", "machines")`.
    pub fn kind(self, kind: &'static str, plural: &'static str) -> ForeignKind {
        let (release, version) = match self {
            Self::V1_8 => ("cluster-api-v1.8", "v1beta1"),
            Self::V1_14 => ("cluster-api-v1.14", "v1beta2"),
        };
        let group = match kind {
            "KubeadmControlPlane" => "controlplane.cluster.x-k8s.io",
            "KubeadmConfig" | "KubeadmConfigTemplate" => "bootstrap.cluster.x-k8s.io",
            _ => "cluster.x-k8s.io",
        };
        ForeignKind { release, group, version, kind, plural, namespaced: true }
    }

    /// A reference to an object, in this release's shape.
    pub fn reference(self, kind: &ForeignKind, name: &str) -> Value {
        match self {
            Self::V1_8 => json!({"apiVersion": kind.api_version(), "kind": kind.kind, "name": name}),
            Self::V1_14 => json!({"apiGroup": kind.group, "kind": kind.kind, "name": name}),
        }
    }
}

/// Creates or replaces the Secret through which Refit reaches a workload cluster.
pub async fn store_kubeconfig(client: &Client, namespace: &str, cluster: &str, file: &Path) -> Result<()> {
    let name = format!("{cluster}-kubeconfig");
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "labels": {"cluster.x-k8s.io/cluster-name": cluster}},
        "data": {"value": ByteString(fs::read(file)?)},
    });
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    secrets.patch(&name, &PatchParams::apply("sandbox"), &Patch::Apply(secret)).await?;
    Ok(())
}

/// The `ownerReferences` of something that a stored object controls.
pub fn owned_by(owner: &Value) -> Value {
    let Value::Object(metadata) = &owner["metadata"] else { return Value::Null };
    json!([{
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": metadata.get("name"),
        "uid": metadata.get("uid"),
        "controller": true,
    }])
}

//! Which nodes a pod's volumes tie it to, and what a Node calls them.

use refit_runtime::View;
use serde::Deserialize;

use super::placement::NodeTerms;

/// A `PersistentVolumeClaim`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Claim {
    spec: ClaimSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    volume_name: String,
}

impl Claim {
    /// Empty until it is bound.
    pub fn volume(&self) -> &str {
        &self.spec.volume_name
    }
}

impl View for Claim {}

/// A `PersistentVolume`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct Volume {
    /// The nodes that can reach it.
    pub nodes: NodeTerms,
    /// Its name in a Node's status while a CSI driver has it attached there.
    pub attached_as: Option<String>,
}

impl View for Volume {}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_affinity: Affinity,
    csi: Option<Csi>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Affinity {
    required: NodeTerms,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Csi {
    driver: String,
    volume_handle: String,
}

impl From<Wire> for Volume {
    fn from(Wire { spec }: Wire) -> Self {
        Self {
            nodes: spec.node_affinity.required,
            attached_as: spec
                .csi
                .map(|csi| format!("kubernetes.io/csi/{}^{}", csi.driver, csi.volume_handle)),
        }
    }
}

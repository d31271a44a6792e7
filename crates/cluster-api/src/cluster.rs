//! Cluster API's Cluster, in v1beta1 and v1beta2.

use refit_runtime::View;
use serde::Deserialize;

use crate::{Meta, Reference};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct Cluster {
    pub meta: Meta,
    /// By `spec.paused` or by the annotation.
    pub paused: bool,
    /// By `spec.paused` alone, which is what pauses the objects under it for CAPZ.
    pub paused_by_spec: bool,
    pub control_plane: Option<Reference>,
    pub infrastructure: Option<Reference>,
    pub infrastructure_provisioned: bool,
    pub service_cidrs: Vec<String>,
    pub pod_cidrs: Vec<String>,
}

impl View for Cluster {}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    paused: bool,
    control_plane_ref: Option<Reference>,
    infrastructure_ref: Option<Reference>,
    cluster_network: Network,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Network {
    services: Ranges,
    pods: Ranges,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Ranges {
    cidr_blocks: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    /// In v1beta1.
    infrastructure_ready: bool,
    /// In v1beta2.
    initialization: Initialization,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Initialization {
    infrastructure_provisioned: bool,
}

impl From<Wire> for Cluster {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        Self {
            paused: spec.paused || metadata.is_paused(),
            paused_by_spec: spec.paused,
            meta: metadata,
            control_plane: spec.control_plane_ref,
            infrastructure: spec.infrastructure_ref,
            infrastructure_provisioned: status.infrastructure_ready
                || status.initialization.infrastructure_provisioned,
            service_cidrs: spec.cluster_network.services.cidr_blocks,
            pod_cidrs: spec.cluster_network.pods.cidr_blocks,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn both_versions_say_when_the_infrastructure_is_there() {
        let provisioned =
            |status| from_value::<Cluster>(json!({"status": status})).unwrap().infrastructure_provisioned;
        assert!(provisioned(json!({"infrastructureReady": true})));
        assert!(provisioned(json!({"initialization": {"infrastructureProvisioned": true}})));
        assert!(!provisioned(json!({})));
    }
}

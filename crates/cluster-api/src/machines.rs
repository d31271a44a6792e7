//! Views of the core kinds.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use refit_runtime::View;
use serde::Deserialize;
use serde_json::Value;

use crate::{Meta, names};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct Machine {
    pub meta: Meta,
    pub cluster: String,
    /// What someone intends, as they wrote it. Only the Node says what runs.
    pub version: Option<String>,
    pub node: Option<String>,
    pub bootstrap: Option<Reference>,
    pub infrastructure: Option<Reference>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct MachineSet {
    pub meta: Meta,
    /// `spec.template.spec`, whole, since it is written back.
    pub machine_spec: Value,
    /// `None` until Cluster API's controllers have seen it.
    pub observed_generation: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct MachineDeployment {
    pub meta: Meta,
    pub cluster: String,
    /// `spec.paused`, which stops Cluster API's rollouts and nothing of Refit's.
    pub rollouts_paused: bool,
    /// `spec.template.spec`, whole.
    pub machine_spec: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct MachineHealthCheck {
    pub meta: Meta,
    pub cluster: String,
    pub selector: LabelSelector,
}

/// Another object in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    /// In v1beta2.
    api_group: String,
    /// In v1beta1.
    api_version: String,
    pub kind: String,
    pub name: String,
}

impl Reference {
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or(&self.api_group, |(group, _)| group)
    }
}

impl Machine {
    /// Cluster API has marked it, and has finished writing the spec that it is to reach.
    pub fn awaits_update_hook(&self) -> bool {
        let pending = self.meta.annotation(names::PENDING_HOOKS).unwrap_or_default();
        self.is_marked_as_updating() && pending.split(',').any(|hook| hook.trim() == "UpdateMachine")
    }

    pub fn is_marked_as_updating(&self) -> bool {
        self.meta.annotation(names::UPDATE_IN_PROGRESS).is_some()
    }
}

impl View for MachineSet {}
impl View for MachineDeployment {}
impl View for MachineHealthCheck {}

impl View for Machine {
    /// Clusters in different namespaces may share a name, and so a group.
    fn group(&self) -> Option<&str> {
        Some(&self.cluster)
    }
}

/// The kinds use the same names for the same things, so one shape reads them all.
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
    cluster_name: String,
    paused: bool,
    version: Option<String>,
    bootstrap: Bootstrap,
    infrastructure_ref: Option<Reference>,
    selector: LabelSelector,
    template: Template,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Bootstrap {
    config_ref: Option<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    spec: Value,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    node_ref: Option<Reference>,
    observed_generation: Option<i64>,
}

impl From<Wire> for Machine {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        Self {
            meta: metadata,
            cluster: spec.cluster_name,
            version: spec.version,
            node: status.node_ref.map(|node| node.name).filter(|name| !name.is_empty()),
            bootstrap: spec.bootstrap.config_ref,
            infrastructure: spec.infrastructure_ref,
        }
    }
}

impl From<Wire> for MachineSet {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        Self {
            meta: metadata,
            machine_spec: spec.template.spec,
            observed_generation: status.observed_generation,
        }
    }
}

impl From<Wire> for MachineDeployment {
    fn from(Wire { metadata, spec, .. }: Wire) -> Self {
        Self {
            meta: metadata,
            cluster: spec.cluster_name,
            rollouts_paused: spec.paused,
            machine_spec: spec.template.spec,
        }
    }
}

impl From<Wire> for MachineHealthCheck {
    fn from(Wire { metadata, spec, .. }: Wire) -> Self {
        Self { meta: metadata, cluster: spec.cluster_name, selector: spec.selector }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn references_of_both_versions_name_their_group() {
        for reference in [json!({"apiVersion": "infra.test/v1beta1"}), json!({"apiGroup": "infra.test"})] {
            let machine: Machine = from_value(json!({"spec": {"infrastructureRef": reference}})).unwrap();
            assert_eq!(machine.infrastructure.unwrap().group(), "infra.test");
        }
    }

    #[test]
    fn only_the_pending_hook_shows_that_the_spec_is_final() {
        let awaits = |annotations: Value| {
            let machine: Machine = from_value(json!({"metadata": {"annotations": annotations}})).unwrap();
            machine.awaits_update_hook()
        };
        assert!(!awaits(json!({names::UPDATE_IN_PROGRESS: ""})));
        assert!(!awaits(json!({names::PENDING_HOOKS: "UpdateMachine"})));
        assert!(awaits(json!({names::UPDATE_IN_PROGRESS: "", names::PENDING_HOOKS: "Other,UpdateMachine"})));
    }
}

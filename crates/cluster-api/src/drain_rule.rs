//! Cluster API's `MachineDrainRule`, which is the same in v1beta1 and v1beta2.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use refit_runtime::View;
use serde::Deserialize;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct MachineDrainRule {
    pub spec: DrainRuleSpec,
}

impl View for MachineDrainRule {}

/// Of each list any one entry must match, and an empty list matches all.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DrainRuleSpec {
    pub drain: DrainConfig,
    pub machines: Vec<MachineSelector>,
    pub pods: Vec<PodSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DrainConfig {
    pub behavior: String,
    pub order: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineSelector {
    pub selector: Option<LabelSelector>,
    pub cluster_selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSelector {
    pub selector: Option<LabelSelector>,
    pub namespace_selector: Option<LabelSelector>,
}

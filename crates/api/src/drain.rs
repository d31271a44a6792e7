use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Duration as GoDuration, Selector};
use refit_protocol::Version;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::procedure::minutes;
use crate::schema;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DrainPolicy {
    /// `auto` drains for a new minor version, a new containerd or a reboot, and a node with devices such as
    /// GPUs; `always` and `never` do as they say.
    pub mode: DrainMode,
    /// How long a drain may take. A worker that is not empty by then is uncordoned, unchanged.
    #[schemars(schema_with = "schema::duration")]
    pub timeout: GoDuration,
    /// Evict pods that use emptyDir volumes, whose data is then lost.
    pub delete_empty_dir_data: bool,
    /// Evict pods that no controller will start again.
    pub force: bool,
    /// Pods of any namespace with these labels stay on their node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip_pods: Option<LabelSelector>,
    /// The first rule that covers a pod says what becomes of it. A Machine's MachineDrainRules follow these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<DrainRule>,
    /// How long a drained node waits for its volumes to detach. After that it goes on, with a warning.
    #[schemars(schema_with = "schema::duration")]
    pub volume_detach_timeout: GoDuration,
}

impl DrainPolicy {
    /// Why its selectors cannot be used. The schema takes any operator.
    pub fn check(&self) -> Result<(), kube::core::ParseExpressionError> {
        let of_rules =
            self.rules.iter().flat_map(|rule| rule.selector.iter().chain(&rule.namespace_selector));
        self.skip_pods.iter().chain(of_rules).try_for_each(|it| Selector::try_from(it.clone()).map(drop))
    }

    pub fn with_consents_of(self, other: &Self) -> Self {
        let delete_empty_dir_data = self.delete_empty_dir_data || other.delete_empty_dir_data;
        Self { force: self.force || other.force, delete_empty_dir_data, ..self }
    }
}

impl Default for DrainPolicy {
    fn default() -> Self {
        Self {
            mode: DrainMode::Auto,
            timeout: minutes(10),
            delete_empty_dir_data: false,
            force: false,
            skip_pods: None,
            rules: Vec::new(),
            volume_detach_timeout: minutes(5),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DrainMode {
    Auto,
    Always,
    Never,
}

impl DrainMode {
    pub fn drains(self, from: &Version, target: &Version) -> bool {
        match self {
            Self::Auto => from.minors_behind(target) > 0,
            Self::Always => true,
            Self::Never => false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DrainRule {
    /// The labels of the pods that it covers; by default, all pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// The labels of their namespaces; by default, all namespaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    /// Drain evicts them, Skip leaves them on the node, and WaitCompleted waits for them to end.
    pub behavior: DrainBehavior,
    /// Pods are evicted once those of every lower order have gone. A pod that no rule covers has order 0.
    #[schemars(range(min = -2_147_483_648, max = 2_147_483_647))]
    pub order: i32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DrainBehavior {
    #[default]
    Drain,
    Skip,
    WaitCompleted,
}

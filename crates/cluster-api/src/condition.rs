use refit_runtime::StatusCondition;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// In Cluster API's v1beta1 shape, which has a severity.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub severity: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    pub last_transition_time: String,
    /// The list is written whole, so it must carry what others put in it.
    #[serde(flatten)]
    pub unknown_fields: Map<String, Value>,
}

impl StatusCondition for Condition {
    fn type_(&self) -> &str {
        &self.r#type
    }

    fn status(&self) -> &str {
        &self.status
    }

    fn keep_transition_time(&mut self, old: &Self) {
        self.last_transition_time.clone_from(&old.last_transition_time);
    }
}

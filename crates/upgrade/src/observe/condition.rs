use jiff::Timestamp;
use serde::Deserialize;

/// A condition of a Node or a pod.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    r#type: String,
    status: String,
    #[serde(deserialize_with = "crate::time::lenient")]
    pub last_transition_time: Option<Timestamp>,
}

impl Condition {
    pub fn ready(conditions: &[Self]) -> Option<&Self> {
        Self::find(conditions, "Ready")
    }

    pub fn find<'a>(conditions: &'a [Self], kind: &str) -> Option<&'a Self> {
        conditions.iter().find(|condition| condition.r#type == kind)
    }

    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}

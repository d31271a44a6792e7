use jiff::Timestamp;
use refit_runtime::View;
use serde::Deserialize;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Stored")]
pub struct Node {
    pub is_ready: bool,
    /// When that last changed.
    pub since: Option<Timestamp>,
}

impl View for Node {}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    last_transition_time: Option<Timestamp>,
}

impl From<Stored> for Node {
    fn from(Stored { status }: Stored) -> Self {
        let ready = status.conditions.into_iter().find(|it| it.r#type == "Ready").unwrap_or_default();
        Self { is_ready: ready.status == "True", since: ready.last_transition_time }
    }
}

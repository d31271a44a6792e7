//! Conditions as Cluster API's v1beta1 contract has them: with a severity, and summed up in `Ready`.

use jiff::Timestamp;
use refit_cluster_api::Condition;
use refit_protocol::{printable, shortened};
use refit_runtime::upsert_condition;
use serde::{Deserialize, Serialize};

use super::names::READY;

/// A message may quote a spec, and a status that is too large cannot be written.
const MESSAGE_BYTES: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    Warning,
    Info,
}

/// Why a condition is false.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FalseCondition {
    pub severity: Severity,
    pub reason: String,
    pub message: String,
}

impl Severity {
    fn name(self) -> &'static str {
        match self {
            Self::Error => "Error",
            Self::Warning => "Warning",
            Self::Info => "Info",
        }
    }

    pub fn because(self, reason: &str, message: impl Into<String>) -> FalseCondition {
        let message = printable(&shortened(&message.into(), MESSAGE_BYTES));
        FalseCondition { severity: self, reason: reason.to_owned(), message }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    pub fn get(&self, r#type: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.r#type == r#type)
    }

    pub fn set(&mut self, r#type: &str, verdict: Result<(), FalseCondition>, now: Timestamp) {
        let condition = match verdict {
            Ok(()) => Condition { status: "True".into(), ..Condition::default() },
            Err(FalseCondition { severity, reason, message }) => Condition {
                status: "False".into(),
                severity: severity.name().into(),
                reason,
                message,
                ..Condition::default()
            },
        };
        self.put(r#type, condition, now);
    }

    pub fn remove(&mut self, r#type: &str) {
        self.0.retain(|condition| condition.r#type != r#type);
    }

    /// Makes `Ready` a copy of the worst other condition, and lists it first.
    pub fn summarize(&mut self, now: Timestamp) {
        let others = self.0.iter().filter(|condition| condition.r#type != READY);
        match others.min_by_key(|condition| (rank(condition), &condition.r#type)).cloned() {
            Some(worst) if worst.status == "True" => self.set(READY, Ok(()), now),
            Some(worst) => self.put(READY, worst, now),
            None => self.remove(READY),
        }
        self.0.sort_by_cached_key(|condition| (condition.r#type != READY, condition.r#type.clone()));
    }

    fn put(&mut self, r#type: &str, condition: Condition, now: Timestamp) {
        let new = Condition {
            r#type: r#type.to_owned(),
            last_transition_time: format!("{now:.0}"),
            unknown_fields: self.get(r#type).map(|old| old.unknown_fields.clone()).unwrap_or_default(),
            ..condition
        };
        upsert_condition(&mut self.0, new);
    }
}

fn rank(condition: &Condition) -> u8 {
    match (condition.status.as_str(), condition.severity.as_str()) {
        ("False", "Error") => 0,
        ("False", "Warning") => 1,
        ("False", _) => 2,
        ("True", _) => 3,
        _ => 4,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn ready_copies_the_worst_and_ties_go_by_type() {
        let mut conditions = Conditions::default();
        for (r#type, severity, expected) in [
            ("D", Severity::Info, "D"),
            ("C", Severity::Info, "C"),
            ("E", Severity::Warning, "E"),
            ("F", Severity::Error, "F"),
            ("A", Severity::Info, "F"),
        ] {
            conditions.set(r#type, Err(severity.because(r#type, "")), Timestamp::UNIX_EPOCH);
            conditions.summarize(Timestamp::UNIX_EPOCH);
            assert_eq!((&*conditions.0[0].r#type, &*conditions.0[0].reason), (READY, expected));
        }
    }

    #[test]
    fn a_new_reason_keeps_the_time_and_unknown_fields() {
        let old = json!([{"type": "A", "status": "False", "lastTransitionTime": "then", "theirs": 1}]);
        let mut conditions: Conditions = from_value(old).unwrap();
        conditions.set("A", Err(Severity::Info.because("New", "")), Timestamp::UNIX_EPOCH);
        assert_eq!(json!(conditions)[0]["lastTransitionTime"], "then");
        conditions.set("A", Ok(()), Timestamp::UNIX_EPOCH);
        let new =
            json!({"type": "A", "status": "True", "lastTransitionTime": "1970-01-01T00:00:00Z", "theirs": 1});
        assert_eq!(json!(conditions), json!([new]));
    }
}

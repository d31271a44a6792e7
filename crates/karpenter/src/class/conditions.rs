//! A class's conditions, in the form that Karpenter's readers expect.

use std::cmp::Reverse;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use refit_api::conditions::{READY, time};
use refit_runtime::upsert_condition;

use crate::kinds::NodeClass;

pub const VERSION: &str = "KubernetesVersionReady";
pub const IMAGES: &str = "ImagesReady";
pub const SUBNETS: &str = "SubnetsReady";
pub const VALIDATION: &str = "ValidationSucceeded";
pub const LOCAL_DNS: &str = "LocalDNSReady";

/// What `Ready` sums up.
const STEPS: [&str; 5] = [VERSION, IMAGES, SUBNETS, VALIDATION, LOCAL_DNS];

pub struct Conditions {
    /// Types that Refit does not know stay as they are.
    all: Vec<Condition>,
    generation: i64,
    now: Timestamp,
}

impl Conditions {
    pub fn of(class: &NodeClass, now: Timestamp) -> Self {
        let mut conditions =
            Self { all: class.status.conditions.clone(), generation: class.generation, now: class.created };
        for kind in STEPS.into_iter().chain([READY]) {
            if conditions.get(kind).is_none() {
                conditions.set(kind, "Unknown", "AwaitingReconciliation", "not checked yet".to_owned());
            }
        }
        Self { now, ..conditions }
    }

    /// At any generation.
    pub fn is_true(&self, kind: &str) -> bool {
        self.get(kind).is_some_and(|condition| condition.status == "True")
    }

    /// What was found for the spec as it is now, if anything was.
    pub fn verdict(&self, kind: &str) -> Option<bool> {
        let current =
            self.get(kind).filter(|condition| condition.observed_generation == Some(self.generation))?;
        (current.status != "Unknown").then(|| current.status == "True")
    }

    pub fn succeed(&mut self, kind: &str) {
        self.set(kind, "True", kind, String::new());
    }

    pub fn fail(&mut self, kind: &str, reason: &str, message: impl Into<String>) {
        self.set(kind, "False", reason, message.into());
    }

    /// Oldest first, with `Ready` worked out and last.
    pub fn finish(mut self) -> Vec<Condition> {
        self.all.sort_by_key(|condition| (condition.type_ == READY, condition.last_transition_time.0));
        let is_unmet = |kind: &str| STEPS.contains(&kind) && self.verdict(kind) != Some(true);
        let mut unmet: Vec<_> = self.all.iter().filter(|condition| is_unmet(&condition.type_)).collect();
        unmet.sort_by_key(|condition| Reverse(condition.last_transition_time.0));
        let unmet: Vec<_> =
            unmet.iter().map(|condition| format!("{}={}", condition.type_, condition.status)).collect();
        if unmet.is_empty() {
            self.succeed(READY);
        } else if STEPS.iter().any(|kind| self.verdict(kind) == Some(false)) {
            self.fail(READY, "UnhealthyDependents", unmet.join(", "));
        } else {
            self.set(READY, "Unknown", "ReconcilingDependents", unmet.join(", "));
        }
        self.all
    }

    fn get(&self, kind: &str) -> Option<&Condition> {
        self.all.iter().find(|condition| condition.type_ == kind)
    }

    fn set(&mut self, kind: &str, status: &str, reason: &str, message: String) {
        let new = Condition {
            type_: kind.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message,
            observed_generation: Some(self.generation),
            last_transition_time: time(self.now),
        };
        upsert_condition(&mut self.all, new);
    }
}

/// `True`, or `False (SubnetNotFound)`.
pub fn brief(condition: &Condition) -> String {
    match condition.status.as_str() {
        "True" => "True".to_owned(),
        status => format!("{status} ({})", condition.reason),
    }
}

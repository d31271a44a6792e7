//! What all formats of condition have in common.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

pub trait StatusCondition {
    fn type_(&self) -> &str;

    fn status(&self) -> &str;

    fn keep_transition_time(&mut self, old: &Self);
}

/// Replaces the condition of the same type in its place, or adds it. Only a new status moves the transition time.
pub fn upsert_condition<C: StatusCondition>(conditions: &mut Vec<C>, mut new: C) {
    let Some(old) = conditions.iter_mut().find(|old| old.type_() == new.type_()) else {
        return conditions.push(new);
    };
    if old.status() == new.status() {
        new.keep_transition_time(old);
    }
    *old = new;
}

impl StatusCondition for Condition {
    fn type_(&self) -> &str {
        &self.type_
    }

    fn status(&self) -> &str {
        &self.status
    }

    fn keep_transition_time(&mut self, old: &Self) {
        self.last_transition_time = old.last_transition_time.clone();
    }
}

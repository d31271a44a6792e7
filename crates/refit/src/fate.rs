//! What becomes of a NodeUpdate whose upgrade is called off.

use refit_api::{NodePhase, NodeUpdate};

#[derive(Debug, PartialEq, Eq)]
pub enum Fate {
    /// Its host is unchanged or done. Its finalizer then releases the node.
    Delete,
    /// Its host is being changed, or it is releasing the node.
    Await,
    /// Deleting it would leave a host in service that may be broken.
    Keep,
}

impl Fate {
    pub fn of(update: &NodeUpdate) -> Self {
        if is_finished_first(update) || update.metadata.deletion_timestamp.is_some() {
            Self::Await
        } else if update.needs_repair() || (has_failed(update) && update.phase() != NodePhase::Restored) {
            Self::Keep
        } else {
            Self::Delete
        }
    }
}

/// Its host is being changed, or is on its way back from a failure.
pub fn is_finished_first(update: &NodeUpdate) -> bool {
    update.is_past_cancellation() || (has_failed(update) && update.is_going_back() && update.is_running())
}

fn has_failed(update: &NodeUpdate) -> bool {
    update.status.as_ref().is_some_and(|status| status.failure.is_some())
}

/// Whether it needs another agent pod to come to an end: a host that has begun to change is never left half way.
pub fn needs_agent(update: &NodeUpdate) -> bool {
    let may_reboot = update.phase() == NodePhase::Applying && update.spec.procedure.reboot;
    let goes_on = update.is_past_cancellation() || (update.is_going_back() && update.is_running());
    let is_last = matches!(update.phase(), NodePhase::Applying | NodePhase::Verifying | NodePhase::Restoring);
    may_reboot || (goes_on && !is_last)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn fate(metadata: &Value, status: &Value) -> Fate {
        let spec = json!({"nodeName": "n", "nodeUID": "1", "version": "v1.34.3"});
        Fate::of(
            &serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap(),
        )
    }

    #[test]
    fn only_an_update_whose_host_is_sound_and_at_rest_is_deleted() {
        let after_kubeadm = json!([{"phase": "ControlPlane", "at": "2026-01-01T00:00:00Z"}]);
        for (status, expected) in [
            (json!({"phase": "Draining"}), Fate::Delete),
            (json!({"phase": "Succeeded"}), Fate::Delete),
            (json!({"phase": "Applying"}), Fate::Await),
            (
                json!({"phase": "Draining", "role": "FirstControlPlane", "history": after_kubeadm}),
                Fate::Await,
            ),
            (json!({"phase": "Failed", "needsRepair": true}), Fate::Keep),
            (json!({"phase": "Draining", "goingBack": true, "failure": "a gate"}), Fate::Await),
            (json!({"phase": "Unhealthy", "failure": "a gate"}), Fate::Keep),
            (json!({"phase": "Failed", "goingBack": true, "failure": "a gate"}), Fate::Keep),
            (json!({"phase": "Restored", "goingBack": true, "failure": "a gate"}), Fate::Delete),
        ] {
            assert_eq!(fate(&json!({}), &status), expected, "{status}");
        }
    }

    #[test]
    fn a_person_vouches_for_a_broken_host_by_deleting_its_update() {
        let deleted = json!({"deletionTimestamp": "2026-01-01T00:00:00Z"});
        assert_eq!(fate(&deleted, &json!({"phase": "Failed", "needsRepair": true})), Fate::Await);
    }
}

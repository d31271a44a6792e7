//! Stores all that changed in a NodeUpdate with one write.

use jiff::Timestamp;
use kube::ResourceExt;
use refit_api::conditions::{self, Health};
use refit_api::{NodePhase, NodeUpdate, NodeUpdateStatus, names};
use refit_runtime::{Kind as _, edit_finalizers};
use serde_json::{Value, json};

use super::steps::STAGING;
use crate::CachedUpdate;
use crate::json::merge_patch;
use crate::observe::{Kind, Node, Write};
use crate::plan::steps;

/// Gives a NodeUpdate that is about to be created its first status, which saves a write.
pub fn start_staging(update: &mut NodeUpdate, node: &Node, now: Timestamp) {
    let mut status = steps::staging(node, now);
    describe(&mut status, STAGING, Some(1), now);
    update.status = Some(status);
}

pub fn set_finalizer(update: &mut NodeUpdate, held: bool) {
    let is_deleting = update.metadata.deletion_timestamp.is_some();
    if let Some(finalizers) = edit_finalizers(update.finalizers(), is_deleting, names::FINALIZER, held) {
        update.metadata.finalizers = Some(finalizers);
    }
}

/// `None` if `new`, saying `message`, is what is stored. With no message the status keeps its words.
pub fn save(
    stored: &CachedUpdate,
    mut new: NodeUpdate,
    message: Option<&str>,
    now: Timestamp,
) -> Option<Write> {
    let generation = stored.metadata.generation;
    if let Some(message) = message {
        describe(new.status.get_or_insert_default(), message, generation, now);
    }
    let editable = |update: &NodeUpdate| {
        let metadata = json!({"finalizers": update.finalizers(), "annotations": update.annotations()});
        json!({"metadata": metadata, "spec": update.spec})
    };
    let is_same = new.spec == stored.spec && new.status == stored.status;
    if is_same && new.metadata == stored.metadata {
        return None;
    }
    let mut patch = merge_patch(&editable(stored), &editable(&new));
    let Some(mut status) = new.status.filter(|_| !is_same) else {
        return Some(Kind::NodeUpdate.patch(&stored.id, "set the finalizers of", patch));
    };
    // The kind has no status subresource, so this very write raises the generation.
    let message = status.message().to_owned();
    describe(&mut status, &message, generation.map(|it| it + 1), now);
    patch["status"] = replacing(&json!(stored.status), json!(status));
    let phase = status.phase;
    let write = Kind::NodeUpdate.patch(&stored.id, "record", patch).ordering(format!("record {phase:?}"));
    let reason = format!("{phase:?}");
    Some(match phase {
        _ if phase == stored.phase() => write.noting(message, None),
        _ if phase.health() == Health::Stalled => write.warning(reason, message),
        NodePhase::Unhealthy => write.warning(reason, message),
        // The phases that every node passes would cost a write each.
        NodePhase::Staging
        | NodePhase::Staged
        | NodePhase::Applying
        | NodePhase::Verifying
        | NodePhase::Gating
        | NodePhase::Succeeded
        | NodePhase::Pending => write.noting(message, None),
        _ => write.announcing(reason, message),
    })
}

fn describe(status: &mut NodeUpdateStatus, message: &str, generation: Option<i64>, now: Timestamp) {
    let phase = (status.phase, status.phase.health());
    status.conditions = conditions::of_phase(phase, message, generation, &status.conditions, now);
    status.observed_generation = generation;
}

/// A merge patch with every field of `new`. One that `old` has only from its migration is not stored yet.
fn replacing(old: &Value, new: Value) -> Value {
    let mut patch = merge_patch(old, &new);
    if let (Some(patch), Value::Object(fields)) = (patch.as_object_mut(), new) {
        for (name, value) in fields {
            patch.entry(name).or_insert(value);
        }
    }
    patch
}

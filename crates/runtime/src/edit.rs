//! Collects one reconcile's changes to one object, and makes a single [`Write`] of them.

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::{EventKind, Identity, Kind, Note, Verb, Write, edit_finalizers};

/// A view that shows its object's finalizers.
pub trait Finalizers {
    fn finalizers(&self) -> &[String];

    fn is_deleting(&self) -> bool;
}

/// Each change is described as an order, such as "add the finalizer", for the log.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Edit {
    id: Identity,
    /// Merge patches, which are null while there is nothing to change.
    patch: Value,
    status: Value,
    changes: Vec<String>,
    /// The reason and the text of an event.
    warning: Option<(String, String)>,
}

impl Edit {
    pub fn of(id: &Identity) -> Self {
        Self { id: id.clone(), ..Self::default() }
    }

    /// A field outside the status. `null` removes it.
    pub fn set(&mut self, path: &[&str], value: impl Serialize, change: &str) {
        *path.iter().fold(&mut self.patch, |field, name| &mut field[*name]) = json!(value);
        self.describe(change);
    }

    /// Returns whether that is a change.
    pub fn hold_finalizer(&mut self, object: &impl Finalizers, name: &str, held: bool) -> bool {
        let Some(finalizers) = edit_finalizers(object.finalizers(), object.is_deleting(), name, held) else {
            return false;
        };
        let change = if held { "add the finalizer" } else { "remove the finalizer" };
        self.set(&["metadata", "finalizers"], finalizers, change);
        true
    }

    /// `None` removes it.
    pub fn annotate(&mut self, key: &str, stored: Option<&str>, wanted: Option<&str>, change: &str) {
        if stored != wanted {
            self.set(&["metadata", "annotations", key], wanted, change);
        }
    }

    pub fn patch_status(&mut self, status: Value, change: &str) {
        self.status = status;
        self.describe(change);
    }

    /// Patches only the status fields that differ.
    pub fn update_status<S: Serialize + PartialEq>(
        &mut self,
        old: &S,
        new: &S,
        change: impl FnOnce() -> String,
    ) {
        if old != new
            && let Value::Object(new) = json!(new)
        {
            let old = json!(old);
            let differing: Map<_, _> = new.into_iter().filter(|(name, value)| old[name] != *value).collect();
            self.patch_status(differing.into(), &change());
        }
    }

    /// The event that follows the write. A later one replaces it.
    pub fn warn(&mut self, reason: impl Into<String>, text: impl Into<String>) {
        self.warning = Some((reason.into(), text.into()));
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    pub fn changes_metadata(&self) -> bool {
        !self.patch["metadata"].is_null()
    }

    /// The status goes last, so that nobody sees it before the spec that it describes.
    pub fn into_write<K: Kind>(self, kind: K) -> Option<Write<K>> {
        let Self { id, patch, status, changes, warning } = self;
        let key = id.key.clone();
        let verb = match (patch, status) {
            (Value::Null, Value::Null) => return None,
            (patch, Value::Null) => Verb::Patch(id, patch),
            (Value::Null, status) => Verb::PatchStatus(id, status),
            (patch, status) => Verb::PatchThenStatus { id, patch, status },
        };
        let (event, event_text) = warning.map(|(reason, text)| (EventKind::Warning(reason), text)).unzip();
        let note = Note { text: changes.join(", "), event, event_text };
        Some(Write { note: Some(note), ..kind.write(&key, "patch", verb) })
    }

    fn describe(&mut self, change: &str) {
        if self.changes.iter().all(|given| given != change) {
            self.changes.push(change.to_owned());
        }
    }
}

//! A request to the API server as data. Planners return it, and production and the model both apply it.

use std::fmt;

use serde_json::{Value, json};

use crate::{Identity, Key};

#[derive(Clone, Debug, PartialEq)]
pub struct Write<K> {
    pub kind: K,
    pub key: Key,
    pub verb: Verb<K>,
    /// The start of an order, such as "cordon". Bodies may hold secrets and are never shown.
    pub purpose: &'static str,
    /// The whole order, where the purpose, the kind and the key would read badly.
    pub order: Option<String>,
    pub note: Option<Note>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verb<K> {
    Create {
        body: Value,
        owner: Option<(K, Identity)>,
    },
    /// A JSON merge patch.
    Patch(Identity, Value),
    /// Replaces the whole status subresource.
    SetStatus(Identity, Value),
    /// A merge patch of a status that others write too.
    PatchStatus(Identity, Value),
    /// A [`Verb::Patch`] that leaves the object in place, and then a [`Verb::PatchStatus`] of its result.
    PatchThenStatus {
        id: Identity,
        patch: Value,
        status: Value,
    },
    Delete(Identity),
    /// Deletes the objects of the key's namespace that have one of these values, for each of these labels.
    DeleteLabelled(Vec<(&'static str, Vec<String>)>),
    /// Only reads, and fails unless the object is still as the cache showed it.
    Confirm(Identity),
    /// Only reads, and fails if an object has this UID. A key with no name stands for all objects.
    ConfirmGone(String),
}

/// What a write means to people: it is logged, and may be an event too.
#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    pub text: String,
    pub event: Option<EventKind>,
    /// What the event says, if not the same as the log.
    pub event_text: Option<String>,
}

/// The type of an event, with its reason.
#[derive(Clone, Debug, PartialEq)]
pub enum EventKind {
    Normal(String),
    Warning(String),
}

/// A family's names for its indexes. Each displays as its kind.
pub trait Kind: Copy + fmt::Display {
    fn write(self, key: &Key, purpose: &'static str, verb: Verb<Self>) -> Write<Self> {
        Write { kind: self, key: key.clone(), verb, purpose, order: None, note: None }
    }

    /// The key is the object's name, so that a repeat fails instead of making a twin.
    fn create(self, key: &Key, body: Value, owner: Option<(Self, &Identity)>) -> Write<Self> {
        self.write(key, "create", Verb::Create { body, owner: owner.map(|(kind, id)| (kind, id.clone())) })
    }

    fn patch(self, id: &Identity, purpose: &'static str, patch: Value) -> Write<Self> {
        self.write(&id.key, purpose, Verb::Patch(id.clone(), patch))
    }

    /// `null` removes an annotation.
    fn annotate(self, id: &Identity, purpose: &'static str, annotations: &Value) -> Write<Self> {
        self.patch(id, purpose, json!({"metadata": {"annotations": annotations}}))
    }

    fn set_status(self, id: &Identity, status: Value) -> Write<Self> {
        self.write(&id.key, "record the status of", Verb::SetStatus(id.clone(), status))
    }

    fn patch_status(self, id: &Identity, status: Value) -> Write<Self> {
        self.write(&id.key, "record the status of", Verb::PatchStatus(id.clone(), status))
    }

    fn delete(self, id: &Identity) -> Write<Self> {
        self.write(&id.key, "delete", Verb::Delete(id.clone()))
    }

    fn confirm(self, id: &Identity) -> Write<Self> {
        self.write(&id.key, "confirm the state of", Verb::Confirm(id.clone()))
    }

    fn confirm_gone(self, key: &Key, uid: &str) -> Write<Self> {
        self.write(key, "confirm the deletion of", Verb::ConfirmGone(uid.to_owned()))
    }
}

/// The finalizers with `name` held or released, or `None` if there is nothing to write.
/// Nothing can be added to an object that is being deleted.
pub fn edit_finalizers(present: &[String], is_deleting: bool, name: &str, held: bool) -> Option<Vec<String>> {
    if present.iter().any(|it| it == name) == held || (held && is_deleting) {
        return None;
    }
    let others = present.iter().filter(|it| *it != name).cloned();
    Some(others.chain(held.then(|| name.to_owned())).collect())
}

impl<K: Kind> Write<K> {
    pub fn ordering(self, order: String) -> Self {
        Self { order: Some(order), ..self }
    }

    pub fn noting(self, text: impl Into<String>, event: Option<EventKind>) -> Self {
        Self { note: Some(Note { text: text.into(), event, event_text: None }), ..self }
    }

    pub fn announcing(self, reason: impl Into<String>, text: impl Into<String>) -> Self {
        self.noting(text, Some(EventKind::Normal(reason.into())))
    }

    pub fn warning(self, reason: impl Into<String>, text: impl Into<String>) -> Self {
        self.noting(text, Some(EventKind::Warning(reason.into())))
    }

    /// The object that its event is about: the one written, or the owner of a new one.
    pub fn regarding(&self) -> Option<(K, &Identity)> {
        match &self.verb {
            Verb::Create { owner, .. } => owner.as_ref().map(|(kind, id)| (*kind, id)),
            Verb::Patch(id, _)
            | Verb::SetStatus(id, _)
            | Verb::PatchStatus(id, _)
            | Verb::PatchThenStatus { id, .. }
            | Verb::Delete(id)
            | Verb::Confirm(id) => Some((self.kind, id)),
            Verb::DeleteLabelled(_) | Verb::ConfirmGone(_) => None,
        }
    }

    /// The merge patch of all but the status, or null.
    pub fn object_patch(&self) -> &Value {
        match &self.verb {
            Verb::Patch(_, patch) | Verb::PatchThenStatus { patch, .. } => patch,
            _ => &Value::Null,
        }
    }

    /// The status or its merge patch, or null.
    pub fn status_patch(&self) -> &Value {
        match &self.verb {
            Verb::SetStatus(_, status)
            | Verb::PatchStatus(_, status)
            | Verb::PatchThenStatus { status, .. } => status,
            _ => &Value::Null,
        }
    }

    /// What a [`Verb::Create`] sends. `type_of` gives the API version and the kind of an index.
    pub fn new_object<E>(&self, type_of: impl Fn(K) -> Result<(String, String), E>) -> Result<Value, E> {
        let Verb::Create { body, owner } = &self.verb else { return Ok(Value::Null) };
        let mut body = body.clone();
        let (api_version, kind) = type_of(self.kind)?;
        body["apiVersion"] = json!(api_version);
        body["kind"] = json!(kind);
        body["metadata"]["name"] = json!(self.key.name);
        if !self.key.namespace.is_empty() {
            body["metadata"]["namespace"] = json!(self.key.namespace);
        }
        if let Some((owner, id)) = owner {
            let (api_version, kind) = type_of(*owner)?;
            body["metadata"]["ownerReferences"] =
                json!([{"apiVersion": api_version, "kind": kind, "name": id.key.name, "uid": id.uid}]);
        }
        Ok(body)
    }
}

/// The alternate form leaves the note out, so that the cause of a failure fits an event.
impl<K: Kind> fmt::Display for Write<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.order {
            Some(order) => f.write_str(order)?,
            None => write!(f, "{} {} {}", self.purpose, self.kind, self.key)?,
        }
        match &self.note {
            Some(note) if !f.alternate() => write!(f, ": {}", note.text),
            _ => Ok(()),
        }
    }
}

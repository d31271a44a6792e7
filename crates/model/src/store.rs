//! Objects as an API server would keep them, with every revision that a watch could show.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value, json};

use crate::Snapshot;
use crate::snapshot::Objects;

pub struct Store {
    pub now: Timestamp,
    /// Counts the writes, and is the newest resource version.
    pub revision: i64,
    /// The kinds whose status is an ordinary field: a patch writes it, and that bumps the generation.
    pub without_status_subresource: Vec<&'static str>,
    /// Of the objects that [`Store::edit`] makes.
    namespace: &'static str,
    current: Snapshot,
    history: BTreeMap<String, Vec<Rc<Objects>>>,
}

impl Default for Store {
    fn default() -> Self {
        Self::new("", Timestamp::UNIX_EPOCH)
    }
}

/// What people and other programs do, with no preconditions. Refit's writes go through [`Store::apply`].
impl Store {
    pub fn new(namespace: &'static str, now: Timestamp) -> Self {
        Self {
            now,
            revision: 0,
            without_status_subresource: vec!["NodeUpdate"],
            namespace,
            current: Snapshot::default(),
            history: BTreeMap::new(),
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        self.current.clone()
    }

    /// Each object is younger than the one before.
    #[track_caller]
    pub fn add(&mut self, kind: &str, mut object: Value) {
        let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        assert!(!name.is_empty(), "a new {kind} has no name");
        assert!(!self.has(kind, &name), "the {kind} {name} exists");
        let created = self.now - SignedDuration::from_secs(30) + SignedDuration::from_millis(self.revision);
        let identity =
            json!({"uid": format!("{:08}", self.revision), "generation": 1, "creationTimestamp": created});
        json_patch::merge(&mut object["metadata"], &identity);
        self.commit_or_finalize(kind, &name, object);
    }

    /// A merge patch of an object that exists.
    #[track_caller]
    pub fn patch(&mut self, kind: &str, name: &str, patch: &Value) {
        assert!(self.has(kind, name), "there is no {kind} {name}");
        if let Some(object) = self.changed(kind, name, |object| json_patch::merge(object, patch)) {
            self.commit_or_finalize(kind, name, object);
        }
    }

    /// Replaces the status, and keeps the generation.
    #[track_caller]
    pub fn set_status(&mut self, kind: &str, name: &str, status: &Value) {
        assert!(self.has(kind, name), "there is no {kind} {name}");
        let mut object = self.get(kind, name).clone();
        object["status"] = Value::Null;
        json_patch::merge(&mut object["status"], status);
        if object != *self.get(kind, name) {
            self.commit(kind, name, Some(object));
        }
    }

    #[track_caller]
    pub fn annotate(&mut self, kind: &str, name: &str, annotations: &Value) {
        self.patch(kind, name, &json!({"metadata": {"annotations": annotations}}));
    }

    /// A merge patch that sets a scene: it makes the object if there is none, and never ends a deletion.
    pub fn edit(&mut self, kind: &str, name: &str, patch: &Value) {
        self.change(kind, name, |object| json_patch::merge(object, patch));
    }

    /// Like [`Store::edit`], for what a merge patch cannot say.
    pub fn change(&mut self, kind: &str, name: &str, change: impl FnOnce(&mut Value)) {
        if let Some(object) = self.changed(kind, name, change) {
            self.commit(kind, name, Some(object));
        }
    }

    /// The object stays while it has finalizers.
    pub fn delete(&mut self, kind: &str, name: &str) {
        if self.get(kind, name)["metadata"]["finalizers"][0].is_null() {
            self.remove(kind, name);
        } else if !self.is_deleting(kind, name) {
            self.edit(kind, name, &json!({"metadata": {"deletionTimestamp": self.now}}));
        }
    }

    /// Whatever its finalizers.
    pub fn remove(&mut self, kind: &str, name: &str) {
        if self.has(kind, name) {
            self.commit(kind, name, None);
        }
    }
}

impl Store {
    pub(crate) fn has_status_subresource(&self, kind: &str) -> bool {
        !self.without_status_subresource.contains(&kind)
    }

    pub(crate) fn revisions(&self, kind: &str) -> &[Rc<Objects>] {
        self.history.get(kind).map_or(&[], Vec::as_slice)
    }

    /// The kind of the first write after `revision`.
    pub(crate) fn kind_written_after(&self, revision: i64) -> Option<&str> {
        let holds_it =
            |all: &[Rc<Objects>]| all.binary_search_by_key(&(revision + 1), |it| it.revision).is_ok();
        self.history.iter().find(|(_, all)| holds_it(all)).map(|(kind, _)| kind.as_str())
    }

    /// `None` if nothing changes, which keeps the resource version.
    fn changed(&self, kind: &str, name: &str, change: impl FnOnce(&mut Value)) -> Option<Value> {
        let old = self.get(kind, name);
        let mut new = if old.is_null() { self.blank(kind, name) } else { old.clone() };
        change(&mut new);
        if new == *old {
            return None;
        }
        let counts =
            |field: &str| field != "metadata" && (field != "status" || !self.has_status_subresource(kind));
        let objects = [old, &new].into_iter().filter_map(Value::as_object);
        let is_new_generation =
            objects.flat_map(Map::keys).any(|field| counts(field) && old[field] != new[field]);
        if let Some(generation) = old["metadata"]["generation"].as_i64()
            && is_new_generation
        {
            json_patch::merge(&mut new, &json!({"metadata": {"generation": generation + 1}}));
        }
        Some(new)
    }

    fn blank(&self, kind: &str, name: &str) -> Value {
        let is_reused = self.revisions(kind).iter().any(|objects| objects.contains(name));
        let suffix = if is_reused { format!("/{}", self.revision) } else { String::new() };
        let uid = format!("{kind}/{name}{suffix}");
        let mut metadata = json!({"name": name, "uid": uid, "creationTimestamp": self.now, "generation": 1});
        if kind != "Namespace" && !self.namespace.is_empty() {
            metadata["namespace"] = json!(self.namespace);
        }
        json!({"metadata": metadata})
    }

    fn commit_or_finalize(&mut self, kind: &str, name: &str, object: Value) {
        let metadata = &object["metadata"];
        let is_gone = metadata["deletionTimestamp"].is_string() && metadata["finalizers"][0].is_null();
        self.commit(kind, name, (!is_gone).then_some(object));
    }

    fn commit(&mut self, kind: &str, name: &str, mut object: Option<Value>) {
        self.revision += 1;
        if let Some(object) = &mut object {
            let metadata = json!({"name": name, "resourceVersion": self.revision.to_string()});
            json_patch::merge(object, &json!({"metadata": metadata}));
        }
        let objects = self.current.put(kind, name, object, self.revision, self.now);
        self.history.entry(kind.to_owned()).or_default().push(objects);
    }
}

impl Deref for Store {
    type Target = Snapshot;

    fn deref(&self) -> &Snapshot {
        &self.current
    }
}

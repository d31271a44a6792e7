//! Objects as JSON, with every revision that a watch could show.

use std::any::Any;
use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use jiff::Timestamp;
use refit_runtime::{Cached, Error, Identity, Key, Table, View};
use serde_json::{Value, json};

pub struct Store {
    pub now: Timestamp,
    namespace: &'static str,
    history: BTreeMap<String, Vec<Revision>>,
    /// The kind of each write so far.
    pub(crate) writes: Vec<String>,
}

/// All objects of one kind, after one write.
pub(crate) struct Revision {
    pub at: Timestamp,
    objects: BTreeMap<String, Rc<Object>>,
    table: OnceCell<Box<dyn Any>>,
}

struct Object {
    id: Identity,
    body: Value,
    view: OnceCell<Box<dyn Any>>,
}

/// What people and other programs do.
impl Store {
    pub fn new(namespace: &'static str, now: Timestamp) -> Self {
        Self { now, namespace, history: BTreeMap::new(), writes: Vec::new() }
    }

    /// Null if there is none.
    pub fn get(&self, kind: &str, name: &str) -> &Value {
        self.object(kind, name).map_or(&Value::Null, |object| &object.body)
    }

    pub fn has(&self, kind: &str, name: &str) -> bool {
        self.object(kind, name).is_some()
    }

    pub fn is_deleting(&self, kind: &str, name: &str) -> bool {
        !self.get(kind, name)["metadata"]["deletionTimestamp"].is_null()
    }

    pub fn names(&self, kind: &str) -> Vec<String> {
        self.revisions(kind).last().iter().flat_map(|last| last.objects.keys()).cloned().collect()
    }

    /// A merge patch, which makes the object if there is none.
    pub fn edit(&mut self, kind: &str, name: &str, patch: &Value) {
        self.change(kind, name, |body| json_patch::merge(body, patch));
    }

    pub fn change(&mut self, kind: &str, name: &str, change: impl FnOnce(&mut Value)) {
        let old = self.get(kind, name);
        let mut body = if old.is_null() { self.blank(kind, name) } else { old.clone() };
        change(&mut body);
        if body == *old {
            return;
        }
        if !old["spec"].is_null() && old["spec"] != body["spec"] {
            body["metadata"]["generation"] = json!(old["metadata"]["generation"].as_i64().map(|it| it + 1));
        }
        let id = Identity {
            key: Key::new(if kind == "Namespace" { "" } else { self.namespace }, name),
            uid: body["metadata"]["uid"].as_str().unwrap_or_default().to_owned(),
            resource_version: self.writes.len().to_string(),
        };
        self.commit(kind, name, Some(Object { id, body, view: OnceCell::new() }));
    }

    /// The object stays while it has finalizers.
    pub fn delete(&mut self, kind: &str, name: &str) {
        if self.has(kind, name) && !self.is_deleting(kind, name) {
            self.edit(kind, name, &json!({"metadata": {"deletionTimestamp": self.now}}));
        }
        self.remove_if_released(kind, name);
    }

    pub fn remove(&mut self, kind: &str, name: &str) {
        if self.has(kind, name) {
            self.commit(kind, name, None);
        }
    }
}

/// What Refit's `Writer` does.
impl Store {
    pub fn create(&mut self, kind: &str, name: &str, object: &Value) -> Result<(), Error> {
        if self.has(kind, name) {
            return Err(Error::Outdated("it already exists".into()));
        }
        self.edit(kind, name, object);
        Ok(())
    }

    /// Returns the object's new identity.
    pub fn patch(&mut self, kind: &str, seen: &Identity, patch: &Value) -> Result<Identity, Error> {
        let name = &seen.key.name;
        self.ensure_unchanged(kind, seen)?;
        self.edit(kind, name, patch);
        self.remove_if_released(kind, name);
        Ok(self.object(kind, name).map_or(seen, |object| &object.id).clone())
    }

    pub fn delete_seen(&mut self, kind: &str, seen: &Identity) -> Result<(), Error> {
        if self.has(kind, &seen.key.name) {
            self.ensure_unchanged(kind, seen)?;
            self.delete(kind, &seen.key.name);
        }
        Ok(())
    }

    pub fn ensure_unchanged(&self, kind: &str, seen: &Identity) -> Result<(), Error> {
        let is_same = self.object(kind, &seen.key.name).is_some_and(|object| object.id == *seen);
        is_same.then_some(()).ok_or_else(|| Error::Outdated("the object has changed".into()))
    }
}

impl Store {
    pub(crate) fn revisions(&self, kind: &str) -> &[Revision] {
        self.history.get(kind).map_or(&[], Vec::as_slice)
    }

    fn object(&self, kind: &str, name: &str) -> Option<&Object> {
        self.revisions(kind).last()?.objects.get(name).map(Rc::as_ref)
    }

    fn blank(&self, kind: &str, name: &str) -> Value {
        let is_reused = self.revisions(kind).iter().any(|revision| revision.objects.contains_key(name));
        let suffix = if is_reused { format!("/{}", self.writes.len()) } else { String::new() };
        let uid = format!("{kind}/{name}{suffix}");
        json!({"metadata": {"name": name, "uid": uid, "creationTimestamp": self.now, "generation": 1}})
    }

    fn remove_if_released(&mut self, kind: &str, name: &str) {
        if self.is_deleting(kind, name) && self.get(kind, name)["metadata"]["finalizers"][0].is_null() {
            self.remove(kind, name);
        }
    }

    fn commit(&mut self, kind: &str, name: &str, object: Option<Object>) {
        let revisions = self.history.entry(kind.to_owned()).or_default();
        let mut objects = revisions.last().map(|last| last.objects.clone()).unwrap_or_default();
        objects.remove(name);
        objects.extend(object.map(|object| (name.to_owned(), Rc::new(object))));
        revisions.push(Revision { at: self.now, objects, table: OnceCell::new() });
        self.writes.push(kind.to_owned());
    }
}

impl Revision {
    pub fn table<T: View>(&self) -> Arc<Table<T>> {
        cached(&self.table, || {
            let mut table = Table::default();
            for object in self.objects.values() {
                match object.seen() {
                    Ok(seen) => table.insert(seen),
                    Err(reason) => table.insert_unreadable(object.id.key.clone(), reason),
                };
            }
            Arc::new(table)
        })
    }
}

impl Object {
    fn seen<T: View>(&self) -> Result<Arc<Cached<T>>, String> {
        cached(&self.view, || match T::deserialize(&self.body) {
            Ok(view) => Ok(Arc::new(Cached { id: self.id.clone(), view })),
            Err(error) => Err(error.to_string()),
        })
    }
}

/// Decoding would otherwise be most of a simulation's work.
fn cached<T: Clone + 'static>(cell: &OnceCell<Box<dyn Any>>, make: impl Fn() -> T) -> T {
    cell.get_or_init(|| Box::new(make())).downcast_ref().cloned().unwrap_or_else(make)
}

//! Every object at one moment. A copy is cheap, and shares what has been decoded.

use std::any::Any;
use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use jiff::Timestamp;
use refit_runtime::{Cached, Identity, Key, Table, View};
use serde_json::Value;

/// Names are unique within a kind, whatever the namespace.
#[derive(Clone, Default)]
pub struct Snapshot(Rc<BTreeMap<Rc<str>, Rc<Objects>>>);

/// All objects of one kind, after one write.
pub(crate) struct Objects {
    by_name: BTreeMap<Rc<str>, Rc<Stored>>,
    pub revision: i64,
    pub written_at: Timestamp,
    table: OnceCell<Box<dyn Any>>,
}

struct Stored {
    json: Value,
    decoded: OnceCell<Box<dyn Any>>,
}

/// An object before and after, `null` where there is none.
pub struct Difference<'a> {
    pub kind: &'a str,
    pub name: &'a str,
    pub old: &'a Value,
    pub new: &'a Value,
}

/// An object as an index would hold it, or its key if the view cannot read it.
pub fn cached<T: View>(object: &Value) -> Result<Cached<T>, Key> {
    decode(object).map_err(|_| identity_of(object).key)
}

fn decode<T: View>(object: &Value) -> Result<Cached<T>, serde_json::Error> {
    Ok(Cached { id: identity_of(object), view: T::deserialize(object)? })
}

fn identity_of(object: &Value) -> Identity {
    let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default().to_owned();
    let key = Key::new(text("namespace"), text("name"));
    Identity { key, uid: text("uid"), resource_version: text("resourceVersion") }
}

impl Snapshot {
    /// `null` if there is none.
    pub fn get(&self, kind: &str, name: &str) -> &Value {
        self.0.get(kind).and_then(|objects| objects.by_name.get(name)).map_or(&Value::Null, |it| &it.json)
    }

    pub fn has(&self, kind: &str, name: &str) -> bool {
        !self.get(kind, name).is_null()
    }

    pub fn is_deleting(&self, kind: &str, name: &str) -> bool {
        !self.get(kind, name)["metadata"]["deletionTimestamp"].is_null()
    }

    pub fn identity(&self, kind: &str, name: &str) -> Option<Identity> {
        self.has(kind, name).then(|| identity_of(self.get(kind, name)))
    }

    pub fn all<'a>(&'a self, kind: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.0.get(kind).into_iter().flat_map(|objects| objects.by_name.values()).map(|it| &it.json)
    }

    pub fn names(&self, kind: &str) -> Vec<String> {
        self.0.get(kind).into_iter().flat_map(|objects| objects.by_name.keys()).map(Rc::to_string).collect()
    }

    pub fn revision_of(&self, kind: &str) -> i64 {
        self.0.get(kind).map_or(0, |objects| objects.revision)
    }

    pub fn is_as_seen(&self, kind: &str, id: &Identity) -> bool {
        self.get(kind, &id.key.name)["metadata"]["resourceVersion"] == id.resource_version
    }

    pub fn table<T: View>(&self, kind: &str) -> Arc<Table<T>> {
        self.0.get(kind).map(|objects| objects.table()).unwrap_or_default()
    }

    /// Shows one kind as `other` does.
    pub fn adopt(&mut self, kind: &str, other: &Self) {
        if let Some((kind, objects)) = other.0.get_key_value(kind) {
            Rc::make_mut(&mut self.0).insert(Rc::clone(kind), Rc::clone(objects));
        }
    }

    pub fn differences_from<'a>(&'a self, before: &'a Self) -> Vec<Difference<'a>> {
        let mut differences = Vec::new();
        for (kind, objects) in self.0.iter() {
            let earlier = before.0.get(kind);
            if earlier.is_some_and(|earlier| Rc::ptr_eq(earlier, objects)) {
                continue;
            }
            let gone = earlier.iter().flat_map(|it| it.by_name.keys());
            for name in objects.by_name.keys().chain(gone.filter(|name| !objects.by_name.contains_key(*name)))
            {
                let (old, new) = (before.get(kind, name), self.get(kind, name));
                if !std::ptr::eq(old, new) {
                    differences.push(Difference { kind, name, old, new });
                }
            }
        }
        differences
    }

    pub(crate) fn put(
        &mut self,
        kind: &str,
        name: &str,
        object: Option<Value>,
        revision: i64,
        written_at: Timestamp,
    ) -> Rc<Objects> {
        let mut by_name = self.0.get(kind).map(|objects| objects.by_name.clone()).unwrap_or_default();
        match object {
            Some(json) => by_name.insert(name.into(), Rc::new(Stored { json, decoded: OnceCell::new() })),
            None => by_name.remove(name),
        };
        let objects = Rc::new(Objects { by_name, revision, written_at, table: OnceCell::new() });
        Rc::make_mut(&mut self.0).insert(kind.into(), Rc::clone(&objects));
        objects
    }
}

impl Objects {
    pub fn contains(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub fn table<T: View>(&self) -> Arc<Table<T>> {
        memoized(&self.table, || {
            let mut table = Table::default();
            for Stored { json, decoded } in self.by_name.values().map(Rc::as_ref) {
                match memoized(decoded, || decode::<T>(json).map(Arc::new).map_err(|it| it.to_string())) {
                    Ok(object) => table.insert(object),
                    Err(reason) => table.insert_unreadable(identity_of(json).key, reason),
                };
            }
            Arc::new(table)
        })
    }
}

/// Decoding would otherwise be most of a simulation's work.
fn memoized<T: Clone + 'static>(cell: &OnceCell<Box<dyn Any>>, make: impl Fn() -> T) -> T {
    cell.get_or_init(|| Box::new(make())).downcast_ref().cloned().unwrap_or_else(make)
}

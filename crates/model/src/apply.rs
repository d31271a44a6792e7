//! Serves production's own writes, with the preconditions that the runtime's `Writer` gives them.

use std::fmt;

use refit_runtime::{Error, Identity, Key, Kind, Verb, Write};
use serde_json::{Value, json};

use crate::Store;

/// A kind by its name alone.
#[derive(Clone, Copy)]
pub struct Named<'a>(pub &'a str);

impl Kind for Named<'_> {}

impl fmt::Display for Named<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl Store {
    /// Objects are kept under the name that their kind displays as.
    pub fn apply<K: Kind>(&mut self, write: &Write<K>) -> Result<(), Error> {
        self.apply_first(write)?.map_or(Ok(()), |rest| self.apply(&rest))
    }

    /// Serves one request, and returns what is left of a write that takes two.
    pub fn apply_first<K: Kind>(&mut self, write: &Write<K>) -> Result<Option<Write<K>>, Error> {
        let kind = &write.kind.to_string();
        let name = &write.key.name;
        match &write.verb {
            Verb::Create { .. } => {
                if self.has(kind, name) {
                    return Err(Error::Outdated("it already exists".into()));
                }
                let object = write.new_object(|kind| Ok::<_, Error>(("v1".into(), kind.to_string())))?;
                self.add(kind, self.without_status(kind, object));
            }
            Verb::Patch(id, patch) => self.patch_unchanged(kind, id, patch)?,
            Verb::PatchThenStatus { id, patch, status } => {
                self.patch_unchanged(kind, id, patch)?;
                let id = self.identity(kind, name).unwrap_or_else(|| id.clone());
                return Ok(Some(Write { verb: Verb::PatchStatus(id, status.clone()), ..write.clone() }));
            }
            Verb::PatchStatus(id, status) => {
                self.ensure_status_is_writable(kind, id)?;
                self.patch(kind, name, &json!({"status": status}));
            }
            Verb::SetStatus(id, status) => {
                self.ensure_status_is_writable(kind, id)?;
                self.set_status(kind, name, status);
            }
            Verb::Delete(_) if !self.has(kind, name) => {}
            Verb::Delete(id) => {
                self.ensure_unchanged(kind, id)?;
                self.delete(kind, name);
            }
            Verb::DeleteLabelled(labels) => {
                for name in self.names(kind) {
                    let metadata = &self.get(kind, &name)["metadata"];
                    let has = |(label, values): &(&str, Vec<String>)| {
                        values.iter().any(|value| metadata["labels"][label] == *value)
                    };
                    if is_in_namespace(metadata, &write.key) && labels.iter().all(has) {
                        self.delete(kind, &name);
                    }
                }
            }
            Verb::Confirm(id) => self.ensure_unchanged(kind, id)?,
            Verb::ConfirmGone(uid) => {
                let is_it = |metadata: &Value| {
                    metadata["uid"] == *uid
                        && is_in_namespace(metadata, &write.key)
                        && (name.is_empty() || metadata["name"] == *name)
                };
                if self.all(kind).any(|object| is_it(&object["metadata"])) {
                    return Err(Error::Outdated("it still exists".into()));
                }
            }
        }
        Ok(None)
    }

    pub fn ensure_unchanged(&self, kind: &str, id: &Identity) -> Result<(), Error> {
        if self.is_as_seen(kind, id) { Ok(()) } else { Err(Error::Outdated("the object has changed".into())) }
    }

    fn ensure_status_is_writable(&self, kind: &str, id: &Identity) -> Result<(), Error> {
        if !self.has_status_subresource(kind) {
            return Err(Error::Failed(format!("a {kind} has no status subresource")));
        }
        self.ensure_unchanged(kind, id)
    }

    fn patch_unchanged(&mut self, kind: &str, id: &Identity, patch: &Value) -> Result<(), Error> {
        self.ensure_unchanged(kind, id)?;
        self.patch(kind, &id.key.name, &self.without_status(kind, patch.clone()));
        Ok(())
    }

    /// A server ignores a status that is not sent to its subresource.
    fn without_status(&self, kind: &str, mut body: Value) -> Value {
        if let Some(fields) = body.as_object_mut()
            && self.has_status_subresource(kind)
        {
            fields.remove("status");
        }
        body
    }
}

fn is_in_namespace(metadata: &Value, key: &Key) -> bool {
    key.namespace.is_empty() || metadata["namespace"] == key.namespace
}

#[cfg(test)]
mod tests {
    use super::*;

    const POD: Named<'_> = Named("Pod");

    fn create(store: &mut Store, kind: Named<'_>, key: &Key, body: Value) -> Identity {
        assert_eq!(store.apply(&kind.create(key, body, None)), Ok(()));
        store.identity(kind.0, &key.name).expect("it was created")
    }

    fn is_outdated(store: &mut Store, write: &Write<Named<'_>>) -> bool {
        matches!(store.apply(write), Err(Error::Outdated(_)))
    }

    #[test]
    fn a_write_from_a_stale_cache_is_refused() {
        let mut store = Store::default();
        let old = create(&mut store, POD, &Key::new("ns", "a"), json!({}));
        store.annotate("Pod", "a", &json!({"edited": "yes"}));
        for write in [
            POD.create(&old.key, json!({}), None),
            POD.patch(&old, "patch", json!({"spec": 1})),
            POD.set_status(&old, json!({"a": 1})),
            POD.patch_status(&old, json!({"a": 1})),
            POD.delete(&old),
            POD.confirm(&old),
            POD.confirm_gone(&old.key, &old.uid),
            POD.confirm_gone(&Key::new("", ""), &old.uid),
        ] {
            assert!(is_outdated(&mut store, &write), "{write}");
        }
        store.delete("Pod", "a");
        assert_eq!(store.apply(&POD.delete(&old)), Ok(()));
        assert_eq!(store.apply(&POD.confirm_gone(&Key::new("", ""), &old.uid)), Ok(()));
    }

    #[test]
    fn a_patch_writes_a_status_only_where_that_is_no_subresource() {
        let mut store = Store::default();
        for (kind, status, generation) in [(POD, Value::Null, 1), (Named("NodeUpdate"), json!({"a": 1}), 2)] {
            let id = create(&mut store, kind, &Key::new("ns", "a"), json!({}));
            assert_eq!(store.apply(&kind.patch(&id, "patch", json!({"status": {"a": 1}}))), Ok(()));
            assert_eq!(store.get(kind.0, "a")["status"], status);
            assert_eq!(store.get(kind.0, "a")["metadata"]["generation"], generation);
        }
    }

    #[test]
    fn a_deletion_by_label_spares_other_values_and_namespaces() {
        let mut store = Store::default();
        for (namespace, name, value) in [("ns", "a", "x"), ("ns", "b", "y"), ("other", "c", "x")] {
            create(
                &mut store,
                POD,
                &Key::new(namespace, name),
                json!({"metadata": {"labels": {"l": value}}}),
            );
        }
        let verb = Verb::DeleteLabelled(vec![("l", vec!["x".into()])]);
        assert_eq!(store.apply(&POD.write(&Key::new("ns", ""), "delete", verb)), Ok(()));
        assert_eq!(store.names("Pod"), ["b", "c"]);
    }
}

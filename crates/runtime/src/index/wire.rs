//! Objects as they arrive: reduced to their view at once, and decoded one by
//! one, so that a bad object cannot fail the list that holds it.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use kube::Resource;
use kube::core::{ApiResource, DynamicResourceScope, ObjectMeta};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::table::Labels;
use super::{Cached, Identity, Key, Table, View};

pub(crate) struct Wire<T> {
    /// Only what kube's watcher reads.
    meta: ObjectMeta,
    pub key: Key,
    pub decoded: Result<Arc<Cached<T>>, (String, Labels)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Labelled {
    metadata: LabelledMeta,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LabelledMeta {
    labels: Labels,
}

#[derive(Deserialize)]
pub(crate) struct Header {
    #[serde(default)]
    pub metadata: HeaderMeta,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct HeaderMeta {
    namespace: String,
    name: String,
    uid: String,
    pub resource_version: String,
}

impl<T: View> Wire<T> {
    /// Whether `table` already holds all that can be told of this object.
    pub fn is_unreadable_as_in(&self, table: &Table<T>) -> bool {
        self.decoded.as_ref().is_err_and(|(reason, labels)| {
            table.unreadable().get(&self.key) == Some(reason) && table.labels_of(&self.key) == Some(labels)
        })
    }

    /// Returns the object that it replaces.
    pub fn store_in(self, table: &mut Table<T>) -> Option<Arc<Cached<T>>> {
        match self.decoded {
            Ok(seen) => table.insert(seen),
            Err((reason, labels)) => {
                tracing::warn!(object = %self.key, reason, "ignoring an object that cannot be read");
                let old = table.insert_unreadable(self.key.clone(), reason);
                table.label_unreadable(self.key, labels);
                old
            }
        }
    }
}

impl<'de, T: View> Deserialize<'de> for Wire<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(deserializer)?;
        let HeaderMeta { namespace, name, uid, resource_version } =
            serde_json::from_str::<Header>(json.get()).map_err(D::Error::custom)?.metadata;
        let key = Key { namespace, name };
        let meta = ObjectMeta { resource_version: Some(resource_version.clone()), ..ObjectMeta::default() };
        let id = Identity { key: key.clone(), uid, resource_version };
        let decoded = match serde_json::from_str(json.get()) {
            Ok(view) => Ok(Arc::new(Cached { id, view })),
            Err(error) => {
                let labelled: Labelled = serde_json::from_str(json.get()).unwrap_or_default();
                Err((brief(&cause(&error)), labelled.metadata.labels))
            }
        };
        Ok(Self { meta, key, decoded })
    }
}

/// Without its position, which moves with every other change to the object.
fn cause(error: &serde_json::Error) -> String {
    let (text, position) =
        (error.to_string(), format!(" at line {} column {}", error.line(), error.column()));
    text.strip_suffix(&position).unwrap_or(&text).to_owned()
}

/// serde quotes the value that it cannot read, which may be huge, and ends with what it expected.
fn brief(reason: &str) -> String {
    const HALF: usize = 150;
    if reason.len() <= 2 * HALF {
        return reason.to_owned();
    }
    let (head, tail) = (reason.floor_char_boundary(HALF), reason.ceil_char_boundary(reason.len() - HALF));
    format!("{}…{}", &reason[..head], &reason[tail..])
}

impl<T> Resource for Wire<T> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        Cow::Borrowed(&resource.kind)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        Cow::Borrowed(&resource.group)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        Cow::Borrowed(&resource.version)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        Cow::Borrowed(&resource.plural)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}

impl<T> Clone for Wire<T> {
    fn clone(&self) -> Self {
        Self { meta: self.meta.clone(), key: self.key.clone(), decoded: self.decoded.clone() }
    }
}

impl<T> fmt::Debug for Wire<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.key.fmt(f)
    }
}

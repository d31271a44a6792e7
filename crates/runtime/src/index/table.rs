use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::ops::Bound;
use std::ops::Deref;
use std::sync::Arc;

use kube::Resource;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

/// The part of an object that Refit reads. Only a change in it wakes a controller.
pub trait View: DeserializeOwned + PartialEq + Send + Sync + 'static {
    /// What [`Table::group`] finds this object under, such as a pod's node.
    fn group(&self) -> Option<&str> {
        None
    }

    /// Lets an object use the memory of equal parts of `neighbour`: its last version, or the one before it in its namespace.
    fn share_with(&mut self, _neighbour: &Self) {}
}

/// The view of a kind of which Refit reads nothing.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct NameOnly {}

impl View for NameOnly {}

/// The view of a kind of which Refit reads everything but the managed fields.
#[derive(Clone, Debug, PartialEq)]
pub struct Full<K>(pub K);

impl<K: Resource + DeserializeOwned + PartialEq + Send + Sync + 'static> View for Full<K> {}

impl<'de, K: Resource + Deserialize<'de>> Deserialize<'de> for Full<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut object = K::deserialize(deserializer)?;
        object.meta_mut().managed_fields = None;
        Ok(Self(object))
    }
}

impl<K> Deref for Full<K> {
    type Target = K;

    fn deref(&self) -> &K {
        &self.0
    }
}

/// An object's namespace, empty if it has none, and its name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// Another name in the same namespace.
    pub fn beside(&self, name: impl Into<String>) -> Self {
        Self::new(&self.namespace, name)
    }

    pub fn unscoped(name: impl Into<String>) -> Self {
        Self::new("", name)
    }
}

impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        // An empty string's pointer dangles, which makes an AVX-512 `memcmp` a hundred times slower.
        let namespaces = if self.namespace.is_empty() || other.namespace.is_empty() {
            self.namespace.len().cmp(&other.namespace.len())
        } else {
            self.namespace.cmp(&other.namespace)
        };
        namespaces.then_with(|| self.name.cmp(&other.name))
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.namespace.is_empty() {
            write!(f, "{}/", self.namespace)?;
        }
        f.write_str(&self.name)
    }
}

/// One object at one moment: the precondition of every write.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub key: Key,
    pub uid: String,
    pub resource_version: String,
}

/// An object as a watch last showed it.
#[derive(Clone, Debug, PartialEq)]
pub struct Cached<T> {
    pub id: Identity,
    pub view: T,
}

impl<T> Cached<T> {
    pub fn name(&self) -> &str {
        &self.id.key.name
    }
}

impl<T> Deref for Cached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.view
    }
}

pub(super) type Labels = BTreeMap<String, String>;

/// All objects of one kind, in order of namespace and name.
#[derive(Debug)]
pub struct Table<T> {
    objects: BTreeMap<Key, Arc<Cached<T>>>,
    /// Each in order of key.
    groups: HashMap<String, Vec<Arc<Cached<T>>>>,
    unreadable: BTreeMap<Key, String>,
    /// Of the unreadable objects.
    labels: BTreeMap<Key, Labels>,
}

impl<T: View> Table<T> {
    pub fn get(&self, key: &Key) -> Option<&Cached<T>> {
        self.objects.get(key).map(Arc::as_ref)
    }

    pub(super) fn shared(&self, key: &Key) -> Option<Arc<Cached<T>>> {
        self.objects.get(key).cloned()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Cached<T>> {
        self.objects.values().map(Arc::as_ref)
    }

    /// All other objects, beginning with the one after `key`.
    pub fn around<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = &'a Cached<T>> {
        let later = self.objects.range::<Key, _>((Bound::Excluded(key), Bound::Unbounded));
        later.chain(self.objects.range::<Key, _>(..key)).map(|(_, seen)| seen.as_ref())
    }

    pub fn in_namespace<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Cached<T>> {
        self.named_like(namespace, "")
    }

    /// The objects of one namespace whose names start with `prefix`.
    pub fn named_like<'a>(
        &'a self,
        namespace: &'a str,
        prefix: &'a str,
    ) -> impl Iterator<Item = &'a Cached<T>> {
        let onwards = self.objects.range(Key::new(namespace, prefix)..);
        let alike =
            onwards.take_while(move |(key, _)| key.namespace == namespace && key.name.starts_with(prefix));
        alike.map(|(_, seen)| seen.as_ref())
    }

    /// The objects of one namespace, or of all.
    pub fn within<'a>(&'a self, namespace: Option<&'a str>) -> impl Iterator<Item = &'a Cached<T>> {
        let all = namespace.is_none().then(|| self.iter()).into_iter().flatten();
        all.chain(namespace.into_iter().flat_map(|namespace| self.in_namespace(namespace)))
    }

    pub fn group<'a>(&'a self, group: &str) -> impl Iterator<Item = &'a Cached<T>> + use<'a, T> {
        self.groups.get(group).into_iter().flatten().map(Arc::as_ref)
    }

    /// The objects that exist but could not be decoded, each with the reason.
    pub fn unreadable(&self) -> &BTreeMap<Key, String> {
        &self.unreadable
    }

    /// The [unreadable](Self::unreadable) objects that have a label, which may say whose they are.
    pub fn unreadable_with(&self, label: &str, value: &str) -> impl Iterator<Item = (&Key, &String)> {
        let has_label =
            move |key| self.labels.get(key).and_then(|it| it.get(label)).is_some_and(|it| it == value);
        self.unreadable.iter().filter(move |&(key, _)| has_label(key))
    }

    pub(super) fn labels_of(&self, unreadable: &Key) -> Option<&Labels> {
        self.labels.get(unreadable)
    }

    pub(super) fn label_unreadable(&mut self, key: Key, labels: Labels) {
        self.labels.insert(key, labels);
    }

    /// Returns the object that it replaces.
    pub fn insert(&mut self, seen: impl Into<Arc<Cached<T>>>) -> Option<Arc<Cached<T>>> {
        let mut seen = seen.into();
        let key = seen.id.key.clone();
        if let Some(own) = Arc::get_mut(&mut seen)
            && let Some((_, neighbour)) = self.objects.range(..=&key).next_back()
            && neighbour.id.key.namespace == key.namespace
        {
            own.view.share_with(neighbour);
        }
        let old = self.remove(&key);
        if let Some(group) = seen.group() {
            let members = self.groups.entry(group.to_owned()).or_default();
            members.insert(members.partition_point(|member| member.id.key < key), Arc::clone(&seen));
        }
        self.objects.insert(key, seen);
        old
    }

    pub fn insert_unreadable(&mut self, key: Key, reason: String) -> Option<Arc<Cached<T>>> {
        let old = self.remove(&key);
        self.unreadable.insert(key, reason);
        old
    }

    pub fn remove(&mut self, key: &Key) -> Option<Arc<Cached<T>>> {
        self.unreadable.remove(key);
        self.labels.remove(key);
        let old = self.objects.remove(key)?;
        if let Some(group) = old.group()
            && let Some(members) = self.groups.get_mut(group)
        {
            members.remove(members.partition_point(|member| member.id.key < *key));
            if members.is_empty() {
                self.groups.remove(group);
            }
        }
        Some(old)
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self {
            objects: BTreeMap::new(),
            groups: HashMap::new(),
            unreadable: BTreeMap::new(),
            labels: BTreeMap::new(),
        }
    }
}

impl<T> Clone for Table<T> {
    fn clone(&self) -> Self {
        Self {
            objects: self.objects.clone(),
            groups: self.groups.clone(),
            unreadable: self.unreadable.clone(),
            labels: self.labels.clone(),
        }
    }
}

impl<T: View> FromIterator<Cached<T>> for Table<T> {
    fn from_iter<I: IntoIterator<Item = Cached<T>>>(objects: I) -> Self {
        let mut table = Self::default();
        for seen in objects {
            table.insert(seen);
        }
        table
    }
}

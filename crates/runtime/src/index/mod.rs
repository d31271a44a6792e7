//! One watch per kind and cluster, feeding a compact table.

mod feed;
mod table;
mod versions;
mod wire;

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::core::{ApiResource, DynamicObject};
use kube::{Client, Resource};
use parking_lot::RwLock;
use tokio::sync::{Semaphore, SemaphorePermit, watch};
use tokio::time::Instant;

pub use table::{Cached, Full, Identity, Key, NameOnly, Table, View};
use versions::Versions;
pub(crate) use wire::Header;

use crate::clock::{self, Epoch};

/// Each write under way has a connection of its own, which costs a handshake and buffers.
const WRITES_AT_ONCE: usize = 8;

/// Then a write goes regardless, so that a slow webhook does not hold up a whole kind.
const LONGEST_TURN: Duration = Duration::from_secs(5);

/// Which objects of a kind an index holds.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Every namespace if `None`.
    pub namespace: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
}

impl Scope {
    pub fn namespace(namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..Self::default() }
    }

    pub fn labelled(self, selector: &str) -> Self {
        Self { labels: Some(selector.to_owned()), ..self }
    }
}

/// Why something cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unknown {
    /// Usual at every start and after an expired watch or a suspend, and not worth a word in any status.
    #[error("the first list has not arrived yet")]
    NotYet,
    /// The cluster does not serve the kind, whose plural this is.
    #[error("cannot watch {0}: its CRD is not installed")]
    Absent(String),
    #[error("{0}")]
    Failed(String),
}

/// What a listener is told, once the index shows it.
#[derive(Debug)]
pub enum Change<'a, T> {
    Object {
        old: Option<&'a Cached<T>>,
        new: Option<&'a Cached<T>>,
    },
    /// The index was listed afresh or lost its watch: anything may differ.
    Everything,
}

impl<'a, T> Change<'a, T> {
    /// The object that changed: as it is, or as it last was.
    pub fn object(&self) -> Option<&'a Cached<T>> {
        match self {
            Self::Object { old, new } => new.or(*old),
            Self::Everything => None,
        }
    }
}

type Listener<T> = Box<dyn Fn(&Change<'_, T>) + Send + Sync>;

/// A handle to the table of one kind. [`Index::watch`] keeps it current.
pub struct Index<T>(Arc<Shared<T>>);

struct Shared<T> {
    client: Client,
    versions: Versions,
    scope: Scope,
    state: watch::Sender<State<T>>,
    listeners: RwLock<Vec<Listener<T>>>,
    writes: Semaphore,
}

struct State<T> {
    /// The reason, while there is no table to trust.
    table: Result<Arc<Table<T>>, Unknown>,
    /// The newest resource version that the table reflects.
    revision: u64,
    /// When the table was listed. Its watch may have died unnoticed in any gap since.
    epoch: Epoch,
    /// The first list, or the first since the process stood still for a time that it cannot know.
    watched_since: Instant,
    /// The last stretches since then in which there was no table.
    outages: VecDeque<Range<Instant>>,
    stale_since: Option<Instant>,
}

impl<T: View> Index<T> {
    pub fn of<K: Resource<DynamicType = ()>>(client: &Client, scope: Scope) -> Self {
        Self::new(client, ApiResource::erase::<K>(&()), scope)
    }

    pub fn new(client: &Client, resource: ApiResource, scope: Scope) -> Self {
        Self::with_versions(client, Versions::fixed(resource), scope)
    }

    /// Reads and writes the first of `versions` that the cluster serves, found anew with each list.
    pub fn discovering(
        client: &Client,
        group: &str,
        kind: &str,
        plural: &str,
        versions: &[&str],
        scope: Scope,
    ) -> Self {
        Self::with_versions(client, Versions::any_of(group, kind, plural, versions), scope)
    }

    fn with_versions(client: &Client, versions: Versions, scope: Scope) -> Self {
        let state = watch::Sender::new(State {
            table: Err(Unknown::NotYet),
            revision: 0,
            epoch: Epoch::default(),
            watched_since: Instant::now(),
            outages: VecDeque::new(),
            stale_since: None,
        });
        Self(Arc::new(Shared {
            client: client.clone(),
            versions,
            scope,
            state,
            listeners: RwLock::default(),
            writes: Semaphore::new(WRITES_AT_ONCE),
        }))
    }

    /// The table, or why there is none: unknown is not empty.
    ///
    /// This is cheap, but the next event copies a table that is still held, so do not keep it.
    pub fn snapshot(&self) -> Result<Arc<Table<T>>, Unknown> {
        let state = self.0.state.borrow();
        if state.table.is_ok() && state.epoch.is_over() { Err(Unknown::NotYet) } else { state.table.clone() }
    }

    /// When there was no table to trust, by the server's time and in order. The first is all earlier time.
    pub fn outages(&self) -> Vec<Range<Timestamp>> {
        if self.snapshot().is_err() {
            return vec![Range { start: Timestamp::MIN, end: clock::now() }];
        }
        let at = |instant: Instant| clock::at(instant.into_std());
        let state = self.0.state.borrow();
        let later = state.outages.iter().map(|outage| at(outage.start)..at(outage.end));
        std::iter::once(Timestamp::MIN..at(state.watched_since)).chain(later).collect()
    }

    pub fn on_change(&self, listener: impl Fn(&Change<'_, T>) + Send + Sync + 'static) {
        self.0.listeners.write().push(Box::new(listener));
    }

    pub fn client(&self) -> &Client {
        &self.0.client
    }

    pub fn resource(&self) -> &ApiResource {
        self.0.versions.current()
    }

    /// What an event about this object refers to.
    pub fn reference(&self, id: &Identity) -> ObjectReference {
        ObjectReference {
            api_version: Some(self.resource().api_version.clone()),
            kind: Some(self.resource().kind.clone()),
            namespace: Some(id.key.namespace.clone()).filter(|namespace| !namespace.is_empty()),
            name: Some(id.key.name.clone()),
            uid: Some(id.uid.clone()),
            ..ObjectReference::default()
        }
    }

    /// Builds requests for this kind; an empty namespace means none.
    pub fn requests(&self, namespace: &str) -> kube::core::Request {
        let namespace = Some(namespace).filter(|namespace| !namespace.is_empty());
        kube::core::Request::new(DynamicObject::url_path(self.resource(), namespace))
    }

    pub(crate) async fn turn_to_write(&self) -> Option<SemaphorePermit<'_>> {
        tokio::time::timeout(LONGEST_TURN, self.0.writes.acquire()).await.ok()?.ok()
    }

    /// Returns once the table has reached `resource_version`, or can no longer be read at all.
    pub(crate) async fn reached(&self, resource_version: &str) {
        let wanted = revision(resource_version);
        self.until(|state| state.revision >= wanted).await;
    }

    /// Returns once the table no longer shows the object as `id` does.
    pub(crate) async fn moved_past(&self, id: &Identity) {
        self.until(|state| {
            state.table.iter().all(|table| table.get(&id.key).is_none_or(|seen| seen.id != *id))
        })
        .await;
    }

    async fn until(&self, holds: impl Fn(&State<T>) -> bool) {
        // `self` keeps the sender alive, so this cannot fail.
        let _ = self.0.state.subscribe().wait_for(|state| state.table.is_err() || holds(state)).await;
    }

    fn tell(&self, change: &Change<'_, T>) {
        for listener in self.0.listeners.read().iter() {
            listener(change);
        }
    }
}

impl<T> Clone for Index<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

/// Resource versions of one kind are ordered numbers. Any other makes no write wait.
fn revision(resource_version: &str) -> u64 {
    resource_version.parse().unwrap_or(0)
}

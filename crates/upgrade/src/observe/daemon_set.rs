use jiff::{SignedDuration, Timestamp};
use refit_runtime::{Table, View};
use serde::Deserialize;

const LOCKED: &str = "locked";

/// That a DaemonSet exists; and for kured's, which nodes it is rebooting.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct DaemonSet {
    /// Each with the end of its lock.
    rebooting: Vec<(String, Timestamp)>,
}

impl DaemonSet {
    /// kured annotates a Node only if it is told to, but it always takes its lock.
    pub fn is_rebooting(all: &Table<Self>, node: &str, now: Timestamp) -> bool {
        all.group(LOCKED).any(|it| it.rebooting.iter().any(|(name, until)| name == node && now < *until))
    }
}

impl View for DaemonSet {
    fn group(&self) -> Option<&str> {
        (!self.rebooting.is_empty()).then_some(LOCKED)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Annotations {
    #[serde(rename = "weave.works/kured-node-lock")]
    lock: String,
}

/// One node's, or with `--concurrency` a list of them.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Lock {
    #[serde(rename = "nodeID")]
    node: Option<String>,
    #[serde(deserialize_with = "crate::time::lenient")]
    created: Option<Timestamp>,
    /// In nanoseconds; 0 for no limit.
    #[serde(rename = "TTL")]
    ttl: i64,
    locks: Option<Vec<Self>>,
}

impl Lock {
    fn held(self) -> Option<(String, Timestamp)> {
        let end =
            self.created.and_then(|created| created.checked_add(SignedDuration::from_nanos(self.ttl)).ok());
        Some((self.node?, if self.ttl > 0 { end.unwrap_or(Timestamp::MAX) } else { Timestamp::MAX }))
    }
}

impl From<Wire> for DaemonSet {
    fn from(Wire { metadata }: Wire) -> Self {
        let mut lock: Lock = serde_json::from_str(&metadata.annotations.lock).unwrap_or_default();
        let locks = lock.locks.take().unwrap_or_default();
        Self { rebooting: locks.into_iter().chain([lock]).filter_map(Lock::held).collect() }
    }
}

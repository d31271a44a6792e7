use refit_runtime::{Table, View};
use serde::Deserialize;

const LOCKED: &str = "locked";

/// That a DaemonSet exists; and for kured's, which nodes it is rebooting.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct DaemonSet {
    rebooting: Vec<String>,
}

impl DaemonSet {
    /// kured annotates a Node only if it is told to, but it always takes its lock.
    pub fn is_rebooting(all: &Table<Self>, node: &str) -> bool {
        all.group(LOCKED).any(|it| it.rebooting.iter().any(|name| name == node))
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
    locks: Option<Vec<Self>>,
}

impl From<Wire> for DaemonSet {
    fn from(Wire { metadata }: Wire) -> Self {
        let Lock { node, locks } = serde_json::from_str(&metadata.annotations.lock).unwrap_or_default();
        Self {
            rebooting: node.into_iter().chain(locks.into_iter().flatten().filter_map(|it| it.node)).collect(),
        }
    }
}

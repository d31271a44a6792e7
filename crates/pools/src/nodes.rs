//! A workload cluster's Nodes, from one watch.

use std::convert::Infallible;
use std::sync::Arc;

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1;
use kube::Client;
use refit_cluster_api::Observer;
use refit_runtime::{Cached, Index, Metrics, Scope, Table, View};
use serde::Deserialize;

/// What a pool family keeps for one workload cluster: its Nodes, each as an `N`.
pub struct Workload<N> {
    pub nodes: Index<N>,
}

impl<N: View> Workload<N> {
    pub fn new(client: &Client, scope: Scope) -> Arc<Self> {
        Arc::new(Self { nodes: Index::of::<v1::Node>(client, scope) })
    }
}

impl<N: View> Observer for Workload<N> {
    fn watch(self: Arc<Self>, metrics: Metrics) -> BoxFuture<'static, Infallible> {
        Box::pin(self.nodes.clone().watch(metrics))
    }
}

/// A Node that can be found by its provider ID.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct Node {
    /// In the Node's own spelling, which is the one that Cluster API compares.
    pub provider_id: Option<String>,
    pub ready: bool,
    pub kubelet_version: String,
    lowercase_id: Option<String>,
}

impl Node {
    /// Ignores case, as Azure does. Of two Nodes with one ID, a ready one wins over one that was left behind.
    pub fn find<'a>(nodes: &'a Table<Self>, provider_id: &str) -> Option<&'a Cached<Self>> {
        nodes.group(&provider_id.to_ascii_lowercase()).max_by_key(|node| node.ready)
    }
}

impl View for Node {
    fn group(&self) -> Option<&str> {
        self.lowercase_id.as_deref()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    spec: NodeSpec,
    status: Status,
}

#[derive(Default, Deserialize)]
pub(crate) struct NodeSpec {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
}

impl NodeSpec {
    pub fn provider_id(self) -> Option<String> {
        self.provider_id.filter(|id| !id.is_empty())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    node_info: Info,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Info {
    kubelet_version: String,
}

impl From<Wire> for Node {
    fn from(Wire { spec, status }: Wire) -> Self {
        let provider_id = spec.provider_id();
        Self {
            lowercase_id: provider_id.as_deref().map(str::to_ascii_lowercase),
            provider_id,
            ready: status.conditions.iter().any(|is| is.r#type == "Ready" && is.status == "True"),
            kubelet_version: status.node_info.kubelet_version,
        }
    }
}

#[cfg(test)]
mod tests {
    use refit_runtime::Identity;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_node_is_found_in_any_case_and_keeps_its_spelling() {
        let view: Node = from_value(json!({"spec": {"providerID": "azure:///Groups/MC_a/0"}})).unwrap();
        let nodes = Table::from_iter([Cached { id: Identity::default(), view }]);
        let found = Node::find(&nodes, "azure:///groups/mc_A/0").unwrap();
        assert_eq!(found.provider_id.as_deref(), Some("azure:///Groups/MC_a/0"));
        assert!(Node::find(&nodes, "azure:///groups/mc_a/1").is_none());
    }
}

use refit_runtime::View;
use serde::Deserialize;

use crate::nodes::NodeSpec;

const LABEL_BYTES: usize = 63;

/// A Node of an AKS cluster. Its status is not read, so a heartbeat wakes nothing.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct AksNode {
    pub provider_id: Option<String>,
    pub agent_pool: String,
    pub resource_group: String,
}

impl AksNode {
    /// A name as the two labels are compared: cut to fit a label, and without case, as in Azure.
    pub fn label(name: &str) -> String {
        let cut = &name[..name.floor_char_boundary(LABEL_BYTES)];
        cut.trim_end_matches(['-', '_', '.']).to_ascii_lowercase()
    }
}

impl View for AksNode {
    fn group(&self) -> Option<&str> {
        Some(&self.agent_pool)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Metadata,
    spec: NodeSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    labels: Labels,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Labels {
    #[serde(rename = "kubernetes.azure.com/agentpool")]
    agent_pool: String,
    #[serde(rename = "kubernetes.azure.com/cluster")]
    resource_group: String,
}

impl From<Wire> for AksNode {
    fn from(Wire { metadata: Metadata { labels }, spec }: Wire) -> Self {
        Self {
            provider_id: spec.provider_id(),
            agent_pool: Self::label(&labels.agent_pool),
            resource_group: Self::label(&labels.resource_group),
        }
    }
}

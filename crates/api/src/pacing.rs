use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Duration as GoDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::procedure::minutes;
use crate::{MaxUnavailable, Window, schema};

/// When nodes may start, and in what order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pacing {
    /// Upgrade a few workers first, and watch them before any other starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub canary: Option<Canary>,
    /// How many workers may fail, and be left Ready at their old version, before the rollout halts. A
    /// canary, a control plane or a host that needs repair always halts it.
    #[serde(default)]
    #[schemars(range(max = 1_000_000))]
    pub failure_budget: u32,
    /// Nodes start only inside one of these; started ones finish. With none, they start at any time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub maintenance_windows: Vec<Window>,
    /// Days on which no node starts, each as `FIRST[/LAST] [TIME-ZONE]`, such as `2027-12-20/2028-01-05`. The zone is
    /// UTC by default.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::freezes")]
    pub freezes: Vec<String>,
    /// Workers that are down together all have the same topology.kubernetes.io/zone.
    #[serde(default)]
    pub one_zone_at_a_time: bool,
    /// Further budgets, each for every group of workers that share a value of one label.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub group_budgets: Vec<GroupBudget>,
    /// Pods whose nodes go last, and are waited for.
    #[serde(default)]
    pub long_jobs: LongJobs,
    /// Start although some workers have certain blockers. They are left as they are, and named.
    #[serde(default)]
    pub skip_blocked_nodes: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Canary {
    /// How many workers go first.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub nodes: u32,
    /// How long each must stay in service, passing its gates.
    #[schemars(schema_with = "schema::duration")]
    pub soak: GoDuration,
    /// After the soak, `auto` goes on by itself and `manual` waits for `refit resume`.
    pub promotion: Promotion,
}

impl Default for Canary {
    fn default() -> Self {
        Self { nodes: 1, soak: minutes(10), promotion: Promotion::Auto }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Promotion {
    Auto,
    Manual,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupBudget {
    /// The key of a node label, such as example.com/rack. Workers without it are in no group.
    #[schemars(schema_with = "schema::label_key")]
    pub label: String,
    /// How many workers of each group may be down at once, as a number or a percentage of the group.
    #[serde(default)]
    #[schemars(schema_with = "schema::listed_max_unavailable")]
    pub max_unavailable: MaxUnavailable,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LongJobs {
    /// Pods of any namespace that count, besides those annotated karpenter.sh/do-not-disrupt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// How long each worker waits for them, cordoned. After that they are evicted.
    #[schemars(schema_with = "schema::duration")]
    pub timeout: GoDuration,
}

impl LongJobs {
    /// What a NodeUpdate has to be told.
    pub fn unless_default(&self) -> Option<Self> {
        (*self != Self::default()).then(|| self.clone())
    }
}

impl Default for LongJobs {
    fn default() -> Self {
        Self { selector: None, timeout: minutes(60) }
    }
}

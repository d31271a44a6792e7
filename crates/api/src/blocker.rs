use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Blocker {
    /// The pod, as NAMESPACE/NAME.
    pub pod: String,
    /// NoController, LocalData, SeveralBudgets, BudgetAllowsNone, BudgetExhausted, EvictionRefused or
    /// Terminating.
    pub reason: BlockerReason,
    /// The PodDisruptionBudgets that cover the pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub budgets: Vec<String>,
    /// What the API server said, if it refused the eviction for a reason of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum BlockerReason {
    NoController,
    LocalData,
    SeveralBudgets,
    BudgetAllowsNone,
    BudgetExhausted,
    EvictionRefused,
    Terminating,
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let budgets = self.budgets.join(" and ");
        write!(f, "pod {} ", self.pod)?;
        match self.reason {
            BlockerReason::NoController => {
                write!(
                    f,
                    "has no controller to start it again; move it, or allow that with --force (drain.force)"
                )
            }
            BlockerReason::LocalData => write!(
                f,
                "would lose its emptyDir data; allow that with --delete-emptydir-data (drain.deleteEmptyDirData)"
            ),
            BlockerReason::SeveralBudgets => {
                write!(
                    f,
                    "is under the PodDisruptionBudgets {budgets}, and Kubernetes evicts no pod with more than one; keep one"
                )
            }
            BlockerReason::BudgetAllowsNone => {
                write!(
                    f,
                    "is under the PodDisruptionBudget {budgets}, which never allows an eviction; add a replica or relax it"
                )
            }
            BlockerReason::BudgetExhausted => {
                write!(
                    f,
                    "is under the PodDisruptionBudget {budgets}, which allows no eviction until more of its pods are Ready"
                )
            }
            BlockerReason::EvictionRefused => {
                write!(
                    f,
                    "could not be evicted: {}",
                    self.detail.as_deref().unwrap_or("the API server refused")
                )
            }
            BlockerReason::Terminating => write!(f, "is still terminating"),
        }
    }
}

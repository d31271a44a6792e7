use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Blocker {
    /// The pod, as NAMESPACE/NAME.
    pub pod: String,
    /// NoController, LocalData, SeveralBudgets, BudgetAllowsNone, CannotMove, RebootOverBudget,
    /// BudgetExhausted, BudgetsOverlap, EvictionRefused, NotCompleted, Terminating or LastReplica.
    pub reason: BlockerReason,
    /// The PodDisruptionBudgets that cover the pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub budgets: Vec<String>,
    /// What the API server said, if it refused the eviction for a reason of its own; or why the pod cannot
    /// move.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum BlockerReason {
    NoController,
    LocalData,
    SeveralBudgets,
    BudgetAllowsNone,
    CannotMove,
    RebootOverBudget,
    BudgetExhausted,
    BudgetsOverlap,
    EvictionRefused,
    NotCompleted,
    Terminating,
    LastReplica,
}

impl Blocker {
    /// Whether it rests on how many pods a budget counts, which is too few while one is being replaced.
    pub fn is_by_count(&self) -> bool {
        matches!(
            self.reason,
            BlockerReason::BudgetAllowsNone | BlockerReason::CannotMove | BlockerReason::RebootOverBudget
        )
    }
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
            BlockerReason::CannotMove => write!(
                f,
                "{}, so once evicted it stays down, and the PodDisruptionBudget {budgets} cannot let all such pods \
                 go; relax that budget, or leave them running with --skip-pods (drain.skipPods) or --drain never",
                self.detail.as_deref().unwrap_or("can run on no other node")
            ),
            BlockerReason::RebootOverBudget => write!(
                f,
                "{}, and a reboot would stop more pods than the PodDisruptionBudget {budgets} allows; move some, \
                 relax that budget, or leave out --reboot",
                self.detail.as_deref().unwrap_or("stays on the node")
            ),
            BlockerReason::BudgetsOverlap => write!(
                f,
                "is under the PodDisruptionBudgets {budgets}, and cannot be evicted until its operator leaves only one"
            ),
            BlockerReason::NotCompleted => write!(
                f,
                "has not ended, and its rule is WaitCompleted; give it longer with --drain-timeout (drain.timeout)"
            ),
            BlockerReason::LastReplica => {
                write!(
                    f,
                    "is among its workload's last Ready replicas, and waits for one to be Ready elsewhere"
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

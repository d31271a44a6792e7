use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::core::{Selector, SelectorExt};
use refit_runtime::View;
use serde::Deserialize;

use super::Pod;

/// A PodDisruptionBudget.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "PodDisruptionBudget")]
pub struct Budget {
    /// `None` covers no pod, whereas an empty selector covers all.
    pub selector: Option<Selector>,
    /// How many Ready pods may be evicted now.
    pub allowed: usize,
    /// It would allow no eviction even if all of its pods were Ready.
    pub never_allows: bool,
    /// An operator owns it, and may relax it once it sees the cordon or an eviction.
    pub managed: bool,
    /// A pod that is not Ready may be evicted now.
    pub allows_unready: bool,
}

impl View for Budget {}

impl Budget {
    /// For a pod in the budget's namespace.
    pub fn covers(&self, pod: &Pod) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }
}

impl From<PodDisruptionBudget> for Budget {
    fn from(PodDisruptionBudget { metadata, spec, status }: PodDisruptionBudget) -> Self {
        let spec = spec.unwrap_or_default();
        // The API server refuses evictions until the status has caught up with the spec.
        let status =
            status.filter(|status| status.observed_generation >= metadata.generation).unwrap_or_default();
        let always_allows_unready = spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow");
        Self {
            selector: spec.selector.and_then(|selector| selector.try_into().ok()),
            allowed: status.disruptions_allowed.try_into().unwrap_or(0),
            never_allows: status.expected_pods > 0
                && status.desired_healthy >= status.expected_pods
                && status.disruptions_allowed == 0,
            managed: metadata.owner_references.is_some_and(|owners| !owners.is_empty()),
            allows_unready: always_allows_unready
                || (status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy),
        }
    }
}

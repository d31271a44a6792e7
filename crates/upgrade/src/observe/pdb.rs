use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::core::{Selector, SelectorExt};
use refit_runtime::{Cached, View};
use serde::Deserialize;

use super::Pod;

/// A PodDisruptionBudget.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "PodDisruptionBudget")]
pub struct Pdb {
    /// `None` covers no pod, whereas an empty selector covers all.
    pub selector: Option<Selector>,
    /// How many Ready pods may be evicted now.
    pub allowed: usize,
    /// How many it would let go if all were Ready.
    pub slack: usize,
    /// With a fixed `minAvailable`, this is only how many pods exist at the moment.
    pub expected: usize,
    /// It would allow no eviction even if all of its pods were Ready.
    pub never_allows: bool,
    has_owner: bool,
    /// A pod that is not Ready may be evicted now.
    pub allows_unready: bool,
    /// Its namespace and a label that all of its pods have, so that a pod finds it without a search.
    group: String,
}

impl View for Pdb {
    fn group(&self) -> Option<&str> {
        Some(&self.group)
    }
}

impl Pdb {
    /// Visits each group that could hold a budget of `pod`.
    pub(super) fn groups_for(pod: &Cached<Pod>, mut visit: impl FnMut(&str)) {
        let namespace = &pod.id.key.namespace;
        let mut group = String::with_capacity(128);
        for label in pod.labels.iter().map(Some).chain([None]) {
            name_group(&mut group, namespace, label);
            visit(&group);
        }
    }

    /// Whether an operator may relax it for that pod, once it sees the cordon or an eviction.
    pub fn is_operators(&self, pod: &Pod) -> bool {
        self.has_owner || pod.controller.as_ref().is_some_and(|it| it.is_custom)
    }

    /// For a pod in the budget's namespace.
    pub fn covers(&self, pod: &Pod) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }
}

fn name_group(group: &mut String, namespace: &str, label: Option<(&String, &String)>) {
    namespace.clone_into(group);
    if let Some((key, value)) = label {
        group.extend([" ", key, "=", value]);
    }
}

impl From<PodDisruptionBudget> for Pdb {
    fn from(PodDisruptionBudget { metadata, spec, status }: PodDisruptionBudget) -> Self {
        let spec = spec.unwrap_or_default();
        // The API server refuses evictions until the status has caught up with the spec.
        let status =
            status.filter(|status| status.observed_generation >= metadata.generation).unwrap_or_default();
        let always_allows_unready = spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow");
        let labels = spec.selector.as_ref().and_then(|selector| selector.match_labels.as_ref());
        // A long value tends to be a name that few other budgets share.
        let label = labels.into_iter().flatten().max_by_key(|(_, value)| value.len());
        let mut group = String::new();
        name_group(&mut group, metadata.namespace.as_deref().unwrap_or_default(), label);
        Self {
            group,
            slack: status.expected_pods.saturating_sub(status.desired_healthy).try_into().unwrap_or(0),
            expected: status.expected_pods.try_into().unwrap_or(0),
            selector: spec.selector.and_then(|selector| selector.try_into().ok()),
            allowed: status.disruptions_allowed.try_into().unwrap_or(0),
            never_allows: status.expected_pods > 0
                && status.desired_healthy >= status.expected_pods
                && status.disruptions_allowed == 0,
            has_owner: metadata.owner_references.is_some_and(|owners| !owners.is_empty()),
            allows_unready: always_allows_unready
                || (status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy),
        }
    }
}

//! Turns Cluster API's `MachineDrainRules` into the rules of one Machine's drain.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use refit_api::{DrainBehavior, DrainPolicy, DrainRule};
use refit_cluster_api::{MachineDrainRule, MachineSelector, Meta, PodSelector};
use refit_protocol::printable;
use refit_runtime::Table;

#[derive(Debug, thiserror::Error)]
#[error("the MachineDrainRule {name} cannot be used ({}); correct or delete it", printable(.cause))]
pub struct InvalidRule {
    name: String,
    cause: String,
}

/// Adds those of `namespace` that apply, in order of name. Like Cluster API, it stops at one that is not valid,
/// since the pods that it protects are unknown.
pub fn add(
    policy: &mut DrainPolicy,
    all: &Table<MachineDrainRule>,
    namespace: &str,
    cluster: &Meta,
    machine: &Meta,
) -> Result<(), InvalidRule> {
    if let Some((key, cause)) = all.unreadable().iter().find(|(key, _)| key.namespace == namespace) {
        return Err(InvalidRule { name: key.name.clone(), cause: cause.clone() });
    }
    for rule in all.in_namespace(namespace) {
        let invalid = |cause: String| InvalidRule { name: rule.name().to_owned(), cause };
        let matches = |selector: &Option<LabelSelector>, object: &Meta| {
            let selector = Selector::try_from(selector.clone().unwrap_or_default());
            Ok(selector.map_err(|error| invalid(error.to_string()))?.matches(&object.labels))
        };
        let mut applies = rule.spec.machines.is_empty();
        for MachineSelector { selector, cluster_selector } in &rule.spec.machines {
            applies |= matches(selector, machine)? && matches(cluster_selector, cluster)?;
        }
        if !applies {
            continue;
        }
        let behavior = match &*rule.spec.drain.behavior {
            "Drain" => DrainBehavior::Drain,
            "Skip" => DrainBehavior::Skip,
            "WaitCompleted" => DrainBehavior::WaitCompleted,
            other => return Err(invalid(format!("Refit does not know the behavior {other:?}"))),
        };
        let every_pod = rule.spec.pods.is_empty().then(PodSelector::default);
        for PodSelector { selector, namespace_selector } in rule.spec.pods.iter().cloned().chain(every_pod) {
            policy.rules.push(DrainRule {
                selector,
                namespace_selector,
                behavior,
                order: rule.spec.drain.order,
            });
        }
        policy.check().map_err(|error| invalid(error.to_string()))?;
    }
    Ok(())
}

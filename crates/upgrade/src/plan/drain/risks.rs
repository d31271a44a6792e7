//! What could hold a drain up or surprise, though not for certain.

use std::cell::LazyCell;
use std::time::Duration;

use refit_api::BlockerReason;
use refit_runtime::Cached;

use super::fate::Stay;
use super::mobility::Pin;
use super::{Drain, Leaving};
use crate::observe::{Owner, Pod, PodState};
use crate::words;

impl<'a> Drain<'a> {
    /// For a plan.
    pub fn risks(&self) -> Vec<String> {
        let timeout = self.terms.policy.timeout;
        let blockers = LazyCell::new(|| self.blockers());
        let is_blocker =
            |leaving: &Leaving<'_>| blockers.iter().any(|it| it.pod == leaving.pod.id.key.to_string());
        let delayed = self
            .leaving
            .iter()
            .filter(|it| it.is_short() && it.operators_budget().is_none() && !is_blocker(it));
        let mut risks: Vec<_> =
            delayed.map(|it| it.blocker(BlockerReason::BudgetExhausted).to_string()).collect();
        risks.extend(self.pinned_pods());
        risks.extend(self.needed_pods());
        for leaving in &self.leaving {
            let pod = leaving.pod;
            if let Some(budget) =
                leaving.charged_to().filter(|_| pod.owner != Owner::Controller && self.terms.policy.force)
            {
                risks.push(format!(
                    "nothing will replace pod {}, so the PodDisruptionBudget {} may run out for good",
                    pod.id.key,
                    budget.name()
                ));
            }
            if leaving.completes {
                risks.push(format!(
                    "pod {} is not evicted, by its rule WaitCompleted, and has {} to end; for longer, raise --drain-timeout",
                    pod.id.key,
                    words::length(timeout)
                ));
            }
        }
        let slowest = self.running().max_by_key(|pod| pod.grace_seconds);
        if let Some(pod) = slowest {
            let grace = Duration::from_secs(pod.grace_seconds.into());
            if grace >= Duration::from(timeout) {
                risks.push(format!(
                    "pod {} has a grace period of {}, and the drain gives up after {}; raise --drain-timeout",
                    pod.id.key,
                    words::length(grace),
                    words::length(timeout)
                ));
            }
        }
        risks.extend(self.operators_budget().map(|budget| {
            format!(
                "an operator manages the PodDisruptionBudget {}; such nodes go one at a time, and it has {} from the \
                 cordon to allow the eviction",
                budget.id.key,
                words::length(timeout)
            )
        }));
        risks.extend(self.reboot_overdrafts());
        risks
    }

    /// Whether [`Self::risks`] has said that some pod has nowhere to go.
    pub fn is_pinned(&self, pod: &'a Cached<Pod>) -> bool {
        self.around.pin_of(pod).is_some()
    }

    /// Each workload is named once.
    fn pinned_pods(&self) -> Vec<String> {
        let mut pinned: Vec<_> =
            self.replaced().filter_map(|pod| Some((pod, self.around.pin_of(pod)?))).collect();
        pinned.dedup_by_key(|(pod, _)| (&pod.id.key.namespace, &pod.controller));
        let (alone, named): (Vec<_>, Vec<_>) = pinned.into_iter().partition(|(_, pin)| *pin == Pin::OnlyNode);
        let mut risks = Vec::new();
        if !alone.is_empty() {
            risks.push(
                "is the only node, so its pods stop until it is back; --drain never keeps them".to_owned(),
            );
        }
        for (pod, pin) in named {
            let is_operators = pod.controller.as_ref().is_some_and(|it| it.is_custom);
            let fate = if pod.tolerates_cordon || (pod.names_its_node && !is_operators) {
                "it is evicted once, and its replacement stays there"
            } else {
                "it is down until the node is back"
            };
            risks.push(format!("pod {} {pin}, so {fate}; --skip-pods leaves it running", pod.id.key));
        }
        risks
    }

    fn needed_pods(&self) -> impl Iterator<Item = String> {
        let roles = [
            (Stay::Dns, "the cluster's DNS"),
            (Stay::Webhook, "an admission webhook that Refit's writes must pass"),
        ];
        roles.into_iter().filter_map(|(stay, role)| {
            let serving =
                self.staying.iter().filter(|(pod, why)| *why == stay && pod.state == PodState::Ready);
            let names = words::some_of(serving.map(|(pod, _)| pod.id.key.to_string()));
            (!names.is_empty())
                .then(|| format!("no other node can run {role}, so the drain leaves {names} running"))
        })
    }
}

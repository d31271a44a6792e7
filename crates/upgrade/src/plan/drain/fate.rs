//! Which pods leave their node, and which stay.

use kube::core::{Selector, SelectorExt};
use refit_api::{DrainBehavior, DrainRule, names};
use refit_runtime::{Cached, Key};

use super::Terms;
use super::mobility::Surroundings;
use crate::observe::{Owner, Pod, PodState, Service};

pub enum Fate {
    Stays(Stay),
    Leaves { order: i32, completes: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stay {
    /// A static pod, a DaemonSet's, or one that Refit runs there.
    Resident,
    /// By a user's rule, or since the node is not drained.
    Skipped,
    /// It replaces an evicted one despite the cordon. Evicting it would only bring the next.
    CameBack,
    /// The cluster's last DNS server, with nowhere else to run.
    Dns,
    /// Likewise the last pod of a webhook, without which the agent's pod would be refused.
    Webhook,
}

struct Rule {
    pods: Selector,
    namespaces: Option<Selector>,
    behavior: DrainBehavior,
    order: i32,
}

pub struct Fates<'a> {
    around: Surroundings<'a>,
    terms: Terms<'a>,
    skipped: Option<Selector>,
    rules: Vec<Rule>,
    webhooks: Vec<&'a Cached<Service>>,
}

impl<'a> Fates<'a> {
    /// A selector that cannot be read has refused the policy before any drain.
    pub fn new(around: Surroundings<'a>, terms: Terms<'a>) -> Self {
        let rule = |rule: &DrainRule| {
            Some(Rule {
                pods: rule.selector.clone().unwrap_or_default().try_into().ok()?,
                namespaces: rule.namespace_selector.clone().map(Selector::try_from).transpose().ok()?,
                behavior: rule.behavior,
                order: rule.order,
            })
        };
        Self {
            around,
            terms,
            skipped: terms.policy.skip_pods.clone().and_then(|selector| selector.try_into().ok()),
            rules: terms.policy.rules.iter().filter_map(rule).collect(),
            webhooks: around.workloads.dependencies.webhook_services().collect(),
        }
    }

    pub fn of(&self, pod: &Cached<Pod>) -> Fate {
        let (behavior, order) = self.rule_for(pod);
        let stay = if self.is_resident(pod) {
            Some(Stay::Resident)
        } else if !self.terms.evicts || behavior == DrainBehavior::Skip {
            Some(Stay::Skipped)
        } else if pod.bypasses_cordon() && self.around.is_new(pod) {
            Some(Stay::CameBack)
        } else {
            self.need_for(pod)
        };
        stay.map_or(Fate::Leaves { order, completes: behavior == DrainBehavior::WaitCompleted }, Fate::Stays)
    }

    fn is_resident(&self, pod: &Cached<Pod>) -> bool {
        let (workloads, namespace) = (self.around.workloads, &pod.id.key.namespace);
        let belongs_to_node = match &pod.owner {
            Owner::Kubelet => true,
            Owner::DaemonSet(name) => workloads.daemon_sets.get(&Key::new(namespace, name)).is_some(),
            Owner::None | Owner::Controller => false,
        };
        // An eviction would fail a hook, or take its logs.
        let is_refits = *namespace == workloads.agent_namespace
            && [names::AGENT_FOR, names::HOOK_FOR].iter().any(|label| pod.labels.contains_key(*label));
        belongs_to_node || is_refits
    }

    fn rule_for(&self, pod: &Cached<Pod>) -> (DrainBehavior, i32) {
        if self.skipped.iter().any(|selector| selector.matches(&pod.labels)) {
            return (DrainBehavior::Skip, 0);
        }
        if let Some(behavior) = self.label_of(pod) {
            return (behavior, 0);
        }
        let dependencies = &self.around.workloads.dependencies;
        let is_in = |selector: &Selector| {
            dependencies.labels_of(&pod.id.key.namespace).is_some_and(|labels| selector.matches(labels))
        };
        let covers = |rule: &&Rule| rule.pods.matches(&pod.labels) && rule.namespaces.iter().all(is_in);
        self.rules.iter().find(covers).map_or((DrainBehavior::Drain, 0), |rule| (rule.behavior, rule.order))
    }

    fn label_of(&self, pod: &Pod) -> Option<DrainBehavior> {
        // The operator has the label only because Cluster API would chase it.
        let is_operator = || pod.labels.get("app.kubernetes.io/part-of").is_some_and(|it| it == "refit");
        if !self.terms.has_machine || is_operator() {
            return None;
        }
        match &*pod.labels.get(refit_cluster_api::names::DRAIN)?.to_lowercase().replacen('-', "", 1) {
            "skip" => Some(DrainBehavior::Skip),
            "waitcompleted" => Some(DrainBehavior::WaitCompleted),
            _ => None,
        }
    }

    /// What Refit would lose for as long as the node is cordoned, if it evicted this pod.
    fn need_for(&self, pod: &Cached<Pod>) -> Option<Stay> {
        let namespace = &pod.id.key.namespace;
        let is_last = |serves: &dyn Fn(&Pod) -> bool| {
            let is_spare = |other: &Cached<Pod>| serves(other) && self.around.keeps_serving(other);
            serves(pod)
                && pod.state != PodState::Terminating
                && !self.around.has_room_for(pod)
                && !self.around.workloads.pods.in_namespace(namespace).any(is_spare)
        };
        let is_dns = |pod: &Pod| pod.labels.get("k8s-app").is_some_and(|app| app == "kube-dns");
        if namespace == "kube-system" && is_last(&is_dns) {
            return Some(Stay::Dns);
        }
        let mut services = self.webhooks.iter().filter(|service| service.id.key.namespace == *namespace);
        services.any(|service| is_last(&|pod| service.selects(&pod.labels))).then_some(Stay::Webhook)
    }
}

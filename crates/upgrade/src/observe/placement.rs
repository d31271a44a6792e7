//! The rules that the scheduler will not bend for a pod.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::PodAffinityTerm;
use kube::core::{Selector, SelectorExt};
use refit_runtime::Cached;
use serde::Deserialize;

use super::{Node, Pod};

const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    pub nodes: NodeRules,
    pub neighbours: Vec<NeighbourRule>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeRules {
    selector: BTreeMap<String, String>,
    terms: NodeTerms,
    tolerations: Vec<Toleration>,
}

/// A required affinity or anti-affinity to other pods.
#[derive(Clone, Debug, PartialEq)]
pub struct NeighbourRule {
    pub attracts: bool,
    pub topology_key: String,
    /// A label that every matching pod has, if there is one.
    pub anchor: Option<(String, String)>,
    selector: Selector,
    /// Empty for the pod's own. `None` for all, which also stands in for a selector of namespaces.
    namespaces: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub(super) key: String,
    value: String,
    effect: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(super) struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeTerm {
    match_expressions: Vec<Requirement>,
    match_fields: Vec<Requirement>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
struct Requirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_field_names, reason = "Kubernetes names them")]
pub(super) struct Affinity {
    node_affinity: Required<NodeTerms>,
    pod_affinity: Required<Vec<PodAffinityTerm>>,
    pod_anti_affinity: Required<Vec<PodAffinityTerm>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Required<T: Default> {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    terms: T,
}

/// Any one of them must hold, if there are any.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTerms {
    node_selector_terms: Vec<NodeTerm>,
}

impl Placement {
    /// `None` for a pod that may go anywhere untainted, as most may.
    pub(super) fn new(
        selector: BTreeMap<String, String>,
        affinity: Affinity,
        mut tolerations: Vec<Toleration>,
    ) -> Option<Arc<Self>> {
        // Every pod has these, and no pod is expected to move to a node that is not Ready.
        let is_default =
            |key: &str| matches!(key, "node.kubernetes.io/not-ready" | "node.kubernetes.io/unreachable");
        tolerations.retain(|toleration| !is_default(&toleration.key));
        let rules = |terms: Vec<PodAffinityTerm>, attracts| {
            terms.into_iter().filter_map(move |term| NeighbourRule::new(term, attracts))
        };
        let placement = Self {
            nodes: NodeRules { selector, terms: affinity.node_affinity.terms, tolerations },
            neighbours: rules(affinity.pod_affinity.terms, true)
                .chain(rules(affinity.pod_anti_affinity.terms, false))
                .collect(),
        };
        (placement != Self::default()).then(|| Arc::new(placement))
    }
}

impl NodeRules {
    pub fn allow(&self, node: &Cached<Node>) -> bool {
        self.allow_ignoring(node, |taint| taint == CORDON_TAINT)
    }

    /// Whatever taints Kubernetes has given the node for its present condition.
    pub fn allow_when_well(&self, node: &Cached<Node>) -> bool {
        self.allow_ignoring(node, |taint| taint.starts_with("node.kubernetes.io/"))
    }

    fn allow_ignoring(&self, node: &Cached<Node>, is_ignored: impl Fn(&str) -> bool) -> bool {
        let tolerated = |taint: &Taint| {
            taint.effect == "PreferNoSchedule" || self.tolerations.iter().any(|it| it.tolerates(taint))
        };
        self.selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
            && self.terms.allow(node)
            && node.taints.iter().filter(|taint| !is_ignored(&taint.key)).all(tolerated)
    }

    pub fn name_only(&self, node: &str) -> bool {
        self.selector.contains_key(HOSTNAME_LABEL) || self.terms.name_only(node)
    }
}

impl NodeTerms {
    pub fn allow(&self, node: &Cached<Node>) -> bool {
        let terms = &self.node_selector_terms;
        terms.is_empty() || terms.iter().any(|term| term.matches(node))
    }

    /// For the node that they led to. Drivers of local volumes repeat its name under labels of their own.
    pub fn name_only(&self, node: &str) -> bool {
        let [NodeTerm { match_expressions, match_fields }] = &self.node_selector_terms[..] else {
            return false;
        };
        let is_name =
            |it: &Requirement| matches!(&it.values[..], [value] if it.key == HOSTNAME_LABEL || value == node);
        match_expressions.iter().chain(match_fields).any(|it| it.operator == "In" && is_name(it))
    }
}

impl NeighbourRule {
    fn new(term: PodAffinityTerm, attracts: bool) -> Option<Self> {
        let selector = term.label_selector?;
        Some(Self {
            attracts,
            topology_key: term.topology_key,
            anchor: selector.match_labels.clone().and_then(|mut labels| labels.pop_first()),
            selector: selector.try_into().ok()?,
            namespaces: term.namespace_selector.is_none().then(|| term.namespaces.unwrap_or_default()),
        })
    }

    /// Whether the rule of `own` is about `other`.
    pub fn concerns(&self, own: &Cached<Pod>, other: &Cached<Pod>) -> bool {
        let namespace = &other.id.key.namespace;
        let in_reach = match self.namespaces.as_deref() {
            None => true,
            Some([]) => *namespace == own.id.key.namespace,
            Some(listed) => listed.contains(namespace),
        };
        in_reach && self.selector.matches(&other.labels)
    }
}

impl Toleration {
    fn tolerates(&self, taint: &Taint) -> bool {
        (self.key.is_empty() || self.key == taint.key)
            && (self.effect.is_empty() || self.effect == taint.effect)
            && (self.operator == "Exists" || self.value == taint.value)
    }

    pub(super) fn tolerates_cordon(&self) -> bool {
        matches!(&*self.key, "" | CORDON_TAINT) && matches!(&*self.effect, "" | "NoSchedule")
    }
}

impl NodeTerm {
    fn matches(&self, node: &Cached<Node>) -> bool {
        let Self { match_expressions: labels, match_fields: fields } = self;
        // The only field that the scheduler knows is the name.
        !(labels.is_empty() && fields.is_empty())
            && labels.iter().all(|it| it.holds(node.labels.get(&it.key).map(String::as_str)))
            && fields.iter().all(|it| it.holds(Some(node.name())))
    }
}

impl Requirement {
    fn holds(&self, value: Option<&str>) -> bool {
        let listed = value.is_some_and(|value| self.values.iter().any(|it| it == value));
        let order = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match &*self.operator {
            "In" => listed,
            "NotIn" => !listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => order().is_some_and(std::cmp::Ordering::is_gt),
            "Lt" => order().is_some_and(std::cmp::Ordering::is_lt),
            _ => false,
        }
    }
}

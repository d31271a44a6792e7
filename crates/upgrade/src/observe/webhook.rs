//! The admission webhooks that could refuse Refit's own writes, and the Services behind them.

use std::collections::BTreeMap;

use refit_runtime::{Key, View};
use serde::Deserialize;

/// What Refit writes while a node is drained, by group, resource and operation.
const WRITES: [(&str, &str, &str); 6] = [
    ("", "pods", "CREATE"),
    ("", "pods/eviction", "CREATE"),
    ("", "nodes", "UPDATE"),
    ("batch", "jobs", "CREATE"),
    ("coordination.k8s.io", "leases", "UPDATE"),
    ("refit.dev", "nodeupdates", "UPDATE"),
];

/// A validating or mutating webhook configuration.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct Webhooks {
    /// The Services without which one of those writes would fail. Selectors are left out: while such a
    /// Service is down, other controllers cannot replace their pods either.
    pub services: Vec<Key>,
}

impl View for Webhooks {}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Service {
    spec: ServiceSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct ServiceSpec {
    r#type: String,
    selector: BTreeMap<String, String>,
}

impl Service {
    /// For a pod in its namespace.
    pub fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        let selector = &self.spec.selector;
        !selector.is_empty() && selector.iter().all(|(key, value)| labels.get(key) == Some(value))
    }
}

impl View for Service {
    fn group(&self) -> Option<&str> {
        Some(&self.spec.r#type)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    webhooks: Vec<Webhook>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Webhook {
    failure_policy: String,
    client_config: ClientConfig,
    rules: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClientConfig {
    service: Option<ServiceName>,
}

#[derive(Deserialize)]
struct ServiceName {
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    api_groups: Vec<String>,
    resources: Vec<String>,
    operations: Vec<String>,
}

impl Rule {
    fn covers(&self, (group, resource, operation): (&str, &str, &str)) -> bool {
        let lists = |all: &[String], one: &str| all.iter().any(|it| it == "*" || it == one);
        let is_resource = |pattern: &String| {
            let (name, part) = resource.split_once('/').unwrap_or((resource, ""));
            let (names, parts) = pattern.split_once('/').unwrap_or((pattern, ""));
            (names == "*" || names == name) && (parts == "*" || parts == part)
        };
        lists(&self.api_groups, group)
            && lists(&self.operations, operation)
            && self.resources.iter().any(is_resource)
    }
}

impl From<Wire> for Webhooks {
    fn from(Wire { webhooks }: Wire) -> Self {
        let matters = |webhook: &Webhook| {
            webhook.failure_policy != "Ignore"
                && webhook.rules.iter().any(|rule| WRITES.into_iter().any(|write| rule.covers(write)))
        };
        let services = webhooks.into_iter().filter(matters).filter_map(|it| it.client_config.service);
        Self { services: services.map(|it| Key::new(it.namespace, it.name)).collect() }
    }
}

//! A Deployment that runs controllers: Refit's, or another project's.

use std::collections::BTreeMap;

use clap::ValueEnum;
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use refit_pools::capz::Arguments;
use refit_runtime::Key;

use crate::args::Controllers;

#[derive(Clone, Debug, Default)]
pub struct Manager {
    pub key: Key,
    /// As clusterctl labels it, such as `infrastructure-azure`.
    pub provider: Option<String>,
    pub is_refit: bool,
    pub wanted: i32,
    pub available: i32,
    pub service_account: String,
    pub arguments: Arguments,
    /// The value is empty for one that comes from elsewhere.
    pub variables: BTreeMap<String, String>,
    /// Whether it gets more variables than the Deployment shows.
    pub has_hidden_variables: bool,
}

impl Manager {
    pub fn of(deployment: &Deployment) -> Option<Self> {
        let spec = deployment.spec.as_ref()?;
        let (pod, labels) = (spec.template.spec.as_ref()?, spec.template.metadata.as_ref()?.labels.as_ref()?);
        let container = pod.containers.iter().find(|it| matches!(&*it.name, "manager" | "refit"))?;
        let says = |key: &str, wanted: &str| labels.get(key).is_some_and(|value| value == wanted);
        // CAPZ brings it along, and clusterctl labels both alike.
        let is_aso = deployment.name_any().starts_with("azureserviceoperator");
        let variables = container.env.iter().flatten();
        Some(Self {
            key: Key::new(deployment.namespace()?, deployment.name_any()),
            provider: deployment.labels().get("cluster.x-k8s.io/provider").filter(|_| !is_aso).cloned(),
            is_refit: container.name == "refit"
                && (says("app.kubernetes.io/name", "refit") || says("app.kubernetes.io/part-of", "refit")),
            wanted: spec.replicas.unwrap_or(1),
            available: deployment.status.as_ref().and_then(|it| it.available_replicas).unwrap_or(0),
            service_account: pod.service_account_name.clone().unwrap_or_else(|| "default".into()),
            arguments: Arguments(
                container.command.iter().chain(&container.args).flatten().cloned().collect(),
            ),
            variables: variables.map(|it| (it.name.clone(), it.value.clone().unwrap_or_default())).collect(),
            has_hidden_variables: container.env_from.is_some() || says("azure.workload.identity/use", "true"),
        })
    }

    pub fn flag<'a>(&'a self, flag: &'a str) -> Option<&'a str> {
        self.arguments.flag(flag)
    }

    /// A flag, or else the variable that stands in for it.
    pub fn setting<'a>(&'a self, flag: &'a str, variable: &str) -> Option<&'a str> {
        self.flag(flag).or(self.variables.get(variable).map(String::as_str).filter(|it| !it.is_empty()))
    }

    /// `None` if the gate is left at its default.
    pub fn gate(&self, name: &str) -> Option<bool> {
        self.arguments.gate(name)
    }

    pub fn controllers(&self) -> Vec<Controllers> {
        let names = self.arguments.values("--controllers").flat_map(|list| list.split(','));
        let known: Vec<_> = names.filter_map(|name| Controllers::from_str(name, false).ok()).collect();
        if known.is_empty() { vec![Controllers::Upgrade, Controllers::ClusterApi] } else { known }
    }

    /// The start of a kubectl command about it.
    pub fn kubectl(&self, verb: &str) -> String {
        format!("kubectl -n {} {verb} deployment/{}", self.key.namespace, self.key.name)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn azure_service_operator_is_not_taken_for_capz() {
        let provider_of = |name: &str| {
            let labels = json!({"cluster.x-k8s.io/provider": "infrastructure-azure"});
            let template =
                json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "manager"}]}});
            let metadata = json!({"namespace": "capz-system", "name": name, "labels": labels});
            let deployment = json!({"metadata": metadata, "spec": {"selector": {}, "template": template}});
            Manager::of(&from_value(deployment).unwrap()).unwrap().provider
        };
        assert_eq!(provider_of("capz-controller-manager").as_deref(), Some("infrastructure-azure"));
        assert_eq!(provider_of("azureserviceoperator-controller-manager"), None);
    }
}

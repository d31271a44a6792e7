//! Takes Karpenter's settings from its Deployment, and follows them as they change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use k8s_openapi::api::apps::v1;
use parking_lot::Mutex;
use refit_azure::{Client, Connector, Variables};
use refit_protocol::printable;
use refit_runtime::{Executor, Family as _, Index, Scope, Shard, Table, Unknown, View, backoff, describe};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::{Family, Options, Settings, SettingsError};

const LABEL: &str = "app.kubernetes.io/name=karpenter";
const OWN_NAMESPACE: &str = "SYSTEM_NAMESPACE";
const CLOUD_FILE: &str = "AZURE_ENVIRONMENT_FILEPATH";
/// About 20 s, so that a busy API server does not end the operator as it starts.
const RETRIES: u32 = 8;

/// Each with the flag that Karpenter takes in its place. No credential or address is among them.
const VARIABLES: [(&str, &str); 17] = [
    ("CLUSTER_NAME", "cluster-name"),
    ("AZURE_SUBSCRIPTION_ID", ""),
    ("ARM_SUBSCRIPTION_ID", ""),
    ("AZURE_NODE_RESOURCE_GROUP", "node-resource-group"),
    ("LOCATION", ""),
    ("VNET_SUBNET_ID", "vnet-subnet-id"),
    ("NODE_IDENTITIES", "node-identities"),
    ("ADDITIONAL_TAGS", "additional-tags"),
    ("ARM_RESOURCE_GROUP", ""),
    ("AKS_MACHINES_POOL_NAME", "aks-machines-pool-name"),
    ("PROVISION_MODE", "provision-mode"),
    ("USE_SIG", "use-sig"),
    ("SIG_SUBSCRIPTION_ID", "sig-subscription-id"),
    ("NODE_OSDISK_DISKENCRYPTIONSET_ID", "node-osdisk-diskencryptionset-id"),
    ("ARM_CLOUD", ""),
    (OWN_NAMESPACE, ""),
    (CLOUD_FILE, ""),
];

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Value")]
struct Deployment {
    values: BTreeMap<String, String>,
    /// Those that it sets from a source that Refit does not read.
    hidden: BTreeSet<&'static str>,
}

impl View for Deployment {}

impl From<Value> for Deployment {
    fn from(object: Value) -> Self {
        let items = |list: &'_ Value| list.as_array().cloned().unwrap_or_default();
        let containers = items(&object["spec"]["template"]["spec"]["containers"]);
        let container = containers.iter().find(|it| it["name"] == "controller").or(containers.first());
        let container = container.unwrap_or(&Value::Null);
        let (env, args) = (items(&container["env"]), items(&container["args"]));
        let args: Vec<_> = args.iter().filter_map(Value::as_str).collect();
        let mut this = Self::default();
        for (name, flag) in VARIABLES {
            let entry = env.iter().rfind(|entry| entry["name"] == name).unwrap_or(&Value::Null);
            let source = &entry["valueFrom"];
            let is_own_namespace = source["fieldRef"]["fieldPath"] == "metadata.namespace";
            let text = if is_own_namespace { &object["metadata"]["namespace"] } else { &entry["value"] };
            match value_of(flag, &args).or(text.as_str()) {
                Some("") => {}
                // The kubelet expands the one, and the other is a file in Karpenter's pod.
                Some(text) if !text.contains("$(") && name != CLOUD_FILE => {
                    this.values.insert(name.to_owned(), text.to_owned());
                }
                None if source.is_null() => {}
                _ => drop(this.hidden.insert(name)),
            }
        }
        this
    }
}

/// As Go's `flag` reads it.
fn value_of<'a>(flag: &str, args: &[&'a str]) -> Option<&'a str> {
    args.iter().enumerate().rev().find_map(|(place, argument)| {
        match argument.strip_prefix('-')?.trim_start_matches('-').strip_prefix(flag)? {
            _ if flag.is_empty() => None,
            "" if flag == "use-sig" => Some("true"),
            "" => args.get(place + 1).copied(),
            rest => rest.strip_prefix('='),
        }
    })
}

/// Where settings come from: Refit's own variables first, and then Karpenter's Deployment.
///
/// Only one namespace counts, since whoever writes that Deployment chooses the identities of every node.
pub struct Source {
    namespace: String,
    deployments: Index<Deployment>,
    options: Options,
    variables: Variables,
    connector: Connector,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}; {1}")]
    Missing(SettingsError, String),
    #[error("Karpenter's Deployment does not show the value of {0}; give Refit that variable too")]
    Hidden(&'static str),
    #[error("the namespace {0} has several Deployments with the label {LABEL}; leave it on one")]
    Several(String),
    #[error("cannot look for Karpenter's Deployment: {0}")]
    Unread(String),
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error(transparent)]
    Azure(#[from] refit_azure::Error),
}

impl Source {
    pub fn new(
        cluster: &kube::Client,
        namespace: &str,
        options: Options,
        variables: Variables,
        connector: Connector,
    ) -> Self {
        let deployments = Index::of::<v1::Deployment>(cluster, Scope::namespace(namespace).labelled(LABEL));
        Self { namespace: namespace.to_owned(), deployments, options, variables, connector }
    }

    /// Sends nothing to Azure. Refit's own variables are enough for someone who may not list Deployments.
    pub async fn read(&self) -> Result<(Client, Settings), Error> {
        match self.deployments.list().await {
            Ok(table) => self.connect(Some(&table)),
            Err(kube::Error::Api(status)) if status.code == 403 => self.connect(None),
            Err(error) => Err(Error::Unread(describe(&error))),
        }
    }

    fn connect(&self, found: Option<&Table<Deployment>>) -> Result<(Client, Settings), Error> {
        let namespace = &self.namespace;
        let all: Vec<_> = found.iter().flat_map(|table| table.iter()).collect();
        let (deployment, origin) = match (&found, &all[..]) {
            (None, _) => (None, format!("or allow listing the Deployments in {namespace}")),
            (_, []) => {
                (None, format!("or name its namespace, if not {namespace}, with --karpenter-namespace"))
            }
            (_, [one]) => (Some(&one.view), format!("the Deployment {} does not show them", one.id.key)),
            _ => return Err(Error::Several(namespace.clone())),
        };
        let Deployment { values, hidden } = deployment.cloned().unwrap_or_default();
        let variables = self.variables.or(&values);
        if let Some(name) = hidden.into_iter().find(|name| variables.get(name).is_none()) {
            return Err(Error::Hidden(name));
        }
        let settings = match Settings::from_variables(self.options, &variables) {
            Err(missing @ SettingsError::Missing(_)) => return Err(Error::Missing(missing, origin)),
            settings => settings?,
        };
        Ok((self.connector.connect_from(&variables)?, settings))
    }
}

/// Runs the [`Family`], and starts it anew when Karpenter's settings change.
pub struct Following {
    source: Source,
    shard: Shard,
    family: Mutex<Arc<Family>>,
}

impl Following {
    pub async fn start(source: Source, shard: Shard) -> Result<Self, Error> {
        let mut failures = 0;
        let (azure, settings) = loop {
            match source.read().await {
                Err(error @ Error::Unread(_)) if failures < RETRIES => {
                    tracing::warn!("{}", printable(&error.to_string()));
                }
                outcome => break outcome?,
            }
            tokio::time::sleep(backoff(Duration::from_millis(200), failures, Duration::from_secs(5))).await;
            failures += 1;
        };
        let family = Family::new(source.deployments.client(), azure, settings).sharing(shard.clone());
        Ok(Self { source, shard, family: Mutex::new(Arc::new(family)) })
    }

    /// Settings that cannot be used leave the last ones in force. The claims' hashes keep those from doing harm.
    async fn next(&self, changed: &Notify, running: &Family) -> Family {
        loop {
            changed.notified().await;
            let Ok(table) = self.source.deployments.snapshot() else { continue };
            // As while Karpenter is installed anew, which is no reason to take its tags away.
            if table.iter().next().is_none() {
                continue;
            }
            match self.source.connect(Some(&table)) {
                Ok((azure, settings)) if settings != *running.settings => {
                    let cluster = self.source.deployments.client();
                    return Family::new(cluster, azure, settings).sharing(self.shard.clone());
                }
                Ok(_) => {}
                Err(error) => {
                    tracing::warn!("keeping Karpenter's last settings: {}", printable(&error.to_string()))
                }
            }
        }
    }

    async fn follow(&self, changed: &Notify, executor: Executor, shutdown: CancellationToken) {
        loop {
            let (family, stop) = (Arc::clone(&self.family.lock()), shutdown.child_token());
            let mut running = Arc::clone(&family).run(executor.clone(), stop.clone());
            tokio::select! {
                () = &mut running => return,
                next = self.next(changed, &family) => {
                    tracing::info!("Karpenter's Deployment has new settings");
                    stop.cancel();
                    running.await;
                    *self.family.lock() = Arc::new(next);
                }
            }
        }
    }
}

impl refit_runtime::Family for Following {
    fn readiness(&self) -> Result<(), Unknown> {
        self.family.lock().readiness()
    }

    fn run(self: Arc<Self>, executor: Executor, shutdown: CancellationToken) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let changed = Arc::new(Notify::new());
            let notify = Arc::clone(&changed);
            self.source.deployments.on_change(move |_| notify.notify_one());
            tokio::select! {
                never = self.source.deployments.clone().watch(executor.metrics().clone()) => match never {},
                () = self.follow(&changed, executor, shutdown) => {}
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_settings_are_taken_and_what_cannot_be_seen_is_named() {
        let env = json!([
            {"name": "CLUSTER_NAME", "value": "overridden"},
            {"name": "LOCATION", "value": "west"},
            {"name": "ADDITIONAL_TAGS"},
            {"name": "SYSTEM_NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}},
            {"name": "NODE_IDENTITIES", "valueFrom": {"secretKeyRef": {"name": "a", "key": "b"}}},
            {"name": "VNET_SUBNET_ID", "value": "$(PREFIX)/subnets/a"},
            {"name": "AZURE_ENVIRONMENT_FILEPATH", "value": "/etc/cloud.json"},
            {"name": "KUBELET_BOOTSTRAP_TOKEN", "value": "secret"},
            {"name": "AZURE_AUTHORITY_HOST", "value": "https://elsewhere.test"},
        ]);
        let containers = json!([
            {"name": "sidecar"}, {"name": "controller", "env": env, "args": ["--use-sig", "-cluster-name", "c1"]},
        ]);
        let found = Deployment::from(
            json!({"metadata": {"namespace": "k"}, "spec": {"template": {"spec": {"containers": containers}}}}),
        );
        let values =
            json!({"CLUSTER_NAME": "c1", "LOCATION": "west", "SYSTEM_NAMESPACE": "k", "USE_SIG": "true"});
        assert_eq!(json!(found.values), values);
        assert_eq!(found.hidden, [CLOUD_FILE, "NODE_IDENTITIES", "VNET_SUBNET_ID"].into());
    }
}

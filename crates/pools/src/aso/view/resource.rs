//! A live object of any of ASO's kinds.

use jiff::Timestamp;
use refit_cluster_api::Owner;
use refit_runtime::View;
use serde::Deserialize;
use serde_json::Value;

use super::Endpoint;
use super::applied::extract;
use crate::aso::names::{CREDENTIAL_FROM, FIELD_MANAGER, RECONCILE_POLICY};

/// Read from loose JSON, because a field name may mean something else in another kind.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Value")]
pub struct Resource {
    pub controller: Option<Owner>,
    pub created: Option<Timestamp>,
    pub deleting: bool,
    pub reconcile_policy: Option<String>,
    pub applied: Option<Applied>,
    pub readiness: Readiness,
    pub azure_name: Option<String>,
    /// The object in `spec.owner`, such as an agent pool's ManagedCluster.
    pub parent: Option<String>,
    /// An agent pool's size, as ASO last read it from Azure.
    pub count: Option<i32>,
    /// Says nothing in any other kind than ManagedCluster.
    pub aks: Box<Aks>,
}

/// What is left of the last apply under CAPZ's name, after any changes by others.
#[derive(Clone, Debug, PartialEq)]
pub struct Applied {
    pub api_version: String,
    pub body: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Readiness {
    /// ASO has said nothing of this generation.
    Unseen,
    Working,
    /// ASO has given up, for this reason.
    Failed(String),
    Ready,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Aks {
    pub node_resource_group: Option<String>,
    pub has_agent_pools: bool,
    pub endpoint: Option<Endpoint>,
    pub version: Option<String>,
    /// The name and key of the Secret to which ASO writes a kubeconfig.
    pub kubeconfig: Option<(String, String)>,
    /// Entra is on and local accounts are off, so that kubeconfig holds no credentials.
    pub needs_token: bool,
    /// The Secret that ASO signs in with.
    pub credential_secret: String,
}

impl View for Resource {
    fn group(&self) -> Option<&str> {
        self.controller.as_ref().map(|owner| owner.uid.as_str())
    }
}

impl From<Value> for Resource {
    fn from(object: Value) -> Self {
        let metadata = &object["metadata"];
        let controller = items(&metadata["ownerReferences"]).find(|owner| owner["controller"] == true);
        let applied = items(&metadata["managedFields"]).find(|entry| {
            entry["manager"] == FIELD_MANAGER
                && entry["operation"] == "Apply"
                && entry["subresource"].is_null()
        });
        Self {
            controller: controller.and_then(|owner| Owner::deserialize(owner).ok()),
            created: Timestamp::deserialize(&metadata["creationTimestamp"]).ok(),
            deleting: !metadata["deletionTimestamp"].is_null(),
            reconcile_policy: text(&metadata["annotations"][RECONCILE_POLICY]),
            applied: applied.filter(|entry| names_a_field(&entry["fieldsV1"])).map(|entry| Applied {
                api_version: text(&entry["apiVersion"]).unwrap_or_default(),
                body: extract(&object, &entry["fieldsV1"]),
            }),
            readiness: readiness(&object),
            azure_name: text(&object["spec"]["azureName"]),
            parent: text(&object["spec"]["owner"]["name"]),
            count: i32::deserialize(&object["status"]["count"]).ok(),
            aks: Box::new(aks(&object)),
        }
    }
}

/// At the top, an empty tree means no field and not the whole object.
fn names_a_field(fields: &Value) -> bool {
    fields.as_object().is_some_and(|fields| !fields.is_empty())
}

fn readiness(object: &Value) -> Readiness {
    let number = |value: &Value| value.as_i64().unwrap_or(0);
    let current = items(&object["status"]["conditions"])
        .find(|condition| condition["type"] == "Ready")
        .filter(|ready| number(&ready["observedGeneration"]) >= number(&object["metadata"]["generation"]));
    match current {
        None => Readiness::Unseen,
        Some(ready) if ready["status"] == "True" => Readiness::Ready,
        Some(ready) if ready["severity"] == "Error" => {
            let said: Vec<_> =
                ["reason", "message"].into_iter().filter_map(|part| text(&ready[part])).collect();
            Readiness::Failed(said.join(": "))
        }
        Some(_) => Readiness::Working,
    }
}

fn aks(object: &Value) -> Aks {
    let (status, secrets) = (&object["status"], &object["spec"]["operatorSpec"]["secrets"]);
    let destination = |field: &str| text(&secrets[field]["name"]).zip(text(&secrets[field]["key"]));
    let host = text(&status["privateFQDN"]).or_else(|| text(&status["fqdn"]));
    Aks {
        node_resource_group: text(&status["nodeResourceGroup"]),
        has_agent_pools: items(&status["agentPoolProfiles"]).next().is_some(),
        endpoint: host.map(|host| Endpoint { host, port: 443 }),
        version: text(&status["currentKubernetesVersion"]),
        kubeconfig: destination("adminCredentials").or_else(|| destination("userCredentials")),
        needs_token: status["aadProfile"]["managed"] == true && status["disableLocalAccounts"] == true,
        credential_secret: text(&object["metadata"]["annotations"][CREDENTIAL_FROM])
            .unwrap_or_else(|| "aso-credential".into()),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_condition_counts_only_for_the_generation_that_it_observed() {
        let of = |mut condition: Value| {
            condition["type"] = json!("Ready");
            readiness(&json!({"metadata": {"generation": 2}, "status": {"conditions": [condition]}}))
        };
        assert_eq!(of(json!({"status": "True"})), Readiness::Unseen);
        assert_eq!(of(json!({"status": "True", "observedGeneration": 1})), Readiness::Unseen);
        assert_eq!(of(json!({"status": "True", "observedGeneration": 2})), Readiness::Ready);
        assert_eq!(
            of(json!({"status": "False", "severity": "Warning", "observedGeneration": 2})),
            Readiness::Working
        );
    }

    #[test]
    fn the_private_name_and_the_admins_kubeconfig_come_first() {
        let secrets = json!({"userCredentials": {"name": "u", "key": "k"}, "adminCredentials": {"name": "a", "key": "k"}});
        let aks = aks(&json!({
            "spec": {"operatorSpec": {"secrets": secrets}},
            "status": {"fqdn": "public.test", "privateFQDN": "private.test"},
        }));
        assert_eq!(aks.endpoint, Some(Endpoint { host: "private.test".into(), port: 443 }));
        assert_eq!(aks.kubeconfig, Some(("a".into(), "k".into())));
    }
}

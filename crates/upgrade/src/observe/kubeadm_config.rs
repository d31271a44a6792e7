//! kubeadm's ClusterConfiguration, as a cluster stores it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use refit_runtime::{Scope, Table, View};
use serde::Deserialize;
use serde_json::{Value, json};

pub const NAMESPACE: &str = "kube-system";
pub const NAME: &str = "kubeadm-config";
pub const KEY: &str = "ClusterConfiguration";

/// What a route reads of the ConfigMap.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct KubeadmConfig {
    pins_etcd: bool,
}

impl View for KubeadmConfig {}

impl KubeadmConfig {
    pub fn scope() -> Scope {
        Scope { fields: Some(format!("metadata.name={NAME}")), ..Scope::namespace(NAMESPACE) }
    }

    pub fn pins_etcd(found: &Table<Self>) -> bool {
        found.iter().any(|it| it.pins_etcd)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    data: BTreeMap<String, String>,
}

impl From<Wire> for KubeadmConfig {
    fn from(Wire { data }: Wire) -> Self {
        let configuration = data.get(KEY).and_then(|text| read(text)).unwrap_or_default();
        Self { pins_etcd: etcd_pin(&configuration).is_some() }
    }
}

/// Null if the cluster has no readable one.
pub async fn fetch(client: &Client) -> Result<Value, kube::Error> {
    let map = Api::<ConfigMap>::namespaced(client.clone(), NAMESPACE).get_opt(NAME).await?;
    Ok(map.and_then(|map| read(map.data?.get(KEY)?)).unwrap_or_default())
}

/// The image tag that the user has chosen for a local etcd.
pub fn etcd_pin(configuration: &Value) -> Option<&str> {
    configuration["etcd"]["local"]["imageTag"].as_str().filter(|tag| !tag.is_empty())
}

/// Takes `yes` and `no` for booleans, as the agent does on the hosts.
pub fn read(text: &str) -> Option<Value> {
    parse(text, false)
}

fn parse(text: &str, strict_booleans: bool) -> Option<Value> {
    let mut options = refit_cluster_api::yaml_limits();
    options.strict_booleans = strict_booleans;
    serde_saphyr::from_str_with_options(text, options).ok().filter(Value::is_object)
}

/// `None` if there is nothing to change: the tag is set, or etcd is external.
pub fn with_etcd_tag(configuration: &str, tag: &str) -> Result<Option<String>, String> {
    let unreadable = || format!("{NAMESPACE}/{NAME} has no readable {KEY}");
    // Text such as `no` must still be text when it is written back.
    let mut configuration = parse(configuration, true).ok_or_else(unreadable)?;
    let etcd = &configuration["etcd"];
    if etcd["external"].is_object() || etcd["local"]["imageTag"] == tag {
        return Ok(None);
    }
    json_patch::merge(&mut configuration, &json!({"etcd": {"local": {"imageTag": tag}}}));
    // JSON is YAML too, and leaves no doubt about which values are text.
    Ok(Some(format!("{configuration:#}\n")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_local_etcds_tag_changes() {
        let old = "clusterName: edge\netcd:\n  local: {dataDir: /data, imageTag: '3.5.1'}\nflag: 'true'\n";
        let new: Value = serde_json::from_str(&with_etcd_tag(old, "3.5.2").unwrap().unwrap()).unwrap();
        let etcd = json!({"local": {"dataDir": "/data", "imageTag": "3.5.2"}});
        assert_eq!(new, json!({"clusterName": "edge", "etcd": etcd, "flag": "true"}));
        assert_eq!(with_etcd_tag(old, "3.5.1"), Ok(None));
        assert_eq!(with_etcd_tag("etcd: {external: {endpoints: [a]}}", "3.5.2"), Ok(None));
        assert!(with_etcd_tag("", "3.5.2").is_err());
    }
}

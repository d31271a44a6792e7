//! The writes to a cluster that take more than one request.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod, ServiceAccount};
use kube::Api;
use kube::api::{Patch, PatchParams, PostParams};
use refit_api::names;
use refit_runtime::{Error, Existence, Index, Scope, Writer};
use serde_json::{Value, json};

use super::Cluster;

const KUBEADM_CONFIG: &str = "kubeadm-config";
const CLUSTER_CONFIGURATION: &str = "ClusterConfiguration";

impl Cluster {
    /// Makes the agents' namespace if the cluster lacks it. One that exists keeps its labels.
    pub(crate) async fn start_agent(&self, pod: &Pod, writer: &Writer) -> Result<(), Error> {
        let (client, namespace) = (self.nodes.client(), &self.agent_namespace);
        let Err(failure) = writer.create(&self.agents, namespace, pod).await else { return Ok(()) };
        if !matches!(Api::<Namespace>::all(client.clone()).get_metadata_opt(namespace).await, Ok(None)) {
            return Err(failure);
        }
        let labelled =
            json!({"metadata": {"name": namespace, "labels": {names::POD_SECURITY: "privileged"}}});
        // No pod is admitted before its service account exists, and Kubernetes takes a moment to make it.
        for (index, within, object) in [
            (Index::<Existence>::of::<Namespace>(client, Scope::default()), "", labelled),
            (
                Index::of::<ServiceAccount>(client, Scope::default()),
                namespace,
                json!({"metadata": {"name": "default"}}),
            ),
        ] {
            let request =
                index.requests(within).create(&PostParams::default(), object.to_string().into_bytes());
            match writer.send(&index, "create", request).await?.map_err(Error::from) {
                Ok(_) | Err(Error::Outdated(_)) => {}
                Err(cause) => {
                    return Err(Error::Failed(format!("cannot make the namespace {namespace}: {cause}")));
                }
            }
        }
        writer.create(&self.agents, namespace, pod).await
    }

    /// kubeadm takes etcd's version from the cluster's own configuration.
    pub(crate) async fn set_etcd_tag(&self, tag: &str, writer: &Writer) -> Result<(), Error> {
        let client = self.nodes.client();
        let map = Api::<ConfigMap>::namespaced(client.clone(), "kube-system").get(KUBEADM_CONFIG).await?;
        let text = map.data.as_ref().and_then(|data| data.get(CLUSTER_CONFIGURATION));
        let Some(text) = with_etcd_tag(text.map_or("", String::as_str), tag).map_err(Error::Failed)? else {
            return Ok(());
        };
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": map.metadata.resource_version},
            "data": {CLUSTER_CONFIGURATION: text},
        }));
        let index = Index::<Existence>::of::<ConfigMap>(client, Scope::default());
        let request = index.requests("kube-system").patch(KUBEADM_CONFIG, &PatchParams::default(), &patch);
        writer.send(&index, "patch", request).await?.map(drop).map_err(Error::from)
    }
}

/// `None` if there is nothing to change: the tag is set, or etcd is external.
fn with_etcd_tag(configuration: &str, tag: &str) -> Result<Option<String>, String> {
    let unreadable = || format!("kube-system/{KUBEADM_CONFIG} has no readable {CLUSTER_CONFIGURATION}");
    let mut options = refit_cluster_api::yaml_limits();
    options.strict_booleans = true;
    let parsed = serde_saphyr::from_str_with_options::<Value>(configuration, options);
    let mut configuration = parsed.ok().filter(Value::is_object).ok_or_else(unreadable)?;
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

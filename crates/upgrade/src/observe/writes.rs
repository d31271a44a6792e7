//! The writes to a cluster that take more than one request.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, ServiceAccount};
use kube::Api;
use kube::api::{Patch, PatchParams, PostParams};
use refit_runtime::{Error, Index, NameOnly, Scope, Writer};
use serde_json::json;

use super::kubeadm_config::{KEY, NAME, NAMESPACE, with_etcd_tag};
use super::namespace::{default_account, privileged};
use super::{Cluster, Write};

impl Cluster {
    /// Makes the agents' namespace if the cluster lacks it. One that exists keeps its labels.
    pub(crate) async fn start_agent(&self, pod: &Write, writer: &Writer) -> Result<(), Error> {
        let (client, namespace) = (self.nodes.client(), &self.agent_namespace);
        let create = || pod.apply(|kind| self.index_of(kind), writer);
        let Err(failure) = create().await else { return Ok(()) };
        if !matches!(Api::<Namespace>::all(client.clone()).get_metadata_opt(namespace).await, Ok(None)) {
            return Err(failure);
        }
        for (index, within, object) in [
            (Index::<NameOnly>::of::<Namespace>(client, Scope::default()), "", json!(privileged(namespace))),
            (Index::of::<ServiceAccount>(client, Scope::default()), namespace, json!(default_account())),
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
        create().await
    }

    /// The answer names no resource version, so the next reconcile waits for each pod to go instead.
    pub(crate) async fn delete_agents(
        &self,
        write: &Write,
        labels: &[(&str, Vec<String>)],
        writer: &Writer,
    ) -> Result<(), Error> {
        let is_named = |value: &Option<String>| {
            value.iter().any(|value| labels.iter().any(|(_, all)| all.contains(value)))
        };
        let pods = self.agents.snapshot().unwrap_or_default();
        let doomed =
            pods.iter().filter(|pod| !pod.terminating && is_named(&pod.update) && is_named(&pod.step));
        let doomed: Vec<_> = doomed.map(|pod| pod.id.clone()).collect();
        drop(pods);
        write.apply(|kind| self.index_of(kind), writer).await?;
        for pod in &doomed {
            writer.expect_change(&self.agents, pod);
        }
        Ok(())
    }

    /// kubeadm takes etcd's version from the cluster's own configuration.
    pub(crate) async fn set_etcd_tag(&self, tag: &str, writer: &Writer) -> Result<(), Error> {
        let client = self.nodes.client();
        let map = Api::<ConfigMap>::namespaced(client.clone(), NAMESPACE).get(NAME).await?;
        let text = map.data.as_ref().and_then(|data| data.get(KEY));
        let Some(text) = with_etcd_tag(text.map_or("", String::as_str), tag).map_err(Error::Failed)? else {
            return Ok(());
        };
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": map.metadata.resource_version},
            "data": {KEY: text},
        }));
        let index = Index::<NameOnly>::of::<ConfigMap>(client, Scope::default());
        let request = index.requests(NAMESPACE).patch(NAME, &PatchParams::default(), &patch);
        writer.send(&index, "patch", request).await?.map(drop).map_err(Error::from)
    }
}

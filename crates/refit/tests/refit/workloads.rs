//! Workloads as users have them, in one namespace of a [`Bed`].

use anyhow::{Result, ensure};
use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{ConfigMap, Node, PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::core::{ClusterResourceScope, NamespaceResourceScope};
use kube::{Api, Resource, ResourceExt};
use refit_sandbox::{ForeignKind, User, owned_by, wait_until};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, from_value, json};

use crate::bed::Bed;

pub const HOST: &str = "kubernetes.io/hostname";

/// An operator's own kind, which has no scale.
pub const THING: ForeignKind = ForeignKind {
    release: "",
    group: "example.test",
    version: "v1",
    kind: "Thing",
    plural: "things",
    namespaced: true,
};

pub trait Object:
    Resource<DynamicType = ()> + Clone + std::fmt::Debug + DeserializeOwned + Serialize
{
}
impl<K: Resource<DynamicType = ()> + Clone + std::fmt::Debug + DeserializeOwned + Serialize> Object for K {}

#[derive(Clone, Copy)]
pub struct Apps<'a> {
    pub bed: &'a Bed,
    pub namespace: &'a str,
}

pub fn merged(mut base: Value, more: &Value) -> Value {
    for (key, value) in more.as_object().into_iter().flatten() {
        base[key] = if value.is_object() { merged(base[key].take(), value) } else { value.clone() };
    }
    base
}

pub fn on_host(node: &str) -> Value {
    json!({"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]})
}

pub fn preferring(node: &str) -> Value {
    let terms = json!([{"weight": 100, "preference": on_host(node)}]);
    json!({"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}})
}

pub fn is_serving(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}

/// A pod of `app`, or its template.
pub fn pod_of(app: &str, spec: &Value) -> Value {
    let containers = json!([{"name": "app", "image": "registry.test/app:1"}]);
    json!({"metadata": {"labels": {"app": app}}, "spec": merged(json!({"containers": containers}), spec)})
}

impl<'a> Apps<'a> {
    pub fn of(bed: &'a Bed) -> Self {
        Self { bed, namespace: "default" }
    }

    pub fn api<K: Object<Scope = NamespaceResourceScope>>(self) -> Api<K> {
        Api::namespaced(self.bed.plane.client(), self.namespace)
    }

    pub fn all<K: Object<Scope = ClusterResourceScope>>(self) -> Api<K> {
        Api::all(self.bed.plane.client())
    }

    pub async fn create<K: Object<Scope = NamespaceResourceScope>>(self, object: Value) -> Result<K> {
        Ok(self.api().create(&PostParams::default(), &from_value(object)?).await?)
    }

    pub async fn create_unscoped<K: Object<Scope = ClusterResourceScope>>(self, object: Value) -> Result<K> {
        Ok(self.all().create(&PostParams::default(), &from_value(object)?).await?)
    }

    pub async fn delete<K: Object<Scope = NamespaceResourceScope>>(self, name: &str) -> Result<()> {
        Ok(self.api::<K>().delete(name, &DeleteParams::default()).await.map(drop)?)
    }

    /// Returns once its pods are Ready.
    pub async fn deploy(self, app: &str, replicas: usize, pod_spec: &Value) -> Result<()> {
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": app}}, "template": pod_of(app, pod_spec)});
        self.create::<Deployment>(json!({"metadata": {"name": app}, "spec": spec})).await?;
        self.until_serving(app, replicas).await
    }

    /// A `StatefulSet` with one member for each of `homes`, whose local volume is there.
    pub async fn database(self, app: &str, homes: &[&str]) -> Result<()> {
        let claim = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "", "resources": {"requests": {"storage": "1Gi"}}});
        for (number, home) in homes.iter().enumerate() {
            let affinity = json!({"required": {"nodeSelectorTerms": [on_host(home)]}});
            self.volume(
                &format!("data-{app}-{number}"),
                &json!({"local": {"path": "/disk"}, "nodeAffinity": affinity}),
            )
            .await?;
        }
        let spec = json!({"replicas": homes.len(), "selector": {"matchLabels": {"app": app}}, "podManagementPolicy": "Parallel",
                          "template": pod_of(app, &json!({})), "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}]});
        self.create::<StatefulSet>(json!({"metadata": {"name": app}, "spec": spec})).await.map(drop)
    }

    /// A claim and its volume, bound here since the sandbox runs no binder.
    pub async fn volume(self, claim: &str, source: &Value) -> Result<()> {
        let name = format!("{}-{claim}", self.namespace);
        let both = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": ""});
        let spec = merged(merged(both.clone(), source), &json!({"capacity": {"storage": "1Gi"}}));
        self.create_unscoped::<PersistentVolume>(json!({"metadata": {"name": name}, "spec": spec})).await?;
        let spec = merged(both, &json!({"volumeName": name, "resources": {"requests": {"storage": "1Gi"}}}));
        let metadata = json!({"name": claim, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
        self.create::<PersistentVolumeClaim>(json!({"metadata": metadata, "spec": spec})).await.map(drop)
    }

    /// For the pods of `app`. Returns once Kubernetes has counted them.
    pub async fn budget(self, name: &str, app: &str, more: &Value) -> Result<()> {
        let budget = json!({"metadata": {"name": name}, "spec": {"selector": {"matchLabels": {"app": app}}}});
        self.create::<PodDisruptionBudget>(merged(budget, more)).await?;
        wait_until(&format!("the budget {name} is counted"), async || {
            let status = json!(self.api::<PodDisruptionBudget>().get(name).await?.status);
            ensure!(status["observedGeneration"] == 1, "it says {status}");
            Ok(())
        })
        .await
    }

    /// The `ownerReferences` of what an operator makes.
    pub async fn operator(self) -> Result<Value> {
        let client = self.bed.plane.client();
        ForeignKind::install(&client, &[THING]).await?;
        self.thing("operator").await
    }

    pub async fn thing(self, name: &str) -> Result<Value> {
        let thing = THING
            .create(&self.bed.plane.client(), self.namespace, json!({"metadata": {"name": name}}))
            .await?;
        Ok(owned_by(&thing))
    }

    pub async fn owned_pod(self, name: &str, app: &str, owner: &Value, spec: &Value) -> Result<()> {
        let metadata = json!({"metadata": {"name": name, "ownerReferences": owner}});
        self.create::<Pod>(merged(pod_of(app, spec), &metadata)).await.map(drop)
    }

    /// The nodes of its Ready pods.
    pub async fn serving(self, app: &str) -> Result<Vec<String>> {
        let pods = self.api::<Pod>().list(&ListParams::default().labels(&format!("app={app}"))).await?;
        Ok(pods.into_iter().filter(is_serving).filter_map(|pod| pod.spec?.node_name).collect())
    }

    pub async fn until_serving(self, app: &str, count: usize) -> Result<()> {
        wait_until(&format!("{app} has {count} Ready pods"), async || {
            let serving = self.serving(app).await?;
            ensure!(serving.len() == count, "they are on {serving:?}");
            Ok(())
        })
        .await
    }

    pub async fn node(self, name: &str) -> Result<Value> {
        Ok(json!(self.all::<Node>().get(name).await?))
    }

    pub async fn patch_node(self, name: &str, patch: Value) -> Result<()> {
        let (nodes, params) = (self.all::<Node>(), PatchParams::default());
        let patched = if patch["status"].is_null() {
            nodes.patch(name, &params, &Patch::Merge(patch)).await
        } else {
            nodes.patch_status(name, &params, &Patch::Merge(patch)).await
        };
        Ok(patched.map(drop)?)
    }

    pub async fn cordoned(self) -> Result<Vec<String>> {
        let nodes = self.all::<Node>().list(&ListParams::default().fields("spec.unschedulable=true")).await?;
        Ok(nodes.iter().map(ResourceExt::name_any).collect())
    }

    /// Returns the one node that is.
    pub async fn until_one_is_cordoned(self) -> Result<String> {
        wait_until("one node is cordoned", async || {
            let mut cordoned = self.cordoned().await?;
            ensure!(cordoned.len() == 1, "these are: {cordoned:?}");
            Ok(cordoned.remove(0))
        })
        .await
    }

    /// The pods that Refit has evicted, in order.
    pub fn evicted(self) -> Result<Vec<String>> {
        let writes = self.bed.plane.request_log(User::Refit).writes()?.into_iter();
        Ok(writes.filter(|it| it.resource == "pods/eviction" && it.succeeded()).map(|it| it.name).collect())
    }

    /// Has admission refuse each new `resource` for which `condition` holds, until [`Self::allow`].
    pub async fn refuse(self, resource: &str, condition: &str, reason: &str) -> Result<()> {
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource, "configmaps"]});
        // A policy takes a moment to be heeded, which this ConfigMap shows.
        let expression =
            format!("request.resource.resource != 'configmaps' ? !({condition}) : request.name != 'probe'");
        let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": expression, "message": reason}]});
        self.create_unscoped::<ValidatingAdmissionPolicy>(
            json!({"metadata": {"name": "policy"}, "spec": spec}),
        )
        .await?;
        let spec = json!({"policyName": "policy", "validationActions": ["Deny"]});
        self.create_unscoped::<ValidatingAdmissionPolicyBinding>(
            json!({"metadata": {"name": "policy"}, "spec": spec}),
        )
        .await?;
        wait_until("the policy is heeded", async || {
            self.probe().await.is_err_and(|error| error.to_string().contains(reason))
        })
        .await
    }

    pub async fn allow(self) -> Result<()> {
        let bindings = self.all::<ValidatingAdmissionPolicyBinding>();
        bindings.delete("policy", &DeleteParams::default()).await?;
        wait_until("the policy is gone", async || self.probe().await).await
    }

    async fn probe(self) -> Result<()> {
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        let probe: ConfigMap = from_value(json!({"metadata": {"name": "probe"}}))?;
        Ok(self.api().create(&dry_run, &probe).await.map(drop)?)
    }
}

//! Prepares a cluster that has no operator: rights, namespace and CRDs.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ObjectMeta, PostParams};
use kube::runtime::wait::{await_condition, conditions};
use kube::{Api, ResourceExt};
use refit_api::names::POD_SECURITY;
use refit_api::{SCHEMA_REVISION, schema_revision_of};

use crate::connection::Connection;

const ESTABLISH_TIMEOUT: Duration = Duration::from_mins(1);

/// Verb, API group, resource, and whether Refit's own namespace is enough.
const RIGHTS: &[(&str, &str, &str, bool)] = &[
    ("watch", "", "nodes", false),
    ("patch", "", "nodes", false),
    ("watch", "", "pods", false),
    ("create", "", "pods/eviction", false),
    ("create", "", "pods", true),
    ("delete", "", "pods", true),
    ("watch", "policy", "poddisruptionbudgets", false),
    ("watch", "apps", "daemonsets", false),
    ("create", "coordination.k8s.io", "leases", true),
    ("update", "coordination.k8s.io", "leases", true),
    ("watch", "refit.dev", "clusterupgrades", false),
    ("patch", "refit.dev", "clusterupgrades/status", true),
    ("watch", "refit.dev", "nodeupdates", false),
    ("create", "refit.dev", "nodeupdates", true),
    ("patch", "refit.dev", "nodeupdates", true),
    ("patch", "refit.dev", "nodeupdates/status", true),
    ("delete", "refit.dev", "nodeupdates", true),
];

/// Finds a missing right now, rather than with a node half drained.
pub async fn check_rights(connection: &Connection) -> Result<()> {
    let reviews: Api<SelfSubjectAccessReview> = Api::all(connection.client.clone());
    let lacking = RIGHTS.iter().map(async |&(verb, group, path, own_namespace)| {
        let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
        let attributes = ResourceAttributes {
            verb: Some(verb.into()),
            group: Some(group.into()),
            resource: Some(resource.into()),
            subresource: Some(subresource.into()),
            namespace: own_namespace.then(|| connection.namespace.clone()),
            ..ResourceAttributes::default()
        };
        let spec =
            SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
        let review = reviews
            .create(&PostParams::default(), &SelfSubjectAccessReview { spec, ..Default::default() })
            .await?;
        Ok((!review.status.is_some_and(|status| status.allowed)).then(|| format!("{verb} {path}")))
    });
    let lacking = futures::future::try_join_all(lacking)
        .await
        .map_err(|e| connection.failure("check your rights", &e))?;
    let lacking: Vec<String> = lacking.into_iter().flatten().collect();
    if !lacking.is_empty() {
        bail!(
            "you may not {} in {}; use a --context with cluster-admin rights",
            lacking.join(", "),
            connection.cluster
        );
    }
    Ok(())
}

/// A namespace that exists already keeps the Pod Security level that its owner gave it.
pub async fn ensure_namespace(connection: &Connection) -> Result<()> {
    let (namespaces, name) = (Api::<Namespace>::all(connection.client.clone()), &connection.namespace);
    let failed = |error| connection.failure(&format!("create the namespace {name}"), &error);
    let Some(existing) = namespaces.get_opt(name).await.map_err(failed)? else {
        let labels = [(POD_SECURITY.to_owned(), "privileged".to_owned())].into();
        let metadata = ObjectMeta { name: Some(name.clone()), labels: Some(labels), ..ObjectMeta::default() };
        namespaces
            .create(&PostParams::default(), &Namespace { metadata, ..Namespace::default() })
            .await
            .map_err(failed)?;
        return Ok(());
    };
    if let Some(level) = existing.labels().get(POD_SECURITY).filter(|level| *level != "privileged") {
        bail!(
            "the namespace {name} allows only {level} pods, and the agent is privileged; run \
             `kubectl label --overwrite namespace {name} {POD_SECURITY}=privileged`"
        );
    }
    Ok(())
}

/// Never installs an older definition over a newer one.
pub async fn ensure_crds(connection: &Connection) -> Result<()> {
    let crds = Api::<CustomResourceDefinition>::all(connection.client.clone());
    for mut crd in refit_api::crds() {
        let name = crd.name_any();
        let failed = |error| connection.failure(&format!("install the CRD {name}"), &error);
        match crds.get_metadata_opt(&name).await.map_err(failed)? {
            Some(installed) if schema_revision_of(&installed) >= SCHEMA_REVISION => continue,
            Some(installed) => {
                crd.metadata.resource_version = installed.resource_version();
                crds.replace(&name, &PostParams::default(), &crd).await.map_err(failed)?
            }
            None => crds.create(&PostParams::default(), &crd).await.map_err(failed)?,
        };
        let established = await_condition(crds.clone(), &name, conditions::is_crd_established());
        let waited = tokio::time::timeout(ESTABLISH_TIMEOUT, established).await;
        waited
            .ok()
            .and_then(Result::ok)
            .with_context(|| format!("the CRD {name} was not accepted; see `kubectl describe crd {name}`"))?;
    }
    Ok(())
}

//! Prepares a cluster that has no operator: rights, namespace and CRDs.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::PostParams;
use kube::runtime::wait::{Condition, await_condition, conditions};
use kube::{Api, CustomResourceExt, ResourceExt};
use refit_api::names::POD_SECURITY;
use refit_api::{NodeUpdate, SCHEMA_REVISION, schema_revision_of};
use refit_upgrade::observe::namespace;

use crate::access;
use crate::args::Controllers;
use crate::connection::{Connection, unless_overtaken};
use crate::rbac::{self, Right};

const ESTABLISH_TIMEOUT: Duration = Duration::from_mins(1);

/// Finds a missing right now, rather than with a node half drained.
pub async fn check_rights(connection: &Connection) -> Result<()> {
    // A command writes Refit's kinds only in its own namespace.
    let at_home =
        |right: Right| Right { own_namespace: right.own_namespace || right.group == "refit.dev", ..right };
    // A plain upgrade gets by without these. One that needs the metrics says so before it changes a node.
    let optional = |right: &Right| {
        right.resources.iter().all(|path| {
            matches!(*path, "events" | "runrecords" | "jobs" | "cronjobs" | "/metrics")
                || path.ends_with("/finalizers")
        })
    };
    let mut rights = rbac::rights(Controllers::Upgrade);
    rights.retain(|right| !optional(right));
    let rights: Vec<_> = rights.into_iter().map(at_home).chain(rbac::COMMAND.iter().copied()).collect();
    let lacking = access::lacking(connection, None, &rights).await;
    let lacking = lacking.map_err(|error| connection.failure("check your rights", &error))?;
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
        let created = namespaces.create(&PostParams::default(), &namespace::privileged(name)).await;
        return unless_overtaken(created).map(drop).map_err(failed);
    };
    pod_security_refusal(&existing).map_or(Ok(()), |refusal| bail!(refusal))
}

pub fn pod_security_refusal(namespace: &Namespace) -> Option<String> {
    let (name, level) = (namespace.name_any(), namespace.labels().get(POD_SECURITY)?);
    (level != "privileged").then(|| {
        format!(
            "the namespace {name} allows only {level} pods, and the agent is privileged; run \
             `kubectl label --overwrite namespace {name} {POD_SECURITY}=privileged`"
        )
    })
}

/// An older definition would refuse a status with the node half done. One that cannot be read is let be.
pub async fn refuse_older_crds(connection: &Connection) -> Result<()> {
    let crds = Api::<CustomResourceDefinition>::all(connection.client.clone());
    let installed = crds.get_metadata(NodeUpdate::crd_name()).await;
    if installed.is_ok_and(|installed| schema_revision_of(&installed) < SCHEMA_REVISION) {
        bail!(
            "Refit's CRDs are an earlier release's; run `refit crds | kubectl apply --server-side --force-conflicts -f -`"
        );
    }
    Ok(())
}

/// For a command that is about to store a request, where no operator runs.
pub async fn prepare(connection: &Connection) -> Result<()> {
    ensure_namespace(connection).await?;
    let crds = Api::<CustomResourceDefinition>::all(connection.client.clone());
    for name in refit_api::crds().iter().map(ResourceExt::name_any) {
        let installed = crds.get_metadata_opt(&name).await;
        let installed =
            installed.map_err(|error| connection.failure(&format!("read the CRD {name}"), &error))?;
        // One that is being deleted takes no new objects.
        let Some(uid) =
            installed.filter(|it| it.metadata.deletion_timestamp.is_some()).and_then(|it| it.uid())
        else {
            continue;
        };
        let gone = await_condition(crds.clone(), &name, conditions::is_deleted(&uid));
        let waited = tokio::time::timeout(ESTABLISH_TIMEOUT, gone).await;
        waited.ok().and_then(Result::ok).with_context(|| {
            format!("the CRD {name} is being deleted, and waits for the objects that `kubectl get {name} -A` lists")
        })?;
    }
    ensure_crds(connection).await
}

/// Never installs an older definition over a newer one.
pub async fn ensure_crds(connection: &Connection) -> Result<()> {
    let crds = Api::<CustomResourceDefinition>::all(connection.client.clone());
    for crd in refit_api::crds() {
        let name = crd.name_any();
        let installed = install(&crds, crd).await;
        let installed =
            installed.map_err(|error| connection.failure(&format!("install the CRD {name}"), &error))?;
        if conditions::is_crd_established().matches_object(Some(&installed)) {
            continue;
        }
        let established = await_condition(crds.clone(), &name, conditions::is_crd_established());
        let waited = tokio::time::timeout(ESTABLISH_TIMEOUT, established).await;
        waited
            .ok()
            .and_then(Result::ok)
            .with_context(|| format!("the CRD {name} was not accepted; see `kubectl describe crd {name}`"))?;
    }
    Ok(())
}

async fn install(
    crds: &Api<CustomResourceDefinition>,
    mut crd: CustomResourceDefinition,
) -> kube::Result<CustomResourceDefinition> {
    let name = crd.name_any();
    loop {
        let installed = crds.get_opt(&name).await?;
        crd.metadata.resource_version = installed.as_ref().and_then(ResourceExt::resource_version);
        crd.metadata.finalizers = installed.as_ref().and_then(|it| it.metadata.finalizers.clone());
        let written = match installed {
            Some(installed) if schema_revision_of(&installed) >= SCHEMA_REVISION => return Ok(installed),
            Some(_) => crds.replace(&name, &PostParams::default(), &crd).await,
            None => crds.create(&PostParams::default(), &crd).await,
        };
        if let Some(written) = unless_overtaken(written)? {
            return Ok(written);
        }
    }
}

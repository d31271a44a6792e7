//! Reads the cluster for the checks. A read that fails spoils only the checks that rest on it.

use std::collections::BTreeMap;

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, Resource, ResourceExt};
use refit_api::schema_revision_of;
use refit_cluster_api::kinds;
use refit_protocol::Version;
use refit_runtime::{Cached, Full, Index, NameOnly, Scope, View, clock, describe, live_holder};
use refit_upgrade::delivery::Delivery;
use refit_upgrade::observe::Cluster;
use serde::de::DeserializeOwned;

use super::checks::{CAPZ_GATES, crd_names, secret_of};
use super::facts::{Definition, Facts, Object, Read};
use super::manager::Manager;
use super::probes;
use crate::args::{Controllers, Doctor};
use crate::connection::Connection;
use crate::leases::leaders;

const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";

pub async fn facts(
    connection: &Connection,
    server: &Version,
    flags: &Doctor,
    carried: Option<Delivery>,
) -> Facts {
    let (client, all) = (&connection.client, Scope::default);
    let deployments = whole::<Deployment>(connection, all()).await;
    let mut facts = Facts {
        namespace: connection.namespace.clone(),
        managers: Read(deployments.map(|all| all.iter().filter_map(Manager::of).collect())),
        namespaces: Read(list(Index::of::<Namespace>(client, all())).await),
        leaders: Read(leaders(connection, None).await.map_err(|error| error.to_string())),
        carried,
        server: Some(server.clone()),
        clock_lead: Some(jiff::Timestamp::now().duration_since(clock::now())),
        ..Facts::default()
    };
    settle(&mut facts, flags);
    facts.accounts = Read(probes::accounts(connection, &facts, &flags.controllers).await);
    facts.crds = Read(definitions(connection, &facts.controllers).await);
    if facts.runs(Controllers::Upgrade) {
        facts.agent_refusal = Read(probes::agent_refusal(connection, server, &facts).await);
        let nodes = Cluster::new(client, &connection.namespace).read_nodes().await;
        facts.nodes = Read(nodes.map_err(|error| describe(&error)));
        facts.renewals = Read(probes::renewals(connection).await);
    }
    if let Some(image) = facts.agent_image.as_ref().filter(|_| facts.upgrades_nodes()) {
        facts.image = Read(probes::image_traces(connection, image).await);
    }
    facts.clusters = Read(list(kinds::CLUSTER.index(client, all())).await);
    if facts.runs(Controllers::ClusterApi) {
        read_hooks(connection, &mut facts).await;
    }
    if facts.runs(Controllers::AsoPools) || facts.runs(Controllers::ScaleSetPools) {
        read_capz(connection, &mut facts).await;
    }
    if facts.runs(Controllers::Karpenter) {
        let named = Scope { fields: Some("metadata.name=karpenter-leader-election".into()), ..all() };
        let is_held = |lease| live_holder(lease, clock::now()).is_some();
        let leases = whole::<Lease>(connection, named).await;
        facts.karpenter_is_leading =
            Read(leases.as_ref().map(|it| it.iter().any(is_held)).map_err(Clone::clone));
        facts.azure = probes::azure(connection).await;
    }
    facts
}

/// What the command line leaves open, the installed operators decide.
fn settle(facts: &mut Facts, flags: &Doctor) {
    let mut controllers = flags.controllers.clone();
    if controllers.is_empty() {
        controllers.extend(facts.operators().flat_map(Manager::controllers));
    }
    controllers.extend(controllers.is_empty().then_some(Controllers::Upgrade));
    controllers.sort_by_key(|it| *it as usize);
    controllers.dedup();
    let setting = |flag, variable| {
        facts.operators().find_map(|operator| operator.setting(flag, variable)).map(str::to_owned)
    };
    let image = flags.agent_image.clone().or_else(|| setting("--agent-image", "REFIT_AGENT_IMAGE"));
    let mode = setting("--karpenter-mode", "REFIT_KARPENTER_MODE");
    let mode = mode.or_else(|| std::env::var("REFIT_KARPENTER_MODE").ok());
    (facts.controllers, facts.agent_image) = (controllers, image);
    facts.karpenter_owns_classes = mode.as_deref() == Some("own");
}

async fn read_hooks(connection: &Connection, facts: &mut Facts) {
    let (client, all) = (&connection.client, Scope::default);
    facts.machine_deployments = Read(list(kinds::MACHINE_DEPLOYMENT.index(client, all())).await);
    facts.control_planes = Read(list(kinds::KUBEADM_CONTROL_PLANE.index(client, all())).await);
    facts.extensions = Read(foreign(connection, "runtime.cluster.x-k8s.io", "ExtensionConfig").await);
    // The chart's Service publishes every address as ready.
    let is_ready = |slice: &&EndpointSlice| {
        slice
            .endpoints
            .iter()
            .any(|it| it.conditions.as_ref().is_none_or(|it| it.serving.or(it.ready) != Some(false)))
    };
    let service = |slice: &EndpointSlice| slice.labels().get("kubernetes.io/service-name").cloned();
    let slices = whole::<EndpointSlice>(connection, Scope::namespace(&connection.namespace)).await;
    facts.served = Read(slices.map(|all| all.iter().filter(is_ready).filter_map(service).collect()));
}

async fn read_capz(connection: &Connection, facts: &mut Facts) {
    let counts = async {
        let mut counts = BTreeMap::new();
        for kind in CAPZ_GATES.iter().flat_map(|gate| gate.replaced.iter().chain(gate.not_replaced)) {
            counts.insert(*kind, foreign::<NameOnly>(connection, INFRASTRUCTURE, kind).await?.len());
        }
        Ok(counts)
    };
    facts.capz_objects = Read(counts.await);
    let pools = foreign::<Object>(connection, INFRASTRUCTURE, "AzureMachinePool").await.unwrap_or_default();
    facts.flexible_pools = pools.iter().filter(|pool| pool.spec["orchestrationMode"] == "Flexible").count();
    let webhooks = async {
        let validating = whole::<ValidatingWebhookConfiguration>(connection, Scope::default()).await?;
        let mutating = whole::<MutatingWebhookConfiguration>(connection, Scope::default()).await?;
        let validating = validating.into_iter().filter_map(|it| it.webhooks).flatten().map(|it| it.name);
        Ok(validating
            .chain(mutating.into_iter().filter_map(|it| it.webhooks).flatten().map(|it| it.name))
            .collect())
    };
    facts.webhooks = Read(webhooks.await);

    facts.identities = Read(foreign(connection, INFRASTRUCTURE, "AzureClusterIdentity").await);
    let missing = async {
        let mut missing = Vec::new();
        for key in facts.identities.0.iter().flatten().filter_map(secret_of) {
            let secrets = Api::<Secret>::namespaced(connection.client.clone(), &key.namespace);
            let found = secrets.get_metadata_opt(&key.name).await.map_err(|error| describe(&error))?;
            missing.extend(found.is_none().then(|| key.to_string()));
        }
        Ok(missing)
    };
    facts.missing_secrets = Read(missing.await);
}

async fn definitions(
    connection: &Connection,
    controllers: &[Controllers],
) -> Result<BTreeMap<String, Definition>, String> {
    let (api, mut found) = (Api::<CustomResourceDefinition>::all(connection.client.clone()), BTreeMap::new());
    for name in crd_names(controllers) {
        let Some(crd) = api.get_opt(&name).await.map_err(|error| describe(&error))? else { continue };
        let mut conditions = crd.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let definition = Definition {
            served: crd.spec.versions.iter().filter(|it| it.served).map(|it| it.name.clone()).collect(),
            revision: schema_revision_of(&crd),
            established: conditions.any(|it| it.type_ == "Established" && it.status == "True"),
        };
        found.insert(name, definition);
    }
    Ok(found)
}

async fn foreign<T: View + Clone>(
    connection: &Connection,
    group: &str,
    kind: &str,
) -> Result<Vec<Cached<T>>, String> {
    let plural = format!("{}s", kind.to_lowercase().replace("identity", "identitie"));
    let versions = ["v1beta2", "v1beta1", "v1alpha1"];
    list(Index::discovering(&connection.client, group, kind, &plural, &versions, Scope::default())).await
}

pub async fn whole<K>(connection: &Connection, scope: Scope) -> Result<Vec<K>, String>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + PartialEq + Send + Sync + 'static,
{
    let objects = list::<Full<K>>(Index::of::<K>(&connection.client, scope)).await?;
    Ok(objects.into_iter().map(|object| object.view.0).collect())
}

pub async fn list<T: View + Clone>(index: Index<T>) -> Result<Vec<Cached<T>>, String> {
    let table = index.list_if_served().await.map_err(|error| describe(&error))?;
    Ok(table.iter().cloned().collect())
}

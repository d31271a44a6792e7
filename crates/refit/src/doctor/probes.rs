//! The questions that take more than a list. None of them changes anything.

use std::time::Duration;

use jiff::SignedDuration;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use kube::Api;
use kube::api::PostParams;
use refit_api::names::POD_SECURITY;
use refit_azure::model::VirtualMachine;
use refit_protocol::Version;
use refit_runtime::{Cached, Index, Scope, View, clock, describe};
use refit_upgrade::delivery::{Delivery, Host, clean};
use refit_upgrade::observe::namespace;
use serde::Deserialize;

use super::facts::{Account, AzureTrial, Facts, ImageTraces, Object};
use super::gather::{list, whole};
use crate::args::Controllers;
use crate::connection::Connection;
use crate::{access, families, rbac};

const AZURE_PATIENCE: Duration = Duration::from_secs(30);

/// An operator is asked for the rights of `asked` too, since it is about to run them.
pub async fn accounts(
    connection: &Connection,
    facts: &Facts,
    asked: &[Controllers],
) -> Result<Vec<Account>, String> {
    let operators =
        facts.operators().map(|it| (Some(it.service_account.clone()), [&it.controllers(), asked].concat()));
    let caller = (!facts.has_operator()).then(|| (None, facts.controllers.clone()));
    let mut accounts = Vec::new();
    for (service_account, controllers) in operators.chain(caller) {
        let mut rights: Vec<_> = controllers.iter().copied().flat_map(rbac::rights).collect();
        if service_account.is_none() && controllers.contains(&Controllers::Upgrade) {
            rights.extend(rbac::COMMAND);
        }
        let lacks = access::lacking(connection, service_account.as_deref(), &rights).await;
        accounts.push(Account { service_account, lacks: lacks.map_err(|error| describe(&error))? });
    }
    Ok(accounts)
}

/// A dry run meets all admission: a cluster's default Pod Security level and any policy engine too.
pub async fn agent_refusal(
    connection: &Connection,
    server: &Version,
    facts: &Facts,
) -> Result<Option<String>, String> {
    let host =
        Host { name: "refit-doctor".into(), role: refit_api::NodeRole::Worker, version: server.clone() };
    let delivery = facts.agent_image.clone().map(Delivery::Image).or_else(|| facts.carried.clone());
    let delivery = delivery.unwrap_or(Delivery::Image("refit".into()));
    let mut pod = delivery.pod(&clean::task("doctor", &host, &[], false));
    if let Delivery::Carried(carried) = &delivery {
        carried.mock(&mut pod);
    }
    let (client, dry_run) = (&connection.client, &PostParams { dry_run: true, field_manager: None });
    let try_in = async |namespace: &str| {
        refusal(Api::<Pod>::namespaced(client.clone(), namespace).create(dry_run, &pod).await)
    };
    let namespaces = facts.namespaces.get()?;
    if namespaces.iter().any(|it| it.name() == connection.namespace) {
        return try_in(&connection.namespace).await;
    }
    let own = namespace::privileged(&connection.namespace);
    if let Some(cause) = refusal(Api::<Namespace>::all(client.clone()).create(dry_run, &own).await)? {
        return Ok(Some(cause));
    }
    // No pod can be tried in a namespace that has yet to be made, so another stands in. Policies tend to exempt
    // Kubernetes' own. Pod Security, which Refit's label will satisfy, speaks before them and hides their verdict.
    let is_labelled = |it: &&Cached<Object>| {
        it.metadata.label(POD_SECURITY) == Some("privileged") && !it.name().starts_with("kube-")
    };
    for stand_in in ["default"].into_iter().chain(namespaces.iter().find(is_labelled).map(Cached::name)) {
        match try_in(stand_in).await? {
            Some(cause) if cause.contains("PodSecurity") => {}
            // Kubernetes has yet to make it, or nothing here does.
            Some(cause) if cause.contains("error looking up service account") => return Ok(None),
            verdict => return Ok(verdict.map(|cause| format!("{cause} (tried in the namespace {stand_in})"))),
        }
    }
    Ok(None)
}

fn refusal<T>(answer: kube::Result<T>) -> Result<Option<String>, String> {
    match answer {
        Ok(_) => Ok(None),
        Err(kube::Error::Api(status))
            if status.code != 429 && !status.message.contains("cannot create resource") =>
        {
            Ok(Some(status.message))
        }
        Err(error) => Err(describe(&error)),
    }
}

/// A kubelet dates its Lease by its own clock.
pub async fn renewals(connection: &Connection) -> Result<Vec<(String, SignedDuration)>, String> {
    let leases = whole::<Lease>(connection, Scope::namespace("kube-node-lease")).await?;
    let now = clock::now();
    Ok(leases
        .into_iter()
        .filter_map(|it| Some((it.metadata.name?, it.spec?.renew_time?.0.duration_since(now))))
        .collect())
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Stocked {
    status: Stock,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Stock {
    images: Vec<k8s_openapi::api::core::v1::ContainerImage>,
}

impl View for Stocked {}

pub async fn image_traces(connection: &Connection, image: &str) -> Result<ImageTraces, String> {
    let nodes = list::<Stocked>(Index::of::<Node>(&connection.client, Scope::default())).await?;
    // A runtime spells out the default registry, and names a pinned image by its digest alone.
    let ending = image.rfind('@').map_or_else(|| format!("/{image}"), |digest| image[digest..].to_owned());
    let has_it = |node: &Stocked| {
        let mut names = node.status.images.iter().flat_map(|it| it.names.iter().flatten());
        names.any(|name| name == image || name.ends_with(&ending))
    };
    let pods = whole::<Pod>(connection, Scope::namespace(&connection.namespace)).await?;
    let statuses = pods.into_iter().filter_map(|pod| pod.status);
    let containers =
        statuses.flat_map(|it| it.init_container_statuses.into_iter().chain(it.container_statuses)).flatten();
    let mut waits = containers.filter(|it| it.image == image).filter_map(|it| it.state?.waiting);
    let failed = waits.find(|it| it.reason.as_ref().is_some_and(|reason| reason.contains("Image")));
    Ok(ImageTraces {
        nodes_that_have_it: nodes.iter().filter(|node| has_it(node)).count(),
        pull_failure: failed.and_then(|it| it.message.or(it.reason)),
    })
}

/// Uses only a credential that the variables name.
pub async fn azure(connection: &Connection) -> AzureTrial {
    let (azure, settings) = match families::karpenter::connect(connection).await {
        Ok(both) => both,
        Err(error) => return AzureTrial::Unconfigured(format!("{error:#}")),
    };
    let group = settings.node_group();
    match tokio::time::timeout(AZURE_PATIENCE, azure.list::<VirtualMachine>(group)).await {
        Ok(Ok(_)) => AzureTrial::Read { group: group.name().to_owned() },
        Ok(Err(error)) => AzureTrial::Failed(error.to_string()),
        Err(_) => AzureTrial::Failed(format!("Azure did not answer within {AZURE_PATIENCE:?}")),
    }
}

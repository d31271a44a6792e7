//! The questions that take more than a list. None of them changes anything.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use kube::api::PostParams;
use refit_azure::model::VirtualMachine;
use refit_protocol::Version;
use refit_runtime::{Index, Scope, View, describe};
use refit_upgrade::delivery::{Delivery, Host, clean};
use serde::Deserialize;

use super::facts::{Account, AzureTrial, Facts, ImageTraces};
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
        if facts.karpenter_owns_classes && controllers.contains(&Controllers::Karpenter) {
            rights.extend(rbac::KARPENTER_OWN);
        }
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
    image: Option<&str>,
) -> Result<Option<String>, String> {
    let host =
        Host { name: "refit-doctor".into(), role: refit_api::NodeRole::Worker, version: server.clone() };
    let pod =
        Delivery { image: image.unwrap_or("refit").into() }.pod(&clean::task("doctor", &host, &[], false));
    let pods = Api::<Pod>::namespaced(connection.client.clone(), &connection.namespace);
    match pods.create(&PostParams { dry_run: true, field_manager: None }, &pod).await {
        Ok(_) => Ok(None),
        // The namespace has yet to be made.
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        Err(kube::Error::Api(status))
            if status.code != 429 && !status.message.contains("cannot create resource") =>
        {
            Ok(Some(status.message))
        }
        Err(error) => Err(describe(&error)),
    }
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
    let (azure, settings) = match families::karpenter::connect(connection) {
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

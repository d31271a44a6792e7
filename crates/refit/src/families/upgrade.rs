//! The upgrade triggers: their start, the hooks' server, and Cluster API's machines in `refit status`.

use std::sync::Arc;

use anyhow::{Context, Result};
use refit_api::names::PROBLEM;
use refit_api::{NodeUpdate, Trigger};
use refit_cluster_api::{Meta, kinds};
use refit_protocol::printable;
use refit_runtime::{Metrics, View};
use refit_upgrade::delivery::Delivery;
use refit_upgrade::triggers::cluster_api::extension::{self as hooks, Certificates};
use refit_upgrade::triggers::eks_anywhere::names::{CONTROL_PLANE_NEEDS_UPGRADE, WORKERS_NEED_UPGRADE};
use refit_upgrade::{Family, Settings};
use serde::Deserialize;
use serde_json::json;

use super::{Member, Section};
use crate::args::{Controllers, Hooks, Run};
use crate::connection::Connection;
use crate::leases::{Leader, LeaseScope, leaders};
use crate::listener::listen;
use crate::metrics::count_phases;
use crate::objects::list_in;
use crate::{install, show};

/// One member for all triggers; or two, if this cluster is under another Lease than the shard of Clusters.
pub async fn start(connection: &Connection, args: &Run) -> Result<Vec<Member>> {
    if !args.triggers().is_empty() {
        install::refuse_older_crds(connection).await?;
    }
    let shard = args.shard_of(Controllers::ClusterApi);
    let scope = |trigger| match trigger {
        Trigger::Upgrade => LeaseScope::new(Controllers::Upgrade, shard.clone()),
        Trigger::ClusterApi | Trigger::EksAnywhere => LeaseScope::new(Controllers::ClusterApi, shard.clone()),
    };
    let (mut members, mut counted) = (Vec::new(), Vec::new());
    for triggers in args.triggers().chunk_by(|a, b| scope(*a) == scope(*b)) {
        let family = Family::new(&connection.client, settings(connection, args, triggers.into())?);
        let notifier = args.queries.notifier(&connection.cluster, |failure| tracing::warn!("{failure}"))?;
        let family = Arc::new(family.with_prometheus(args.queries.prometheus()?).with_notifier(notifier));
        serve_hooks(&family, args, &connection.metrics).await?;
        let scope = scope(triggers[0]);
        counted.push((scope.lease(), Arc::clone(&family)));
        members.push(Member { scope, triggers: triggers.into(), family });
    }
    count_phases(counted, &connection.metrics);
    Ok(members)
}

fn settings(connection: &Connection, args: &Run, triggers: Vec<Trigger>) -> Result<Settings> {
    let image =
        args.agent_image.clone().context("upgrading nodes needs --agent-image; `make image` builds one")?;
    let (namespace, shard) = (connection.namespace.clone(), args.shard_of(Controllers::ClusterApi));
    Ok(Settings { namespace, delivery: Some(Delivery::Image(image)), triggers, shard })
}

async fn serve_hooks(family: &Family, args: &Run, metrics: &Metrics) -> Result<()> {
    let Hooks { webhook_bind_address, webhook_cert_dir, webhook_client_ca } = &args.hooks;
    match (family.extension(metrics.clone(), args.dry_run), webhook_cert_dir) {
        (Some(extension), Some(folder)) => {
            let certificates = Certificates::load(folder, webhook_client_ca.as_deref());
            let certificates = certificates.map_err(anyhow::Error::msg).context("cannot serve the hooks")?;
            if let Some(listener) = listen(*webhook_bind_address, "--webhook-bind-address").await? {
                tokio::spawn(hooks::serve(listener, certificates, extension));
            }
        }
        (Some(_), None) => tracing::info!("Cluster API's hooks are not served without --webhook-cert-dir"),
        (None, _) => {}
    }
    Ok(())
}

#[derive(PartialEq, Deserialize)]
struct Marked {
    metadata: Meta,
}

impl View for Marked {}

/// Cluster API's objects that ask for an upgrade or have a problem.
pub async fn marked_objects(connection: &Connection) -> Result<Option<Section>> {
    let (mut notes, mut objects) = (Vec::new(), Vec::new());
    for kind in [kinds::KUBEADM_CONTROL_PLANE, kinds::MACHINE_DEPLOYMENT, kinds::MACHINE] {
        let table = kind.index::<Marked>(&connection.client, connection.asked_scope()).list_if_served().await;
        let table = table.map_err(|error| connection.failure(&format!("list {}s", kind.name()), &error))?;
        for object in table.iter() {
            let (meta, key) = (&object.metadata, &object.id.key);
            let asks =
                |mark| meta.annotation(mark).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"));
            let (upgrading, problem) =
                (asks(WORKERS_NEED_UPGRADE) || asks(CONTROL_PLANE_NEEDS_UPGRADE), meta.annotation(PROBLEM));
            if upgrading || problem.is_some() {
                notes.push(printable(&format!(
                    "{} {key}: {}",
                    kind.name(),
                    problem.unwrap_or("upgrading in place")
                )));
                objects.push(json!({"kind": kind.name(), "namespace": key.namespace, "name": key.name, "upgrading": upgrading, "problem": problem}));
            }
        }
    }
    Ok((!notes.is_empty()).then(|| Section { key: "objects", data: json!(objects), text: notes.join("\n") }))
}

/// The upgrades of Cluster API's machines, in the namespace that `-n` names or else in all.
pub async fn status(connection: &Connection) -> Result<Option<Section>> {
    let marked = marked_objects(connection).await?;
    let mut updates = list_in::<NodeUpdate>(connection, connection.asked_scope()).await?;
    updates.retain(|update| update.cluster().is_some());
    if updates.is_empty() && marked.is_none() {
        return Ok(None);
    }
    let mut parts = Vec::from_iter((!updates.is_empty()).then(|| show::machine_upgrades(&updates)));
    let (objects, notes) = marked.map(|marked| (marked.data, marked.text)).unzip();
    parts.extend(notes);
    parts.extend(show::nodes_at_work(&updates));
    if leaders(connection, None).await.is_ok_and(|leaders| !leaders.iter().any(Leader::runs_machines)) {
        parts.push("No Refit holds a Lease for Cluster API's machines, so this may be out of date.".into());
    }
    let data = json!({"objects": objects.unwrap_or(json!([])), "nodeUpdates": updates});
    Ok(Some(Section { key: "clusterApi", data, text: parts.join("\n\n") }))
}

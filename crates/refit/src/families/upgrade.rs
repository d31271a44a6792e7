//! The upgrade triggers: their start, the hooks' server, and Cluster API's machines in `refit status`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Args;
use refit_api::names::PROBLEM;
use refit_api::{NodePhase, NodeUpdate};
use refit_cluster_api::{Meta, kinds};
use refit_protocol::printable;
use refit_runtime::{Metrics, Scope, View};
use refit_upgrade::eks_anywhere::names::{CONTROL_PLANE_NEEDS_UPGRADE, WORKERS_NEED_UPGRADE};
use refit_upgrade::hooks::{self, Certificates};
use refit_upgrade::{Family, Settings};
use serde::Deserialize;
use serde_json::json;

use super::Section;
use crate::args::{BindAddress, Run, bind_address};
use crate::commands::list_in;
use crate::connection::Connection;
use crate::{operator, show};

#[derive(Args)]
#[command(next_help_heading = "Cluster API's hooks")]
#[group(id = "hooks")]
#[expect(clippy::struct_field_names, reason = "the fields name the flags")]
pub struct Flags {
    /// Where to serve the hooks; 0 for nowhere
    #[arg(long, default_value = ":9443", value_name = "ADDRESS", value_parser = bind_address)]
    webhook_bind_address: BindAddress,
    /// The folder that holds tls.crt and tls.key. Without it, the hooks are not served
    #[arg(long, value_name = "FOLDER")]
    webhook_cert_dir: Option<PathBuf>,
    /// Answer only callers with a certificate from this CA
    #[arg(long, value_name = "FILE", requires = "webhook_cert_dir")]
    webhook_client_ca: Option<PathBuf>,
}

/// `None` if `--controllers` names no trigger.
pub async fn start(connection: &Connection, args: &Run, metrics: &Metrics) -> Result<Option<Arc<Family>>> {
    let triggers = args.triggers();
    if triggers.is_empty() {
        return Ok(None);
    }
    let image =
        args.agent_image.clone().context("upgrading nodes needs --agent-image; `make image` builds one")?;
    let settings = Settings { namespace: connection.namespace.clone(), agent_image: Some(image), triggers };
    let family = Arc::new(Family::new(&connection.client, settings));

    let Flags { webhook_bind_address, webhook_cert_dir, webhook_client_ca } = &args.hooks;
    match (family.extension(metrics.clone(), args.dry_run), webhook_cert_dir) {
        (Some(extension), Some(folder)) => {
            let certificates = Certificates::load(folder, webhook_client_ca.as_deref());
            let certificates = certificates.map_err(anyhow::Error::msg).context("cannot serve the hooks")?;
            if let Some(listener) = operator::listen(*webhook_bind_address, "--webhook-bind-address").await? {
                tokio::spawn(hooks::serve(listener, certificates, extension));
            }
        }
        (Some(_), None) => tracing::info!("Cluster API's hooks are not served without --webhook-cert-dir"),
        (None, _) => {}
    }
    Ok(Some(family))
}

#[derive(PartialEq, Deserialize)]
struct Marked {
    metadata: Meta,
}

impl View for Marked {}

/// The upgrades of Cluster API's machines, in the namespace that `-n` names or else in all.
pub async fn status(connection: &Connection) -> Result<Option<Section>> {
    let scope = Scope { namespace: connection.asked_namespace.clone(), ..Scope::default() };
    let (mut notes, mut objects) = (Vec::new(), Vec::new());
    for kind in [kinds::KUBEADM_CONTROL_PLANE, kinds::MACHINE_DEPLOYMENT, kinds::MACHINE] {
        let table = match kind.index::<Marked>(&connection.client, scope.clone()).list().await {
            Err(kube::Error::Api(status)) if status.code == 404 => continue,
            listed => {
                listed.map_err(|error| connection.failure(&format!("list {}s", kind.name()), &error))?
            }
        };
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
    let mut updates = list_in::<NodeUpdate>(connection, scope).await?;
    updates.retain(|update| update.cluster().is_some());
    if updates.is_empty() && notes.is_empty() {
        return Ok(None);
    }
    let mut parts = Vec::from_iter((!updates.is_empty()).then(|| summary(&updates)));
    parts.extend((!notes.is_empty()).then(|| notes.join("\n")));
    parts.extend(show::nodes_at_work(&updates));
    let data = json!({"objects": objects, "nodeUpdates": updates});
    Ok(Some(Section { key: "clusterApi", data, text: parts.join("\n\n") }))
}

/// One row for each cluster, trigger and version.
fn summary(updates: &[NodeUpdate]) -> String {
    let mut groups: BTreeMap<[String; 3], [usize; 3]> = BTreeMap::new();
    for update in updates {
        let namespace = update.metadata.namespace.as_deref().unwrap_or_default();
        let cluster = format!("{namespace}/{}", update.cluster().unwrap_or_default());
        let trigger = update.trigger().map_or("by hand", refit_api::Trigger::name);
        let column = match update.phase() {
            NodePhase::Succeeded => 0,
            phase if !phase.is_final() => 1,
            _ => 2,
        };
        groups.entry([cluster, trigger.into(), update.spec.version.to_string()]).or_default()[column] += 1;
    }
    let rows = groups.into_iter().map(|([cluster, trigger, version], counts)| {
        let [done, underway, stopped] = counts.map(|count| count.to_string());
        [cluster, trigger, version, done, underway, stopped]
    });
    show::table(["CLUSTER", "TRIGGER", "VERSION", "DONE", "UNDER WAY", "STOPPED"], rows)
}

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::error::ErrorKind;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube::api::ListParams;
use refit_api::{ClusterUpgrade, NodeUpdate, names};
use refit_runtime::{Scope, clock};
use refit_upgrade::observe::Cluster;
use serde_json::json;

use crate::args::{Global, Status};
use crate::connection::{Connection, Unreachable};
use crate::follow::follow_fleet;
use crate::leases::{leader, leaders};
use crate::leftovers::Leftovers;
use crate::objects::{list, list_in};
use crate::show::{Size, Timeline};
use crate::{families, show};

/// Together they keep an answer under 5 s.
const SILENCE: Duration = Duration::from_secs(4);
const PROBE_EVERY: Duration = Duration::from_millis(500);

pub async fn status(global: &Global, args: &Status) -> Result<ExitCode> {
    if args.watch && global.output.is_some() {
        let advice = "--watch has no --output; try `kubectl get nodeupdates --watch -o json`\n";
        bail!(clap::Error::raw(ErrorKind::ArgumentConflict, advice));
    }
    let connection = Connection::open(global).await?;
    let shown = tokio::select! {
        biased;
        cause = outage(&connection), if !args.watch => Err(cause),
        shown = Box::pin(report(global, args, &connection)) => Ok(shown),
    };
    let shown = match shown {
        Ok(Err(error)) => {
            error.downcast::<Unreachable>().map_or_else(|other| Ok(Err(other)), |it| Err(it.cause))
        }
        shown => shown,
    };
    shown.map_err(|cause| {
        anyhow!(
            "the API server of {} does not answer: {cause}.\n\
             That is expected for some seconds while a control plane is upgraded, and a host finishes or undoes its \
             step by itself. If it lasts, check that this is the right --context, and read \
             `journalctl -u kubelet -u 'refit-*'` on the control plane.",
            connection.cluster
        )
    })?
}

/// Completes once the API server is away. A large cluster's lists may take long, so a small one tells.
async fn outage(connection: &Connection) -> String {
    let probe = ListParams::default().limit(1);
    let leases = Api::<Lease>::namespaced(connection.client.clone(), &connection.namespace);
    loop {
        match tokio::time::timeout(SILENCE, leases.list_metadata(&probe)).await {
            Err(_) => return format!("nothing came within {} s", SILENCE.as_secs()),
            Ok(_) => tokio::time::sleep(PROBE_EVERY).await,
        }
    }
}

async fn report(global: &Global, args: &Status, connection: &Connection) -> Result<ExitCode> {
    let mut upgrades = list::<ClusterUpgrade>(connection).await?;
    upgrades.retain(|upgrade| args.names(upgrade));
    if let Some(name) = args.which.name.as_ref().filter(|_| upgrades.is_empty()) {
        bail!("the namespace {} has no ClusterUpgrade {name:?}", connection.namespace);
    }
    if args.watch {
        return Box::pin(follow_fleet(connection, args)).await;
    }

    let everywhere = args.timeline && args.which.name.is_none();
    let scope = if everywhere { connection.asked_scope() } else { Scope::namespace(&connection.namespace) };
    let mut updates = list_in::<NodeUpdate>(connection, scope).await?;
    let named = Vec::from_iter(&upgrades);
    updates.retain(|update| args.shows(update, &named, &connection.namespace));
    if args.timeline {
        let timelines = Timeline::all(&Vec::from_iter(&updates), Some(clock::now()));
        match global.output {
            Some(format) => show::data(format, &json!({"timelines": timelines}))?,
            None => show::line(show::timelines(&timelines, Size::of_output().scrolling()).join("\n")),
        }
    } else {
        updates.retain(|update| update.cluster().is_none());
        Box::pin(summary(global, args, connection, &upgrades, &updates)).await?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn summary(
    global: &Global,
    args: &Status,
    connection: &Connection,
    upgrades: &[ClusterUpgrade],
    updates: &[NodeUpdate],
) -> Result<()> {
    let leader = leader(connection, names::LEASE).await?;
    let sections =
        if args.which.name.is_none() { Box::pin(families::sections(connection)).await } else { Vec::new() };
    let warn = |error: anyhow::Error| show::warning(&format!("{error:#}"));
    let sections = sections.into_iter().filter_map(|section| section.map_err(warn).ok());
    let stranded = Leftovers::find(connection).await.map_err(warn).ok();
    let cluster = Cluster::new(&connection.client, &connection.namespace);
    let (nodes, server) = tokio::join!(cluster.read_nodes(), connection.server_version());
    let (nodes, server) = (nodes.map_err(|error| connection.failure("list nodes", &error)), server?);
    if let Some(format) = global.output {
        let stranded = stranded.map(|it| [it.cordoned, it.unready].concat());
        let leaders = leaders(connection, Some(&connection.namespace)).await.map_err(warn).ok();
        let mut all = json!({"leaseHolder": leader.map(|it| it.holder), "leaders": leaders, "clusterUpgrades": upgrades, "nodeUpdates": updates, "strandedCordons": stranded});
        if let Ok(nodes) = &nodes {
            all["controlPlane"] = json!(show::control_plane_versions(nodes, Some(&server)));
            all["kubelets"] = json!(show::kubelet_versions(nodes));
        }
        sections.for_each(|section| all[section.key] = section.data);
        return show::data(format, &all);
    }
    show::status(&connection.cluster, &server, &*nodes?, upgrades, updates, leader.as_ref());
    if let Some(stranded) = stranded {
        show::stranded(&stranded.cordoned);
        show::stranded_unready(&stranded.unready);
    }
    sections.for_each(|section| show::line(format_args!("\n{}", section.text)));
    Ok(())
}

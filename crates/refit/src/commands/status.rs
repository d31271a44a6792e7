use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::error::ErrorKind;
use k8s_openapi::api::core::v1;
use refit_api::{ClusterUpgrade, NodeUpdate, names};
use refit_runtime::{Index, Scope, clock};
use refit_upgrade::observe::Node;
use serde_json::json;

use crate::args::{Global, Status};
use crate::connection::Connection;
use crate::follow::follow_fleet;
use crate::leases::{leader, leaders};
use crate::leftovers::Leftovers;
use crate::objects::{list, list_in};
use crate::show::{Size, Timeline};
use crate::{families, show};

pub async fn status(global: &Global, args: &Status) -> Result<ExitCode> {
    if args.watch && global.output.is_some() {
        let advice = "--watch has no --output; try `kubectl get nodeupdates --watch -o json`\n";
        clap::Error::raw(ErrorKind::ArgumentConflict, advice).exit();
    }
    let connection = Connection::open(global).await?;
    let mut upgrades = list::<ClusterUpgrade>(&connection).await?;
    upgrades.retain(|upgrade| args.names(upgrade));
    if let Some(name) = args.which.name.as_ref().filter(|_| upgrades.is_empty()) {
        bail!("the namespace {} has no ClusterUpgrade {name:?}", connection.namespace);
    }
    if args.watch {
        return Box::pin(follow_fleet(&connection, args)).await;
    }

    let everywhere = args.timeline && args.which.name.is_none();
    let scope = if everywhere { connection.asked_scope() } else { Scope::namespace(&connection.namespace) };
    let mut updates = list_in::<NodeUpdate>(&connection, scope).await?;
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
        Box::pin(summary(global, args, &connection, &upgrades, &updates)).await?;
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
    if let Some(format) = global.output {
        let stranded = stranded.map(|it| [it.cordoned, it.unready].concat());
        let leaders = leaders(connection, Some(&connection.namespace)).await.map_err(warn).ok();
        let mut all = json!({"leaseHolder": leader.map(|it| it.holder), "leaders": leaders, "clusterUpgrades": upgrades, "nodeUpdates": updates, "strandedCordons": stranded});
        sections.for_each(|section| all[section.key] = section.data);
        return show::data(format, &all);
    }
    let nodes = Index::<Node>::of::<v1::Node>(&connection.client, Scope::default()).list().await;
    let nodes = nodes.map_err(|error| connection.failure("list nodes", &error))?;
    show::status(&connection.cluster, &nodes, upgrades, updates, leader.as_ref());
    if let Some(stranded) = stranded {
        show::stranded(&stranded.cordoned);
        show::stranded_unready(&stranded.unready);
    }
    sections.for_each(|section| show::line(format_args!("\n{}", section.text)));
    Ok(())
}

use std::process::ExitCode;

use anyhow::{Result, bail};
use kube::ResourceExt;
use kube::api::PostParams;
use refit_api::{ClusterUpgrade, ClusterUpgradeSpec, NodeUpdate, RolloutPhase, Trigger, names};
use refit_upgrade::observe::Cluster;
use refit_upgrade::plan::preview::Preview;
use refit_upgrade::words::count;

use super::{check_going_alone, is_unfinished, retry_token};
use crate::args::{Format, Global, Goal, Upgrade};
use crate::connection::Connection;
use crate::driver::Driver;
use crate::follow::Follower;
use crate::objects::{list, table_of};
use crate::{install, show};
use refit_runtime::{Scope, clock};

/// The command keeps to one ClusterUpgrade, so a corrected version or flag replaces the mistaken one.
const NAME: &str = "cluster";

pub async fn plan(global: &Global, goal: &Goal, check_hosts: bool) -> Result<ExitCode> {
    let connection = Connection::open(global).await?;
    let (mut preview, upgrades) = preview(&connection, goal, global.output).await?;
    if check_hosts {
        super::check_hosts::add_findings(&connection, goal, &mut preview).await?;
    }
    let remarks: Vec<_> = remark_on_hosts(&preview).into_iter().chain(remarks(&preview, &upgrades)).collect();
    match global.output {
        Some(format) => show::data(format, &preview)?,
        None => show::plan(&connection.cluster, &preview, &remarks, false),
    }
    Ok(ExitCode::from(u8::from(!preview.blockers.is_empty())))
}

pub async fn upgrade(global: &Global, args: &Upgrade) -> Result<ExitCode> {
    let connection = Connection::open(global).await?;
    let spec = args.goal.spec();
    let (preview, upgrades) = preview(&connection, &args.goal, None).await?;
    show::plan(&connection.cluster, &preview, &remarks(&preview, &upgrades), global.output.is_some());
    let earlier = upgrades.iter().find(|upgrade| upgrade.name_any() == NAME);
    if preview.nodes.is_empty() && !earlier.is_some_and(is_unfinished) {
        if let Some(format) = global.output {
            show::data(format, &earlier)?;
        }
        return Ok(ExitCode::from(u8::from(!preview.blockers.is_empty())));
    }

    // The controllers would stop too, but only after staging every node.
    if !preview.removed_apis.is_empty() {
        bail!("APIs that {} removes are in use, so nothing was changed", preview.version);
    }

    let driver =
        Driver::find(&connection, Trigger::Upgrade, args.goal.agent.agent_image.as_deref(), !args.no_wait)
            .await?;
    let driver = driver.with_queries(&args.goal.agent.queries, &spec.procedure, args.no_wait)?;
    let alone = driver.other.is_none();
    if alone && !args.no_wait {
        check_going_alone(&connection).await?;
    }
    if !args.yes && !show::confirm_upgrade(&preview.version, !preview.blockers.is_empty()).await? {
        bail!("not confirmed, so nothing was changed; --yes skips the question");
    }
    if alone {
        install::ensure_namespace(&connection).await?;
        install::ensure_crds(&connection).await?;
    }

    let stored = submit(&connection, spec)
        .await
        .map_err(|error| connection.failure("store the ClusterUpgrade", &error))?;
    if args.no_wait {
        return show::stored(global.output, &stored, "stored; `refit status` follows it");
    }
    let hoped_for = RolloutPhase::Succeeded;
    Follower { connection: &connection, driver: &driver, name: NAME, hoped_for, output: global.output }
        .run()
        .await
}

/// A program that asked for `output` gets a plan even if the upgrade is refused.
async fn preview(
    connection: &Connection,
    goal: &Goal,
    output: Option<Format>,
) -> Result<(Preview, Vec<ClusterUpgrade>)> {
    let spec = &goal.spec();
    let server = connection.server_version().await?;
    let cluster = Cluster::new(&connection.client, &connection.namespace);
    let state = cluster
        .read(server)
        .await
        .map_err(|error| connection.failure("read the nodes and their pods", &error))?;
    let upgrades = list::<ClusterUpgrade>(connection).await?;
    let stored = upgrades.iter().find(|upgrade| upgrade.name_any() == NAME && is_unfinished(upgrade));
    let updates = table_of::<NodeUpdate>(connection, Scope::default()).await?;
    let planned = refit_upgrade::preview(spec, &state, &updates, stored, clock::now());
    if let (Err(refusal), Some(format)) = (&planned, output) {
        show::data(format, &Preview::refused(spec, &state, refusal))?;
    }
    let mut preview = planned?;
    preview.look_up(&spec.procedure, goal.agent.agent_image.as_deref(), &cluster).await;
    Ok((preview, upgrades))
}

/// Only the nodes need reach the source, so only they can say whether it has the version.
fn remark_on_hosts(preview: &Preview) -> Option<String> {
    let (version, nodes) = (&preview.version, preview.nodes.len());
    match preview.hosts_passed {
        _ if nodes == 0 => None,
        None => Some(format!(
            "Not checked: the hosts, and whether the source has {version}. --check-hosts does both."
        )),
        Some(passed) if passed == nodes => {
            Some(format!("Every host passed its checks, and the source has {version}."))
        }
        Some(passed) => Some(format!("{passed} of {} passed the checks.", count(nodes, "host"))),
    }
}

/// How this upgrade relates to those that the cluster already has.
fn remarks(preview: &Preview, upgrades: &[ClusterUpgrade]) -> Vec<String> {
    let remark = |upgrade: &ClusterUpgrade| {
        let (name, version, phase) = (upgrade.name_any(), &upgrade.spec.version, upgrade.phase());
        match phase {
            RolloutPhase::Succeeded => None,
            RolloutPhase::Aborted | RolloutPhase::Refused | RolloutPhase::RolledBack if name != NAME => None,
            _ if name != NAME => {
                Some(format!("ClusterUpgrade {name}, to {version}, is {phase:?} and goes first."))
            }
            _ if *version != preview.version => {
                Some(format!("This replaces the upgrade to {version}, which is {phase:?}."))
            }
            _ => Some(format!(
                "An earlier run is {phase:?}. This one carries on from there, under the flags given now."
            )),
        }
    };
    upgrades.iter().filter_map(remark).collect()
}

/// Creates the ClusterUpgrade, or gives it this spec and sets it going again.
async fn submit(connection: &Connection, spec: ClusterUpgradeSpec) -> Result<ClusterUpgrade, kube::Error> {
    let upgrades = connection.upgrades();
    if upgrades.get_metadata_opt(NAME).await?.is_none() {
        return upgrades.create(&PostParams::default(), &ClusterUpgrade::new(NAME, spec)).await;
    }
    loop {
        let mut upgrade = upgrades.get(NAME).await?;
        upgrade.spec = spec.clone();
        for stop in [names::PAUSED, names::ABORTED].into_iter().chain(names::ROLLBACK_MARKS) {
            upgrade.annotations_mut().remove(stop);
        }
        upgrade.annotations_mut().insert(names::RETRY.into(), retry_token());
        match upgrades.replace(NAME, &PostParams::default(), &upgrade).await {
            Err(kube::Error::Api(status)) if status.is_conflict() => {}
            stored => return stored,
        }
    }
}

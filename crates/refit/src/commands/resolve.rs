//! Turns `--to latest` and the minor versions on the way into releases, by asking a node.

use anyhow::{Context, Result, anyhow, bail};
use kube::ResourceExt;
use refit_api::{ClusterUpgrade, NodeRole, Procedure, names};
use refit_protocol::{Channel, Version};
use refit_runtime::Table;
use refit_upgrade::delivery::{Delivery, Host};
use refit_upgrade::observe::{ClusterState, Node};
use refit_upgrade::words::newest_of;

use super::check_hosts::{NotAllowed, with_pods};
use crate::agent::MISSING;
use crate::args::{Agent, Goal, Target};
use crate::connection::Connection;
use crate::{show, signals};

/// The release that `--to` means. An `unfinished` run does not change its mind about the same word.
pub async fn target(
    connection: &Connection,
    goal: &Goal,
    state: &ClusterState,
    unfinished: Option<&ClusterUpgrade>,
) -> Result<Version> {
    let running = state.newest_control_plane();
    let to = goal.to.as_ref().context("give the version to reach with --to")?;
    let channel = match to {
        Target::Exact(version) => return Ok(version.clone()),
        Target::Newest(channel) => *channel,
        Target::Patch => Channel::of(running),
    };
    let unfinished = unfinished.filter(|_| !goal.reset);
    if let Some(run) =
        unfinished.filter(|it| it.annotations().get(names::RESOLVED_FROM) == Some(&to.to_string()))
    {
        return run
            .spec
            .exact_version()
            .cloned()
            .context("the unfinished run has lost its version; add --reset");
    }
    let delivery = goal.agent.delivery_beside_operator(connection).await?.with_context(|| {
        format!(
            "a node has to ask the source which release is the newest of {channel}, and {MISSING}. Or give all \
             three numbers, as in --to v1.34.3"
        )
    })?;
    let procedure = goal.procedure(unfinished.map(|it| &it.spec.procedure));
    let asked = ask(connection, &delivery, &state.nodes, &[channel], &procedure).await?;
    let newest = asked.map_err(|error| anyhow!("{error}; give --to all three numbers instead"))?.pop();
    let newest = newest.context("the node named no release")?;
    // A mirror may lag the one that the cluster was installed from.
    Ok(if channel.holds(running) && newest.is_older_than(running) { running.clone() } else { newest })
}

/// Empty if no node can be asked now. The run then asks when it begins.
pub async fn on_the_way(
    connection: &Connection,
    agent: &Agent,
    state: &ClusterState,
    minors: &[Channel],
    procedure: &Procedure,
) -> Result<Vec<Version>> {
    let Some(delivery) = agent.delivery_beside_operator(connection).await? else { return Ok(Vec::new()) };
    match ask(connection, &delivery, &state.nodes, minors, procedure).await {
        // A plan is still of use to someone who may only read.
        Err(error) if error.is::<NotAllowed>() => {
            show::warning(&error.to_string());
            Ok(Vec::new())
        }
        asked => asked?.map_err(|error| anyhow!("{error}; name the releases on the way with --via")),
    }
}

pub async fn ask(
    connection: &Connection,
    delivery: &Delivery,
    nodes: &Table<Node>,
    channels: &[Channel],
    procedure: &Procedure,
) -> Result<Result<Vec<Version>, impl std::fmt::Display + use<>>> {
    let able = nodes.iter().filter(|node| node.ready && node.unfit.is_none());
    let able = able.filter_map(|node| Some((node, node.version.clone().ok()?)));
    let Some((node, version)) = able
        .min_by_key(|(node, _)| (delivery.refusal(&node.architecture).is_some(), !node.is_control_plane()))
    else {
        bail!("no node is Ready to ask the source for its releases; see `kubectl get nodes`");
    };
    let role = if node.is_control_plane() { NodeRole::ControlPlane } else { NodeRole::Worker };
    let host = Host { name: node.name().into(), role, version };
    show::aside(format_args!("Asking {} for {}…", host.name, newest_of(channels)));
    let interrupted = signals::interrupted()?;
    with_pods(connection, delivery, async |hosts| {
        hosts.resolve(&host, channels, procedure, interrupted).await
    })
    .await
}

//! Turns `--to latest` and the minor versions on the way into releases, by asking a node.

use anyhow::{Context, Result, anyhow, bail};
use kube::ResourceExt;
use refit_api::{ClusterUpgrade, NodeRole, Procedure, names};
use refit_protocol::{Channel, Version};
use refit_upgrade::delivery::Host;
use refit_upgrade::observe::ClusterState;
use refit_upgrade::words::newest_of;

use super::check_hosts::with_pods;
use crate::args::{Goal, Target};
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
    let channel = match &goal.to {
        Target::Exact(version) => return Ok(version.clone()),
        Target::Newest(channel) => *channel,
        Target::Patch => Channel::of(running),
    };
    let unfinished = unfinished.filter(|_| !goal.reset);
    if let Some(run) =
        unfinished.filter(|it| it.annotations().get(names::RESOLVED_FROM) == Some(&goal.to.to_string()))
    {
        return Ok(run.spec.version.clone());
    }
    let image = goal.agent.agent_image.as_deref().with_context(|| {
        format!(
            "a node has to ask the source which release is the newest of {channel}; add --agent-image, or give all \
             three numbers, as in --to v1.34.3"
        )
    })?;
    let procedure = goal.procedure(unfinished.map(|it| &it.spec.procedure));
    let asked = ask(connection, image, state, &[channel], &procedure).await?;
    let newest = asked.map_err(|error| anyhow!("{error}; give --to all three numbers instead"))?.pop();
    let newest = newest.context("the node named no release")?;
    // A mirror may lag the one that the cluster was installed from.
    Ok(if channel.holds(running) && newest.is_older_than(running) { running.clone() } else { newest })
}

pub async fn on_the_way(
    connection: &Connection,
    image: &str,
    state: &ClusterState,
    minors: &[Channel],
    procedure: &Procedure,
) -> Result<Vec<Version>> {
    let asked = ask(connection, image, state, minors, procedure).await?;
    asked.map_err(|error| anyhow!("{error}; name the releases on the way with --via"))
}

async fn ask(
    connection: &Connection,
    image: &str,
    state: &ClusterState,
    channels: &[Channel],
    procedure: &Procedure,
) -> Result<Result<Vec<Version>, impl std::fmt::Display + use<>>> {
    let able = state.nodes.iter().filter(|node| node.ready && node.unfit.is_none());
    let able = able.filter_map(|node| Some((node, node.version.clone().ok()?)));
    let Some((node, version)) = able.min_by_key(|(node, _)| !node.is_control_plane()) else {
        bail!("no node is Ready to ask the source for its releases; see `kubectl get nodes`");
    };
    let role = if node.is_control_plane() { NodeRole::ControlPlane } else { NodeRole::Worker };
    let host = Host { name: node.name().into(), role, version };
    show::aside(format_args!("Asking {} for {}…", host.name, newest_of(channels)));
    let interrupted = signals::interrupted()?;
    with_pods(connection, image, async |hosts| hosts.resolve(&host, channels, procedure, interrupted).await)
        .await
}

//! `pause`, `resume` and `abort`. They write only annotations, so a manifest in Git cannot undo them.

use std::process::ExitCode;

use anyhow::{Result, bail};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use refit_api::{ClusterUpgrade, NodePhase, NodeUpdate, RolloutPhase, Trigger, names};
use refit_upgrade::words;
use serde_json::{Value, json};

use super::{is_unfinished, list, retry_token};
use crate::args::{Control, Global, Which};
use crate::connection::Connection;
use crate::driver::Driver;
use crate::follow::Follower;
use crate::show;

pub async fn pause(global: &Global, which: &Which) -> Result<ExitCode> {
    let connection = Connection::open(global).await?;
    let name = choose(&connection, which).await?;
    let stored = annotate(&connection, &name, json!({names::PAUSED: "true"})).await?;
    show::stored(
        global.output,
        &stored,
        "paused: started nodes finish, and no other starts until `refit resume`",
    )
}

pub async fn resume(global: &Global, args: &Control) -> Result<ExitCode> {
    let annotations = json!({names::PAUSED: null, names::ABORTED: null, names::RETRY: retry_token()});
    steer(global, args, annotations, RolloutPhase::Succeeded).await
}

pub async fn abort(global: &Global, args: &Control) -> Result<ExitCode> {
    steer(global, args, json!({names::ABORTED: "true"}), RolloutPhase::Aborted).await
}

async fn steer(
    global: &Global,
    args: &Control,
    annotations: Value,
    hoped_for: RolloutPhase,
) -> Result<ExitCode> {
    let connection = Connection::open(global).await?;
    let name = choose(&connection, &args.which).await?;
    // A control plane that kubeadm has begun on cannot be left half way, even by an abort.
    let half_done = |it: &NodeUpdate| {
        it.is_committed() && matches!(it.phase(), NodePhase::ControlPlane | NodePhase::Draining)
    };
    let finishes = hoped_for != RolloutPhase::Aborted || list(&connection).await?.iter().any(half_done);
    let needs_agent = finishes && !args.no_wait;
    let driver =
        Driver::find(&connection, Trigger::Upgrade, args.agent.agent_image.as_deref(), needs_agent).await?;
    let stored = annotate(&connection, &name, annotations).await?;
    if args.no_wait {
        return show::stored(global.output, &stored, "updated; `refit status` follows it");
    }
    Follower { connection: &connection, driver: &driver, name: &name, hoped_for, output: global.output }
        .run()
        .await
}

async fn annotate(connection: &Connection, name: &str, annotations: Value) -> Result<ClusterUpgrade> {
    let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
    let patched = connection.upgrades().patch(name, &PatchParams::default(), &patch).await;
    patched.map_err(|error| connection.failure(&format!("change the ClusterUpgrade {name}"), &error))
}

/// The named upgrade, or else the only one that can be meant.
async fn choose(connection: &Connection, which: &Which) -> Result<String> {
    let mut upgrades = list::<ClusterUpgrade>(connection).await?;
    let namespace = &connection.namespace;
    if let Some(name) = &which.name {
        if !upgrades.iter().any(|upgrade| upgrade.name_any() == *name) {
            bail!("the namespace {namespace} has no ClusterUpgrade {name:?}; `refit status` lists them");
        }
        return Ok(name.clone());
    }
    if upgrades.len() > 1 {
        upgrades.retain(is_unfinished);
    }
    match &upgrades.iter().map(ResourceExt::name_any).collect::<Vec<_>>()[..] {
        [] => bail!(
            "no upgrade is under way in the namespace {namespace}; `refit upgrade --to VERSION` starts one"
        ),
        [only] => Ok(only.clone()),
        several => bail!("say which upgrade you mean: {}", words::some_of(several)),
    }
}

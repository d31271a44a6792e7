//! Brings every NodeUpdate to an end, with the controllers running in this process.

use std::time::Duration;

use anyhow::{Result, bail};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use refit_api::{ClusterUpgrade, NodeUpdate, Procedure, Trigger, names};
use refit_runtime::Scope;
use refit_upgrade::words::first_of;
use serde_json::json;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::say;
use crate::args::Agent;
use crate::connection::Connection;
use crate::driver::Driver;
use crate::fate::Fate;
use crate::install;
use crate::objects::{certain_table, list_in};

const POLL: Duration = Duration::from_millis(500);

pub async fn run(connection: &Connection, agent: &Agent) -> Result<()> {
    let abort = Patch::Merge(json!({"metadata": {"annotations": {names::ABORTED: "true"}}}));
    for upgrade in list_in::<ClusterUpgrade>(connection, Scope::namespace(&connection.namespace)).await? {
        let aborted = connection.upgrades().patch(&upgrade.name_any(), &PatchParams::default(), &abort).await;
        aborted.map_err(|error| connection.failure("abort a ClusterUpgrade", &error))?;
    }

    // With no hooks served, `cluster-api` reaches workload clusters and asks for nothing new.
    for trigger in [Trigger::Upgrade, Trigger::ClusterApi] {
        if call_off(connection, trigger).await?.is_empty() {
            continue;
        }
        install::ensure_crds(connection).await?;
        let driver = Driver::find(connection, trigger, agent, false).await?;
        let operator =
            driver.with_queries(&agent.queries, &Procedure::default(), false)?.operator(connection);
        let done = CancellationToken::new();
        tokio::join!(operator.run(done.clone()), async {
            until_ended(connection, trigger).await;
            done.cancel();
        });
    }
    refuse_broken_hosts(&node_updates(connection).await?)
}

/// It outlasts errors, since the API server restarts with its control plane.
async fn until_ended(connection: &Connection, trigger: Trigger) {
    let mut said = String::new();
    loop {
        let waiting = match call_off(connection, trigger).await {
            Ok(awaited) if awaited.is_empty() => return,
            Ok(awaited) => format!("Waiting for {}", first_of(&awaited)),
            Err(error) => format!("Waiting: {error:#}"),
        };
        if waiting != said {
            say(&waiting);
            said = waiting;
        }
        sleep(POLL).await;
    }
}

/// Deletes what may go now, in every cluster. Says what `trigger`'s controllers have yet to end.
async fn call_off(connection: &Connection, trigger: Trigger) -> Result<Vec<String>> {
    let mut awaited = Vec::new();
    for update in node_updates(connection).await? {
        match Fate::of(&update) {
            Fate::Keep => continue,
            Fate::Delete => connection.delete_as_seen(&update).await?,
            Fate::Await => {}
        }
        if update.cluster().is_none() == (trigger == Trigger::Upgrade) {
            let line = format!("{} ({:?}): {}", update.spec.node_name, update.phase(), update.message());
            awaited.push((!update.is_past_cancellation(), line));
        }
    }
    awaited.sort();
    Ok(awaited.into_iter().map(|(_, line)| line).collect())
}

/// All of them or an error: one that cannot be read may be changing a host.
pub async fn node_updates(connection: &Connection) -> Result<Vec<NodeUpdate>> {
    let table = certain_table::<NodeUpdate>(connection, Scope::default()).await?;
    if let Some((key, reason)) = table.unreadable().first_key_value() {
        bail!(
            "NodeUpdate {key} cannot be read ({reason}); uninstall with the release of Refit that wrote it"
        );
    }
    Ok(table.iter().map(|cached| cached.view.0.clone()).collect())
}

pub fn refuse_broken_hosts(updates: &[NodeUpdate]) -> Result<()> {
    let Some(update) = updates.iter().find(|update| Fate::of(update) == Fate::Keep) else { return Ok(()) };
    bail!(
        "{} may be broken, and uninstalling would leave it in service and remove its backup: {}\n\
         Once it is repaired or replaced, run this again after:\n\n  \
         kubectl delete nodeupdate {} --namespace {} --wait=false",
        update.spec.node_name,
        update.message(),
        update.name_any(),
        update.namespace().unwrap_or_default(),
    )
}

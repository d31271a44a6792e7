//! Follows a ClusterUpgrade to its end, running the controllers if nothing else does.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1;
use refit_api::{ClusterUpgrade, NodeUpdate, RolloutPhase};
use refit_runtime::{Index, Key, Metrics, Scope, Unknown, Whole};
use refit_upgrade::cluster::Node;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::args::Format;
use crate::connection::Connection;
use crate::driver::{Driver, lease_holder};
use crate::show::{self, Progress};
use crate::signals;

const REDRAW: Duration = Duration::from_secs(1);
const LEASE_CHECK: Duration = Duration::from_secs(20);
const LAST_LOOK: Duration = Duration::from_secs(3);

pub struct Follower<'a> {
    pub connection: &'a Connection,
    pub driver: &'a Driver,
    pub name: &'a str,
    /// Besides `Succeeded`, which is always welcome.
    pub hoped_for: RolloutPhase,
    pub output: Option<Format>,
}

impl Follower<'_> {
    pub async fn run(&self) -> Result<ExitCode> {
        let interrupted = signals::interrupted()?;
        let shutdown = CancellationToken::new();
        let operator = self
            .driver
            .operator(self.connection)
            .map(|operator| tokio::spawn(operator.run(shutdown.clone())));
        let progress = Progress::new(self.output.is_some());
        if let Driver::Other(holder) = self.driver {
            progress.say(&format!("{holder} runs the upgrade; this command only follows it"));
        }

        let end = tokio::select! {
            end = Box::pin(self.watch(&progress)) => Some(end),
            () = interrupted => None,
            never = self.notice_absent_leader(&progress) => match never {},
        };
        progress.finish();
        shutdown.cancel();
        if let Some(operator) = operator {
            operator.await?;
        }

        let Some(end) = end else {
            show::interruption(self.driver, self.cordoned().await.as_deref(), &progress.underway());
            return Ok(ExitCode::FAILURE);
        };
        let (upgrade, updates) = end?;
        match self.output {
            Some(format) => show::data(format, &upgrade)?,
            None => {
                show::outcome(&upgrade, &updates, self.driver, &self.cordoned().await.unwrap_or_default())
            }
        }
        Ok(ExitCode::from(u8::from(![RolloutPhase::Succeeded, self.hoped_for].contains(&upgrade.phase()))))
    }

    async fn watch(&self, progress: &Progress) -> Result<(ClusterUpgrade, Vec<NodeUpdate>)> {
        let Connection { client, namespace, .. } = self.connection;
        let upgrades =
            Index::<Whole<ClusterUpgrade>>::of::<ClusterUpgrade>(client, Scope::namespace(namespace));
        let updates = Index::<Whole<NodeUpdate>>::of::<NodeUpdate>(client, Scope::namespace(namespace));
        let changed = Arc::new(Notify::new());
        let (on_upgrade, on_update) = (Arc::clone(&changed), Arc::clone(&changed));
        upgrades.on_change(move |_| on_upgrade.notify_one());
        updates.on_change(move |_| on_update.notify_one());

        let report = async {
            loop {
                match upgrades.snapshot().and_then(|upgrades| Ok((upgrades, updates.snapshot()?))) {
                    Ok((upgrades, updates)) => {
                        let Some(upgrade) = upgrades.get(&Key::new(namespace, self.name)) else {
                            bail!("the ClusterUpgrade {} was deleted", self.name);
                        };
                        let own = updates.iter().map(|update| &update.view.0);
                        let own: Vec<_> = own.filter(|update| upgrade.owns(update)).collect();
                        progress.show(upgrade, &own);
                        if has_ended(upgrade, &own) {
                            return Ok((upgrade.view.0.clone(), own.into_iter().cloned().collect()));
                        }
                    }
                    Err(Unknown::NotYet) => {}
                    Err(reason) => progress.show_outage(&reason.to_string()),
                }
                let _ = tokio::time::timeout(REDRAW, changed.notified()).await;
            }
        };
        tokio::select! {
            end = report => end,
            never = upgrades.clone().watch(Metrics::default()) => match never {},
            never = updates.clone().watch(Metrics::default()) => match never {},
        }
    }

    async fn notice_absent_leader(&self, progress: &Progress) -> std::convert::Infallible {
        if matches!(self.driver, Driver::ThisCommand { .. }) {
            return std::future::pending().await;
        }
        let mut absent = false;
        loop {
            tokio::time::sleep(LEASE_CHECK).await;
            let Ok(holder) = lease_holder(self.connection).await else { continue };
            if holder.is_none() && !absent {
                progress.say(
                    "no Refit is running now; wait for the operator, or run this again with --agent-image",
                );
            }
            absent = holder.is_none();
        }
    }

    /// The nodes that Refit has cordoned, if the API server answers.
    async fn cordoned(&self) -> Option<Vec<String>> {
        let nodes = Index::<Node>::of::<v1::Node>(&self.connection.client, Scope::default());
        let nodes = tokio::time::timeout(LAST_LOOK, nodes.list()).await.ok()?.ok()?;
        let cordoned = nodes.iter().filter(|node| node.cordoned && node.cordoned_by.is_some());
        Some(cordoned.map(|node| node.name().to_owned()).collect())
    }
}

/// Whether the status answers the latest request, and nothing more will happen unless someone acts.
fn has_ended(upgrade: &ClusterUpgrade, updates: &[&NodeUpdate]) -> bool {
    let Some(status) = &upgrade.status else { return false };
    let current =
        status.observed_generation == upgrade.metadata.generation && upgrade.pending_retry().is_none();
    let releasing = updates.iter().any(|update| update.phase().is_final() && !update.is_settled());
    let at_rest = match status.phase {
        RolloutPhase::Succeeded => true,
        RolloutPhase::Aborted => upgrade.is_aborted(),
        RolloutPhase::Halted | RolloutPhase::Blocked | RolloutPhase::Refused => !upgrade.is_aborted(),
        RolloutPhase::Waiting | RolloutPhase::Upgrading | RolloutPhase::Paused | RolloutPhase::Aborting => {
            false
        }
    };
    current && at_rest && status.in_progress.is_empty() && !releasing
}

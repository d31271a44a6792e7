//! Follows a ClusterUpgrade.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1;
use refit_api::{ClusterUpgrade, NodePhase, NodeUpdate, RolloutPhase};
use refit_runtime::{Full, Index, Key, Scope, Table};
use refit_upgrade::observe::Node;

use super::supervise;
use super::watch::watch;
use crate::args::Format;
use crate::connection::Connection;
use crate::driver::Driver;
use crate::show::{self, Overview, Progress};

const LAST_LOOK: Duration = Duration::from_secs(3);

pub struct Follower<'a> {
    pub connection: &'a Connection,
    pub driver: &'a Driver,
    pub name: &'a str,
    /// Besides `Succeeded` and the pause after a canary, which are always welcome.
    pub hoped_for: RolloutPhase,
    pub output: Option<Format>,
}

impl Follower<'_> {
    pub async fn run(&self) -> Result<ExitCode> {
        let progress = Progress::new(self.output.is_some());
        let end = supervise(self.connection, self.driver, &progress, self.watch(&progress)).await?;
        let Some((upgrade, updates)) = end else {
            show::interruption(
                &self.driver.handover(),
                self.cordoned().await.as_deref(),
                &progress.underway(),
            );
            return Ok(ExitCode::FAILURE);
        };
        match self.output {
            Some(format) => show::data(format, &upgrade)?,
            None => show::outcome(
                &upgrade,
                &updates,
                &self.driver.handover(),
                &self.cordoned().await.unwrap_or_default(),
            ),
        }
        Ok(ExitCode::from(u8::from(
            ![RolloutPhase::Succeeded, RolloutPhase::Paused, self.hoped_for].contains(&upgrade.phase()),
        )))
    }

    async fn watch(&self, progress: &Progress) -> Result<(ClusterUpgrade, Vec<NodeUpdate>)> {
        let Connection { client, namespace, .. } = self.connection;
        let look = |upgrades: &Table<Full<ClusterUpgrade>>, mut own: Vec<&NodeUpdate>| {
            let Some(upgrade) = upgrades.get(&Key::new(namespace, self.name)) else {
                bail!("the ClusterUpgrade {} was deleted", self.name);
            };
            own.retain(|update| upgrade.owns(update));
            progress.show(&overview(upgrade), &own);
            Ok(has_ended(upgrade, &own).then(|| (upgrade.view.0.clone(), own.into_iter().cloned().collect())))
        };
        let upgrades = Index::of::<ClusterUpgrade>(client, Scope::namespace(namespace));
        watch(upgrades, Scope::namespace(namespace), look, |why, lasted| progress.show_outage(why, lasted))
            .await
    }

    /// The nodes that Refit has cordoned, if the API server answers.
    async fn cordoned(&self) -> Option<Vec<String>> {
        let nodes = Index::<Node>::of::<v1::Node>(&self.connection.client, Scope::default());
        let nodes = tokio::time::timeout(LAST_LOOK, nodes.list()).await.ok()?.ok()?;
        let cordoned = nodes.iter().filter(|node| node.cordoned && node.cordoned_by.is_some());
        Some(cordoned.map(|node| node.name().to_owned()).collect())
    }
}

fn overview(upgrade: &ClusterUpgrade) -> Overview {
    let status = upgrade.status.clone().unwrap_or_default();
    Overview {
        phase: status.phase,
        message: status.message().to_owned(),
        upgraded: status.upgraded as usize,
        nodes: status.nodes as usize,
        underway: status.in_progress,
        retrying: upgrade.pending_retry().is_some(),
    }
}

/// Whether the status answers the latest request, and nothing more will happen unless someone acts.
fn has_ended(upgrade: &ClusterUpgrade, updates: &[&NodeUpdate]) -> bool {
    let Some(status) = &upgrade.status else { return false };
    let current =
        status.observed_generation == upgrade.metadata.generation && upgrade.pending_retry().is_none();
    let releasing = updates.iter().any(|update| {
        (update.phase().is_final() && !update.is_released()) || update.phase() == NodePhase::Unhealthy
    });
    // A halt does not stop the checks, whose pods would be left behind.
    let checking = status.phase == RolloutPhase::Halted
        && updates.iter().any(|update| matches!(update.phase(), NodePhase::Pending | NodePhase::Staging));
    let at_rest = match status.phase {
        RolloutPhase::Succeeded => !upgrade.is_rolled_back() || upgrade.is_aborted(),
        RolloutPhase::RolledBack => upgrade.is_rolled_back() && !upgrade.is_aborted(),
        RolloutPhase::Paused => status.awaits_promotion && !upgrade.is_promoted() && !upgrade.is_aborted(),
        RolloutPhase::Aborted => upgrade.is_aborted(),
        RolloutPhase::Halted | RolloutPhase::Blocked | RolloutPhase::Refused => !upgrade.is_aborted(),
        RolloutPhase::Waiting
        | RolloutPhase::Upgrading
        | RolloutPhase::Soaking
        | RolloutPhase::Aborting
        | RolloutPhase::RollingBack => false,
    };
    current && at_rest && status.in_progress.is_empty() && !releasing && !checking
}

#[cfg(test)]
mod tests {
    use refit_api::names::{ABORTED, PROMOTED, ROLLBACK};
    use refit_api::{ClusterUpgradeSpec, ClusterUpgradeStatus};

    use super::*;

    #[test]
    fn a_status_that_has_yet_to_answer_an_annotation_is_no_end() {
        let cases: [(_, &[&str], _); 13] = [
            (RolloutPhase::Paused, &[], true),
            (RolloutPhase::Paused, &[PROMOTED], false),
            (RolloutPhase::Paused, &[ABORTED], false),
            (RolloutPhase::RolledBack, &[ROLLBACK], true),
            (RolloutPhase::RolledBack, &[], false),
            (RolloutPhase::RolledBack, &[ROLLBACK, ABORTED], false),
            (RolloutPhase::Halted, &[], true),
            (RolloutPhase::Halted, &[ABORTED], false),
            (RolloutPhase::Aborted, &[ABORTED], true),
            (RolloutPhase::Aborted, &[], false),
            (RolloutPhase::Succeeded, &[ABORTED], true),
            (RolloutPhase::Succeeded, &[ROLLBACK], false),
            // The rollback was aborted before any worker went back.
            (RolloutPhase::Succeeded, &[ROLLBACK, ABORTED], true),
        ];
        for (phase, marks, expected) in cases {
            let mut upgrade = ClusterUpgrade::new("up", ClusterUpgradeSpec::to("v1.34.3".parse().unwrap()));
            upgrade.metadata.annotations =
                Some(marks.iter().map(|&it| (it.into(), "v1.34.3".into())).collect());
            upgrade.status =
                Some(ClusterUpgradeStatus { phase, awaits_promotion: true, ..Default::default() });
            assert_eq!(has_ended(&upgrade, &[]), expected, "{phase:?} with {marks:?}");
        }
    }
}

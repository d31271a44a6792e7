//! Follows a ClusterUpgrade.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1;
use kube::ResourceExt;
use refit_api::{ClusterUpgrade, HostState, NodePhase, NodeUpdate, RolloutPhase};
use refit_runtime::{Full, Index, Key, Scope, Table, Unknown};
use refit_upgrade::observe::Node;
use tokio::sync::Notify;

use super::watch::watch;
use super::{CLEAN_UP, Intent, Replacement, Request, supervise};
use crate::args::Format;
use crate::connection::Connection;
use crate::driver::Driver;
use crate::leftovers;
use crate::objects::has_crd;
use crate::show::{self, Overview, Progress};

const LAST_LOOK: Duration = Duration::from_secs(3);

pub struct Follower<'a> {
    pub connection: &'a Connection,
    pub driver: &'a Driver,
    pub request: Request,
    pub output: Option<Format>,
}

enum End {
    /// At rest; or replaced, where another Refit runs it.
    Seen(Box<ClusterUpgrade>, Vec<NodeUpdate>),
    Deleted,
}

impl Follower<'_> {
    pub async fn run(&self) -> Result<ExitCode> {
        let progress = Progress::new(self.output.is_some());
        let end = supervise(self.connection, self.driver, &progress, self.until_end(&progress)).await?;
        let handover = self.driver.handover();
        let (upgrade, updates) = match end {
            Some(End::Seen(upgrade, updates)) => (upgrade, updates),
            Some(End::Deleted) => {
                bail!("{}", show::deletion(&self.request.stored.name_any(), self.cordoned().await.as_deref()))
            }
            None => {
                show::interruption(&handover, self.cordoned().await.as_deref(), &progress.underway());
                return Ok(ExitCode::FAILURE);
            }
        };
        let replacement = self.request.replacement(&upgrade);
        if let Some(format) = self.output {
            show::data(format, &upgrade)?;
        } else if replacement.is_none_or(|it| it == Replacement::Abort) {
            show::outcome(&upgrade, &updates, &handover, &self.cordoned().await.unwrap_or_default());
        }
        if let Some(replacement) = replacement {
            let asked = match self.request.intent {
                Intent::Upgrade => format!("the upgrade to {}", self.request.stored.spec.aim()),
                Intent::Abort => "the abort".into(),
                Intent::Rollback => "the rollback".into(),
            };
            bail!("{asked} was not carried out: {}; see `refit status`", replacement.describe(&upgrade));
        }
        Ok(ExitCode::from(u8::from(!self.request.is_met(&upgrade))))
    }

    async fn until_end(&self, progress: &Progress) -> Result<End> {
        let absent = Notify::new();
        let end = tokio::select! {
            end = self.watch(progress, &absent) => end?,
            () = self.until_crd_is_gone(&absent) => End::Deleted,
        };
        if matches!(end, End::Deleted) {
            progress.finish();
            progress.say("The ClusterUpgrade was deleted, so its nodes are released.");
            leftovers::release(self.connection, progress).await;
        }
        Ok(end)
    }

    async fn watch(&self, progress: &Progress, absent: &Notify) -> Result<End> {
        let Connection { client, namespace, .. } = self.connection;
        let key = Key::new(namespace, self.request.stored.name_any());
        let mut told = None;
        let mut ended_at = None;
        // A node's next stage replaces its NodeUpdate, whose warnings and snapshot are still worth telling.
        let mut passed = BTreeMap::new();
        let look = |upgrades: &Table<Full<ClusterUpgrade>>, mut own: Vec<&NodeUpdate>| {
            if let Some(reason) = upgrades.unreadable().get(&key) {
                bail!("the ClusterUpgrade {key} can no longer be read: {reason}");
            }
            let is_live = |it: &ClusterUpgrade| {
                it.uid() == self.request.stored.uid() && it.metadata.deletion_timestamp.is_none()
            };
            let Some(upgrade) = upgrades.get(&key).filter(|it| is_live(it)) else {
                return Ok(Some(End::Deleted));
            };
            own.retain(|update| upgrade.owns(update));
            let has_passed = |it: &&&NodeUpdate| it.host() == HostState::AtGoal && !it.halts_others();
            for update in own.iter().filter(|it| !it.spec.route.later.is_empty()).filter(has_passed) {
                let place = (update.metadata.creation_timestamp.clone(), update.uid());
                passed.entry(place).or_insert_with(|| (*update).clone());
            }

            // An abort is soon over, and its end is worth showing.
            let replacement = self.request.replacement(upgrade).filter(|it| *it != Replacement::Abort);
            let can_leave = replacement.is_some() && self.driver.only_follows();
            if let Some(replacement) = replacement.filter(|it| !can_leave && told != Some(*it)) {
                let what = replacement.describe(upgrade);
                progress.say(&format!(
                    "This request was replaced: {what}. The controllers run on for the new one."
                ));
            }
            told = replacement;

            progress.show(&overview(upgrade), &own);
            ended_at =
                if has_ended(upgrade, &own) { ended_at.or_else(|| Some(Instant::now())) } else { None };
            let is_idle =
                self.driver.only_follows() || upgrade.status.as_ref().is_some_and(|status| status.idle);
            let is_over = can_leave || ended_at.is_some_and(|at| is_idle || at.elapsed() >= CLEAN_UP);
            if !is_over {
                return Ok(None);
            }
            let replaced =
                passed.values().filter(|old: &&NodeUpdate| own.iter().all(|it| it.uid() != old.uid()));
            let updates = replaced.chain(own.iter().copied()).cloned().collect();
            Ok(Some(End::Seen(Box::new(upgrade.view.0.clone()), updates)))
        };
        let outage = |why: &Unknown, lasted| {
            if matches!(why, Unknown::Absent(_)) {
                absent.notify_one();
            }
            progress.show_outage(why, lasted);
        };
        let upgrades = Index::of::<ClusterUpgrade>(client, Scope::namespace(namespace));
        watch(upgrades, Scope::namespace(namespace), look, outage).await
    }

    /// A watch cannot tell a deleted CRD from one that a new API server has yet to load.
    async fn until_crd_is_gone(&self, absent: &Notify) {
        loop {
            absent.notified().await;
            let found = tokio::join!(
                has_crd::<ClusterUpgrade>(self.connection),
                has_crd::<NodeUpdate>(self.connection)
            );
            if matches!(found, (Ok(false), _) | (_, Ok(false))) {
                return;
            }
        }
    }

    /// The nodes that Refit has cordoned, if the API server answers.
    async fn cordoned(&self) -> Option<Vec<String>> {
        let nodes = Index::<Node>::of::<v1::Node>(&self.connection.client, Scope::default());
        let nodes = tokio::time::timeout(LAST_LOOK, nodes.list()).await.ok()?.ok()?;
        let cordoned = nodes.iter().filter(|node| node.cordoned && !node.is_cordoned_by_user());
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
        RolloutPhase::Succeeded => upgrade.has_begun() && (!upgrade.is_rolled_back() || upgrade.is_aborted()),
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
            upgrade.status = Some(ClusterUpgradeStatus {
                phase,
                awaits_promotion: true,
                started_version: upgrade.spec.version.clone(),
                ..Default::default()
            });
            assert_eq!(has_ended(&upgrade, &[]), expected, "{phase:?} with {marks:?}");
        }
    }
}

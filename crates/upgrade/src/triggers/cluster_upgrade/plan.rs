//! Gives one of a cluster's ClusterUpgrades the turn, and reports on all of them.

use refit_api::conditions;
use refit_api::{ClusterUpgrade, ClusterUpgradeStatus, NodeUpdate, RolloutPhase};
use refit_runtime::{Full, Plan, Reconcile, Table, Unknown};

use super::Effect;
use super::progress::{Decision, Rollout};
use crate::CachedUpgrade;
use crate::observe::ClusterState;

pub struct Snapshot<'a> {
    /// Refit's own.
    pub namespace: &'a str,
    pub upgrades: &'a Table<Full<ClusterUpgrade>>,
    pub updates: &'a Table<Full<NodeUpdate>>,
    pub cluster: Result<&'a ClusterState, &'a Unknown>,
}

pub fn plan(snapshot: &Snapshot<'_>, reconcile: Reconcile<'_>) -> Plan<Effect> {
    let live = snapshot.upgrades.iter().filter(|upgrade| upgrade.metadata.deletion_timestamp.is_none());
    let (honoured, strays): (Vec<_>, Vec<_>) =
        live.partition(|upgrade| upgrade.id.key.namespace == snapshot.namespace);

    let mut plan = Plan::default();
    match snapshot.cluster {
        Ok(cluster) => {
            let mut rollouts: Vec<_> =
                honoured.into_iter().map(|upgrade| Rollout::new(upgrade, snapshot, cluster)).collect();
            // The one whose turn it is comes first, so that no other's failed write can hold it up.
            rollouts.sort_by_key(|rollout| {
                (rollout.claim(), rollout.upgrade.metadata.creation_timestamp.clone())
            });
            for (place, rollout) in rollouts.iter().enumerate() {
                let ahead = (place > 0).then(|| rollouts[0].upgrade.name());
                let Decision { status, mut message, effects, wake_at, is_premature } =
                    rollout.decide(ahead, reconcile.now);
                // A restart must not take back the places that the last process promised.
                let has_promised =
                    rollout.upgrade.status.as_ref().is_some_and(|it| !it.in_progress.is_empty());
                if is_premature && has_promised && effects.is_empty() {
                    continue;
                }
                if let Some(error) = reconcile.last_error.filter(|_| status.phase == RolloutPhase::Upgrading)
                {
                    message = format!("{message}; {error}");
                }
                let effects = rollout.stake(effects);
                plan.effects
                    .extend(record(rollout.upgrade, status, &message, reconcile).into_iter().chain(effects));
                plan.wake_at = plan.wake_at.into_iter().chain(wake_at).min();
            }
        }
        Err(Unknown::NotYet) => {}
        Err(reason) => {
            for upgrade in honoured {
                let stored = upgrade.status.clone().unwrap_or_default();
                if matches!(stored.phase, RolloutPhase::Waiting | RolloutPhase::Upgrading) {
                    plan.effects.extend(record(upgrade, stored, &format!("waiting: {reason}"), reconcile));
                }
            }
        }
    }

    // Another Refit may own that namespace, so a status there is never overwritten.
    for stray in strays.into_iter().filter(|upgrade| upgrade.status.is_none()) {
        let message =
            format!("ignored: Refit honours a ClusterUpgrade only in the namespace {}", snapshot.namespace);
        plan.effects.extend(record(stray, ClusterUpgradeStatus::default(), &message, reconcile));
    }
    plan
}

fn record(
    upgrade: &CachedUpgrade,
    mut status: ClusterUpgradeStatus,
    message: &str,
    reconcile: Reconcile<'_>,
) -> Option<Effect> {
    let generation = upgrade.metadata.generation;
    let phase = (status.phase, status.phase.health());
    status.conditions = conditions::of_phase(phase, message, generation, &status.conditions, reconcile.now);
    status.observed_generation = generation;
    (upgrade.status.as_ref() != Some(&status)).then(|| Effect::SetStatus {
        upgrade: upgrade.id.clone(),
        new_phase: upgrade.status.as_ref().is_none_or(|old| old.phase != status.phase),
        status: Box::new(status),
    })
}

//! Gives one of a cluster's ClusterUpgrades the turn, and reports on all of them.

use jiff::Timestamp;
use refit_api::conditions::{self, Health};
use refit_api::{Admission, ClusterUpgrade, ClusterUpgradeStatus, NodeUpdate, RolloutPhase};
use refit_runtime::{Full, Kind as _, Plan, Reconcile, Table, Unknown};
use serde_json::json;

use super::progress::{Decision, Rollout};
use crate::CachedUpgrade;
use crate::admission::Round;
use crate::delivery::Delivery;
use crate::observe::{ClusterState, Kind, TargetCluster, Write};

pub struct Snapshot<'a> {
    /// Refit's own.
    pub namespace: &'a str,
    pub upgrades: &'a Table<Full<ClusterUpgrade>>,
    pub updates: &'a Table<Full<NodeUpdate>>,
    pub admissions: Result<&'a Table<Full<Admission>>, &'a Unknown>,
    pub cluster: Result<&'a ClusterState, &'a Unknown>,
    pub delivery: Option<&'a Delivery>,
}

/// A plan, with what its controller may put off to save writes.
#[derive(Default)]
pub struct Planned {
    pub plan: Plan<Write>,
    /// Statuses that only count nodes anew.
    pub counts: Vec<Write>,
    pub could_batch: bool,
    pub needs_agents: bool,
    pub needs_configuration: bool,
}

pub fn plan(snapshot: &Snapshot<'_>, reconcile: Reconcile<'_>) -> Planned {
    let live = snapshot.upgrades.iter().filter(|upgrade| upgrade.metadata.deletion_timestamp.is_none());
    let (honoured, strays): (Vec<_>, Vec<_>) =
        live.partition(|upgrade| upgrade.id.key.namespace == snapshot.namespace);
    let mut planned = Planned::default();
    match snapshot.cluster.and_then(|cluster| Ok((cluster, snapshot.admissions?))) {
        Ok((cluster, admissions)) => planned = roll_out(snapshot, &honoured, cluster, admissions, reconcile),
        Err(Unknown::NotYet) => {}
        Err(reason) => {
            for upgrade in honoured {
                let stored = upgrade.status.clone().unwrap_or_default();
                if matches!(stored.phase, RolloutPhase::Waiting | RolloutPhase::Upgrading) {
                    planned.plan.effects.extend(record(
                        upgrade,
                        stored,
                        &format!("waiting: {reason}"),
                        reconcile.now,
                    ));
                }
            }
        }
    }
    // Another Refit may own that namespace, so a status there is never overwritten.
    for stray in strays.into_iter().filter(|upgrade| upgrade.status.is_none()) {
        let message =
            format!("ignored: Refit honours a ClusterUpgrade only in the namespace {}", snapshot.namespace);
        planned.plan.effects.extend(record(stray, ClusterUpgradeStatus::default(), &message, reconcile.now));
    }
    planned
}

fn roll_out<'a>(
    snapshot: &'a Snapshot<'a>,
    upgrades: &[&'a CachedUpgrade],
    cluster: &'a ClusterState,
    admissions: &'a Table<Full<Admission>>,
    Reconcile { now, last_error }: Reconcile<'_>,
) -> Planned {
    let target = TargetCluster::local(snapshot.namespace);
    let mut round = Round::new(cluster, target, snapshot.updates, Some(admissions), now);
    let mut rollouts: Vec<_> =
        upgrades.iter().map(|upgrade| Rollout::new(upgrade, snapshot, cluster, now)).collect();
    // The one whose turn it is comes first, so that no other's failed write can hold it up.
    rollouts.sort_by_key(|rollout| (rollout.priority(), rollout.upgrade.metadata.creation_timestamp.clone()));
    let ahead_of = |place: usize| (place > 0).then(|| rollouts[0].upgrade.name());
    let decisions: Vec<_> = rollouts
        .iter()
        .enumerate()
        .map(|(place, rollout)| rollout.decide(ahead_of(place), &mut round))
        .collect();

    // The Admission's precondition would not catch a pause that the cache has yet to show.
    let request = round.has_granted().then(|| Kind::ClusterUpgrade.confirm(&rollouts[0].upgrade.id));
    let admitted = round.finish(last_error.is_some());
    let routes = || rollouts.iter().flat_map(|rollout| &rollout.route);
    let mut planned = Planned {
        plan: Plan {
            effects: request.into_iter().chain(admitted.first).collect(),
            wake_at: admitted.wake_at,
        },
        counts: Vec::new(),
        could_batch: admitted.could_batch,
        needs_agents: admitted.needs_agents || routes().any(|route| !route.releases.unresolved().is_empty()),
        needs_configuration: routes().any(|route| route.reads_etcd_pin),
    };
    for (rollout, decision) in rollouts.iter().zip(decisions) {
        let Decision { mut status, mut message, writes, wake_at, is_not_read } = decision;
        let upgrade = rollout.upgrade;
        planned.plan.wake_by(wake_at);
        // A restart alone is no cause to write.
        if is_not_read && writes.is_empty() {
            continue;
        }
        if status.phase == RolloutPhase::Upgrading
            && let Some(error) = last_error
        {
            message = format!("{message}; {error}");
        }
        status.idle = admitted.is_idle || (rollout.own.is_empty() && writes.is_empty());
        let only_counts = last_error.is_none() && only_counts(upgrade, &status);
        if only_counts { &mut planned.counts } else { &mut planned.plan.effects }
            .extend(record(upgrade, status, &message, now));
        planned.plan.effects.extend(writes);
    }
    // A NodeUpdate that is deleted here takes no note.
    let written: Vec<_> = planned.plan.effects.iter().map(|write| (write.kind, write.key.clone())).collect();
    let is_free =
        |write: &Write| write.kind != Kind::NodeUpdate || !written.contains(&(write.kind, write.key.clone()));
    planned.plan.effects.extend(admitted.last.into_iter().filter(is_free));
    planned
}

/// Whether a rollout that is under way has only moved on to other nodes.
fn only_counts(upgrade: &CachedUpgrade, new: &ClusterUpgradeStatus) -> bool {
    let Some(old) = &upgrade.status else { return false };
    let counted_alike =
        ClusterUpgradeStatus { upgraded: new.upgraded, in_progress: new.in_progress.clone(), ..old.clone() };
    matches!(new.phase, RolloutPhase::Upgrading | RolloutPhase::RollingBack)
        && old.observed_generation == upgrade.metadata.generation
        && counted_alike == *new
}

fn record(
    upgrade: &CachedUpgrade,
    mut status: ClusterUpgradeStatus,
    message: &str,
    now: Timestamp,
) -> Option<Write> {
    let generation = upgrade.metadata.generation;
    let phase = status.phase;
    status.conditions =
        conditions::of_phase((phase, phase.health()), message, generation, &status.conditions, now);
    status.observed_generation = generation;
    if upgrade.status.as_ref() == Some(&status) {
        return None;
    }
    let write = Kind::ClusterUpgrade
        .set_status(&upgrade.id, json!(status))
        .ordering(format!("record {phase:?} on {}", upgrade.name()));
    Some(match &upgrade.status {
        Some(old) if old.phase == phase => write.noting(message, None),
        _ if phase.health() == Health::Stalled => write.warning(format!("{phase:?}"), message),
        _ => write.announcing(format!("{phase:?}"), message),
    })
}

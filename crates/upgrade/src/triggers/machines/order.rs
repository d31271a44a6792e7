//! An UpgradePolicy's standing order: maintenance for the machines of one MachineDeployment or control plane.
//!
//! A policy has no status. The clock names the run, and the machines' NodeUpdates are its record.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use refit_api::{Leg, NodePhase, Trigger, UpgradePolicy};
use refit_cluster_api::{Machine, names as capi};
use refit_protocol::Scope;
use refit_runtime::{Cached, Full, Key, Kind as _, Plan};

use super::choose_policy;
use super::desired::DesiredUpdate;
use crate::CachedUpdate;
use crate::observe::management::{State, node_of, version_of};
use crate::observe::{ClusterState, Kind, Write};
use crate::plan::route::maintained_version;
use crate::plan::{drain, pacing};

struct Order<'a> {
    state: &'a State,
    cluster: &'a ClusterState,
    /// The run that is due, or an earlier one that has not ended.
    run: String,
    due: String,
}

/// `machines` are those of one group in the Cluster `key`. `expects_upgrade` says that another trigger is about to
/// give one of them a NodeUpdate.
pub fn plan(
    state: &State,
    (key, cluster): (&Key, &ClusterState),
    machines: &[&Cached<Machine>],
    expects_upgrade: bool,
    now: Timestamp,
) -> Plan<Write> {
    let own = || machines.iter().filter_map(|it| state.update_of(it)).filter(|it| is_ordered(it));
    let deployment = machines.first().and_then(|it| it.meta.label(capi::DEPLOYMENT_NAME));
    let Some(version) = machines.iter().find_map(|it| version_of(it)) else { return Plan::default() };
    // Admission tells the updates that wait of a policy that is in doubt.
    let Ok(policy) = choose_policy(&state.policies, key, deployment, &version) else {
        return Plan::default();
    };
    let period = policy.and_then(|policy| Some((policy, period(policy, now)?)));
    let gives_way = expects_upgrade || is_being_upgraded(state, machines);
    let (Some((policy, (run, next))), false) = (period, gives_way) else {
        // A failure is kept while there is an order, since it would happen again on the next machine.
        let is_withdrawn =
            |it: &&CachedUpdate| is_held(it) || (policy.is_none_or(|it| !orders(it)) && has_failed(it));
        return own()
            .filter(is_withdrawn)
            .map(|it| Kind::NodeUpdate.delete(&it.id))
            .collect::<Vec<_>>()
            .into();
    };

    // Or the same machines would be first in every run, and the last never have their turn.
    let unfinished = own().find(|it| !it.is_released() && !it.is_of_run(&run)).map(|it| it.run());
    let closed = pacing::closed(&policy.spec.pacing, now);
    let may_begin = unfinished.is_none() && closed.is_none();
    let order = Order { state, cluster, run: unfinished.unwrap_or_else(|| run.clone()), due: run };
    let effects = machines.iter().filter_map(|machine| order.write_for(machine, may_begin)).collect();
    let mut plan = Plan { effects, wake_at: Some(next) };
    plan.wake_by(closed.and_then(|wait| wait.until));
    plan
}

pub fn is_ordered(update: &CachedUpdate) -> bool {
    update.only_maintains() && update.trigger().is_some() && update.metadata.deletion_timestamp.is_none()
}

fn orders(policy: &UpgradePolicy) -> bool {
    policy.spec.every.is_some() && !policy.spec.procedure.maintenance.is_empty()
}

/// The name of the period that `now` is in, and its end.
fn period(policy: &Cached<Full<UpgradePolicy>>, now: Timestamp) -> Option<(String, Timestamp)> {
    let length =
        i64::try_from(Duration::from(policy.spec.every?).as_secs()).ok().filter(|_| orders(policy))?;
    let created = policy.metadata.creation_timestamp.as_ref()?.0;
    let passed = created.duration_until(now).as_secs().max(0).checked_div(length)?;
    let start = created.checked_add(SignedDuration::from_secs(passed * length)).ok()?;
    Some((
        start.strftime("%Y%m%d-%H%M%S").to_string(),
        start.checked_add(SignedDuration::from_secs(length)).ok()?,
    ))
}

/// An upgrade goes first, and brings the policy's maintenance with it.
fn is_being_upgraded(state: &State, machines: &[&Cached<Machine>]) -> bool {
    let is_asked_for = |update: &CachedUpdate| {
        let is_kept_by_trigger = update.trigger() == Some(Trigger::EksAnywhere) && !update.needs_repair();
        !update.only_maintains() && (!update.is_released() || is_kept_by_trigger)
    };
    machines.iter().any(|machine| {
        machine.is_marked_as_updating()
            || version_of(machine) != version_of(machines[0])
            || state.update_of(machine).is_some_and(is_asked_for)
    })
}

fn is_held(update: &CachedUpdate) -> bool {
    update.spec.hold && !update.phase().is_final()
}

/// A host that needs repair stays cordoned by its NodeUpdate, which only a person deletes.
fn has_failed(update: &CachedUpdate) -> bool {
    update.is_released() && update.phase() != NodePhase::Succeeded && !update.needs_repair()
}

impl Order<'_> {
    fn write_for(&self, machine: &Cached<Machine>, may_begin: bool) -> Option<Write> {
        let Self { state, cluster, run, due } = self;
        if machine.meta.is_paused() || machine.meta.is_deleting() {
            return None;
        }
        let node = node_of(cluster, machine)?;
        let version = maintained_version(node).ok()?;
        let mut desired = DesiredUpdate::new(state, cluster, machine, &version, Trigger::ClusterApi).ok()?;
        desired.spec.route = Leg { scope: Scope::VersionStays, ..Leg::default() };
        desired.spec.run = Some(run.clone());
        let Some(present) = state.update_of(machine) else {
            let is_free = node.ready && state.unreadable_update_of(machine).is_none();
            return (may_begin && is_free).then(|| desired.create((Kind::Machine, &machine.id)));
        };
        let is_over = may_begin && !present.is_of_run(run);
        let is_outdated = present.spec.procedure != desired.spec.procedure;
        let must_go = match present.phase() {
            _ if present.metadata.deletion_timestamp.is_some() => false,
            NodePhase::Succeeded => present.is_released() && is_over,
            _ if !is_ordered(present) => false,
            // One that is away must not hold up the others.
            _ if is_held(present) => is_outdated || !node.ready,
            _ if !has_failed(present) => false,
            NodePhase::Cancelled => true,
            NodePhase::Blocked if drain::has_unblocked(present, cluster) => true,
            // What has not harmed the host may pass by itself.
            _ => is_outdated || !(present.has_applied() || present.is_of_run(due)),
        };
        must_go.then(|| Kind::NodeUpdate.delete(&present.id))
    }
}

//! Which of a workload cluster's held NodeUpdates may start.

use std::collections::BTreeSet;

use refit_api::{NodePhase, Trigger, names};
use refit_cluster_api::{Machine, names as capi};
use refit_runtime::{Key, Seen};
use serde_json::json;

use super::effect::{Effect, Kind};
use super::{Standing, State, order};
use crate::cluster::{ClusterState, Node};
use crate::rollout::{Allowance, ailing_peer, unready_control_planes};
use crate::sites::Site;
use crate::skew::Skew;
use crate::{SeenUpdate, eks_anywhere};

struct Candidate<'a> {
    update: &'a SeenUpdate,
    machine: &'a Seen<Machine>,
    node: &'a Seen<Node>,
}

enum Verdict {
    Start,
    /// Others are ahead, which needs no explaining.
    Queue,
    Hold(String),
}

struct Admission<'a> {
    state: &'a State,
    key: &'a Key,
    cluster: &'a ClusterState,
    /// The failures that halt other updates to their version, or all if a host needs repair.
    failures: Vec<&'a SeenUpdate>,
    /// The nodes that any NodeUpdate has taken.
    busy: BTreeSet<&'a str>,
    /// In a cluster that manages itself, a ClusterUpgrade admits too. Only one of the two may, or both could
    /// take the same place.
    yields: bool,
}

pub fn plan(key: &Key, state: &State) -> Vec<Effect> {
    let site = Site::workload(key);
    let is_here = |update: &SeenUpdate| site.holds(update);
    let asked: Vec<_> = state
        .updates
        .in_namespace(&key.namespace)
        .filter(|update| {
            is_here(update) && update.trigger().is_some() && update.phase() != NodePhase::Succeeded
        })
        .filter(|update| update.metadata.deletion_timestamp.is_none())
        .collect();
    if asked.is_empty() || state.standing(key) != Standing::Active {
        return Vec::new();
    }
    let Ok(cluster) = &state.workload(key) else { return Vec::new() };

    let wanted = asked.iter().filter_map(|&update| {
        let machine = state.machines.get(&order::machine_of(update)?)?;
        let node = cluster.node_of(update)?;
        is_wanted(state, update, machine).then_some(Candidate { update, machine, node })
    });
    let (ended, mut line): (Vec<_>, Vec<_>) = wanted.partition(|it| it.update.phase().is_final());
    line.retain(|it| it.update.spec.hold);
    line.sort_by_key(|it| (!it.node.is_control_plane(), age(it.machine)));

    let failures = asked.iter().copied().filter(|update| update.halts_others()).collect();
    let yields = state.updates.iter().any(|it| {
        it.trigger() == Some(Trigger::Upgrade)
            && !it.phase().is_final()
            && it.phase() != NodePhase::Pending
            && cluster.node_of(it).is_some()
    });
    let mut admission =
        Admission { state, key, cluster, failures, yields, busy: cluster.busy(&state.updates, is_here) };
    let mut effects = admission.decide(&line);
    // Its trigger makes a new one.
    let unblocked = ended.iter().filter(|it| it.update.is_settled() && cluster.has_unblocked(it.update));
    effects.extend(unblocked.map(|it| Kind::NodeUpdate.delete(&it.update.id)));
    effects
}

/// Sorts the oldest first.
fn age(machine: &Seen<Machine>) -> impl Ord {
    (machine.meta.creation_timestamp, machine.name())
}

/// Whether the trigger still asks for this, and nothing on the way is paused.
fn is_wanted(state: &State, update: &SeenUpdate, machine: &Seen<Machine>) -> bool {
    let asks = match update.trigger() {
        Some(Trigger::ClusterApi) => {
            state.hooks
                && machine.awaits_update_hook()
                && order::version_of(machine).as_ref() == Some(&update.spec.version)
        }
        Some(Trigger::EksAnywhere) => eks_anywhere::asks_for(state, update),
        Some(Trigger::Upgrade) | None => false,
    };
    asks && !machine.meta.is_paused() && !machine.meta.is_deleting()
}

impl<'a> Admission<'a> {
    fn decide(&mut self, line: &[Candidate<'a>]) -> Vec<Effect> {
        let (mut starts, mut notes) = (Vec::new(), Vec::new());
        let mut queued: Vec<&Candidate<'_>> = Vec::new();
        for candidate in line {
            let update = candidate.update;
            let reason = match self.judge(candidate, line) {
                Verdict::Start if !queued.iter().any(|ahead| ahead.goes_before(candidate)) => {
                    self.busy.insert(candidate.node.name());
                    let start = json!({"metadata": {"annotations": {names::HELD_BECAUSE: null}}, "spec": {"hold": false}});
                    starts.push(Kind::NodeUpdate.patch(&update.id, "start", start));
                    continue;
                }
                Verdict::Start | Verdict::Queue => {
                    queued.push(candidate);
                    None
                }
                Verdict::Hold(reason) => Some(reason),
            };
            if update.held_because() != reason.as_deref() {
                notes.push(Kind::NodeUpdate.annotate(
                    &update.id,
                    "say what holds",
                    &json!({names::HELD_BECAUSE: reason}),
                ));
            }
        }
        starts.into_iter().chain(notes).collect()
    }

    fn judge(&self, candidate: &Candidate<'a>, line: &[Candidate<'a>]) -> Verdict {
        let Candidate { update, node, .. } = candidate;
        let target = &update.spec.version;
        if let Some(failed) = self
            .failures
            .iter()
            .find(|failed| failed.needs_repair() || failed.spec.version.is_same_release(target))
        {
            return Verdict::Hold(format!("halted by {}", order::progress_of(failed)));
        }
        if self.yields {
            return Verdict::Hold("waiting for the ClusterUpgrade that is at work on this cluster".into());
        }
        if !node.ready {
            return Verdict::Hold("waiting for the node to be Ready".into());
        }
        let skew = Skew::of(&self.cluster.server, &self.cluster.nodes);
        if let Ok(Err(violation)) = node.version.as_ref().map(|from| skew.allows(node, from, target)) {
            return Verdict::Hold(format!("waiting: {violation}"));
        }
        let is_control_plane = |name: &&str| {
            self.cluster.nodes.get(&Key::unscoped(*name)).is_some_and(|it| it.is_control_plane())
        };
        if !candidate.is_prepared()
            || self.busy.contains(node.name())
            || self.busy.iter().any(is_control_plane)
        {
            return Verdict::Queue;
        }
        if let Some(holdup) = unready_control_planes(self.cluster) {
            return Verdict::Hold(format!("waiting: {}", holdup.reason));
        }
        if node.is_control_plane() {
            if let Some(reason) = ailing_peer(self.cluster, node) {
                return Verdict::Hold(reason);
            }
            // It goes alone, and cannot be taken back, so the others' checks come first.
            let checked = line.iter().all(|other| !other.node.is_control_plane() || other.is_prepared());
            return if self.busy.is_empty() && checked { Verdict::Start } else { Verdict::Queue };
        }
        match update.trigger() {
            // The MachineDeployment's own maxUnavailable has chosen this machine.
            Some(Trigger::ClusterApi) => Verdict::Start,
            _ => self.within_budget(candidate),
        }
    }

    fn within_budget(&self, candidate: &Candidate<'a>) -> Verdict {
        let policy = match order::policy_of(self.state, candidate.machine, &candidate.update.spec.version) {
            Ok(policy) => policy,
            Err(problem) => return Verdict::Hold(problem),
        };
        let group = self
            .state
            .machines_of(self.key)
            .filter(|it| it.meta.label(capi::DEPLOYMENT_NAME) == candidate.deployment());
        let group = group.filter_map(|machine| Some((machine, order::node_of(self.cluster, machine)?)));
        let (machines, workers): (Vec<_>, Vec<_>) =
            group.filter(|(_, node)| !node.is_control_plane()).unzip();
        let mut older =
            machines.iter().zip(&workers).filter(|(machine, _)| age(machine) < age(candidate.machine));
        if older.any(|(machine, node)| node.ready && eks_anywhere::is_about_to_ask(self.state, machine)) {
            return Verdict::Queue;
        }
        let mut allowance = Allowance::new(policy.max_unavailable.of(workers.len()), workers, &self.busy);
        if allowance.take(candidate.node) {
            return Verdict::Start;
        }
        allowance
            .holdup()
            .map_or(Verdict::Queue, |holdup| Verdict::Hold(format!("waiting: {}", holdup.reason)))
    }
}

impl Candidate<'_> {
    fn deployment(&self) -> Option<&str> {
        self.machine.meta.label(capi::DEPLOYMENT_NAME)
    }

    /// Staged, with its Machine marked. The chain pauses whole health checks instead of shielding.
    fn is_prepared(&self) -> bool {
        let has = |mark| self.machine.meta.annotation(mark).is_some();
        self.update.phase() == NodePhase::Staged
            && has(capi::BLOCK_MOVE)
            && (has(capi::SKIP_REMEDIATION) || self.update.trigger() != Some(Trigger::ClusterApi))
    }

    /// Control planes go before all; within a deployment, the chain goes oldest first.
    fn goes_before(&self, later: &Self) -> bool {
        self.node.is_control_plane()
            || (self.update.trigger() == Some(Trigger::EksAnywhere)
                && self.deployment() == later.deployment())
    }
}

//! Which of a workload cluster's held NodeUpdates may start.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use refit_api::{NodePhase, Pacing, Trigger, UpgradePolicy, names};
use refit_cluster_api::{Machine, names as capi};
use refit_runtime::{Cached, Full, Identity, Key, Plan};
use serde_json::json;

use super::effect::{Effect, Kind};
use super::{ClusterLifecycle, State, choose_policy, order};
use crate::CachedUpdate;
use crate::admission::{self, Grant, Holdup, claims};
use crate::observe::targets::TargetCluster;
use crate::observe::{Busy, ClusterState, Node};
use crate::plan::skew::Skew;
use crate::triggers::cluster_upgrade::{ailing_peer, unready_control_planes};
use crate::triggers::eks_anywhere;

/// How long a group waits for a Machine's marks. They take a moment, unless something refuses them.
const MARKS_TIMEOUT: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub update: &'a CachedUpdate,
    pub machine: &'a Cached<Machine>,
    pub node: &'a Cached<Node>,
}

/// The machines that one trigger takes to one version under one policy: a deployment's, or the control planes.
pub struct Group<'a> {
    pub policy: Option<&'a Cached<Full<UpgradePolicy>>>,
    pub pacing: Pacing,
    /// Oldest first.
    pub members: Vec<Candidate<'a>>,
}

pub struct Admission<'a> {
    pub state: &'a State,
    pub key: &'a Key,
    pub cluster: &'a ClusterState,
    pub busy: Busy<'a>,
    pub now: Timestamp,
    skew: Skew<'a>,
    /// Every update that a trigger made here.
    asked: Vec<&'a CachedUpdate>,
    /// In a cluster that manages itself, a ClusterUpgrade admits too. Only one of the two may, or both could
    /// take the same place.
    yields: bool,
    grants: Vec<(Identity, Grant)>,
    notes: Vec<Effect>,
    wake_at: Option<Timestamp>,
}

pub fn plan(key: &Key, state: &State, now: Timestamp) -> Plan<Effect> {
    let target_cluster = TargetCluster::workload(key);
    let is_here = |update: &CachedUpdate| target_cluster.holds(update);
    let asked: Vec<_> = state
        .updates
        .in_namespace(&key.namespace)
        .filter(|it| is_here(it) && it.trigger().is_some() && it.metadata.deletion_timestamp.is_none())
        .collect();
    let unfinished = || asked.iter().copied().filter(|update| update.phase() != NodePhase::Succeeded);
    if unfinished().next().is_none() || state.lifecycle(key) != ClusterLifecycle::Active {
        return Plan::default();
    }
    let Ok(cluster) = &state.workload(key) else { return Plan::default() };

    let wanted = unfinished().filter_map(|update| {
        let machine = state.machines.get(&order::machine_of(update)?)?;
        let node = cluster.node_of(update)?;
        let wanted = is_wanted(state, update, machine) || update.phase() == NodePhase::Unhealthy;
        wanted.then_some(Candidate { update, machine, node })
    });
    let (ended, mut line): (Vec<_>, Vec<_>) = wanted.partition(|it| it.update.phase().is_final());
    line.retain(|it| it.update.spec.hold || it.is_unhealthy());
    line.sort_by_key(|it| (it.machine.meta.creation_timestamp, it.machine.name()));
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for it in line {
        let (trigger, version) = (it.update.trigger().map(Trigger::name), it.update.spec.version.to_string());
        groups.entry((!it.node.is_control_plane(), it.deployment(), trigger, version)).or_default().push(it);
    }

    let yields = state.updates.iter().any(|it| {
        it.trigger() == Some(Trigger::Upgrade)
            && it.is_running()
            && it.phase() != NodePhase::Pending
            && cluster.node_of(it).is_some()
    });
    let mut admission = Admission {
        state,
        key,
        cluster,
        busy: cluster.busy(&state.updates, is_here),
        now,
        skew: Skew::of(&cluster.server, &cluster.nodes),
        asked,
        yields,
        grants: Vec::new(),
        notes: Vec::new(),
        wake_at: None,
    };
    let mut control_plane_waits = false;
    for members in groups.into_values() {
        control_plane_waits |= admission.decide(members, control_plane_waits);
    }
    // Its trigger makes a new one.
    let unblocked = ended.iter().filter(|it| it.update.is_released() && cluster.has_unblocked(it.update));
    let retries = unblocked.map(|it| Kind::NodeUpdate.delete(&it.update.id));
    let Admission { grants, mut notes, wake_at, .. } = admission;
    let grants = claims::stake(grants, claims::on(cluster, &state.updates, is_here));
    // One plan can write an object only once.
    notes.retain(|note| grants.iter().all(|(update, _)| update.key != note.target.key));
    let grants =
        grants.iter().map(|(update, grant)| Kind::NodeUpdate.patch(update, grant.purpose(), grant.patch()));
    Plan { effects: grants.chain(notes).chain(retries).collect(), wake_at }
}

/// Whether the trigger still asks for this, and nothing on the way is paused.
fn is_wanted(state: &State, update: &CachedUpdate, machine: &Cached<Machine>) -> bool {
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
    /// Returns whether a control plane is next in line, which workers then let pass.
    fn decide(&mut self, members: Vec<Candidate<'a>>, control_plane_waits: bool) -> bool {
        let first = members[0];
        let policy =
            choose_policy(&self.state.policies, self.key, first.deployment(), &first.update.spec.version);
        let pacing =
            policy.iter().flatten().next().map(|policy| policy.spec.pacing.clone()).unwrap_or_default();
        let (unhealthy, members): (Vec<_>, Vec<_>) = members.into_iter().partition(Candidate::is_unhealthy);
        let mut group = Group { policy: policy.clone().ok().flatten(), pacing, members: unhealthy };
        if !group.members.is_empty() && !self.yields {
            let holdup = self.restore_unhealthy(&group).err();
            self.explain(&group, holdup.as_ref());
        }

        let halt = policy.err().or_else(|| self.halt(first.update, &group.pacing));
        group.members.clear();
        for candidate in members {
            self.wake_by(candidate.marks_due().filter(|&due| self.now < due));
            match halt.clone().or_else(|| self.obstacle(&candidate)) {
                Some(reason) => self.note(candidate.update, Some(&reason)),
                None => group.members.push(candidate),
            }
        }
        if group.members.is_empty() {
            return false;
        }
        let holdup = self.admit(&group, control_plane_waits).err();
        self.explain(&group, holdup.as_ref());
        first.node.is_control_plane() && holdup.is_none_or(|holdup| holdup.is_premature)
    }

    /// Tells the members that got no grant what holds them.
    fn explain(&mut self, group: &Group<'a>, holdup: Option<&Holdup>) {
        self.wake_by(holdup.and_then(|holdup| holdup.ends_at));
        // A restart alone is no cause to write.
        if holdup.is_some_and(|holdup| holdup.is_premature) {
            return;
        }
        for it in &group.members {
            if !self.grants.iter().any(|(update, _)| *update == it.update.id) {
                self.note(it.update, holdup.map(|holdup| &*holdup.reason));
            }
        }
    }

    /// That others are ahead needs no explaining, and is no error.
    fn admit(&mut self, group: &Group<'a>, control_plane_waits: bool) -> Result<(), Holdup> {
        let node = group.members[0].node;
        let is_control_plane = |name: &&str| {
            self.cluster.nodes.get(&Key::unscoped(*name)).is_some_and(|it| it.is_control_plane())
        };
        // Every host that is known is checked before any is changed.
        let checked = group.members.iter().all(Candidate::is_prepared);
        if !checked || control_plane_waits || self.busy.keys().any(is_control_plane) {
            return Ok(());
        }
        if let Some(holdup) = unready_control_planes(self.cluster) {
            return Err(Holdup::passing(format!("waiting: {}", holdup.reason)));
        }
        if !node.is_control_plane() {
            return self.admit_workers(group);
        }
        admission::outside(&group.pacing.maintenance_windows, self.now).map_or(Ok(()), Err)?;
        let mut healthy = group.members.iter().filter(|it| ailing_peer(self.cluster, it.node).is_none());
        let Some(next) = healthy.next().map(|it| it.update) else {
            return ailing_peer(self.cluster, node).map_or(Ok(()), Err);
        };
        if self.busy.is_empty() {
            self.grant(next, &Grant::start(&group.pacing, false, self.now));
        }
        Ok(())
    }

    /// Why nothing may start towards the version of `update`.
    fn halt(&self, update: &CachedUpdate, pacing: &Pacing) -> Option<String> {
        let failed = self.asked.iter().copied().filter(|it| {
            it.halts_others() && (it.needs_repair() || it.spec.version.is_same_release(&update.spec.version))
        });
        let halting = admission::halting(failed.collect(), pacing);
        if let Some(failed) = halting.first() {
            return Some(format!(
                "{}halted by {}",
                admission::exceeded(&halting, pacing),
                order::progress_of(failed)
            ));
        }
        self.yields.then(|| "waiting for the ClusterUpgrade that is at work on this cluster".into())
    }

    fn obstacle(&self, candidate: &Candidate<'a>) -> Option<String> {
        let Candidate { update, machine, node } = candidate;
        if candidate.marks_due().is_some_and(|due| due <= self.now) {
            return Some(format!("waiting to annotate Machine {}; see its events", machine.name()));
        }
        if !node.ready {
            return Some("waiting for the node to be Ready".into());
        }
        let violation = self.skew.allows(node, node.version.as_ref().ok()?, &update.spec.version).err()?;
        Some(format!("waiting: {violation}"))
    }

    pub fn grant(&mut self, update: &'a CachedUpdate, grant: &Grant) {
        if grant.gives_a_place() {
            self.busy.insert(&update.spec.node_name, update);
        }
        self.grants.push((update.id.clone(), grant.clone()));
    }

    fn wake_by(&mut self, time: Option<Timestamp>) {
        self.wake_at = self.wake_at.into_iter().chain(time).min();
    }

    fn note(&mut self, update: &CachedUpdate, reason: Option<&str>) {
        if update.annotations().get(names::HELD_BECAUSE).map(String::as_str) != reason {
            let note = json!({names::HELD_BECAUSE: reason});
            self.notes.push(Kind::NodeUpdate.annotate(&update.id, "say what holds", &note));
        }
    }
}

impl<'a> Candidate<'a> {
    pub fn deployment(&self) -> Option<&'a str> {
        self.machine.meta.label(capi::DEPLOYMENT_NAME)
    }

    fn is_prepared(&self) -> bool {
        self.update.phase() == NodePhase::Staged && self.is_marked()
    }

    /// Until when the others wait for it, if it is staged and its Machine is not marked.
    fn marks_due(&self) -> Option<Timestamp> {
        let staged = self.update.status.as_ref()?.entered(NodePhase::Staged).filter(|_| !self.is_marked())?;
        Some(staged.checked_add(MARKS_TIMEOUT).unwrap_or(Timestamp::MIN))
    }

    /// The chain pauses whole health checks instead of shielding.
    fn is_marked(&self) -> bool {
        let has = |mark| self.machine.meta.annotation(mark).is_some();
        has(capi::BLOCK_MOVE)
            && (has(capi::SKIP_REMEDIATION) || self.update.trigger() != Some(Trigger::ClusterApi))
    }

    fn is_unhealthy(&self) -> bool {
        self.update.awaits_restore()
    }
}

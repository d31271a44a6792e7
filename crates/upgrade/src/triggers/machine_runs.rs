//! Gathers a workload cluster's held NodeUpdates into runs, and asks admission for each.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use refit_api::{NodePhase, NodeStep, Trigger, UpgradePolicy, UpgradePolicySpec, WaitStatus, names};
use refit_cluster_api::{Machine, names as capi};
use refit_runtime::{Cached, Full, Key, Kind as _, Plan, Reconcile, Wait};
use serde_json::json;

use super::cluster_api::machine;
use super::eks_anywhere;
use super::machines::desired::progress_of;
use super::machines::{Planner, choose_policy, order};
use crate::CachedUpdate;
use crate::admission::{self, Halt, Hold, Round, Run, wait_for_nodes};
use crate::observe::management::{ClusterLifecycle, State, machine_of, node_of, version_of};
use crate::observe::{ClusterState, Kind, Node, Object, TargetCluster, Write};
use crate::plan::drain;
use crate::plan::route::Stage;

/// How long a group waits for a Machine's marks. They take a moment, unless something refuses them.
const MARKS_TIMEOUT: SignedDuration = SignedDuration::from_mins(1);

/// The runs of each Cluster, and the marks on each Machine.
pub struct Machines;

impl Planner for Machines {
    const NAME: &'static str = "machine";

    fn objects(state: &State) -> Vec<Object> {
        // A slot may outlive its Cluster, and a NodeUpdate its Machine.
        let slots = state.admissions.iter().flat_map(|all| all.iter()).flat_map(|record| &record.spec.slots);
        let gone = slots.filter_map(|slot| TargetCluster::of_slot(slot).cluster_key());
        let gone = gone.filter(|key| state.clusters.get(key).is_none());
        let clusters = state.clusters.iter().map(|cluster| cluster.id.key.clone()).chain(gone);
        let machines = state.machines.iter().map(|machine| machine.id.key.clone());
        let machines = machines.chain(state.updates.iter().filter_map(machine_of));
        clusters.map(|key| Kind::Cluster.at(key)).chain(machines.map(|key| Kind::Machine.at(key))).collect()
    }

    fn plan(object: &Object, state: &State, reconcile: Reconcile<'_>) -> Plan<Write> {
        match object.kind {
            Kind::Cluster => plan(&object.key, state, reconcile),
            _ => machine::plan(&object.key, state).into(),
        }
    }
}

#[derive(Clone, Copy)]
struct Member<'a> {
    update: &'a CachedUpdate,
    machine: &'a Cached<Machine>,
    node: &'a Cached<Node>,
}

struct Runs<'a> {
    state: &'a State,
    key: &'a Key,
    cluster: &'a ClusterState,
    now: Timestamp,
    /// Every update that a trigger made here.
    asked: Vec<&'a CachedUpdate>,
    /// The groups in which a standing order is still making or removing NodeUpdates.
    unsettled: BTreeSet<Option<&'a str>>,
    round: Round<'a>,
    plan: Plan<Write>,
}

fn plan(key: &Key, state: &State, Reconcile { now, last_error }: Reconcile<'_>) -> Plan<Write> {
    let target = TargetCluster::workload(key);
    let Ok(admissions) = &state.admissions else { return Plan::default() };
    let lifecycle = state.lifecycle(key);
    if lifecycle == ClusterLifecycle::Gone {
        return admission::forget_cluster(&target, admissions).into();
    }
    let Ok(cluster) = &state.workload(key) else { return Plan::default() };
    let mut asked: Vec<_> =
        state.updates.in_namespace(&key.namespace).filter(|it| target.holds(it)).collect();
    let (mut plan, mut unsettled) = (Plan::default(), BTreeSet::new());
    for (deployment, machines) in
        groups(key, state).into_iter().filter(|_| lifecycle == ClusterLifecycle::Active)
    {
        let expects_upgrade = machines.iter().any(|it| eks_anywhere::is_about_to_ask(state, it));
        let ordered = order::plan(state, (key, cluster), &machines, expects_upgrade, now);
        unsettled.extend((!ordered.effects.is_empty()).then_some(deployment));
        plan.wake_by(ordered.wake_at);
        plan.effects.extend(ordered.effects);
    }
    if asked.is_empty() && admissions.get(&Key::unscoped(&*cluster.id)).is_none() {
        return plan;
    }
    asked.retain(|update| update.trigger().is_some() && update.metadata.deletion_timestamp.is_none());
    let round = Round::new(cluster, target, &state.updates, Some(admissions), now);
    let mut runs = Runs { state, key, cluster, now, asked, unsettled, round, plan };
    if lifecycle == ClusterLifecycle::Active {
        runs.admit_all();
    }
    let Runs { round, mut plan, .. } = runs;
    let admitted = round.finish(last_error.is_some());
    plan.wake_by(admitted.wake_at);
    Plan { effects: [admitted.first, plan.effects, admitted.last].concat(), ..plan }
}

/// By MachineDeployment. The control planes have none.
fn groups<'a>(key: &'a Key, state: &'a State) -> BTreeMap<Option<&'a str>, Vec<&'a Cached<Machine>>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for machine in state.machines_of(key) {
        groups.entry(machine.meta.label(capi::DEPLOYMENT_NAME)).or_default().push(machine);
    }
    groups
}

/// Whether the trigger still asks for this, and nothing on the way is paused.
fn is_wanted(state: &State, update: &CachedUpdate, machine: &Cached<Machine>) -> bool {
    let asks = match update.trigger() {
        _ if order::is_ordered(update) => true,
        Some(Trigger::ClusterApi) => {
            state.hooks
                && machine.awaits_update_hook()
                && version_of(machine).as_ref() == Some(&update.spec.version)
        }
        Some(Trigger::EksAnywhere) => eks_anywhere::asks_for(state, update),
        Some(Trigger::Upgrade) | None => false,
    };
    asks && !machine.meta.is_paused() && !machine.meta.is_deleting()
}

impl<'a> Runs<'a> {
    /// A run is the machines that one trigger takes to one version, or maintains in one period: a deployment's, or the control planes.
    fn admit_all(&mut self) {
        let mut runs: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for &update in self.asked.iter().filter(|update| update.phase() != NodePhase::Succeeded) {
            let machine = machine_of(update).and_then(|key| self.state.machines.get(&key));
            let Some((machine, node)) = machine.zip(self.cluster.node_of(update)) else { continue };
            let member = Member { update, machine, node };
            let is_ordered = order::is_ordered(update);
            if is_ordered && self.unsettled.contains(&member.deployment()) {
                continue;
            }
            let is_wanted = is_wanted(self.state, update, machine);
            if is_wanted && !is_ordered && update.is_released() && drain::has_unblocked(update, self.cluster)
            {
                // Its trigger makes a new one.
                self.plan.effects.push(Kind::NodeUpdate.delete(&update.id));
            }
            if update.step() == Some(NodeStep::AwaitJobs)
                && let Ok(policy) =
                    choose_policy(&self.state.policies, self.key, member.deployment(), &update.spec.version)
            {
                let pacing = policy.map(|it| it.spec.pacing.clone()).unwrap_or_default();
                self.round.follow_long_jobs(update, &pacing);
            }
            let waits = update.awaits_restore() || (is_wanted && update.spec.hold && update.is_running());
            if waits && !self.round.has_slot(update) {
                let run = (!node.is_control_plane(), member.deployment(), update.trigger(), update.run());
                runs.entry(run).or_default().push(member);
            }
        }
        for mut members in runs.into_values() {
            members.sort_by_key(|it| (it.machine.meta.creation_timestamp, it.machine.name()));
            self.admit(members);
        }
    }

    fn admit(&mut self, members: Vec<Member<'a>>) {
        let first = members[0];
        let policy =
            choose_policy(&self.state.policies, self.key, first.deployment(), &first.update.spec.version);
        let defaults = UpgradePolicySpec::default();
        let spec = policy.iter().flatten().next().map_or(&defaults, |policy| &policy.spec);
        let (unhealthy, mut members): (Vec<_>, Vec<_>) =
            members.into_iter().partition(|it| it.update.awaits_restore());
        if !unhealthy.is_empty() {
            let run =
                Run { queue: unhealthy.iter().map(|it| it.update).collect(), ..self.run_of(first, spec) };
            let hold = self.round.roll_back(&run, "unhealthy", None).err();
            self.explain(&unhealthy, hold.and_then(|hold| reason_for(&hold, first, None)).as_ref());
        }
        let policy = match policy {
            Ok(policy) => policy,
            Err(mistake) => return self.explain(&members, Some(&Wait::blocked(mistake))),
        };
        let all = Stage::all(&first.update.spec.version, members.iter().map(Member::asked));
        if let Some(halt) = self.round.halt(&Run { stages: &all, ..self.run_of(first, spec) }) {
            return self.explain(&members, reason_for(&Hold::Halted(halt), first, policy).as_ref());
        }
        members.retain(|member| {
            let Some(wait) = self.obstacle(member) else { return true };
            self.explain(&[*member], Some(&wait));
            false
        });
        // Every host that is known is checked before any is changed.
        let is_about_to_ask = |machine: &Cached<Machine>| {
            node_of(self.cluster, machine).is_some_and(|node| node.ready)
                && eks_anywhere::is_about_to_ask(self.state, machine)
        };
        let is_unchecked = !first.node.is_control_plane() && self.machines_of(first).any(is_about_to_ask);
        if is_unchecked || !members.iter().all(Member::is_prepared) {
            return self.explain(&members, None);
        }
        let stages = Stage::all(&first.update.spec.version, members.iter().map(Member::asked));
        let run = Run {
            stages: &stages,
            queue: members.iter().map(|it| it.update).collect(),
            is_promoted: policy.is_some_and(|it| it.has_promoted(first.deployment(), &first.update.run())),
            ..self.run_of(first, spec)
        };
        let hold = self.round.start(&run).err();
        let wait = hold.as_ref().and_then(|hold| reason_for(hold, first, policy));
        // Blockers come and go with pods, and each change would be a write for every node.
        let told = if matches!(hold, Some(Hold::Blockers { .. })) { 1 } else { members.len() };
        let (told, others) = members.split_at(told);
        self.explain(told, wait.as_ref());
        self.explain(others, Some(&Wait::blocked("no node starts while one is certain to be blocked")));
    }

    fn run_of<'r>(&self, first: Member<'a>, policy: &'r UpgradePolicySpec) -> Run<'r, 'a>
    where
        'a: 'r,
    {
        let version = &first.update.spec.version;
        let nodes = self.machines_of(first).filter_map(|machine| node_of(self.cluster, machine));
        let workers: Vec<_> = nodes.filter(|node| !node.is_control_plane()).collect();
        let updates = self.machines_of(first).filter_map(|machine| self.state.update_of(machine));
        // Under the hooks, the MachineDeployment's own maxUnavailable has chosen these machines.
        let (run, maintains) = (first.update.run(), first.update.only_maintains());
        let is_chosen = first.update.trigger() == Some(Trigger::ClusterApi) && !maintains;
        let is_related = |update: &&CachedUpdate| match (maintains, update.only_maintains()) {
            (false, false) => update.needs_repair() || update.spec.version.is_same_release(version),
            (wanted, own) => update.needs_repair() || wanted == own,
        };
        Run {
            max_unavailable: if is_chosen { usize::MAX } else { policy.max_unavailable.of(workers.len()) },
            workers,
            updates: updates.filter(|update| update.is_of_run(&run)).collect(),
            answers_for: self.asked.iter().copied().filter(is_related).collect(),
            stops_for_blockers: first.update.trigger() != Some(Trigger::ClusterApi),
            ..Run::empty(&policy.pacing, &first.update.view.0.spec.procedure)
        }
    }

    fn obstacle(&mut self, member: &Member<'a>) -> Option<Wait> {
        let marks_due = member.marks_due();
        self.plan.wake_by(marks_due.filter(|&due| self.now < due));
        if marks_due.is_some_and(|due| due <= self.now) {
            return Some(Wait::transient(format!(
                "waiting to annotate Machine {}; see its events",
                member.machine.name()
            )));
        }
        let message = || format!("waiting for {} to be Ready", member.node.name());
        (!member.node.ready).then(|| wait_for_nodes([member.node], self.now, message()))
    }

    /// Tells the members that got no slot what holds them.
    fn explain(&mut self, members: &[Member<'a>], wait: Option<&Wait>) {
        self.plan.wake_by(wait.and_then(|wait| wait.until));
        if wait.is_some_and(Wait::is_not_read) {
            return;
        }
        let wait = wait.map(|wait| WaitStatus { blocked: wait.is_blocked(), message: wait.message.clone() });
        for Member { update, .. } in members {
            // One with no status yet is told once it has one.
            if !self.round.has_slot(update) && update.step().is_some() && update.wait() != wait.as_ref() {
                self.round.note(Kind::NodeUpdate.patch(
                    &update.id,
                    "say what holds",
                    json!({"status": {"wait": wait}}),
                ));
            }
        }
    }

    fn machines_of(&self, member: Member<'a>) -> impl Iterator<Item = &'a Cached<Machine>> + use<'a> {
        let deployment = member.deployment();
        self.state.machines_of(self.key).filter(move |it| it.meta.label(capi::DEPLOYMENT_NAME) == deployment)
    }
}

/// In the words that suit Machines. That others are ahead needs no explaining.
fn reason_for(
    hold: &Hold<'_>,
    member: Member<'_>,
    policy: Option<&Cached<Full<UpgradePolicy>>>,
) -> Option<Wait> {
    Some(match (hold, policy) {
        (Hold::Behind(_), _) => return None,
        (Hold::Halted(halt @ Halt::Failures { updates, .. }), _) => {
            Wait::blocked(format!("{}halted by {}", halt.preface(), progress_of(updates.first()?)))
        }
        (Hold::Halted(halt), _) => Wait::blocked(format!("halted by {halt}")),
        (Hold::Promotion(_), Some(policy)) => {
            let Key { namespace, name } = &policy.id.key;
            let run = policy.promotion_with(member.deployment(), &member.update.run());
            Wait::transient(format!(
                "{hold}; to continue, run `kubectl -n {namespace} annotate --overwrite upgradepolicy {name} {}={run}`",
                names::PROMOTED
            ))
        }
        _ => hold.wait(),
    })
}

impl<'a> Member<'a> {
    fn deployment(&self) -> Option<&'a str> {
        self.machine.meta.label(capi::DEPLOYMENT_NAME)
    }

    fn asked(&self) -> (&'a Cached<Node>, &'a refit_api::NodeUpdate) {
        (self.node, self.update)
    }

    fn is_prepared(&self) -> bool {
        self.update.step() == Some(NodeStep::Start) && self.is_marked()
    }

    /// Until when the others wait for it, if it is staged and its Machine is not marked.
    fn marks_due(&self) -> Option<Timestamp> {
        let staged = self.update.status.as_ref()?.started(NodeStep::Start)?;
        (!self.is_marked()).then(|| staged.checked_add(MARKS_TIMEOUT).unwrap_or(Timestamp::MIN))
    }

    /// EKS Anywhere's trigger pauses whole health checks instead of shielding, and a standing order marks a
    /// Machine only as it starts.
    fn is_marked(&self) -> bool {
        if self.update.only_maintains() {
            return true;
        }
        let has = |mark| self.machine.meta.annotation(mark).is_some();
        has(capi::BLOCK_MOVE)
            && (has(capi::SKIP_REMEDIATION) || self.update.trigger() != Some(Trigger::ClusterApi))
    }
}

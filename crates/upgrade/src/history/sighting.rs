//! Finds the runs of one cluster in its objects, and says which records are behind.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use refit_api::conditions::{Health, time};
use refit_api::{
    ClusterUpgrade, EtcdSnapshot, NodePhase, NodeUpdate, RolloutPhase, RunOutcome, RunSummary, Trigger,
    UpdateRecord,
};
use refit_protocol::{Scope, printable, shortened};
use refit_runtime::{Cached, Key, Plan};
use sha2::{Digest, Sha256};

use super::{Effect, Header};
use crate::observe::TargetCluster;

pub const MOST_RECORDS: usize = 50;
const MOST_PHASES: usize = 24;
const LONGEST_TEXT: usize = 500;

/// Nodes share the writes to a record. A new outcome is written at once.
const WRITE_EVERY: SignedDuration = SignedDuration::from_secs(5);
/// Cluster API asks for one machine after another, so a pause this short is not the end of its run.
const BETWEEN_MACHINES: SignedDuration = SignedDuration::from_mins(2);
/// Machines that come this long after the end of a run to the same goal begin another.
const BETWEEN_RUNS: SignedDuration = SignedDuration::from_mins(10);

/// All of one cluster.
pub(super) struct Snapshot<'a> {
    pub target: &'a TargetCluster,
    pub records: Vec<&'a Cached<Header>>,
    pub upgrades: Vec<&'a ClusterUpgrade>,
    pub updates: Vec<&'a NodeUpdate>,
    pub deleted: Vec<&'a NodeUpdate>,
    /// Nothing may be put off, since this is the last reconcile.
    pub is_stopping: bool,
}

/// What the objects show of a run now. Its record remembers the rest.
#[derive(Debug)]
pub(crate) struct Sighting {
    pub summary: RunSummary,
    /// The name of its ClusterUpgrade.
    pub upgrade: Option<String>,
    pub updates: Vec<UpdateRecord>,
    pub snapshots: Vec<EtcdSnapshot>,
    /// The UIDs of those among `updates` that are gone.
    pub deleted: Vec<String>,
}

struct Run<'a> {
    name: String,
    summary: RunSummary,
    upgrade: Option<String>,
    updates: Vec<&'a NodeUpdate>,
    deleted: Vec<&'a NodeUpdate>,
}

pub(super) fn plan(snapshot: &Snapshot<'_>, now: Timestamp) -> Plan<Effect> {
    let mut plan = Plan::default();
    let mut runs: Vec<_> = if snapshot.target.cluster.is_some() {
        snapshot.machine_runs(now, &mut plan)
    } else {
        snapshot.upgrades.iter().filter_map(|upgrade| snapshot.run_of(upgrade, now)).collect()
    };
    let mut others = snapshot.records.clone();
    others.retain(|record| runs.iter().all(|run| run.name != record.name()));
    others.sort_by_key(|record| Reverse((&record.spec.started_at, record.name())));
    let pruned = others.split_off(MOST_RECORDS.saturating_sub(runs.len()).min(others.len()));
    let open = others.into_iter().filter(|record| !record.spec.outcome.is_an_end());
    runs.extend(open.filter_map(|record| snapshot.ended_unseen(record, now, &mut plan)));

    for mut run in runs {
        run.summary.observed = run.digest();
        let stored = snapshot.record(&run.name);
        if let Some(stored) = stored.filter(|it| it.outcome == run.summary.outcome) {
            if stored.observed == run.summary.observed && run.deleted.is_empty() {
                continue;
            }
            // Only this process still knows those that are gone.
            let is_urgent = run.deleted.iter().any(|it| it.is_control_plane()) || snapshot.is_stopping;
            let due = stored.updated_at.0 + WRITE_EVERY;
            if (stored.updated_at.0..due).contains(&now) && !is_urgent {
                plan.wake_by(due);
                continue;
            }
        }
        plan.effects
            .push(Effect::Record(Key::new(&snapshot.target.namespace, &run.name), run.sighting().into()));
    }
    plan.effects.extend(pruned.into_iter().map(|record| Effect::Prune(record.id.clone())));
    plan
}

impl<'a> Snapshot<'a> {
    fn record(&self, name: &str) -> Option<&'a RunSummary> {
        self.records.iter().find(|it| it.name() == name).map(|it| &it.spec)
    }

    fn summary(&self, to: String, started: Timestamp, now: Timestamp) -> RunSummary {
        RunSummary {
            cluster: self.target.cluster.clone(),
            requested_by: String::new(),
            from: None,
            to,
            selector: None,
            outcome: RunOutcome::Running,
            message: String::new(),
            started_at: time(started),
            ended_at: None,
            updated_at: time(now),
            nodes: 0,
            done: 0,
            observed: String::new(),
        }
    }

    /// The last run that began, while the status is about that one.
    fn run_of(&self, upgrade: &ClusterUpgrade, now: Timestamp) -> Option<Run<'a>> {
        let (run, status) = (upgrade.run()?, upgrade.status.as_ref()?);
        let name = format!("{:.8}-{}", upgrade.uid()?, run.number);
        let is_undone = matches!(status.phase, RolloutPhase::RollingBack | RolloutPhase::RolledBack);
        let stored = self.record(&name);
        let has_moved_on = !upgrade.has_begun() && !is_undone;
        let success_is_unrecorded = run.succeeded && stored.is_some_and(|it| !it.outcome.is_an_end());
        if upgrade.metadata.deletion_timestamp.is_some() || (has_moved_on && !success_is_unrecorded) {
            return None;
        }
        let outcome = match status.phase {
            _ if has_moved_on => RunOutcome::Succeeded,
            // A node that joins later does not reopen the run.
            RolloutPhase::Waiting | RolloutPhase::Upgrading | RolloutPhase::Soaking if run.succeeded => {
                RunOutcome::Succeeded
            }
            RolloutPhase::Waiting | RolloutPhase::Upgrading => RunOutcome::Running,
            RolloutPhase::Aborting => stored.map_or(RunOutcome::Running, |it| it.outcome),
            RolloutPhase::Soaking => RunOutcome::Soaking,
            RolloutPhase::Paused if status.awaits_promotion => RunOutcome::AwaitingPromotion,
            RolloutPhase::Paused => RunOutcome::Paused,
            RolloutPhase::Blocked | RolloutPhase::Refused => RunOutcome::Blocked,
            RolloutPhase::Halted => RunOutcome::Halted,
            RolloutPhase::Aborted => RunOutcome::Aborted,
            RolloutPhase::RollingBack => RunOutcome::RollingBack,
            RolloutPhase::RolledBack => RunOutcome::RolledBack,
            RolloutPhase::Succeeded => RunOutcome::Succeeded,
        };
        let goals: Vec<_> = status.started_version.iter().map(ToString::to_string).chain(run.goals).collect();
        let started = status.started_at.as_ref().map_or(now, |it| it.0);
        let summary = RunSummary {
            selector: selector_text(&run.node_selector).as_deref().map(brief),
            outcome,
            message: brief(status.message()),
            nodes: status.nodes,
            done: status.upgraded,
            ..self.summary(brief(&goals.join(", ")), started, now)
        };
        let own = |all: &[&'a NodeUpdate]| {
            all.iter().copied().filter(|it| upgrade.owns(it) && it.is_of_run(&run.id)).collect()
        };
        let (updates, deleted): (Vec<_>, _) = (own(&self.updates), own(&self.deleted));
        // Most runs of a standing order find nothing to do, and would crowd the others out.
        let is_idle = outcome.health() != Health::Stalled && !updates.iter().any(|it| is_worth_recording(it));
        if upgrade.spec.every.is_some() && stored.is_none() && is_idle {
            return None;
        }
        Some(Run { name, summary, upgrade: Some(upgrade.name_any()), updates, deleted })
    }

    /// No object sums these up, so the machines that go to one goal at about one time count as a run.
    fn machine_runs(&self, now: Timestamp, plan: &mut Plan<Effect>) -> Vec<Run<'a>> {
        let mut by_goal = BTreeMap::<String, Vec<&NodeUpdate>>::new();
        for &update in self.updates.iter().chain(&self.deleted) {
            by_goal.entry(goal_of(update)).or_default().push(update);
        }
        let created = |update: &NodeUpdate| update.creation_timestamp().map_or(now, |it| it.0);
        let mut runs = Vec::new();
        for (goal, mut all) in by_goal {
            let mut last =
                self.records.iter().filter(|it| it.spec.to == goal).max_by_key(|it| &it.spec.started_at);
            let has_ended = |it: &&&Cached<Header>| {
                matches!(it.spec.outcome, RunOutcome::Succeeded | RunOutcome::Cancelled)
            };
            let closed =
                last.filter(has_ended).and_then(|it| Some(it.spec.ended_at.as_ref()?.0 + BETWEEN_RUNS));
            let since = match closed.filter(|&closed| all.iter().any(|it| created(it) > closed)) {
                Some(closed) => last.take().map(|_| closed),
                None => last.map(|it| it.spec.started_at.0),
            };
            all.retain(|update| since.is_none_or(|since| created(update) >= since));
            let Some(first) = all.iter().min_by_key(|it| created(it)) else { continue };
            let name = last.map_or_else(
                || {
                    hex::encode(
                        &Sha256::digest(format!("{:?} {goal} {}", self.target.cluster, created(first)))[..5],
                    )
                },
                |record| record.name().into(),
            );
            let (deleted, updates): (Vec<_>, Vec<_>) =
                all.iter().copied().partition(|it| self.deleted.iter().any(|gone| std::ptr::eq(*gone, *it)));
            let requested_by = match first.trigger() {
                Some(Trigger::ClusterApi) => "Cluster API's hook",
                Some(Trigger::EksAnywhere) => "an annotation",
                Some(Trigger::Upgrade) | None => "a NodeUpdate",
            };
            let count = |number: usize| u32::try_from(number).unwrap_or(u32::MAX);
            let mut summary = RunSummary {
                requested_by: requested_by.into(),
                nodes: count(updates.len()),
                done: count(updates.iter().filter(|it| it.phase() == NodePhase::Succeeded).count()),
                ..self.summary(goal, created(first), now)
            };
            let stalled = updates.iter().find(|it| it.phase().health() == Health::Stalled);
            if let Some(update) = stalled {
                summary.outcome =
                    if update.halts_others() { RunOutcome::Halted } else { RunOutcome::Blocked };
                summary.message = brief(&format!("{}: {}", update.spec.node_name, update.problem()));
            } else if updates.iter().any(|it| it.phase() == NodePhase::Soaking) {
                summary.outcome = RunOutcome::Soaking;
            } else if updates.iter().all(|it| it.phase().is_final()) {
                let quiet_since = all.iter().filter_map(|it| last_change(it)).max().unwrap_or(now);
                let ended = last.map(|it| it.spec.outcome).filter(|_| closed.is_some());
                let has_succeeded = all.iter().any(|it| it.phase() == NodePhase::Succeeded)
                    && updates.iter().all(|it| it.phase() == NodePhase::Succeeded)
                    && (!updates.is_empty() || deleted.iter().all(|it| it.phase() == NodePhase::Succeeded));
                if let Some(ended) = ended {
                    summary.outcome = ended;
                } else if self.has_been_quiet(quiet_since, now, plan) {
                    summary.outcome =
                        if has_succeeded { RunOutcome::Succeeded } else { RunOutcome::Cancelled };
                }
            }
            runs.push(Run { name, summary, upgrade: None, updates, deleted });
        }
        runs
    }

    fn has_been_quiet(&self, since: Timestamp, now: Timestamp, plan: &mut Plan<Effect>) -> bool {
        let is_quiet = self.is_stopping || now >= since + BETWEEN_MACHINES;
        plan.wake_by((!is_quiet).then(|| since + BETWEEN_MACHINES));
        is_quiet
    }

    /// For an open record whose run no object shows any more.
    fn ended_unseen(
        &self,
        record: &Cached<Header>,
        now: Timestamp,
        plan: &mut Plan<Effect>,
    ) -> Option<Run<'a>> {
        let stored = &record.spec;
        let (outcome, message) = match &self.target.cluster {
            None => (RunOutcome::Cancelled, "its ClusterUpgrade was deleted, or asked for another run"),
            Some(_) if !self.has_been_quiet(stored.updated_at.0, now, plan) => return None,
            Some(_) if stored.nodes > 0 && stored.done == stored.nodes => (RunOutcome::Succeeded, ""),
            Some(_) => (RunOutcome::Cancelled, "its NodeUpdates were deleted"),
        };
        let summary = RunSummary { outcome, message: message.into(), ..stored.clone() };
        Some(Run {
            name: record.name().into(),
            summary,
            upgrade: None,
            updates: Vec::new(),
            deleted: Vec::new(),
        })
    }
}

impl Run<'_> {
    /// A message may hold the time, and so is no cause to write.
    fn digest(&self) -> String {
        let mut hasher = DefaultHasher::new();
        (self.summary.nodes, self.summary.done).hash(&mut hasher);
        for update in &self.updates {
            milestone(update).hash(&mut hasher);
        }
        format!("{:016x}", hasher.finish())
    }

    fn sighting(self) -> Sighting {
        let all = || self.deleted.iter().chain(&self.updates).copied();
        let from =
            all().filter_map(|it| it.status.as_ref()?.from_version.as_ref()).min_by(|a, b| a.cmp_release(b));
        let snapshot = |update: &NodeUpdate| {
            let path = brief(update.status.as_ref()?.etcd_snapshot.as_ref()?);
            Some(EtcdSnapshot { node: update.spec.node_name.clone(), path, before: goal_of(update) })
        };
        Sighting {
            updates: all().filter(|it| is_worth_recording(it)).map(update_record).collect(),
            snapshots: all().filter_map(snapshot).collect(),
            deleted: self.deleted.iter().filter_map(|it| it.uid()).collect(),
            summary: RunSummary { from: from.map(ToString::to_string).or(self.summary.from), ..self.summary },
            upgrade: self.upgrade,
        }
    }
}

/// What a record waits for. A node's other phases are written along with these.
pub fn milestone(update: &NodeUpdate) -> impl Hash + PartialEq + '_ {
    let phase = update.phase();
    let has_snapshot = update.status.as_ref().is_some_and(|it| it.etcd_snapshot.is_some());
    let is_marked = phase.is_final() || phase.is_in_service();
    (
        &update.metadata.uid,
        is_marked.then_some(phase),
        has_snapshot,
        update.spec.hold,
        phase == NodePhase::Staged,
    )
}

/// A node that was only checked and staged has nothing to tell.
pub fn is_worth_recording(update: &NodeUpdate) -> bool {
    !update.spec.hold || update.phase().health() == Health::Stalled
}

fn last_change(update: &NodeUpdate) -> Option<Timestamp> {
    Some(update.status.as_ref()?.history.last()?.at.0)
}

/// What an update does to its node, in a word or two.
fn goal_of(update: &NodeUpdate) -> String {
    match &update.spec.route.etcd_floor {
        Some(floor) if update.spec.route.scope == Scope::Etcd => format!("etcd {floor}"),
        _ if update.only_maintains() => "maintenance".into(),
        _ => update.spec.version.to_string(),
    }
}

fn update_record(update: &NodeUpdate) -> UpdateRecord {
    let history = update.status.as_ref().map_or(&[][..], |status| &status.history);
    let has_problem = update.halts_others() || update.phase().health() == Health::Stalled;
    UpdateRecord {
        id: format!("{:.8}", update.uid().unwrap_or_default()),
        node: update.spec.node_name.clone(),
        control_plane: update.is_control_plane(),
        to: goal_of(update),
        phase: update.phase(),
        problem: has_problem.then(|| brief(update.problem())),
        history: history[history.len().saturating_sub(MOST_PHASES)..].into(),
    }
}

pub fn brief(text: &str) -> String {
    printable(&shortened(text, LONGEST_TEXT))
}

/// As kubectl takes it. `None` if it selects everything.
pub fn selector_text(selector: &LabelSelector) -> Option<String> {
    let labels = selector.match_labels.iter().flatten().map(|(key, value)| format!("{key}={value}"));
    let expressions = selector.match_expressions.iter().flatten().map(|it| {
        match (&*it.operator, it.values.as_deref().unwrap_or_default()) {
            ("Exists", _) => it.key.clone(),
            ("DoesNotExist", _) => format!("!{}", it.key),
            ("In", [value]) => format!("{}={value}", it.key),
            ("NotIn", [value]) => format!("{}!={value}", it.key),
            (operator, values) => format!("{} {} ({})", it.key, operator.to_lowercase(), values.join(",")),
        }
    });
    labels.chain(expressions).reduce(|all, next| all + "," + &next)
}

//! The next move of one ClusterUpgrade.

use std::collections::HashMap;

use jiff::Timestamp;
use refit_api::{ClusterUpgradeStatus, NodeNote, NodePhase, Pacing, Procedure, RolloutPhase, conditions};
use refit_protocol::Version;
use refit_runtime::{Cached, Kind as _, Wait};

use super::Snapshot;
use crate::admission::{Halt, Round, Run, on_the_way};
use crate::observe::{ClusterState, Kind, Node, TargetCluster, Write};
use crate::plan::dropped_labels;
use crate::plan::goal::Goal;
use crate::plan::idle_limits;
use crate::plan::rollback;
use crate::plan::route::{Begun, Move, NodeGroup, Refusal, Route, Upkeep};
use crate::{CachedUpdate, CachedUpgrade, words};

pub const LISTED_PROBLEMS: usize = 20;
pub const TO_CONTINUE: &str = "run `refit resume` to continue";

pub struct Rollout<'a> {
    pub upgrade: &'a CachedUpgrade,
    pub(super) snapshot: &'a Snapshot<'a>,
    pub(super) target: TargetCluster,
    pub(super) cluster: &'a ClusterState,
    pub(super) now: Timestamp,
    pub(super) route: Result<Route<'a>, Refusal>,
    /// What the object asks for now. A rollback is of the last run that began, which may be an earlier one.
    pub(super) run: refit_api::Run,
    pub(super) procedure: Procedure,
    /// The NodeUpdates that this upgrade made, in any of its runs.
    pub(super) own: Vec<&'a CachedUpdate>,
}

/// Which upgrade has the cluster's one turn, strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Its worker halts every other upgrade until it has gone back.
    Restoring,
    NodesUnderway,
    Unfinished,
    New,
    /// A standing order may wait for days, and is never finished.
    Standing,
    None,
}

pub struct Decision {
    pub status: ClusterUpgradeStatus,
    pub message: String,
    pub writes: Vec<Write>,
    pub wake_at: Option<Timestamp>,
    /// Nodes were held only for a first list.
    pub is_not_read: bool,
}

impl Decision {
    pub(super) fn note_wait(&mut self, wait: &Wait) {
        self.wake_at = self.wake_at.into_iter().chain(wait.until).min();
        self.is_not_read |= wait.is_not_read();
    }

    pub(super) fn with(mut self, phase: RolloutPhase, message: impl Into<String>) -> Self {
        self.status.phase = phase;
        self.message = message.into();
        self
    }
}

impl<'a> Rollout<'a> {
    pub fn new(
        upgrade: &'a CachedUpgrade,
        snapshot: &'a Snapshot<'a>,
        cluster: &'a ClusterState,
        now: Timestamp,
    ) -> Self {
        let target = TargetCluster::local(snapshot.namespace);
        let run = upgrade.requested_run();
        let upkeep =
            |node: &Cached<Node>| {
                let update = snapshot.updates.get(&target.update_key(node.name()));
                upkeep_by(update.filter(|it| {
                    upgrade.owns(it) && it.is_of_run(&run.id) && it.spec.node_uid == node.id.uid
                }))
            };
        let begun = upgrade.has_begun().then_some(Begun { via: &run.via, has_succeeded: run.succeeded });
        let checked = dropped_labels::check(&upgrade.view.0).map_err(Refusal::InvalidPolicy);
        let mut route = checked.and_then(|()| Route::take(&upgrade.spec, cluster, begun, upkeep));
        if let Ok(route) = &mut route {
            route.leave_out(|node| {
                let update = snapshot.updates.get(&target.update_key(node.name()))?;
                let is_anothers = !upgrade.owns(update) && update.spec.node_uid == node.id.uid;
                if is_anothers { rollback::protects(update) } else { None }
            });
        }
        Self {
            upgrade,
            snapshot,
            target,
            cluster,
            now,
            route,
            run,
            procedure: upgrade.procedure(),
            own: snapshot
                .updates
                .in_namespace(snapshot.namespace)
                .filter(|update| upgrade.owns(update))
                .collect(),
        }
    }

    pub fn priority(&self) -> Priority {
        let has_failed = || self.answered_for().any(|update| update.halts_others());
        let has_work = self.route.as_ref().is_ok_and(|route| !route.stages.is_empty() || has_failed());
        let stands = self.upgrade.spec.every.is_some();
        let is_underway = |update: &&CachedUpdate| !(update.is_released() || (stands && update.spec.hold));
        if self.own.iter().any(|update| self.is_sent_back_again(update)) {
            Priority::Restoring
        } else if self.own.iter().any(is_underway) {
            Priority::NodesUnderway
        } else if self.rolls_back() {
            if self.to_roll_back().is_empty() { Priority::None } else { Priority::Unfinished }
        } else if !has_work || self.upgrade.is_aborted() {
            Priority::None
        } else if stands {
            Priority::Standing
        } else if self.upgrade.has_begun() && self.upgrade.phase() != RolloutPhase::Succeeded {
            Priority::Unfinished
        } else {
            Priority::New
        }
    }

    /// `ahead` names the upgrade whose turn it is, if that is another.
    pub fn decide(&self, ahead: Option<&str>, round: &mut Round<'a>) -> Decision {
        let mut decision = self.decide_in_run(ahead, round);
        self.ask_again(&mut decision);
        self.repeat(decision)
    }

    fn decide_in_run(&self, ahead: Option<&str>, round: &mut Round<'a>) -> Decision {
        let mut decision = self.tidy(round, ahead.is_some());
        let is_retrying = self.is_retrying();
        if !is_retrying && let Some(token) = self.upgrade.pending_retry() {
            decision.status.last_handled_retry = Some(token.clone());
        }
        if self.rolls_back() && !self.upgrade.is_paused() {
            return self.roll_back(decision, ahead, round);
        }
        let wait = if ahead.is_none() { self.restore_unhealthy(&mut decision, round) } else { None };
        let restoring = wait.map(|wait| format!("; to be restored: {wait}")).unwrap_or_default();
        let finishing = match &*decision.status.in_progress {
            [] => String::new(),
            nodes => format!("; finishing {}", words::some_of(nodes)),
        };
        if self.rolls_back() {
            return decision
                .with(RolloutPhase::Paused, format!("the rollback is paused{finishing}; {TO_CONTINUE}"));
        }
        // An abort does not wait for a soak, which disturbs nothing.
        let route = match &self.route {
            _ if self.upgrade.is_aborted() && (!finishing.is_empty() || self.is_releasing()) => {
                return decision.with(RolloutPhase::Aborting, format!("nothing new starts{finishing}"));
            }
            Err(_) if self.upgrade.is_aborted() => return decision.with(RolloutPhase::Aborted, "aborted"),
            Err(refusal) => return decision.with(RolloutPhase::Refused, format!("{refusal}{finishing}")),
            Ok(route) => route,
        };
        let run = self.as_run(route, 0);
        let halt = round.halt(&run);
        let tally = format!(
            "{} of {} {}",
            decision.status.upgraded,
            words::count(route.selected.len(), "node"),
            if self.upgrade.spec.maintains() { "done" } else { "upgraded" }
        );
        let is_released = finishing.is_empty() && self.own.iter().all(|update| update.is_released());
        let is_known = route.releases.unresolved().is_empty();
        if route.up_to_date() == route.selected.len() && is_known && is_released && halt.is_none() {
            let problem = route.old_server(self.cluster);
            self.begin(&mut decision.status, problem.is_none());
            match problem {
                Some(problem) => decision.with(RolloutPhase::Blocked, problem),
                None => decision.with(RolloutPhase::Succeeded, tally),
            }
        } else if self.upgrade.is_aborted() {
            decision.with(RolloutPhase::Aborted, format!("aborted with {tally}; {TO_CONTINUE}"))
        } else if is_retrying {
            decision.with(RolloutPhase::Upgrading, format!("{tally}; retrying{restoring}"))
        } else if let Some(halt @ Halt::Failures { .. }) = &halt {
            decision.with(
                RolloutPhase::Halted,
                format!("{halt}{finishing}{restoring}; run `refit resume` to try again"),
            )
        } else if self.upgrade.is_paused() {
            decision.with(RolloutPhase::Paused, format!("{tally}{finishing}; {TO_CONTINUE}"))
        } else if let Some(ahead) = ahead
            && !route.stages.is_empty()
        {
            decision.with(
                RolloutPhase::Waiting,
                format!("waiting for ClusterUpgrade {ahead} to finish or be aborted"),
            )
        } else if let Some(halt) = halt {
            decision.with(RolloutPhase::Halted, format!("{halt}{finishing}{restoring}"))
        } else {
            self.begin(&mut decision.status, false);
            if route.is_certain(self.cluster) {
                self.advance(route, &run, decision, &tally, round)
            } else {
                self.learn_route(route, decision, &tally)
            }
        }
    }

    /// What holds in every phase: the counts, and the NodeUpdates that have to go.
    fn tidy(&self, round: &Round<'a>, is_behind: bool) -> Decision {
        let mut status = self.upgrade.status.clone().unwrap_or_default();
        let route = self.route.as_ref().ok();
        let next: HashMap<&str, &Move<'_>> = route
            .iter()
            .flat_map(|route| route.next_moves())
            .map(|(_, next)| (next.node.name(), next))
            .collect();
        let stalled = self.own.iter().filter(|update| is_stalled(update));
        let stalled = stalled
            .map(|update| NodeNote { node: update.spec.node_name.clone(), message: update.message().into() });
        let excluded = route.iter().flat_map(|route| route.excluded.iter().cloned());
        let goal = route.and_then(|route| route.target.as_ref()).map(Goal::kubernetes);
        let unproven = self
            .own
            .iter()
            .filter(|update| (!update.spec.hold && !update.is_released()) || is_stalled(update));
        let counts_as_done =
            |node: &Cached<Node>| !next.contains_key(node.name()) && goal.is_some_and(|it| it.is_met(node));
        let unproven = unproven.filter(|update| self.cluster.node_of(update).is_some_and(counts_as_done));
        let count = |nodes: usize| u32::try_from(nodes).unwrap_or(u32::MAX);
        status.nodes = count(route.map_or(0, |route| route.selected.len()));
        status.upgraded = count(route.map_or(0, Route::up_to_date).saturating_sub(unproven.count()));
        let unfinished = route.filter(|route| !route.stages.is_empty());
        let idle = unfinished
            .iter()
            .flat_map(|it| idle_limits::of(self.pacing(), &it.workers().collect::<Vec<_>>()));
        status.problems = stalled.chain(excluded).chain(idle).take(LISTED_PROBLEMS).collect();
        status.in_progress = self.in_progress(round);
        status.awaits_promotion = false;
        status.run = if self.upgrade.has_begun() { Some(self.run.clone()) } else { self.upgrade.run() };
        let live = self.own.iter().filter(|update| update.metadata.deletion_timestamp.is_none());
        let makes_way = is_behind && self.upgrade.spec.every.is_some();
        let unwanted = live.filter(|update| {
            (makes_way && update.spec.hold && !update.phase().is_final() && !round.has_slot(update))
                || self.is_unwanted(update, next.get(&*update.spec.node_name).copied(), round)
        });
        let writes = unwanted
            .map(|update| Kind::NodeUpdate.delete(&update.id))
            .chain(self.spent_questions(is_behind))
            .collect();
        Decision { status, message: String::new(), writes, wake_at: None, is_not_read: false }
    }

    pub(super) fn in_progress(&self, round: &Round<'a>) -> Vec<String> {
        let admitted = self.own.iter().filter(|update| round.has_slot(update));
        admitted.map(|update| update.spec.node_name.clone()).collect()
    }

    /// From the stage with that number on.
    pub(super) fn as_run<'r>(&'r self, route: &'r Route<'a>, stage: usize) -> Run<'r, 'a> {
        let updates: Vec<_> = self.own.iter().copied().filter(|update| self.is_current(update)).collect();
        let stages = route.stages.get(stage..).unwrap_or_default();
        let version = self.canary_version(route);
        let is_earlier_canary =
            |update: &&CachedUpdate| update.spec.soak.is_some() && on_the_way(update) == version.as_ref();
        let moves = stages.iter().take(1).flat_map(|stage| &stage.moves);
        Run {
            stages,
            earlier_canaries: updates.iter().copied().filter(is_earlier_canary).collect(),
            updates,
            queue: moves.filter_map(|it| self.staged_update_for(it)).collect(),
            answers_for: self.answered_for().collect(),
            is_promoted: self.upgrade.is_promoted_at(version.as_ref()),
            stops_for_blockers: self.upgrade.spec.every.is_none(),
            ..Run::of(route, self.pacing(), &self.procedure)
        }
    }

    /// The version of the canaries that the first stage depends on, unless they are at their routes' end.
    pub(super) fn canary_version(&self, route: &Route<'a>) -> Option<Version> {
        let stage = route.stages.first()?;
        if stage.group == NodeGroup::Workers {
            return stage.on_the_way().cloned();
        }
        let canaries = self.own.iter().filter(|update| update.spec.soak.is_some() && self.is_current(update));
        let versions: Vec<_> = canaries.map(|update| on_the_way(update)).collect::<Option<_>>()?;
        versions.into_iter().max_by(|one, other| one.cmp_release(other)).cloned()
    }

    /// An earlier run's failure counts only until its node is back in service.
    fn answered_for(&self) -> impl Iterator<Item = &'a CachedUpdate> {
        self.own
            .iter()
            .copied()
            .filter(|update| self.is_current(update) || !update.is_released() || update.needs_repair())
    }

    pub(super) fn is_current(&self, update: &CachedUpdate) -> bool {
        update.is_of_run(&self.run.id) && self.is_for_version(update)
    }

    pub(super) fn is_for_version(&self, update: &CachedUpdate) -> bool {
        update.only_maintains()
            || self.upgrade.spec.exact_version().is_none_or(|it| update.last_version() == it)
    }

    pub(super) fn is_releasing(&self) -> bool {
        self.own.iter().any(|update| !update.is_released() && !update.phase().is_in_service())
    }

    fn rolls_back(&self) -> bool {
        self.upgrade.is_rolled_back() && !self.upgrade.is_aborted()
    }

    pub(super) fn pacing(&self) -> &'a Pacing {
        &self.upgrade.spec.pacing
    }

    fn begin(&self, status: &mut ClusterUpgradeStatus, has_succeeded: bool) {
        if !self.upgrade.has_begun() {
            status.started_version.clone_from(&self.upgrade.spec.version);
            status.started_at = Some(conditions::time(self.now));
        }
        let mut run = refit_api::Run { succeeded: self.run.succeeded || has_succeeded, ..self.run.clone() };
        // The cluster forgets a version once its control planes have moved on.
        self.remember(&mut run, self.route.iter().flat_map(|route| route.releases.resolved()));
        status.run = Some(run);
    }
}

/// By a node's NodeUpdate in this run.
fn upkeep_by(update: Option<&CachedUpdate>) -> Upkeep<'_> {
    match update.filter(|it| it.spec.route.later.is_empty()) {
        Some(update) if update.phase() == NodePhase::Succeeded => Upkeep::Done,
        update => update.and_then(|it| it.due()).map_or(Upkeep::Unknown, Upkeep::Due),
    }
}

pub fn is_stalled(update: &CachedUpdate) -> bool {
    update.phase().health() == conditions::Health::Stalled
}

//! The next move of one ClusterUpgrade.

use std::collections::HashSet;

use jiff::Timestamp;
use refit_api::{ClusterUpgradeStatus, NodeNote, Pacing, RolloutPhase, conditions};

use super::{Effect, Refusal, Snapshot, Survey};
use crate::admission;
use crate::observe::ClusterState;
use crate::observe::targets::TargetCluster;
use crate::{CachedUpdate, CachedUpgrade, words};

const LISTED_PROBLEMS: usize = 20;

pub struct Rollout<'a> {
    pub upgrade: &'a CachedUpgrade,
    pub(super) snapshot: &'a Snapshot<'a>,
    pub(super) target_cluster: TargetCluster,
    pub(super) cluster: &'a ClusterState,
    pub(super) survey: Result<Survey<'a>, Refusal>,
    /// The NodeUpdates that this upgrade made.
    pub(super) own: Vec<&'a CachedUpdate>,
}

/// How strong an upgrade's claim to the cluster's one turn is, strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    NodesUnderway,
    Unfinished,
    New,
    None,
}

pub struct Decision {
    pub status: ClusterUpgradeStatus,
    pub message: String,
    pub effects: Vec<Effect>,
    pub wake_at: Option<Timestamp>,
    /// Nodes were held up only for a first list.
    pub is_premature: bool,
}

impl Decision {
    pub(super) fn wake_by(&mut self, time: Option<Timestamp>) {
        self.wake_at = self.wake_at.into_iter().chain(time).min();
    }

    pub(super) fn with(mut self, phase: RolloutPhase, message: impl Into<String>) -> Self {
        self.status.phase = phase;
        self.message = message.into();
        self
    }
}

impl<'a> Rollout<'a> {
    pub fn new(upgrade: &'a CachedUpgrade, snapshot: &'a Snapshot<'a>, cluster: &'a ClusterState) -> Self {
        let own =
            snapshot.updates.in_namespace(snapshot.namespace).filter(|update| upgrade.owns(update)).collect();
        Self {
            upgrade,
            snapshot,
            target_cluster: TargetCluster::local(snapshot.namespace),
            cluster,
            survey: Survey::take(&upgrade.spec, cluster, upgrade.has_begun()),
            own,
        }
    }

    pub fn claim(&self) -> Claim {
        let has_work =
            self.survey.as_ref().is_ok_and(|survey| !survey.behind.is_empty() || !self.failures().is_empty());
        let finished = self.upgrade.phase() == RolloutPhase::Succeeded;
        if self.own.iter().any(|update| !update.is_released()) {
            Claim::NodesUnderway
        } else if self.upgrade.is_rolled_back() && !self.upgrade.is_aborted() {
            if self.to_roll_back().is_empty() { Claim::None } else { Claim::Unfinished }
        } else if !has_work || self.upgrade.is_aborted() {
            Claim::None
        } else if self.upgrade.has_begun() && !finished {
            Claim::Unfinished
        } else {
            Claim::New
        }
    }

    /// `ahead` names the upgrade whose turn it is, if that is another.
    pub fn decide(&self, ahead: Option<&str>, now: Timestamp) -> Decision {
        let running: Vec<_> =
            self.own.iter().filter(|u| u.is_disruptive()).map(|u| u.spec.node_name.clone()).collect();
        let mut decision = self.tidy(running);
        let retrying = self.is_retrying();
        if !retrying && let Some(token) = self.upgrade.pending_retry() {
            decision.status.last_handled_retry = Some(token.clone());
        }

        if self.upgrade.is_rolled_back() && !self.upgrade.is_aborted() && !self.upgrade.is_paused() {
            return self.roll_back(decision, ahead, now);
        }
        let holdup = if ahead.is_none() { self.restore_unhealthy(&mut decision, now) } else { None };
        let held_up = holdup.map(|it| format!("; to be restored: {}", it.reason)).unwrap_or_default();

        let finishing = match &*decision.status.in_progress {
            [] => String::new(),
            nodes => format!("; finishing {}", words::some_of(nodes)),
        };
        if self.upgrade.is_rolled_back() && !self.upgrade.is_aborted() {
            let message = format!("the rollback is paused{finishing}; `refit resume` goes on");
            return decision.with(RolloutPhase::Paused, message);
        }
        let settled = self.own.iter().all(|update| update.is_released());
        // An abort does not wait for a soak, which disturbs nothing.
        let stopping = !finishing.is_empty()
            || self.own.iter().any(|update| !update.is_released() && !update.phase().is_in_service());
        let survey = match &self.survey {
            _ if self.upgrade.is_aborted() && stopping => {
                return decision.with(RolloutPhase::Aborting, format!("nothing new starts{finishing}"));
            }
            Err(_) if self.upgrade.is_aborted() => return decision.with(RolloutPhase::Aborted, "aborted"),
            Err(refusal) => return decision.with(RolloutPhase::Refused, format!("{refusal}{finishing}")),
            Ok(survey) => survey,
        };
        let failures = self.failures();
        let tally = format!(
            "{} of {} upgraded",
            decision.status.upgraded,
            words::count(survey.selected.len(), "node")
        );

        if survey.up_to_date() == survey.selected.len() && settled && failures.is_empty() {
            self.begin(&mut decision.status, now);
            match survey.old_server(self.cluster, &self.upgrade.spec.version) {
                Some(problem) => decision.with(RolloutPhase::Blocked, problem),
                None => decision.with(RolloutPhase::Succeeded, tally),
            }
        } else if self.upgrade.is_aborted() {
            decision.with(RolloutPhase::Aborted, format!("aborted with {tally}; `refit resume` goes on"))
        } else if retrying {
            decision.with(RolloutPhase::Upgrading, format!("{tally}; retrying{held_up}"))
        } else if !failures.is_empty() {
            let said: Vec<_> = failures
                .iter()
                .map(|it| format!("{}: {}", it.spec.node_name, it.problem().trim_end_matches('.')))
                .collect();
            let (exceeded, first) = (admission::exceeded(&failures, self.pacing()), words::first_of(&said));
            decision.with(
                RolloutPhase::Halted,
                format!("{exceeded}{first}{finishing}{held_up}; `refit resume` tries again"),
            )
        } else if self.upgrade.is_paused() {
            decision.with(RolloutPhase::Paused, format!("{tally}{finishing}; `refit resume` goes on"))
        } else if let Some(ahead) = ahead.filter(|_| !survey.behind.is_empty()) {
            decision.with(
                RolloutPhase::Waiting,
                format!("waiting for ClusterUpgrade {ahead} to finish or be aborted"),
            )
        } else if let Some(repair) = self.repair_left_by_others().filter(|_| !survey.behind.is_empty()) {
            decision.with(RolloutPhase::Halted, format!("{repair}{finishing}{held_up}"))
        } else {
            self.begin(&mut decision.status, now);
            self.advance(survey, decision, &tally, now)
        }
    }

    /// What holds in every phase: the counts, and the NodeUpdates that have to go.
    fn tidy(&self, running: Vec<String>) -> Decision {
        let mut status = self.upgrade.status.clone().unwrap_or_default();
        let survey = self.survey.as_ref().ok();
        let behind: HashSet<&str> =
            survey.iter().flat_map(|survey| &survey.behind).map(|node| node.name()).collect();
        let stalled = self.own.iter().filter(|update| is_stalled(update));
        let stalled = stalled
            .map(|update| NodeNote { node: update.spec.node_name.clone(), message: update.message().into() });
        let excluded = survey.iter().flat_map(|survey| survey.excluded.iter().cloned());
        let unproven = self
            .own
            .iter()
            .filter(|update| (!update.spec.hold && !update.is_released()) || is_stalled(update));
        let unproven = unproven.filter(|update| {
            self.cluster.node_of(update).is_some_and(|node| node.runs(&self.upgrade.spec.version))
        });
        let count = |nodes: usize| u32::try_from(nodes).unwrap_or(u32::MAX);

        status.nodes = count(survey.map_or(0, |survey| survey.selected.len()));
        status.upgraded = count(survey.map_or(0, Survey::up_to_date).saturating_sub(unproven.count()));
        status.problems = stalled.chain(excluded).take(LISTED_PROBLEMS).collect();
        status.in_progress = running;
        status.awaits_promotion = false;

        let live = self.own.iter().filter(|update| update.metadata.deletion_timestamp.is_none());
        let unwanted =
            live.filter(|update| self.is_unwanted(update, behind.contains(&*update.spec.node_name)));
        let effects = unwanted.map(|update| Effect::Delete(update.id.clone())).collect();
        Decision { status, message: String::new(), effects, wake_at: None, is_premature: false }
    }

    /// The NodeUpdates that halt the rollout.
    fn failures(&self) -> Vec<&'a CachedUpdate> {
        let failed = self.own.iter().copied().filter(|update| {
            let superseded = update.spec.version != self.upgrade.spec.version
                && update.is_released()
                && !update.needs_repair();
            update.halts_others() && !superseded
        });
        admission::halting(failed.collect(), self.pacing())
    }

    /// What to do about a host that another upgrade, or a person, left broken. No retry clears that.
    fn repair_left_by_others(&self) -> Option<String> {
        let namespace = self.snapshot.namespace;
        let mut here =
            self.snapshot.updates.in_namespace(namespace).filter(|it| self.target_cluster.holds(it));
        let broken = here.find(|update| self.awaits_repair(update) && !self.upgrade.owns(update))?;
        let (node, problem, name) =
            (&broken.spec.node_name, broken.problem().trim_end_matches('.'), broken.name());
        Some(format!("{node}: {problem}; then run `kubectl -n {namespace} delete nodeupdate {name}`"))
    }

    pub(super) fn pacing(&self) -> &'a Pacing {
        &self.upgrade.spec.pacing
    }

    fn begin(&self, status: &mut ClusterUpgradeStatus, now: Timestamp) {
        if !self.upgrade.has_begun() {
            status.started_version = Some(self.upgrade.spec.version.clone());
            status.started_at = Some(conditions::time(now));
        }
    }
}

pub fn is_stalled(update: &CachedUpdate) -> bool {
    update.phase().health() == conditions::Health::Stalled
}

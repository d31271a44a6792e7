//! The next move of one ClusterUpgrade.

use std::collections::HashSet;

use jiff::Timestamp;
use kube::Resource;
use refit_api::{
    ClusterUpgradeStatus, NodeNote, NodePhase, NodeUpdate, NodeUpdateSpec, RolloutPhase, Trigger, conditions,
    names,
};
use refit_runtime::{Key, Seen};

use super::admission::{Admission, Holdup, staged_ahead};
use super::{Effect, Refusal, Snapshot, Survey};
use crate::cluster::{ClusterState, Node};
use crate::{SeenUpdate, SeenUpgrade, words};

const LISTED_PROBLEMS: usize = 20;

pub struct Rollout<'a> {
    pub upgrade: &'a SeenUpgrade,
    snapshot: &'a Snapshot<'a>,
    cluster: &'a ClusterState,
    survey: Result<Survey<'a>, Refusal>,
    /// The NodeUpdates that this upgrade made.
    own: Vec<&'a SeenUpdate>,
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
}

impl Decision {
    fn with(mut self, phase: RolloutPhase, message: impl Into<String>) -> Self {
        self.status.phase = phase;
        self.message = message.into();
        self
    }
}

impl<'a> Rollout<'a> {
    pub fn new(upgrade: &'a SeenUpgrade, snapshot: &'a Snapshot<'a>, cluster: &'a ClusterState) -> Self {
        let own =
            snapshot.updates.in_namespace(snapshot.namespace).filter(|update| upgrade.owns(update)).collect();
        Self {
            upgrade,
            snapshot,
            cluster,
            survey: Survey::take(&upgrade.spec, cluster, upgrade.has_begun()),
            own,
        }
    }

    pub fn claim(&self) -> Claim {
        let has_work = self
            .survey
            .as_ref()
            .is_ok_and(|survey| !survey.behind.is_empty() || self.failures().next().is_some());
        let finished = self.upgrade.phase() == RolloutPhase::Succeeded;
        if self.own.iter().any(|update| !update.is_settled()) {
            Claim::NodesUnderway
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
        let finishing = match &*running {
            [] => String::new(),
            nodes => format!("; finishing {}", words::some_of(nodes)),
        };
        let mut decision = self.tidy(running);
        let retrying = self.is_retrying();
        if !retrying && let Some(token) = self.upgrade.pending_retry() {
            decision.status.last_handled_retry = Some(token.clone());
        }

        let settled = self.own.iter().all(|update| update.is_settled());
        let survey = match &self.survey {
            _ if self.upgrade.is_aborted() && !settled => {
                return decision.with(RolloutPhase::Aborting, format!("nothing new starts{finishing}"));
            }
            Err(_) if self.upgrade.is_aborted() => return decision.with(RolloutPhase::Aborted, "aborted"),
            Err(refusal) => return decision.with(RolloutPhase::Refused, format!("{refusal}{finishing}")),
            Ok(survey) => survey,
        };
        let failures: Vec<_> = self
            .failures()
            .map(|update| format!("{}: {}", update.spec.node_name, update.message()))
            .collect();
        let tally = format!(
            "{} of {} upgraded",
            decision.status.upgraded,
            words::count(survey.selected.len(), "node")
        );

        if survey.up_to_date() == survey.selected.len() && settled && failures.is_empty() {
            self.begin(&mut decision.status, now);
            decision.with(RolloutPhase::Succeeded, tally)
        } else if self.upgrade.is_aborted() {
            decision.with(RolloutPhase::Aborted, format!("aborted with {tally}; `refit resume` goes on"))
        } else if retrying {
            decision.with(RolloutPhase::Upgrading, format!("{tally}; retrying"))
        } else if !failures.is_empty() {
            decision.with(
                RolloutPhase::Halted,
                format!("{}{finishing}; `refit resume` tries again", words::first_of(&failures)),
            )
        } else if self.upgrade.is_paused() {
            decision.with(RolloutPhase::Paused, format!("{tally}{finishing}; `refit resume` goes on"))
        } else if let Some(ahead) = ahead.filter(|_| !survey.behind.is_empty()) {
            decision.with(
                RolloutPhase::Waiting,
                format!("waiting for ClusterUpgrade {ahead} to finish or be aborted"),
            )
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
        let unproven = self.own.iter().filter(|update| update.is_disruptive() || is_stalled(update));
        let unproven = unproven.filter(|update| {
            self.cluster.node_of(update).is_some_and(|node| node.runs(&self.upgrade.spec.version))
        });
        let count = |nodes: usize| u32::try_from(nodes).unwrap_or(u32::MAX);

        status.nodes = count(survey.map_or(0, |survey| survey.selected.len()));
        status.upgraded = count(survey.map_or(0, Survey::up_to_date).saturating_sub(unproven.count()));
        status.problems = stalled.chain(excluded).take(LISTED_PROBLEMS).collect();
        status.in_progress = running;

        let live = self.own.iter().filter(|update| update.metadata.deletion_timestamp.is_none());
        let unwanted =
            live.filter(|update| self.is_unwanted(update, behind.contains(&*update.spec.node_name)));
        let effects = unwanted.map(|update| Effect::Delete(update.id.clone())).collect();
        Decision { status, message: String::new(), effects, wake_at: None }
    }

    /// A retry is a new NodeUpdate, so a failed one is unwanted once there is cause to try again.
    fn is_unwanted(&self, update: &SeenUpdate, behind: bool) -> bool {
        let spec = &self.upgrade.spec;
        let other_target = update.spec.version != spec.version;
        let outdated = other_target || update.spec.procedure != spec.procedure;
        let node = self.cluster.node_of(update);
        match update.phase() {
            phase if !phase.is_final() && self.upgrade.is_aborted() => !update.is_committed(),
            phase if !phase.is_final() => {
                // A check that began before the repair could still fail for the old cause.
                let doubtful = phase != NodePhase::Staged && self.is_retrying();
                update.spec.hold && (outdated || doubtful || !behind || node.is_none_or(|node| !node.ready))
            }
            _ if !update.is_settled() => false,
            NodePhase::Cancelled => true,
            NodePhase::Succeeded => node.is_none(),
            _ if self.upgrade.pending_retry().is_some() => self.still_ails(update) == Some(false),
            _ if other_target && self.survey.is_ok() => !update.needs_repair(),
            NodePhase::Blocked if !update.is_control_plane() => {
                outdated || !behind || node.is_none() || self.cluster.has_unblocked(update)
            }
            _ => false,
        }
    }

    fn is_retrying(&self) -> bool {
        let may_go = |update: &&SeenUpdate| is_stalled(update) && self.still_ails(update) != Some(true);
        self.upgrade.pending_retry().is_some() && self.own.iter().any(may_go)
    }

    /// A host that failed with its Node at the target gets no new update, so only its health can clear it.
    /// `None` while that is unknown.
    fn still_ails(&self, update: &SeenUpdate) -> Option<bool> {
        let node = self
            .cluster
            .node_of(update)
            .filter(|node| update.needs_repair() && node.runs(&update.spec.version));
        let Some(node) = node else { return Some(false) };
        Some(!node.ready || !self.cluster.unready_components(node.name()).ok()?.is_empty())
    }

    fn advance(&self, survey: &Survey<'a>, mut decision: Decision, tally: &str, now: Timestamp) -> Decision {
        let leaving: HashSet<&Key> = decision.effects.iter().filter_map(Effect::deleted).collect();
        let staging = self
            .own
            .iter()
            .any(|update| update.spec.hold && !update.is_settled() && update.phase() != NodePhase::Staged);
        let prepare = self.prepare(survey, &leaving);

        let held = |node: &Seen<Node>| {
            self.update_of(node).filter(|update| {
                let stays = update.metadata.deletion_timestamp.is_none() && !leaving.contains(&update.id.key);
                self.upgrade.owns(update) && update.spec.hold && !update.phase().is_final() && stays
            })
        };
        let preparing = staging || !prepare.is_empty();
        // A control plane cannot be taken back, so it waits until every check under way has passed.
        let candidates = survey.behind.iter().copied().filter(|node| !(node.is_control_plane() && preparing));
        let on_its_way = |node: &Seen<Node>| {
            let making_way =
                |old: &SeenUpdate| old.metadata.deletion_timestamp.is_some() && !old.is_disruptive();
            prepare.iter().any(|effect| effect.update_name() == Some(&self.key_of(node).name))
                || self.update_of(node).is_some_and(|old| making_way(old) || leaving.contains(&old.id.key))
        };
        let mut line: Vec<_> =
            candidates.filter(|node| node.ready && (held(node).is_some() || on_its_way(node))).collect();
        // A place that the status promised is honoured first: a rival leader may be about to use it.
        let promised = self.upgrade.status.as_ref().map_or(&[][..], |status| &status.in_progress);
        line.sort_by_key(|node| !promised.iter().any(|name| name == node.name()));

        let is_here =
            |it: &SeenUpdate| it.id.key.namespace == self.snapshot.namespace && it.cluster().is_none();
        let busy = self.cluster.busy(self.snapshot.updates, is_here);
        let admission =
            Admission { survey, cluster: self.cluster, target: &self.upgrade.spec.version, busy: &busy };
        let (mut admitted, holdup) = match admission.admit(&line) {
            Ok(admitted) => (admitted, None),
            Err(holdup) => (Vec::new(), Some(holdup)),
        };
        // A node that is not staged yet keeps its place: the plan's order holds, and a retry goes first.
        admitted.retain(|node| held(node).is_some_and(|update| update.phase() == NodePhase::Staged));

        let changing =
            !decision.effects.is_empty() || self.own.iter().any(|u| u.metadata.deletion_timestamp.is_some());
        decision.status.in_progress.extend(admitted.iter().map(|node| node.name().to_owned()));
        decision.status.in_progress.sort();
        let admit = admitted.iter().filter_map(|node| Some(Effect::Admit(self.update_of(node)?.id.clone())));
        decision.effects = admit.chain(decision.effects).chain(prepare).collect();

        if !decision.status.in_progress.is_empty() {
            let message = format!("{tally}; working on {}", words::some_of(&decision.status.in_progress));
            return decision.with(RolloutPhase::Upgrading, message);
        }
        if preparing || changing {
            return decision.with(RolloutPhase::Upgrading, format!("{tally}; checking and staging nodes"));
        }
        let holdup = holdup.unwrap_or_else(|| self.remainder(survey, &decision.status.problems));
        decision.wake_at = holdup.blocks_from.filter(|&from| from > now);
        let blocked = holdup.blocks_from.is_some_and(|from| from <= now);
        decision.with(
            if blocked { RolloutPhase::Blocked } else { RolloutPhase::Waiting },
            format!("{tally}; {}", holdup.reason),
        )
    }

    /// Gives the next nodes in line a held NodeUpdate, first clearing away what an earlier upgrade left.
    fn prepare(&self, survey: &Survey<'a>, leaving: &HashSet<&Key>) -> Vec<Effect> {
        let in_line = survey.behind.iter().filter(|node| match self.update_of(node) {
            _ if !node.ready => false,
            None => !self.snapshot.updates.unreadable().contains_key(&self.key_of(node)),
            Some(update) => !(update.is_disruptive() || (is_stalled(update) && self.upgrade.owns(update))),
        });
        let next = in_line.take(staged_ahead(survey.budget));
        next.filter_map(|node| match self.update_of(node) {
            None => Some(Effect::Prepare(Box::new(self.new_update(node)))),
            Some(old) if old.metadata.deletion_timestamp.is_some() || leaving.contains(&old.id.key) => None,
            Some(old) => old.is_settled().then(|| Effect::Delete(old.id.clone())),
        })
        .collect()
    }

    /// Why nodes remain although none can start.
    fn remainder(&self, survey: &Survey<'a>, problems: &[NodeNote]) -> Holdup {
        let (ready, unready): (Vec<&Seen<Node>>, Vec<_>) = survey.behind.iter().partition(|node| node.ready);
        let unexplained =
            ready.iter().filter(|node| self.update_of(node).is_none_or(|update| !is_stalled(update)));
        let (unreadable, taken): (Vec<&&Seen<Node>>, Vec<_>) =
            unexplained.partition(|node| self.update_of(node).is_none());
        let names = |nodes: &[&&Seen<Node>]| words::some_of(nodes.iter().map(|node| node.name()));
        if !taken.is_empty() {
            Holdup::passing(format!(
                "waiting for the NodeUpdate that something else made for {}",
                names(&taken)
            ))
        } else if !unready.is_empty() {
            let names = words::some_of(unready.iter().map(|node| node.name()));
            Holdup::by(unready, format!("waiting for {names} to be Ready, or to be removed"))
        } else if !unreadable.is_empty() {
            Holdup::lasting(format!(
                "the NodeUpdate of {} cannot be read; delete it or use a newer Refit",
                names(&unreadable)
            ))
        } else {
            Holdup::lasting(words::first_of(problems))
        }
    }

    /// The NodeUpdates that halt the rollout.
    fn failures(&self) -> impl Iterator<Item = &'a SeenUpdate> {
        self.own.iter().copied().filter(|update| {
            let superseded = update.spec.version != self.upgrade.spec.version
                && update.is_settled()
                && !update.needs_repair();
            update.halts_others() && !superseded
        })
    }

    fn begin(&self, status: &mut ClusterUpgradeStatus, now: Timestamp) {
        if !self.upgrade.has_begun() {
            status.started_version = Some(self.upgrade.spec.version.clone());
            status.started_at = Some(conditions::time(now));
        }
    }

    fn new_update(&self, node: &Seen<Node>) -> NodeUpdate {
        let spec = NodeUpdateSpec {
            hold: true,
            procedure: self.upgrade.spec.procedure.clone(),
            ..NodeUpdateSpec::new(node.name(), &node.id.uid, self.upgrade.spec.version.clone())
        };
        let mut update = NodeUpdate::new(&self.key_of(node).name, spec);
        update.metadata.namespace = Some(self.snapshot.namespace.to_owned());
        update.metadata.labels = Some([(names::TRIGGER.to_owned(), Trigger::Upgrade.to_string())].into());
        update.metadata.finalizers = Some(vec![names::FINALIZER.to_owned()]);
        update.metadata.owner_references = self.upgrade.controller_owner_ref(&()).map(|owner| vec![owner]);
        update
    }

    fn key_of(&self, node: &Seen<Node>) -> Key {
        Key::new(self.snapshot.namespace, names::node_update(None, node.name()))
    }

    fn update_of(&self, node: &Seen<Node>) -> Option<&'a SeenUpdate> {
        self.snapshot.updates.get(&self.key_of(node))
    }
}

fn is_stalled(update: &SeenUpdate) -> bool {
    update.phase().health() == conditions::Health::Stalled
}

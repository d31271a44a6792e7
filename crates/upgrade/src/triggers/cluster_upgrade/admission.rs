//! Who may go down next. A shared budget cannot be decided node by node, so it is decided only here.

use jiff::Timestamp;
use refit_api::{NodePhase, RolloutPhase};
use refit_runtime::Cached;

use super::progress::{Decision, Rollout, is_stalled};
use super::{Effect, Survey, ailing_peer, heed_control_planes};
use crate::admission::{self, Canaries, Choice, Grant, Holdup, Turn, claims};
use crate::node::why_not_begun;
use crate::observe::{Busy, Node};
use crate::plan::skew::Skew;

use crate::{CachedUpdate, words};

impl<'a> Rollout<'a> {
    /// Checks every node, then starts those that have a place, or says why none has.
    pub(super) fn advance(
        &self,
        survey: &Survey<'a>,
        mut decision: Decision,
        tally: &str,
        now: Timestamp,
    ) -> Decision {
        let prepare = self.prepare(survey, &decision.effects);
        let unchecked = self.unchecked(survey);
        decision.effects.extend(prepare);
        let current =
            self.own.iter().copied().filter(|update| update.spec.version == self.upgrade.spec.version);
        let canaries = Canaries::among(current, self.pacing().canary.as_ref(), self.upgrade.is_promoted());

        // No node starts while a check that could halt the rollout is still open.
        let holdup = if unchecked.is_empty() && decision.effects.is_empty() {
            self.admit(survey, &canaries, &mut decision, now).err()
        } else {
            None
        };
        decision.wake_by(holdup.as_ref().and_then(|holdup| holdup.changes_at(now)));
        let soaking: Vec<_> = self.own.iter().filter(|update| update.phase().is_in_service()).collect();

        let has_findings =
            |update: &&&CachedUpdate| update.status.as_ref().is_some_and(|it| !it.findings.is_empty());
        let refused = self.own.iter().filter(has_findings).find_map(|update| why_not_begun(update));

        let (phase, doing) = if let Some(reason) = refused {
            (RolloutPhase::Blocked, reason.to_owned())
        } else if !decision.status.in_progress.is_empty() {
            let lack = |it: &&CachedUpdate| Some(format!("; {}: {}", it.spec.node_name, why_not_begun(it)?));
            let lack = self.own.iter().find_map(lack).unwrap_or_default();
            (
                RolloutPhase::Upgrading,
                format!("working on {}{lack}", words::some_of(&decision.status.in_progress)),
            )
        } else if !unchecked.is_empty() || !decision.effects.is_empty() && holdup.is_none() {
            // Names would cost a write for each node.
            let few =
                if (1..=3).contains(&unchecked.len()) { words::some_of(unchecked) } else { "nodes".into() };
            (RolloutPhase::Upgrading, format!("checking and staging {few}"))
        } else if let Some(first) = soaking.first() {
            (RolloutPhase::Soaking, format!("canary {}: {}", first.spec.node_name, first.message()))
        } else {
            let holdup = holdup.unwrap_or_else(|| self.remainder(survey, &decision));
            decision.wake_by(holdup.changes_at(now));
            let phase = if decision.status.awaits_promotion {
                RolloutPhase::Paused
            } else if holdup.blocks(now) {
                RolloutPhase::Blocked
            } else {
                RolloutPhase::Waiting
            };
            (phase, holdup.reason)
        };
        decision.with(phase, format!("{tally}; {doing}"))
    }

    fn admit(
        &self,
        survey: &Survey<'a>,
        canaries: &Canaries<'_>,
        decision: &mut Decision,
        now: Timestamp,
    ) -> Result<(), Holdup> {
        let staged = |node: &&Cached<Node>| {
            self.held_update_of(node).filter(|update| node.ready && update.phase() == NodePhase::Staged)
        };
        let line: Vec<_> = survey.behind.iter().filter_map(staged).collect();
        let busy = self.busy();
        heed_control_planes(self.cluster, &busy)?;
        if line.is_empty() {
            return Ok(());
        }
        let window = || admission::outside(&self.pacing().maintenance_windows, now).map_or(Ok(()), Err);

        if let Some(next) = survey.behind.first().filter(|next| next.is_control_plane()) {
            window()?;
            if !busy.is_empty() {
                let others = words::some_of(busy.keys());
                return Err(Holdup::passing(format!("a control plane goes alone, after {others}")));
            }
            let holdup = ailing_peer(self.cluster, next);
            let start = Vec::from_iter(staged(next).filter(|_| holdup.is_none()));
            return decision.grant(
                Choice { start, holdup, ..Choice::default() },
                &Grant::start(self.pacing(), false, now),
                now,
            );
        }

        decision.status.awaits_promotion = matches!(canaries, Canaries::AwaitPromotion(_));
        let wanted = canaries.room("refit resume").map_err(Holdup::passing)?;
        window()?;
        let skew = Skew::of(&self.cluster.server, &self.cluster.nodes);
        for node in &survey.behind {
            if let Ok(from) = &node.version {
                skew.allows(node, from, &self.upgrade.spec.version)
                    .map_err(|violation| Holdup::passing(violation.to_string()))?;
            }
        }
        let choice = self.choose(survey.budget, survey.workers().collect(), &busy, (&line, wanted), now);
        decision.grant(choice, &Grant::start(self.pacing(), wanted.is_some(), now), now)
    }

    /// Those that have claimed a place come first.
    pub(super) fn choose<'b>(
        &'b self,
        budget: usize,
        workers: Vec<&'b Cached<Node>>,
        busy: &'b Busy<'b>,
        (line, canaries): (&[&'b CachedUpdate], Option<usize>),
        now: Timestamp,
    ) -> Choice<'b> {
        let turn = Turn { pacing: self.pacing(), cluster: self.cluster, budget, workers, busy, now };
        turn.choose(line, canaries, |update| claims::is_claimed(update))
    }

    pub(super) fn busy(&self) -> Busy<'a> {
        self.cluster.busy(self.snapshot.updates, |update| self.target_cluster.holds(update))
    }

    /// Passes the grants among `effects` through their claims. A deletion ends a claim as a withdrawal does.
    pub(super) fn stake(&self, effects: Vec<Effect>) -> Vec<Effect> {
        let (mut grants, mut others) = (Vec::new(), Vec::new());
        for effect in effects {
            match effect {
                Effect::Grant(update, grant) => grants.push((update, grant)),
                other => others.push(other),
            }
        }
        let lifecycle =
            claims::on(self.cluster, self.snapshot.updates, |update| self.target_cluster.holds(update))
                .filter(|claim| others.iter().all(|effect| effect.deleted() != Some(&claim.key)));
        let grants = claims::stake(grants, lifecycle);
        others.extend(grants.into_iter().map(|(update, grant)| Effect::Grant(update, grant)));
        others
    }

    /// Why nodes remain although none can start.
    fn remainder(&self, survey: &Survey<'a>, decision: &Decision) -> Holdup {
        let (ready, unready): (Vec<&Cached<Node>>, Vec<_>) =
            survey.behind.iter().partition(|node| node.ready);
        let unexplained =
            ready.iter().filter(|node| self.update_of(node).is_none_or(|update| !is_stalled(update)));
        let (unreadable, taken): (Vec<&&Cached<Node>>, Vec<_>) =
            unexplained.partition(|node| self.update_of(node).is_none());
        let foreign: Vec<_> =
            taken.iter().copied().filter(|node| self.held_update_of(node).is_none()).collect();
        let names = |nodes: &[&&Cached<Node>]| words::some_of(nodes.iter().map(|node| node.name()));
        if !taken.is_empty() {
            let busy = self.busy();
            let others = if foreign.is_empty() { words::some_of(busy.keys()) } else { names(&foreign) };
            Holdup::passing(format!("waiting for the NodeUpdate that something else made for {others}"))
        } else if !unready.is_empty() {
            let names = words::some_of(unready.iter().map(|node| node.name()));
            Holdup::by(unready, format!("waiting for {names} to be Ready, or to be removed"))
        } else if !unreadable.is_empty() {
            Holdup::lasting(words::unreadable_update(&names(&unreadable)))
        } else if self.own.iter().any(|update| !update.is_released()) {
            Holdup::passing("releasing nodes".into())
        } else {
            Holdup::lasting(words::first_of(&decision.status.problems))
        }
    }
}

impl Decision {
    /// Enters the chosen nodes in the status, which is written before they are told.
    pub(super) fn grant(&mut self, choice: Choice<'_>, grant: &Grant, now: Timestamp) -> Result<(), Holdup> {
        self.status.in_progress.extend(choice.start.iter().map(|update| update.spec.node_name.clone()));
        self.status.in_progress.sort();
        self.is_premature = choice.holdup.as_ref().is_some_and(|holdup| holdup.is_premature);
        self.effects
            .extend(choice.grants(grant, now).map(|(update, grant)| Effect::Grant(update.id.clone(), grant)));
        choice.holdup.map_or(Ok(()), Err)
    }
}

//! Decides what one claim's instance needs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use refit_azure::{Kind, ResourceId};
use refit_runtime::{Cached, Key, Table};

use super::effect::{Annotations, Effect, record};
use super::goal::Goal;
use super::instance::{Instance, label};
use super::inventory::{Inventory, State};
use super::update::Update;
use crate::agenda::{Agenda, Miss};
use crate::kinds::{NodeClaim, NodeClass, annotation};
use crate::{Mode, Settings};

pub const LONGEST_RETRY: Duration = Duration::from_mins(5);

/// A hash is stamped only on the strength of a write, or of a reading this young.
const STAMP_AGE: Duration = Duration::from_mins(1);
/// How often a resource is read while someone else's operation holds it.
const BUSY_AGE: Duration = Duration::from_secs(10);
/// Any reading will do for a write, which checks it before it is sent.
const ANY_AGE: Duration = Duration::MAX;

pub struct Snapshot<'a> {
    pub settings: &'a Settings,
    pub claim: &'a Cached<NodeClaim>,
    pub classes: &'a Table<NodeClass>,
    pub inventory: Inventory<'a>,
    /// The newest claim's hash is not the one that Refit computes.
    pub disagreement: bool,
}

/// A claim that is Refit's to keep at its goal.
pub struct Subject {
    pub goal: Goal,
    pub instance: Instance,
}

impl Subject {
    /// `None` for a claim that is going or is another provider's. Also until its node has registered, since a write
    /// could meet its launch.
    pub fn of(
        settings: &Settings,
        claim: &Cached<NodeClaim>,
        classes: &Table<NodeClass>,
    ) -> Result<Option<Self>, String> {
        let is_settled = claim.registered && !claim.deleting;
        let (Some(class), Some(provider_id), true) = (&claim.class, &claim.provider_id, is_settled) else {
            return Ok(None);
        };
        let key = Key::unscoped(class);
        let class = match (classes.get(&key), classes.unreadable().get(&key)) {
            (Some(class), _) if !class.deleting => class,
            (Some(_), _) => return Err(format!("its AKSNodeClass {key} is being deleted")),
            (None, Some(cause)) => return Err(format!("its AKSNodeClass {key} cannot be read: {cause}")),
            (None, None) => return Err(format!("its AKSNodeClass {key} does not exist")),
        };
        let instance = Instance::new(settings, claim, provider_id)?;
        Ok(Some(Self { goal: Goal::new(settings, claim.name(), claim, &class.spec.tags), instance }))
    }
}

pub struct Decision {
    pub effects: Vec<Effect>,
    pub agenda: Agenda<ResourceId>,
    /// The goal's hash, if the claim carries it.
    pub matched_hash: Option<String>,
}

pub fn plan(snapshot: &Snapshot<'_>, now: Timestamp) -> Decision {
    let mut agenda = Agenda::new(now, LONGEST_RETRY);
    let (mut effects, mut matched_hash) = (Vec::new(), None);
    match Subject::of(snapshot.settings, snapshot.claim, snapshot.classes) {
        Ok(None) => {}
        Ok(Some(Subject { goal, instance })) => {
            matched_hash = snapshot.claim.update_hash.clone().filter(|hash| *hash == goal.hash);
            let stamped = matched_hash.is_some();
            tracing::debug!(goal = goal.hash, stored = snapshot.claim.update_hash, "compared the hashes");
            effects = Planner { snapshot, goal, instance, stamped, agenda: &mut agenda }.effects();
        }
        Err(problem) => agenda.problem("NotUpdated", format!("the claim is not updated: {problem}")),
    }
    Decision { effects, agenda, matched_hash }
}

struct Planner<'a> {
    snapshot: &'a Snapshot<'a>,
    goal: Goal,
    instance: Instance,
    stamped: bool,
    agenda: &'a mut Agenda<ResourceId>,
}

impl<'a> Planner<'a> {
    fn effects(mut self) -> Vec<Effect> {
        if self.must_yield() {
            return Vec::new();
        }
        let claim = self.snapshot.claim;
        let annotate = |annotations: Annotations| {
            (!annotations.is_empty()).then(|| Effect::Annotate { claim: claim.id.clone(), annotations })
        };

        // A tag's name is recorded before it is written, and forgotten only after it is gone everywhere.
        let chosen = self.goal.tags.as_ref().map(|tags| tags.chosen.clone());
        let owned = claim.managed_tags.iter().chain(chosen.iter().flatten()).cloned().collect();
        let mut effects =
            Vec::from_iter(annotate(record(annotation::MANAGED_TAGS, &claim.managed_tags, &owned)));
        let Some(updates) = self.updates() else {
            return if self.agenda.pending { Vec::new() } else { effects };
        };

        let mut added = claim.added_identities.clone();
        for update in updates {
            let before = added.clone();
            added.extend(update.added_identities().map(ToString::to_string));
            let intent = record(annotation::ADDED_IDENTITIES, &before, &added);
            effects.push(Effect::Update { claim: claim.id.clone(), update, intent });
        }

        let is_retired = |id: &str| id.parse().is_ok_and(|id| self.goal.retired_identities.contains(&id));
        let remaining: BTreeSet<_> = added.iter().filter(|id| !is_retired(id)).cloned().collect();
        let mut done = record(annotation::ADDED_IDENTITIES, &added, &remaining);
        done.extend(record(annotation::MANAGED_TAGS, &owned, chosen.as_ref().unwrap_or(&owned)));
        if !self.stamped {
            done.insert(annotation::UPDATE_HASH, Some(self.goal.hash));
        }
        effects.extend(annotate(done));
        effects
    }

    /// Beside Karpenter, a hash that differs may stand for a goal that Refit does not know.
    fn must_yield(&mut self) -> bool {
        let Snapshot { settings, claim, inventory, disagreement, .. } = self.snapshot;
        if self.stamped || settings.options.mode == Mode::Own {
            return false;
        }
        let replaced =
            claim.update_hash.is_some() && inventory.notes.matched_hash.as_ref() == Some(&self.goal.hash);
        if replaced && !disagreement {
            let text = "the claim is left alone: something replaced its hash, so Karpenter's settings may have changed";
            self.agenda.problem("HashReplaced", text);
        }
        replaced || *disagreement
    }

    /// The writes that reach the goal, or `None` while that cannot be said or done.
    fn updates(&mut self) -> Option<Vec<Update>> {
        let (inventory, main) = (self.snapshot.inventory, self.instance.main.clone());
        if self.stamped && inventory.reading(&main).is_none() && inventory.notes.invalidated.is_empty() {
            // Launched since the audit. Its hash vouches for it until the next.
            return None;
        }
        let state = self.main_state(ANY_AGE)?;
        let of_main = Update::towards(&self.goal, &main, state);
        let mut updates = self.part_updates(of_main.as_ref())?;
        if of_main.is_none() && !self.stamped {
            self.main_state(STAMP_AGE)?;
        }
        // Last, so that after a failure Karpenter too still sees a difference.
        updates.extend(of_main);
        if updates.is_empty() {
            updates.extend(self.unfinished_update());
        }
        if updates.is_empty() && self.stamped {
            return Some(updates);
        }

        let involved = updates.iter().map(|update| (&update.resource, &update.seen));
        if let Some((busy, _)) = involved.chain([(&main, state)]).find(|(_, state)| state.busy) {
            self.state(busy, BUSY_AGE);
            return None;
        }
        self.sendable(&updates).then_some(updates)
    }

    fn part_updates(&mut self, of_main: Option<&Update>) -> Option<Vec<Update>> {
        let Some(tags) = &self.goal.tags else { return Some(Vec::new()) };
        let (inventory, mut parts) = (self.snapshot.inventory, self.instance.parts.clone());
        let update = |goal: &Goal, part: &ResourceId| Update::towards(goal, part, inventory.state(part)?);
        // No listing shows extensions, so a part that is unknown is read only when there is cause.
        let retags_main = of_main.is_some_and(Update::changes_tags);
        let suspect = retags_main
            || !tags.retired.is_empty()
            || !inventory.notes.invalidated.is_empty()
            || parts.iter().any(|part| inventory.reading(part).is_some_and(|it| it.value.is_err()))
            || parts.iter().any(|part| update(&self.goal, part).is_some());
        // For the same reason one is never written last: after a crash, nothing would give cause.
        if !retags_main {
            parts.sort_by_key(|part| part.kind() != Some(Kind::VmExtension));
        }
        let unknown = parts.iter().filter(|part| suspect && self.state(part, ANY_AGE).is_none()).count();
        (unknown == 0).then(|| parts.iter().filter_map(|part| update(&self.goal, part)).collect())
    }

    /// An operation that fails can leave its change showing, which does not mean that it took effect.
    fn unfinished_update(&self) -> Option<Update> {
        let inventory = self.snapshot.inventory;
        let resource = &inventory.notes.refusal.as_ref()?.update.resource;
        inventory.state(resource).filter(|state| state.failed).map(|state| Update::again(resource, state))
    }

    fn sendable(&mut self, updates: &[Update]) -> bool {
        for update in updates {
            if let Err(error) = update.tags.validate()
                && update.changes_tags()
            {
                self.agenda.problem("NotUpdated", format!("cannot tag {}: {error}", label(&update.resource)));
                return false;
            }
            if let Some(refusal) = &self.snapshot.inventory.notes.refusal
                && refusal.update.repeats(update)
                && refusal.until > self.agenda.now
            {
                self.agenda.wake_by(refusal.until);
                return false;
            }
        }
        true
    }

    fn main_state(&mut self, max_age: Duration) -> Option<&'a Arc<State>> {
        let main = self.instance.main.clone();
        let state = self.state(&main, max_age)?.as_ref();
        if state.is_none() {
            self.agenda.problem("InstanceNotFound", format!("{} does not exist", label(&main)));
        }
        state
    }

    /// `None` if it is unknown. The inner `None` is Azure's word that it does not exist.
    fn state(&mut self, id: &ResourceId, max_age: Duration) -> Option<&'a Option<Arc<State>>> {
        let found = self.agenda.consult(id.clone(), self.snapshot.inventory.reading(id), max_age);
        found.map_err(|miss: Miss| self.agenda.missed(&label(id), miss)).ok()
    }
}

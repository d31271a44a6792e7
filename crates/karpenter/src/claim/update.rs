//! The difference between one resource and its goal, and the request that removes it.

use std::sync::Arc;

use refit_azure::model::Identity;
use refit_azure::{Kind, ResourceId, Tags, Write};

use super::goal::Goal;
use super::instance::label;
use super::inventory::State;

#[derive(Clone, Debug, PartialEq)]
pub struct Update {
    pub resource: ResourceId,
    /// The precondition: it applies only while the resource has these tags and identities.
    pub seen: Arc<State>,
    /// All that the resource will have, other people's included.
    pub tags: Tags,
    pub identity: Identity,
}

impl Update {
    /// `None` if the resource is at its goal.
    pub fn towards(goal: &Goal, resource: &ResourceId, seen: &Arc<State>) -> Option<Self> {
        let (mut tags, mut identity) = (seen.tags.clone(), seen.identity.clone());
        if let Some(goal) = &goal.tags {
            tags = tags.merged(&goal.wanted);
            for name in &goal.retired {
                tags.remove(name);
            }
        }
        if resource.kind() == Some(Kind::VirtualMachine) {
            identity.user_assigned.retain(|id| !goal.retired_identities.contains(id));
            identity.user_assigned.extend(goal.identities.iter().cloned());
        }
        let differs = tags != seen.tags || identity != seen.identity;
        differs.then(|| Self { resource: resource.clone(), seen: Arc::clone(seen), tags, identity })
    }

    /// Asks Azure to apply what the resource already shows.
    pub fn again(resource: &ResourceId, seen: &Arc<State>) -> Self {
        Self {
            resource: resource.clone(),
            seen: Arc::clone(seen),
            tags: seen.tags.clone(),
            identity: seen.identity.clone(),
        }
    }

    pub fn changes_tags(&self) -> bool {
        self.tags != self.seen.tags
    }

    pub fn added_identities(&self) -> impl Iterator<Item = &ResourceId> {
        self.identity.user_assigned.difference(&self.seen.identity.user_assigned)
    }

    pub fn repeats(&self, other: &Self) -> bool {
        (&self.resource, &self.tags, &self.identity) == (&other.resource, &other.tags, &other.identity)
    }

    pub fn applies_to(&self, current: &State) -> bool {
        !current.busy && current.tags == self.seen.tags && current.identity == self.seen.identity
    }

    /// Sends only what changes, in a way that cannot undo what someone else does meanwhile.
    pub fn requests(&self, current: &State) -> Vec<Write> {
        if let Some(machine) = &current.machine {
            return vec![Write::replace_machine_tags(machine, &self.tags)];
        }
        if self.resource.kind() != Some(Kind::VirtualMachine) {
            return self.tag_edits();
        }
        let identity = current.identity.change_to(&self.identity);
        let tags = (self.changes_tags() || identity.is_none()).then_some(&self.tags);
        vec![Write::update(&self.resource, tags, identity.as_ref()).if_match(current.etag.as_deref())]
    }

    /// A VM's parts take no `If-Match`, and their own PATCH replaces all tags.
    fn tag_edits(&self) -> Vec<Write> {
        let retired: Tags = self.retired_tags().collect();
        let wrong = self.tags.missing_from(&self.seen.tags);
        let mut writes = Vec::new();
        // First, to make room under the limit of tags.
        if !retired.is_empty() {
            writes.push(Write::delete_tags(&self.resource, &retired));
        }
        if !wrong.is_empty() || retired.is_empty() {
            writes
                .push(Write::merge_tags(&self.resource, if wrong.is_empty() { &self.tags } else { &wrong }));
        }
        writes
    }

    fn retired_tags(&self) -> impl Iterator<Item = (&str, &str)> {
        self.seen.tags.iter().filter(|(name, _)| self.tags.get(name).is_none())
    }

    pub fn outcome(&self) -> State {
        State {
            tags: self.tags.clone(),
            identity: self.identity.clone(),
            failed: false,
            etag: None,
            ..State::clone(&self.seen)
        }
    }

    /// "VM aks-a lacks identity logs; has tag team=red, not blue".
    pub fn difference(&self) -> String {
        let (seen, wanted) = (&self.seen.identity.user_assigned, &self.identity.user_assigned);
        let mut phrases: Vec<_> =
            self.added_identities().map(|id| format!("lacks identity {}", id.name())).collect();
        phrases.extend(seen.difference(wanted).map(|id| format!("still has identity {}", id.name())));
        let wrong = self.tags.missing_from(&self.seen.tags);
        phrases.extend(wrong.iter().map(|(name, value)| match self.seen.tags.get(name) {
            Some(actual) => format!("has tag {name}={actual}, not {value}"),
            None => format!("lacks tag {name}={value}"),
        }));
        phrases.extend(self.retired_tags().map(|(name, _)| format!("still has tag {name}")));
        phrases.extend(phrases.is_empty().then(|| "has not finished its last update".to_owned()));
        format!("{} {}", label(&self.resource), phrases.join("; "))
    }
}

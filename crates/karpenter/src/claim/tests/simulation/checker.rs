//! The promises, judged from the class's JSON and from Azure's resources. Nothing here calls the planner.

use refit_azure::ResourceId;
use refit_model::{Delivery, Run};

use super::{CLAIM, CLASS, IDENTITIES, Simulation, State, TAGS, vm};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Fact {
    /// Of a tag or an identity.
    Unwanted(&'static str),
}

fn has_identity(state: &State, name: &str) -> bool {
    state.identity.user_assigned.iter().any(|id| id.name() == name)
}

impl Simulation {
    fn wanted_tag(&self, name: &str) -> Option<&str> {
        self.store.get(CLASS, "default")["spec"]["tags"][name].as_str()
    }

    pub fn check_state(&mut self, run: &mut Run) {
        let tags = TAGS.into_iter().filter(|name| self.wanted_tag(name).is_none());
        let identities = IDENTITIES.into_iter().filter(|name| !self.identities.contains(name));
        let facts: Vec<_> = tags.chain(identities).map(Fact::Unwanted).collect();
        self.facts.sample(self.store.now, facts);

        let main = &self.azure.resources[&vm("a")];
        let keeps = |name: &&str| main.tags.get(name).is_some() && has_identity(main, name);
        run.require(4, self.azure.theirs.iter().all(keeps), "someone else's tag or identity is gone");
        let keeps_first = self.azure.resources.values().all(|state| state.tags.get("backup").is_some());
        run.require(4, keeps_first && has_identity(main, "logs"), "what the instance began with is gone");
    }

    pub fn judge_write(&self, id: &ResourceId, before: &State, delivery: Delivery, run: &mut Run) {
        let after = &self.azure.resources[id];
        let tags =
            TAGS.into_iter().filter(|name| before.tags.get(name).is_some() && after.tags.get(name).is_none());
        let identities =
            IDENTITIES.into_iter().filter(|name| has_identity(before, name) && !has_identity(after, name));
        let removed =
            tags.map(|name| ("tag removed", name)).chain(identities.map(|name| ("identity removed", name)));
        for (what, name) in removed {
            run.note(what, name);
            // A part takes no precondition, so a late write can undo a newer one.
            let is_sound = self.facts.held(&Fact::Unwanted(name), delivery.horizon)
                || (*id != vm("a") && self.azure.strayed.contains(id));
            run.require(5, is_sound, format_args!("{name} is removed while it is wanted"));
        }
    }

    pub fn check_end(&self, run: &mut Run) {
        for (id, state) in &self.azure.resources {
            let (kind, is_known) = (id.type_name(), !self.azure.strayed.contains(id));
            let is_audited = !kind.ends_with("extensions");
            for name in TAGS {
                let (actual, wanted) = (state.tags.get(name), self.wanted_tag(name));
                let is_excused =
                    if is_audited { !is_known && wanted.is_none() } else { !self.azure.strayed.is_empty() };
                let promise = if wanted.is_none() { 4 } else { 6 };
                let fault = format_args!("{kind} has {name}={actual:?}, not {wanted:?}");
                run.require(promise, actual == wanted || is_excused, fault);
            }
            for name in IDENTITIES.into_iter().filter(|_| *id == vm("a")) {
                let (actual, wanted) = (has_identity(state, name), self.identities.contains(name));
                run.require(6, actual || !wanted, format_args!("the identity {name} is missing"));
                run.require(
                    4,
                    wanted || !actual || !is_known,
                    format_args!("the identity {name} is left over"),
                );
            }
        }
        let hash = &self.store.get(CLAIM, "a")["metadata"]["annotations"]["karpenter.azure.com/in-place-update-hash"];
        run.require(6, hash.is_string(), "the claim has no hash");
    }
}

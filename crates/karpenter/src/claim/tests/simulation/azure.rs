//! One VM with its NIC, its disk and its extension.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use refit_azure::{Kind, ResourceId, Tags, Write};
use refit_model::{Delivery, Fate, Run};
use refit_runtime::Error;
use serde::Deserialize;
use serde_json::Value;

use super::{Audit, CLAIM, Reading, Simulation, State, identity, vm};

#[derive(Default)]
pub struct Azure {
    pub resources: BTreeMap<ResourceId, State>,
    /// The names of the tags and identities that others put on the VM.
    pub theirs: BTreeSet<&'static str>,
    /// What a request changed that Refit cannot know of: it came late, was meant for an earlier VM,
    /// or counted on a record that was gone already.
    pub strayed: BTreeSet<ResourceId>,
    launched_at: Timestamp,
    throttled_until: Timestamp,
    version: usize,
}

impl Azure {
    pub fn launch(&mut self, from: &Audit, now: Timestamp) {
        for (id, reading) in &from.resources {
            let mut state = State::clone(reading.value.as_ref().unwrap().as_ref().unwrap());
            state.tags.insert("backup", "daily");
            self.resources.insert(id.clone(), state);
        }
        (self.theirs, self.strayed, self.launched_at) = ([].into(), [].into(), now);
        self.touch(&vm("a"));
    }

    fn admit(&self, now: Timestamp, run: &mut Run) -> Result<(), Error> {
        let is_refused = (now < self.throttled_until && !run.is_calm()) || run.fault(3);
        if is_refused { Err(Error::Failed("Azure refuses".into())) } else { Ok(()) }
    }

    pub fn read(&self, id: &ResourceId, now: Timestamp, run: &mut Run) -> Result<Option<Arc<State>>, Error> {
        self.admit(now, run).map(|()| self.resources.get(id).cloned().map(Arc::new))
    }

    /// No listing has extensions, and any other can fail or skip a resource.
    pub fn audit(&self, now: Timestamp, run: &mut Run) -> Audit {
        let listed = self.resources.keys().filter(|id| id.kind() != Some(Kind::VmExtension));
        let read = |id: &ResourceId| Some((id.clone(), Reading::new(self.read(id, now, run).ok()?, now)));
        Audit { resources: listed.filter_map(read).collect(), failures: Vec::new() }
    }

    pub fn wait(&mut self, id: &ResourceId, run: &mut Run) -> Result<(), Error> {
        let state = self.resources.get_mut(id).unwrap();
        (state.busy, state.failed) = (false, run.fault(5));
        if state.failed { Err(Error::Failed("the operation failed".into())) } else { Ok(()) }
    }

    pub fn finish_operations(&mut self, run: &mut Run) {
        for (id, state) in self.resources.iter_mut().filter(|(_, state)| state.busy) {
            if run.soon(30) {
                run.note("operation ends", id.type_name());
                state.busy = false;
            }
        }
    }

    pub fn meddle(&mut self, run: &mut Run) {
        let listed = self.resources.keys().filter(|id| id.kind() != Some(Kind::VmExtension));
        let any = run.pick(&listed.cloned().collect::<Vec<_>>());
        match run.below(100) {
            0..5 => {
                let (name, state) =
                    (run.pick(&["k", "l", "m", "n"]), self.resources.get_mut(&vm("a")).unwrap());
                run.note("someone adds to the VM", name);
                state.tags.insert(name, "theirs");
                state.identity.user_assigned.extend(identity(name).parse());
                self.theirs.insert(name);
                self.touch(&vm("a"));
            }
            5..7 => {
                run.note("someone removes a tag", any.type_name());
                self.resources.get_mut(&any).unwrap().tags.remove("team");
                self.touch(&any);
            }
            7 => self.throttled_until = run.within(90),
            _ => {}
        }
    }

    fn touch(&mut self, id: &ResourceId) {
        self.version += 1;
        let state = self.resources.get_mut(id).unwrap();
        (state.busy, state.etag) = (true, (*id == vm("a")).then(|| self.version.to_string()));
    }
}

impl Simulation {
    pub fn serve_arm(&mut self, write: &Write, delivery: Delivery, run: &mut Run) -> Result<(), Error> {
        let (id, text, body) = (write.resource(), write.to_string(), write.body().unwrap());
        self.azure.admit(self.store.now, run)?;
        let state = self.azure.resources.get_mut(id).unwrap();
        let before = state.clone();
        if text.contains("(If-Match")
            && !text.contains(&format!("(If-Match: {})", state.etag.as_ref().unwrap()))
        {
            run.note("etag differs", id.name());
            return Err(Error::Failed("the etag differs".into()));
        }
        state.tags = Option::<Tags>::deserialize(&body["tags"]).unwrap().unwrap_or(before.tags.clone());
        let edited = Option::<Tags>::deserialize(&body["properties"]["tags"]).unwrap().unwrap_or_default();
        for (name, value) in edited.iter() {
            if body["operation"] == "Merge" {
                state.tags.insert(name, value);
            } else if state.tags.get(name) == Some(value) {
                state.tags.remove(name);
            }
        }
        for (name, entry) in body["identity"]["userAssignedIdentities"].as_object().into_iter().flatten() {
            let (all, identity) = (&mut state.identity.user_assigned, name.parse().unwrap());
            let _ = if *entry == Value::Null { all.remove(&identity) } else { all.insert(identity) };
        }
        let record = self.store.get(CLAIM, "a")["metadata"]["annotations"].to_string();
        let tags = state.tags.missing_from(&before.tags);
        let tags = tags.iter().map(|(name, _)| format!("\\\"{name}\\\""));
        let identities = state.identity.user_assigned.difference(&before.identity.user_assigned);
        let is_recorded = tags.chain(identities.map(ToString::to_string)).all(|name| record.contains(&name));
        let is_overtaken = !is_recorded && delivery.horizon < delivery.planned_at;
        if delivery.fate == Fate::Late || is_overtaken || delivery.horizon <= self.azure.launched_at {
            self.azure.strayed.insert(id.clone());
        }
        self.azure.touch(id);
        self.judge_write(id, &before, delivery, run);
        Ok(())
    }
}

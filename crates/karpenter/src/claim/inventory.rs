//! What Refit knows of Azure's resources: the last audit, and what it has learned of each claim's since.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use refit_azure::model::{Identity, Machine};
use refit_azure::{Error, ResourceId, Tags};

use super::plan::LONGEST_RETRY;
use super::update::Update;
use crate::agenda::{Failure, Reading, backoff, later};

/// The part of a resource that a goal is about.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub tags: Tags,
    pub identity: Identity,
    /// An operation is under way, which a write could displace.
    pub busy: bool,
    /// Its last operation failed.
    pub failed: bool,
    pub etag: Option<String>,
    /// A machine is put back whole, so it is kept whole.
    pub machine: Option<Box<Machine>>,
}

/// `None` inside means that Azure answered 404.
pub type StateReading = Reading<Option<Arc<State>>>;

/// One listing of each scope. A resource that it lacks may be newer, or of a kind whose listing failed.
#[derive(Debug, Default)]
pub struct Audit {
    /// Dated to when the audit began.
    pub resources: HashMap<ResourceId, StateReading>,
    pub failures: Vec<String>,
}

/// What Refit remembers of one claim. Losing it costs a few reads.
#[derive(Debug, Default)]
pub struct Notes {
    pub uid: String,
    /// When the claim was made. What an earlier audit listed under its names was another instance.
    pub created: Timestamp,
    pub readings: HashMap<ResourceId, StateReading>,
    /// A write to these failed and may still have taken effect, so no earlier reading counts.
    pub invalidated: HashSet<ResourceId>,
    pub refusal: Option<Refusal>,
    /// The claim as this reconcile's last write left it.
    pub written: Option<refit_runtime::Identity>,
    /// The last goal whose hash the claim was seen to carry.
    pub matched_hash: Option<String>,
}

/// A write that failed, and must not use up the subscription's allowance by failing again at once.
#[derive(Debug)]
pub struct Refusal {
    pub update: Update,
    pub failures: u32,
    pub until: Timestamp,
}

impl Notes {
    pub fn record(&mut self, id: &ResourceId, value: Result<Option<Arc<State>>, Failure>, at: Timestamp) {
        let reading = Reading::after(self.readings.get(id), value, at);
        self.readings.insert(id.clone(), reading);
        self.invalidated.remove(id);
    }

    pub fn record_success(&mut self, update: &Update, at: Timestamp) {
        self.record(&update.resource, Ok(Some(Arc::new(update.outcome()))), at);
        self.refusal.take_if(|refusal| refusal.update.resource == update.resource);
    }

    /// Returns how many writes in a row have failed.
    pub fn record_refusal(&mut self, update: &Update, error: &Error, at: Timestamp) -> u32 {
        let failures = self.refusal.as_ref().map_or(0, |refusal| refusal.failures).saturating_add(1);
        let wait = backoff(failures, LONGEST_RETRY).max(error.retry_after().unwrap_or_default());
        self.refusal = Some(Refusal { update: update.clone(), failures, until: later(at, wait) });
        self.invalidated.insert(update.resource.clone());
        failures
    }
}

#[derive(Clone, Copy)]
pub struct Inventory<'a> {
    pub audit: &'a Audit,
    pub notes: &'a Notes,
}

impl<'a> Inventory<'a> {
    /// The newest reading. So a 404 is final, unless a later audit lists the resource.
    pub fn reading(self, id: &ResourceId) -> Option<&'a StateReading> {
        let listed = self.audit.resources.get(id).filter(|reading| reading.at >= self.notes.created);
        let both = [listed, self.notes.readings.get(id)];
        both.into_iter()
            .flatten()
            .max_by_key(|reading| reading.at)
            .filter(|_| !self.notes.invalidated.contains(id))
    }

    pub fn state(self, id: &ResourceId) -> Option<&'a Arc<State>> {
        self.reading(id)?.value.as_ref().ok()?.as_ref()
    }
}

//! What Refit knows of Azure's resources: the last audit, and what it has learned of each claim's since.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use refit_azure::model::{Identity, Machine};
use refit_azure::{ResourceId, Tags};

use super::update::Update;
use crate::agenda::{Failure, Reading};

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
    pub readings: HashMap<ResourceId, StateReading>,
    pub refusal: Option<Refusal>,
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
        let both = [self.audit.resources.get(id), self.notes.readings.get(id)];
        both.into_iter().flatten().max_by_key(|reading| reading.at)
    }

    pub fn state(self, id: &ResourceId) -> Option<&'a Arc<State>> {
        self.reading(id)?.value.as_ref().ok()?.as_ref()
    }
}

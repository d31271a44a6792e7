//! Keeps the inventory current: audits on a timer, and reads single resources when a planner asks.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use parking_lot::Mutex;
use refit_azure::{Client, Error, ResourceId};
use refit_runtime::{Identity, Index, Key, Waker, clock};
use tokio::sync::Notify;

use super::arm::{self, Scopes};
use super::inventory::{Audit, Notes, State};
use crate::Settings;
use crate::agenda::backoff;
use crate::kinds::NodeClaim;
use crate::reader::Reader;

pub struct Observer {
    pub azure: Client,
    audit: Mutex<Option<Arc<Audit>>>,
    audit_wanted: Notify,
    notes: Mutex<HashMap<Key, Notes>>,
    reader: Reader<(Key, ResourceId)>,
}

impl Observer {
    pub fn new(azure: Client) -> Self {
        let (audit, audit_wanted, notes, reader) = Default::default();
        Self { azure, audit, audit_wanted, notes, reader }
    }

    /// The last audit. Audits go on only while this is called, so a standby sends Azure nothing.
    pub fn audit(&self) -> Option<Arc<Audit>> {
        self.audit_wanted.notify_one();
        self.audit.lock().clone()
    }

    pub fn with_notes<T>(&self, claim: &Identity, use_them: impl FnOnce(&mut Notes) -> T) -> T {
        let mut all = self.notes.lock();
        let notes = all.entry(claim.key.clone()).or_default();
        if notes.uid != claim.uid {
            *notes = Notes { uid: claim.uid.clone(), ..Notes::default() };
        }
        use_them(notes)
    }

    pub fn forget(&self, claim: &Key) {
        self.notes.lock().remove(claim);
    }

    /// Until the next audit, resources are read one by one as claims need them.
    pub fn forget_readings(&self) {
        self.audit.lock().iter_mut().for_each(|audit| *audit = Arc::default());
        self.notes.lock().values_mut().for_each(|notes| notes.readings.clear());
    }

    pub fn ask(&self, claim: &Key, id: ResourceId) {
        self.reader.ask((claim.clone(), id));
    }

    /// Reads a resource now, and notes what Azure answers.
    pub async fn read(&self, claim: &Key, id: &ResourceId) -> Result<Option<Arc<State>>, Error> {
        let mut states = arm::read(&self.azure, id).await?.into_iter();
        let state = states.next().map(|(_, state)| state);
        if let Some(notes) = self.notes.lock().get_mut(claim) {
            let now = clock::now();
            notes.record(id, Ok(state.clone()), now);
            states.for_each(|(other, state)| notes.record(&other, Ok(Some(state)), now));
        }
        Ok(state)
    }

    pub async fn run(
        &self,
        settings: &Settings,
        claims: &Index<NodeClaim>,
        waker: &Waker<Key>,
    ) -> Infallible {
        let read = |(claim, id): (Key, ResourceId)| async move {
            if let Err(error) = self.read(&claim, &id).await
                && let Some(notes) = self.notes.lock().get_mut(&claim)
            {
                notes.record(&id, Err(error.into()), clock::now());
            }
        };
        tokio::select! {
            never = self.reader.serve(read, |(claim, _)| waker.wake(claim)) => never,
            never = self.keep_auditing(settings, claims, waker) => never,
        }
    }

    async fn keep_auditing(
        &self,
        settings: &Settings,
        claims: &Index<NodeClaim>,
        waker: &Waker<Key>,
    ) -> Infallible {
        let (interval, mut failures) = (settings.options.audit_interval, 0u32);
        loop {
            self.audit_wanted.notified().await;
            let Ok(scopes) =
                claims.snapshot().map(|claims| Scopes::of(claims.iter().map(|claim| &claim.view)))
            else {
                continue;
            };
            let audit = arm::audit(&self.azure, settings, scopes).await;
            tracing::debug!(resources = audit.resources.len(), "audited Azure");
            for failure in &audit.failures {
                tracing::warn!("{failure}");
            }
            failures = if audit.failures.is_empty() { 0 } else { failures.saturating_add(1) };
            *self.audit.lock() = Some(Arc::new(audit));
            waker.wake_all();
            tokio::time::sleep(if failures == 0 { interval } else { backoff(failures, interval) }).await;
        }
    }
}

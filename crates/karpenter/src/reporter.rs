//! Tells each finding once, so that one that lasts costs no writes.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use parking_lot::Mutex;
use refit_protocol::printable;
use refit_runtime::{Event, Executor, Key};

use crate::agenda::{Agenda, Finding, later};

/// What is no problem is repeated this often, since events expire.
pub const REMINDER: Duration = Duration::from_mins(10);

pub struct Reporter {
    executor: Executor,
    told: Mutex<HashMap<Key, Vec<(Finding, Timestamp)>>>,
}

impl Reporter {
    pub fn new(executor: Executor) -> Self {
        Self { executor, told: Mutex::default() }
    }

    /// Logs what is news, and makes it an event on `regarding` if there is one.
    pub fn tell<Q>(&self, key: &Key, agenda: &Agenda<Q>, regarding: Option<&ObjectReference>) {
        if agenda.pending {
            return;
        }
        let earlier = self.told.lock().remove(key).unwrap_or_default();
        let tell = |finding: &Finding| {
            let still_known = |(told, at): &&(Finding, Timestamp)| {
                told == finding && (finding.is_problem || agenda.now < later(*at, REMINDER))
            };
            earlier.iter().find(still_known).cloned().unwrap_or_else(|| {
                self.announce(finding, regarding);
                (finding.clone(), agenda.now)
            })
        };
        let told: Vec<_> = agenda.findings.iter().map(tell).collect();
        if !told.is_empty() {
            self.told.lock().insert(key.clone(), told);
        }
    }

    pub fn forget(&self, key: &Key) {
        self.told.lock().remove(key);
    }

    fn announce(&self, finding: &Finding, regarding: Option<&ObjectReference>) {
        let text = printable(&finding.text);
        let event = if finding.is_problem {
            tracing::warn!("{text}");
            Event::warning
        } else {
            tracing::info!("{text}");
            Event::normal
        };
        if let Some(regarding) = regarding {
            self.executor.publish(event(regarding.clone(), finding.reason, text));
        }
    }
}

//! A pool's plan while it is being made.

use jiff::Timestamp;
use refit_azure::{Operation, ResourceId, Write};
use refit_cluster_api::Machine;
use refit_runtime::{Cached, Edit, Kind, Plan, Reconcile};
use serde::de::DeserializeOwned;

use crate::scale_sets::conditions::{FalseCondition, Severity};
use crate::scale_sets::effect::{Effect, RECORD_OPERATION, Target};
use crate::scale_sets::halt::Halt;
use crate::scale_sets::names::{BOOTSTRAP_SUCCEEDED, INVALID_CONFIGURATION, READY, RECONCILED};
use crate::scale_sets::operations::Service;
use crate::scale_sets::snapshot::Snapshot;
use crate::scale_sets::view::{Pool, PoolStatus};

const WRITE_FAILED: &str = "WriteFailed";

pub struct Draft<'a> {
    pub snapshot: &'a Snapshot,
    pub pool: &'a Cached<Pool>,
    pub now: Timestamp,
    /// Saved before any other effect, so that intent is stored first.
    pub edit: Edit,
    pub status: PoolStatus,
    /// The pool will be gone once the edit is saved, so there is no status to write.
    pub is_released: bool,
    plan: Plan<Effect>,
    false_conditions: Vec<FalseCondition>,
    awaits_read: bool,
}

impl<'a> Draft<'a> {
    pub fn new(snapshot: &'a Snapshot, pool: &'a Cached<Pool>, reconcile: Reconcile<'_>) -> Self {
        Self {
            snapshot,
            pool,
            now: reconcile.now,
            edit: Edit::of(&pool.id),
            status: pool.status.clone(),
            is_released: false,
            plan: Plan::default(),
            false_conditions: reconcile
                .last_error
                .map(|error| Severity::Warning.because(WRITE_FAILED, error))
                .into_iter()
                .collect(),
            awaits_read: false,
        }
    }

    pub fn push(&mut self, effect: Effect) {
        self.plan.effects.push(effect);
    }

    pub fn wake_by(&mut self, time: Timestamp) {
        self.plan.wake_by(time);
    }

    /// `None` removes it.
    pub fn annotate(&mut self, key: &str, value: Option<&str>, change: &str) {
        self.edit.annotate(key, self.pool.metadata.annotation(key), value, change);
    }

    /// An annotation in JSON. One that cannot be read records nothing.
    pub fn recorded<T: DeserializeOwned + Default>(&self, key: &str) -> T {
        self.pool
            .metadata
            .annotation(key)
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default()
    }

    /// Records why one part could not be done, while the others go on.
    pub fn note(&mut self, outcome: Result<(), Halt>) {
        match outcome {
            Ok(()) => {}
            Err(Halt::NotRead) => self.awaits_read = true,
            Err(Halt::Held(condition)) => self.false_conditions.push(condition),
        }
    }

    /// Returns false if the same write was sent too recently.
    pub fn send(&mut self, write: Write, why: String) -> bool {
        let later = self.snapshot.azure.not_before(write.resource(), &why, self.now);
        match later {
            Some(later) => self.wake_by(later),
            None => self.push(Effect::Send { pool: self.pool.id.clone(), write, why }),
        }
        later.is_none()
    }

    pub fn delete_machine(&mut self, machine: Option<&Cached<Machine>>, why: &'static str) {
        if let Some(machine) = machine.filter(|machine| !machine.meta.is_deleting()) {
            let write = Target::Machine.delete(&machine.id).noting(why, None);
            self.push(Effect::DeleteMachine { pool: self.pool.id.clone(), write });
        }
    }

    /// Stores the scale set's running operation and returns it. This needs no survey.
    pub fn track_operation(&mut self, set: &ResourceId) -> Option<Operation> {
        let azure = &self.snapshot.azure;
        let running = azure.running(set, self.status.operations.on(Service::ScaleSets, set));
        self.status.operations.keep(Service::ScaleSets, running.as_ref());
        if let Some(operation) = &running {
            self.report_write(Err(Service::ScaleSets.pending(operation.method)));
        }
        running
    }

    /// CAPZ reports writes to the scale set on this condition, despite its name.
    pub fn report_write(&mut self, verdict: Result<(), FalseCondition>) {
        self.warn_if_new(BOOTSTRAP_SUCCEEDED, verdict.as_ref().err());
        self.status.conditions.set(BOOTSTRAP_SUCCEEDED, verdict, self.now);
    }

    fn warn_if_new(&mut self, r#type: &str, condition: Option<&FalseCondition>) {
        if let Some(FalseCondition { reason, message, .. }) =
            condition.filter(|condition| condition.severity != Severity::Info)
            && self.pool.status.conditions.get(r#type).is_none_or(|old| old.message != *message)
        {
            self.edit.warn(reason, message);
        }
    }

    /// Says in the status what holds the pool back, if anything does.
    pub fn conclude(mut self, outcome: Result<(), Halt>) -> Plan<Effect> {
        if self.is_released {
            return self.into_plan();
        }
        let went_through = outcome.is_ok();
        self.note(outcome);
        let worst = self.false_conditions.iter().min_by_key(|condition| condition.severity).cloned();
        let (old, status) = (&self.pool.status, &mut self.status);
        if let Some(FalseCondition { reason, message, .. }) =
            worst.clone().filter(|it| it.reason == INVALID_CONFIGURATION)
        {
            (status.failure_reason, status.failure_message) = (Some(reason), Some(message));
        } else if went_through && old.failure_reason.as_deref() == Some(INVALID_CONFIGURATION) {
            (status.failure_reason, status.failure_message) = (None, None);
        }
        match worst {
            _ if self.awaits_read && old.conditions.get(RECONCILED).is_some() => {}
            Some(condition) => {
                self.warn_if_new(RECONCILED, Some(&condition));
                self.status.conditions.set(RECONCILED, Err(condition), self.now);
            }
            None => status.conditions.remove(RECONCILED),
        }
        let status = &mut self.status;
        if status.conditions != old.conditions {
            status.conditions.summarize(self.now);
        }
        self.edit.update_status(old, status, || match status.conditions.get(READY) {
            _ if status.conditions == old.conditions && status.operations != old.operations => {
                RECORD_OPERATION.to_owned()
            }
            Some(ready) if ready.status == "True" => "report Ready".to_owned(),
            Some(ready) if ready.message.is_empty() => {
                format!("report {}", ready.reason)
            }
            Some(ready) => format!("report {} ({})", ready.reason, ready.message),
            None => "report its kind of machine".to_owned(),
        });
        self.into_plan()
    }

    pub fn into_plan(mut self) -> Plan<Effect> {
        self.plan.effects.splice(..0, self.edit.into_write(Target::Pool).map(Effect::Write));
        self.plan
    }
}

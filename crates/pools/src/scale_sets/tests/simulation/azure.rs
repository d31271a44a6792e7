//! A Uniform scale set whose operations take time and can fail.

use std::time::Duration;

use jiff::Timestamp;
use refit_azure::{ApiError, Error, Kind, Method, Operation, Polling, Progress, Write};
use refit_model::{Delivery, Fate, Run};
use serde_json::{Value, json};

use super::{Simulation, World, count, number, state};

#[derive(Default)]
pub struct Azure {
    /// Instance IDs count up, and start again in a new scale set.
    made: usize,
    version: usize,
    /// An operation's link ends in its place here.
    operations: Vec<(Work, Option<Result<(), Error>>)>,
    pub throttled_until: Timestamp,
    pub slow_until: Timestamp,
    pub has_foreign_tag: bool,
    /// The tags of the last write that came late, which Refit cannot know of.
    pub late_tags: Value,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Provision { is_short: bool },
    DeleteVm(usize),
    DeleteSet,
}

impl Azure {
    pub fn under(world: &mut World) -> Self {
        if !world.set.is_null() {
            world.set["etag"] = json!("0");
        }
        Self { made: world.vms.len(), ..Self::default() }
    }

    pub fn admit(&self, now: Timestamp, run: &mut Run) -> Result<(), Error> {
        if now < self.throttled_until && !run.is_calm() {
            return Err(Error::Throttled { retry_after: Duration::from_secs(10) });
        }
        if run.fault(3) { Err(refusal(Some(500), "InternalError")) } else { Ok(()) }
    }

    pub fn progress(&self, operation: &Operation) -> Progress {
        let Polling::Status(link) = &operation.polling else { unreachable!("it gives no other link") };
        match &self.operations[number(link)].1 {
            None => Progress::Running { operation: operation.clone(), retry_after: Duration::from_secs(1) },
            Some(Ok(())) => Progress::Succeeded,
            Some(Err(error)) => Progress::Failed(error.clone()),
        }
    }

    fn displace(&mut self, which: impl Fn(Work) -> bool) {
        for (_, ending) in self.operations.iter_mut().filter(|(work, _)| which(*work)) {
            ending.get_or_insert(Err(refusal(None, "OperationPreempted")));
        }
    }
}

impl Simulation {
    pub fn serve_arm(&mut self, write: &Write, delivery: Delivery, run: &mut Run) -> Result<Progress, Error> {
        self.judge_arm_write(write, delivery, run);
        self.azure.admit(self.world.store.now, run)?;
        let resource = write.resource();
        let is_started = match (write.method(), resource.kind()) {
            (Method::Delete, Some(Kind::ScaleSet)) => self.delete_set(),
            (Method::Delete, _) => self.delete_vm(number(resource.name())),
            _ => self.change_set(write, delivery, run).map(|()| true)?,
        };
        if !is_started {
            return Ok(Progress::Succeeded);
        }
        let polling = Polling::Status(format!("https://arm.test/{}", self.azure.operations.len() - 1));
        Ok(self.azure.progress(&Operation { method: write.method(), resource: resource.clone(), polling }))
    }

    fn change_set(&mut self, write: &Write, delivery: Delivery, run: &mut Run) -> Result<(), Error> {
        let (set, text, body) = (&self.world.set, write.to_string(), write.body().unwrap());
        let etag = format!("(If-Match: {})", set["etag"].as_str().unwrap_or_default());
        if (text.contains("(If-Match") && !text.contains(&etag))
            || (text.contains("(If-None") && !set.is_null())
        {
            return Err(refusal(Some(412), "PreconditionFailed"));
        }
        if set.is_null() && write.method() == Method::Patch {
            return Err(refusal(Some(404), "ResourceNotFound"));
        }
        // Nothing can stop a request that makes a scale set after its pool has gone, so that is left out.
        let outlives_pool = delivery.fate == Fate::Late && set.is_null() && !self.pool_stands();
        if state(set) == "Deleting" || outlives_pool {
            return Err(refusal(Some(409), "Conflict"));
        }
        let set = &mut self.world.set;
        if set.is_null() {
            *set = json!({"id": write.resource(), "properties": {"provisioningState": "Creating"}});
        }
        json_patch::merge(set, body);
        if !body["tags"].is_null() {
            set["tags"] = body["tags"].clone();
            if delivery.fate == Fate::Late {
                self.azure.late_tags = body["tags"].clone();
            }
        }
        let before = self.world.vms.len();
        self.provision(run);
        self.judge_size(before, delivery, run);
        Ok(())
    }

    pub fn capacity(&self) -> usize {
        count(&self.world.set["sku"]["capacity"]).unwrap_or_default()
    }

    pub fn active_vms(&self) -> usize {
        self.world.vms.values().filter(|vm| state(vm) != "Deleting").count()
    }

    /// Any write to the scale set has Azure fill its capacity.
    pub fn provision(&mut self, run: &mut Run) {
        let lacking = self.capacity().saturating_sub(self.active_vms());
        let is_short = lacking > 0 && run.fault(20);
        for _ in 0..if is_short { run.below(lacking) } else { lacking } {
            self.world.add_vm(self.azure.made, "Creating");
            self.removed.retain(|number| *number != self.azure.made);
            self.azure.made += 1;
        }
        if state(&self.world.set) != "Creating" {
            self.set_set_state("Updating");
        }
        self.azure.displace(|work| matches!(work, Work::Provision { .. }));
        self.start(Work::Provision { is_short });
    }

    pub fn delete_vm(&mut self, number: usize) -> bool {
        let Some(vm) = self.world.vms.get(&number) else { return false };
        if state(vm) != "Deleting" {
            self.world.set["sku"]["capacity"] = json!(self.capacity().saturating_sub(1));
            self.world.set_state(number, "Deleting");
        }
        self.azure.displace(|work| work == Work::DeleteVm(number));
        self.start(Work::DeleteVm(number));
        true
    }

    pub fn delete_set(&mut self) -> bool {
        if self.world.set.is_null() {
            return false;
        }
        self.set_set_state("Deleting");
        self.world.vms.clone().into_keys().for_each(|number| self.world.set_state(number, "Deleting"));
        self.azure.displace(|_| true);
        self.start(Work::DeleteSet);
        true
    }

    pub fn finish_operations(&mut self, run: &mut Run) {
        for place in 0..self.azure.operations.len() {
            if let (work, None) = self.azure.operations[place]
                && run.soon(35)
            {
                run.note("operation ends", format_args!("{work:?}"));
                self.azure.operations[place].1 = Some(self.finish(work, run));
            }
        }
    }

    fn finish(&mut self, work: Work, run: &mut Run) -> Result<(), Error> {
        match work {
            Work::Provision { is_short } => {
                for (number, _) in self.world.vms.clone().iter().filter(|(_, vm)| state(vm) == "Creating") {
                    self.world.set_state(*number, "Succeeded");
                }
                self.set_set_state(if is_short { "Failed" } else { "Succeeded" });
                if is_short {
                    run.note("allocation fails", self.capacity());
                    return Err(refusal(None, "AllocationFailed"));
                }
            }
            Work::DeleteVm(number) if self.world.vms.contains_key(&number) && run.fault(8) => {
                run.note("deletion fails", number);
                self.world.set_state(number, "Failed");
                self.world.set["sku"]["capacity"] = json!(self.capacity() + 1);
                self.touch_set();
                return Err(refusal(None, "InternalExecutionError"));
            }
            Work::DeleteVm(number) => drop(self.world.vms.remove(&number)),
            Work::DeleteSet => {
                self.azure.displace(|work| work != Work::DeleteSet);
                self.world.vms.clear();
                (self.world.set, self.azure.made, self.azure.has_foreign_tag) = (Value::Null, 0, false);
            }
        }
        Ok(())
    }

    fn start(&mut self, work: Work) {
        self.azure.operations.push((work, None));
        self.touch_set();
    }

    pub fn touch_set(&mut self) {
        self.azure.version += 1;
        self.world.set["etag"] = json!(self.azure.version.to_string());
    }

    fn set_set_state(&mut self, state: &str) {
        self.world.set["properties"]["provisioningState"] = state.into();
    }
}

fn refusal(status: Option<u16>, code: &str) -> Error {
    Error::Api(ApiError { status, code: code.to_owned(), ..ApiError::default() })
}

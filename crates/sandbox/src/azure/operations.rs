//! Long-running operations. Nothing runs in the background: whatever is due ends before the next look.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::LOCATION;
use super::cloud::Cloud;
use super::faults::{Effect, Hit};
use super::message::{Outcome, Reply, Request};
use super::types::{Type, last_segment, subscription};

/// What is left to do when an operation ends.
#[derive(Default)]
pub(super) struct Work {
    pub provisions: Vec<String>,
    pub deletes: Vec<String>,
}

struct Operation {
    resource: String,
    kind: Type,
    work: Work,
    started: Timestamp,
    due: Instant,
    held_until: Option<CancellationToken>,
    error: Option<Value>,
    /// Its last status, and when it came.
    end: Option<(&'static str, Timestamp)>,
}

#[derive(Default)]
pub(super) struct Operations {
    all: HashMap<String, Operation>,
    running: Vec<String>,
}

impl Operations {
    pub fn is_running_on(&self, id: &str) -> bool {
        self.running.iter().any(|name| self.all[name].resource.eq_ignore_ascii_case(id))
    }

    pub fn forget_ended(&mut self) {
        self.all.retain(|_, operation| operation.end.is_none());
    }

    /// Cancels whatever runs on a resource. Its unfinished work falls to `work`.
    fn displace(&mut self, id: &str, work: &mut Work) {
        self.running.retain(|name| {
            let Some(old) = self.all.get_mut(name).filter(|old| old.resource.eq_ignore_ascii_case(id)) else {
                return true;
            };
            let code = match old.kind.provider() {
                "Microsoft.Network" => "CanceledAndSupersededDueToAnotherOperation",
                _ => "OperationPreempted",
            };
            old.error = Some(json!({"code": code, "message": "A newer operation took its place."}));
            old.end = Some(("Canceled", Timestamp::now()));
            work.provisions.append(&mut old.work.provisions);
            work.deletes.append(&mut old.work.deletes);
            false
        });
    }
}

/// The headers that tell a client where to poll.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Links {
    None,
    Status,
    Location,
    Both,
}

impl Cloud {
    /// Starts an operation on a resource, in place of any that runs on it.
    pub fn start(&mut self, (id, kind): (&str, Type), mut work: Work, fault: Option<&Hit>) -> Started {
        self.operations.displace(id, &mut work);
        let error = fault.and_then(|hit| match &hit.effect {
            Effect::FailOperation { code, message, .. } => Some(json!({"code": code, "message": message})),
            _ => None,
        });
        let held = fault.filter(|hit| matches!(hit.effect, Effect::HoldOperation));
        let name = self.store.new_guid();
        let url = format!(
            "{}/subscriptions/{}/providers/{}/locations/{LOCATION}/operations/{name}?api-version=2025-04-01&{}",
            self.origin,
            subscription(id),
            kind.provider(),
            signature(),
        );
        let operation = Operation {
            resource: id.to_owned(),
            kind,
            work,
            started: Timestamp::now(),
            due: Instant::now() + self.options.operation_time,
            held_until: held.map(|hit| hit.lifted.clone()),
            error,
            end: None,
        };
        self.operations.all.insert(name.clone(), operation);
        self.operations.running.push(name);
        Started { url, takes: self.options.operation_time }
    }

    /// Ends the operations that are due.
    pub fn settle(&mut self) {
        let Operations { all, running } = &mut self.operations;
        let now = Instant::now();
        let mut ended = Vec::new();
        running.retain(|name| {
            let Some(operation) = all.get_mut(name) else { return false };
            let is_held = operation.held_until.as_ref().is_some_and(|lifted| !lifted.is_cancelled());
            if operation.due > now || is_held {
                return true;
            }
            let status = if operation.error.is_some() { "Failed" } else { "Succeeded" };
            operation.end = Some((status, Timestamp::now()));
            ended.push((status, std::mem::take(&mut operation.work)));
            false
        });
        for (status, work) in ended {
            self.finish(status, &work);
        }
    }

    pub fn finish(&mut self, status: &str, work: &Work) {
        for id in &work.provisions {
            if self.store.get(id).is_some_and(|resource| resource.state() != "Deleting") {
                self.end_provisioning(id, status);
            }
        }
        for id in &work.deletes {
            if status == "Succeeded" {
                self.destroy(id);
            } else {
                self.end_provisioning(id, status);
                self.recount_set_of(id);
            }
        }
    }

    fn end_provisioning(&mut self, id: &str, status: &str) {
        let Some(resource) = self.store.get_mut(id) else { return };
        resource.version += u64::from(resource.kind == Type::Vm && resource.state() == "Creating");
        resource.set_state(status);
        let extensions = resource.body.get_mut("resources").and_then(Value::as_array_mut);
        for state in extensions.into_iter().flatten().filter_map(|extension| extension.pointer_mut(STATE)) {
            if state == "Creating" {
                *state = status.into();
            }
        }
    }

    pub fn poll(&self, request: &Request) -> Outcome {
        let name = last_segment(&request.path);
        let operation = self.operations.all.get(name);
        let operation = operation.ok_or_else(|| Reply::error(404, "NotFound", "No such operation."))?;
        if request.parameter("s") != Some(&SIGNATURE.repeat(SIGNATURE_REPEATS)) {
            return Err(Reply::error(400, "InvalidSignature", "The polling URL was changed."));
        }
        let retry_after = retry_after(operation.due.saturating_duration_since(Instant::now()));
        if request.parameter("monitor").is_some() {
            return Ok(match (operation.end, &operation.error) {
                (None, _) => Reply::empty(202).header("retry-after", retry_after),
                (Some(_), Some(error)) => Reply::json(409, &json!({"error": error})),
                (Some(_), None) => Reply::empty(200),
            });
        }
        // AKS's statuses are free text.
        let running = if operation.kind == Type::Machine {
            "UpdatingMachine: 0/1 nodes completed"
        } else {
            "InProgress"
        };
        let mut body = json!({"status": operation.end.map_or(running, |(status, _)| status)});
        // Network gives no name and no times.
        let is_terse = operation.kind.provider() == "Microsoft.Network";
        if !is_terse {
            (body["name"], body["startTime"]) = (name.into(), json!(operation.started));
        }
        let Some((_, ended)) = operation.end else {
            return Ok(Reply::json(200, &body).header("retry-after", retry_after));
        };
        if !is_terse {
            body["endTime"] = json!(ended);
        }
        if let Some(error) = &operation.error {
            body["error"] = error.clone();
        }
        Ok(Reply::json(200, &body))
    }
}

const STATE: &str = "/properties/provisioningState";

/// Azure signs polling URLs, which makes them some 3 KB long. This one breaks if it is decoded twice.
const SIGNATURE: &str = "c2ln+/";
const SIGNATURE_REPEATS: usize = 300;

fn signature() -> String {
    url::form_urlencoded::Serializer::new(String::new())
        .append_pair("s", &SIGNATURE.repeat(SIGNATURE_REPEATS))
        .finish()
}

/// Whole seconds, at most ten. Zero for what takes under a second, so that tests need not wait.
fn retry_after(remaining: Duration) -> String {
    let seconds = remaining.as_secs_f64();
    if seconds < 1.0 { 0.0 } else { seconds.ceil().min(10.0) }.to_string()
}

pub(super) struct Started {
    url: String,
    takes: Duration,
}

impl Started {
    pub fn announce(&self, mut reply: Reply, links: Links) -> Reply {
        if matches!(links, Links::Status | Links::Both) {
            reply = reply.header("azure-asyncoperation", &self.url);
        }
        if matches!(links, Links::Location | Links::Both) {
            reply = reply.header("location", format!("{}&monitor=true", self.url));
        }
        reply.header("retry-after", retry_after(self.takes))
    }
}

//! The runtime extension through which Cluster API updates machines in place.

mod can_update;
mod server;
mod tls;
pub(crate) mod update;

#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use refit_protocol::{printable, shortened};
use refit_runtime::{Error, Key, Metrics, Unknown, Writer};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use server::{BODY_LIMIT, serve};
pub use tls::Certificates;
use update::Verdict;

use crate::observe::management::Management;

const API_VERSION: &str = "hooks.runtime.cluster.x-k8s.io/v1alpha1";

/// Nothing brings Cluster API's next call forward, so the waits are short.
const RETRY_SECONDS: u32 = 1;
const STALLED_RETRY_SECONDS: u32 = 5;

/// Of any object, in bytes.
const LONGEST_NAME: usize = 253;

/// Answers on every replica, whether it leads or not.
#[derive(Clone)]
pub struct Extension {
    pub(crate) management: Arc<Management>,
    pub(crate) metrics: Metrics,
    pub(crate) dry_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Hook {
    Discovery,
    CanUpdateMachine,
    CanUpdateMachineSet,
    UpdateMachine,
}

impl Hook {
    const HANDLERS: [(Self, &str); 3] = [
        (Self::CanUpdateMachine, "can-update-machine"),
        (Self::CanUpdateMachineSet, "can-update-machine-set"),
        (Self::UpdateMachine, "update-machine"),
    ];

    fn in_path(segment: &str) -> Option<Self> {
        let hooks = Self::HANDLERS.into_iter().map(|(hook, _)| hook).chain([Self::Discovery]);
        hooks.into_iter().find(|hook| format!("{hook:?}").to_lowercase() == segment)
    }

    fn response(self, outcome: Result<Value, String>) -> Value {
        let status = if outcome.is_ok() { "Success" } else { "Failure" };
        let mut response = outcome.unwrap_or_else(|message| json!({"message": message}));
        response["apiVersion"] = json!(API_VERSION);
        response["kind"] = json!(format!("{self:?}Response"));
        response["status"] = json!(status);
        response
    }

    /// No error quotes the body: a bootstrap configuration may hold secrets.
    fn read<T: DeserializeOwned>(self, body: &[u8]) -> Result<T, String> {
        let request: Value =
            serde_json::from_slice(body).map_err(|error| format!("the body is not JSON: {error}"))?;
        if request["kind"] != format!("{self:?}Request") || request["apiVersion"] != API_VERSION {
            return Err(format!("this path takes a {self:?}Request of {API_VERSION}"));
        }
        T::deserialize(request).map_err(|_| format!("the {self:?}Request lacks an object that it must hold"))
    }
}

#[derive(Deserialize)]
struct UpdateRequest {
    desired: Desired,
}

#[derive(Deserialize)]
struct Desired {
    machine: serde_json::Map<String, Value>,
}

impl Extension {
    async fn answer(&self, hook: Hook, body: &[u8]) -> Result<Value, String> {
        match hook {
            Hook::Discovery => Ok(discovery()),
            Hook::CanUpdateMachine => can_update::machine(&hook.read(body)?),
            Hook::CanUpdateMachineSet => can_update::machine_set(&hook.read(body)?),
            Hook::UpdateMachine => {
                self.update(&hook.read::<UpdateRequest>(body)?.desired.machine.into()).await
            }
        }
    }

    /// Trouble is reported as progress: Cluster API shows no failure's message, and backs off for minutes.
    async fn update(&self, machine: &Value) -> Result<Value, String> {
        let text =
            |path| machine.pointer(path).and_then(Value::as_str).ok_or(format!("the Machine has no {path}"));
        let name = |path| text(path).map(|name| printable(&shortened(name, LONGEST_NAME)));
        let key = Key::new(name("/metadata/namespace")?, name("/metadata/name")?);
        let version =
            text("/spec/version")?.parse().map_err(|error| format!("the Machine's version {error}"))?;
        let verdict = match self.management.state() {
            _ if !self.management.shard.covers(&key.namespace) => Verdict::Stalled(format!(
                "this Refit's --watch-namespace is not {}; correct the namespaceSelector of its ExtensionConfig",
                key.namespace
            )),
            Ok(state) => {
                if let Some(machine) = state.machines.get(&key) {
                    self.management.reach.include(key.beside(&machine.cluster));
                }
                update::decide(&key, &version, &state)
            }
            Err(Unknown::NotYet) => Verdict::Underway("Refit is starting".into()),
            Err(why) => Verdict::Stalled(format!("waiting: {why}")),
        };
        let (message, retry) = match verdict {
            Verdict::Done(message) => (message, 0),
            Verdict::Underway(message) => (message, RETRY_SECONDS),
            Verdict::Stalled(message) => (message, STALLED_RETRY_SECONDS),
            Verdict::Start(create) if self.dry_run => {
                tracing::info!("would {create}");
                ("Refit runs with --dry-run".into(), STALLED_RETRY_SECONDS)
            }
            // The NodeUpdate is held, so this needs no Lease: only the leader lets it start.
            Verdict::Start(create) => {
                match create
                    .apply(
                        |kind| self.management.index_of(kind),
                        &Writer::without_lease(self.metrics.clone()),
                    )
                    .await
                {
                    Ok(()) | Err(Error::Outdated(_)) => {
                        (format!("starting the update to {version}"), RETRY_SECONDS)
                    }
                    Err(error) => (format!("cannot {create}: {error}"), STALLED_RETRY_SECONDS),
                }
            }
        };
        Ok(json!({"message": message, "retryAfterSeconds": retry}))
    }
}

/// The policy is never `Ignore`, under which an unreachable Refit would count as a finished update.
fn discovery() -> Value {
    let handlers = Hook::HANDLERS.map(|(hook, name)| {
        json!({
            "name": name,
            "requestHook": {"apiVersion": API_VERSION, "hook": format!("{hook:?}")},
            "timeoutSeconds": 10,
            "failurePolicy": "Fail",
        })
    });
    json!({"handlers": handlers})
}

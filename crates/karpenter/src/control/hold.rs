//! Holds Karpenter's maintenance window closed, so that it keeps the versions that a class's status has.
//!
//! The user's own times move to two other keys of the same ConfigMap, and come back when the hold ends.

use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use refit_runtime::{Cached, Key, Kind, Table, Verb, Write};
use serde_json::{Map, Value, json};

use super::Target;
use crate::class::window::{self, CONFIG_MAP, END, START, Schedule, Window};

/// `created` if Refit made the ConfigMap, or else `found`.
const HELD: &str = "refit.dev/held";
const SAVED: [&str; 2] = ["refit-start", "refit-end"];
/// Karpenter's key, the time that closes it, and where the user's is kept.
const KEYS: [(&str, &str, &str); 2] =
    [(START, "1970-01-01T00:00:00Z", SAVED[0]), (END, "1970-01-01T00:00:01Z", SAVED[1])];

pub fn is_held(schedules: &Table<Schedule>) -> bool {
    schedules.iter().any(|schedule| is_closed(schedule))
}

fn is_closed(schedule: &Schedule) -> bool {
    KEYS.iter().all(|(key, closed, _)| schedule.data.get(*key).is_some_and(|time| time == closed))
}

/// The window of the classes that have not opted in.
pub fn users_window(schedules: &Table<Schedule>) -> Window {
    match schedules.iter().next() {
        Some(schedule) if is_closed(schedule) => schedule.window(SAVED),
        _ => Window::of(schedules),
    }
}

pub fn plan(namespace: &str, schedules: &Table<Schedule>, is_wanted: bool) -> Option<Write<Target>> {
    match (schedules.iter().next(), is_wanted) {
        (None, false) => None,
        (None, true) => {
            let data: Map<_, _> = KEYS.iter().map(|&(key, closed, _)| (key.into(), closed.into())).collect();
            let body = json!({"metadata": {"annotations": {HELD: "created"}}, "data": data});
            Some(Target::Window.create(&Key::new(namespace, CONFIG_MAP), body, None).noting(HOLDING, None))
        }
        (Some(schedule), true) => (!is_closed(schedule)).then(|| close(schedule)),
        (Some(schedule), false) => release(schedule),
    }
}

const HOLDING: &str = "close Karpenter's window, so that Refit can choose the classes' images";

/// Times that the user has written since the hold began replace the saved ones.
fn close(schedule: &Cached<Schedule>) -> Write<Target> {
    let mut data = json!({});
    for (key, closed, saved) in KEYS {
        let time = schedule.data.get(key);
        if time.is_none_or(|time| time != closed) {
            (data[key], data[saved]) = (json!(closed), json!(time));
        }
    }
    let origin = schedule.metadata.annotations.get(HELD).map_or("found", String::as_str);
    let patch = json!({"metadata": {"annotations": {HELD: origin}}, "data": data});
    Target::Window.patch(&schedule.id, "patch", patch).noting(HOLDING, None)
}

fn release(schedule: &Cached<Schedule>) -> Option<Write<Target>> {
    let origin = schedule.metadata.annotations.get(HELD)?;
    let write = if origin == "created" && is_closed(schedule) && schedule.data.len() == KEYS.len() {
        Target::Window.delete(&schedule.id)
    } else {
        let mut data = json!({});
        for (key, closed, saved) in KEYS {
            if schedule.data.get(key).is_some_and(|time| time == closed) {
                data[key] = json!(schedule.data.get(saved));
            }
            data[saved] = Value::Null;
        }
        Target::Window.patch(
            &schedule.id,
            "patch",
            json!({"metadata": {"annotations": {HELD: null}}, "data": data}),
        )
    };
    Some(write.noting("give Karpenter its window back", None))
}

/// Ends the hold, wherever it is, for when no controller runs. Returns the `ConfigMaps` that had one.
pub async fn release_window(client: &kube::Client) -> Result<Vec<Key>, kube::Error> {
    let schedules = window::index(client, None).list().await?;
    let mut released = Vec::new();
    for Write { key, verb, .. } in schedules.iter().filter_map(release) {
        let api = Api::<k8s_openapi::api::core::v1::ConfigMap>::namespaced(client.clone(), &key.namespace);
        match verb {
            Verb::Patch(id, mut patch) => {
                patch["metadata"]["resourceVersion"] = json!(id.resource_version);
                api.patch(&key.name, &PatchParams::default(), &Patch::Merge(patch)).await?;
            }
            Verb::Delete(id) => {
                let as_seen =
                    Preconditions { uid: Some(id.uid), resource_version: Some(id.resource_version) };
                api.delete(&key.name, &DeleteParams::default().preconditions(as_seen)).await?;
            }
            _ => continue,
        }
        released.push(key);
    }
    Ok(released)
}

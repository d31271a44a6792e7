//! Records writes and sends them again, to show how long the API server alone needs for them.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use http::Method;
use kube::Client;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ControlPlane, User};

const OBJECTS_AT_ONCE: usize = 16;

impl ControlPlane {
    /// Restarts the API server with an audit log that has what a [`Recording`] needs, and not what
    /// [`Promises`](crate::Promises) needs.
    pub async fn log_request_bodies(&mut self) -> Result<()> {
        let mut policy = super::audit::policy();
        policy["rules"] = json!([
            {"level": "Request", "users": [User::Refit.name(), User::Admin.name()],
             "verbs": ["create", "update", "patch", "delete"]},
            {"level": "Metadata", "users": [User::Refit.name()]},
        ]);
        fs::write(self.folder().join("audit-policy.json"), policy.to_string())?;
        self.restart_api_server().await
    }
}

/// The writes of [`User::Refit`] and [`User::Admin`] from some moment on.
pub struct Recording {
    file: PathBuf,
    offset: u64,
}

impl Recording {
    /// It needs [`ControlPlane::log_request_bodies`].
    pub fn start(plane: &ControlPlane) -> Result<Self> {
        let file = plane.request_log(User::Refit).file;
        Ok(Self { offset: fs::metadata(&file)?.len(), file })
    }

    /// Leaves out the writes that failed, and those to Leases.
    pub fn finish(self) -> Result<Replay> {
        let mut log = BufReader::new(File::open(&self.file)?);
        log.seek(SeekFrom::Start(self.offset))?;
        let mut by_object: HashMap<_, Vec<Entry>> = HashMap::new();
        // The last line may be half written.
        for entry in log.lines().filter_map(|line| serde_json::from_str::<Entry>(&line.ok()?).ok()) {
            if entry.level == "Request"
                && entry.response_status.code < 300
                && entry.object_ref.resource != "leases"
            {
                by_object.entry(entry.object_ref.clone()).or_default().push(entry);
            }
        }
        let requests = |mut entries: Vec<Entry>| {
            entries.sort_by(|a, b| a.request_received_timestamp.cmp(&b.request_received_timestamp));
            entries.into_iter().map(Entry::request).collect()
        };
        let mut objects: Vec<Vec<_>> = by_object.into_values().map(requests).collect::<Result<_>>()?;
        objects.sort_by_key(|writes| Reverse(writes.len()));
        Ok(Replay(objects))
    }
}

/// Each object's writes, in order.
pub struct Replay(Vec<Vec<http::Request<Vec<u8>>>>);

impl Replay {
    pub fn writes(&self) -> usize {
        self.0.iter().map(Vec::len).sum()
    }

    /// Sends them to a cluster that is as the recorded one was at the start. No object waits for another.
    pub async fn time(self, client: &Client) -> Result<Duration> {
        let started = Instant::now();
        let objects = futures::stream::iter(self.0).map(Ok);
        objects
            .try_for_each_concurrent(OBJECTS_AT_ONCE, |writes| async {
                for write in writes {
                    let what = format!("cannot repeat {} {}", write.method(), write.uri());
                    let deletes = write.method() == Method::DELETE;
                    match client.request_text(write).await {
                        // Two deletions that overlap can both succeed.
                        Err(kube::Error::Api(status)) if deletes && status.code == 404 => {}
                        answer => drop(answer.context(what)?),
                    }
                }
                anyhow::Ok(())
            })
            .await?;
        Ok(started.elapsed())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    level: String,
    verb: String,
    #[serde(rename = "requestURI")]
    uri: String,
    request_received_timestamp: String,
    object_ref: Object,
    response_status: Answer,
    #[serde(default)]
    request_object: Value,
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
struct Object {
    resource: String,
    namespace: String,
    name: String,
}

#[derive(Deserialize)]
struct Answer {
    code: u16,
}

impl Entry {
    /// Without its preconditions, which hold only in the recorded cluster.
    fn request(self) -> Result<http::Request<Vec<u8>>> {
        let mut body = self.request_object;
        if let Some(steps) = body.as_array_mut() {
            steps.retain(|step| step["path"] != "/metadata/resourceVersion");
        }
        for (parent, key) in [("/metadata", "resourceVersion"), ("/metadata", "uid"), ("", "preconditions")] {
            if let Some(Value::Object(fields)) = body.pointer_mut(parent) {
                fields.remove(key);
            }
        }
        // The log does not say which kind of patch it was.
        let (method, media_type) = match &*self.verb {
            "create" => (Method::POST, "application/json"),
            "update" => (Method::PUT, "application/json"),
            "delete" => (Method::DELETE, "application/json"),
            _ if body.is_array() => (Method::PATCH, "application/json-patch+json"),
            _ if body["kind"].is_string() => (Method::PATCH, "application/apply-patch+yaml"),
            _ => (Method::PATCH, "application/merge-patch+json"),
        };
        let request = http::Request::builder().method(method).uri(self.uri);
        let bytes = if body.is_null() { Vec::new() } else { serde_json::to_vec(&body)? };
        Ok(request.header(http::header::CONTENT_TYPE, media_type).body(bytes)?)
    }
}

//! Each user's requests, from the API server's audit log.

use std::collections::HashSet;
use std::path::PathBuf;
use std::{fmt, fs};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::User;

pub(super) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "omitManagedFields": true,
        "rules": [
            // The promise checker needs to know which pod went, and which change to a Node was Refit's.
            {"level": "RequestResponse", "users": [User::Refit.name()],
             "verbs": ["delete", "deletecollection"], "resources": [{"resources": ["pods"]}]},
            {"level": "RequestResponse", "users": [User::Refit.name()],
             "verbs": ["patch", "update"], "resources": [{"resources": ["nodes"]}]},
            {"level": "Metadata", "users": [User::Admin.name(), User::Refit.name(), User::Nobody.name()]},
        ],
    })
}

/// One request that the API server answered.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ApiRequest {
    /// As in RBAC: `get`, `list`, `watch`, `create`, `patch` and so on.
    pub verb: String,
    /// As in RBAC: `nodes`, `pods/eviction`. For a request that names none, its path.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub dry_run: bool,
    pub received_at: Timestamp,
    /// The HTTP status.
    pub code: u16,
    /// Kept only for [`User::Refit`]'s pod deletions and changes to Nodes.
    pub response: Value,
}

impl ApiRequest {
    /// Whether it tried to store something, with or without success.
    pub fn is_write(&self) -> bool {
        matches!(&*self.verb, "create" | "update" | "patch" | "delete" | "deletecollection")
            && !self.dry_run
            && !self.resource.starts_with("selfsubject")
    }

    pub fn succeeded(&self) -> bool {
        (200..300).contains(&self.code)
    }
}

impl fmt::Display for ApiRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {} {}{slash}{} ({})", self.verb, self.resource, self.namespace, self.name, self.code)
    }
}

/// One user's requests from some moment on. A request is logged just after it is answered.
#[derive(Clone, Debug)]
pub struct RequestLog {
    pub(super) file: PathBuf,
    pub(super) user: User,
    pub(super) skip: usize,
}

impl RequestLog {
    /// The same log without what it holds so far.
    pub fn from_now(&self) -> Result<Self> {
        Ok(Self { skip: self.skip + self.requests()?.len(), ..self.clone() })
    }

    /// Oldest first.
    pub fn requests(&self) -> Result<Vec<ApiRequest>> {
        let bytes = fs::read(&self.file).context("cannot read the API server's audit log")?;
        Ok(parse(&String::from_utf8_lossy(&bytes), self.user).skip(self.skip).collect())
    }

    pub fn writes(&self) -> Result<Vec<ApiRequest>> {
        Ok(self.requests()?.into_iter().filter(ApiRequest::is_write).collect())
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Entry {
    #[serde(rename = "auditID")]
    id: String,
    #[serde(rename = "requestURI")]
    uri: String,
    verb: String,
    request_received_timestamp: Timestamp,
    object_ref: Value,
    response_status: Value,
    response_object: Value,
}

fn parse(log: &str, user: User) -> impl Iterator<Item = ApiRequest> {
    let signature = format!(r#""user":{{"username":"{}""#, user.name());
    // A watch is logged twice, and the last line may be half written.
    let mut seen = HashSet::new();
    log.lines()
        .filter(move |line| line.contains(&signature))
        .filter_map(|line| serde_json::from_str::<Entry>(line).ok())
        .filter(move |entry| seen.insert(entry.id.clone()))
        .map(|entry| {
            let field = |name: &str| entry.object_ref[name].as_str();
            let (path, query) = entry.uri.split_once('?').unwrap_or((&entry.uri, ""));
            ApiRequest {
                resource: match (field("resource"), field("subresource")) {
                    (Some(resource), Some(part)) => format!("{resource}/{part}"),
                    (resource, _) => resource.unwrap_or(path).to_owned(),
                },
                namespace: field("namespace").unwrap_or_default().to_owned(),
                name: field("name").unwrap_or_default().to_owned(),
                dry_run: query.split('&').any(|parameter| parameter == "dryRun=All"),
                code: u16::deserialize(&entry.response_status["code"]).unwrap_or_default(),
                verb: entry.verb,
                received_at: entry.request_received_timestamp,
                response: entry.response_object,
            }
        })
}

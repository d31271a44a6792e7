//! Writes, and the long-running operations that they start.

use std::time::Duration;

use serde_json::Value;

use super::{Call, Client, Reply};
use crate::model::{ProvisioningState, decode};
use crate::pacing::Target;
use crate::secret::quotable;
use crate::{ApiError, Error, Method, Operation, Polling, Progress, Reason, Write};

/// Without a `Retry-After`: the pace that Compute sustains for reads of one resource.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(5);
const TAGS_API_VERSION: &str = "2021-04-01";
const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
/// Polls in a row that may fail before [`Client::wait`] gives up, or be refused before an operation is lost.
const POLL_ATTEMPTS: u8 = 3;

impl Client {
    /// Sends `write` and waits for its end. Calls for one resource take turns.
    pub async fn apply(&self, write: &Write) -> Result<(), Error> {
        let _turn = self.inner.connector.pacer.turn_to_write(write.resource()).await;
        self.wait(self.begin(write).await?).await.map_err(|mut error| {
            if let Error::Api(error) = &mut error {
                error.message = quotable(&error.message, &write.redacted().1);
            }
            error
        })
    }

    /// Sends `write` and returns as soon as Azure has accepted it.
    pub async fn begin(&self, write: &Write) -> Result<Progress, Error> {
        let kind = write.kind()?;
        let method = write.method();
        // ARM passes a change of tags on to the resource's provider, so the limits of `kind` apply to it too.
        let mut url = if write.edits_tags {
            self.cloud().url(&write.path(), TAGS_API_VERSION)
        } else {
            self.url(&write.path(), kind)
        };
        if write.forced {
            url.query_pairs_mut().append_pair("forceDeletion", "true");
        }
        let call = Call { url, target: Target::One(kind), about: write.resource(), write: Some(write) };
        let reply = match self.send(&call).await {
            Err(error) if method == Method::Delete && error.reason() == Reason::NotFound => {
                return Ok(Progress::Succeeded);
            }
            reply => reply?,
        };

        let operation = |polling| Operation { method, resource: write.resource().clone(), polling };
        // The headers decide, whatever the status: a 200 can start an operation, and a 201 can be final.
        if let Some(url) = header(&reply, "azure-asyncoperation") {
            self.cloud().link(&url)?;
            Ok(running(operation(Polling::Status(url)), &reply))
        } else if let Some(url) = header(&reply, "location") {
            self.cloud().link(&url)?;
            Ok(running(operation(Polling::Location(url)), &reply))
        } else if reply.status == 202 {
            Ok(running(operation(Polling::Resource), &reply))
        } else if matches!(method, Method::Put | Method::Patch) && !reply.body.is_empty() {
            by_provisioning_state(operation(Polling::Resource), &reply)
        } else {
            Ok(Progress::Succeeded)
        }
    }

    /// Asks once how an operation is doing. An error means only that this could not be learned: keep the
    /// operation and poll again. One that can never be read ends as [`Progress::Failed`].
    pub async fn poll(&self, operation: &Operation) -> Result<Progress, Error> {
        let (about, kind) = (&operation.resource, operation.resource.kind());
        let address = match (&operation.polling, kind) {
            (Polling::Status(link) | Polling::Location(link), _) => {
                self.cloud().link(link).map(|url| (url, Target::Operation(kind)))
            }
            (Polling::Resource, Some(kind)) => Ok((self.url(about.as_str(), kind), Target::One(kind))),
            (Polling::Resource, None) => Err(Error::OperationLost(format!("Refit cannot read {about}"))),
        };
        let (url, target) = match address {
            Ok(address) => address,
            Err(error) => return Ok(Progress::Failed(error)),
        };
        let reply = match self.send(&Call { url, target, about, write: None }).await {
            Ok(reply) => reply,
            Err(error) => return self.after_refused_poll(operation, error),
        };
        self.inner.refused_polls.lock().remove(about);

        let operation = operation.clone();
        match operation.polling {
            Polling::Status(_) => by_status(operation, &reply),
            Polling::Location(_) if reply.status == 202 => {
                let link = header(&reply, "location");
                if let Some(Err(error)) = link.as_ref().map(|link| self.cloud().link(link)) {
                    return Ok(Progress::Failed(error));
                }
                let polling = link.map_or(operation.polling, Polling::Location);
                Ok(running(Operation { polling, ..operation }, &reply))
            }
            Polling::Location(_) => Ok(Progress::Succeeded),
            Polling::Resource if operation.method == Method::Delete => Ok(running(operation, &reply)),
            Polling::Resource => by_provisioning_state(operation, &reply),
        }
    }

    /// Polls until the end, which can take many minutes. It gives up when polls keep failing.
    pub async fn wait(&self, mut progress: Progress) -> Result<(), Error> {
        let mut failures = 0;
        loop {
            let (operation, retry_after) = match progress {
                Progress::Succeeded => return Ok(()),
                Progress::Failed(error) => return Err(error),
                Progress::Running { operation, retry_after } => (operation, retry_after),
            };
            tokio::time::sleep(retry_after).await;
            (progress, failures) = match self.poll(&operation).await {
                Ok(progress) => (progress, 0),
                Err(error) if failures + 1 >= POLL_ATTEMPTS => return Err(error),
                Err(error) => {
                    let retry_after = error.retry_after().unwrap_or(retry_after);
                    (Progress::Running { operation, retry_after }, failures + 1)
                }
            };
        }
    }

    fn after_refused_poll(&self, operation: &Operation, error: Error) -> Result<Progress, Error> {
        let lasting = |status: u16| (400..500).contains(&status) && !matches!(status, 401 | 408 | 429);
        if !matches!(error, Error::Api(ApiError { status: Some(status), .. }) if lasting(status)) {
            return Err(error);
        }
        let is_deletion = operation.method == Method::Delete;
        let outcome = match (&operation.polling, error.reason()) {
            (Polling::Resource, Reason::NotFound) if is_deletion => Some(Progress::Succeeded),
            (Polling::Resource, Reason::NotFound) => Some(Progress::Failed(error.clone())),
            // These may be about the poll itself.
            (Polling::Status(_) | Polling::Resource, _) | (_, Reason::NotFound | Reason::Denied) => None,
            // The reply that the write itself would have had.
            (Polling::Location(_), _) => Some(Progress::Failed(error.clone())),
        };
        let mut refused = self.inner.refused_polls.lock();
        let count = refused.remove(&operation.resource).unwrap_or_default() + 1;
        if let Some(outcome) = outcome {
            Ok(outcome)
        } else if count < POLL_ATTEMPTS {
            refused.insert(operation.resource.clone(), count);
            // A 404 here must not pass for a missing resource.
            Err(Error::Malformed(format!("the operation cannot be read: {error}")))
        } else {
            Ok(Progress::Failed(Error::OperationLost(error.to_string())))
        }
    }
}

fn header(reply: &Reply, name: &str) -> Option<String> {
    Some(String::from_utf8_lossy(reply.headers.get(name)?.as_bytes()).into_owned())
}

fn running(operation: Operation, reply: &Reply) -> Progress {
    let retry_after = reply.retry_after().unwrap_or(DEFAULT_INTERVAL).max(SHORTEST_INTERVAL);
    Progress::Running { operation, retry_after }
}

/// Only `status` counts: AKS sends an `error` beside `InProgress`, and even beside `Succeeded`.
pub(super) fn by_status(operation: Operation, reply: &Reply) -> Result<Progress, Error> {
    let body: Value = decode(&reply.body)?;
    let status =
        body["status"].as_str().ok_or_else(|| Error::Malformed("an operation has no status".into()))?;
    Ok(by_state(status, operation, reply))
}

pub(super) fn by_provisioning_state(operation: Operation, reply: &Reply) -> Result<Progress, Error> {
    let body: Value = decode(&reply.body)?;
    Ok(by_state(body["properties"]["provisioningState"].as_str().unwrap_or("Succeeded"), operation, reply))
}

fn by_state(state: &str, operation: Operation, reply: &Reply) -> Progress {
    match ProvisioningState::from(state.to_owned()) {
        ProvisioningState::Succeeded => Progress::Succeeded,
        state if state.is_terminal() => {
            let mut error = ApiError::read(None, &reply.body, &[]);
            if error.code.is_empty() {
                error.code = state.to_string();
            }
            Progress::Failed(Error::Api(error))
        }
        _ => running(operation, reply),
    }
}

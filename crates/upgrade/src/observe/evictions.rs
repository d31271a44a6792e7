//! Sends evictions and remembers the answers, which no watch would show.

use std::collections::HashMap;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::core::Status;
use parking_lot::{Mutex, MutexGuard};
use refit_protocol::{printable, shortened};
use refit_runtime::{Change, Error, Identity, Index, Writer};
use serde_json::json;
use tokio::sync::Semaphore;

use crate::observe::Pod;

/// Each under way has a connection, and a seat in the API server that the Lease's renewal competes for.
const AT_ONCE_IN_A_CLUSTER: usize = 24;
/// Fewer, so that one node whose webhook hangs does not stall the others.
const AT_ONCE_ON_A_NODE: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct Eviction {
    pub pod: Identity,
    /// The resource version of the pod's budget when this was planned.
    pub budget_version: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Accepted,
    /// Asking again is pointless until the budget has moved on from this resource version.
    OverBudget(String),
    /// By a webhook, by throttling, or for any other reason that no watch will tell the end of.
    Refused {
        at: Timestamp,
        message: String,
    },
}

/// By pod UID.
pub type Answers = HashMap<String, Answer>;

/// Losing this memory costs one more request for each pod.
pub struct Evictions {
    answers: Mutex<Answers>,
    turns: Semaphore,
}

impl Default for Evictions {
    fn default() -> Self {
        Self { answers: Mutex::default(), turns: Semaphore::new(AT_ONCE_IN_A_CLUSTER) }
    }
}

impl Evictions {
    pub fn answers(&self) -> MutexGuard<'_, Answers> {
        self.answers.lock()
    }

    /// Drops the answers about pods that are gone, or may be.
    pub fn forget(&self, change: &Change<'_, Pod>) {
        match change {
            Change::Object { old: Some(old), new: None } => drop(self.answers().remove(&old.id.uid)),
            Change::Object { .. } => {}
            Change::Everything => self.answers().clear(),
        }
    }

    /// A refusal is an answer, not a failure. There is no falling back to a delete.
    pub async fn send(
        &self,
        evictions: &[Eviction],
        pods: &Index<Pod>,
        writer: &Writer,
    ) -> Result<(), Error> {
        let requests: Vec<_> =
            evictions.iter().map(|eviction| self.send_one(eviction, pods, writer)).collect();
        let answers: Vec<_> = stream::iter(requests).buffer_unordered(AT_ONCE_ON_A_NODE).collect().await;
        answers.into_iter().collect()
    }

    async fn send_one(&self, eviction: &Eviction, pods: &Index<Pod>, writer: &Writer) -> Result<(), Error> {
        let Identity { key, uid, .. } = &eviction.pod;
        // Without the UID, a StatefulSet's replacement on another node could be hit.
        let body = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": key.name, "namespace": key.namespace},
            "deleteOptions": {"preconditions": {"uid": uid}},
        });
        let request = pods.requests(&key.namespace).create_subresource(
            "eviction",
            &key.name,
            &kube::api::PostParams::default(),
            body.to_string().into_bytes(),
        );
        let _turn = self.turns.acquire().await;
        let answer = match writer.send(pods, "evict", request).await? {
            Ok(_) => Answer::Accepted,
            Err(kube::Error::Api(status)) => read_refusal(&status, eviction, refit_runtime::clock::now()),
            Err(error) => return Err(error.into()),
        };
        let mut answers = self.answers();
        // The pod's deletion, which drops its answer, may have been seen already.
        if pods.snapshot().is_ok_and(|pods| pods.get(key).is_some_and(|pod| pod.id.uid == *uid)) {
            answers.insert(uid.clone(), answer);
        }
        Ok(())
    }
}

pub fn read_refusal(status: &Status, eviction: &Eviction, now: Timestamp) -> Answer {
    let by_budget =
        status.details.iter().flat_map(|details| &details.causes).any(|c| c.reason == "DisruptionBudget");
    match (status.code, &eviction.budget_version) {
        (404, _) => Answer::Accepted,
        (429, Some(version)) if by_budget => Answer::OverBudget(version.clone()),
        _ => Answer::Refused { at: now, message: shortened(&printable(&status.message), 300) },
    }
}

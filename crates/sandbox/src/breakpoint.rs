//! Stops a client at an exact write, so that a test can do its worst there.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::Value;
use tokio::sync::{Mutex, watch};

/// Lets writes through one at a time, to any number of servers, and counts those that were taken.
///
/// Once it is reached, the last write's reply and all further writes are held back. Reads go on.
#[derive(Clone, Default)]
pub struct Breakpoint {
    state: watch::Sender<State>,
    turn: Arc<Mutex<()>>,
}

#[derive(Default)]
struct State {
    writes: Vec<String>,
    /// Of each write and its outcome, since repeating both stores nothing.
    fingerprints: HashSet<u64>,
    stop_at: Option<usize>,
    /// Raised when a client has died, whose writes must then go no further.
    deaths: u64,
}

impl State {
    fn is_reached(&self) -> bool {
        self.stop_at.is_some_and(|count| self.writes.len() >= count)
    }
}

impl Breakpoint {
    /// Goes on until [`Self::writes`] has `count` entries, or with `None` for good.
    pub fn stop_at(&self, count: Option<usize>) {
        self.state.send_modify(|state| state.stop_at = count);
    }

    pub async fn reached(&self) {
        // `self` holds the sender, so this cannot fail.
        let _ = self.state.subscribe().wait_for(State::is_reached).await;
    }

    /// Drops the reply and the writes that are held back.
    pub fn discard_held(&self) {
        self.state.send_modify(|state| state.deaths += 1);
    }

    /// Counts from nothing again, and stops nowhere.
    pub fn reset(&self) {
        self.state.send_modify(|state| *state = State { deaths: state.deaths + 1, ..State::default() });
    }

    /// The method and path of each write that a server has taken.
    pub fn writes(&self) -> Vec<String> {
        self.state.borrow().writes.clone()
    }

    pub(crate) async fn pass(&self, write: Request, server: Next) -> Response {
        let deaths = self.state.borrow().deaths;
        let passing = async {
            let _turn = self.turn.lock().await;
            self.until_free(deaths).await?;
            let reply = self.send(write, server).await?;
            self.until_free(deaths).await.map(|()| reply)
        };
        passing.await.unwrap_or_else(|| StatusCode::BAD_GATEWAY.into_response())
    }

    /// `None` if the client has died meanwhile.
    async fn until_free(&self, deaths: u64) -> Option<()> {
        let mut changes = self.state.subscribe();
        let state = changes.wait_for(|state| state.deaths != deaths || !state.is_reached()).await.ok()?;
        (state.deaths == deaths).then_some(())
    }

    async fn send(&self, write: Request, server: Next) -> Option<Response> {
        let (head, body) = write.into_parts();
        let (name, body) =
            (format!("{} {}", head.method, head.uri.path()), to_bytes(body, usize::MAX).await.ok()?);
        let (head, reply) =
            server.run(Request::from_parts(head, Body::from(body.clone()))).await.into_parts();
        let reply = to_bytes(reply, usize::MAX).await.ok()?;
        if head.status.is_success() {
            let stored: Value = serde_json::from_slice(&reply).unwrap_or_default();
            let fingerprint = stored["metadata"]["resourceVersion"].as_str().map(|version| {
                let mut hasher = DefaultHasher::new();
                (&name, &body, version).hash(&mut hasher);
                hasher.finish()
            });
            self.state.send_modify(|state| {
                if fingerprint.is_none_or(|fingerprint| state.fingerprints.insert(fingerprint)) {
                    state.writes.push(name);
                }
            });
        }
        Some(Response::from_parts(head, reply.into()))
    }
}

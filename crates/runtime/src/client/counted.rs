//! Counts a client's requests and the time for which its rate limit holds them back, and sets the clock by their answers.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::future::BoxFuture;
use http::{Method, Request, Response};
use tokio::time::Instant;
use tower::Service;

use super::Peer;
use crate::Metrics;
use crate::clock::Sent;

pub struct Counted<S> {
    inner: S,
    metrics: Metrics,
    peer: Peer,
    held_since: Option<Instant>,
}

impl<S> Counted<S> {
    pub fn new(inner: S, metrics: Metrics, peer: Peer) -> Self {
        // A series that begins at zero shows its first rise.
        metrics.requests_held(peer, Duration::ZERO);
        Self { inner, metrics, peer, held_since: None }
    }
}

impl<S, In, Out> Service<Request<In>> for Counted<S>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        let readiness = self.inner.poll_ready(context);
        if readiness.is_pending() {
            self.held_since.get_or_insert_with(Instant::now);
        }
        let outcome = ready!(readiness);
        if let Some(since) = self.held_since.take() {
            self.metrics.requests_held(self.peer, since.elapsed());
        }
        Poll::Ready(outcome)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (metrics, peer, verb) = (self.metrics.clone(), self.peer, verb(&request));
        let to_home = matches!(peer, Peer::Home).then(Sent::now);
        let sent = Instant::now();
        let response = self.inner.call(request);
        Box::pin(async move {
            let response = response.await;
            if let (Some(sent), Ok(response)) = (to_home, &response) {
                sent.answered(response.headers());
            }
            let status = response.as_ref().ok().map(|response| response.status().as_u16());
            metrics.request_ended(peer, verb, status, sent.elapsed());
            response
        })
    }
}

/// An eviction has a verb of its own, because its 429 is a disruption budget's and no rate limit's.
fn verb<B>(request: &Request<B>) -> &'static str {
    let uri = request.uri();
    match *request.method() {
        Method::GET if uri.query().unwrap_or_default().split('&').any(|it| it == "watch=true") => "watch",
        Method::GET => "get",
        Method::POST if uri.path().ends_with("/eviction") => "evict",
        Method::POST => "create",
        Method::PUT => "update",
        Method::PATCH => "patch",
        Method::DELETE => "delete",
        _ => "other",
    }
}

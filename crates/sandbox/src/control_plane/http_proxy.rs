//! A way to the API server on which a test can meddle with single requests.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures::StreamExt;
use http::{Method, StatusCode, header};
use kube::Client;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::Breakpoint;
use crate::tls::TlsListener;

/// A request, as far as a rule tells it from others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub method: Method,
    pub path: String,
    pub is_watch: bool,
}

impl Call {
    /// Events and Leases do not count: neither says how far any work has come.
    pub fn is_write(&self) -> bool {
        let groups = ["/apis/events.k8s.io/", "/apis/coordination.k8s.io/", "/apis/authorization.k8s.io/"];
        self.method != Method::GET && !groups.iter().any(|group| self.path.starts_with(group))
    }

    fn of(request: &Request) -> Self {
        let is_watch = request.uri().query().unwrap_or_default().split('&').any(|it| it == "watch=true");
        Self { method: request.method().clone(), path: request.uri().path().to_owned(), is_watch }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Pass,
    /// Answers with this status. The server never hears of the request.
    Refuse(StatusCode),
    /// Passes the request on, and answers with this status whatever the server said.
    RefuseAfterwards(StatusCode),
}

type Rule = Box<dyn FnMut(&Call) -> Treatment + Send>;

/// Stops when dropped. While the server is away it answers 502, as a load balancer would.
pub struct HttpProxy {
    kubeconfig: PathBuf,
    shared: Arc<Shared>,
    _serving: DropGuard,
}

struct Shared {
    server: Client,
    breakpoint: Breakpoint,
    rule: Mutex<Rule>,
    /// Each open watch is a receiver.
    expiry: watch::Sender<()>,
}

impl HttpProxy {
    pub(super) fn start(
        listener: TlsListener,
        server: Client,
        breakpoint: Breakpoint,
        kubeconfig: PathBuf,
    ) -> Self {
        let rule: Rule = Box::new(|_| Treatment::Pass);
        let shared =
            Arc::new(Shared { server, breakpoint, rule: rule.into(), expiry: watch::Sender::new(()) });
        let router = Router::new()
            .fallback(forward)
            .layer(from_fn_with_state(Arc::clone(&shared), count_writes))
            .layer(from_fn_with_state(Arc::clone(&shared), meddle))
            .with_state(Arc::clone(&shared));
        let stopped = CancellationToken::new();
        let serving = axum::serve(listener, router).with_graceful_shutdown(stopped.clone().cancelled_owned());
        tokio::spawn(serving.into_future());
        Self { kubeconfig, shared, _serving: stopped.drop_guard() }
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Decides about every request from now on.
    pub fn treat(&self, rule: impl FnMut(&Call) -> Treatment + Send + 'static) {
        *self.shared.rule.lock().unwrap_or_else(PoisonError::into_inner) = Box::new(rule);
    }

    /// Ends each open watch with `410 Expired`, and returns their number.
    pub fn expire_watches(&self) -> usize {
        let open = self.shared.expiry.receiver_count();
        self.shared.expiry.send_replace(());
        open
    }
}

impl Drop for HttpProxy {
    fn drop(&mut self) {
        self.expire_watches();
    }
}

async fn meddle(State(shared): State<Arc<Shared>>, request: Request, next: Next) -> Response {
    let treatment = shared.rule.lock().unwrap_or_else(PoisonError::into_inner)(&Call::of(&request));
    let code = match treatment {
        Treatment::Pass => return next.run(request).await,
        Treatment::Refuse(code) => {
            // A body that is left unread would close the connection.
            let _ = to_bytes(request.into_body(), usize::MAX).await;
            code
        }
        Treatment::RefuseAfterwards(code) => {
            next.run(request).await;
            code
        }
    };
    let reason = if code == StatusCode::TOO_MANY_REQUESTS { "TooManyRequests" } else { "InternalError" };
    (code, Json(failure(code, reason, "the proxy was told to refuse this"))).into_response()
}

async fn count_writes(State(shared): State<Arc<Shared>>, request: Request, next: Next) -> Response {
    if Call::of(&request).is_write() {
        shared.breakpoint.pass(request, next).await
    } else {
        next.run(request).await
    }
}

async fn forward(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let forwarding = async {
        let expiry = Call::of(&request).is_watch.then(|| shared.expiry.subscribe());
        let (mut head, body) = request.into_parts();
        head.headers.remove(header::HOST);
        let request = Request::from_parts(head, to_bytes(body, usize::MAX).await?.into());
        let (mut head, body) = shared.server.send(request).await?.map(Body::new).into_parts();
        head.headers.remove(header::TRANSFER_ENCODING);
        let body = match expiry {
            Some(expiry) if head.status.is_success() => until_expired(body, expiry),
            _ => body,
        };
        anyhow::Ok(Response::from_parts(head, body))
    };
    forwarding.await.unwrap_or_else(|error| {
        let code = StatusCode::BAD_GATEWAY;
        (code, Json(failure(code, "InternalError", &format!("{error:#}")))).into_response()
    })
}

/// Passes on whole events only, so that the last one can follow at any moment.
fn until_expired(events: Body, expiry: watch::Receiver<()>) -> Body {
    let open = Some((events.into_data_stream(), expiry, Vec::<u8>::new()));
    Body::from_stream(futures::stream::unfold(open, |open| async move {
        let (mut events, mut expiry, mut unsent) = open?;
        loop {
            if let Some(end) = unsent.iter().rposition(|byte| *byte == b'\n') {
                let rest = unsent.split_off(end + 1);
                return Some((Result::<_, axum::Error>::Ok(unsent), Some((events, expiry, rest))));
            }
            tokio::select! {
                biased;
                _ = expiry.changed() => {
                    let status = failure(StatusCode::GONE, "Expired", "too old resource version");
                    let event = format!("{{\"type\":\"ERROR\",\"object\":{status}}}\n");
                    return Some((Ok(event.into_bytes()), None));
                }
                chunk = events.next() => match chunk? {
                    Ok(chunk) => unsent.extend_from_slice(&chunk),
                    Err(error) => return Some((Err(error), None)),
                },
            }
        }
    }))
}

fn failure(code: StatusCode, reason: &str, message: &str) -> Value {
    json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
           "code": code.as_u16(), "reason": reason, "message": message})
}

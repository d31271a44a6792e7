//! The extension's HTTPS server. It asks for no Content-Type, since Cluster API sends none.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::{API_VERSION, Certificates, Extension, Hook};

/// In bytes.
pub const BODY_LIMIT: usize = 4 << 20;
const CONNECTIONS: usize = 128;

/// Cluster API's own patience. It applies to the handshake and to each body.
const PATIENCE: Duration = Duration::from_secs(10);

pub async fn serve(
    listener: TcpListener,
    mut certificates: Certificates,
    extension: Extension,
) -> Infallible {
    let routes = Router::new()
        .route(&format!("/{API_VERSION}/{{*hook}}"), post(handle))
        .with_state(Arc::new(extension));
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(connections.spawn(converse(stream, certificates.current().into(), routes.clone()))),
                Err(error) => {
                    tracing::warn!("cannot accept a hook's connection: {error}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            },
        }
    }
}

async fn converse(stream: TcpStream, acceptor: TlsAcceptor, routes: Router) {
    let _ = stream.set_nodelay(true);
    match timeout(PATIENCE, acceptor.accept(stream)).await {
        // The timer ends a connection that idles or dawdles over its headers.
        Ok(Ok(stream)) => drop(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
                .await,
        ),
        Ok(Err(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
            tracing::warn!("a hook's TLS handshake failed: {error}");
        }
        _ => {}
    }
}

async fn handle(State(extension): State<Arc<Extension>>, Path(path): Path<String>, body: Body) -> Response {
    let Some(hook) = path.split('/').next().and_then(Hook::in_path) else {
        return (StatusCode::NOT_FOUND, "Refit serves no such hook\n").into_response();
    };
    let refusal = |code: StatusCode, message| (code, Json(hook.response(Err(message)))).into_response();
    let Ok(body) = timeout(PATIENCE, to_bytes(body, BODY_LIMIT)).await else {
        return refusal(StatusCode::REQUEST_TIMEOUT, format!("the body must arrive within {PATIENCE:?}"));
    };
    let Ok(body) = body else {
        return refusal(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body must be whole and have at most {BODY_LIMIT} bytes"),
        );
    };
    let outcome = extension.answer(hook, &body).await;
    if let Err(message) = &outcome {
        tracing::warn!(?hook, "refused a request: {message}");
    }
    Json(hook.response(outcome)).into_response()
}

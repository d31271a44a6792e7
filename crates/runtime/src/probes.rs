//! The operator's plain HTTP endpoints.

use axum::Router;
use axum::routing::get;
use http::{StatusCode, header};
use tokio::net::TcpListener;

use crate::Metrics;

/// Serves `/healthz`, and `/readyz` with the reason that `ready` gives when it is not.
pub async fn serve_health(
    listener: TcpListener,
    ready: impl Fn() -> Result<(), String> + Clone + Send + Sync + 'static,
) -> std::io::Result<()> {
    let readiness = move || async move {
        ready().map(|()| "ok\n").map_err(|reason| (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"))
    };
    let routes = Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(readiness));
    axum::serve(listener, routes).await
}

/// Serves `/metrics`.
pub async fn serve_metrics(listener: TcpListener, metrics: Metrics) -> std::io::Result<()> {
    const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let render = move || async move { ([(header::CONTENT_TYPE, OPEN_METRICS)], metrics.render()) };
    axum::serve(listener, Router::new().route("/metrics", get(render))).await
}

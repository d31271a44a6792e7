//! HTTPS on loopback, in front of the [`Cloud`].

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::Result;
use axum::body::{Body, Bytes};
use axum::extract::{self, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, Method, StatusCode, Uri};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::PUBLIC_HOSTS;
use super::cloud::{Cloud, injected_reply};
use super::faults::{Effect, Hit};
use super::message::{Reply, Request};
use super::sign_in::{Form, discovery, instance_discovery};
use crate::Breakpoint;
use crate::tls::{self, TlsListener};

#[derive(Clone, Default)]
pub(super) struct Shared {
    cloud: Arc<Mutex<Cloud>>,
    pub stopped: CancellationToken,
    pub breakpoint: Arc<OnceLock<Breakpoint>>,
}

impl Shared {
    /// The state as of now.
    pub fn cloud(&self) -> MutexGuard<'_, Cloud> {
        let mut cloud = self.cloud.lock().unwrap_or_else(PoisonError::into_inner);
        cloud.settle();
        cloud
    }
}

/// Serves on a free port until `shared` is stopped. Returns the authority's certificate.
pub(super) async fn start(shared: &Shared) -> Result<String> {
    let (config, authority) = tls()?;
    let is_public = shared.cloud().options.as_public_cloud;
    let tcp = TcpListener::bind(("127.0.0.1", if is_public { 443 } else { 0 })).await?;
    let host = if is_public { PUBLIC_HOSTS[0].to_owned() } else { tcp.local_addr()?.to_string() };
    shared.cloud().origin = format!("https://{host}");
    let listener = TlsListener::new(tcp, config);
    let router = axum::Router::new()
        .fallback(handle)
        .layer(from_fn_with_state(shared.clone(), count_writes))
        .with_state(shared.clone());
    let serving =
        axum::serve(listener, router).with_graceful_shutdown(shared.stopped.clone().cancelled_owned());
    tokio::spawn(serving.into_future());
    Ok(authority)
}

/// Python's checks are the strictest: they want key usages and the issuer's key ID.
fn tls() -> Result<(ServerConfig, String)> {
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "refit-sandbox azure");
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let mut server =
        CertificateParams::new(["127.0.0.1", PUBLIC_HOSTS[0], PUBLIC_HOSTS[1]].map(str::to_owned))?;
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    server.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    let chain = vec![server.signed_by(&key, &authority)?.into()];
    Ok((tls::server_config(chain, key.into())?, authority.pem()))
}

/// Sign-ins are no writes.
async fn count_writes(State(shared): State<Shared>, request: extract::Request, next: Next) -> Response {
    match shared.breakpoint.get() {
        Some(breakpoint)
            if request.method() != Method::GET && request.uri().path().starts_with("/subscriptions/") =>
        {
            breakpoint.pass(request, next).await
        }
        _ => next.run(request).await,
    }
}

async fn handle(
    State(shared): State<Shared>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let request = Request {
        method: method.to_string(),
        path: percent_encoding::percent_decode_str(uri.path()).decode_utf8_lossy().into_owned(),
        query: form(uri.query().unwrap_or_default().as_bytes()),
        if_match: header("if-match").map(str::to_owned),
        if_none_match: header("if-none-match").map(str::to_owned),
        body: serde_json::from_slice(&body).unwrap_or_default(),
        ..Request::default()
    };
    let fault = shared.cloud().faults.hit(&request);
    if let Some(Hit { effect: Effect::HoldRequest, lifted }) = &fault {
        shared.stopped.run_until_cancelled(lifted.cancelled()).await;
    }

    let cloud = &mut *shared.cloud();
    let origin = &cloud.origin;
    let authority = header("host").map_or_else(|| origin.clone(), |host| format!("https://{host}"));
    let segments: Vec<_> = uri.path().split('/').skip(1).collect();
    let injected = fault.as_ref().and_then(injected_reply);
    let reply = match (method.as_str(), &segments[..]) {
        ("POST", [tenant, "oauth2", "v2.0", "token"]) => {
            injected.unwrap_or_else(|| cloud.sign_in.token(origin, tenant, &form(&body)))
        }
        ("GET", ["metadata", "identity", "oauth2", "token"]) => injected.unwrap_or_else(|| {
            cloud.sign_in.managed_identity_token(origin, &request.query, header("metadata") == Some("true"))
        }),
        ("GET", [_, "v2.0", ".well-known", "openid-configuration"]) => discovery(&authority),
        ("GET", ["common", "discovery", "instance"]) => instance_discovery(&authority),
        _ => cloud.serve(request, header("authorization"), fault.as_ref()),
    };
    if matches!(fault, Some(Hit { effect: Effect::LoseReply, .. })) {
        let broken = futures::stream::iter([Err::<Bytes, _>(io::Error::other("the reply is lost"))]);
        return Body::from_stream(broken).into_response();
    }
    respond(reply)
}

fn form(text: &[u8]) -> Form {
    url::form_urlencoded::parse(text).into_owned().collect()
}

fn respond(reply: Reply) -> Response {
    let response = Response::builder().status(reply.status);
    let response =
        reply.headers.iter().fold(response, |response, (name, value)| response.header(name, value));
    let unsendable =
        |error: http::Error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response();
    response.body(reply.body.into()).unwrap_or_else(unsendable)
}

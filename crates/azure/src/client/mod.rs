//! Sends one request: paced, signed, and with its reply sorted into an answer or an error.

mod read;
mod write;

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue, RETRY_AFTER};
use tokio::time::Instant;
use url::Url;

use crate::credential::Tokens;
use crate::pacing::{Demand, Target, Ticket};
use crate::secret::quotable;
use crate::{ApiError, Cloud, Connector, Error, Exchange, Kind, Method, Reason, ResourceId, Secret, Write};

/// For a 429 that does not say how long to wait.
const DEFAULT_PAUSE: Duration = Duration::from_secs(10);
/// A mistaken `Retry-After` must not stop a controller for days.
const LONGEST_PAUSE: Duration = Duration::from_hours(1);

/// The largest that Refit asks for, a region's VM sizes, runs to a few megabytes.
const LARGEST_REPLY: usize = 32 << 20;

/// One credential's way into one cloud. Clones share its token.
#[derive(Clone)]
pub struct Client {
    inner: Arc<Inner>,
    may_write: Arc<dyn Fn() -> bool + Send + Sync>,
}

struct Inner {
    connector: Connector,
    cloud: Cloud,
    principal: String,
    tokens: Tokens,
    /// How many polls in a row were refused, for each resource whose last one was.
    refused_polls: Mutex<HashMap<ResourceId, u8>>,
}

struct Call<'a> {
    url: Url,
    target: Target,
    about: &'a ResourceId,
    /// `None` is a GET.
    write: Option<&'a Write>,
}

struct Reply {
    status: u16,
    headers: HeaderMap,
    body: Vec<u8>,
}

impl Reply {
    /// Seconds, or a date.
    fn retry_after(&self) -> Option<Duration> {
        let text = self.headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
        let wait = text.parse().map(Duration::from_secs).ok().or_else(|| {
            let until = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
            Some(until.duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default())
        });
        wait.map(|wait| wait.min(LONGEST_PAUSE))
    }
}

impl Client {
    pub(crate) fn new(connector: Connector, cloud: Cloud, principal: &str, tokens: Tokens) -> Self {
        let principal = principal.to_owned();
        let inner = Inner { connector, cloud, principal, tokens, refused_polls: Mutex::default() };
        Self { inner: Arc::new(inner), may_write: Arc::new(|| true) }
    }

    /// Asks `may_write` just before each write leaves, since pacing can hold one past the end of a Lease.
    pub fn writing_while(self, may_write: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { may_write: Arc::new(may_write), ..self }
    }

    pub fn cloud(&self) -> &Cloud {
        &self.inner.cloud
    }

    /// A token for the cloud's audience, and when it expires. It is renewed in its last five minutes.
    pub async fn access_token(&self) -> Result<(Secret, jiff::Timestamp), Error> {
        self.inner.tokens.get().await.map(|token| (token.bearer, token.expires))
    }

    fn url(&self, path: &str, kind: Kind) -> Url {
        let chosen = self.inner.connector.aks_api_version.as_deref().filter(|_| kind.is_aks());
        self.cloud().url(path, chosen.unwrap_or(kind.api_version()))
    }

    /// Any status but 2xx is an error. Only a refused token is retried, once.
    async fn send(&self, call: &Call<'_>) -> Result<Reply, Error> {
        match self.send_once(call).await {
            Err(Error::Api(ApiError { status: Some(401), .. })) => self.send_once(call).await,
            outcome => outcome,
        }
    }

    async fn send_once(&self, call: &Call<'_>) -> Result<Reply, Error> {
        let Inner { connector, principal, tokens, .. } = &*self.inner;
        let method = call.write.map_or(Method::Get, Write::method);
        let queued = Instant::now();
        let ticket = connector
            .pacer
            .admit(Demand { principal, method, target: call.target, about: call.about })
            .await?;
        let waited = queued.elapsed();
        let token = tokens.get().await?;
        if call.write.is_some() && !(self.may_write)() {
            return Err(Error::Withheld);
        }

        let sent = Instant::now();
        let reply = self.exchange(method, call, &token.bearer).await;
        let kind = match call.target {
            Target::One(kind) | Target::List(kind) => Some(kind),
            Target::Operation(_) => None,
        };
        let status = reply.as_ref().ok().map(|reply| reply.status);
        (connector.observer)(&Exchange { kind, method, status, waited, took: sent.elapsed() });
        tracing::debug!(%method, path = call.url.path(), status, ?waited, "Azure request");

        let reply = reply?;
        ticket.answered(&reply.headers);
        if (200..300).contains(&reply.status) {
            return Ok(reply);
        }
        if reply.status == 401 {
            tokens.discard(&token)?;
        }
        let mut secrets = call.write.map(|write| write.redacted().1).unwrap_or_default();
        secrets.push(token.bearer);
        Err(refusal(&reply, &ticket, &secrets))
    }

    async fn exchange(&self, method: Method, call: &Call<'_>, token: &Secret) -> Result<Reply, Error> {
        let mut bearer = HeaderValue::try_from(format!("Bearer {}", token.expose()))
            .map_err(|_| Error::SignIn("the token cannot be sent in a header".to_owned()))?;
        bearer.set_sensitive(true);
        let http = self.inner.connector.http(&call.url);
        let mut request = http.request(method.into(), call.url.clone()).header(AUTHORIZATION, bearer);
        if let Some((header, value)) = call.write.and_then(|write| write.precondition.as_ref()) {
            request = request.header(*header, value);
        }
        if let Some(body) = call.write.and_then(|write| write.body.as_ref()) {
            request = request.json(body);
        }
        let unreachable = |error: reqwest::Error| {
            let error = error.without_url();
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |&cause| cause.source());
            let cause = causes.last().map(ToString::to_string).unwrap_or_default();
            Error::Unreachable(format!("{}: {}", call.url.authority(), quotable(&cause, &[])))
        };
        let mut response = request.send().await.map_err(unreachable)?;
        let (status, headers) = (response.status().as_u16(), std::mem::take(response.headers_mut()));
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            if body.len() + chunk.len() > LARGEST_REPLY {
                return Err(Error::Malformed(format!("it is larger than {} MiB", LARGEST_REPLY >> 20)));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Reply { status, headers, body })
    }
}

fn refusal(reply: &Reply, ticket: &Ticket, secrets: &[Secret]) -> Error {
    let retry_after = reply.retry_after();
    let error = ApiError { retry_after, ..ApiError::read(Some(reply.status), &reply.body, secrets) };
    // Network also answers 429 when another operation holds the resource, which is no rate limit.
    if reply.status != 429 || error.reason() == Reason::Busy {
        return Error::Api(error);
    }
    let retry_after = retry_after.unwrap_or(DEFAULT_PAUSE);
    let by_arm = error.code.starts_with("Subscription") || error.code.starts_with("Tenant");
    ticket.throttled(&reply.headers, by_arm, retry_after);
    Error::Throttled { retry_after }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("endpoint", &self.inner.cloud.resource_manager.as_str())
            .field("principal", &self.inner.principal)
            .finish_non_exhaustive()
    }
}

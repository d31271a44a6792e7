//! The simulator's state, and the checks that every request to ARM passes.

use std::time::Instant;

use super::faults::{Effect, Faults, Hit};
use super::message::{Outcome, Reply, Request};
use super::operations::Operations;
use super::sign_in::SignIn;
use super::store::Store;
use super::throttle::{Throttle, provider_refusal};
use super::types::Type;
use super::{Options, graph};

const TAGS_SUFFIX: &str = "/providers/microsoft.resources/tags/default";

/// Older API versions neither show nor keep a machine's `localDNSProfile`.
const MACHINES_WITH_LOCAL_DNS: &str = "2026";

#[derive(Default)]
pub(super) struct Cloud {
    pub origin: String,
    pub options: Options,
    pub store: Store,
    pub operations: Operations,
    pub sign_in: SignIn,
    pub faults: Faults,
    pub log: Vec<Request>,
    pub throttle: Throttle,
}

impl Cloud {
    pub fn serve(&mut self, mut request: Request, authorization: Option<&str>, fault: Option<&Hit>) -> Reply {
        let (Ok(reply) | Err(reply)) = self.admit(&mut request, authorization).map(|headers| {
            let (Ok(mut reply) | Err(mut reply)) =
                fault.and_then(injected_reply).map_or_else(|| self.route(&request, fault), Err);
            reply.headers.extend(headers);
            reply
        });
        self.log.push(Request { status: reply.status, ..request });
        reply
    }

    fn admit(
        &mut self,
        request: &mut Request,
        authorization: Option<&str>,
    ) -> Outcome<Vec<(String, String)>> {
        request.principal = Some(self.sign_in.principal(authorization)?);
        if self.options.throttling { self.throttle.charge(request, Instant::now()) } else { Ok(Vec::new()) }
    }

    fn route(&mut self, request: &Request, fault: Option<&Hit>) -> Outcome {
        let (method, path) = (request.method.as_str(), request.path.as_str());
        let Some(version) = request.parameter("api-version") else {
            return Err(Reply::error(
                400,
                "MissingApiVersionParameter",
                "Every request needs an api-version.",
            ));
        };
        if method == "GET" && request.is_poll() {
            return self.poll(request);
        }
        if matches!(method, "PUT" | "PATCH" | "POST") && !request.body.is_object() {
            return Err(Reply::error(400, "InvalidRequestContent", "The body must be a JSON object."));
        }
        if method == "PATCH" && path.to_ascii_lowercase().ends_with(TAGS_SUFFIX) {
            return self.edit_tags(&path[..path.len() - TAGS_SUFFIX.len()], request, fault);
        }
        if method == "GET" && path.to_ascii_lowercase().ends_with(TAGS_SUFFIX) {
            return self.read_tags(&path[..path.len() - TAGS_SUFFIX.len()], request);
        }
        if method == "POST" && path.eq_ignore_ascii_case(graph::PATH) {
            return self.query_graph(request);
        }
        if method == "POST" {
            return self.act_on_scale_set(request, fault);
        }

        let kind = Type::at(path).ok_or_else(|| unsupported(request))?;
        if (kind == Type::NodeImage || kind == Type::Machine && method == "PUT")
            && !version.ends_with("-preview")
        {
            return Err(Reply::error(
                400,
                "NoRegisteredProviderFound",
                "Only preview versions have this call.",
            ));
        }
        match method {
            "GET" if request.is_listing() => self.list(request, kind),
            _ if path.matches('/').count() % 2 == 1 || !kind.answers(method) => Err(unsupported(request)),
            "GET" if kind == Type::Machine && version < MACHINES_WITH_LOCAL_DNS => {
                self.read_older_machine(path)
            }
            "GET" => self.read(path, kind),
            "DELETE" => self.delete(path, kind, fault),
            _ => self.write(request, kind, fault),
        }
    }
}

/// Not a 404, which a client could take for an absent resource.
pub(super) fn unsupported(request: &Request) -> Reply {
    Reply::error(400, "NotSimulated", format!("The simulator has no {} {}.", request.method, request.path))
}

pub(super) fn injected_reply(hit: &Hit) -> Option<Reply> {
    match hit.effect.clone() {
        Effect::Refuse { status, code, message } => Some(Reply::error(status, &code, message)),
        Effect::Throttle { seconds } => Some(provider_refusal().header("retry-after", seconds.to_string())),
        Effect::Reply { status, headers, body } => Some(Reply { status, headers, body }),
        Effect::FailOperation { .. } | Effect::HoldRequest | Effect::HoldOperation | Effect::LoseReply => {
            None
        }
    }
}

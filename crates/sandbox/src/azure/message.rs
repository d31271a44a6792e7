//! Requests and replies, apart from the HTTP server that carries them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

/// A request to ARM, as the log keeps it. Tokens are left out.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: String,
    /// Decoded, and spelled as it was sent.
    pub path: String,
    pub query: BTreeMap<String, String>,
    pub if_match: Option<String>,
    pub if_none_match: Option<String>,
    /// `Null` if there was none.
    pub body: Value,
    /// The client ID that its token was given to.
    pub principal: Option<String>,
    /// Of the reply.
    pub status: u16,
}

impl Request {
    pub fn is_write(&self) -> bool {
        self.method != "GET" && !self.path.eq_ignore_ascii_case(super::graph::PATH)
    }

    pub fn is_poll(&self) -> bool {
        let mut segments = self.path.rsplit('/').skip(1).step_by(2);
        (segments.next(), segments.next()) == (Some("operations"), Some("locations"))
    }

    pub fn is_listing(&self) -> bool {
        self.method == "GET" && self.path.matches('/').count() % 2 == 1
    }

    pub(super) fn parameter(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }
}

#[derive(Clone, Debug)]
pub(super) struct Reply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

/// A refusal is an `Err`, so that `?` ends a request early.
pub(super) type Outcome<T = Reply> = Result<T, Reply>;

impl Reply {
    pub fn empty(status: u16) -> Self {
        Self { status, headers: Vec::new(), body: String::new() }
    }

    pub fn json(status: u16, body: &Value) -> Self {
        Self { body: body.to_string(), ..Self::empty(status) }
            .header("content-type", "application/json; charset=utf-8")
    }

    pub fn error(status: u16, code: &str, message: impl AsRef<str>) -> Self {
        Self::json(status, &json!({"error": {"code": code, "message": message.as_ref()}}))
    }

    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.push((name.to_owned(), value.into()));
        self
    }
}

use std::fmt;
use std::time::Duration;

use serde_json::Value;

use crate::secret::quotable;
use crate::{InvalidId, Secret};

const MOST_DETAILS: usize = 20;

/// Why a call failed. The text is one printable line, and holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A setting or an argument is wrong. Nothing was sent.
    #[error("{0}")]
    Invalid(String),
    #[error("cannot sign in to Azure: {0}")]
    SignIn(String),
    /// A write may still have taken effect.
    #[error("Azure did not answer: {0}")]
    Unreachable(String),
    /// The request had no effect. The text has no countdown, which would make each retry a new event or status.
    #[error("Azure is throttling requests")]
    Throttled { retry_after: Duration },
    /// Azure refused the request, or its operation failed.
    #[error("{0}")]
    Api(ApiError),
    #[error("Azure's reply cannot be used: {0}")]
    Malformed(String),
    #[error("refusing to follow a link to {found}: tokens go only to {allowed}")]
    ForeignLink { found: String, allowed: String },
    /// How the operation ended cannot be learned. Read the resource again.
    #[error("lost track of the operation: {0}")]
    OperationLost(String),
    /// The condition of [`Client::writing_while`](crate::Client::writing_while) did not hold.
    #[error("this replica may no longer write")]
    Withheld,
}

impl Error {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Api(error) => error.reason(),
            _ => Reason::Other,
        }
    }

    /// How long Azure asked us to wait.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Throttled { retry_after } => Some(*retry_after),
            Self::Api(error) => error.retry_after,
            _ => None,
        }
    }
}

impl From<InvalidId> for Error {
    fn from(error: InvalidId) -> Self {
        Self::Invalid(error.to_string())
    }
}

/// The refusals that callers treat differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// Azure itself says that the resource, its parent or its group does not exist.
    NotFound,
    /// The token was refused (401), or lacks a role (403).
    Denied,
    /// The resource changed since it was read (412).
    Outdated,
    /// Another operation holds the resource, or displaced this one, which may still have taken effect.
    Busy,
    /// A role assignment like this one is already there.
    AlreadyExists,
    Quota,
    /// The size is not offered, or the region or zone has none left.
    Capacity,
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ApiError {
    /// `None` when a long-running operation failed.
    pub status: Option<u16>,
    pub code: String,
    pub message: String,
    /// The codes of nested errors.
    pub details: Vec<String>,
    pub retry_after: Option<Duration>,
}

impl ApiError {
    /// Reads `{"error": {…}}` or the bare error. Any other body, such as a proxy's page, is left out.
    pub(crate) fn read(status: Option<u16>, body: &[u8], secrets: &[Secret]) -> Self {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let error = body.get("error").unwrap_or(&body);
        let text = |value: &Value| quotable(value.as_str().unwrap_or_default(), secrets);
        let details = error["details"].as_array().into_iter().flatten();
        Self {
            status,
            code: text(&error["code"]),
            message: text(&error["message"]),
            details: details.take(MOST_DETAILS).map(|detail| text(&detail["code"])).collect(),
            retry_after: None,
        }
    }

    pub fn reason(&self) -> Reason {
        let message = self.message.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
        match (self.status, self.code.as_str()) {
            // Any other 404 may come from a proxy, or be about the subscription.
            (
                Some(404),
                "ResourceNotFound"
                | "ResourceGroupNotFound"
                | "ParentResourceNotFound"
                | "NotFound"
                | "RoleAssignmentNotFound",
            ) => Reason::NotFound,
            (Some(400), "InvalidParameter") if says(&["not an active virtual machine scale set vm"]) => {
                Reason::NotFound
            }
            (Some(401 | 403), _) => Reason::Denied,
            (Some(412), _) => Reason::Outdated,
            (_, "RoleAssignmentExists") => Reason::AlreadyExists,
            (_, "OperationNotAllowed") if says(&["cores quota", "lowprioritycores"]) => Reason::Quota,
            (_, "QuotaExceeded") => Reason::Quota,
            (
                _,
                "SkuNotAvailable"
                | "AllocationFailed"
                | "ZonalAllocationFailed"
                | "OverconstrainedAllocationRequest"
                | "OverconstrainedZonalAllocationRequest",
            ) => Reason::Capacity,
            (Some(409), _) if says(&["marked for deletion", "in progress", "concurrent"]) => Reason::Busy,
            (
                _,
                "Conflict"
                | "AnotherOperationInProgress"
                | "OperationPreempted"
                | "CanceledAndSupersededDueToAnotherOperation"
                | "RetryableErrorDueToAnotherOperation"
                | "NicReservedForAnotherVm",
            ) => Reason::Busy,
            _ => Reason::Other,
        }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status {
            Some(status) => write!(f, "Azure answered {status}")?,
            None => write!(f, "Azure's operation failed")?,
        }
        if !self.code.is_empty() {
            write!(f, " ({})", self.code)?;
        }
        if !self.message.is_empty() {
            write!(f, ": {}", self.message)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn refusals_are_sorted_by_what_to_do_about_them() {
        let instance = "The provided instanceId 3 is not an active Virtual Machine Scale Set VM instanceId.";
        for (status, code, message, reason) in [
            (Some(404), "ResourceGroupNotFound", "", Reason::NotFound),
            (Some(404), "SubscriptionNotFound", "", Reason::Other),
            (Some(404), "", "", Reason::Other),
            (None, "NotFound", "the image is gone", Reason::Other),
            (Some(400), "InvalidParameter", instance, Reason::NotFound),
            (Some(400), "InvalidParameter", "instanceId must be a number", Reason::Other),
            (Some(403), "LinkedAuthorizationFailed", "", Reason::Denied),
            (Some(412), "PreconditionFailed", "", Reason::Outdated),
            (Some(409), "OperationNotAllowed", "exceeds Total Regional Cores quota", Reason::Quota),
            (Some(409), "OperationNotAllowed", "marked for deletion", Reason::Busy),
            (Some(409), "PropertyChangeNotAllowed", "", Reason::Other),
            (Some(409), "SkuNotAvailable", "", Reason::Capacity),
            (None, "ZonalAllocationFailed", "", Reason::Capacity),
            (None, "OperationPreempted", "", Reason::Busy),
        ] {
            let bare = json!({"code": code, "message": message});
            for body in [json!({"error": bare}), bare] {
                assert_eq!(
                    ApiError::read(status, body.to_string().as_bytes(), &[]).reason(),
                    reason,
                    "{body}"
                );
            }
        }
    }

    #[test]
    fn a_message_is_one_line_without_secrets() {
        let body = br#"{"code": "Bad", "message": "hunter2 is\r\n\u001b[2Jweak"}"#;
        let error = ApiError::read(Some(400), body, &[Secret::new("hunter2")]);
        assert_eq!(error.to_string(), "Azure answered 400 (Bad): (hidden) is   [2Jweak");
        assert_eq!(ApiError::read(Some(502), b"<html>", &[]).to_string(), "Azure answered 502");
    }
}

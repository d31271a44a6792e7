use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Error, Method, ResourceId};

/// A write that Azure has accepted and not finished. Store it to resume after a restart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operation {
    pub method: Method,
    pub resource: ResourceId,
    pub polling: Polling,
}

/// Where an operation's progress is read. A URL can reach 4 KB, and must be kept as it came.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Polling {
    /// From the `Azure-AsyncOperation` header.
    Status(String),
    /// From the `Location` header.
    Location(String),
    /// The resource's own `provisioningState`.
    Resource,
}

/// The query is left out: it is long, and signed.
impl fmt::Debug for Polling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, url) = match self {
            Self::Status(url) => ("Status", url),
            Self::Location(url) => ("Location", url),
            Self::Resource => return f.write_str("Resource"),
        };
        f.debug_tuple(name).field(&url.split('?').next().unwrap_or_default()).finish()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Progress {
    /// Poll again, no sooner than `retry_after`.
    Running {
        operation: Operation,
        retry_after: Duration,
    },
    Succeeded,
    /// It is over, so forget it. Part of it may have taken effect.
    Failed(Error),
}

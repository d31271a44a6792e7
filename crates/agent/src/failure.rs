//! Why a step failed, with the evidence that goes into its report.

use refit_protocol::{Outcome, Report, shortened};
use serde::{Deserialize, Serialize};

use crate::excerpt;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub cause: String,
    /// Already redacted.
    pub log: Vec<String>,
}

impl Failure {
    pub fn new(cause: impl AsRef<str>) -> Self {
        Self { cause: excerpt::redacted(cause.as_ref()), log: Vec::new() }
    }

    pub fn with_log(self, log: Vec<String>) -> Self {
        Self { log, ..self }
    }

    /// Adds what followed from the failure, or what to do about it. A long cause gives way, since a report
    /// would lose its end.
    pub fn and(self, sequel: impl AsRef<str>) -> Self {
        let sequel = shortened(&format!("; {}", sequel.as_ref()), Report::MESSAGE_BYTES / 2);
        Self { cause: shortened(&self.cause, Report::MESSAGE_BYTES - sequel.len()) + &sequel, ..self }
    }

    pub fn report(self, outcome: Outcome) -> Report {
        Report { log: self.log, ..Report::new(outcome, self.cause) }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::new(format!("{error:#}"))
    }
}

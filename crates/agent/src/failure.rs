//! Why a step failed, with the evidence that goes into its report.

use refit_protocol::{Outcome, Report};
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

    /// Adds what followed from the failure, or what to do about it.
    pub fn and(self, sequel: impl AsRef<str>) -> Self {
        Self { cause: format!("{}; {}", self.cause, sequel.as_ref()), ..self }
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

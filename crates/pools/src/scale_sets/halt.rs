use refit_azure::InvalidId;
use refit_runtime::Unknown;

use super::conditions::{FalseCondition, Severity};

/// Why a planner can go no further.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Halt {
    /// A read is under way. It is worth no word in a status, and takes none away.
    NotRead,
    Held(FalseCondition),
}

impl Halt {
    /// For what comes by itself.
    pub fn waiting(reason: &str, message: impl Into<String>) -> Self {
        Self::Held(Severity::Info.because(reason, message))
    }

    /// For what a person has to put right.
    pub fn blocked(reason: &str, message: impl Into<String>) -> Self {
        Self::Held(Severity::Error.because(reason, message))
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::blocked("InvalidSpec", message)
    }
}

impl From<&Unknown> for Halt {
    fn from(unknown: &Unknown) -> Self {
        match unknown {
            Unknown::NotYet => Self::NotRead,
            _ => Self::Held(Severity::Warning.because("ReadFailed", unknown.to_string())),
        }
    }
}

impl From<InvalidId> for Halt {
    fn from(error: InvalidId) -> Self {
        Self::invalid(error.to_string())
    }
}

//! Why a controller goes no further for now.

use std::fmt;

use jiff::Timestamp;

use crate::Unknown;

/// Decisions read [`Wait::reason`]. The message is for people, and is never parsed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub reason: WaitReason,
    pub message: String,
    /// When it ends or changes its reason, with no event to say so.
    pub until: Option<Timestamp>,
}

/// In order of gravity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WaitReason {
    /// A first list has not arrived, as at every start. That is no cause to write.
    NotRead,
    /// It may end by itself.
    Transient,
    /// It needs a person.
    Blocked,
}

impl Wait {
    pub fn transient(message: impl Into<String>) -> Self {
        Self { reason: WaitReason::Transient, message: message.into(), until: None }
    }

    pub fn blocked(message: impl Into<String>) -> Self {
        Self { reason: WaitReason::Blocked, ..Self::transient(message) }
    }

    pub fn until(end: Timestamp, message: impl Into<String>) -> Self {
        Self { until: Some(end), ..Self::transient(message) }
    }

    /// Transient at first, and blocked from `limit` on.
    pub fn blocked_from(limit: Timestamp, now: Timestamp, message: impl Into<String>) -> Self {
        if now < limit { Self::until(limit, message) } else { Self::blocked(message) }
    }

    pub fn is_blocked(&self) -> bool {
        self.reason == WaitReason::Blocked
    }

    pub fn is_not_read(&self) -> bool {
        self.reason == WaitReason::NotRead
    }
}

impl From<&Unknown> for Wait {
    fn from(why: &Unknown) -> Self {
        let reason = if *why == Unknown::NotYet { WaitReason::NotRead } else { WaitReason::Transient };
        Self { reason, message: format!("waiting: {why}"), until: None }
    }
}

impl From<Unknown> for Wait {
    fn from(why: Unknown) -> Self {
        Self::from(&why)
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

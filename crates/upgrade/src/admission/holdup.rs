use jiff::{SignedDuration, Timestamp};
use refit_runtime::{Cached, Unknown};

use crate::observe::Node;

/// Nodes flicker when an API server restarts. One that stays away this long needs a person.
const OUTAGE: SignedDuration = SignedDuration::from_mins(5);

/// Why no further node may start.
#[derive(Clone, Debug, PartialEq)]
pub struct Holdup {
    pub reason: String,
    /// From when it stops being a wait and becomes a blocker; `None` if it never does.
    pub blocks_from: Option<Timestamp>,
    /// When it ends with no event to say so.
    pub ends_at: Option<Timestamp>,
    /// It is only that a first list has not arrived, as at every start.
    pub is_premature: bool,
}

impl Holdup {
    pub fn passing(reason: String) -> Self {
        Self { reason, blocks_from: None, ends_at: None, is_premature: false }
    }

    pub fn unread(what: &str, why: &Unknown) -> Self {
        let is_premature = *why == Unknown::NotYet;
        Self { is_premature, ..Self::passing(format!("waiting to read {what}: {why}")) }
    }

    pub fn until(end: Timestamp, reason: String) -> Self {
        Self { ends_at: Some(end), ..Self::passing(reason) }
    }

    pub fn lasting(reason: String) -> Self {
        Self { blocks_from: Some(Timestamp::MIN), ..Self::passing(reason) }
    }

    /// Lasts for as long as the most hopeful of `nodes` is down.
    pub fn by<'a>(nodes: impl IntoIterator<Item = &'a Cached<Node>>, reason: String) -> Self {
        let given_up = |node: &Cached<Node>| match node.ready_changed {
            Some(since) if !node.ready => since.checked_add(OUTAGE).unwrap_or(Timestamp::MAX),
            _ => Timestamp::MIN,
        };
        Self { blocks_from: nodes.into_iter().map(given_up).max(), ..Self::passing(reason) }
    }

    pub fn blocks(&self, now: Timestamp) -> bool {
        self.blocks_from.is_some_and(|from| from <= now)
    }

    pub fn changes_at(&self, now: Timestamp) -> Option<Timestamp> {
        self.blocks_from.into_iter().chain(self.ends_at).filter(|&at| at > now).min()
    }
}

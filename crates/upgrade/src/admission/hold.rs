//! Why admission lets no further node start.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use refit_api::NodeNote;
use refit_runtime::{Cached, Wait};

use crate::observe::Node;
use crate::{CachedUpdate, words};

/// Nodes and pods flicker when an API server restarts. One that stays away this long needs a person.
pub const OUTAGE: SignedDuration = SignedDuration::from_mins(5);

pub enum Hold<'a> {
    /// These nodes are at work, which is no trouble.
    Behind(Vec<String>),
    Halted(Halt<'a>),
    /// Certain blockers, before the run's first change.
    Blockers {
        notes: Vec<NodeNote>,
        can_be_skipped: bool,
    },
    /// These canaries have passed, and a person has yet to accept them.
    Promotion(Vec<&'a str>),
    Wait(Wait),
}

pub enum Halt<'a> {
    /// The gravest first. `exceeded` is how many workers failed and the failure budget, if there is one.
    Failures { updates: Vec<&'a CachedUpdate>, exceeded: Option<(usize, u32)> },
    /// Something else has left a host in need of repair. No retry clears that.
    Repair(&'a CachedUpdate),
}

impl Hold<'_> {
    pub fn wait(&self) -> Wait {
        match self {
            Self::Wait(wait) => wait.clone(),
            Self::Behind(_) | Self::Promotion(_) => Wait::transient(self.to_string()),
            Self::Halted(_) | Self::Blockers { .. } => Wait::blocked(self.to_string()),
        }
    }
}

impl From<Wait> for Hold<'_> {
    fn from(wait: Wait) -> Self {
        Self::Wait(wait)
    }
}

/// Transient until the most hopeful of `nodes` has been not Ready for long. A cordon needs a person at once.
pub fn wait_for_nodes<'a>(
    nodes: impl IntoIterator<Item = &'a Cached<Node>>,
    now: Timestamp,
    message: String,
) -> Wait {
    let given_up = |node: &Cached<Node>| match node.ready_changed {
        Some(since) if !node.ready => since.checked_add(OUTAGE).unwrap_or(Timestamp::MAX),
        _ => Timestamp::MIN,
    };
    match nodes.into_iter().map(given_up).max() {
        Some(limit) => Wait::blocked_from(limit, now, message),
        None => Wait::transient(message),
    }
}

impl fmt::Display for Hold<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Behind(nodes) => write!(f, "waiting for the update of {} to end", words::some_of(nodes)),
            Self::Halted(halt) => halt.fmt(f),
            Self::Blockers { notes, can_be_skipped } => {
                write!(f, "no node starts while one is certain to be blocked: {}", words::first_of(notes))?;
                if *can_be_skipped {
                    f.write_str(
                        "; to upgrade the others first, add --skip-blocked-nodes (skipBlockedNodes)",
                    )?;
                }
                Ok(())
            }
            Self::Promotion(nodes) => write!(f, "{} passed", words::canaries(nodes)),
            Self::Wait(wait) => wait.fmt(f),
        }
    }
}

impl Halt<'_> {
    /// "2 workers failed, and the failure budget is 1; ", or nothing.
    pub fn preface(&self) -> String {
        match self {
            Self::Failures { exceeded: Some((failed, budget)), .. } => {
                format!("{} failed, and the failure budget is {budget}; ", words::count(*failed, "worker"))
            }
            _ => String::new(),
        }
    }
}

impl fmt::Display for Halt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let said = |update: &CachedUpdate| {
            format!("{}: {}", update.spec.node_name, update.problem().trim_end_matches('.'))
        };
        match self {
            Self::Failures { updates, .. } => {
                let said: Vec<_> = updates.iter().map(|update| said(update)).collect();
                write!(f, "{}{}", self.preface(), words::first_of(&said))
            }
            Self::Repair(update) => {
                let key = &update.id.key;
                write!(
                    f,
                    "{}; then run `kubectl -n {} delete nodeupdate {}`",
                    said(update),
                    key.namespace,
                    key.name
                )
            }
        }
    }
}

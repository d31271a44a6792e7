use refit_api::{Canary, NodePhase, Promotion};

use crate::{CachedUpdate, words};

/// How far the first workers have come. Their NodeUpdates are the only record.
#[derive(Debug, PartialEq, Eq)]
pub enum Canaries<'a> {
    /// So many more may start.
    Wanted(usize),
    Underway(Vec<&'a str>),
    AwaitPromotion(Vec<&'a str>),
    /// Or none were asked for.
    Passed,
}

impl<'a> Canaries<'a> {
    /// `updates` are those of one rollout, to its present version.
    pub fn among(
        updates: impl IntoIterator<Item = &'a CachedUpdate>,
        canary: Option<&Canary>,
        promoted: bool,
    ) -> Self {
        let Some(canary) = canary else { return Self::Passed };
        let (mut passed, mut underway) = (Vec::new(), Vec::new());
        for update in updates.into_iter().filter(|update| update.spec.soak.is_some()) {
            if update.is_running() {
                underway.push(&*update.spec.node_name);
            } else if update.phase() == NodePhase::Succeeded {
                passed.push(&*update.spec.node_name);
            }
        }
        match (canary.nodes as usize).saturating_sub(passed.len() + underway.len()) {
            0 if !underway.is_empty() => Self::Underway(underway),
            0 if canary.promotion == Promotion::Manual && !promoted => Self::AwaitPromotion(passed),
            0 => Self::Passed,
            wanted => Self::Wanted(wanted),
        }
    }

    /// How many canaries may start now, `None` once workers need be none, or why no worker may.
    /// `promote` is the command that would accept them.
    pub fn room(&self, promote: &str) -> Result<Option<usize>, String> {
        let these = |nodes: &[&str]| {
            format!("the {} {}", if nodes.len() == 1 { "canary" } else { "canaries" }, words::some_of(nodes))
        };
        match self {
            Self::Wanted(count) => Ok(Some(*count)),
            Self::Passed => Ok(None),
            Self::Underway(nodes) => Err(format!("waiting for {} to soak", these(nodes))),
            Self::AwaitPromotion(nodes) => Err(format!("{} passed; `{promote}` goes on", these(nodes))),
        }
    }
}

use refit_api::{Canary, NodePhase, Promotion};
use refit_runtime::Wait;

use super::Hold;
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
    /// `updates` are the canaries of one run.
    pub fn among(
        updates: impl IntoIterator<Item = &'a CachedUpdate>,
        canary: Option<&Canary>,
        promoted: bool,
    ) -> Self {
        let Some(canary) = canary else { return Self::Passed };
        let (mut passed, mut underway) = (Vec::new(), Vec::new());
        for update in updates {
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

    /// For a stage that has no worker left to start, so that `updates` are all its canaries.
    pub fn finished(updates: &[&'a CachedUpdate], canary: Option<&Canary>, promoted: bool) -> Self {
        let nodes = u32::try_from(updates.len()).unwrap_or(u32::MAX);
        let canary = canary.filter(|_| nodes > 0).map(|canary| Canary { nodes, ..canary.clone() });
        Self::among(updates.iter().copied(), canary.as_ref(), promoted)
    }

    /// How many canaries may start now, or `None` once workers need be none.
    pub fn wanted(self) -> Result<Option<usize>, Hold<'a>> {
        match self {
            Self::Wanted(count) => Ok(Some(count)),
            Self::Passed => Ok(None),
            Self::Underway(nodes) => {
                Err(Wait::transient(format!("waiting for {} to soak", words::canaries(&nodes))).into())
            }
            Self::AwaitPromotion(nodes) => Err(Hold::Promotion(nodes)),
        }
    }
}

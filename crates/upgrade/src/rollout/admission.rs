//! Who may go down next. A shared budget cannot be decided node by node, so it is decided only here.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use refit_protocol::Version;
use refit_runtime::Seen;

use super::Survey;
use crate::cluster::{ClusterState, Node};
use crate::skew::Skew;
use crate::words;

/// Nodes flicker when an API server restarts. One that stays away this long needs a person.
const OUTAGE: SignedDuration = SignedDuration::from_mins(5);

/// Why no further node may start.
#[derive(Clone, Debug, PartialEq)]
pub struct Holdup {
    pub reason: String,
    /// From when it stops being a wait and becomes a blocker; `None` if it never does.
    pub blocks_from: Option<Timestamp>,
}

impl Holdup {
    pub fn passing(reason: String) -> Self {
        Self { reason, blocks_from: None }
    }

    pub fn lasting(reason: String) -> Self {
        Self { reason, blocks_from: Some(Timestamp::MIN) }
    }

    /// Lasts for as long as the most hopeful of `nodes` is down.
    pub fn by<'a>(nodes: impl IntoIterator<Item = &'a Seen<Node>>, reason: String) -> Self {
        let given_up = |node: &Seen<Node>| match node.ready_changed {
            Some(since) if !node.ready => since.checked_add(OUTAGE).unwrap_or(Timestamp::MAX),
            _ => Timestamp::MIN,
        };
        Self { reason, blocks_from: nodes.into_iter().map(given_up).max() }
    }
}

pub struct Admission<'a> {
    pub survey: &'a Survey<'a>,
    pub cluster: &'a ClusterState,
    pub target: &'a Version,
    /// The nodes that any NodeUpdate of the cluster has taken, whoever made it.
    pub busy: &'a BTreeSet<&'a str>,
}

impl<'a> Admission<'a> {
    /// Picks from the `staged` nodes, in their order. Says what holds the others up, if anything does.
    pub fn admit(&self, staged: &[&'a Seen<Node>]) -> Result<Vec<&'a Seen<Node>>, Holdup> {
        let control_planes = || self.cluster.nodes.iter().filter(|node| node.is_control_plane());
        if let Some(node) = control_planes().find(|node| self.busy.contains(node.name())) {
            return Err(Holdup::passing(format!("control plane {} is being updated", node.name())));
        }
        let unready: Vec<_> = control_planes().filter(|node| !node.ready).collect();
        if !unready.is_empty() {
            let names = words::some_of(unready.iter().map(|node| node.name()));
            return Err(Holdup::by(
                unready,
                format!("every control plane must be Ready, which leaves out {names}"),
            ));
        }
        match self.survey.behind.first() {
            Some(next) if next.is_control_plane() => self.admit_control_plane(next, staged),
            _ => self.admit_workers(staged),
        }
    }

    fn admit_control_plane(
        &self,
        next: &'a Seen<Node>,
        staged: &[&'a Seen<Node>],
    ) -> Result<Vec<&'a Seen<Node>>, Holdup> {
        if !self.busy.is_empty() {
            return Err(Holdup::passing(format!(
                "a control plane goes alone, after {}",
                words::some_of(self.busy)
            )));
        }
        Ok(staged.iter().copied().filter(|node| node.id == next.id).collect())
    }

    fn admit_workers(&self, staged: &[&'a Seen<Node>]) -> Result<Vec<&'a Seen<Node>>, Holdup> {
        let skew = Skew::of(&self.cluster.server, &self.cluster.nodes);
        let already_down: Vec<_> =
            self.survey.workers().filter(|node| node.is_down() && !self.busy.contains(node.name())).collect();
        let budget = self.survey.budget;
        let (mut down, mut admitted) = (self.busy.len() + already_down.len(), Vec::new());
        for &node in staged {
            if let Ok(from) = &node.version {
                skew.allows(node, from, self.target)
                    .map_err(|violation| Holdup::passing(violation.to_string()))?;
            }
            if self.busy.len() + admitted.len() < budget && (node.is_down() || down < budget) {
                down += usize::from(!node.is_down());
                admitted.push(node);
            }
        }
        if admitted.is_empty() && !staged.is_empty() && already_down.len() >= budget {
            return Err(Holdup::by(already_down.iter().copied(), budget_spent(budget, &already_down)));
        }
        Ok(admitted)
    }
}

pub fn budget_spent(budget: usize, down: &[&Seen<Node>]) -> String {
    let state = |node: &&Seen<Node>| {
        format!("{} ({})", node.name(), if node.ready { "cordoned" } else { "not Ready" })
    };
    format!(
        "the budget of {budget} is used up by {}; bring a node back or raise --max-unavailable (maxUnavailable)",
        words::some_of(down.iter().map(state))
    )
}

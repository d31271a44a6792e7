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
    /// Gives places to the nodes of `line`, in order. Says what holds the others up, if anything does.
    pub fn admit(&self, line: &[&'a Seen<Node>]) -> Result<Vec<&'a Seen<Node>>, Holdup> {
        let mut control_planes = self.cluster.nodes.iter().filter(|node| node.is_control_plane());
        if let Some(node) = control_planes.find(|node| self.busy.contains(node.name())) {
            return Err(Holdup::passing(format!("control plane {} is being updated", node.name())));
        }
        if let Some(holdup) = unready_control_planes(self.cluster) {
            return Err(holdup);
        }
        match self.survey.behind.first() {
            Some(next) if next.is_control_plane() => self.admit_control_plane(next, line),
            _ => self.admit_workers(line),
        }
    }

    fn admit_control_plane(
        &self,
        next: &'a Seen<Node>,
        line: &[&'a Seen<Node>],
    ) -> Result<Vec<&'a Seen<Node>>, Holdup> {
        if !self.busy.is_empty() {
            return Err(Holdup::passing(format!(
                "a control plane goes alone, after {}",
                words::some_of(self.busy)
            )));
        }
        if let Some(reason) = ailing_peer(self.cluster, next) {
            return Err(Holdup::passing(reason));
        }
        Ok(line.iter().copied().filter(|node| node.id == next.id).collect())
    }

    fn admit_workers(&self, line: &[&'a Seen<Node>]) -> Result<Vec<&'a Seen<Node>>, Holdup> {
        let skew = Skew::of(&self.cluster.server, &self.cluster.nodes);
        let mut allowance = Allowance::new(self.survey.budget, self.survey.workers(), self.busy);
        let mut admitted = Vec::new();
        for &node in line.iter().filter(|node| !self.busy.contains(node.name())) {
            if let Ok(from) = &node.version {
                skew.allows(node, from, self.target)
                    .map_err(|violation| Holdup::passing(violation.to_string()))?;
            }
            if allowance.take(node) {
                admitted.push(node);
            }
        }
        match allowance.holdup() {
            Some(holdup) if admitted.is_empty() && !line.is_empty() => Err(holdup),
            _ => Ok(admitted),
        }
    }
}

/// How many more of some workers may go down.
pub struct Allowance<'a> {
    budget: usize,
    /// Down, but not for any NodeUpdate.
    already_down: Vec<&'a Seen<Node>>,
    updating: usize,
    down: usize,
}

impl<'a> Allowance<'a> {
    pub fn new(
        budget: usize,
        workers: impl IntoIterator<Item = &'a Seen<Node>>,
        busy: &BTreeSet<&str>,
    ) -> Self {
        let already_down: Vec<_> =
            workers.into_iter().filter(|node| node.is_down() && !busy.contains(node.name())).collect();
        Self { budget, updating: busy.len(), down: busy.len() + already_down.len(), already_down }
    }

    /// Returns whether there was room. A node that is down already makes nothing worse.
    pub fn take(&mut self, node: &Node) -> bool {
        let room = self.updating < self.budget && (node.is_down() || self.down < self.budget);
        self.updating += usize::from(room);
        self.down += usize::from(room && !node.is_down());
        room
    }

    /// For when no update's end would make room.
    pub fn holdup(&self) -> Option<Holdup> {
        let down = &self.already_down;
        (down.len() >= self.budget).then(|| Holdup::by(down.iter().copied(), budget_spent(self.budget, down)))
    }
}

pub fn unready_control_planes(cluster: &ClusterState) -> Option<Holdup> {
    let unready: Vec<_> =
        cluster.nodes.iter().filter(|node| node.is_control_plane() && !node.ready).collect();
    let names = words::some_of(unready.iter().map(|node| node.name()));
    let reason = format!("every control plane must be Ready, which leaves out {names}");
    (!unready.is_empty()).then(|| Holdup::by(unready, reason))
}

/// Why the other control planes could not carry the cluster while `node` restarts. Their Nodes may well be Ready.
pub fn ailing_peer(cluster: &ClusterState, node: &Seen<Node>) -> Option<String> {
    let mut peers = cluster.nodes.iter().filter(|other| other.is_control_plane() && other.id != node.id);
    peers.find_map(|peer| match cluster.unready_components(peer.name()) {
        Ok(pods) if pods.is_empty() => None,
        Ok(pods) => Some(format!("waiting for {} to be Ready", words::some_of(pods))),
        Err(_) => Some("waiting to read the control planes' pods".into()),
    })
}

/// How many nodes are kept staged. At least ten, so that a small cluster is checked whole before it is changed.
pub fn staged_ahead(budget: usize) -> usize {
    (2 * budget).max(10)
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

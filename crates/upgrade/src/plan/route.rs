//! The stages that lead from a cluster as it is to a goal, if Kubernetes allows it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use refit_api::{ClusterUpgradeSpec, NodeNote};
use refit_protocol::{Version, printable};
use refit_runtime::Cached;

use crate::observe::unfit::Unfit;
use crate::observe::{ClusterState, Node};
use crate::plan::goal::{Goal, Impossible};
use crate::plan::pacing;
use crate::plan::skew::{Skew, Violation};

/// Why an upgrade does not begin at all.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the node selector is not valid: {0}")]
    InvalidSelector(String),
    #[error("no node matches the selector {0:?}; see `kubectl get nodes --show-labels`")]
    NoNodes(String),
    #[error("the policy is not valid: {0}")]
    InvalidPolicy(String),
    #[error(transparent)]
    Skew(#[from] Box<Violation>),
    #[error(transparent)]
    Impossible(#[from] Impossible),
}

/// Nodes that go under one rule, and their goal. The next stage begins when none of them is left.
#[derive(Clone, Debug)]
pub struct Stage<'a> {
    pub group: NodeGroup,
    pub goal: Goal<'a>,
    /// In order, and never empty.
    pub nodes: Vec<&'a Cached<Node>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeGroup {
    ControlPlanes,
    Workers,
}

impl<'a> Stage<'a> {
    /// Control planes first. A worker that a user has cordoned is down already, so it costs nothing and leads.
    pub fn all(goal: Goal<'a>, nodes: Vec<&'a Cached<Node>>) -> Vec<Self> {
        let (control_planes, mut workers): (Vec<_>, Vec<_>) =
            nodes.into_iter().partition(|node| node.is_control_plane());
        workers.sort_by_key(|node| !node.is_cordoned_by_user());
        let groups = [(NodeGroup::ControlPlanes, control_planes), (NodeGroup::Workers, workers)];
        let stages = groups.into_iter().map(|(group, nodes)| Self { group, goal, nodes });
        stages.filter(|stage| !stage.nodes.is_empty()).collect()
    }
}

/// Made afresh in every reconcile, so joins, removals and edits need no handling of their own.
#[derive(Debug)]
pub struct Route<'a> {
    pub selected: Vec<&'a Cached<Node>>,
    /// What is left to do, in order.
    pub stages: Vec<Stage<'a>>,
    /// Selected nodes that Refit will not touch.
    pub excluded: Vec<NodeNote>,
    /// How many of the selected workers may be down.
    pub max_unavailable: usize,
}

impl<'a> Route<'a> {
    /// Once an upgrade has `begun`, a node that breaks a rule is left out and does not stop the rest.
    pub fn take(
        spec: &'a ClusterUpgradeSpec,
        cluster: &'a ClusterState,
        begun: bool,
    ) -> Result<Self, Refusal> {
        let selector = Selector::try_from(spec.node_selector.clone())
            .map_err(|error| Refusal::InvalidSelector(printable(&error.to_string())))?;
        let (selected, others): (Vec<_>, Vec<_>) =
            cluster.nodes.iter().partition(|node| selector.matches(&node.labels));
        if selected.is_empty() {
            return Err(Refusal::NoNodes(selector.to_string()));
        }

        let unfit = |node: &Node| {
            node.unfit.clone().or_else(|| node.machine.as_deref().map(printable).map(Unfit::Machine))
        };
        Self::judge(spec, cluster, (selected, others), begun, unfit)
    }

    /// For nodes that Cluster API's objects have chosen, rather than the spec's selector.
    pub fn of(
        spec: &'a ClusterUpgradeSpec,
        cluster: &'a ClusterState,
        selected: Vec<&'a Cached<Node>>,
        others: Vec<&'a Cached<Node>>,
    ) -> Result<Self, Refusal> {
        Self::judge(spec, cluster, (selected, others), false, |node| node.unfit.clone())
    }

    fn judge(
        spec: &'a ClusterUpgradeSpec,
        cluster: &'a ClusterState,
        (selected, others): (Vec<&'a Cached<Node>>, Vec<&'a Cached<Node>>),
        begun: bool,
        unfit: impl Fn(&Node) -> Option<Unfit>,
    ) -> Result<Self, Refusal> {
        pacing::check(&spec.pacing, &spec.procedure).map_err(Refusal::InvalidPolicy)?;
        let target = &spec.version;
        let goal = Goal::kubernetes(target);
        goal.check()?;
        let before = Skew::of(&cluster.server, &cluster.nodes);
        // Workers come last, so they are judged by the cluster as the selected control planes will leave it.
        let moves_server =
            selected.iter().any(|node| node.is_control_plane() && (begun || !goal.is_met(node)));
        let after = Skew::among(if moves_server { target } else { &cluster.server }, others.into_iter())
            .configured_by(&cluster.server);

        let workers = selected.iter().filter(|node| !node.is_control_plane()).count();
        let mut route = Self {
            selected,
            stages: Vec::new(),
            excluded: Vec::new(),
            max_unavailable: spec.max_unavailable.of(workers),
        };
        let mut behind = Vec::new();
        route.selected.sort_by_key(|node| !node.is_control_plane());
        for &node in route.selected.iter().filter(|node| !goal.is_met(node)) {
            // No other version would help such a node, so this reason comes before any rule of skew.
            let is_ahead = node.version.as_ref().is_ok_and(|from| target.is_older_than(from));
            if let Some(reason) = unfit(node)
                && !is_ahead
            {
                route.excluded.push(NodeNote { node: node.name().to_owned(), message: reason.to_string() });
                continue;
            }
            if let Err(impossible) = goal.check_node(&spec.procedure, node) {
                route
                    .excluded
                    .push(NodeNote { node: node.name().to_owned(), message: impossible.to_string() });
                continue;
            }
            let skew = if node.is_control_plane() { &before } else { &after };
            let problem = match node.version.as_ref().map(|from| (from, skew.allows(node, from, target))) {
                Err(error) => format!("its kubelet's version {error}"),
                Ok((_, Err(violation))) if !begun => return Err(Box::new(violation).into()),
                Ok((from, _)) if target.is_older_than(from) => continue,
                Ok((_, Err(violation))) => violation.to_string(),
                Ok(_) => {
                    behind.push(node);
                    continue;
                }
            };
            route.excluded.push(NodeNote { node: node.name().to_owned(), message: problem });
        }
        route.stages = Stage::all(goal, behind);
        Ok(route)
    }

    /// Once no node is behind: why the API server contradicts that. Its pods may be missing, or pinned by digest.
    pub fn old_server(&self, cluster: &ClusterState, target: &Version) -> Option<String> {
        let selected = self.selected.iter().filter(|node| node.is_control_plane()).count();
        let has_all = selected > 0 && selected == Node::control_planes(&cluster.nodes).count();
        let is_done = self.up_to_date() == self.selected.len();
        (has_all && is_done && cluster.server.is_older_than(target)).then(|| {
            format!(
                "the API server is still at {}, and no control plane's pods show which one that is; see \
                 `kubectl -n kube-system get pods -l component=kube-apiserver`, and give its image a version as its tag",
                cluster.server
            )
        })
    }

    pub fn behind(&self) -> impl Iterator<Item = &'a Cached<Node>> {
        self.stages.iter().flat_map(|stage| &stage.nodes).copied()
    }

    /// Excludes the nodes for which there is a reason.
    pub fn leave_out(&mut self, reason: impl Fn(&Cached<Node>) -> Option<String>) {
        for stage in &mut self.stages {
            stage.nodes.retain(|node| {
                let Some(message) = reason(node) else { return true };
                self.excluded.push(NodeNote { node: node.name().to_owned(), message });
                false
            });
        }
        self.stages.retain(|stage| !stage.nodes.is_empty());
    }

    pub fn workers(&self) -> impl Iterator<Item = &'a Cached<Node>> {
        self.selected.iter().copied().filter(|node| !node.is_control_plane())
    }

    pub fn up_to_date(&self) -> usize {
        self.selected.len() - self.behind().count() - self.excluded.len()
    }
}

/// Whatever their versions.
pub fn selected_workers<'a>(selector: &LabelSelector, cluster: &'a ClusterState) -> Vec<&'a Cached<Node>> {
    let selector = Selector::try_from(selector.clone()).unwrap_or_default();
    cluster.nodes.iter().filter(|node| !node.is_control_plane() && selector.matches(&node.labels)).collect()
}

//! Which nodes an upgrade concerns, and whether Kubernetes allows it.

use kube::core::{Selector, SelectorExt};
use refit_api::{ClusterUpgradeSpec, NodeNote};
use refit_protocol::{Version, printable};
use refit_runtime::Cached;

use crate::admission;
use crate::observe::unfit::Unfit;
use crate::observe::{ClusterState, Node};
use crate::plan::goal;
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
    Impossible(#[from] goal::Impossible),
}

/// Taken afresh on every pass, so joins, removals and edits need no handling of their own.
#[derive(Debug)]
pub struct Survey<'a> {
    pub selected: Vec<&'a Cached<Node>>,
    /// The nodes to upgrade, in order.
    pub behind: Vec<&'a Cached<Node>>,
    /// Selected nodes that Refit will not touch.
    pub excluded: Vec<NodeNote>,
    /// How many of the selected workers may be down.
    pub budget: usize,
}

impl<'a> Survey<'a> {
    /// Once an upgrade has `begun`, a node that breaks a rule is left out and does not stop the rest.
    pub fn take(spec: &ClusterUpgradeSpec, cluster: &'a ClusterState, begun: bool) -> Result<Self, Refusal> {
        let selector = Selector::try_from(spec.node_selector.clone())
            .map_err(|error| Refusal::InvalidSelector(printable(&error.to_string())))?;
        let (selected, others): (Vec<_>, Vec<_>) =
            cluster.nodes.iter().partition(|node| selector.matches(&node.labels));
        if selected.is_empty() && !begun {
            return Err(Refusal::NoNodes(selector.to_string()));
        }

        let unfit = |node: &Node| {
            node.unfit.clone().or_else(|| node.machine.as_deref().map(printable).map(Unfit::Machine))
        };
        Self::judge(spec, cluster, (selected, others), begun, unfit)
    }

    /// For nodes that Cluster API's objects have chosen, rather than the spec's selector.
    pub fn of(
        spec: &ClusterUpgradeSpec,
        cluster: &'a ClusterState,
        selected: Vec<&'a Cached<Node>>,
        others: Vec<&'a Cached<Node>>,
    ) -> Result<Self, Refusal> {
        Self::judge(spec, cluster, (selected, others), false, |node| node.unfit.clone())
    }

    fn judge(
        spec: &ClusterUpgradeSpec,
        cluster: &'a ClusterState,
        (selected, others): (Vec<&'a Cached<Node>>, Vec<&'a Cached<Node>>),
        begun: bool,
        unfit: impl Fn(&Node) -> Option<Unfit>,
    ) -> Result<Self, Refusal> {
        admission::check(&spec.pacing).map_err(Refusal::InvalidPolicy)?;
        let target = &spec.version;
        goal::check_version(target)?;
        let before = Skew::of(&cluster.server, &cluster.nodes);
        // Workers come last, so they are judged by the cluster as the selected control planes will leave it.
        let moves_server =
            selected.iter().any(|node| node.is_control_plane() && (begun || !node.runs(target)));
        let after = Skew::among(if moves_server { target } else { &cluster.server }, others.into_iter())
            .configured_by(&cluster.server);

        let workers = selected.iter().filter(|node| !node.is_control_plane()).count();
        let mut survey = Self {
            selected,
            behind: Vec::new(),
            excluded: Vec::new(),
            budget: spec.max_unavailable.of(workers),
        };
        survey.selected.sort_by_key(|node| !node.is_control_plane());
        for &node in survey.selected.iter().filter(|node| !node.runs(target)) {
            // No other version would help such a node, so this reason comes before any rule of skew.
            let is_ahead = node.version.as_ref().is_ok_and(|from| target.is_older_than(from));
            if let Some(reason) = unfit(node).filter(|_| !is_ahead) {
                survey.excluded.push(NodeNote { node: node.name().to_owned(), message: reason.to_string() });
                continue;
            }
            if let Err(impossible) = goal::check_node(&spec.procedure, node, target) {
                survey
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
                    survey.behind.push(node);
                    continue;
                }
            };
            survey.excluded.push(NodeNote { node: node.name().to_owned(), message: problem });
        }
        // A worker that a user has cordoned is down already, so upgrading it costs nothing.
        survey.behind.sort_by_key(|node| (!node.is_control_plane(), !node.is_cordoned_by_user()));
        Ok(survey)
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

    pub fn workers(&self) -> impl Iterator<Item = &'a Cached<Node>> {
        self.selected.iter().copied().filter(|node| !node.is_control_plane())
    }

    pub fn up_to_date(&self) -> usize {
        self.selected.len() - self.behind.len() - self.excluded.len()
    }
}

/// Whatever their versions.
pub fn selected_workers<'a>(spec: &ClusterUpgradeSpec, cluster: &'a ClusterState) -> Vec<&'a Cached<Node>> {
    let selector = Selector::try_from(spec.node_selector.clone()).unwrap_or_default();
    cluster.nodes.iter().filter(|node| !node.is_control_plane() && selector.matches(&node.labels)).collect()
}

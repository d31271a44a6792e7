//! The stages that lead from a cluster as it is to a goal, if Kubernetes allows it.

mod climb;
mod maintenance;
mod releases;
mod stage;

use std::collections::HashSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use refit_api::{ClusterUpgradeSpec, NodeNote, VersionGoal};
use refit_protocol::{Version, printable};
use refit_runtime::Cached;

use self::climb::Climb;
pub use self::climb::scope_with_kubelet;
pub use self::maintenance::{Upkeep, maintained_version};
pub use self::releases::{Releases, Unobtainable};
pub use self::stage::{Move, NodeGroup, Stage};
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
    #[error("it asks for nothing; set version, maintenance or runtime")]
    NoGoal,
    #[error(
        "reboot: true is for nodes that get a new version, and there is none; set maintenance.reboot instead"
    )]
    RebootWithoutVersion,
    #[error(transparent)]
    Skew(#[from] Box<Violation>),
    #[error(transparent)]
    Impossible(#[from] Impossible),
    #[error(transparent)]
    Unobtainable(#[from] Box<Unobtainable>),
}

impl From<Violation> for Refusal {
    fn from(violation: Violation) -> Self {
        Box::new(violation).into()
    }
}

/// Made afresh in every reconcile, so joins, removals and edits need no handling of their own.
#[derive(Debug)]
pub struct Route<'a> {
    /// The version that it leads to, if any is asked for and known.
    pub target: Option<Version>,
    pub selected: Vec<&'a Cached<Node>>,
    /// What is left to do, in order.
    pub stages: Vec<Stage<'a>>,
    /// Selected nodes that Refit will not touch.
    pub excluded: Vec<NodeNote>,
    /// How many of the selected workers may be down.
    pub max_unavailable: usize,
    /// The releases on the way.
    pub releases: Releases,
    /// Whether the stages depend on [`ClusterState::pins_etcd`].
    pub reads_etcd_pin: bool,
    /// The nodes of all stages, each once.
    behind: Vec<&'a Cached<Node>>,
}

/// What a run that has begun knows beyond its spec.
#[derive(Clone, Copy)]
pub struct Begun<'r> {
    /// The releases that it has resolved.
    pub via: &'r [Version],
    pub has_succeeded: bool,
}

impl<'a> Route<'a> {
    /// Once an upgrade has `begun`, a node that breaks a rule is left out and does not stop the rest.
    pub fn take(
        spec: &ClusterUpgradeSpec,
        cluster: &'a ClusterState,
        begun: Option<Begun<'_>>,
        upkeep: impl Fn(&Cached<Node>) -> Upkeep<'a>,
    ) -> Result<Self, Refusal> {
        let selector = Selector::try_from(spec.node_selector.clone())
            .map_err(|error| Refusal::InvalidSelector(printable(&error.to_string())))?;
        let (selected, others): (Vec<_>, Vec<_>) =
            cluster.nodes.iter().partition(|node| selector.matches(&node.labels));
        if selected.is_empty() {
            return Err(Refusal::NoNodes(selector.to_string()));
        }

        pacing::check(&spec.pacing, &spec.procedure).map_err(Refusal::InvalidPolicy)?;
        let running = cluster.newest_control_plane();
        let target = match &spec.version {
            Some(VersionGoal::Exact(version)) => Some(version),
            // A mirror may lag the one that the cluster was installed from.
            Some(VersionGoal::Patch) => begun
                .and_then(|run| run.via.iter().find(|it| it.minor() == running.minor()))
                .map(|newest| if newest.is_older_than(running) { running } else { newest }),
            None if spec.procedure.reboot => return Err(Refusal::RebootWithoutVersion),
            None if !spec.maintains() => return Err(Refusal::NoGoal),
            None => None,
        };
        let mut route = match target {
            Some(target) => Self::judge(spec, target, cluster, (selected, others), begun, unfit)?,
            None => Self::without_version(spec, cluster, selected)?,
        };
        if !begun.is_some_and(|run| run.has_succeeded) {
            if spec.version.is_some() && target.is_none() {
                route.releases.ask_for_patch();
            }
            if spec.maintains() {
                route.add_maintenance(running, upkeep);
            }
        }
        Ok(route)
    }

    fn without_version(
        spec: &ClusterUpgradeSpec,
        cluster: &ClusterState,
        selected: Vec<&'a Cached<Node>>,
    ) -> Result<Self, Refusal> {
        Ok(Self {
            target: None,
            max_unavailable: spec
                .max_unavailable
                .of(selected.iter().filter(|node| !node.is_control_plane()).count()),
            selected,
            stages: Vec::new(),
            excluded: Vec::new(),
            releases: Releases::new(spec, cluster.newest_control_plane().clone(), &[], cluster)?,
            reads_etcd_pin: false,
            behind: Vec::new(),
        })
    }

    /// For nodes that Cluster API's objects have chosen, rather than the spec's selector. They skip no minor version.
    pub fn of(
        spec: &ClusterUpgradeSpec,
        cluster: &'a ClusterState,
        selected: Vec<&'a Cached<Node>>,
        others: Vec<&'a Cached<Node>>,
    ) -> Result<Self, Refusal> {
        pacing::check(&spec.pacing, &spec.procedure).map_err(Refusal::InvalidPolicy)?;
        let target = spec.exact_version().ok_or(Refusal::NoGoal)?;
        let skew = Skew::among(&cluster.server, others.iter().copied());
        for node in selected.iter().filter(|node| node.unfit.is_none()) {
            if let Ok(from) = &node.version
                && from.minors_behind(target) > 1
            {
                skew.allows(node, from, Goal::kubernetes(target))?;
            }
        }
        Self::judge(spec, target, cluster, (selected, others), None, |node| node.unfit.clone())
    }

    fn judge(
        spec: &ClusterUpgradeSpec,
        target: &Version,
        cluster: &'a ClusterState,
        (mut selected, mut staying): (Vec<&'a Cached<Node>>, Vec<&'a Cached<Node>>),
        begun: Option<Begun<'_>>,
        unfit: impl Fn(&Node) -> Option<Unfit>,
    ) -> Result<Self, Refusal> {
        let goal = Goal::kubernetes(target);
        Goal { via: &spec.via, ..goal }.check()?;
        let mut releases = Releases::new(spec, target.clone(), begun.map_or(&[], |run| run.via), cluster)?;
        // Workers come last, so they are judged by the cluster as the selected control planes will leave it.
        let moves_server =
            selected.iter().any(|node| node.is_control_plane() && (begun.is_some() || !goal.is_met(node)));
        let for_workers =
            Skew::among(if moves_server { target } else { &cluster.server }, staying.iter().copied())
                .configured_by(&cluster.server);
        selected.sort_by_key(|node| !node.is_control_plane());

        let mut excluded = Vec::new();
        let mut leave_out =
            |node: &Cached<Node>, message| excluded.push(NodeNote { node: node.name().into(), message });
        let mut fit = Vec::new();
        for &node in selected.iter().filter(|node| !goal.is_met(node)) {
            // No other version would help such a node, so this reason comes before any rule of skew.
            let is_ahead = node.version.as_ref().is_ok_and(|from| target.is_older_than(from));
            let problem = match (unfit(node), goal.check_node(&spec.procedure, node), &node.version) {
                (Some(reason), ..) if !is_ahead => reason.to_string(),
                (_, Err(impossible), _) => impossible.to_string(),
                (.., Err(error)) => format!("its kubelet's version {error}"),
                _ if is_ahead && begun.is_some() => continue,
                (.., Ok(from)) => {
                    fit.push((node, from));
                    continue;
                }
            };
            leave_out(node, problem);
            staying.push(node);
        }

        let now = Skew::among(&cluster.server, [].into_iter());
        let for_control_planes = Skew::among(target, staying.into_iter());
        let mut behind = Vec::new();
        for (node, from) in fit {
            let mut check = || -> Result<(), Refusal> {
                now.allows_at_all(node, from, target)?;
                if node.is_control_plane() {
                    climb::check_first_hop(node, from, cluster)?;
                }
                if node.is_control_plane() { &for_control_planes } else { &for_workers }
                    .others_allow(node, target)?;
                Ok(releases.check_way(node.level().unwrap_or(from), spec)?)
            };
            match check() {
                Ok(()) => behind.push(node),
                Err(refusal) if begun.is_none() => return Err(refusal),
                Err(refusal) => leave_out(node, refusal.to_string()),
            }
        }

        let Climb { stages, reads_etcd_pin, .. } = Climb::plan(spec, target, cluster, &behind, &mut releases);
        let workers = selected.iter().filter(|node| !node.is_control_plane()).count();
        let max_unavailable = spec.max_unavailable.of(workers);
        // A worker that a user has cordoned leads, as in its stage.
        behind.sort_by_key(|node| {
            (!node.is_control_plane(), !node.is_control_plane() && !node.is_cordoned_by_user())
        });
        Ok(Self {
            target: Some(target.clone()),
            selected,
            stages,
            excluded,
            max_unavailable,
            releases,
            reads_etcd_pin,
            behind,
        })
    }

    /// False while a release on the way, or whether etcd is pinned, has yet to be learned.
    pub fn is_certain(&self, cluster: &ClusterState) -> bool {
        self.releases.unresolved().is_empty() && (!self.reads_etcd_pin || cluster.pins_etcd.is_ok())
    }

    /// Each node's next move, with the number of its stage among those that are left.
    pub fn next_moves(&self) -> impl Iterator<Item = (usize, &Move<'a>)> {
        let mut seen = HashSet::new();
        let stages = self.stages.iter().enumerate();
        let moves = stages.flat_map(|(number, stage)| stage.moves.iter().map(move |it| (number, it)));
        moves.filter(move |(_, it)| seen.insert(it.node.name()))
    }

    /// Once no node is behind: why the API server contradicts that. Its pods may be missing, or pinned by digest.
    pub fn old_server(&self, cluster: &ClusterState) -> Option<String> {
        let target = self.target.as_ref()?;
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
        self.behind.iter().copied()
    }

    /// Excludes the nodes for which there is a reason.
    pub fn leave_out(&mut self, reason: impl Fn(&Cached<Node>) -> Option<String>) {
        let mut left_out = HashSet::new();
        self.behind.retain(|node| {
            let Some(message) = reason(node) else { return true };
            self.excluded.push(NodeNote { node: node.name().to_owned(), message });
            left_out.insert(node.name());
            false
        });
        for stage in &mut self.stages {
            stage.moves.retain(|it| !left_out.contains(it.node.name()));
        }
        self.stages.retain(|stage| !stage.moves.is_empty());
    }

    pub fn workers(&self) -> impl Iterator<Item = &'a Cached<Node>> {
        self.selected.iter().copied().filter(|node| !node.is_control_plane())
    }

    pub fn up_to_date(&self) -> usize {
        self.selected.len() - self.behind.len() - self.excluded.len()
    }
}

/// Why a ClusterUpgrade leaves the node out.
fn unfit(node: &Node) -> Option<Unfit> {
    node.unfit.clone().or_else(|| node.machine.as_deref().map(printable).map(Unfit::Machine))
}

/// Whatever their versions.
pub fn selected_workers<'a>(selector: &LabelSelector, cluster: &'a ClusterState) -> Vec<&'a Cached<Node>> {
    let selector = Selector::try_from(selector.clone()).unwrap_or_default();
    cluster.nodes.iter().filter(|node| !node.is_control_plane() && selector.matches(&node.labels)).collect()
}

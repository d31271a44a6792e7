//! Lays out the stages. Control planes take each minor version in turn, and a kubelet moves as late as it may.

use std::collections::HashSet;

use refit_api::{ClusterUpgradeSpec, Leg};
use refit_protocol::releases::{can_restart_at_once, etcd, etcd_series, kubelet_lag};
use refit_protocol::{Scope, Version};
use refit_runtime::Cached;

use super::{Move, NodeGroup, Releases, Stage};
use crate::observe::{ClusterState, Node};
use crate::plan::skew::Violation;

/// A node as the stages so far will leave it.
struct Climber<'a> {
    node: &'a Cached<Node>,
    kubelet: Version,
    level: Version,
    etcd: Option<Version>,
    is_unfinished: bool,
}

pub(super) struct Climb<'a> {
    pub stages: Vec<Stage<'a>>,
    pub reads_etcd_pin: bool,
    cluster: &'a ClusterState,
    skips_etcd: bool,
    control_planes: Vec<Climber<'a>>,
    workers: Vec<Climber<'a>>,
}

impl<'a> Climb<'a> {
    /// `nodes` are behind the target, and nothing forbids them to reach it.
    pub fn plan(
        spec: &ClusterUpgradeSpec,
        target: &Version,
        cluster: &'a ClusterState,
        nodes: &[&'a Cached<Node>],
        releases: &mut Releases,
    ) -> Self {
        let climbers = nodes.iter().copied().filter_map(Climber::of);
        let (control_planes, workers) = climbers.partition(|it| it.node.is_control_plane());
        let skips_etcd = spec.procedure.kubeadm.skip_etcd;
        let mut climb =
            Self { stages: Vec::new(), reads_etcd_pin: false, cluster, skips_etcd, control_planes, workers };

        let hops = climb.hops(target, releases);
        for (number, hop) in hops.iter().enumerate() {
            climb.catch_up(hop, releases);
            climb.raise_etcd(hop);
            climb.take_hop(hop, hops.get(number + 1));
        }
        climb.move_workers(target, |_| true, releases);
        climb.note_later_versions();
        climb
    }

    /// Control planes that are apart, or unfinished, first come together at the newest one's version.
    fn hops(&self, target: &Version, releases: &mut Releases) -> Vec<Version> {
        if self.control_planes.is_empty() {
            return Vec::new();
        }
        let newest = self.cluster.newest_control_plane();
        let is_apart = self.control_planes.iter().any(|it| it.is_short_of(newest));
        let first = (is_apart && newest.minors_behind(target) > 0).then(|| newest.clone());
        first.into_iter().chain(releases.between(newest, target)).chain([target.clone()]).collect()
    }

    /// The workers that `hop` would leave too far behind go to where the control planes are.
    fn catch_up(&mut self, hop: &Version, releases: &mut Releases) {
        let levels = self.control_planes.iter().map(|it| &it.level);
        let Some(level) = levels.min_by(|one, other| one.cmp_release(other)).cloned() else { return };
        let is_due =
            |worker: &Climber<'_>| worker.is_left_by(hop) && worker.kubelet.minors_behind(&level) > 0;
        self.move_workers(&level, is_due, releases);
    }

    fn move_workers(&mut self, to: &Version, is_due: impl Fn(&Climber<'_>) -> bool, releases: &mut Releases) {
        let moves = self.workers.iter_mut().filter(|it| is_due(it)).map(|worker| {
            let via = releases.between(&std::mem::replace(&mut worker.kubelet, to.clone()), to);
            Move { node: worker.node, version: to.clone(), leg: Leg { via, ..Leg::default() }, due: None }
        });
        let stage = Stage::of(NodeGroup::Workers, to, moves.collect());
        self.stages.extend(stage);
    }

    /// A stage of etcd's own, for members that no earlier hop has taken to the floor that `hop` needs.
    fn raise_etcd(&mut self, hop: &Version) {
        let Some(floor) = self.floor_for(hop) else { return };
        let is_low = |it: &&mut Climber<'_>| {
            !it.is_unfinished && it.etcd.as_ref().is_some_and(|etcd| etcd.is_older_than(&floor))
        };
        let moves = self.control_planes.iter_mut().filter(is_low).map(|member| {
            member.etcd = Some(floor.clone());
            let leg = Leg { scope: Scope::Etcd, etcd_floor: Some(floor.clone()), ..Leg::default() };
            Move { node: member.node, version: member.level.clone(), leg, due: None }
        });
        let moves: Vec<_> = moves.collect();
        let Some(version) = moves.first().map(|it| it.version.clone()) else { return };
        self.reads_etcd_pin = true;
        if self.cluster.pins_etcd != Ok(true) {
            self.stages.extend(Stage::of(NodeGroup::ControlPlanes, &version, moves));
        }
    }

    fn take_hop(&mut self, hop: &Version, next: Option<&Version>) {
        // The restart before a new minor version of etcd brings its floor, which spares a restart of its own.
        let etcd_floor =
            next.filter(|next| etcd_series(next) != etcd_series(hop)).and_then(|it| self.floor_for(it));
        let mut moves = Vec::new();
        for climber in &mut self.control_planes {
            // Without mirror pods, only the kubelet would show that the hop was made.
            let may_stay = climber.node.components.is_some() && can_restart_at_once(hop);
            let is_kubelet_due = next.is_none_or(|next| climber.is_left_by(next));
            if !is_kubelet_due && !climber.is_short_of(hop) {
                continue;
            }
            let scope = if may_stay && !is_kubelet_due {
                Scope::KubeletStays
            } else {
                climber.kubelet = hop.clone();
                scope_with_kubelet(climber.node, hop)
            };
            (climber.level, climber.is_unfinished) = (hop.clone(), false);
            // What it runs after this hop suits the next, or is pinned.
            climber.etcd = None;
            let leg = Leg { scope, etcd_floor: etcd_floor.clone(), ..Leg::default() };
            moves.push(Move { node: climber.node, version: hop.clone(), leg, due: None });
        }
        self.stages.extend(Stage::of(NodeGroup::ControlPlanes, hop, moves));
    }

    fn floor_for(&self, hop: &Version) -> Option<Version> {
        let floor = etcd::floor(&etcd_series(hop)?)?.version;
        (!self.skips_etcd && floor.patch() > 0).then_some(floor)
    }

    fn note_later_versions(&mut self) {
        for number in 1..self.stages.len() {
            let (earlier, [stage, ..]) = self.stages.split_at_mut(number) else { continue };
            if stage.moves_only_etcd() {
                continue;
            }
            let names: HashSet<_> = stage.nodes().map(Cached::name).collect();
            let moves = earlier.iter_mut().flat_map(|it| &mut it.moves);
            for before in moves.filter(|it| names.contains(it.node.name())) {
                before.leg.later.push(stage.version.clone());
            }
        }
    }
}

impl<'a> Climber<'a> {
    fn of(node: &'a Cached<Node>) -> Option<Self> {
        Some(Self {
            node,
            kubelet: node.version.clone().ok()?,
            level: node.level()?.clone(),
            etcd: node.etcd.as_deref().cloned(),
            is_unfinished: node.unfinished.is_some(),
        })
    }

    /// A patch release more or less does not matter on the way.
    fn is_short_of(&self, hop: &Version) -> bool {
        self.is_unfinished || self.level.minors_behind(hop) > 0
    }

    fn is_left_by(&self, hop: &Version) -> bool {
        self.kubelet.minors_behind(hop) > kubelet_lag(hop)
    }
}

/// A control plane cannot reach the others through versions that are older than theirs.
pub(super) fn check_first_hop(
    node: &Cached<Node>,
    from: &Version,
    cluster: &ClusterState,
) -> Result<(), Violation> {
    let (runs, newest) = (node.level().unwrap_or(from), cluster.newest_control_plane());
    if runs.minors_behind(newest) <= 1 {
        return Ok(());
    }
    Err(Violation::TooFarApart {
        who: format!("node {}", node.name()),
        runs: runs.clone(),
        newest: newest.clone(),
    })
}

/// How a control plane gets its kubelet.
pub fn scope_with_kubelet(node: &Node, target: &Version) -> Scope {
    if node.is_control_plane() && can_restart_at_once(target) {
        Scope::WithKubelet
    } else {
        Scope::BeforeKubelet
    }
}

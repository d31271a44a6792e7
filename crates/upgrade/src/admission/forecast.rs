//! Plays admission through without a write, for `refit plan`.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;
use kube::ResourceExt;
use refit_api::{Canary, ClusterUpgrade, ClusterUpgradeSpec, NodeNote, NodePhase, NodeUpdate, names};
use refit_protocol::{Due, Scope};
use refit_runtime::{Cached, Full, Key, Table};

use super::picker::{Candidate, NodePicker, Pick};
use super::{Round, Run, control_planes, risks};
use crate::CachedUpdate;
use crate::observe::{ClusterState, Node, TargetCluster};
use crate::plan::drain::{Drain, Terms};
use crate::plan::goal::Goal;
use crate::plan::preview::{PlannedNode, PlannedStage, Preview, Start, estimate, general, note};
use crate::plan::route::{Begun, Move, NodeGroup, Refusal, Route, Stage, Upkeep};
use crate::plan::{idle_limits, pacing, rollback};

/// For `refit upgrade`. `stored` is its ClusterUpgrade, if this carries that one's run on. `dues` is what hosts
/// have said, by node.
pub fn preview(
    spec: &ClusterUpgradeSpec,
    cluster: &ClusterState,
    updates: &Table<Full<NodeUpdate>>,
    stored: Option<&ClusterUpgrade>,
    dues: &BTreeMap<String, Due>,
    now: Timestamp,
) -> Result<Preview, Refusal> {
    let target = TargetCluster::local(&cluster.agent_namespace);
    let is_commands = |update: &CachedUpdate| {
        target.holds(update) && update.owner_references().iter().any(|it| it.name == names::COMMANDS_UPGRADE)
    };
    let stored = stored.filter(|it| it.has_begun() && it.spec.version == spec.version);
    let run = stored.map(ClusterUpgrade::requested_run);
    let upkeep = |node: &Cached<Node>| {
        let update = updates
            .get(&target.update_key(node.name()))
            .filter(|it| stored.is_some_and(|run| run.last_run_has(it)));
        let is_done =
            update.is_some_and(|it| it.phase() == NodePhase::Succeeded && it.spec.route.later.is_empty());
        match dues.get(node.name()) {
            _ if is_done => Upkeep::Done,
            // A node that lacks its version is on the route regardless.
            Some(due)
                if due.is_nothing()
                    && spec.exact_version().is_none_or(|it| Goal::kubernetes(it).is_met(node)) =>
            {
                Upkeep::Done
            }
            due => due.map_or(Upkeep::Unknown, Upkeep::Due),
        }
    };
    let begun = run.as_ref().map(|run| Begun { via: &run.via, has_succeeded: run.succeeded });
    let mut route = Route::take(spec, cluster, begun, upkeep)?;
    route.leave_out(|node| {
        let update = updates.get(&target.update_key(node.name()))?;
        if is_commands(update) { None } else { rollback::protects(update) }
    });
    let own = updates.iter().filter(|update| stored.is_some_and(|it| it.last_run_has(update))).collect();
    let round = Round::new(cluster, target.clone(), updates, None, now);
    Ok(Planner::new(spec, cluster, now).plan(&route, &round, own, is_commands))
}

/// For the named nodes of the Cluster `key`, which are otherwise equal in that order.
pub fn preview_machines(
    spec: &ClusterUpgradeSpec,
    cluster: &ClusterState,
    updates: &Table<Full<NodeUpdate>>,
    key: &Key,
    names: &[&str],
    now: Timestamp,
) -> Result<Preview, Refusal> {
    let selected = names.iter().filter_map(|name| cluster.nodes.get(&Key::unscoped(*name))).collect();
    let others = cluster.nodes.iter().filter(|node| !names.contains(&node.name())).collect();
    let route = Route::of(spec, cluster, selected, others)?;
    let target = TargetCluster::workload(key);
    let is_own = |update: &CachedUpdate| target.holds(update) && names.contains(&&*update.spec.node_name);
    let own = updates
        .iter()
        .filter(|update| is_own(update) && Some(&update.spec.version) == spec.exact_version())
        .collect();
    let round = Round::new(cluster, target.clone(), updates, None, now);
    Ok(Planner { has_machines: true, ..Planner::new(spec, cluster, now) }.plan(&route, &round, own, is_own))
}

struct Planner<'a> {
    spec: &'a ClusterUpgradeSpec,
    cluster: &'a ClusterState,
    now: Timestamp,
    preview: Preview,
    wave: usize,
    has_machines: bool,
    /// For each node that has had a stage: its kubelet's version since, and its static pods'.
    reached: HashMap<&'a str, (String, String)>,
}

impl<'a> Planner<'a> {
    fn new(spec: &'a ClusterUpgradeSpec, cluster: &'a ClusterState, now: Timestamp) -> Self {
        Self {
            spec,
            cluster,
            now,
            preview: Preview::empty(spec, cluster),
            wave: 0,
            has_machines: false,
            reached: HashMap::new(),
        }
    }

    /// `is_retried` knows the updates whose failures the command itself clears away.
    fn plan(
        mut self,
        route: &Route<'a>,
        round: &Round<'a>,
        mut own: Vec<&'a CachedUpdate>,
        is_retried: impl Fn(&CachedUpdate) -> bool,
    ) -> Preview {
        let ClusterUpgradeSpec { pacing, procedure, .. } = self.spec;
        self.preview.max_unavailable = route.max_unavailable;
        self.preview.up_to_date = route.up_to_date();
        self.preview.blockers.clone_from(&route.excluded);
        if route.stages.is_empty() {
            self.preview.blockers.extend(route.old_server(self.cluster).as_ref().map(general));
            return self.preview;
        }
        self.preview.unresolved = route.releases.unresolved();
        self.preview.facts.releases = route.releases.resolved().cloned().collect();
        // A stage may bring nodes up to the version that the control planes have now.
        for stage in route.stages.iter().filter(|it| {
            Some(&it.version) != route.target.as_ref() && !it.moves_only_etcd() && !it.only_maintains()
        }) {
            if route.releases.is_resolved(&stage.version)
                && !self.preview.facts.releases.contains(&stage.version)
            {
                self.preview.facts.releases.push(stage.version.clone());
            }
        }
        self.preview.judge_release(self.spec, &route.behind().collect::<Vec<_>>());
        let closed = pacing::closed(pacing, self.now);
        self.preview.warnings.extend(closed.map(|closed| general(&format!("no node starts yet: {closed}"))));
        self.preview.warnings.extend(risks::unread(self.cluster).as_ref().map(general));
        self.preview.warnings.extend(idle_limits::of(pacing, &route.workers().collect::<Vec<_>>()));
        self.add_stages(route);

        let behind: HashSet<&str> = route.behind().map(Cached::name).collect();
        let matters = |node: &Cached<Node>| node.is_control_plane() || behind.contains(node.name());
        let unready = self.cluster.nodes.iter().filter(|node| !node.ready && matters(node));
        self.preview
            .blockers
            .extend(unready.map(|node| note(node, "is NotReady; repair it or remove it from the cluster")));
        self.preview.blockers.extend(round.broken_host(is_retried).as_ref().map(general));
        if !self.preview.blockers.is_empty() {
            own.retain(|update| !update.is_released() || update.phase() == refit_api::NodePhase::Succeeded);
            let run = Run { updates: own, ..Run::of(route, pacing, procedure) };
            self.preview.stopped_by = round.check_blockers(&run).err().map(|hold| hold.to_string());
        }
        self.preview.total_stages(self.spec);
        self.preview
    }

    fn add_stages(&mut self, route: &Route<'a>) {
        for stage in &route.stages {
            self.preview.stages.push(PlannedStage::of(stage, &route.releases));
            let moves: Moves<'_, 'a> = stage.moves.iter().map(|it| (it.node.name(), it)).collect();
            match stage.group {
                NodeGroup::ControlPlanes => {
                    let first = stage.moves[0].node;
                    let peers = control_planes::check_peers(self.cluster, first, Timestamp::MIN, self.now);
                    self.preview
                        .blockers
                        .extend(peers.err().map(|wait| note(first, &format!("cannot start: {wait}"))));
                    for next in stage.moves.chunks(1) {
                        self.add_singly(self.picker(1, &[], next), &moves);
                    }
                }
                NodeGroup::Workers => self.add_workers(route, stage, &moves),
            }
        }
        if self.preview.nodes.len() > route.behind().count() {
            drop_repeats(&mut self.preview.blockers);
            drop_repeats(&mut self.preview.warnings);
        }
    }

    fn add_workers(&mut self, route: &Route<'a>, stage: &Stage<'a>, moves: &Moves<'_, 'a>) {
        let picker = self.picker(route.max_unavailable, &route.workers().collect::<Vec<_>>(), &stage.moves);
        self.add_waves(picker, self.spec.pacing.canary.as_ref(), moves);
        let stuck = risks::going_back(stage, &self.spec.procedure, self.cluster);
        self.preview.warnings.extend(stuck.as_ref().map(general));
    }

    fn picker(&self, budget: usize, workers: &[&'a Cached<Node>], line: &[Move<'a>]) -> NodePicker<'a> {
        let ClusterUpgradeSpec { procedure, pacing, .. } = self.spec;
        let candidates = line.iter().map(|next| {
            let terms = Terms::forward(procedure, next.node, next.goal());
            Candidate { node: next.node, terms: terms.map(|it| it.in_workload_cluster(self.has_machines)) }
        });
        NodePicker::at_rest(pacing, self.cluster, (budget, workers), candidates, self.now)
    }

    fn add_waves(&mut self, mut picker: NodePicker<'a>, canary: Option<&Canary>, moves: &Moves<'_, 'a>) {
        let mut canaries = canary.map_or(0, |canary| canary.nodes as usize);
        loop {
            let wave = picker.wave(Some(canaries).filter(|&wanted| wanted > 0));
            if wave.is_empty() {
                break;
            }
            self.wave += 1;
            for pick in &wave {
                self.add(pick, canaries > 0, moves);
            }
            canaries = canaries.saturating_sub(wave.len());
            picker.next_wave();
        }
        if let Some((node, wait)) = picker.stuck() {
            self.preview.blockers.push(note(node, &format!("cannot start: {wait}")));
        }
        self.add_singly(picker, moves);
    }

    fn add_singly(&mut self, mut picker: NodePicker<'a>, moves: &Moves<'_, 'a>) {
        while let Some(pick) = picker.pick_regardless() {
            self.wave += 1;
            self.add(&pick, false, moves);
        }
    }

    fn add(&mut self, pick: &Pick<'a>, canary: bool, moves: &Moves<'_, 'a>) {
        let node = pick.node;
        let (Ok(kubelet), Some(next), Some(stage)) =
            (&node.version, moves.get(node.name()), self.preview.stages.last())
        else {
            return;
        };
        let blockers =
            pick.drain.iter().flat_map(|drain| drain.blockers_beside(&self.spec.pacing.long_jobs, self.now));
        self.preview.blockers.extend(blockers.map(|blocker| note(node, &blocker)));
        let warnings = risks::of(pick, next.goal(), self.spec, self.cluster, self.now);
        self.preview.warnings.extend(warnings.iter().map(|warning| note(node, warning)));

        let before = self.reached.remove(node.name());
        let start = before.is_none().then(|| Start {
            kubelet: kubelet.clone(),
            version: next.version.clone(),
            leg: next.leg.clone(),
        });
        let (from, components) = before.unwrap_or_else(|| {
            let level = node.level().filter(|it| !it.is_same_release(kubelet));
            (kubelet.to_string(), level.unwrap_or(kubelet).to_string())
        });
        let replaces_kubelet = next.goal().replaces_kubelet(node);
        if !next.leg.later.is_empty() {
            let kubelet = if replaces_kubelet { &stage.kubernetes } else { &from };
            self.reached.insert(node.name(), (kubelet.clone(), stage.kubernetes.clone()));
        }
        self.preview.nodes.push(PlannedNode {
            stage: self.preview.stages.len(),
            wave: self.wave,
            name: node.name().to_owned(),
            control_plane: node.is_control_plane(),
            canary,
            components_from: (components != from).then_some(components),
            from,
            replaces_kubelet,
            only_maintained: next.leg.scope == Scope::VersionStays,
            due: next.due.filter(|_| next.leg.later.is_empty()).cloned(),
            architecture: node.architecture.clone(),
            evictions: pick.drain.as_ref().filter(|drain| drain.evicts()).map(Drain::pods_left),
            estimated_seconds: estimate::of_node(next, pick.rounds, &self.spec.procedure),
            start: start.map(Box::new),
        });
    }
}

/// A stage's, by node.
type Moves<'r, 'a> = HashMap<&'a str, &'r Move<'a>>;

/// What holds of a node in one stage mostly holds in its next.
fn drop_repeats(notes: &mut Vec<NodeNote>) {
    let mut seen = HashSet::new();
    notes.retain(|note| seen.insert(note.to_string()));
}

//! What an upgrade would do, from the same decisions that carry it out.

mod estimate;
mod lookups;
mod release;

#[cfg(test)]
mod tests;

use std::collections::HashSet;

use jiff::Timestamp;
use refit_api::{Canary, ClusterUpgradeSpec, NodeNote};
use refit_protocol::removed_apis::RemovedApi;
use refit_protocol::{Source, Version};
use refit_runtime::{Cached, Key};
use serde::Serialize;

use crate::admission::{self, Candidate, NodePicker, Pick};
use crate::observe::{ClusterState, Node, Replicas};
use crate::plan::addons::AddonPlan;
use crate::plan::downloads::Downloads;
use crate::plan::drain::{self, Drain};
use crate::triggers::cluster_upgrade::{Refusal, Survey};
use crate::words;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    pub version: Version,
    pub server_version: Version,
    pub source: Source,
    /// How many workers may be down at once.
    pub max_unavailable: usize,
    /// How many selected nodes need nothing.
    pub up_to_date: usize,
    /// The nodes to upgrade, in order.
    pub nodes: Vec<PlannedNode>,
    /// The nodes' own work and the soak; not the waits for a window, a long job or a person.
    pub estimated_seconds: u64,
    /// What will stop a node until someone acts.
    pub blockers: Vec<NodeNote>,
    /// What may delay a node, or surprise.
    pub warnings: Vec<NodeNote>,
    /// APIs that clients still ask for, and that the new version no longer serves.
    pub removed_apis: Vec<RemovedApi>,
    /// What becomes of kube-proxy and CoreDNS, if a control plane is upgraded.
    pub add_ons: Vec<AddonPlan>,
    /// What a closed site has to mirror.
    pub downloads: Downloads,
    /// How many hosts passed their own checks, if they were asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosts_passed: Option<usize>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlannedNode {
    /// Nodes of one wave may be down together. Each starts as soon as there is room, not with its wave.
    pub wave: usize,
    pub name: String,
    pub control_plane: bool,
    pub canary: bool,
    /// The kubelet's.
    pub from: Version,
    /// The version of a control plane's static pods, if they are behind its kubelet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub components_from: Option<Version>,
    pub architecture: String,
    /// How many pods its drain evicts; none if it is not drained.
    pub evictions: Option<usize>,
    pub estimated_seconds: u64,
}

impl Preview {
    /// `begun` says that this upgrade is already under way.
    pub fn of(spec: &ClusterUpgradeSpec, cluster: &ClusterState, begun: bool) -> Result<Self, Refusal> {
        Self::at(spec, cluster, begun, Timestamp::now())
    }

    fn at(
        spec: &ClusterUpgradeSpec,
        cluster: &ClusterState,
        begun: bool,
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        Ok(Planner::new(spec, cluster, now).plan(&Survey::take(spec, cluster, begun)?))
    }

    /// For the named nodes, which are otherwise equal in that order.
    pub fn of_nodes(
        spec: &ClusterUpgradeSpec,
        cluster: &ClusterState,
        names: &[&str],
    ) -> Result<Self, Refusal> {
        let selected = names.iter().filter_map(|name| cluster.nodes.get(&Key::unscoped(*name))).collect();
        let others = cluster.nodes.iter().filter(|node| !names.contains(&node.name())).collect();
        let survey = Survey::of(spec, cluster, selected, others)?;
        Ok(Planner::new(spec, cluster, Timestamp::now()).plan(&survey))
    }

    /// A plan with no nodes and one blocker, for a program that expects a plan.
    pub fn refused(spec: &ClusterUpgradeSpec, cluster: &ClusterState, refusal: &Refusal) -> Self {
        Self { blockers: vec![general(refusal)], ..Self::empty(spec, cluster) }
    }

    fn empty(spec: &ClusterUpgradeSpec, cluster: &ClusterState) -> Self {
        Self {
            version: spec.version.clone(),
            server_version: cluster.server.clone(),
            source: spec.procedure.source.clone(),
            max_unavailable: 0,
            up_to_date: 0,
            nodes: Vec::new(),
            estimated_seconds: 0,
            blockers: Vec::new(),
            warnings: Vec::new(),
            removed_apis: Vec::new(),
            add_ons: Vec::new(),
            downloads: Downloads::default(),
            hosts_passed: None,
        }
    }
}

struct Planner<'a> {
    spec: &'a ClusterUpgradeSpec,
    cluster: &'a ClusterState,
    now: Timestamp,
    preview: Preview,
    wave: usize,
}

impl<'a> Planner<'a> {
    fn new(spec: &'a ClusterUpgradeSpec, cluster: &'a ClusterState, now: Timestamp) -> Self {
        Self { spec, cluster, now, preview: Preview::empty(spec, cluster), wave: 0 }
    }

    fn plan(mut self, survey: &Survey<'a>) -> Preview {
        (self.preview.max_unavailable, self.preview.up_to_date) = (survey.budget, survey.up_to_date());
        self.preview.blockers.clone_from(&survey.excluded);
        if survey.behind.is_empty() {
            self.preview
                .blockers
                .extend(survey.old_server(self.cluster, &self.spec.version).as_ref().map(general));
            return self.preview;
        }
        self.preview.judge_release(self.spec, &survey.behind);
        let closed = admission::outside(&self.spec.pacing.maintenance_windows, self.now);
        self.preview
            .warnings
            .extend(closed.map(|closed| general(&format!("no node starts yet: {}", closed.reason))));

        let (control_planes, workers): (Vec<_>, Vec<_>) =
            survey.behind.iter().copied().partition(|node| node.is_control_plane());
        let pacing = &self.spec.pacing;
        for node in control_planes {
            self.add_singly(self.picker(1, &[], &[node]));
        }
        let picker = self.picker(survey.budget, &survey.workers().collect::<Vec<_>>(), &workers);
        self.add_waves(picker, pacing.canary.as_ref());

        self.preview.warnings.extend(self.trouble_going_back(&workers).as_ref().map(general));

        let behind: HashSet<&str> = survey.behind.iter().map(|node| node.name()).collect();
        let matters = |node: &Cached<Node>| node.is_control_plane() || behind.contains(node.name());
        let unready = self.cluster.nodes.iter().filter(|node| !node.ready && matters(node));
        self.preview
            .blockers
            .extend(unready.map(|node| note(node, "is not Ready; repair it or remove it from the cluster")));
        self.preview.estimated_seconds = estimate::of_all(&self.preview.nodes, pacing);
        self.preview
    }

    fn replicas(&self) -> Option<&'a Replicas> {
        self.cluster.replicas.as_ref().ok()
    }

    fn picker(
        &self,
        budget: usize,
        workers: &[&'a Cached<Node>],
        line: &[&'a Cached<Node>],
    ) -> NodePicker<'a> {
        let ClusterUpgradeSpec { version, procedure, pacing, .. } = self.spec;
        let candidates = line.iter().map(|&node| {
            let drain = drain::is_needed(procedure, node, version).then_some(&procedure.drain);
            Candidate { node, drain, urgent: false, spares_jobs: true }
        });
        NodePicker::at_rest(pacing, self.cluster, (budget, workers), candidates, self.now)
    }

    fn add_waves(&mut self, mut picker: NodePicker<'a>, canary: Option<&Canary>) {
        let mut canaries = canary.map_or(0, |canary| canary.nodes as usize);
        loop {
            let wave = picker.wave(Some(canaries).filter(|&wanted| wanted > 0));
            if wave.is_empty() && !picker.outwait_jobs() {
                break;
            }
            self.wave += usize::from(!wave.is_empty());
            for pick in &wave {
                self.add(pick, canaries > 0);
            }
            canaries = canaries.saturating_sub(wave.len());
            picker.next_wave();
        }
        if let Some((node, holdup)) = picker.stuck() {
            self.preview.blockers.push(note(node, &format!("cannot start: {}", holdup.reason)));
        }
        self.add_singly(picker);
    }

    fn add_singly(&mut self, mut picker: NodePicker<'a>) {
        while let Some(pick) = picker.pick_regardless() {
            self.wave += 1;
            self.add(&pick, false);
        }
    }

    fn add(&mut self, pick: &Pick<'a>, canary: bool) {
        let (node, Ok(from)) = (pick.node, &pick.node.version) else { return };
        let warnings = match &pick.drain {
            Some(drain) => {
                let blockers = drain.blockers(self.replicas());
                self.preview.blockers.extend(blockers.iter().map(|blocker| note(node, blocker)));
                self.risks(pick, drain)
            }
            None if from.minors_behind(&self.spec.version) > 0 => {
                vec!["gets a new minor version undrained, which may restart its containers".into()]
            }
            None if self.spec.procedure.reboot => vec!["is rebooted undrained, which stops its pods".into()],
            None => Vec::new(),
        };
        self.preview.warnings.extend(warnings.iter().map(|warning| note(node, warning)));
        self.preview.nodes.push(PlannedNode {
            wave: self.wave,
            name: node.name().to_owned(),
            control_plane: node.is_control_plane(),
            canary,
            from: from.clone(),
            components_from: node.lagging_components.clone(),
            architecture: node.architecture.clone(),
            evictions: pick.drain.as_ref().map(Drain::pods_left),
            estimated_seconds: estimate::of_node(pick, &self.spec.procedure),
        });
    }

    /// A worker that goes up without a drain still needs one to go back.
    fn trouble_going_back(&self, workers: &[&Cached<Node>]) -> Option<String> {
        let ClusterUpgradeSpec { version, procedure, .. } = self.spec;
        let workloads =
            self.cluster.workloads.as_ref().ok().filter(|_| drain::is_needed_going_back(&procedure.drain))?;
        let undrained = workers.iter().filter(|node| !drain::is_needed(procedure, node, version));
        let mut blockers = undrained.filter_map(|node| {
            Drain::of(node.name(), workloads, &procedure.drain, None).blockers(self.replicas()).pop()
        });
        let first = blockers.next()?;
        let workers = words::count(1 + blockers.count(), "worker");
        Some(format!("{workers} could not be drained to go back after a failed gate; for one, {first}"))
    }

    /// What could hold a drain up, though not for certain.
    fn risks(&self, pick: &Pick<'a>, drain: &Drain<'a>) -> Vec<String> {
        let mut risks: Vec<_> = drain.delays(self.replicas()).iter().map(ToString::to_string).collect();
        if drain.pods_left() > 0 && self.cluster.nodes.iter().nth(1).is_none() {
            risks
                .push("is the only node, so its pods stop until it is back; --drain never keeps them".into());
        } else if let Some(pod) = pick.unschedulable {
            risks.push(format!(
                "too little room: pod {} fits on no node that stays up, so it is down until one returns, and its \
                 budget may hold up drains; add a node that suits it, or lower --max-unavailable",
                pod.id.key
            ));
        }
        risks.extend(drain.irreplaceable().map(|(pod, budget)| {
            format!(
                "nothing will replace pod {}, so the budget {} may run out for good",
                pod.id.key,
                budget.name()
            )
        }));
        if let Some(budget) = drain.charges().find(|budget| budget.managed) {
            let timeout = words::length(self.spec.procedure.drain.timeout);
            risks.push(format!(
                "an operator manages the budget {}; such nodes go one at a time, and it has {timeout} to allow the eviction",
                budget.id.key
            ));
        }
        if let Some(pod) = pick.long_job.filter(|_| !pick.node.is_control_plane()) {
            let timeout = words::length(self.spec.pacing.long_jobs.timeout);
            risks.push(format!("goes last, and waits up to {timeout} for the long job {}", pod.id.key));
        }
        risks
    }
}

fn note(node: &Cached<Node>, message: &(impl ToString + ?Sized)) -> NodeNote {
    NodeNote { node: node.name().to_owned(), message: message.to_string() }
}

fn general(message: &(impl ToString + ?Sized)) -> NodeNote {
    NodeNote { node: String::new(), message: message.to_string() }
}

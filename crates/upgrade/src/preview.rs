//! What an upgrade would do, from the same decisions that carry it out.

use refit_api::{ClusterUpgradeSpec, NodeNote};
use refit_protocol::{Source, Version};
use refit_runtime::{Key, Seen};
use serde::Serialize;

use crate::cluster::{ClusterState, Node};
use crate::drain::Drain;
use crate::rollout::{Refusal, Survey, budget_spent};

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
    /// What will stop a node until someone acts.
    pub blockers: Vec<NodeNote>,
    /// What may delay a node, or surprise.
    pub warnings: Vec<NodeNote>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlannedNode {
    /// Nodes of one wave may be down together. Each starts as soon as there is room, not with its wave.
    pub wave: usize,
    pub name: String,
    pub control_plane: bool,
    pub from: Version,
    /// How many pods its drain evicts; none if it is not drained.
    pub evictions: Option<usize>,
}

impl Preview {
    /// `begun` says that this upgrade is already under way.
    pub fn of(spec: &ClusterUpgradeSpec, cluster: &ClusterState, begun: bool) -> Result<Self, Refusal> {
        Ok(Self::from_survey(&Survey::take(spec, cluster, begun)?, spec, cluster))
    }

    /// For the named nodes, in that order.
    pub fn of_nodes(
        spec: &ClusterUpgradeSpec,
        cluster: &ClusterState,
        names: &[&str],
    ) -> Result<Self, Refusal> {
        let selected = names.iter().filter_map(|name| cluster.nodes.get(&Key::unscoped(*name))).collect();
        let others = cluster.nodes.iter().filter(|node| !names.contains(&node.name())).collect();
        Ok(Self::from_survey(&Survey::of(spec, cluster, selected, others, false)?, spec, cluster))
    }

    fn from_survey(survey: &Survey<'_>, spec: &ClusterUpgradeSpec, cluster: &ClusterState) -> Self {
        let mut preview = Self {
            version: spec.version.clone(),
            server_version: cluster.server.clone(),
            source: spec.procedure.source.clone(),
            max_unavailable: survey.budget,
            up_to_date: survey.up_to_date(),
            nodes: Vec::new(),
            blockers: survey.excluded.clone(),
            warnings: Vec::new(),
        };
        // Refit's own cordons end with their updates.
        let is_down = |node: &Seen<Node>| !node.ready || node.is_cordoned_by_user();
        let down: Vec<_> = survey.workers().filter(|node| is_down(node)).collect();
        let room = survey.budget.saturating_sub(down.len());

        let (mut wave, mut free) = (0, 0);
        for &node in &survey.behind {
            if free == 0 {
                wave += 1;
                free = if node.is_control_plane() { 1 } else { room.max(1) };
            }
            free -= 1;
            preview.add(node, wave, spec, cluster);
        }

        if let Some(node) =
            survey.behind.iter().find(|node| room == 0 && !node.is_control_plane() && !is_down(node))
        {
            preview
                .blockers
                .push(note(node, &format!("cannot start: {}", budget_spent(survey.budget, &down))));
        }
        if !survey.behind.is_empty() {
            let matters =
                |node: &Seen<Node>| node.is_control_plane() || survey.behind.iter().any(|n| n.id == node.id);
            let unready = cluster.nodes.iter().filter(|node| !node.ready && matters(node));
            preview.blockers.extend(
                unready.map(|node| note(node, "is not Ready; repair it or remove it from the cluster")),
            );
        }
        preview
    }

    fn add(&mut self, node: &Seen<Node>, wave: usize, spec: &ClusterUpgradeSpec, cluster: &ClusterState) {
        let (Ok(from), policy) = (&node.version, &spec.procedure.drain) else { return };
        let workloads = cluster.workloads.as_ref().ok().filter(|_| policy.mode.drains(from, &spec.version));
        let drain = workloads.map(|workloads| Drain::of(node.name(), workloads, policy, None));
        if let Some(drain) = &drain {
            self.blockers.extend(drain.blockers().iter().map(|blocker| note(node, blocker)));
            self.warnings.extend(drain.delays().iter().map(|delay| note(node, delay)));
            if drain.pods_left() > 0 && cluster.nodes.iter().nth(1).is_none() {
                self.warnings.push(note(
                    node,
                    "is the only node, so its pods stop until it is back; --drain never keeps them",
                ));
            }
        } else if from.minors_behind(&spec.version) > 0 {
            self.warnings
                .push(note(node, "gets a new minor version undrained, which may restart its containers"));
        }
        self.nodes.push(PlannedNode {
            wave,
            name: node.name().to_owned(),
            control_plane: node.is_control_plane(),
            from: from.clone(),
            evictions: drain.map(|drain| drain.pods_left()),
        });
    }
}

fn note(node: &Seen<Node>, message: &(impl ToString + ?Sized)) -> NodeNote {
    NodeNote { node: node.name().to_owned(), message: message.to_string() }
}

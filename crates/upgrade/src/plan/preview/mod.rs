//! What `refit plan` prints. Admission fills in the order and the blockers.

pub(crate) mod estimate;
mod lookups;
mod release;
mod stages;

use refit_api::{ClusterUpgradeSpec, Leg, NodeNote};
use refit_protocol::removed_apis::RemovedApi;
use refit_protocol::{Channel, Due, Source, Version};
use refit_runtime::Cached;
use serde::Serialize;

use self::stages::Facts;
pub use self::stages::{PlannedStage, StageKind};
use crate::observe::{ClusterState, Node};
use crate::plan::addons::AddonPlan;
use crate::plan::downloads::Downloads;
use crate::plan::route::Refusal;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    /// None if the nodes are only maintained.
    pub version: Option<Version>,
    /// What else they are to get, spelled like the flags.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub goals: Vec<String>,
    pub server_version: Version,
    pub source: Source,
    /// How many workers may be down at once.
    pub max_unavailable: usize,
    /// How many selected nodes need nothing.
    pub up_to_date: usize,
    /// The route, in order.
    pub stages: Vec<PlannedStage>,
    /// The minor versions on the way whose releases no node has been asked for. The downloads lack them.
    pub unresolved: Vec<Channel>,
    /// The nodes to upgrade, in order. Each is listed once for each of its stages.
    pub nodes: Vec<PlannedNode>,
    /// The nodes' own work and the soak; not the waits for a window, a long job or a person.
    pub estimated_seconds: u64,
    /// How long no API server answers, in all.
    pub api_away_seconds: u64,
    /// What will stop a node until someone acts.
    pub blockers: Vec<NodeNote>,
    /// The blocker that keeps the run from making its first change, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped_by: Option<String>,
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
    #[serde(skip)]
    pub hosts_checked: usize,
    #[serde(skip)]
    pub(crate) facts: Facts,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "each is a field of the plan")]
pub struct PlannedNode {
    /// Its place in `stages`, from 1.
    pub stage: usize,
    /// Nodes of one wave may be down together. Each starts as soon as there is room, not with its wave.
    pub wave: usize,
    pub name: String,
    pub control_plane: bool,
    pub canary: bool,
    /// The kubelet's version before this stage.
    pub from: String,
    /// The version of a control plane's static pods, if it is not its kubelet's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub components_from: Option<String>,
    pub replaces_kubelet: bool,
    pub only_maintained: bool,
    /// What its host says that it needs besides a version, if it was asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub due: Option<Due>,
    pub architecture: String,
    /// How many pods its drain evicts; none if it is not drained.
    pub evictions: Option<usize>,
    pub estimated_seconds: u64,
    /// Only in its first stage.
    #[serde(skip)]
    pub start: Option<Box<Start>>,
}

/// A node as it is now, and what its first NodeUpdate will ask of it.
#[derive(Debug)]
pub struct Start {
    pub kubelet: Version,
    pub version: Version,
    pub leg: Leg,
}

impl Preview {
    /// Each node once.
    pub fn hosts(&self) -> impl Iterator<Item = (&PlannedNode, &Start)> {
        self.nodes.iter().filter_map(|node| Some((node, node.start.as_deref()?)))
    }

    /// A plan with no nodes and one blocker, for a program that expects a plan.
    pub fn refused(spec: &ClusterUpgradeSpec, cluster: &ClusterState, refusal: &Refusal) -> Self {
        Self { blockers: vec![general(refusal)], ..Self::empty(spec, cluster) }
    }

    pub(crate) fn empty(spec: &ClusterUpgradeSpec, cluster: &ClusterState) -> Self {
        let planes = || Node::control_planes(&cluster.nodes);
        Self {
            version: spec.exact_version().cloned(),
            goals: spec.goals(),
            server_version: cluster.server.clone(),
            source: spec.procedure.source.clone(),
            max_unavailable: 0,
            up_to_date: 0,
            stages: Vec::new(),
            unresolved: Vec::new(),
            nodes: Vec::new(),
            api_away_seconds: 0,
            estimated_seconds: 0,
            blockers: Vec::new(),
            warnings: Vec::new(),
            removed_apis: Vec::new(),
            add_ons: Vec::new(),
            downloads: Downloads::default(),
            hosts_passed: None,
            hosts_checked: 0,
            stopped_by: None,
            facts: Facts {
                etcd: planes()
                    .filter_map(|node| node.etcd.as_deref())
                    .min_by(|a, b| a.cmp_release(b))
                    .cloned(),
                has_one_control_plane: planes().count() == 1,
                ..Facts::default()
            },
        }
    }
}

pub(crate) fn note(node: &Cached<Node>, message: &(impl ToString + ?Sized)) -> NodeNote {
    NodeNote { node: node.name().to_owned(), message: message.to_string() }
}

pub(crate) fn general(message: &(impl ToString + ?Sized)) -> NodeNote {
    NodeNote { node: String::new(), message: message.to_string() }
}

//! What the promises need to know about each object.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use refit_api::names;
use refit_protocol::{Step, Version};

use crate::SIMULATE;
use crate::fixtures::CONTROL_PLANE_ROLE;
use crate::watch::{has_ended, is_agent, is_ready, node_of, request_of};

/// etcd's revision, which is every object's `resourceVersion` and orders changes across kinds.
pub type Revision = u64;

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub revision: Revision,
    pub uid: String,
    /// `None` for a deletion.
    pub facts: Option<Facts>,
    /// False if a list found it, so that changes before it may be missing.
    pub witnessed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Facts {
    Node(NodeFacts),
    Pod(PodFacts),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeFacts {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub version: Option<Version>,
    pub ready: bool,
    pub cordoned: bool,
    /// The keys of Refit's annotations.
    pub marks: Vec<String>,
}

impl NodeFacts {
    pub fn is_control_plane(&self) -> bool {
        self.labels.contains_key(CONTROL_PLANE_ROLE)
    }

    pub fn is_cordoned_by_refit(&self) -> bool {
        self.cordoned && self.marks.iter().any(|mark| mark == names::CORDONED_BY)
    }
}

impl From<&Node> for Facts {
    fn from(node: &Node) -> Self {
        let info = node.status.as_ref().and_then(|status| status.node_info.as_ref());
        let marks = node.annotations().keys().filter(|key| key.starts_with("refit.dev/") && *key != SIMULATE);
        Self::Node(NodeFacts {
            name: node.name_any(),
            labels: node.labels().clone(),
            version: info.and_then(|info| info.kubelet_version.parse().ok()),
            ready: is_ready(node),
            cordoned: node.spec.as_ref().and_then(|spec| spec.unschedulable).unwrap_or_default(),
            marks: marks.cloned().collect(),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodFacts {
    /// `NAMESPACE/NAME`.
    pub name: String,
    pub node: Option<String>,
    pub ended: bool,
    pub kind: PodKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PodKind {
    /// A drain must evict it.
    Evictable,
    /// A DaemonSet's pod or a static one.
    Resident,
    /// `None` if its request cannot be read.
    Agent(Option<AgentTask>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct AgentTask {
    pub step: Step,
    pub from: Version,
    pub target: Version,
    pub installs_kubelet: bool,
    /// How many releases' kubeadm runs before the target's.
    pub passes: u64,
}

impl AgentTask {
    /// Whether its step changes anything that runs.
    pub fn disrupts(&self) -> bool {
        !matches!(self.step, Step::Resolve | Step::Check | Step::Stage | Step::Clean)
    }
}

impl PodFacts {
    pub fn task(&self) -> Option<&AgentTask> {
        if let PodKind::Agent(task) = &self.kind { task.as_ref() } else { None }
    }

    pub fn runs_on(&self, node: &str) -> bool {
        !self.ended && self.node.as_deref() == Some(node)
    }
}

impl From<&Pod> for Facts {
    fn from(pod: &Pod) -> Self {
        let kind = if is_agent(pod) {
            let request = request_of(pod).and_then(|(_, request)| request.ok());
            PodKind::Agent(request.map(|it| AgentTask {
                installs_kubelet: it.installs_kubelet(),
                passes: it.via.len() as u64,
                step: it.step,
                from: it.from,
                target: it.target,
            }))
        } else if pod.annotations().contains_key("kubernetes.io/config.mirror")
            || pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet")
        {
            PodKind::Resident
        } else {
            PodKind::Evictable
        };
        Self::Pod(PodFacts {
            name: format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any()),
            node: node_of(pod).map(str::to_owned),
            ended: has_ended(pod),
            kind,
        })
    }
}

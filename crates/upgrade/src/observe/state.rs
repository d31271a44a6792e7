//! A cluster's snapshot, and what planners ask of it.

use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use refit_api::NodeUpdate;
use refit_protocol::Version;
use refit_runtime::{Cached, Key, NameOnly, Table, Unknown};

use super::{AgentPod, DaemonSet, Dependencies, HookJob, Node, OtherTool, Pdb, Pod, PodState, Replicas};

/// A cluster at one moment.
#[derive(Clone, Debug)]
pub struct ClusterState {
    /// The UID of its namespace kube-system, which names its Admission. A plan does not read it.
    pub id: Arc<str>,
    pub server: Version,
    pub nodes: Arc<Table<Node>>,
    pub agent_namespace: Arc<str>,
    /// Whether kubeadm's configuration pins etcd. It is watched only while a route depends on that.
    pub pins_etcd: Result<bool, Unknown>,
    /// The rest are watched only while a node is being updated.
    pub agents: Result<Arc<Table<AgentPod>>, Unknown>,
    pub removed_apis: super::removed_apis::Requested,
    pub workloads: Result<Workloads, Unknown>,
    pub replicas: Result<Replicas, Unknown>,
    pub hooks: Result<Arc<Table<HookJob>>, Unknown>,
    pub hook_templates: Result<Arc<Table<NameOnly>>, Unknown>,
}

impl ClusterState {
    /// An update's Node, unless that is gone or is another machine by now.
    pub fn node_of(&self, update: &NodeUpdate) -> Option<&Cached<Node>> {
        self.nodes
            .get(&Key::unscoped(&update.spec.node_name))
            .filter(|node| node.id.uid == update.spec.node_uid)
    }

    /// The newest version that any control plane has, or may have.
    pub fn newest_control_plane(&self) -> &Version {
        let versions = Node::control_planes(&self.nodes).filter_map(|node| node.newest_version());
        versions.fold(&self.server, |newest, it| if newest.is_older_than(it) { it } else { newest })
    }

    /// The other program that is working on the node.
    pub fn other_tool_on(&self, node: &Cached<Node>, now: Timestamp) -> Option<OtherTool> {
        let is_locked =
            self.workloads.iter().any(|it| DaemonSet::is_rebooting(&it.daemon_sets, node.name(), now));
        node.other_tool.or(is_locked.then_some(OtherTool::Kured))
    }

    /// The names of a control plane's static pods that are not Ready.
    pub(crate) fn unready_components(&self, node: &str) -> Result<Vec<&str>, &Unknown> {
        let pods = self.workloads.as_ref()?.pods.group(node);
        Ok(pods
            .filter(|pod| pod.is_control_plane_component() && pod.state != PodState::Ready)
            .map(Cached::name)
            .collect())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Workloads {
    pub pods: Arc<Table<Pod>>,
    pub budgets: Arc<Table<Pdb>>,
    pub daemon_sets: Arc<Table<DaemonSet>>,
    pub dependencies: Dependencies,
    /// Why a plan has had to do without the `dependencies`.
    pub unread: Option<String>,
    pub agent_namespace: String,
    /// Found out once for a snapshot, and only if asked.
    pub autoscaler: OnceLock<bool>,
}

impl Workloads {
    pub fn has_autoscaler(&self) -> bool {
        let is_one =
            |pod: &Cached<Pod>| ["cluster-autoscaler", "karpenter"].iter().any(|it| pod.name().contains(it));
        *self.autoscaler.get_or_init(|| self.pods.iter().any(is_one))
    }

    pub fn budgets_of<'a>(&'a self, pod: &'a Cached<Pod>) -> impl Iterator<Item = &'a Cached<Pdb>> {
        let mut found = Vec::new();
        Pdb::groups_for(pod, |group| found.extend(self.budgets.group(group).filter(|it| it.covers(pod))));
        found.sort_by_key(|budget| budget.name());
        found.into_iter()
    }
}

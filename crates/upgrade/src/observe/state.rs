//! A cluster's snapshot, and what planners ask of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use refit_api::{NodePhase, NodeUpdate};
use refit_protocol::Version;
use refit_runtime::{Cached, Full, Key, NameOnly, Table, Unknown};

use super::{AgentPod, HookJob, Node, Pdb, Pod, PodState, Replicas};
use crate::CachedUpdate;
use crate::plan::drain::Drain;

/// The NodeUpdates that have taken a node, by its name.
pub(crate) type Busy<'a> = BTreeMap<&'a str, &'a CachedUpdate>;

/// A cluster at one moment.
#[derive(Clone, Debug)]
pub struct ClusterState {
    pub server: Version,
    pub nodes: Arc<Table<Node>>,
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

    /// The nodes that NodeUpdates have taken, whoever made them. `is_here` knows those that name this
    /// cluster. One that reaches it under another name counts once Refit has found its Node's UID.
    pub(crate) fn busy<'a>(
        &self,
        updates: &'a Table<Full<NodeUpdate>>,
        is_here: impl Fn(&CachedUpdate) -> bool,
    ) -> Busy<'a> {
        let found_here =
            |update: &CachedUpdate| update.phase() != NodePhase::Pending && self.node_of(update).is_some();
        let busy =
            updates.iter().filter(|update| update.is_disruptive() && (is_here(update) || found_here(update)));
        busy.map(|update| (&*update.spec.node_name, update)).collect()
    }

    /// The names of a control plane's static pods that are not Ready.
    pub(crate) fn unready_components(&self, node: &str) -> Result<Vec<&str>, &Unknown> {
        let pods = self.workloads.as_ref()?.pods.group(node);
        Ok(pods
            .filter(|pod| pod.is_control_plane_component() && pod.state != PodState::Ready)
            .map(Cached::name)
            .collect())
    }

    /// Whether a worker's drain was blocked, and what blocked it has gone.
    pub(crate) fn has_unblocked(&self, update: &NodeUpdate) -> bool {
        let (Ok(workloads), Some(status)) = (&self.workloads, &update.status) else { return false };
        let drain = Drain::of(&update.spec.node_name, workloads, &update.spec.procedure.drain, None);
        status.phase == NodePhase::Blocked
            && !update.is_control_plane()
            // Without any, its cordon was refused, and nothing would show that it no longer is.
            && !status.blockers.is_empty()
            && drain.is_clear_of(&status.blockers, status.drew_on_budget, self.replicas.as_ref().ok())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Workloads {
    pub pods: Arc<Table<Pod>>,
    pub budgets: Arc<Table<Pdb>>,
    pub daemon_sets: Arc<Table<NameOnly>>,
    pub agent_namespace: String,
}

impl Workloads {
    pub fn budgets_of<'a>(&'a self, pod: &'a Cached<Pod>) -> impl Iterator<Item = &'a Cached<Pdb>> {
        let mut found = Vec::new();
        Pdb::groups_for(pod, |group| found.extend(self.budgets.group(group).filter(|it| it.covers(pod))));
        found.sort_by_key(|budget| budget.name());
        found.into_iter()
    }
}

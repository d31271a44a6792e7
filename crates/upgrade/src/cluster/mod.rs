//! What Refit observes of a cluster whose nodes it upgrades.

mod agent_pod;
mod budget;
mod node;
mod pod;
mod server_version;
mod writes;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;

use futures::future::BoxFuture;
use jiff::Timestamp;
use k8s_openapi::api::{apps, core, policy};
use kube::Client;
use refit_api::{NodePhase, NodeUpdate, names};
use refit_cluster_api::Observer;
use refit_protocol::Version;
use refit_runtime::{Existence, Index, Key, Metrics, Scope, Seen, Table, Unknown, Whole};
use serde::Deserialize;
use tokio::sync::watch;

pub use agent_pod::{AgentPod, AgentState};
pub use budget::Budget;
pub use node::Node;
pub use pod::{Owner, Pod, PodState};
pub use server_version::ServerVersion;

use crate::SeenUpdate;
use crate::drain::{Drain, Evictions};

/// The indexes of one cluster.
pub struct Cluster {
    pub nodes: Index<Node>,
    pub agents: Index<AgentPod>,
    pub pods: Index<Pod>,
    pub budgets: Index<Budget>,
    pub daemon_sets: Index<Existence>,
    pub(crate) evictions: Evictions,
    agent_namespace: String,
    server_version: ServerVersion,
    wants_agents: watch::Sender<bool>,
    wants_workloads: watch::Sender<bool>,
}

/// A cluster at one moment.
#[derive(Clone, Debug)]
pub struct ClusterState {
    pub server: Version,
    pub nodes: Arc<Table<Node>>,
    /// These two are watched only while a node is being updated.
    pub agents: Result<Arc<Table<AgentPod>>, Unknown>,
    pub workloads: Result<Workloads, Unknown>,
}

impl ClusterState {
    /// An update's Node, unless that is gone or is another machine by now.
    pub fn node_of(&self, update: &NodeUpdate) -> Option<&Seen<Node>> {
        self.nodes
            .get(&Key::unscoped(&update.spec.node_name))
            .filter(|node| node.id.uid == update.spec.node_uid)
    }

    /// The nodes that NodeUpdates have taken, whoever made them. `is_here` knows those that name this
    /// cluster. One that reaches it under another name counts once Refit has found its Node's UID.
    pub(crate) fn busy<'a>(
        &self,
        updates: &'a Table<Whole<NodeUpdate>>,
        is_here: impl Fn(&SeenUpdate) -> bool,
    ) -> BTreeSet<&'a str> {
        let found_here =
            |update: &SeenUpdate| update.phase() != NodePhase::Pending && self.node_of(update).is_some();
        let busy =
            updates.iter().filter(|update| update.is_disruptive() && (is_here(update) || found_here(update)));
        busy.map(|update| &*update.spec.node_name).collect()
    }

    /// The names of a control plane's static pods that are not Ready.
    pub(crate) fn unready_components(&self, node: &str) -> Result<Vec<&str>, &Unknown> {
        let pods = self.workloads.as_ref()?.pods.group(node);
        Ok(pods
            .filter(|pod| pod.is_control_plane_component() && pod.state != PodState::Ready)
            .map(Seen::name)
            .collect())
    }

    /// Whether a worker's drain was blocked, and what blocked it has gone.
    pub(crate) fn has_unblocked(&self, update: &NodeUpdate) -> bool {
        let (Ok(workloads), Some(status)) = (&self.workloads, &update.status) else { return false };
        let drain = Drain::of(&update.spec.node_name, workloads, &update.spec.procedure.drain, None);
        status.phase == NodePhase::Blocked
            && !update.is_control_plane()
            && drain.is_clear_of(&status.blockers, status.drew_on_budget)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Workloads {
    pub pods: Arc<Table<Pod>>,
    pub budgets: Arc<Table<Budget>>,
    pub daemon_sets: Arc<Table<Existence>>,
    pub agent_namespace: String,
}

impl Workloads {
    pub fn budgets_of<'a>(&'a self, pod: &'a Seen<Pod>) -> impl Iterator<Item = &'a Seen<Budget>> {
        self.budgets.in_namespace(&pod.id.key.namespace).filter(|budget| budget.covers(pod))
    }
}

impl Cluster {
    pub fn new(client: &Client, agent_namespace: &str) -> Self {
        let cluster = Self {
            nodes: Index::of::<core::v1::Node>(client, Scope::default()),
            agents: Index::of::<core::v1::Pod>(
                client,
                Scope::namespace(agent_namespace).labelled(names::AGENT_FOR),
            ),
            pods: Index::of::<core::v1::Pod>(client, Scope::default()),
            budgets: Index::of::<policy::v1::PodDisruptionBudget>(client, Scope::default()),
            daemon_sets: Index::of::<apps::v1::DaemonSet>(client, Scope::default()),
            evictions: Evictions::default(),
            agent_namespace: agent_namespace.to_owned(),
            server_version: ServerVersion::default(),
            wants_agents: watch::Sender::new(false),
            wants_workloads: watch::Sender::new(false),
        };
        // A new API server breaks the watch, or comes with a change to its Node.
        let server_version = cluster.server_version.clone();
        cluster.nodes.on_change(move |change| {
            if change.object().is_none_or(|node| node.is_control_plane()) {
                server_version.doubt();
            }
        });
        cluster
    }

    pub fn state(&self) -> Result<ClusterState, Unknown> {
        Ok(ClusterState {
            nodes: self.nodes.snapshot()?,
            agents: self.agents.snapshot(),
            server: self.server_version.get()?,
            workloads: self.workloads(),
        })
    }

    fn workloads(&self) -> Result<Workloads, Unknown> {
        Ok(Workloads {
            pods: self.pods.snapshot()?,
            budgets: self.budgets.snapshot()?,
            daemon_sets: self.daemon_sets.snapshot()?,
            agent_namespace: self.agent_namespace.clone(),
        })
    }

    /// Reads what a plan needs once, without a watch. Agent pods are left out.
    pub async fn read(&self, server: Version) -> Result<ClusterState, kube::Error> {
        let (nodes, pods, budgets, daemon_sets) = tokio::try_join!(
            self.nodes.list(),
            self.pods.list(),
            self.budgets.list(),
            self.daemon_sets.list()
        )?;
        let workloads = Workloads {
            pods: pods.into(),
            budgets: budgets.into(),
            daemon_sets: daemon_sets.into(),
            agent_namespace: self.agent_namespace.clone(),
        };
        Ok(ClusterState {
            server,
            nodes: nodes.into(),
            agents: Err(Unknown::NotYet),
            workloads: Ok(workloads),
        })
    }

    /// Pods outnumber everything else, so they are watched only while an update needs them.
    pub(crate) fn want(&self, agents: bool, workloads: bool) {
        for (wanted, now) in [(&self.wants_agents, agents), (&self.wants_workloads, workloads)] {
            wanted.send_if_modified(|was| std::mem::replace(was, now) != now);
        }
    }

    pub(crate) fn on_server_change(&self, listener: impl Fn() + Send + Sync + 'static) {
        self.server_version.on_change(listener);
    }

    /// After a failed write: if the server is gone, passes learn so before its watches time out.
    pub(crate) fn doubt(&self) {
        self.server_version.doubt();
    }
}

impl Observer for Cluster {
    fn watch(self: Arc<Self>, metrics: Metrics) -> BoxFuture<'static, Infallible> {
        Box::pin(async move {
            let wanted = || self.wants_workloads.subscribe();
            tokio::select! {
                never = self.server_version.follow(self.nodes.client()) => never,
                never = self.nodes.clone().watch(metrics.clone()) => never,
                never = self.agents.clone().watch_while(self.wants_agents.subscribe(), metrics.clone()) => never,
                never = self.pods.clone().watch_while(wanted(), metrics.clone()) => never,
                never = self.budgets.clone().watch_while(wanted(), metrics.clone()) => never,
                never = self.daemon_sets.clone().watch_while(wanted(), metrics.clone()) => never,
            }
        })
    }
}

/// A condition of a Node or a pod.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    last_transition_time: Option<Timestamp>,
}

impl Condition {
    fn ready(conditions: &[Self]) -> Option<&Self> {
        conditions.iter().find(|condition| condition.r#type == "Ready")
    }

    fn is_true(&self) -> bool {
        self.status == "True"
    }
}

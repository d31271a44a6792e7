//! What Refit observes of a cluster whose nodes it upgrades.

mod agent_pod;
mod budget;
mod node;
mod pod;
mod server_version;

use std::convert::Infallible;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::{apps, core, policy};
use kube::Client;
use refit_api::{NodeUpdate, names};
use refit_protocol::Version;
use refit_runtime::{Index, Key, Metrics, Scope, Seen, Table, Unknown};
use serde::Deserialize;
use tokio::sync::watch;

pub use agent_pod::{AgentPod, AgentState};
pub use budget::Budget;
pub use node::Node;
pub use pod::{DaemonSet, Owner, Pod, PodState};
pub use server_version::ServerVersion;

use crate::drain::Evictions;

/// The indexes of one cluster.
pub struct Cluster {
    pub nodes: Index<Node>,
    pub agents: Index<AgentPod>,
    pub pods: Index<Pod>,
    pub budgets: Index<Budget>,
    pub daemon_sets: Index<DaemonSet>,
    pub(crate) evictions: Evictions,
    agent_namespace: String,
    server_version: ServerVersion,
    wants_workloads: watch::Sender<bool>,
}

/// A cluster at one moment.
#[derive(Clone, Debug)]
pub struct ClusterState {
    pub server: Version,
    pub nodes: Arc<Table<Node>>,
    pub agents: Arc<Table<AgentPod>>,
    /// Watched only while a node is being updated.
    pub workloads: Result<Workloads, Unknown>,
}

impl ClusterState {
    /// An update's Node, unless that is gone or is another machine by now.
    pub fn node_of(&self, update: &NodeUpdate) -> Option<&Seen<Node>> {
        self.nodes
            .get(&Key::unscoped(&update.spec.node_name))
            .filter(|node| node.id.uid == update.spec.node_uid)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Workloads {
    pub pods: Arc<Table<Pod>>,
    pub budgets: Arc<Table<Budget>>,
    pub daemon_sets: Arc<Table<DaemonSet>>,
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

    pub fn agent_namespace(&self) -> &str {
        &self.agent_namespace
    }

    pub fn state(&self) -> Result<ClusterState, Unknown> {
        Ok(ClusterState {
            nodes: self.nodes.snapshot()?,
            agents: self.agents.snapshot()?,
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
        Ok(ClusterState { server, nodes: nodes.into(), agents: Arc::default(), workloads: Ok(workloads) })
    }

    /// Pods outnumber everything else, so they are held only while a drain may need them.
    pub(crate) fn want_workloads(&self, wanted: bool) {
        self.wants_workloads.send_if_modified(|was| std::mem::replace(was, wanted) != wanted);
    }

    pub(crate) async fn watch(&self, metrics: &Metrics, on_server_change: impl Fn()) -> Infallible {
        let wanted = || self.wants_workloads.subscribe();
        tokio::select! {
            never = self.server_version.follow(self.nodes.client(), on_server_change) => never,
            never = self.nodes.clone().watch(metrics.clone()) => never,
            never = self.agents.clone().watch(metrics.clone()) => never,
            never = self.pods.clone().watch_while(wanted(), metrics.clone()) => never,
            never = self.budgets.clone().watch_while(wanted(), metrics.clone()) => never,
            never = self.daemon_sets.clone().watch_while(wanted(), metrics.clone()) => never,
        }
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

//! What Refit observes of a cluster whose nodes it upgrades.

mod agent_pod;
pub mod components;
mod condition;
mod daemon_set;
mod dependencies;
pub(crate) mod evictions;
mod hook_job;
pub(crate) mod kind;
pub(crate) mod kubeadm_config;
pub(crate) mod management;
pub(crate) mod marks;
pub mod namespace;
mod node;
mod pdb;
mod placement;
mod pod;
pub(crate) mod prometheus;
pub mod removed_apis;
mod replicas;
mod resources;
mod server_version;
mod state;
mod target;
pub mod unfit;
mod volume;
mod webhook;
mod writes;

#[cfg(test)]
mod fuzz;

use std::convert::Infallible;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use futures::future::BoxFuture;
use jiff::Timestamp;
use k8s_openapi::api::{apps, batch, core, policy};
use kube::Client;
use parking_lot::Mutex;
use refit_api::names;
use refit_cluster_api::Observer;
use refit_protocol::Version;
use refit_runtime::{AnyIndex, Index, Metrics, NameOnly, Scope, Table, Unknown, describe};
use tokio::sync::watch;

pub use agent_pod::{AgentPod, AgentState};
use components::{Component, JoinCache};
use condition::Condition;
pub use daemon_set::DaemonSet;
pub use dependencies::Dependencies;
use dependencies::DependencyIndexes;
pub(crate) use hook_job::missing_hook;
pub use hook_job::{HookJob, HookRun};
pub(crate) use kind::{Kind, Object, Write};
pub use node::{Node, OtherTool};
pub use pdb::Pdb;
pub use placement::{NeighbourRule, NodeRules, Placement, Taint};
pub use pod::{Controller, Owner, Pod, PodState};
pub use replicas::{Replicas, Replicated};
pub use resources::Resources;
pub use server_version::ServerVersion;
pub use state::{ClusterState, Workloads};
pub(crate) use target::TargetCluster;
pub use volume::Volume;
pub use webhook::Service;

use evictions::Evictions;
use kubeadm_config::KubeadmConfig;

/// The indexes of one cluster.
pub struct Cluster {
    /// Without what [`components::join`] adds, which [`Self::state`] has.
    pub nodes: Index<Node>,
    components: Index<Component>,
    joined: JoinCache,
    configuration: Index<KubeadmConfig>,
    pub agents: Index<AgentPod>,
    pub pods: Index<Pod>,
    pub budgets: Index<Pdb>,
    pub daemon_sets: Index<DaemonSet>,
    pub(crate) dependencies: DependencyIndexes,
    pub replica_sets: Index<Replicated>,
    pub stateful_sets: Index<Replicated>,
    pub hooks: Index<HookJob>,
    pub hook_templates: Index<NameOnly>,
    pub(crate) evictions: Evictions,
    agent_namespace: String,
    server_version: ServerVersion,
    removed_apis: watch::Sender<removed_apis::Requested>,
    wants_removed_apis: watch::Sender<bool>,
    wants_agents: watch::Sender<bool>,
    wants_workloads: watch::Sender<bool>,
    wants_hooks: watch::Sender<bool>,
    wants_configuration: watch::Sender<bool>,
    /// Whether NodeUpdates want the workloads, and whether a rollback does.
    workloads_for: Mutex<[bool; 2]>,
    /// Whether NodeUpdates want the agents' pods, and whether a rollout does.
    agents_for: Mutex<[bool; 2]>,
}

/// The watches that NodeUpdates need, besides those of the Nodes and the control plane's pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "each is a switch of its own")]
pub(crate) struct Wants {
    pub agents: bool,
    pub workloads: bool,
    pub hooks: bool,
    pub removed_apis: bool,
}

impl Cluster {
    pub fn new(client: &Client, agent_namespace: &str) -> Self {
        let cluster = Self {
            nodes: Index::of::<core::v1::Node>(client, Scope::default()),
            components: Index::of::<core::v1::Pod>(client, Component::scope()),
            joined: JoinCache::default(),
            configuration: Index::of::<core::v1::ConfigMap>(client, KubeadmConfig::scope()),
            agents: Index::of::<core::v1::Pod>(
                client,
                Scope::namespace(agent_namespace).labelled(names::AGENT_FOR),
            ),
            pods: Index::of::<core::v1::Pod>(client, Scope::default()),
            budgets: Index::of::<policy::v1::PodDisruptionBudget>(client, Scope::default()),
            daemon_sets: Index::of::<apps::v1::DaemonSet>(client, Scope::default()),
            dependencies: DependencyIndexes::new(client),
            replica_sets: Index::of::<apps::v1::ReplicaSet>(client, Scope::default()),
            stateful_sets: Index::of::<apps::v1::StatefulSet>(client, Scope::default()),
            hooks: Index::of::<batch::v1::Job>(
                client,
                Scope::namespace(agent_namespace).labelled(names::AGENT_FOR),
            ),
            hook_templates: Index::of::<batch::v1::CronJob>(client, Scope::namespace(agent_namespace)),
            evictions: Evictions::default(),
            agent_namespace: agent_namespace.to_owned(),
            server_version: ServerVersion::default(),
            removed_apis: watch::Sender::new(Err(Unknown::NotYet)),
            wants_removed_apis: watch::Sender::new(false),
            wants_agents: watch::Sender::new(false),
            wants_workloads: watch::Sender::new(false),
            wants_hooks: watch::Sender::new(false),
            wants_configuration: watch::Sender::new(false),
            workloads_for: Mutex::default(),
            agents_for: Mutex::default(),
        };
        // A new API server breaks the watch, or comes with a change to its Node.
        let server_version = cluster.server_version.clone();
        cluster.nodes.on_change(move |change| {
            if change.object().is_none_or(|node| node.is_control_plane()) {
                server_version.invalidate();
            }
        });
        let server_version = cluster.server_version.clone();
        cluster.components.on_change(move |_| server_version.invalidate());
        cluster
    }

    pub fn state(&self) -> Result<ClusterState, Unknown> {
        let nodes = self.joined.join(&self.nodes.snapshot()?, &self.components.snapshot()?);
        let (server, id) = self.server_version.get()?;
        Ok(ClusterState {
            agent_namespace: self.agent_namespace.as_str().into(),
            id,
            nodes,
            pins_etcd: self.configuration.snapshot().map(|found| KubeadmConfig::pins_etcd(&found)),
            removed_apis: self.removed_apis.borrow().clone(),
            agents: self.agents.snapshot(),
            server,
            workloads: self.workloads(),
            replicas: self.replicas(),
            hooks: self.hooks.snapshot(),
            hook_templates: self.hook_templates.snapshot(),
        })
    }

    /// When one of the caches that a step waits on could not be read.
    pub(crate) fn outages(&self) -> Vec<Range<Timestamp>> {
        let pods = if self.pods.snapshot().is_ok() { self.pods.outages() } else { Vec::new() };
        [self.nodes.outages(), self.agents.outages(), pods].concat()
    }

    /// `None` for a kind that is not in the cluster of the nodes.
    pub(crate) fn index_of(&self, kind: Kind) -> Option<&dyn AnyIndex> {
        match kind {
            Kind::Node => Some(&self.nodes),
            Kind::Pod => Some(&self.pods),
            Kind::AgentPod => Some(&self.agents),
            Kind::Job => Some(&self.hooks),
            _ => None,
        }
    }

    fn replicas(&self) -> Result<Replicas, Unknown> {
        Ok(Replicas {
            replica_sets: self.replica_sets.snapshot()?,
            stateful_sets: self.stateful_sets.snapshot()?,
        })
    }

    fn workloads(&self) -> Result<Workloads, Unknown> {
        Ok(Workloads {
            pods: self.pods.snapshot()?,
            budgets: self.budgets.snapshot()?,
            daemon_sets: self.daemon_sets.snapshot()?,
            dependencies: self.dependencies.snapshot()?,
            unread: None,
            autoscaler: OnceLock::new(),
            agent_namespace: self.agent_namespace.clone(),
        })
    }

    /// Only the Nodes, once. They lack what [`components::join`] adds if pods may not be listed.
    pub async fn read_nodes(&self) -> Result<Arc<Table<Node>>, kube::Error> {
        let (nodes, components) = tokio::join!(self.nodes.list(), self.components.list());
        Ok(components::join(&nodes?.into(), &components.unwrap_or_default()))
    }

    /// Reads what a plan needs once, without a watch.
    pub async fn read(&self, server: Version) -> Result<ClusterState, kube::Error> {
        let (nodes, components, pods, (budgets, replicas), daemon_sets, dependencies, configuration) = tokio::try_join!(
            self.nodes.list(),
            self.components.list(),
            self.pods.list(),
            Box::pin(self.read_budgets()),
            self.daemon_sets.list(),
            // A plan is still of use to someone who may not list these.
            async { Ok(Box::pin(self.dependencies.list()).await) },
            async { Ok(Box::pin(self.configuration.list()).await) }
        )?;
        let workloads = Workloads {
            pods: pods.into(),
            budgets: budgets.into(),
            daemon_sets: daemon_sets.into(),
            unread: dependencies.as_ref().err().map(describe),
            dependencies: dependencies.unwrap_or_default(),
            autoscaler: OnceLock::new(),
            agent_namespace: self.agent_namespace.clone(),
        };
        Ok(ClusterState {
            agent_namespace: self.agent_namespace.as_str().into(),
            id: Arc::default(),
            server,
            nodes: components::join(&nodes.into(), &components),
            pins_etcd: configuration
                .map(|found| KubeadmConfig::pins_etcd(&found))
                .map_err(|error| Unknown::Failed(describe(&error))),
            removed_apis: Err(Unknown::NotYet),
            agents: Err(Unknown::NotYet),
            workloads: Ok(workloads),
            replicas,
            hooks: Err(Unknown::NotYet),
            hook_templates: Err(Unknown::NotYet),
        })
    }

    /// With the controllers that say how many pods a budget should count. A plan can do without those, but then
    /// takes a budget that lacks room only for a moment for a blocker.
    async fn read_budgets(&self) -> Result<(Table<Pdb>, Result<Replicas, Unknown>), kube::Error> {
        let budgets = self.budgets.list().await?;
        if budgets.iter().next().is_none() {
            return Ok((budgets, Err(Unknown::NotYet)));
        }
        let replicas = match tokio::try_join!(self.replica_sets.list(), self.stateful_sets.list()) {
            Ok((sets, stateful)) => {
                Ok(Replicas { replica_sets: sets.into(), stateful_sets: stateful.into() })
            }
            Err(error) => Err(Unknown::Failed(describe(&error))),
        };
        Ok((budgets, replicas))
    }

    /// Pods outnumber everything else, so they are watched only while an update needs them.
    pub(crate) fn want(&self, Wants { agents, workloads, hooks, removed_apis }: Wants) {
        switch(&self.wants_removed_apis, removed_apis);
        want_for(&self.agents_for, &self.wants_agents, 0, agents);
        switch(&self.wants_hooks, hooks);
        want_for(&self.workloads_for, &self.wants_workloads, 0, workloads);
    }

    pub(crate) fn want_for_rollback(&self, wanted: bool) {
        want_for(&self.workloads_for, &self.wants_workloads, 1, wanted);
    }

    pub(crate) fn want_for_rollout(&self, wanted: bool) {
        want_for(&self.agents_for, &self.wants_agents, 1, wanted);
    }

    pub(crate) fn want_configuration(&self, wanted: bool) {
        switch(&self.wants_configuration, wanted);
    }

    /// For a change in the API server's version, in what it was asked for, or in the control plane's pods or
    /// configuration.
    pub(crate) fn on_server_change(&self, listener: impl Fn() + Send + Sync + 'static) {
        let listener = Arc::new(listener);
        let on_component = Arc::clone(&listener);
        self.components.on_change(move |_| on_component());
        let on_configuration = Arc::clone(&listener);
        self.configuration.on_change(move |_| on_configuration());
        self.server_version.on_change(move || listener());
    }

    /// After a failed write: if the server is gone, reconciles learn so before its watches time out.
    pub(crate) fn invalidate(&self) {
        self.server_version.invalidate();
    }
}

/// Keeps a watch on for as long as either of two reasons holds.
fn want_for(reasons: &Mutex<[bool; 2]>, wanted: &watch::Sender<bool>, reason: usize, holds: bool) {
    let mut reasons = reasons.lock();
    reasons[reason] = holds;
    switch(wanted, reasons.contains(&true));
}

/// Turns a watch on or off, and wakes it only for a change.
pub(crate) fn switch(wanted: &watch::Sender<bool>, now: bool) {
    wanted.send_if_modified(|was| std::mem::replace(was, now) != now);
}

impl Observer for Cluster {
    fn watch(self: Arc<Self>, metrics: Metrics) -> BoxFuture<'static, Infallible> {
        Box::pin(async move {
            let wanted = || self.wants_workloads.subscribe();
            let publish = |read: removed_apis::Requested| {
                if self.removed_apis.send_replace(read.clone()) != read {
                    self.server_version.tell();
                }
            };
            tokio::select! {
                never = removed_apis::follow(self.nodes.client(), &self.wants_removed_apis, publish) => never,
                never = self.components.clone().watch(metrics.clone()) => never,
                never = self.configuration.clone().watch_while(self.wants_configuration.subscribe(), metrics.clone()) => never,
                never = self.server_version.follow(self.nodes.client()) => never,
                never = self.nodes.clone().watch(metrics.clone()) => never,
                never = self.agents.clone().watch_while(self.wants_agents.subscribe(), metrics.clone()) => never,
                never = self.pods.clone().watch_while(wanted(), metrics.clone()) => never,
                never = self.budgets.clone().watch_while(wanted(), metrics.clone()) => never,
                never = self.replica_sets.clone().watch_while(wanted(), metrics.clone()) => never,
                never = self.stateful_sets.clone().watch_while(wanted(), metrics.clone()) => never,
                never = self.hooks.clone().watch_while(self.wants_hooks.subscribe(), metrics.clone()) => never,
                never = self.hook_templates.clone().watch_while(self.wants_hooks.subscribe(), metrics.clone()) => never,
                never = self.dependencies.watch_while(&self.wants_workloads, &metrics) => never,
                never = self.daemon_sets.clone().watch_while(wanted(), metrics.clone()) => never,
            }
        })
    }
}

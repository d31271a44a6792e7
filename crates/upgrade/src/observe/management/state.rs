use std::sync::Arc;

use refit_api::{Admission, NodeUpdate, UpgradePolicy, names};
use refit_cluster_api::{self as capi, Machine};
use refit_runtime::{Cached, Full, Key, Table, Unknown};

use super::EksAnywhereState;
use crate::CachedUpdate;
use crate::observe::{ClusterState, Node};
use crate::words::unreadable_update;
use refit_protocol::Version;

/// The management cluster at one moment.
pub struct State {
    pub clusters: Arc<Table<capi::Cluster>>,
    pub machines: Arc<Table<Machine>>,
    pub drain_rules: Result<Arc<Table<capi::MachineDrainRule>>, Unknown>,
    pub policies: Arc<Table<Full<UpgradePolicy>>>,
    pub updates: Arc<Table<Full<NodeUpdate>>>,
    pub admissions: Result<Arc<Table<Full<Admission>>>, Unknown>,
    pub hooks: bool,
    /// Never known where EKS Anywhere's trigger does not run.
    pub eks: Result<EksAnywhereState, Unknown>,
    pub workloads: Workloads,
}

/// Takes the snapshot of one workload cluster.
type Workloads = Box<dyn Fn(&Key) -> Result<ClusterState, Unknown> + Send>;

/// What a Cluster object allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClusterLifecycle {
    Active,
    /// Started nodes finish, and nothing else happens.
    Paused,
    /// Deleted, or being deleted, with all its nodes.
    Gone,
}

impl ClusterLifecycle {
    pub fn of(clusters: &Table<capi::Cluster>, key: &Key) -> Self {
        match clusters.get(key) {
            None if clusters.unreadable().contains_key(key) => Self::Paused,
            None => Self::Gone,
            Some(cluster) if cluster.meta.is_deleting() => Self::Gone,
            Some(cluster) if cluster.paused => Self::Paused,
            Some(_) => Self::Active,
        }
    }
}

impl State {
    pub fn lifecycle(&self, cluster: &Key) -> ClusterLifecycle {
        ClusterLifecycle::of(&self.clusters, cluster)
    }

    pub fn workload(&self, cluster: &Key) -> Result<ClusterState, Unknown> {
        match self.lifecycle(cluster) {
            ClusterLifecycle::Gone => {
                Err(Unknown::Failed(format!("the Cluster {} does not exist", cluster.name)))
            }
            _ => (self.workloads)(cluster),
        }
    }

    pub fn workload_of(&self, machine: &Cached<Machine>) -> Result<ClusterState, Unknown> {
        self.workload(&machine.id.key.beside(&machine.cluster))
    }

    /// By its own annotation or through its Cluster.
    pub fn is_paused(&self, machine: &Cached<Machine>) -> bool {
        machine.meta.is_paused()
            || self.lifecycle(&machine.id.key.beside(&machine.cluster)) == ClusterLifecycle::Paused
    }

    pub fn machines_of<'a>(&'a self, cluster: &'a Key) -> impl Iterator<Item = &'a Cached<Machine>> {
        self.machines.group(&cluster.name).filter(|machine| machine.id.key.namespace == cluster.namespace)
    }

    /// The NodeUpdate that has the lock on a Machine's node, whoever made it.
    pub fn update_of(&self, machine: &Cached<Machine>) -> Option<&CachedUpdate> {
        self.updates.get(&update_key(machine)?)
    }

    /// What to do, if that NodeUpdate exists and cannot be read.
    pub fn unreadable_update_of(&self, machine: &Cached<Machine>) -> Option<String> {
        let node = machine.node.as_ref()?;
        self.updates.unreadable().contains_key(&update_key(machine)?).then(|| unreadable_update(node))
    }
}

fn update_key(machine: &Cached<Machine>) -> Option<Key> {
    Some(machine.id.key.beside(names::node_update(Some(&machine.cluster), machine.node.as_ref()?)))
}

pub fn node_of<'a>(cluster: &'a ClusterState, machine: &Machine) -> Option<&'a Cached<Node>> {
    cluster.nodes.get(&Key::unscoped(machine.node.as_ref()?))
}

pub fn version_of(machine: &Machine) -> Option<Version> {
    machine.version.as_ref()?.parse().ok()
}

pub fn machine_of(update: &CachedUpdate) -> Option<Key> {
    Some(update.id.key.beside(update.spec.cluster_ref.as_ref()?.machine.as_ref()?))
}

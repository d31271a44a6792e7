//! Which events wake the controllers of the management cluster.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use refit_runtime::{Change, Index, Key, View, Waker};

use crate::observe::TargetCluster;
use crate::observe::management::{Management, machine_of};
use crate::observe::{AgentState, Cluster};
use crate::observe::{Kind, Object};
use crate::triggers::eks_anywhere;

#[derive(Clone)]
pub struct Wakers {
    management: Weak<Management>,
    machines: Waker<Object>,
    eks: Waker<Object>,
}

impl Wakers {
    pub fn new(management: &Arc<Management>, machines: Waker<Object>, eks: Waker<Object>) -> Self {
        let wakers = Self { management: Arc::downgrade(management), machines, eks };
        wakers.on(&management.clusters, |wakers, cluster| wakers.cluster_changed(&cluster.id.key));
        wakers.on(&management.admissions, |wakers, record| {
            let clusters =
                record.spec.slots.iter().filter_map(|slot| TargetCluster::of_slot(slot).cluster_key());
            clusters
                .collect::<BTreeSet<_>>()
                .into_iter()
                .for_each(|key| wakers.machines.wake(Kind::Cluster.at(key)));
        });
        wakers.on(&management.policies, |wakers, _| wakers.wake_all());
        wakers.on(&management.drain_rules, |wakers, _| wakers.wake_all());
        wakers.on(&management.machines, |wakers, machine| {
            wakers.machines.wake(Kind::Machine.at(machine.id.key.clone()));
            wakers.wake_rollouts(&machine.id.key.beside(&machine.cluster));
        });
        wakers.on(&management.updates, |wakers, update| match update.cluster() {
            Some(cluster) => {
                if let Some(machine) = machine_of(update) {
                    wakers.machines.wake(Kind::Machine.at(machine));
                }
                wakers.wake_rollouts(&update.id.key.beside(cluster));
            }
            // A cluster may manage itself, and then its own NodeUpdates draw on the same budget.
            None => wakers.wake_admissions(None),
        });
        if let Some(eks) = &management.eks {
            let on = wakers.clone();
            eks.on_change(move |object| match object {
                Some((kind, key)) => {
                    if let Some(kind) = kind {
                        on.eks.wake(kind.at(key.clone()));
                    }
                    on.wake_eks_anywhere(&key.namespace);
                    on.wake_admissions(Some(&key.namespace));
                }
                None => on.wake_all(),
            });
        }
        wakers
    }

    /// Listens to a workload cluster.
    pub fn attach(&self, key: &Key, cluster: &Cluster) {
        let (on, at) = (self.clone(), key.clone());
        cluster.nodes.on_change(move |change| match change.object() {
            Some(node) => on.node_changed(&at, node.name()),
            None => on.cluster_changed(&at),
        });
        let (on, at) = (self.clone(), key.clone());
        cluster.on_server_change(move || on.cluster_changed(&at));

        // A node goes on as soon as the pod that was in its way has gone.
        let (on, at) = (self.clone(), key.clone());
        cluster.pods.on_change(move |change| {
            let in_the_way = |node: &String| on.awaits_pods(&at, node);
            if change.object().is_none_or(|pod| {
                pod.is_control_plane_component() || pod.node.as_ref().is_some_and(in_the_way)
            }) {
                on.machines.wake(Kind::Cluster.at(at.clone()));
            }
        });
        let (machines, admission) = (self.machines.clone(), Kind::Cluster.at(key.clone()));
        let wake = move || machines.wake(admission.clone());
        let on_budget = wake.clone();
        let on_agent = wake.clone();
        cluster.agents.on_change(move |change| {
            if !matches!(change, Change::Object { new: Some(pod), .. } if matches!(pod.state, AgentState::Underway(_))) {
                on_agent();
            }
        });
        for index in [&cluster.replica_sets, &cluster.stateful_sets] {
            let on_list = wake.clone();
            index.on_change(move |change| change.object().is_none().then(&on_list).unwrap_or_default());
        }
        cluster.dependencies.on_list(wake.clone());
        cluster.budgets.on_change(move |_| on_budget());
        cluster.daemon_sets.on_change(move |_| wake());
    }

    pub fn cluster_changed(&self, cluster: &Key) {
        self.wake_machines(cluster, None);
        self.wake_rollouts(cluster);
    }

    fn on<T: View>(&self, index: &Index<T>, changed: fn(&Self, &refit_runtime::Cached<T>)) {
        let wakers = self.clone();
        index.on_change(move |change: &Change<'_, T>| match change.object() {
            Some(object) => changed(&wakers, object),
            None => wakers.wake_all(),
        });
    }

    fn node_changed(&self, cluster: &Key, node: &str) {
        self.wake_machines(cluster, Some(node));
        self.wake_rollouts(cluster);
    }

    fn wake_all(&self) {
        self.machines.wake_all();
        self.eks.wake_all();
    }

    fn wake_rollouts(&self, cluster: &Key) {
        self.machines.wake(Kind::Cluster.at(cluster.clone()));
        self.wake_eks_anywhere(&cluster.namespace);
    }

    fn wake_machines(&self, cluster: &Key, on_node: Option<&str>) {
        let Some(Ok(state)) = self.management.upgrade().map(|management| management.state()) else { return };
        let machines =
            state.machines_of(cluster).filter(|it| on_node.is_none() || it.node.as_deref() == on_node);
        machines.for_each(|machine| self.machines.wake(Kind::Machine.at(machine.id.key.clone())));
    }

    fn wake_admissions(&self, namespace: Option<&str>) {
        let Some(Ok(clusters)) = self.management.upgrade().map(|it| it.clusters.snapshot()) else { return };
        let keys =
            clusters.iter().map(|it| &it.id.key).filter(|key| namespace.is_none_or(|it| key.namespace == it));
        keys.for_each(|key| self.machines.wake(Kind::Cluster.at(key.clone())));
    }

    fn wake_eks_anywhere(&self, namespace: &str) {
        let eks = self.management.upgrade().and_then(|management| management.eks.as_ref()?.state().ok());
        let objects = eks.iter().flat_map(|eks| eks_anywhere::unfinished(eks, Some(namespace)));
        objects.for_each(|object| self.eks.wake(object));
    }

    fn awaits_pods(&self, cluster: &Key, node: &str) -> bool {
        let Some(Ok(updates)) = self.management.upgrade().map(|it| it.updates.snapshot()) else {
            return false;
        };
        updates
            .get(&TargetCluster::workload(cluster).update_key(node))
            .is_some_and(|update| update.awaits_pods())
    }
}

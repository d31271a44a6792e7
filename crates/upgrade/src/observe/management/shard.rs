//! Which objects are this instance's. A Cluster goes to one instance whole, and its budget with it.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use refit_cluster_api::{self as capi, Connections};
use refit_runtime::{Index, Key, Shard, Table, Unknown};

use super::eks_names::Role;
use super::{ClusterLifecycle, State, machine_of};
use crate::observe::Cluster;
use crate::observe::{Kind, Object};

/// A Cluster that is gone has no labels left, so any instance of its namespace may clear up after it.
pub fn holds_cluster(shard: &Shard, clusters: &Table<capi::Cluster>, key: &Key) -> bool {
    match clusters.get(key) {
        Some(cluster) => shard.holds(&key.namespace, &cluster.meta.labels),
        None if shard.reads_labels() && clusters.unreadable().contains_key(key) => false,
        None => shard.covers(&key.namespace),
    }
}

pub fn holds_object(shard: &Shard, object: &Object, state: &State) -> bool {
    let cluster = shard.reads_labels().then(|| cluster_of(object, state)).flatten();
    cluster.map_or(shard.covers(&object.key.namespace), |key| holds_cluster(shard, &state.clusters, &key))
}

/// `None` if the way to it is broken, which leaves nothing to start.
fn cluster_of(Object { kind, key }: &Object, state: &State) -> Option<Key> {
    let eks = state.eks.as_ref().ok();
    let of_machine = |key: &Key| {
        let named = state.machines.get(key).map(|machine| &*machine.cluster);
        let mut updates = state.updates.in_namespace(&key.namespace);
        let recorded = || updates.find(|it| machine_of(it).as_ref() == Some(key))?.cluster();
        Some(key.beside(named.or_else(recorded)?))
    };
    let of_group = |role, key: &Key| Some(eks?.group(role, key)?.cluster());
    let of_parent = |role| of_group(role, &key.beside(&eks?.parents(role).get(key)?.group.name));
    match kind {
        Kind::Cluster => Some(key.clone()),
        Kind::Machine => of_machine(key),
        Kind::MachineDeployment => of_group(Role::Workers, key),
        Kind::KubeadmControlPlane => of_group(Role::ControlPlane, key),
        Kind::MachineDeploymentUpgrade => of_parent(Role::Workers),
        Kind::ControlPlaneUpgrade => of_parent(Role::ControlPlane),
        Kind::NodeUpgrade => of_machine(&key.beside(&eks?.node_upgrades.get(key)?.spec.machine.name)),
        _ => None,
    }
}

/// Keeps connections to the shard's clusters, and to those of other instances that a hook has asked about.
pub struct Reach {
    shard: Shard,
    clusters: Index<capi::Cluster>,
    connections: Arc<Connections<Cluster>>,
    guests: Mutex<BTreeSet<Key>>,
}

impl Reach {
    pub fn new(
        shard: &Shard,
        clusters: &Index<capi::Cluster>,
        connections: &Arc<Connections<Cluster>>,
    ) -> Arc<Self> {
        let reach = Arc::new(Self {
            shard: shard.clone(),
            clusters: clusters.clone(),
            connections: Arc::clone(connections),
            guests: Mutex::default(),
        });
        let listener = Arc::clone(&reach);
        clusters.on_change(move |_| listener.reconsider(None));
        reach
    }

    /// Cluster API calls one extension for a whole namespace, so an instance answers for its neighbours too.
    pub fn include(&self, cluster: Key) {
        if self.shard.reads_labels() {
            self.reconsider(Some(cluster));
        }
    }

    fn reconsider(&self, newcomer: Option<Key>) {
        let all = match self.clusters.snapshot() {
            Ok(all) => all,
            Err(Unknown::Absent(_)) => Arc::default(),
            Err(_) => return,
        };
        let mut guests = self.guests.lock();
        guests.extend(newcomer);
        guests.retain(|key| all.get(key).is_some());
        let live = all
            .iter()
            .map(|it| &it.id.key)
            .filter(|key| ClusterLifecycle::of(&all, key) != ClusterLifecycle::Gone);
        let wanted = live.filter(|key| guests.contains(key) || holds_cluster(&self.shard, &all, key));
        self.connections.want(wanted.cloned().collect());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{FLEET, World};

    #[test]
    fn objects_go_with_their_cluster_and_one_that_cannot_be_read_is_nobodys() {
        let mut world = World::of_machines(1);
        let labels = json!({"labels": {Shard::WATCH_FILTER: "blue"}});
        world.patch("Cluster", "edge", &json!({"metadata": labels}));
        let shard = |value: &str| Shard { watch_filter: Some(value.into()), ..Shard::default() };
        let elsewhere = Shard { namespace: Some("elsewhere".into()), ..Shard::default() };
        let mut state = world.state();
        for (kind, name) in
            [(Kind::Cluster, "edge"), (Kind::MachineDeployment, "md"), (Kind::Machine, "m-w1")]
        {
            let holds = |shard| holds_object(&shard, &kind.at(Key::new(FLEET, name)), &state);
            assert_eq!([shard("blue"), shard("red"), elsewhere.clone()].map(holds), [true, false, false]);
        }

        let edge = Key::new(FLEET, "edge");
        Arc::make_mut(&mut state.clusters).insert_unreadable(edge.clone(), "odd".into());
        assert!(!holds_cluster(&shard("blue"), &state.clusters, &edge));
    }
}

//! Which pools and children a change concerns.

use refit_azure::ResourceId;
use refit_runtime::{Cached, Change, Index, Key, View, Waker};

use super::Indexes;
use crate::nodes::Node;
use crate::scale_sets::names::CHILD_KIND;
use crate::scale_sets::view::{Child, Pool};

#[derive(Clone)]
pub struct Triggers {
    pools: (Index<Pool>, Waker<Key>),
    children: (Index<Child>, Waker<Key>),
}

impl Triggers {
    pub fn install(indexes: &Indexes, pools: Waker<Key>, children: Waker<Key>) -> Self {
        let this =
            Self { pools: (indexes.pools.clone(), pools), children: (indexes.children.clone(), children) };
        this.on(&indexes.pools, |this, pool| {
            this.wake_with_children(&pool.id.key);
            // Another pool may be waiting for the name of its scale set.
            if pool.metadata.is_deleting() {
                wake_within(&this.pools, &pool.id.key.namespace);
            }
        });
        this.on(&indexes.children, Self::wake_with_pool);
        this.on(&indexes.machines, |this, machine| {
            let infrastructure = machine.infrastructure.as_ref().filter(|it| it.kind == CHILD_KIND);
            if let (Some(infrastructure), Ok(children)) = (infrastructure, this.children.0.snapshot())
                && let Some(child) = children.get(&machine.id.key.beside(&infrastructure.name))
            {
                this.wake_with_pool(child);
            }
        });
        this.wake_neighbours_on(&indexes.clusters);
        this.wake_neighbours_on(&indexes.machine_pools);
        this.wake_neighbours_on(&indexes.azure_clusters);
        this.wake_neighbours_on(&indexes.control_planes);
        this.wake_pools_on(&indexes.identities);
        this.wake_pools_on(&indexes.namespaces);
        this
    }

    /// For what any pool may read, and what seldom changes.
    pub fn wake_pools_on<T: View>(&self, index: &Index<T>) {
        let pools = self.pools.1.clone();
        index.on_change(move |_| pools.wake_all());
    }

    pub fn follow_nodes(&self, cluster: &Key, nodes: &Index<Node>) {
        let (this, namespace) = (self.clone(), cluster.namespace.clone());
        nodes.on_change(move |change| {
            let Some(node) = change.object() else { return this.wake_namespace(&namespace) };
            let resource = node.provider_id.as_deref().and_then(|id| ResourceId::from_provider_id(id).ok());
            if let (Some(_), Ok(children)) = (&resource, this.children.0.snapshot()) {
                let own = children.in_namespace(&namespace).filter(|child| child.resource == resource);
                own.for_each(|child| this.wake_with_pool(child));
            }
        });
    }

    pub fn wake_with_children(&self, pool: &Key) {
        self.pools.1.wake(pool.clone());
        if let Ok(children) = self.children.0.snapshot() {
            let own = children.group(&pool.name).filter(|child| child.id.key.namespace == pool.namespace);
            own.for_each(|child| self.children.1.wake(child.id.key.clone()));
        }
    }

    pub fn wake_namespace(&self, namespace: &str) {
        wake_within(&self.pools, namespace);
        wake_within(&self.children, namespace);
    }

    fn wake_with_pool(&self, child: &Cached<Child>) {
        self.children.1.wake(child.id.key.clone());
        if let Some(pool) = child.pool() {
            self.pools.1.wake(child.id.key.beside(pool));
        }
    }

    fn wake_neighbours_on<T: View>(&self, index: &Index<T>) {
        self.on(index, |this, object| this.wake_namespace(&object.id.key.namespace));
    }

    fn on<T: View>(&self, index: &Index<T>, wake: fn(&Self, &Cached<T>)) {
        let this = self.clone();
        index.on_change(move |change: &Change<'_, T>| {
            if let Some(object) = change.object() {
                wake(&this, object);
            } else {
                this.pools.1.wake_all();
                this.children.1.wake_all();
            }
        });
    }
}

fn wake_within<T: View>((index, waker): &(Index<T>, Waker<Key>), namespace: &str) {
    if let Ok(table) = index.snapshot() {
        table.in_namespace(namespace).for_each(|object| waker.wake(object.id.key.clone()));
    }
}

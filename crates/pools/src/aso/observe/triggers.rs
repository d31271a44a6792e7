//! Which subjects each change concerns.

use std::sync::{Arc, Weak};

use refit_runtime::{Cached, Change, Index, Key, View, Waker};
use tokio::sync::Notify;

use super::Observed;
use crate::aso::kinds::{AGENT_POOL, AsoKind, MANAGED_CLUSTER, Role, Subject};
use crate::aso::view::{AksNode, Managed, Resource, SecretView};

pub struct Triggers {
    /// Weak, because its indexes hold these triggers.
    observed: Weak<Observed>,
    waker: Waker<Subject>,
    pub needs_changed: Notify,
}

impl Triggers {
    /// Follows the permanent watches.
    pub fn install(observed: &Arc<Observed>, waker: Waker<Subject>) -> Arc<Self> {
        let this = Arc::new(Self { observed: Arc::downgrade(observed), waker, needs_changed: Notify::new() });
        for role in Role::ALL {
            this.follow(observed.managed(role), move |this, object| {
                let key = &object.id.key;
                this.waker.wake(Subject { role, key: key.clone() });
                let same_cluster = |other: &Cached<Managed>| other.cluster() == object.cluster();
                match role {
                    Role::Cluster => {}
                    Role::ControlPlane => this.wake(Role::Cluster, &key.namespace, same_cluster),
                    Role::Pool => this.wake(Role::ControlPlane, &key.namespace, same_cluster),
                }
            });
        }
        this.follow(&observed.clusters, |this, cluster| this.wake_namespace(&cluster.id.key.namespace));
        this.follow(&observed.machine_pools, |this, owner| {
            let Key { namespace, name } = &owner.id.key;
            this.wake(Role::Pool, namespace, |pool| {
                pool.meta.owner("MachinePool").is_some_and(|it| it.name == *name)
            });
            this.wake(Role::ControlPlane, namespace, |it| it.cluster() == Some(&owner.cluster));
        });
        this
    }

    pub fn follow_resources(self: &Arc<Self>, kind: &AsoKind, index: &Index<Resource>) {
        let read_by_pools = kind.is_aks(MANAGED_CLUSTER);
        let read_by_control_planes = kind.is_aks(AGENT_POOL);
        let kind = kind.clone();
        self.follow(index, move |this, live| {
            let namespace = &live.id.key.namespace;
            if read_by_pools {
                return this.wake_namespace(namespace);
            }
            for role in Role::ALL {
                this.wake(role, namespace, |object| {
                    live.group() == Some(&object.id.uid)
                        || object.manifests.iter().flatten().any(|manifest| manifest.is(&kind, live.name()))
                        || (read_by_control_planes && role == Role::ControlPlane && !object.status.ready)
                });
            }
        });
    }

    pub fn follow_secret(self: &Arc<Self>, key: &Key, index: &Index<SecretView>) {
        let (this, namespace) = (Arc::clone(self), key.namespace.clone());
        index.on_change(move |_| this.wake(Role::ControlPlane, &namespace, |_| true));
    }

    pub fn follow_nodes(self: &Arc<Self>, cluster: &Key, index: &Index<AksNode>) {
        let (this, namespace) = (Arc::clone(self), cluster.namespace.clone());
        index.on_change(move |change| match change {
            Change::Everything => this.wake(Role::Pool, &namespace, |_| true),
            Change::Object { old, new } => {
                old.iter().chain(new).for_each(|node| this.wake_pools_of(node, &namespace));
            }
        });
    }

    fn wake_pools_of(&self, node: &AksNode, namespace: &str) {
        let Some(observed) = self.observed.upgrade() else { return };
        let kinds = observed.resources.snapshot();
        self.wake(Role::Pool, namespace, |pool| {
            pool.aks_manifest(AGENT_POOL).is_some_and(|embedded| {
                let table = kinds.get(&embedded.kind).and_then(|known| known.as_ref().ok());
                let live = table.and_then(|table| table.get(&Key::new(namespace, &embedded.name)));
                AksNode::label(embedded.azure_name(live)) == node.agent_pool
            })
        });
    }

    fn follow<T: View>(
        self: &Arc<Self>,
        index: &Index<T>,
        react: impl Fn(&Self, &Cached<T>) + Send + Sync + 'static,
    ) {
        let this = Arc::clone(self);
        index.on_change(move |change| {
            this.needs_changed.notify_one();
            change.object().map_or_else(|| this.wake_all(), |object| react(&this, object));
        });
    }

    pub fn wake_all(&self) {
        self.waker.wake_all();
    }

    pub fn wake_namespace(&self, namespace: &str) {
        for role in Role::ALL {
            self.wake(role, namespace, |_| true);
        }
    }

    fn wake(&self, role: Role, namespace: &str, concerned: impl Fn(&Cached<Managed>) -> bool) {
        let Some(Ok(objects)) = self.observed.upgrade().map(|it| it.managed(role).snapshot()) else { return };
        for object in objects.in_namespace(namespace).filter(|object| concerned(object)) {
            self.waker.wake(Subject { role, key: object.id.key.clone() });
        }
    }
}

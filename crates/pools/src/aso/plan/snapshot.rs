//! All that the planner sees.

use std::collections::{BTreeMap, BTreeSet};

use refit_cluster_api::Cluster;
use refit_cluster_api::names::CLUSTER_NAME;
use refit_runtime::{Cached, Key, Shard, Table, Unknown, View, Wait};

use super::kubeconfig;
use crate::aso::kinds::{AGENT_POOL, AsoKind, MANAGED_CLUSTER, Role};
use crate::aso::view::{AksNode, Managed, Resource, SecretView};
use crate::machine_pool::MachinePool;
use crate::{Known, filter};

pub struct Snapshot {
    pub shard: Shard,
    /// In the order of [`Role::ALL`].
    pub managed: [Known<Managed>; 3],
    pub clusters: Known<Cluster>,
    pub machine_pools: Known<MachinePool>,
    pub resources: BTreeMap<AsoKind, Known<Resource>>,
    /// Each table holds one Secret at most.
    pub secrets: BTreeMap<Key, Known<SecretView>>,
    /// Of the subject's cluster.
    pub nodes: Known<AksNode>,
}

/// What has to be watched besides the permanent kinds.
#[derive(Debug, Default, PartialEq)]
pub struct Needs {
    pub kinds: BTreeSet<AsoKind>,
    pub secrets: BTreeSet<Key>,
    pub workload_clusters: BTreeSet<Key>,
}

impl Snapshot {
    pub fn managed(&self, role: Role) -> &Known<Managed> {
        &self.managed[role as usize]
    }

    pub fn resources(&self, kind: &AsoKind) -> &Known<Resource> {
        self.resources.get(kind).unwrap_or(&Err(Unknown::NotYet))
    }

    pub fn resource(&self, kind: &AsoKind, key: &Key) -> Result<Option<&Cached<Resource>>, Wait> {
        find(self.resources(kind), key)
    }

    pub fn secret(&self, key: &Key) -> Result<Option<&Cached<SecretView>>, Wait> {
        find(self.secrets.get(key).unwrap_or(&Err(Unknown::NotYet)), key)
    }

    pub fn machine_pool_of(&self, object: &Cached<Managed>) -> Result<Option<&Cached<MachinePool>>, Wait> {
        let Some(owner) = object.meta.owner("MachinePool") else { return Ok(None) };
        find(&self.machine_pools, &beside(object, &owner.name))
    }

    pub fn cluster_key_of(&self, object: &Cached<Managed>) -> Result<Option<Key>, Wait> {
        let machine_pool = self.machine_pool_of(object)?;
        let name = machine_pool.map(|pool| pool.meta.label(CLUSTER_NAME).unwrap_or(&pool.cluster));
        Ok(name.or(object.cluster()).map(|name| beside(object, name)))
    }

    /// While its Cluster cannot be told, an object is no instance's that selects by labels.
    pub fn is_ours(&self, object: &Cached<Managed>) -> bool {
        let cluster = || self.cluster_key_of(object)?.map_or(Ok(None), |key| find(&self.clusters, &key));
        filter::admits(&self.shard, &object.id.key.namespace, &object.meta)
            && (self.shard.selector.selects_all()
                || cluster().is_ok_and(|it| filter::selects(&self.shard, it)))
    }

    /// Found by its owner, whatever `spec.resources` says by now.
    pub fn owned_managed_cluster(&self, control_plane: &Cached<Managed>) -> Option<&Cached<Resource>> {
        let kinds = control_plane.kinds().filter(|kind| kind.is_aks(MANAGED_CLUSTER));
        let tables = kinds.filter_map(|kind| self.resources(kind).as_ref().ok());
        let mut owned = tables.flat_map(|table| table.group(&control_plane.id.uid));
        owned.find(|live| live.id.key.namespace == control_plane.id.key.namespace)
    }

    /// `None` while a permanent watch is down, which is no reason to end the others.
    pub fn needs(&self) -> Option<Needs> {
        let mut needs = Needs::default();
        if !self.shard.selector.selects_all() {
            self.clusters.as_ref().ok().and(self.machine_pools.as_ref().ok())?;
        }
        for role in Role::ALL {
            let objects = match self.managed(role) {
                Err(Unknown::Absent(_)) => continue,
                known => known.as_ref().ok()?,
            };
            for object in objects.iter().filter(|object| self.is_ours(object)) {
                needs.kinds.extend(object.kinds().cloned());
                let cluster = match self.cluster_key_of(object) {
                    Err(wait) if !wait.is_blocked() => return None,
                    cluster => cluster.ok().flatten(),
                };
                match role {
                    Role::Cluster => {}
                    Role::ControlPlane => needs.secrets.extend(self.secrets_of(object, cluster.as_ref())),
                    Role::Pool => {
                        needs
                            .kinds
                            .extend(object.aks_manifest(AGENT_POOL).map(|pool| pool.kind.managed_cluster()));
                        needs.workload_clusters.extend(cluster);
                    }
                }
            }
        }
        Some(needs)
    }

    fn secrets_of(&self, control_plane: &Cached<Managed>, cluster: Option<&Key>) -> Vec<Key> {
        let manifest = control_plane.aks_manifest(MANAGED_CLUSTER);
        let live = manifest.and_then(|it| self.resource(&it.kind, &beside(control_plane, &it.name)).ok()?);
        let both = live.into_iter().chain(self.owned_managed_cluster(control_plane));
        both.filter_map(|live| Some(kubeconfig::secrets_read(live, cluster?))).flatten().collect()
    }
}

pub fn table<T>(known: &Known<T>) -> Result<&Table<T>, Wait> {
    known.as_deref().map_err(|why| Wait { message: why.to_string(), ..why.into() })
}

/// An object that cannot be read is not a missing one.
pub fn find<'a, T: View>(known: &'a Known<T>, key: &Key) -> Result<Option<&'a Cached<T>>, Wait> {
    let table = table(known)?;
    match table.unreadable().get(key) {
        Some(reason) => Err(Wait::blocked(format!("cannot read {key}: {reason}"))),
        None => Ok(table.get(key)),
    }
}

/// Every reference stays in its object's namespace.
pub fn beside<T>(object: &Cached<T>, name: &str) -> Key {
    Key::new(&object.id.key.namespace, name)
}

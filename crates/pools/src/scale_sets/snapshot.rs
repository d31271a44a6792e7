//! All that the planners read, and the way through it from a pool to its cluster and its credential.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::core::SelectorExt;
use refit_azure::{Kind, ResourceId};
use refit_cluster_api::names::CLUSTER_NAME;
use refit_cluster_api::{Cluster, Machine, Meta};
use refit_runtime::{Cached, Key, Shard, Table, Unknown, View};

use super::azure::{Login, ScaleSetCache, Survey};
use super::halt::Halt;
use super::view::{
    AzureCluster, Child, ClusterIdentity, Infrastructure, ManagedControlPlane, NamedSecret, Namespace, Pool,
};
use crate::machine_pool::MachinePool;
use crate::nodes::Node;
use crate::{Known, filter};

const CLIENT_SECRET_KEY: &str = "clientSecret";

pub struct Snapshot {
    pub shard: Shard,
    pub pools: Known<Pool>,
    pub children: Known<Child>,
    pub clusters: Known<Cluster>,
    pub machine_pools: Known<MachinePool>,
    pub machines: Known<Machine>,
    pub azure_clusters: Known<AzureCluster>,
    pub control_planes: Known<ManagedControlPlane>,
    pub identities: Known<ClusterIdentity>,
    pub namespaces: Known<Namespace>,
    /// These three are of one pool only.
    pub secrets: BTreeMap<Key, Known<NamedSecret>>,
    pub nodes: Known<Node>,
    pub azure: ScaleSetCache,
}

/// Either can be gone before the pool is.
#[derive(Clone, Copy)]
pub struct Owners<'a> {
    pub cluster: Option<&'a Cached<Cluster>>,
    pub machine_pool: Option<&'a Cached<MachinePool>>,
    pub paused: bool,
}

/// Where a pool's scale set is.
pub struct Place<'a> {
    pub cluster: &'a Cached<Cluster>,
    pub infrastructure: &'a Infrastructure,
    pub set: ResourceId,
}

impl Snapshot {
    /// `None` if the object is another controller's to act on.
    pub fn owners(&self, key: &Key, meta: &Meta) -> Result<Option<Owners<'_>>, Halt> {
        let machine_pool = match meta.owner("MachinePool") {
            Some(owner) => find(&self.machine_pools, "MachinePool", &key.beside(&owner.name))?,
            None => None,
        };
        let cluster = match machine_pool.map(|it| it.cluster.as_str()).or(meta.label(CLUSTER_NAME)) {
            Some(name) => find(&self.clusters, "Cluster", &key.beside(name))?,
            None => None,
        };
        let paused = meta.is_paused() || cluster.is_some_and(|it| it.paused);
        let labelled = [cluster.map(|it| &it.meta), machine_pool.map(|it| &it.meta)];
        let is_ours = labelled.into_iter().flatten().all(|meta| self.shard.passes_filter(&meta.labels))
            && self.shard.covers(&key.namespace)
            && filter::selects(&self.shard, cluster);
        Ok(is_ours.then_some(Owners { cluster, machine_pool, paused }))
    }

    pub fn owners_of_pool(&self, pool: &Cached<Pool>) -> Result<Option<Owners<'_>>, Halt> {
        let (key, meta) = (&pool.id.key, &pool.metadata);
        if filter::admits(&self.shard, &key.namespace, meta) { self.owners(key, meta) } else { Ok(None) }
    }

    /// `None` if the Cluster or its infrastructure does not exist.
    pub fn place<'a>(&'a self, pool: &Cached<Pool>, owners: Owners<'a>) -> Result<Option<Place<'a>>, Halt> {
        let Some(cluster) = owners.cluster else { return Ok(None) };
        let Some(infrastructure) = &cluster.infrastructure else {
            return Err(Halt::waiting(
                "WaitingForClusterInfrastructure",
                "the Cluster has no infrastructureRef",
            ));
        };
        let infrastructure = match (infrastructure.kind.as_str(), &cluster.control_plane) {
            (kind @ "AzureCluster", _) => {
                find(&self.azure_clusters, kind, &cluster.id.key.beside(&infrastructure.name))?
                    .map(|it| &it.0)
            }
            ("AzureManagedCluster", Some(control)) => {
                find(&self.control_planes, &control.kind, &cluster.id.key.beside(&control.name))?
                    .map(|it| &it.0)
            }
            (other, _) => {
                return Err(Halt::invalid(format!(
                    "the Cluster's infrastructure is a {other}, but a scale set needs an AzureCluster, \
                     or an AzureManagedCluster with its control plane"
                )));
            }
        };
        let Some(infrastructure) = infrastructure else { return Ok(None) };
        if infrastructure.subscription.is_empty() {
            return Err(Halt::invalid(
                "set spec.subscriptionID on the AzureCluster or AzureManagedControlPlane",
            ));
        }
        let group = ResourceId::of_group(&infrastructure.subscription, &infrastructure.node_group)?;
        Ok(Some(Place { cluster, infrastructure, set: group.child(Kind::ScaleSet, &scale_set_name(pool))? }))
    }

    /// The cluster's identity, if its namespace may use it.
    pub fn identity(&self, place: &Place<'_>) -> Result<&Cached<ClusterIdentity>, Halt> {
        let refused = |message| Halt::blocked("IdentityRefused", message);
        let namespace = &place.cluster.id.key.namespace;
        let key = place.infrastructure.identity.seen_from(&place.cluster.id.key);
        let key =
            key.ok_or_else(|| refused("the cluster's infrastructure has no spec.identityRef".to_owned()))?;
        let identity = find(&self.identities, "AzureClusterIdentity", &key)?;
        let identity =
            identity.ok_or_else(|| refused(format!("the AzureClusterIdentity {key} does not exist")))?;
        let is_allowed = match &identity.spec.allowed_namespaces {
            Some(allowed) if allowed.allows_by_name(namespace) => true,
            Some(allowed) if let Some(selector) = allowed.selector() => {
                let own = find(&self.namespaces, "Namespace", &Key::unscoped(namespace))?;
                selector.matches(&own.ok_or(Halt::NotRead)?.metadata.labels)
            }
            _ => false,
        };
        is_allowed.then_some(identity).ok_or_else(|| {
            refused(format!(
                "the AzureClusterIdentity {key} does not allow the namespace {namespace}; \
                 add it to spec.allowedNamespaces"
            ))
        })
    }

    pub fn login(&self, identity: &Cached<ClusterIdentity>) -> Result<Login, Halt> {
        let refused = |message: String| Halt::blocked("IdentityRefused", message);
        let secret = Login::secret_of(identity).map(|key| {
            let text = self.secret(&key)?.and_then(|secret| secret.text(CLIENT_SECRET_KEY));
            text.ok_or_else(|| {
                refused(format!("the Secret {key} must exist and have the key {CLIENT_SECRET_KEY}"))
            })
        });
        Login::new(identity, secret.transpose()?)
            .map_err(|fault| refused(format!("the AzureClusterIdentity {} {fault}", identity.id.key)))
    }

    /// Only the pool's reconcile steers its poller, so the poller may still have an identity that was withdrawn.
    pub fn survey(&self, place: &Place<'_>, now: Timestamp) -> Result<&Survey, Halt> {
        let login = self.login(self.identity(place)?)?;
        match &self.azure.target {
            Some(target) if target.login == login && target.set == place.set => self.azure.fresh(now),
            _ => Err(Halt::NotRead),
        }
    }

    pub fn secret(&self, key: &Key) -> Result<Option<&Cached<NamedSecret>>, Halt> {
        let table = self.secrets.get(key).ok_or(Halt::NotRead)?;
        table.as_ref()?;
        find(table, "Secret", key)
    }

    pub fn children_of<'a>(&'a self, pool: &Key) -> Result<Vec<&'a Cached<Child>>, Halt> {
        let named = listed(&self.children)?.group(&pool.name);
        Ok(named.filter(|child| child.id.key.namespace == pool.namespace).collect())
    }

    pub fn machine_of(&self, child: &Cached<Child>) -> Result<Option<&Cached<Machine>>, Halt> {
        let machines = listed(&self.machines)?;
        Ok(child.metadata.owner("Machine").and_then(|owner| machines.get(&child.id.key.beside(&owner.name))))
    }

    /// A name can pass to another VM, so only the provider ID counts.
    pub fn node_of(&self, resource: &ResourceId) -> Result<Option<&Cached<Node>>, Halt> {
        Ok(Node::find(self.nodes.as_ref()?, &resource.provider_id()))
    }
}

/// An object that cannot be decoded is not missing.
pub fn find<'a, T: View>(table: &'a Known<T>, kind: &str, key: &Key) -> Result<Option<&'a Cached<T>>, Halt> {
    let table = listed(table)?;
    match table.unreadable().get(key) {
        Some(cause) => Err(Halt::invalid(format!("the {kind} {key} cannot be read: {cause}"))),
        None => Ok(table.get(key)),
    }
}

/// The watch itself reports trouble with the management cluster, which concerns every pool alike.
fn listed<T>(table: &Known<T>) -> Result<&Table<T>, Halt> {
    match table {
        Ok(table) => Ok(table),
        Err(absent @ Unknown::Absent(_)) => Err(absent.into()),
        Err(_) => Err(Halt::NotRead),
    }
}

/// Windows leaves nine characters for the prefix of a computer's name.
fn scale_set_name(pool: &Cached<Pool>) -> String {
    let name = pool.name();
    if pool.is_windows() && name.len() > 9 {
        format!("win-{}", &name[name.floor_char_boundary(name.len() - 5)..])
    } else {
        name.to_owned()
    }
}

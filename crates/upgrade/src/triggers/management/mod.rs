//! What the two triggers for Cluster API's machines share.
//!
//! A trigger only asks: it gives a Machine a held NodeUpdate. [`admission`] alone lets one start, so
//! a cluster has one budget whoever asks. [`machine`] keeps Refit's marks on the Machines.

pub mod effect;
pub mod order;

mod admission;
mod machine;
mod perform;
mod policy;
mod shard;
mod state;
mod triggers;
mod workers;

#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::marker::PhantomData;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use refit_api::{NodeUpdate, UpgradePolicy};
use refit_cluster_api::{self as capi, Connections, Machine, kinds};
use refit_runtime::{
    Controller, Error, Event, Full, Index, Key, Metrics, Plan, Reconcile, Scope, Shard, Unknown, Writer,
};

use effect::{Effect, Kind, Object};
use perform::Writable;
pub use policy::choose_policy;
use shard::Reach;
pub use shard::holds_cluster;
pub use state::{ClusterLifecycle, State};
pub use triggers::Wakers;

use crate::observe::{Cluster, ClusterState};
use crate::triggers::eks_anywhere::EksAnywhere;

/// A KubeadmControlPlane adds this gate at v1.31 and drops it at v1.36; `kubeadm upgrade` then applies it.
pub const LOCAL_MODE: &str = "ControlPlaneKubeletLocalMode";

/// The management cluster's indexes, and the way to each workload cluster.
pub struct Management {
    pub clusters: Index<capi::Cluster>,
    pub machines: Index<Machine>,
    pub policies: Index<Full<UpgradePolicy>>,
    pub updates: Index<Full<NodeUpdate>>,
    pub connections: Arc<Connections<Cluster>>,
    pub shard: Shard,
    pub reach: Arc<Reach>,
    /// Whether the hooks are served.
    pub hooks: bool,
    pub chain: Option<EksAnywhere>,
}

impl Management {
    pub fn new(
        client: &Client,
        updates: Index<Full<NodeUpdate>>,
        hooks: bool,
        chain: bool,
        shard: &Shard,
    ) -> Self {
        let (clusters, connections) =
            (kinds::CLUSTER.index(client, Scope::default()), Connections::new(client));
        Self {
            shard: shard.clone(),
            reach: Reach::new(shard, &clusters, &connections),
            clusters,
            machines: kinds::MACHINE.index(client, Scope::default()),
            policies: Index::of::<UpgradePolicy>(client, Scope::default()),
            updates,
            connections,
            hooks,
            chain: chain.then(|| EksAnywhere::new(client)),
        }
    }

    pub fn state(self: &Arc<Self>) -> Result<State, Unknown> {
        let this = Arc::clone(self);
        Ok(State {
            clusters: self.clusters.snapshot()?,
            machines: self.machines.snapshot()?,
            policies: self.policies.snapshot().map_err(|why| match why {
                Unknown::Absent(_) => Unknown::Failed(format!("{why}; see `refit crds`")),
                why => why,
            })?,
            updates: self.updates.snapshot()?,
            hooks: self.hooks,
            chain: self.chain.as_ref().map_or(Err(Unknown::NotYet), EksAnywhere::state),
            workloads: Box::new(move |cluster| this.workload(cluster)),
        })
    }

    pub fn workload(&self, cluster: &Key) -> Result<ClusterState, Unknown> {
        self.connections.get(cluster)?.state().map_err(|why| about(&cluster.name, why))
    }

    pub async fn watch(&self, metrics: &Metrics) -> Infallible {
        let chain = async {
            match &self.chain {
                Some(chain) => Box::pin(chain.watch(metrics)).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            never = self.clusters.clone().watch(metrics.clone()) => never,
            never = self.machines.clone().watch(metrics.clone()) => never,
            never = self.policies.clone().watch(metrics.clone()) => never,
            never = chain => never,
        }
    }

    /// `None` for a kind of the chain, when that does not run.
    pub fn index_of(&self, kind: Kind) -> Option<&dyn Writable> {
        Some(match kind {
            Kind::Cluster => &self.clusters,
            Kind::Machine => &self.machines,
            Kind::NodeUpdate => &self.updates,
            Kind::MachineSet => &self.chain.as_ref()?.sets,
            Kind::MachineDeployment => &self.chain.as_ref()?.deployments,
            Kind::MachineHealthCheck => &self.chain.as_ref()?.health_checks,
            Kind::KubeadmConfig => &self.chain.as_ref()?.configs,
            Kind::KubeadmControlPlane => &self.chain.as_ref()?.control_planes,
            Kind::MachineDeploymentUpgrade => &self.chain.as_ref()?.worker_upgrades,
            Kind::ControlPlaneUpgrade => &self.chain.as_ref()?.control_plane_upgrades,
            Kind::NodeUpgrade => &self.chain.as_ref()?.node_upgrades,
        })
    }
}

/// Says which workload cluster a failure is about.
pub fn about(cluster: &str, why: Unknown) -> Unknown {
    if why == Unknown::NotYet {
        why
    } else {
        Unknown::Failed(format!("cluster {cluster} is out of reach: {why}"))
    }
}

/// The pure half of a controller over the management cluster.
pub trait Planner: Send + Sync + 'static {
    const NAME: &'static str;

    fn objects(state: &State) -> Vec<Object>;

    fn plan(object: &Object, state: &State, reconcile: Reconcile<'_>) -> Plan<Effect>;
}

/// Admission for each Cluster, and the marks on each Machine.
pub struct Machines;

impl Planner for Machines {
    const NAME: &'static str = "machine";

    fn objects(state: &State) -> Vec<Object> {
        let clusters = state.clusters.iter().map(|cluster| Kind::Cluster.at(cluster.id.key.clone()));
        let machines = state.machines.iter().map(|machine| machine.id.key.clone());
        // A NodeUpdate may outlive its Machine.
        let machines = machines.chain(state.updates.iter().filter_map(order::machine_of));
        clusters.chain(machines.map(|key| Kind::Machine.at(key))).collect()
    }

    fn plan(object: &Object, state: &State, reconcile: Reconcile<'_>) -> Plan<Effect> {
        match object.kind {
            Kind::Cluster => admission::plan(&object.key, state, reconcile.now),
            _ => machine::plan(&object.key, state).into(),
        }
    }
}

/// Joins a [`Planner`] to the management cluster.
pub struct Managed<P>(Arc<Management>, PhantomData<P>);

impl<P> Managed<P> {
    pub fn new(management: &Arc<Management>) -> Self {
        Self(Arc::clone(management), PhantomData)
    }
}

impl<P: Planner> Controller for Managed<P> {
    const NAME: &'static str = P::NAME;
    type Key = Object;
    type Effect = Effect;

    fn keys(&self) -> Vec<Object> {
        self.0.state().map(|state| P::objects(&state)).unwrap_or_default()
    }

    fn plan(&self, object: &Object, reconcile: Reconcile<'_>) -> Plan<Effect> {
        let state = self.0.state().ok().filter(|state| shard::holds_object(&self.0.shard, object, state));
        state.map(|state| P::plan(object, &state, reconcile)).unwrap_or_default()
    }

    async fn perform(&self, effect: &Effect, writer: &Writer) -> Result<(), Error> {
        effect.perform(&self.0, writer).await
    }

    fn event(&self, effect: &Effect) -> Option<Event> {
        let (regarding, news) = effect.news()?;
        let regarding = self.0.index_of(regarding.kind)?.refer_to(&regarding.key)?;
        let event = if news.warning { Event::warning } else { Event::normal };
        Some(event(regarding, news.reason, news.note.clone()))
    }

    fn subject(&self, object: &Object) -> Option<ObjectReference> {
        self.0.index_of(object.kind)?.refer_to(&object.key)
    }
}

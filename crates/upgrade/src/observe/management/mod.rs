//! What Refit observes of a management cluster: Cluster API's objects, and EKS Anywhere's.

pub mod eks_names;
pub mod eks_views;

mod clusters;
mod eks_anywhere;
mod group;
mod shard;
mod state;

use std::convert::Infallible;
use std::sync::Arc;

use kube::Client;
use kube::api::{Patch, PatchParams};
use refit_api::{Admission, NodeUpdate, UpgradePolicy};
use refit_cluster_api::{self as capi, Connections, Machine, kinds};
use refit_runtime::{AnyIndex, Error, Full, Index, Key, Metrics, NameOnly, Scope, Shard, Unknown, Writer};
use serde_json::Value;

pub use clusters::TargetClusters;
pub use eks_anywhere::{EksAnywhere, EksAnywhereState};
pub use group::Group;
use shard::Reach;
pub use shard::{holds_cluster, holds_object};
pub use state::{ClusterLifecycle, State, machine_of, node_of, version_of};

use crate::observe::{Cluster, ClusterState, Kind};

/// A KubeadmControlPlane adds this gate at v1.31 and drops it at v1.36; `kubeadm upgrade` then applies it.
pub const LOCAL_MODE: &str = "ControlPlaneKubeletLocalMode";

/// The management cluster's indexes, and the way to each workload cluster.
pub struct Management {
    pub clusters: Index<capi::Cluster>,
    pub machines: Index<Machine>,
    pub drain_rules: Index<capi::MachineDrainRule>,
    pub policies: Index<Full<UpgradePolicy>>,
    pub updates: Index<Full<NodeUpdate>>,
    pub admissions: Index<Full<Admission>>,
    pub connections: Arc<Connections<Cluster>>,
    pub shard: Shard,
    pub reach: Arc<Reach>,
    /// Whether the hooks are served.
    pub hooks: bool,
    pub eks: Option<EksAnywhere>,
}

impl Management {
    pub fn new(
        client: &Client,
        updates: Index<Full<NodeUpdate>>,
        admissions: Index<Full<Admission>>,
        hooks: bool,
        eks: bool,
        shard: &Shard,
    ) -> Self {
        let (clusters, connections) =
            (kinds::CLUSTER.index(client, Scope::default()), Connections::new(client));
        Self {
            shard: shard.clone(),
            reach: Reach::new(shard, &clusters, &connections),
            clusters,
            machines: kinds::MACHINE.index(client, Scope::default()),
            drain_rules: kinds::MACHINE_DRAIN_RULE.index(client, Scope::default()),
            policies: Index::of::<UpgradePolicy>(client, Scope::default()),
            updates,
            admissions,
            connections,
            hooks,
            eks: eks.then(|| EksAnywhere::new(client)),
        }
    }

    pub fn state(self: &Arc<Self>) -> Result<State, Unknown> {
        let this = Arc::clone(self);
        Ok(State {
            clusters: self.clusters.snapshot()?,
            machines: self.machines.snapshot()?,
            drain_rules: match self.drain_rules.snapshot() {
                // Cluster API has had the kind since v1.9.
                Err(Unknown::Absent(_)) => Ok(Arc::default()),
                rules => rules,
            },
            policies: self.policies.snapshot().map_err(|why| match why {
                Unknown::Absent(_) => Unknown::Failed(format!("{why}; see `refit crds`")),
                why => why,
            })?,
            updates: self.updates.snapshot()?,
            admissions: self.admissions.snapshot(),
            hooks: self.hooks,
            eks: self.eks.as_ref().map_or(Err(Unknown::NotYet), EksAnywhere::state),
            workloads: Box::new(move |cluster| this.workload(cluster)),
        })
    }

    pub fn workload(&self, cluster: &Key) -> Result<ClusterState, Unknown> {
        self.connections.get(cluster)?.state().map_err(|why| about(&cluster.name, why))
    }

    pub async fn watch(&self, metrics: &Metrics) -> Infallible {
        let eks = async {
            match &self.eks {
                Some(eks) => Box::pin(eks.watch(metrics)).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            never = self.clusters.clone().watch(metrics.clone()) => never,
            never = self.machines.clone().watch(metrics.clone()) => never,
            never = self.drain_rules.clone().watch(metrics.clone()) => never,
            never = self.policies.clone().watch(metrics.clone()) => never,
            never = eks => never,
        }
    }

    /// `None` for a kind of EKS Anywhere's trigger, when that does not run.
    pub fn index_of(&self, kind: Kind) -> Option<&dyn AnyIndex> {
        Some(match kind {
            Kind::Cluster => &self.clusters,
            Kind::Machine => &self.machines,
            Kind::NodeUpdate => &self.updates,

            Kind::MachineSet => &self.eks.as_ref()?.sets,
            Kind::MachineDeployment => &self.eks.as_ref()?.deployments,
            Kind::MachineHealthCheck => &self.eks.as_ref()?.health_checks,
            Kind::KubeadmConfig => &self.eks.as_ref()?.configs,
            Kind::KubeadmControlPlane => &self.eks.as_ref()?.control_planes,
            Kind::MachineDeploymentUpgrade => &self.eks.as_ref()?.worker_upgrades,
            Kind::ControlPlaneUpgrade => &self.eks.as_ref()?.control_plane_upgrades,
            Kind::NodeUpgrade => &self.eks.as_ref()?.node_upgrades,
            _ => return None,
        })
    }

    /// The provider's kind is not watched, so this has no precondition.
    async fn patch_infrastructure(&self, machine: &Key, patch: &Value, writer: &Writer) -> Result<(), Error> {
        let machines = self.machines.snapshot().map_err(|why| Error::Failed(why.to_string()))?;
        let reference = machines.get(machine).and_then(|it| it.infrastructure.clone());
        drop(machines);
        let reference = reference.ok_or_else(|| Error::Outdated("the Machine has changed".into()))?;
        let client = self.clusters.client();
        let group = kube::discovery::group(client, reference.group()).await?;
        let found =
            group.resources_by_stability().into_iter().find(|(resource, _)| resource.kind == reference.kind);
        let (resource, _) =
            found.ok_or_else(|| Error::Failed(format!("{} is not served", reference.kind)))?;
        let index = Index::<NameOnly>::new(client, resource, Scope::default());
        let request = index.requests(&machine.namespace).patch(
            &reference.name,
            &PatchParams::default(),
            &Patch::Merge(patch),
        );
        writer.send(&index, "patch", request).await?.map(drop).map_err(Error::from)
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

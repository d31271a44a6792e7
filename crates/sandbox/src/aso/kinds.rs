//! The kinds of CAPZ and of Azure Service Operator that describe an AKS cluster.

use super::{AGENT_POOL, ASO_CLUSTER, CONTROL_PLANE, MANAGED_CLUSTER, POOL, RESOURCE_GROUP};
use crate::ForeignKind;

pub const RESOURCE_GROUP_KIND: ForeignKind = ForeignKind {
    release: "aso-v2.16",
    group: "resources.azure.com",
    version: "v1api20200601",
    kind: RESOURCE_GROUP,
    plural: "resourcegroups",
    namespaced: true,
};
pub const MANAGED_CLUSTER_KIND: ForeignKind = ForeignKind {
    group: "containerservice.azure.com",
    version: "v1api20240901",
    kind: MANAGED_CLUSTER,
    plural: "managedclusters",
    ..RESOURCE_GROUP_KIND
};
pub const AGENT_POOL_KIND: ForeignKind =
    ForeignKind { kind: AGENT_POOL, plural: "managedclustersagentpools", ..MANAGED_CLUSTER_KIND };

/// A release of Cluster API's provider for Azure.
#[derive(Clone, Copy)]
pub enum Capz {
    V1_17,
    V1_26,
}

impl Capz {
    pub const fn cluster(self) -> ForeignKind {
        self.kind(ASO_CLUSTER, "azureasomanagedclusters")
    }

    pub const fn control_plane(self) -> ForeignKind {
        self.kind(CONTROL_PLANE, "azureasomanagedcontrolplanes")
    }

    pub const fn pool(self) -> ForeignKind {
        self.kind(POOL, "azureasomanagedmachinepools")
    }

    const fn kind(self, kind: &'static str, plural: &'static str) -> ForeignKind {
        let (release, version) = match self {
            Self::V1_17 => ("capz-v1.17", "v1alpha1"),
            Self::V1_26 => ("capz-v1.26", "v1beta1"),
        };
        ForeignKind {
            release,
            group: "infrastructure.cluster.x-k8s.io",
            version,
            kind,
            plural,
            namespaced: true,
        }
    }
}

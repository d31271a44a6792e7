use std::fmt;

use serde::{Deserialize, Serialize};

/// The types of resource that Refit reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    VirtualMachine,
    VmExtension,
    ScaleSet,
    ScaleSetInstance,
    Disk,
    DiskEncryptionSet,
    Sku,
    CommunityImageVersion,
    NetworkInterface,
    VirtualNetwork,
    Subnet,
    ManagedCluster,
    AgentPool,
    Machine,
    NodeImageVersion,
    RoleAssignment,
    UserAssignedIdentity,
}

const COMPUTE: &str = "2025-04-01";
const DISKS: &str = "2023-10-02";
const NETWORK: &str = "2025-05-01";
/// Only preview versions write machines and list node images. This is Karpenter's: a machine is put back whole,
/// so an older version would leave out fields that Karpenter set.
const AKS: &str = "2026-04-02-preview";

/// Each kind's type and API version, in the order of [`Kind`].
const KINDS: [(Kind, &str, &str); 17] = [
    (Kind::VirtualMachine, "Microsoft.Compute/virtualMachines", COMPUTE),
    (Kind::VmExtension, "Microsoft.Compute/virtualMachines/extensions", COMPUTE),
    (Kind::ScaleSet, "Microsoft.Compute/virtualMachineScaleSets", COMPUTE),
    (Kind::ScaleSetInstance, "Microsoft.Compute/virtualMachineScaleSets/virtualMachines", COMPUTE),
    (Kind::Disk, "Microsoft.Compute/disks", DISKS),
    (Kind::DiskEncryptionSet, "Microsoft.Compute/diskEncryptionSets", DISKS),
    (Kind::Sku, "Microsoft.Compute/skus", "2021-07-01"),
    (
        Kind::CommunityImageVersion,
        "Microsoft.Compute/locations/communityGalleries/images/versions",
        "2024-03-03",
    ),
    (Kind::NetworkInterface, "Microsoft.Network/networkInterfaces", NETWORK),
    (Kind::VirtualNetwork, "Microsoft.Network/virtualNetworks", NETWORK),
    (Kind::Subnet, "Microsoft.Network/virtualNetworks/subnets", NETWORK),
    (Kind::ManagedCluster, "Microsoft.ContainerService/managedClusters", AKS),
    (Kind::AgentPool, "Microsoft.ContainerService/managedClusters/agentPools", AKS),
    (Kind::Machine, "Microsoft.ContainerService/managedClusters/agentPools/machines", AKS),
    (Kind::NodeImageVersion, "Microsoft.ContainerService/locations/nodeImageVersions", AKS),
    (Kind::RoleAssignment, "Microsoft.Authorization/roleAssignments", "2022-04-01"),
    (Kind::UserAssignedIdentity, "Microsoft.ManagedIdentity/userAssignedIdentities", "2023-01-31"),
];

impl Kind {
    pub fn type_name(self) -> &'static str {
        KINDS[self as usize].1
    }

    pub fn api_version(self) -> &'static str {
        KINDS[self as usize].2
    }

    pub(crate) fn is_aks(self) -> bool {
        self.type_name().starts_with("Microsoft.ContainerService/")
    }

    pub(crate) fn named(type_name: &str) -> Option<Self> {
        KINDS.iter().find(|(_, name, _)| name.eq_ignore_ascii_case(type_name)).map(|row| row.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Method {
    Get,
    Put,
    Patch,
    Delete,
}

impl From<Method> for reqwest::Method {
    fn from(method: Method) -> Self {
        match method {
            Method::Get => Self::GET,
            Method::Put => Self::PUT,
            Method::Patch => Self::PATCH,
            Method::Delete => Self::DELETE,
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(reqwest::Method::from(*self).as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_follows_the_enum() {
        for (kind, name, _) in KINDS {
            assert_eq!((kind.type_name(), Kind::named(&name.to_lowercase())), (name, Some(kind)));
        }
    }
}

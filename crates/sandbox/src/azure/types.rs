//! The types of resource that the simulator knows, and how paths name them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Type {
    Group,
    Vm,
    Extension,
    ScaleSet,
    Instance,
    Disk,
    EncryptionSet,
    Sku,
    CommunityImage,
    Nic,
    Network,
    Subnet,
    Cluster,
    Pool,
    Machine,
    NodeImage,
    RoleAssignment,
    Identity,
    LoadBalancer,
    SecurityGroup,
    Usage,
}

/// Each type's name, and the methods that one resource of it answers.
const TYPES: [(Type, &str, &str); 21] = [
    (Type::Group, "Microsoft.Resources/resourceGroups", "GET PUT DELETE"),
    (Type::Vm, "Microsoft.Compute/virtualMachines", "GET PUT PATCH DELETE"),
    (Type::Extension, "Microsoft.Compute/virtualMachines/extensions", "GET PUT PATCH DELETE"),
    (Type::ScaleSet, "Microsoft.Compute/virtualMachineScaleSets", "GET PUT PATCH DELETE"),
    (Type::Instance, "Microsoft.Compute/virtualMachineScaleSets/virtualMachines", "GET PUT DELETE"),
    (Type::Disk, "Microsoft.Compute/disks", "GET PATCH"),
    (Type::EncryptionSet, "Microsoft.Compute/diskEncryptionSets", "GET"),
    (Type::Sku, "Microsoft.Compute/skus", ""),
    (Type::CommunityImage, "Microsoft.Compute/locations/communityGalleries/images/versions", "GET"),
    (Type::Nic, "Microsoft.Network/networkInterfaces", "GET PUT PATCH DELETE"),
    (Type::Network, "Microsoft.Network/virtualNetworks", "GET PUT DELETE"),
    (Type::Subnet, "Microsoft.Network/virtualNetworks/subnets", "GET PUT DELETE"),
    (Type::Cluster, "Microsoft.ContainerService/managedClusters", "GET"),
    (Type::Pool, "Microsoft.ContainerService/managedClusters/agentPools", "GET"),
    (Type::Machine, "Microsoft.ContainerService/managedClusters/agentPools/machines", "GET PUT"),
    (Type::NodeImage, "Microsoft.ContainerService/locations/nodeImageVersions", ""),
    (Type::RoleAssignment, "Microsoft.Authorization/roleAssignments", "GET PUT"),
    (Type::Identity, "Microsoft.ManagedIdentity/userAssignedIdentities", "GET"),
    (Type::LoadBalancer, "Microsoft.Network/loadBalancers", "GET"),
    (Type::SecurityGroup, "Microsoft.Network/networkSecurityGroups", "GET"),
    (Type::Usage, "Microsoft.Compute/locations/usages", ""),
];

impl Type {
    /// Of a resource's path, or of a collection's.
    pub fn at(path: &str) -> Option<Self> {
        let segments: Vec<_> = path.strip_prefix('/')?.split('/').collect();
        if segments.contains(&"") || !segments[0].eq_ignore_ascii_case("subscriptions") {
            return None;
        }
        let mut name = "Microsoft.Resources".to_owned();
        for pair in segments.chunks(2).skip(1) {
            name = match pair {
                [key, provider] if key.eq_ignore_ascii_case("providers") => (*provider).to_owned(),
                _ => format!("{name}/{}", pair[0]),
            };
        }
        TYPES.iter().find(|row| row.1.eq_ignore_ascii_case(&name)).map(|row| row.0)
    }

    pub fn name(self) -> &'static str {
        TYPES[self as usize].1
    }

    pub fn provider(self) -> &'static str {
        self.name().split('/').next().unwrap_or_default()
    }

    pub fn answers(self, method: &str) -> bool {
        TYPES[self as usize].2.split(' ').any(|allowed| allowed == method)
    }

    /// Published by Azure, so without an ID, a state or an owner.
    pub fn is_catalogue(self) -> bool {
        matches!(self, Self::Sku | Self::CommunityImage | Self::NodeImage)
    }

    /// Whether its API promises to check `If-Match`. The rest ignore it here, so nothing comes to rely on it.
    pub fn checks_etags(self) -> bool {
        matches!(self, Self::Vm | Self::ScaleSet | Self::Instance | Self::Machine)
    }
}

/// The resources that hold the one at `path`, outermost first, with their types.
pub(super) fn ancestors(path: &str) -> impl Iterator<Item = (&str, Type)> {
    let prefixes = path.match_indices('/').step_by(2).map(|(end, _)| &path[..end]);
    prefixes.filter_map(|prefix| Some((prefix, Type::at(prefix)?)))
}

pub(super) fn parent(path: &str) -> &str {
    ancestors(path).last().map_or("", |(parent, _)| parent)
}

pub(super) fn group(path: &str) -> &str {
    ancestors(path).next().map_or(path, |(group, _)| group)
}

pub(super) fn last_segment(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

pub(super) fn subscription(path: &str) -> &str {
    path.split('/').nth(2).unwrap_or_default()
}

//! Where in Azure a cluster's nodes go, as an AzureCluster or an AzureManagedControlPlane tells it.

use refit_azure::Tags;
use refit_runtime::View;
use serde::Deserialize;
use serde_json::Value;

use super::identity::Pointer;
use crate::scale_sets::names::PUBLIC_CLOUD;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Infrastructure {
    pub environment: String,
    pub subscription: String,
    pub location: String,
    pub group: String,
    /// Holds the scale sets and the outbound load balancer.
    pub node_group: String,
    pub identity: Pointer,
    pub tags: Tags,
    pub network: String,
    pub network_group: String,
    pub has_ipv6: bool,
    pub node_subnets: Vec<String>,
    pub outbound_balancer: String,
    pub outbound_pool: String,
    /// The rest only goes into `azure.json`.
    pub subnet: Subnet,
    pub extended_location: Value,
    pub overrides: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Subnet {
    pub name: String,
    role: String,
    pub security_group: Named,
    pub route_table: Named,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Named {
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct AzureCluster(pub Infrastructure);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct ManagedControlPlane(pub Infrastructure);

impl View for AzureCluster {}
impl View for ManagedControlPlane {}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Named,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    azure_environment: String,
    #[serde(rename = "subscriptionID")]
    subscription: String,
    location: String,
    #[serde(alias = "resourceGroupName")]
    resource_group: String,
    node_resource_group_name: String,
    identity_ref: Pointer,
    additional_tags: Tags,
    #[serde(rename = "networkSpec")]
    network: Network,
    virtual_network: VirtualNetwork,
    extended_location: Value,
    cloud_provider_config_overrides: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Network {
    vnet: VirtualNetwork,
    subnets: Vec<Subnet>,
    #[serde(rename = "nodeOutboundLB")]
    outbound: Balancer,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VirtualNetwork {
    name: String,
    resource_group: String,
    cidr_blocks: Vec<String>,
    subnet: Named,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Balancer {
    name: String,
    backend_pool: Named,
}

fn or(text: &str, default: &str) -> String {
    if text.is_empty() { default } else { text }.to_owned()
}

impl Wire {
    fn infrastructure(&self, network: &VirtualNetwork) -> Infrastructure {
        let group = or(&self.spec.resource_group, &self.metadata.name);
        Infrastructure {
            environment: or(&self.spec.azure_environment, PUBLIC_CLOUD),
            subscription: self.spec.subscription.trim().to_owned(),
            location: self.spec.location.clone(),
            identity: self.spec.identity_ref.clone(),
            tags: self.spec.additional_tags.clone(),
            network: network.name.clone(),
            network_group: or(&network.resource_group, &group),
            has_ipv6: network.cidr_blocks.iter().any(|block| block.contains(':')),
            node_group: group.clone(),
            group,
            ..Infrastructure::default()
        }
    }
}

impl From<Wire> for AzureCluster {
    fn from(wire: Wire) -> Self {
        let infrastructure = wire.infrastructure(&wire.spec.network.vnet);
        let Spec { network: Network { mut subnets, outbound, .. }, extended_location, .. } = wire.spec;
        subnets.retain(|subnet| matches!(subnet.role.as_str(), "node" | "cluster"));
        Self(Infrastructure {
            node_subnets: subnets.iter().map(|subnet| subnet.name.clone()).collect(),
            subnet: subnets.into_iter().next().unwrap_or_default(),
            outbound_balancer: outbound.name,
            outbound_pool: outbound.backend_pool.name,
            extended_location,
            overrides: wire.spec.cloud_provider_config_overrides,
            ..infrastructure
        })
    }
}

impl From<Wire> for ManagedControlPlane {
    fn from(wire: Wire) -> Self {
        let (name, network) = (&wire.metadata.name, &wire.spec.virtual_network);
        let infrastructure = wire.infrastructure(network);
        Self(Infrastructure {
            node_group: or(
                &wire.spec.node_resource_group_name,
                &format!("MC_{}_{name}_{}", infrastructure.group, infrastructure.location),
            ),
            network: or(&network.name, name),
            node_subnets: vec![or(&network.subnet.name, name)],
            // AKS always uses these names.
            outbound_balancer: "kubernetes".into(),
            outbound_pool: "aksOutboundBackendPool".into(),
            ..infrastructure
        })
    }
}

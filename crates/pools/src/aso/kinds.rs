//! CAPZ's three ASO-managed kinds, and the Azure Service Operator kinds that they may embed.

use std::fmt;

use kube::Client;
use refit_cluster_api::Reference;
use refit_runtime::{Index, Key, Scope};

use super::view::Managed;
use crate::GROUP;

pub const AGENT_POOL: &str = "ManagedClustersAgentPool";
pub const MANAGED_CLUSTER: &str = "ManagedCluster";
const AKS_GROUP: &str = "containerservice.azure.com";

/// The groups in which ASO has kinds that are not Resource Manager's, and so have no date for a version.
const UNDATED_SERVICES: [&str; 4] = ["dbformysql", "dbforpostgresql", "entra", "sql"];

/// Which of CAPZ's kinds an object is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Cluster,
    ControlPlane,
    Pool,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Cluster, Self::ControlPlane, Self::Pool];

    pub fn kind(self) -> &'static str {
        match self {
            Self::Cluster => "AzureASOManagedCluster",
            Self::ControlPlane => "AzureASOManagedControlPlane",
            Self::Pool => "AzureASOManagedMachinePool",
        }
    }

    pub fn finalizer(self) -> &'static str {
        match self {
            Self::Cluster | Self::Pool => "cluster.cluster.x-k8s.io",
            Self::ControlPlane => "azureasomanagedcontrolplane.infrastructure.cluster.x-k8s.io",
        }
    }

    /// The name in `reference`, if it refers to this kind.
    pub fn named_by(self, reference: Option<&Reference>) -> Option<&str> {
        reference.filter(|to| to.group() == GROUP && to.kind == self.kind()).map(|to| to.name.as_str())
    }

    pub fn index(self, client: &Client) -> Index<Managed> {
        let plural = format!("{}s", self.kind().to_lowercase());
        Index::discovering(client, GROUP, self.kind(), &plural, &["v1beta1", "v1alpha1"], Scope::default())
    }
}

/// One object of CAPZ's kinds: the controller's unit of work.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Subject {
    pub role: Role,
    pub key: Key,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.role.kind(), self.key)
    }
}

/// One version of a kind of ASO's.
///
/// No other can be built, so an object's author cannot have Refit write Secrets or roles.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AsoKind {
    group: String,
    kind: String,
    version: String,
}

impl AsoKind {
    pub fn new(group: &str, version: &str, kind: &str) -> Option<Self> {
        let service = group.strip_suffix(".azure.com")?;
        let is_word = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
        // Other projects have groups under azure.com too, but none has a date for a version.
        let dated = version.as_bytes().windows(8).any(|date| date.iter().all(u8::is_ascii_digit));
        (service.split('.').chain([version, kind]).all(is_word)
            && (dated || UNDATED_SERVICES.contains(&service)))
        .then(|| Self { group: group.into(), kind: kind.into(), version: version.into() })
    }

    /// The reverse of `Display`.
    pub fn parse(text: &str) -> Option<Self> {
        let (kind, rest) = text.split_once('.')?;
        let (version, group) = rest.split_once('.')?;
        Self::new(group, version, kind)
    }

    pub fn group(&self) -> &str {
        &self.group
    }

    pub fn version(&self) -> &str {
        &self.version
    }

    pub fn name(&self) -> &str {
        &self.kind
    }

    pub fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version)
    }

    pub fn is_aks(&self, kind: &str) -> bool {
        self.group == AKS_GROUP && self.kind == kind
    }

    /// Whether both show the same objects, whatever their versions.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.group == other.group && self.kind == other.kind
    }

    /// ASO serves clusters in every version in which it serves agent pools.
    pub fn managed_cluster(&self) -> Self {
        Self { kind: MANAGED_CLUSTER.into(), ..self.clone() }
    }
}

/// As in CAPZ's annotation: `Kind.version.group`.
impl fmt::Display for AsoKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.kind, self.version, self.group)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_kinds_of_aso_can_be_built() {
        for text in [
            "ManagedCluster.v1api20240901.containerservice.azure.com",
            "VirtualNetwork.v20250301preview.network.azure.com",
            "User.v1.dbformysql.azure.com",
            "WebApplicationFirewallPolicy.v1api20220501.network.frontdoor.azure.com",
        ] {
            assert_eq!(AsoKind::parse(text).unwrap().to_string(), text);
        }
        for text in [
            "Secret.v1.",
            "RoleBinding.v1.rbac.authorization.k8s.io",
            "AKSNodeClass.v1beta1.karpenter.azure.com",
            "Thing.v1api20240901.azure.com",
            "Thing.v1api20240901.a.azure.com.example.test",
            "Thing.v1api20240901.a/b?.azure.com",
            "Thing.20240901/x.network.azure.com",
        ] {
            assert_eq!(AsoKind::parse(text), None, "{text}");
        }
    }
}

//! CAPZ's three kinds, which are the same in v1alpha1 and v1beta1 and differ little from each other.

use refit_cluster_api::{Meta, names::CLUSTER_NAME};
use refit_runtime::View;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::manifest::{MOST_KINDS, Manifest};
use crate::aso::kinds::AsoKind;
use crate::aso::names::{OWNED_KINDS, PROBLEM};

/// Leaves room for those of leftovers.
const MOST_RECORDED_KINDS: usize = 3 * MOST_KINDS;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct Managed {
    /// The version that it was read in, which an owner reference needs.
    pub api_version: String,
    pub meta: Meta,
    /// `spec.resources`, or what is wrong with it.
    pub manifests: Result<Vec<Manifest>, String>,
    /// The kinds of which it may own objects.
    pub recorded_kinds: Vec<AsoKind>,
    /// A pool's.
    pub provider_ids: Vec<String>,
    /// A control plane's.
    pub version: Option<String>,
    /// A cluster's.
    pub endpoint: Option<Endpoint>,
    pub status: Status,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub ready: bool,
    pub resources: Vec<ResourceStatus>,
    /// A pool's.
    pub replicas: usize,
    /// A control plane's, like the rest.
    pub initialized: bool,
    pub version: Option<String>,
    pub control_plane_endpoint: Option<Endpoint>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct ResourceStatus {
    pub resource: ResourceName,
    pub ready: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct ResourceName {
    group: String,
    version: String,
    pub kind: String,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Endpoint {
    pub host: String,
    pub port: i32,
}

impl Managed {
    pub fn problem(&self) -> Option<&str> {
        self.meta.annotation(PROBLEM)
    }

    /// The Cluster that the object itself names. A pool's MachinePool knows better.
    pub fn cluster(&self) -> Option<&str> {
        self.meta.owner("Cluster").map(|owner| owner.name.as_str()).or(self.meta.label(CLUSTER_NAME))
    }

    /// The first of AKS's `kind`, which is the one that Cluster API's settings go to.
    pub fn aks_manifest(&self, kind: &str) -> Option<&Manifest> {
        self.manifests.iter().flatten().find(|manifest| manifest.kind.is_aks(kind))
    }

    /// Those that it embeds, then those that it has recorded. A kind may come twice.
    pub fn kinds(&self) -> impl Iterator<Item = &AsoKind> {
        self.manifests.iter().flatten().map(|manifest| &manifest.kind).chain(&self.recorded_kinds)
    }
}

impl View for Managed {
    /// Clusters in different namespaces may share a name, and so a group.
    fn group(&self) -> Option<&str> {
        self.cluster()
    }
}

impl ResourceStatus {
    pub fn new(kind: &AsoKind, name: &str, ready: bool) -> Self {
        let (group, version) = (kind.group().to_owned(), kind.version().to_owned());
        Self { resource: ResourceName { group, version, kind: kind.name().into(), name: name.into() }, ready }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Wire {
    api_version: String,
    metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    resources: Vec<Value>,
    #[serde(rename = "providerIDList")]
    provider_id_list: Vec<String>,
    version: Option<String>,
    control_plane_endpoint: Option<Endpoint>,
}

impl From<Wire> for Managed {
    fn from(Wire { api_version, metadata, spec, mut status }: Wire) -> Self {
        let annotated = metadata.annotation(OWNED_KINDS).unwrap_or_default().split(';').map(AsoKind::parse);
        // Before v1.21, CAPZ kept no record but the status.
        let listed = status.resources.iter().map(|entry| &entry.resource);
        let listed = listed.map(|resource| AsoKind::new(&resource.group, &resource.version, &resource.kind));
        let mut recorded_kinds: Vec<_> = annotated.chain(listed).flatten().collect();
        recorded_kinds.sort();
        recorded_kinds.dedup();
        let mut manifests = Manifest::parse_all(spec.resources);
        if recorded_kinds.len() > MOST_RECORDED_KINDS {
            recorded_kinds.truncate(MOST_KINDS);
            manifests = Err(format!(
                "the annotation {OWNED_KINDS} lists over {MOST_RECORDED_KINDS} kinds; shorten it"
            ));
        }

        // CAPZ writes an empty endpoint for none.
        let is_set = |endpoint: &Endpoint| !endpoint.host.is_empty();
        status.control_plane_endpoint = status.control_plane_endpoint.filter(is_set);
        Self {
            api_version,
            meta: metadata,
            manifests,
            recorded_kinds,
            provider_ids: spec.provider_id_list,
            version: spec.version.filter(|version| !version.is_empty()),
            endpoint: spec.control_plane_endpoint.filter(is_set),
            status,
        }
    }
}

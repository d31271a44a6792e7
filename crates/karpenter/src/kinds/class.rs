use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::NodeSelectorRequirement;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use refit_runtime::{Finalizers, View};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Metadata, annotation};
use crate::class::hash;

pub(super) const KIND: &str = "AKSNodeClass";

/// An `AKSNodeClass`. v1beta1 and v1alpha2 spell these fields alike.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Stored")]
pub struct NodeClass {
    pub labels: BTreeMap<String, String>,
    pub generation: i64,
    pub created: Timestamp,
    pub deleting: bool,
    pub finalizers: Vec<String>,
    pub spec: ClassSpec,
    /// What [`Self::stamped_hash`] should be.
    pub spec_hash: String,
    pub stamped_hash: Option<String>,
    pub stamped_hash_version: Option<String>,
    pub status: ClassStatus,
    /// Those that start with [`annotation::IMAGE_PREFIX`].
    pub image_annotations: BTreeMap<String, String>,
}

impl View for NodeClass {}

impl Finalizers for NodeClass {
    fn finalizers(&self) -> &[String] {
        &self.finalizers
    }

    fn is_deleting(&self) -> bool {
        self.deleting
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClassSpec {
    pub subnet: Option<String>,
    pub image_family: String,
    pub fips: bool,
    pub trusted_launch: bool,
    pub local_dns_mode: String,
    pub tags: BTreeMap<String, String>,
}

/// Serializes as a merge patch: `None` clears its field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClassStatus {
    pub kubernetes_version: Option<String>,
    /// In order of preference for a launch.
    pub images: Option<Vec<Image>>,
    #[serde(rename = "localDNSState")]
    pub local_dns_state: Option<String>,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Image {
    pub id: String,
    pub requirements: Vec<NodeSelectorRequirement>,
    /// A patch replaces the whole list, so an image that is kept must carry these along.
    #[serde(flatten)]
    pub unknown_fields: Map<String, Value>,
}

impl Image {
    /// The ID without `/versions/…`.
    pub fn definition(&self) -> &str {
        self.id.rsplitn(3, '/').nth(2).unwrap_or_default()
    }

    pub fn version(&self) -> &str {
        self.id.rsplit('/').next().unwrap_or_default()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    metadata: Metadata,
    spec: Value,
    status: ClassStatus,
}

impl TryFrom<Stored> for NodeClass {
    type Error = String;

    fn try_from(Stored { mut metadata, spec, status }: Stored) -> Result<Self, String> {
        // This also checks the type of every field but the tags.
        let spec_hash = hash::of(&spec)?;
        let launch = &spec["security"]["trustedLaunch"];
        let tags = Option::deserialize(&spec["tags"]).map_err(|error| format!("spec.tags: {error}"))?;
        Ok(Self {
            labels: metadata.labels,
            generation: metadata.generation,
            created: metadata.creation_timestamp,
            deleting: metadata.deletion_timestamp.is_some(),
            finalizers: metadata.finalizers,
            spec: ClassSpec {
                subnet: spec["vnetSubnetID"].as_str().map(str::to_owned),
                image_family: spec["imageFamily"].as_str().unwrap_or_default().to_owned(),
                fips: spec["fipsMode"] == "FIPS",
                trusted_launch: launch["vtpm"] == true || launch["secureBoot"] == true,
                local_dns_mode: spec["localDNS"]["mode"].as_str().unwrap_or_default().to_owned(),
                tags: tags.unwrap_or_default(),
            },
            spec_hash,
            stamped_hash: metadata.annotations.remove(annotation::CLASS_HASH),
            stamped_hash_version: metadata.annotations.remove(annotation::CLASS_HASH_VERSION),
            status,
            image_annotations: (metadata.annotations.into_iter())
                .filter(|(key, _)| key.starts_with(annotation::IMAGE_PREFIX))
                .collect(),
        })
    }
}

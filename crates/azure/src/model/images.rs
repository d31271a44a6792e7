use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::or_none;

/// One of: `id`, a gallery ID, or the four marketplace fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ImageReference {
    pub id: Option<String>,
    pub community_gallery_image_id: Option<String>,
    pub shared_gallery_image_id: Option<String>,
    pub publisher: Option<String>,
    pub offer: Option<String>,
    pub sku: Option<String>,
    pub version: Option<String>,
    /// What `latest` stood for when the VM was made.
    #[serde(skip_serializing)]
    pub exact_version: Option<String>,
}

/// The terms of a third party's image.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Plan {
    pub name: String,
    pub publisher: String,
    pub product: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct CommunityImageVersion {
    pub name: String,
    pub properties: CommunityImageVersionProperties,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CommunityImageVersionProperties {
    /// `None` if it is missing or unreadable.
    #[serde(deserialize_with = "or_none")]
    pub published_date: Option<Timestamp>,
    pub exclude_from_latest: bool,
}

/// An image in one of AKS's shared galleries.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeImageVersion {
    pub os: String,
    pub sku: String,
    pub version: String,
    pub full_name: String,
}

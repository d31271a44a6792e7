//! Refit's record on a class: the versions that it should have, and what comes next.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::kinds::{Image, NodeClass, annotation};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct State {
    pub kubernetes: String,
    pub current: Choice,
    /// What the class goes back to if the nodes of `current` do not join.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<Choice>,
    /// The last versions whose nodes were Ready through the soak. A class that follows this one takes no other.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub proven: Vec<String>,
    /// The last version whose nodes did not join. Only a higher one is tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejected: Option<String>,
    /// A pin from before the last Kubernetes upgrade.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lapsed_pin: Option<String>,
    #[serde(flatten)]
    pub outlook: Outlook,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Choice {
    /// Of the class's first image.
    pub version: String,
    /// The version of each definition, by its name.
    pub images: BTreeMap<String, String>,
}

/// For `refit status`, which then needs no way into Azure.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outlook {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    pub when: String,
    /// How the present version stands.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub note: String,
}

impl State {
    pub fn of(class: &NodeClass) -> Option<Self> {
        serde_json::from_str(class.image_annotations.get(annotation::IMAGE_STATE)?).ok()
    }

    pub fn is_on_trial(&self) -> bool {
        !self.proven.contains(&self.current.version)
    }
}

impl Choice {
    pub fn of(images: &[Image]) -> Self {
        Self {
            version: images.first().map(Image::version).unwrap_or_default().to_owned(),
            images: images.iter().map(|it| (name_of(it).to_owned(), it.version().to_owned())).collect(),
        }
    }

    pub fn covers(&self, image: &Image) -> bool {
        self.images.contains_key(name_of(image))
    }

    /// Karpenter decides which definitions a class has. One that is new to this choice keeps its version.
    pub fn applied_to(&self, images: &[Image]) -> Vec<Image> {
        let apply = |image: &Image| match self.images.get(name_of(image)) {
            Some(version) => at_version(image, version),
            None => image.clone(),
        };
        images.iter().map(apply).collect()
    }

    /// A VM's claim has the image's ID, and an AKS machine's has `gallery-definition-version`.
    pub fn includes(&self, image_id: &str) -> bool {
        self.images.iter().any(|(name, version)| {
            image_id.ends_with(&format!("/{name}/versions/{version}"))
                || image_id.ends_with(&format!("-{name}-{version}"))
        })
    }
}

pub fn at_version(image: &Image, version: &str) -> Image {
    Image { id: format!("{}/versions/{version}", image.definition()), ..image.clone() }
}

pub fn name_of(image: &Image) -> &str {
    image.definition().rsplit('/').next().unwrap_or_default()
}

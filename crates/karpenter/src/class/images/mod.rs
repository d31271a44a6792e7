//! Which images a class gets.

mod latest;

#[cfg(test)]
mod tests;

use k8s_openapi::api::core::v1::NodeSelectorRequirement;
use semver::Version;

pub use latest::{latest_in_community, latest_in_shared, numbers};

use crate::kinds::{ClassSpec, Image};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gallery {
    /// Of the shared gallery, and of the `os` that its listing gives.
    pub name: &'static str,
    group: &'static str,
    pub community_name: &'static str,
}

const UBUNTU: Gallery = Gallery {
    name: "AKSUbuntu",
    group: "AKS-Ubuntu",
    community_name: "AKSUbuntu-38d80f77-467a-481f-a8d4-09b6d4220bd2",
};
const AZURE_LINUX: Gallery = Gallery {
    name: "AKSAzureLinux",
    group: "AKS-AzureLinux",
    community_name: "AKSAzureLinux-f7c7cda5-1c9a-4bdc-a222-9614c968580b",
};

/// The architecture and Hyper-V generation of a family's first, second and third definition.
const HARDWARE: [(&str, &str); 3] = [("amd64", "2"), ("amd64", "1"), ("arm64", "2")];

/// An image without its version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Definition {
    pub gallery: Gallery,
    pub name: &'static str,
    hardware: (&'static str, &'static str),
}

/// In order of preference for a launch.
pub fn definitions(spec: &ClassSpec, kubernetes: &str) -> Vec<Definition> {
    let since = |minor| Version::parse(kubernetes).is_ok_and(|version| version >= Version::new(1, minor, 0));
    let (fips, trusted) = (spec.fips, spec.trusted_launch);
    let family = match spec.image_family.as_str() {
        "AzureLinux" if since(32) => Family::AzureLinux3,
        "AzureLinux" => Family::AzureLinux2,
        "Ubuntu2204" => Family::Ubuntu2204,
        "Ubuntu2404" => Family::Ubuntu2404,
        _ if trusted => Family::Ubuntu2204,
        _ if fips => Family::Ubuntu2004,
        _ if since(34) => Family::Ubuntu2404,
        _ => Family::Ubuntu2204,
    };
    let gallery =
        if matches!(family, Family::AzureLinux2 | Family::AzureLinux3) { AZURE_LINUX } else { UBUNTU };
    let names = family.definitions(fips, trusted).iter();
    names.zip(HARDWARE).map(|(name, hardware)| Definition { gallery, name, hardware }).collect()
}

#[derive(Clone, Copy)]
enum Family {
    Ubuntu2004,
    Ubuntu2204,
    Ubuntu2404,
    AzureLinux2,
    AzureLinux3,
}

impl Family {
    fn definitions(self, fips: bool, trusted_launch: bool) -> &'static [&'static str] {
        match (self, fips, trusted_launch) {
            (Self::Ubuntu2004, true, false) => &["2004gen2fipscontainerd", "2004fipscontainerd"],
            (Self::Ubuntu2204, false, false) => {
                &["2204gen2containerd", "2204containerd", "2204gen2arm64containerd"]
            }
            (Self::Ubuntu2204, false, true) => &["2204gen2TLcontainerd"],
            (Self::Ubuntu2204, true, true) => &["2204gen2fipsTLcontainerd"],
            (Self::Ubuntu2404, false, false) => {
                &["2404gen2containerd", "2404containerd", "2404gen2arm64containerd"]
            }
            (Self::Ubuntu2404, false, true) => &["2404gen2TLcontainerd"],
            (Self::AzureLinux2, false, false) => &["V2gen2", "V2", "V2gen2arm64"],
            (Self::AzureLinux2, false, true) => &["V2gen2TL"],
            (Self::AzureLinux2, true, _) => &["V2gen2fips", "V2fips"],
            (Self::AzureLinux3, false, false) => &["V3gen2", "V3", "V3gen2arm64"],
            (Self::AzureLinux3, false, true) => &["V3gen2TL"],
            (Self::AzureLinux3, true, _) => &["V3gen2fips", "V3fips", "V3gen2arm64fips"],
            _ => &[],
        }
    }
}

impl Definition {
    /// In the shared gallery of that subscription, or else in the community gallery.
    pub fn image(self, version: &str, shared_galleries: Option<&str>) -> Image {
        let Gallery { name, group, community_name } = self.gallery;
        let gallery = match shared_galleries {
            Some(subscription) => {
                format!(
                    "/subscriptions/{subscription}/resourceGroups/{group}/providers/Microsoft.Compute/galleries/{name}"
                )
            }
            None => format!("/CommunityGalleries/{community_name}"),
        };
        let require = |key: &str, value: &str| NodeSelectorRequirement {
            key: key.to_owned(),
            operator: "In".to_owned(),
            values: Some(vec![value.to_owned()]),
        };
        let (architecture, generation) = self.hardware;
        Image {
            id: format!("{gallery}/images/{}/versions/{version}", self.name),
            requirements: vec![
                require("kubernetes.io/arch", architecture),
                require("karpenter.azure.com/sku-hyperv-generation", generation),
            ],
            ..Image::default()
        }
    }
}

/// The definitions of `latest`, each at the version that `stored` has for it, if any.
pub fn keep_versions(latest: Vec<Image>, stored: &[Image]) -> Vec<Image> {
    let keep = |image: Image| {
        stored
            .iter()
            .find(|old| old.definition().eq_ignore_ascii_case(image.definition()))
            .cloned()
            .unwrap_or(image)
    };
    latest.into_iter().map(keep).collect()
}

/// `2404gen2containerd/202601.05.0`.
pub fn short_name(image: &Image) -> String {
    match image.id.rsplitn(4, '/').collect::<Vec<_>>()[..] {
        [version, _, definition, _] => format!("{definition}/{version}"),
        _ => image.id.clone(),
    }
}

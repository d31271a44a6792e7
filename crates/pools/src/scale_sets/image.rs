//! The forms in which CAPZ names an image, and one form in which to compare them.

use std::fmt;

use refit_azure::model::{ImageReference, Plan};
use serde::{Deserialize, Serialize};

use super::view::{Pool, Release};

const GALLERY: &str = "ClusterAPI-f72ceb4f-5159-4c26-a0fe-2ea738f0d019";
const PUBLISHER: &str = "cncf-upstream";

/// The marketplace versions that CAPZ uses for releases older than its gallery. `130.3` is Kubernetes 1.30.3.
const OLD_LINUX: &str = "127.14.20240517 127.15.20240612 127.16.20240717 128.1.20230829 128.2.20230918 \
    128.3.20231023 128.4.20231130 128.5.20240102 128.6.20240201 128.7.20240223 128.8.20240327 128.9.20240418 \
    128.10.20240517 128.11.20240612 128.12.20240717 129.1.20240206 129.2.20240223 129.3.20240327 \
    129.4.20240418 129.5.20240517 129.6.20240612 129.7.20240717 130.0.20240506 130.1.20240517 \
    130.2.20240612 130.3.20240717";
const OLD_WINDOWS: &str = "127.14.20240515 128.1.20230830 128.2.20230918 128.3.20231023 128.4.20231122 \
    128.5.20240102 128.6.20240201 128.7.20240223 128.8.20240327 128.9.20240418 128.10.20240515 \
    128.11.20240612 128.12.20240717 129.1.20240201 129.2.20240223 129.3.20240327 129.4.20240418 \
    129.5.20240515 129.6.20240612 129.7.20240717 130.0.20240418 130.1.20240515 130.2.20240612 130.3.20240717";

/// A form that is not in use is written as null, which clears it in `status.image`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Image {
    id: Option<String>,
    marketplace: Option<Marketplace>,
    compute_gallery: Option<Gallery>,
    shared_gallery: Option<Gallery>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Marketplace {
    #[serde(flatten)]
    terms: Terms,
    version: String,
    third_party_image: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Gallery {
    #[serde(rename = "subscriptionID")]
    subscription: Option<String>,
    resource_group: Option<String>,
    #[serde(rename = "gallery")]
    owner: String,
    name: String,
    version: String,
    /// In `computeGallery`.
    plan: Option<Terms>,
    /// In `sharedGallery`.
    #[serde(flatten)]
    terms: Terms,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Terms {
    publisher: Option<String>,
    offer: Option<String>,
    sku: Option<String>,
}

/// Equal for two references to one image, whatever their field, case or plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageKey(String);

impl ImageKey {
    /// `None` if it names no image.
    pub fn of(reference: &ImageReference) -> Option<Self> {
        let ImageReference { id, community_gallery_image_id, shared_gallery_image_id, .. } = reference;
        let ImageReference { publisher, offer, sku, version, .. } = reference;
        let id = [id, community_gallery_image_id, shared_gallery_image_id].into_iter().find_map(Clone::clone);
        let sold = || {
            Some([publisher.as_deref()?, offer.as_deref()?, sku.as_deref()?, version.as_deref()?].join(":"))
        };
        let text = id.or_else(sold)?.to_lowercase();
        Some(Self(text.trim_end_matches("/versions/latest").to_owned()))
    }
}

/// Without the gallery, whose name says little.
impl fmt::Display for ImageKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.rsplit("/images/").next().unwrap_or_default().replace("/versions/", ":"))
    }
}

impl Image {
    /// The pool's own image, or else CAPZ's for the Kubernetes version.
    pub fn of(pool: &Pool, version: Option<&str>) -> Result<Self, String> {
        if let Some(image) = &pool.spec.template.image {
            return image.validate().map(|()| image.clone());
        }
        let version = version.and_then(Release::parse).ok_or(
            "set spec.template.image, or give the MachinePool a version such as v1.34.3 to choose an image by",
        )?;
        let series = format!("{}{}.{}.", version.major, version.minor, version.patch);
        let (offer, sku, builds, name) = if pool.is_windows() {
            ("capi-windows", "windows-2019-containerd-gen1", OLD_WINDOWS, windows_image(pool)?)
        } else {
            ("capi", "ubuntu-2204-gen1", OLD_LINUX, "capi-ubun2-2404".to_owned())
        };
        // Older releases of CAPZ chose other builds, and taking over from one must replace no machine.
        let was_chosen = |old: &Marketplace| {
            old.terms.publisher.as_deref() == Some(PUBLISHER)
                && old.terms.offer.as_deref() == Some(offer)
                && old.version.starts_with(&series)
        };
        let listed = builds.split(' ').find(|build| build.starts_with(&series)).map(|build| {
            let [publisher, offer, sku] = [PUBLISHER, offer, sku].map(|text| Some(text.to_owned()));
            Marketplace {
                terms: Terms { publisher, offer, sku },
                version: build.into(),
                third_party_image: false,
            }
        });
        let recorded = pool.status.image.as_ref().and_then(|image| image.marketplace.clone());
        let marketplace = recorded.filter(was_chosen).or(listed);
        let default =
            Gallery { owner: GALLERY.into(), name, version: version.to_string(), ..Gallery::default() };
        // They chose another release of Windows too.
        let was_default = |old: &Gallery| {
            (&old.owner, &old.version) == (&default.owner, &default.version)
                && old.name.starts_with("capi-win-") == pool.is_windows()
                && !(pool.is_windows() && windows_release(pool).is_some())
        };
        let recorded = pool.status.image.as_ref().and_then(|image| image.compute_gallery.clone());
        let gallery = recorded.filter(was_default).unwrap_or(default);
        Ok(Self { compute_gallery: marketplace.is_none().then_some(gallery), marketplace, ..Self::default() })
    }

    pub fn reference(&self) -> ImageReference {
        let mut reference = ImageReference { id: self.id.clone(), ..ImageReference::default() };
        if let Some(Marketplace { terms, version, .. }) = self.marketplace.clone() {
            (reference.publisher, reference.offer, reference.sku) = (terms.publisher, terms.offer, terms.sku);
            reference.version = Some(version);
        }
        match self.gallery() {
            Some(Gallery {
                subscription: Some(subscription),
                resource_group: Some(group),
                owner,
                name,
                version,
                ..
            }) => {
                reference.id = Some(format!(
                    "/subscriptions/{subscription}/resourceGroups/{group}/providers/Microsoft.Compute\
                     /galleries/{owner}/images/{name}/versions/{version}"
                ));
            }
            Some(Gallery { owner, name, version, .. }) => {
                reference.community_gallery_image_id =
                    Some(format!("/CommunityGalleries/{owner}/Images/{name}/Versions/{version}"));
            }
            None => {}
        }
        reference
    }

    pub fn key(&self) -> Option<ImageKey> {
        ImageKey::of(&self.reference())
    }

    pub fn plan(&self) -> Option<Plan> {
        let sold =
            self.marketplace.as_ref().filter(|image| image.third_party_image).map(|image| &image.terms);
        let terms = sold.or_else(|| self.gallery().map(|image| image.plan.as_ref().unwrap_or(&image.terms)));
        let Terms { publisher, offer, sku } = terms?.clone();
        Some(Plan { publisher: publisher?, product: offer?, name: sku? })
    }

    fn gallery(&self) -> Option<&Gallery> {
        self.shared_gallery.as_ref().or(self.compute_gallery.as_ref())
    }

    fn validate(&self) -> Result<(), String> {
        let forms = [
            self.id.is_some(),
            self.marketplace.is_some(),
            self.compute_gallery.is_some(),
            self.shared_gallery.is_some(),
        ];
        let is_partial =
            |image: &Gallery| [&image.owner, &image.name, &image.version].into_iter().any(String::is_empty);
        let problem = if forms.into_iter().filter(|given| *given).count() != 1 {
            "needs exactly one of id, marketplace, computeGallery and sharedGallery"
        } else if self.gallery().is_some_and(|it| it.subscription.is_some() != it.resource_group.is_some()) {
            "needs both subscriptionID and resourceGroup, or neither"
        } else if self.gallery().is_some_and(is_partial)
            || self.key().is_none_or(|key| key.0.split(':').any(str::is_empty))
        {
            "has an empty field"
        } else {
            return Ok(());
        };
        Err(format!("spec.template.image {problem}"))
    }
}

fn windows_release(pool: &Pool) -> Option<&str> {
    pool.metadata.annotation("windowsServerVersion").filter(|release| !release.is_empty())
}

fn windows_image(pool: &Pool) -> Result<String, String> {
    if pool.metadata.annotation("runtime").is_some_and(|runtime| !["", "containerd"].contains(&runtime)) {
        return Err("the annotation runtime must be containerd".into());
    }
    let release = windows_release(pool);
    let year =
        release.unwrap_or("windows-2022").strip_prefix("windows-").and_then(|it| it.parse::<u16>().ok());
    let year = year.ok_or("the annotation windowsServerVersion must look like windows-2022")?;
    Ok(format!("capi-win-{year}-containerd"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    const VERSION: &str =
        "/subscriptions/s/resourceGroups/r/providers/Microsoft.Compute/galleries/g/images/n/versions/1";

    fn image(pool: Value, version: &str) -> Result<Image, String> {
        Image::of(&from_value(pool).unwrap(), Some(version))
    }

    fn given(spec: &Value) -> Result<Image, String> {
        image(json!({"spec": {"template": {"image": spec}}}), "")
    }

    #[test]
    fn every_form_equals_what_azure_reports_for_it_in_any_case() {
        let terms = json!({"publisher": "p", "offer": "o", "sku": "k"});
        let private =
            json!({"subscriptionID": "s", "resourceGroup": "r", "gallery": "g", "name": "n", "version": "1"});
        let with = |mut base: Value, more: &Value| {
            json_patch::merge(&mut base, more);
            base
        };
        let community = json!({"gallery": "g", "name": "n", "version": "1", "plan": terms});
        let sold = with(terms.clone(), &json!({"version": "1", "thirdPartyImage": true}));
        let by_id = json!({"id": VERSION.to_uppercase()});
        for (spec, reported, has_plan) in [
            (json!({"id": VERSION}), by_id.clone(), false),
            (
                json!({"id": "/SharedGalleries/g/Images/n"}),
                json!({"sharedGalleryImageId": "/sharedGalleries/G/images/N/Versions/latest"}),
                false,
            ),
            (json!({"computeGallery": private}), by_id.clone(), false),
            (json!({"computeGallery": with(private.clone(), &json!({"plan": terms}))}), by_id.clone(), true),
            (json!({"sharedGallery": with(private.clone(), &terms)}), by_id, true),
            (
                json!({"computeGallery": community}),
                json!({"communityGalleryImageId": "/communityGalleries/G/images/n/versions/1"}),
                true,
            ),
            (
                json!({"marketplace": sold}),
                json!({"publisher": "P", "offer": "O", "sku": "K", "version": "1", "exactVersion": "1.0"}),
                true,
            ),
        ] {
            let image = given(&spec).unwrap();
            assert_eq!(image.key().unwrap(), ImageKey::of(&from_value(reported).unwrap()).unwrap(), "{spec}");
            assert_ne!(image.key(), ImageKey::of(&from_value(json!({"id": format!("{VERSION}2")})).unwrap()));
            let plan = Plan { publisher: "p".into(), product: "o".into(), name: "k".into() };
            assert_eq!(image.plan(), has_plan.then_some(plan), "{spec}");
        }
    }

    #[test]
    fn the_default_follows_the_version_and_the_system() {
        let key = |pool, version| image(pool, version).unwrap().key().unwrap().to_string();
        let windows = json!({"spec": {"template": {"osDisk": {"osType": "Windows"}}}});
        assert_eq!(key(json!({}), "v1.34.3"), "capi-ubun2-2404:1.34.3");
        assert_eq!(key(json!({}), "v1.28.1"), "cncf-upstream:capi:ubuntu-2204-gen1:128.1.20230829");
        assert_eq!(key(windows, "1.31"), "capi-win-2022-containerd:1.31.0");

        let build = json!({"publisher": PUBLISHER, "offer": "capi", "sku": "old", "version": "126.3.2023"});
        let recorded = json!({"status": {"image": {"marketplace": build}}});
        assert_eq!(key(recorded.clone(), "v1.26.3"), "cncf-upstream:capi:old:126.3.2023");
        assert_eq!(key(recorded, "v1.33.4"), "capi-ubun2-2404:1.33.4");
    }

    #[test]
    fn the_windows_release_that_capz_chose_stays_until_the_version_or_the_annotation_changes() {
        let key = |pool: &Value, version| image(pool.clone(), version).unwrap().key().unwrap().to_string();
        let old = json!({"gallery": GALLERY, "name": "capi-win-2019-containerd", "version": "1.33.4"});
        let mut pool = json!({
            "spec": {"template": {"osDisk": {"osType": "Windows"}}}, "status": {"image": {"computeGallery": old}},
        });
        assert_eq!(key(&pool, "v1.33.4"), "capi-win-2019-containerd:1.33.4");
        assert_eq!(key(&pool, "v1.34.0"), "capi-win-2022-containerd:1.34.0");
        pool["metadata"] = json!({"annotations": {"windowsServerVersion": "windows-2025"}});
        assert_eq!(key(&pool, "v1.33.4"), "capi-win-2025-containerd:1.33.4");
    }

    #[test]
    fn an_unusable_image_is_refused() {
        let half = json!({"gallery": "g", "name": "n", "version": "1", "resourceGroup": "r"});
        for spec in [
            json!({}),
            json!({"id": ""}),
            json!({"id": "a", "marketplace": {}}),
            json!({"computeGallery": half}),
        ] {
            assert!(given(&spec).unwrap_err().starts_with("spec.template.image "), "{spec}");
        }
        assert!(image(json!({}), "latest").unwrap_err().contains("give the MachinePool a version"));
    }
}

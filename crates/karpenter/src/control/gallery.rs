//! The versions that a gallery has of one image definition.

use std::collections::HashMap;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use refit_azure::Reason;

use crate::agenda::{Failure, Reading};
use crate::class::images::{latest_in_community, numbers};
use crate::settings::ClassSettings;

/// By [`Image::definition`](crate::kinds::Image::definition).
pub type Galleries = HashMap<String, Reading<Releases>>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Releases {
    /// The one that Karpenter would take.
    pub latest: Option<String>,
    /// Highest version first.
    pub all: Vec<Release>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Release {
    pub version: String,
    /// `None` if that cannot be told, or its publisher has withdrawn it. It can then only be pinned.
    pub published: Option<Timestamp>,
}

impl Releases {
    pub async fn read(
        azure: &refit_azure::Client,
        settings: &ClassSettings,
        definition: &str,
    ) -> Result<Self, Failure> {
        let (subscription, location) = (settings.node_group.subscription(), &settings.location);
        match definition.rsplitn(5, '/').collect::<Vec<_>>()[..] {
            [name, _, gallery, kind, _] if kind.eq_ignore_ascii_case("CommunityGalleries") => {
                let listed = azure.community_image_versions(subscription, location, gallery, name).await?;
                let all = listed.iter().map(|it| Release {
                    version: it.name.clone(),
                    published: it.properties.published_date.filter(|_| !it.properties.exclude_from_latest),
                });
                Ok(Self { latest: latest_in_community(&listed).map(str::to_owned), ..Self::new(all) })
            }
            [name, _, gallery, _, _] => {
                let listed = azure.node_image_versions(subscription, location).await?;
                let ours = listed.into_iter().filter(|it| it.os == gallery && it.sku == name);
                Ok(Self::new(ours.map(|it| Release { published: built(&it.version), version: it.version })))
            }
            _ => Err(Failure { reason: Reason::Other, text: "its ID names no gallery".to_owned() }),
        }
    }

    pub fn new(listed: impl Iterator<Item = Release>) -> Self {
        let mut all: Vec<_> = listed.filter(|it| numbers(&it.version).is_some()).collect();
        all.sort_by_cached_key(|it| std::cmp::Reverse(numbers(&it.version)));
        Self { latest: all.first().map(|it| it.version.clone()), all }
    }

    pub fn has(&self, version: &str) -> bool {
        self.all.iter().any(|it| it.version == version)
    }

    /// One definition may skip a release that the others of its family have.
    pub fn up_to(&self, version: &str) -> Option<&str> {
        self.all.iter().map(|it| it.version.as_str()).find(|it| numbers(it) <= numbers(version))
    }
}

/// AKS's shared galleries give no date, but `202601.05.0` was built on 5 January 2026.
fn built(version: &str) -> Option<Timestamp> {
    let day = Date::strptime("%Y%m.%d", version.rsplit_once('.')?.0).ok()?;
    Some(day.to_zoned(TimeZone::UTC).ok()?.timestamp())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_images_name_gives_its_day() {
        assert_eq!(built("202601.05.0"), "2026-01-05T00:00:00Z".parse().ok());
        assert_eq!(built("1.2.3"), None);
    }
}

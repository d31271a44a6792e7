//! Picks the latest version from a gallery's listing.

use std::cmp::Reverse;

use refit_azure::model::{CommunityImageVersion, NodeImageVersion};

use super::Definition;

/// By date of publication; the first of equals. An entry with no name or no date does not count.
pub fn latest_in_community(versions: &[CommunityImageVersion]) -> Option<&str> {
    let named = versions.iter().filter(|version| !version.name.is_empty());
    let dated = named.filter_map(|version| Some((version.properties.published_date?, version.name.as_str())));
    dated.min_by_key(|&(published, _)| Reverse(published)).map(|(_, name)| name)
}

/// By the numbers in its name. An entry whose name is not made of numbers does not count.
pub fn latest_in_shared(listing: &[NodeImageVersion], definition: Definition) -> Option<&str> {
    let ours =
        listing.iter().filter(|image| image.os == definition.gallery.name && image.sku == definition.name);
    let numbered = ours.filter_map(|image| Some((Reverse(numbers(&image.version)?), image.version.as_str())));
    numbered.min().map(|(_, version)| version)
}

/// What orders versions such as `202601.05.0`.
pub fn numbers(version: &str) -> Option<Vec<u64>> {
    version.split('.').map(|number| number.parse().ok()).collect()
}

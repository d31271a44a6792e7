use std::collections::BTreeSet;

use serde::Deserialize;

/// Something that Compute sells, such as a VM size.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Sku {
    pub resource_type: String,
    pub name: String,
    capabilities: Vec<Capability>,
    location_info: Vec<Offer>,
    restrictions: Vec<Restriction>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Capability {
    name: String,
    value: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Offer {
    location: String,
    zones: Vec<String>,
    zone_details: Vec<ZoneDetail>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct ZoneDetail {
    #[serde(rename = "name", alias = "Name")]
    zones: Vec<String>,
    capabilities: Vec<Capability>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Restriction {
    r#type: String,
    restriction_info: Places,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Places {
    locations: Vec<String>,
    zones: Vec<String>,
}

impl Sku {
    /// Such as `vCPUs` or `MemoryGB`.
    pub fn capability(&self, name: &str) -> Option<&str> {
        value(&self.capabilities, name)
    }

    /// Such as `EphemeralOSDiskSupported` or `AcceleratedNetworkingEnabled`.
    pub fn supports(&self, capability: &str) -> bool {
        is_true(self.capability(capability))
    }

    /// For what differs from zone to zone, such as `UltraSSDAvailable`.
    pub fn supports_in_zone(&self, capability: &str, location: &str, zone: &str) -> bool {
        let details = self.offers(location).flat_map(|offer| &offer.zone_details);
        details
            .filter(|detail| detail.zones.iter().any(|listed| listed == zone))
            .any(|detail| is_true(value(&detail.capabilities, capability)))
    }

    /// The zones in which this subscription may use it.
    pub fn zones(&self, location: &str) -> BTreeSet<&str> {
        let is_barred = |zone: &String| {
            self.restrictions.iter().any(|Restriction { r#type, restriction_info: places }| {
                places.locations.iter().any(|listed| listed.eq_ignore_ascii_case(location))
                    && (r#type == "Location" || places.zones.contains(zone))
            })
        };
        let offered = self.offers(location).flat_map(|offer| &offer.zones);
        offered.filter(|zone| !is_barred(zone)).map(String::as_str).collect()
    }

    fn offers(&self, location: &str) -> impl Iterator<Item = &Offer> {
        self.location_info.iter().filter(move |offer| offer.location.eq_ignore_ascii_case(location))
    }
}

fn value<'a>(capabilities: &'a [Capability], name: &str) -> Option<&'a str> {
    let found = capabilities.iter().find(|capability| capability.name.eq_ignore_ascii_case(name));
    found.map(|capability| capability.value.as_str())
}

fn is_true(value: Option<&str>) -> bool {
    value.is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn restricted(kind: &str, location: &str) -> Sku {
        let sku = json!({
            "locationInfo": [{"location": "WestUS2", "zones": ["3", "1", "2"]}],
            "restrictions": [{"type": kind, "restrictionInfo": {"locations": [location], "zones": ["2"]}}],
        });
        serde_json::from_value(sku).unwrap()
    }

    #[test]
    fn restricted_zones_are_left_out() {
        assert_eq!(restricted("Zone", "westus2").zones("westus2"), ["1", "3"].into());
        assert_eq!(restricted("Location", "westus2").zones("westus2"), [].into());
        assert_eq!(restricted("Location", "eastus").zones("westus2"), ["1", "2", "3"].into());
    }
}

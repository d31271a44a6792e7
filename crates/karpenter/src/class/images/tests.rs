use refit_azure::model::{CommunityImageVersion, NodeImageVersion};
use serde_json::json;

use super::*;
use crate::fixtures::class;

fn of(spec: &serde_json::Value, kubernetes: &str) -> Vec<Definition> {
    definitions(&class(spec).spec, kubernetes)
}

#[test]
fn each_family_has_its_definitions_in_launch_order() {
    const PLAIN_2204: &str = "2204gen2containerd 2204containerd 2204gen2arm64containerd";
    const PLAIN_2404: &str = "2404gen2containerd 2404containerd 2404gen2arm64containerd";
    for (family, features, kubernetes, expected) in [
        ("", "", "1.33.9", PLAIN_2204),
        ("Ubuntu", "", "1.34.0", PLAIN_2404),
        ("Ubuntu", "vtpm", "1.34.0", "2204gen2TLcontainerd"),
        ("Ubuntu", "fips", "1.34.0", "2004gen2fipscontainerd 2004fipscontainerd"),
        ("Ubuntu", "fips vtpm", "1.34.0", "2204gen2fipsTLcontainerd"),
        ("Ubuntu2204", "", "1.34.0", PLAIN_2204),
        ("Ubuntu2204", "boot", "1.34.0", "2204gen2TLcontainerd"),
        ("Ubuntu2204", "fips", "1.34.0", ""),
        ("Ubuntu2204", "fips boot", "1.34.0", "2204gen2fipsTLcontainerd"),
        ("Ubuntu2404", "", "1.33.0", PLAIN_2404),
        ("Ubuntu2404", "vtpm", "1.33.0", "2404gen2TLcontainerd"),
        ("Ubuntu2404", "fips", "1.34.0", ""),
        ("AzureLinux", "", "1.31.9", "V2gen2 V2 V2gen2arm64"),
        ("AzureLinux", "vtpm", "1.31.9", "V2gen2TL"),
        ("AzureLinux", "fips", "1.31.9", "V2gen2fips V2fips"),
        ("AzureLinux", "", "1.32.0", "V3gen2 V3 V3gen2arm64"),
        ("AzureLinux", "boot", "1.32.0", "V3gen2TL"),
        ("AzureLinux", "fips", "1.32.0", "V3gen2fips V3fips V3gen2arm64fips"),
        ("AzureLinux", "fips vtpm", "1.32.0", "V3gen2fips V3fips V3gen2arm64fips"),
    ] {
        let spec = json!({
            "imageFamily": family,
            "fipsMode": if features.contains("fips") { "FIPS" } else { "Disabled" },
            "security": {"trustedLaunch": {"vtpm": features.contains("vtpm"), "secureBoot": features.contains("boot")}},
        });
        let names: Vec<_> = of(&spec, kubernetes).iter().map(|definition| definition.name).collect();
        assert_eq!(names.join(" "), expected, "{family} {features} {kubernetes}");
    }
}

#[test]
fn an_image_has_its_gallerys_id_and_its_hardware() {
    let (ubuntu, linux) = (of(&json!({}), "1.33.0"), of(&json!({"imageFamily": "AzureLinux"}), "1.33.0"));
    assert_eq!(
        json!(ubuntu[1].image("1.2", None)),
        json!({
            "id": "/CommunityGalleries/AKSUbuntu-38d80f77-467a-481f-a8d4-09b6d4220bd2/images/2204containerd/versions/1.2",
            "requirements": [
                {"key": "kubernetes.io/arch", "operator": "In", "values": ["amd64"]},
                {"key": "karpenter.azure.com/sku-hyperv-generation", "operator": "In", "values": ["1"]},
            ],
        })
    );
    assert_eq!([ubuntu[0].hardware, ubuntu[2].hardware], [("amd64", "2"), ("arm64", "2")]);
    assert_eq!(
        linux[0].image("1.2", None).id,
        "/CommunityGalleries/AKSAzureLinux-f7c7cda5-1c9a-4bdc-a222-9614c968580b/images/V3gen2/versions/1.2"
    );
    assert_eq!(
        linux[0].image("1.2", Some("s")).id,
        "/subscriptions/s/resourceGroups/AKS-AzureLinux/providers/Microsoft.Compute/galleries/AKSAzureLinux/images/V3gen2/versions/1.2"
    );
}

#[test]
fn stored_versions_are_kept_while_definitions_come_and_go() {
    let all = of(&json!({}), "1.33.0");
    let mut kept = all[1].image("old", None);
    kept.id = kept.id.replace("images", "Images");
    let stored = [all[2].image("old", None), kept.clone(), Image::default()];
    let latest = vec![all[0].image("new", None), all[1].image("new", None)];
    assert_eq!(keep_versions(latest, &stored), [all[0].image("new", None), kept]);
}

#[test]
fn in_a_community_gallery_the_first_with_the_latest_date_wins() {
    let entry = |name: &str, year: Option<u16>| -> CommunityImageVersion {
        let date = year.map(|year| format!("{year}-01-01T00:00:00Z"));
        serde_json::from_value(json!({"name": name, "properties": {"publishedDate": date}})).unwrap()
    };
    let versions = [
        entry("undated", None),
        entry("", Some(2030)),
        entry("9", Some(2025)),
        entry("2", Some(2026)),
        entry("1", Some(2026)),
    ];
    assert_eq!(latest_in_community(&versions), Some("2"));
    assert_eq!(latest_in_community(&versions[..2]), None);
}

#[test]
fn in_a_shared_gallery_the_greatest_numbers_win() {
    let entry = |os: &str, sku: &str, version: &str| NodeImageVersion {
        os: os.into(),
        sku: sku.into(),
        version: version.into(),
        ..NodeImageVersion::default()
    };
    let mut listing = ["202601.9.0", "202601.10.0", "202601.10.0.1", "", "next"]
        .map(|it| entry("AKSAzureLinux", "V3", it))
        .to_vec();
    listing.extend([entry("AKSCBLMariner", "V3", "203001.0.0"), entry("AKSAzureLinux", "V2", "203001.0.0")]);
    let linux = of(&json!({"imageFamily": "AzureLinux"}), "1.33.0");
    assert_eq!(latest_in_shared(&listing, linux[1]), Some("202601.10.0.1"));
    assert_eq!(latest_in_shared(&listing, linux[0]), None);
}

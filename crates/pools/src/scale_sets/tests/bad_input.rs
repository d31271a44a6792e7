use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;
use proptest::prelude::*;
use refit_azure::Method;
use refit_model::odd;
use refit_runtime::Verb;
use serde_json::{Value, from_value, json};

use super::world::{SET, World, vm};
use crate::scale_sets::effect::Effect;
use crate::scale_sets::image::Image;
use crate::scale_sets::names::{
    APPLIED_IDENTITIES, APPLIED_TAGS, CHILD_KIND, CUSTOM_DATA_ANNOTATION, REMOVING,
};
use crate::scale_sets::operations::{Operations, Service};
use crate::scale_sets::view::Release;

fn spec() -> Value {
    json!({
        "identity": "UserAssigned", "userAssignedIdentities": [{"providerID": SET}], "additionalTags": {"a": "b"},
        "location": "west", "platformFaultDomainCount": 1,
        "strategy": {"rollingUpdate": {"maxSurge": "25%", "maxUnavailable": 1}},
        "template": {
            "vmSize": "large", "image": {"id": "new"}, "spotVMOptions": {"maxPrice": "250m"},
            "osDisk": {"osType": "Linux", "managedDisk": {"diskEncryptionSet": {"id": SET}}},
            "dataDisks": [{"nameSuffix": "etcd", "lun": 1}],
            "networkInterfaces": [{"subnetName": "nodes", "privateIPConfigs": 2}],
        },
    })
}

/// Two reconciles delete nothing, and what they report can be stored and shown.
fn assert_harmless(world: &mut World) {
    for effect in [world.reconcile(), world.reconcile()].concat() {
        let deletes = match &effect {
            Effect::Write(write) => matches!(write.verb, Verb::Delete(_)),
            Effect::DeleteMachine { .. } => true,
            Effect::Send { write, .. } => write.method() == Method::Delete,
        };
        assert!(!deletes, "{effect}");
    }
    assert!(odd::is_presentable(world.complaint()));
}

proptest! {
    #![proptest_config(odd::config(64))]

    #[test]
    fn a_version_is_refused_or_survives_being_printed(text in odd::text(&["v1.33.4", "1.31", "v1.30.0-eks-1+b"])) {
        if let Some(release) = Release::parse(&text) {
            prop_assert_eq!(Release::parse(&release.to_string()), Some(release));
        }
    }

    #[test]
    fn an_image_that_is_accepted_is_not_taken_for_outdated_when_azure_repeats_it(image in prop_oneof![
        odd::json(json!({"id": "/SharedGalleries/g/Images/n/Versions/latest"})),
        odd::json(json!({"marketplace": {"publisher": "p", "offer": "o", "sku": "s", "version": "1"}})),
        odd::json(json!({"computeGallery": {"gallery": "g", "name": "n", "version": "1"}})),
    ]) {
        let pool = from_value(json!({"spec": {"template": {"image": image}}}));
        if let Some(image) = pool.ok().and_then(|pool| Image::of(&pool, None).ok()) {
            let repeated = from_value(json!(image.reference())).unwrap();
            prop_assert!(image.key().is_some() && image.key() == crate::scale_sets::image::ImageKey::of(&repeated));
        }
    }

    #[test]
    fn a_stored_operation_is_about_its_own_resource_or_is_dropped(
        data in odd::json(json!({"token": {"asyncURL": "https://arm.test/1", "method": "DELETE", "type": "loc"}})),
    ) {
        let data = BASE64_URL_SAFE.encode(data.to_string());
        let stored: Operations = from_value(json!([{"serviceName": "scalesetvms", "name": "0", "data": data}])).unwrap();
        prop_assert!(stored.on(Service::Members, &vm(0)).is_none_or(|operation| operation.resource == vm(0)));
        prop_assert_eq!(stored.on(Service::Members, &vm(1)), None);
    }

    #[test]
    fn odd_provider_ids_delete_nothing(id in odd::text(&[&vm(0).provider_id(), &vm(1).provider_id(), "aws:///i-1"])) {
        let mut world = World::running(2);
        world.edit(CHILD_KIND, "p-0", json!({"spec": {"providerID": id}}));
        world.edit("Node", "p-1", json!({"spec": {"providerID": id}}));
        world.edit_pool(json!({"spec": {"providerID": id, "providerIDList": [id]}}));
        assert_harmless(&mut world);
    }

    #[test]
    fn odd_versions_and_huge_annotations_delete_nothing(
        version in odd::text(&["v1.33.4"]),
        record in odd::text(&[r#"{"a": "b"}"#, r#"["system"]"#, r#"{"p-0": "9999-12-30T00:00:00Z"}"#, &json!((0..20_000).collect::<Vec<_>>()).to_string()]),
    ) {
        let mut world = World::running(1);
        world.edit("MachinePool", "p", json!({"spec": {"template": {"spec": {"version": version}}}}));
        let annotations = json!({APPLIED_TAGS: record, APPLIED_IDENTITIES: record, CUSTOM_DATA_ANNOTATION: record, REMOVING: record});
        world.edit_pool(json!({"metadata": {"annotations": annotations}, "spec": {"template": {"image": null}}}));
        assert_harmless(&mut world);
    }

    #[test]
    fn a_damaged_spec_deletes_nothing(spec in odd::json(spec())) {
        let mut world = World::running(1);
        world.edit_pool(json!({"spec": spec}));
        assert_harmless(&mut world);
    }
}

#[test]
fn a_message_that_quotes_the_spec_stays_one_short_line() {
    let mut world = World::running(1);
    world.edit_template(json!({"vmSize": "a\n".repeat(500_000)}));
    assert_harmless(&mut world);
    assert!(world.complaint().starts_with("Azure offers no VM size a a"));
}

use std::collections::BTreeSet;

use refit_azure::model::{Disk, DiskEncryptionSet, NetworkInterface, Subnet, VirtualMachine, VmExtension};
use refit_azure::{Error, Kind, Reason, ResourceId};
use refit_sandbox::azure::{Azure, Effect, Fault, LOCATION, Options, SUBSCRIPTION};
use serde_json::json;

use crate::world::{World, reply};

/// Five VMs, on three pages.
async fn paged() -> (World, BTreeSet<ResourceId>) {
    let world = World::with(Options { page_size: 2, ..Options::default() }).await;
    let ids = ["a", "B", "c", "d", "e"].map(|name| world.add_vm(name)).into();
    (world, ids)
}

#[tokio::test]
async fn a_listing_has_every_page_in_whatever_case() {
    let (world, ids) = paged().await;
    let vms = world.vms().await.unwrap();
    assert_eq!(vms.iter().map(|vm| vm.id.clone()).collect::<BTreeSet<_>>(), ids);
    assert_eq!((vms.len(), vms[0].id.resource_group()), (5, Some("NODES")));
    assert_eq!(world.statuses(), [200; 3]);

    let disks: Vec<Disk> = world.client.list(&world.group).await.unwrap();
    assert_eq!(disks.into_iter().filter_map(|disk| disk.managed_by).collect::<BTreeSet<_>>(), ids);
    let nics: Vec<NetworkInterface> = world.client.list(&world.group).await.unwrap();
    assert_eq!(nics[0].id, vms[0].properties.network_profile.network_interfaces[0].id);
    assert_eq!(nics[0].tags.get("theirs"), Some("x"));
}

#[tokio::test]
async fn a_listing_with_a_bad_page_is_an_error() {
    let (world, _) = paged().await;
    for effect in [
        Effect::refuse(500, "InternalError"),
        Effect::refuse(404, "NotFound"),
        Effect::LoseReply,
        reply(200, &[], "{}"),
        reply(200, &[], r#"{"value": [{"id": "#),
        reply(200, &[], json!({"value": [{"name": "no ID"}]})),
        reply(200, &[], json!({"value": {}})),
        reply(200, &[], json!({"value": [], "nextLink": 7})),
        reply(200, &[], "<html>Sign in</html>"),
        reply(204, &[], ""),
        Effect::Throttle { seconds: 60 },
    ] {
        world.once("GET", "$skiptoken=b", effect.clone());
        assert_eq!(world.vms().await.map_err(|error| error.reason()), Err(Reason::Other), "{effect:?}");
    }
}

#[tokio::test]
async fn a_throttled_page_is_asked_for_again() {
    let (world, _) = paged().await;
    world.once("GET", "$skiptoken", Effect::Throttle { seconds: 0 });
    assert_eq!(world.vms().await.unwrap().len(), 5);
    assert_eq!(world.statuses(), [200, 429, 200, 200]);
}

#[tokio::test]
async fn pages_that_go_round_in_a_circle_are_an_error() {
    let world = World::new().await;
    let page = json!({"value": [], "nextLink": format!("{}/again", world.azure.endpoint())});
    world.azure.inject(Fault::new("GET", "", reply(200, &[], page)));
    assert_eq!(world.vms().await, Err(Error::Malformed("the pages of a listing never end".into())));
}

#[tokio::test]
async fn a_huge_reply_or_link_is_refused_by_name() {
    let world = World::new().await;
    let link = format!("{}/{}", world.azure.endpoint(), "a".repeat(16 << 10));
    for (effect, cause) in [
        (reply(200, &[], " ".repeat((32 << 20) + 1)), "it is larger than 32 MiB"),
        (reply(200, &[], json!({"value": [], "nextLink": link})), "a link is longer than 16 KiB"),
    ] {
        world.once("GET", "", effect);
        assert_eq!(world.vms().await, Err(Error::Malformed(cause.into())));
    }
}

#[tokio::test]
async fn a_token_follows_no_link_or_redirect_to_another_origin() {
    let (world, other) = (World::new().await, Azure::start().await.unwrap());
    let elsewhere = format!("{}/page", other.endpoint());
    world.once("GET", "", reply(200, &[], json!({"value": [], "nextLink": elsewhere})));
    assert_eq!(
        world.vms().await,
        Err(Error::ForeignLink { found: other.endpoint(), allowed: world.azure.endpoint() })
    );
    world.once("GET", "", reply(302, &[("location", &elsewhere)], ""));
    assert_eq!(world.vms().await.unwrap_err().to_string(), "Azure answered 302");
}

#[tokio::test]
async fn only_azures_own_404_is_absence() {
    let world = World::new().await;
    let (vm, missing) = (world.add_vm("a"), world.id(Kind::VirtualMachine, "b"));
    let lost_group = ResourceId::of_group(SUBSCRIPTION, "lost").unwrap();
    for id in [&missing, &lost_group.child(Kind::VirtualMachine, "a").unwrap()] {
        assert_eq!(world.client.get::<VirtualMachine>(id).await, Ok(None));
        assert_eq!(
            world.client.get::<VmExtension>(&id.child(Kind::VmExtension, "e").unwrap()).await,
            Ok(None)
        );
    }
    assert_eq!(world.client.list::<Disk>(&lost_group).await.unwrap_err().reason(), Reason::NotFound);

    for effect in [
        reply(404, &[], "<html>no route</html>"),
        Effect::refuse(404, "SubscriptionNotFound"),
        Effect::refuse(403, "AuthorizationFailed"),
        Effect::refuse(503, "ServiceUnavailable"),
        Effect::LoseReply,
        reply(200, &[], "null"),
        Effect::Throttle { seconds: 60 },
    ] {
        world.once("GET", "", effect.clone());
        assert!(world.client.get::<VirtualMachine>(&vm).await.is_err(), "{effect:?}");
    }
}

#[tokio::test]
async fn an_id_of_another_type_is_not_requested() {
    let world = World::new().await;
    let error = world.client.get::<Subnet>(&world.add_vm("a")).await.unwrap_err();
    assert!(error.to_string().ends_with("is not a Microsoft.Network/virtualNetworks/subnets"));
    assert!(world.azure.requests().is_empty());
}

#[tokio::test]
async fn a_name_reaches_the_server_as_text() {
    let world = World::new().await;
    let subnet = world.id(Kind::VirtualNetwork, "Réseau (1)").child(Kind::Subnet, "a?b#c%2F+&").unwrap();
    let keys = world.id(Kind::DiskEncryptionSet, "keys");
    for id in [&subnet, &keys] {
        world.azure.put(id.as_str(), json!({})).unwrap();
    }
    assert_eq!(world.read::<Subnet>(&subnet).await.id, subnet);
    assert_eq!(world.read::<DiskEncryptionSet>(&keys).await.id, keys);
}

#[tokio::test]
async fn nulls_and_unknown_states_do_not_fail_a_listing() {
    let world = World::new().await;
    let odd = json!({"tags": null, "identity": null, "zones": null, "properties": {"provisioningState": "Migrating"}});
    world.azure.put(world.id(Kind::VirtualMachine, "odd").as_str(), odd).unwrap();
    let vm = world.vms().await.unwrap().remove(0);
    assert!(vm.tags.is_empty());
    assert_eq!(vm.properties.provisioning_state.unwrap().to_string(), "Migrating");
}

#[tokio::test]
async fn both_kinds_of_gallery_are_listed() {
    let world = World::with(Options { page_size: 1, ..Options::default() }).await;
    for (version, published) in
        [("1", Some("2025-01-02T03:04:05.1234567+00:00")), ("2", Some("soon")), ("3", None)]
    {
        world.azure.add_community_image("gallery", "image", version, published).unwrap();
        world.azure.add_node_image("AKSUbuntu", "2404gen2containerd", version).unwrap();
    }
    let versions =
        world.client.community_image_versions(SUBSCRIPTION, LOCATION, "gallery", "image").await.unwrap();
    let dates: Vec<_> = versions.iter().map(|version| version.properties.published_date).collect();
    assert_eq!(dates, ["2025-01-02T03:04:05.1234567Z".parse().ok(), None, None]);
    let images = world.client.node_image_versions(SUBSCRIPTION, LOCATION).await.unwrap();
    assert_eq!(images.iter().map(|image| &*image.version).collect::<Vec<_>>(), ["1", "2", "3"]);
}

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use refit_azure::{Credential, Secret, Variables};
use refit_runtime::{Key, Shard};
use serde_json::{Value, json};

use super::world::World;
use crate::filter::WATCH_FILTER;
use crate::scale_sets::names::{CHILD_KIND, POOL_KIND};
use crate::scale_sets::pool::Needs;

fn needs(world: &World) -> Needs {
    Needs::of(&world.snapshot(), &Key::new("ns", "p")).unwrap()
}

fn use_service_principal(world: &mut World) {
    world.edit(
        "Identity",
        "i",
        json!({"spec": {"type": "ServicePrincipal", "clientSecret": {"name": "credential"}}}),
    );
    world.edit("Secret", "credential", json!({"data": {"clientSecret": BASE64_STANDARD.encode("hunter2")}}));
}

fn cloud_config(world: &World) -> Value {
    let text = world.get("Secret", "p-azure-json")["data"]["azure.json"].as_str().unwrap();
    serde_json::from_slice(&BASE64_STANDARD.decode(text).unwrap()).unwrap()
}

#[test]
fn a_namespace_that_is_not_allowed_reads_no_secret_and_never_signs_in() {
    for (allowed, is_allowed) in [
        (Value::Null, false),
        (json!({}), true),
        (json!({"list": []}), false),
        (json!({"list": ["ns"]}), true),
        (json!({"list": ["other"], "selector": {}}), false),
        (json!({"selector": {"matchLabels": {"team": "a"}}}), true),
        (
            json!({"selector": {"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["a"]}]}}),
            false,
        ),
        (json!({"selector": {"matchExpressions": [{"key": "team", "operator": "Like"}]}}), false),
    ] {
        let mut world = World::new(1);
        use_service_principal(&mut world);
        world.edit("Namespace", "ns", json!({"metadata": {"labels": {"team": "a"}}}));
        world.edit("Identity", "i", json!({"spec": {"allowedNamespaces": allowed}}));
        assert_eq!(needs(&world) != Needs::default(), is_allowed, "{allowed}");
        assert_eq!(world.step().len(), if is_allowed { 2 } else { 0 }, "{allowed}");
    }
}

#[test]
fn a_slip_in_the_identities_takes_none_away_and_gives_nodes_no_secret() {
    let id = "/subscriptions/s/resourceGroups/g/providers/Microsoft.ManagedIdentity/userAssignedIdentities/a";
    for spec in [json!({"userAssignedIdentities": [{"providerID": id}]}), json!({"identity": "UserAssigned"})]
    {
        let mut world = World::running(1);
        use_service_principal(&mut world);
        world.edit_pool(json!({"spec": spec}));
        assert_eq!(world.step(), [""; 0]);
        assert!(world.complaint().contains("spec.userAssignedIdentities"), "{}", world.complaint());
        assert_eq!(cloud_config(&world)["aadClientSecret"], Value::Null);
    }
}

#[test]
fn a_final_newline_is_no_part_of_a_secret_or_a_subscription() {
    let mut world = World::new(1);
    use_service_principal(&mut world);
    world.edit(
        "Secret",
        "credential",
        json!({"data": {"clientSecret": BASE64_STANDARD.encode("hunter2\n")}}),
    );
    world.edit("AzureCluster", "c", json!({"spec": {"subscriptionID": "s\n"}}));
    assert_eq!(world.write().unwrap().resource().subscription(), "s");
    assert_eq!(cloud_config(&world)["aadClientSecret"], "hunter2");
}

#[test]
fn the_only_subnet_is_stored_so_that_a_second_one_changes_nothing() {
    let mut world = World::running(0);
    let subnets = json!([{"name": "other", "role": "node"}, {"name": "nodes", "role": "node"}]);
    world.edit("AzureCluster", "c", json!({"spec": {"networkSpec": {"subnets": subnets}}}));
    world.set = Value::Null;
    assert!(world.write().unwrap().to_string().contains("/subnets/nodes"));
}

#[test]
fn a_pool_that_was_always_refused_can_be_deleted_and_one_with_a_scale_set_waits() {
    for (mut world, finalizers) in [(World::new(0), 0), (World::running(0), 1)] {
        world.edit("Identity", "i", json!({"spec": {"allowedNamespaces": null}}));
        world.step();
        world.mark_deleted(POOL_KIND, "p");
        assert_eq!(world.step(), [""; 0]);
        assert_eq!(world.pool()["metadata"]["finalizers"].as_array().unwrap().len(), finalizers);
    }
}

#[test]
fn the_filter_needs_the_pool_its_machine_pool_and_its_cluster() {
    let mut world = World::running(1);
    world.distort =
        |snapshot| snapshot.shard = Shard { watch_filter: Some("refit".into()), ..Shard::default() };
    world.mark_deleted(CHILD_KIND, "p-0");
    for (kind, name) in [(POOL_KIND, "p"), ("MachinePool", "p"), ("Cluster", "c")] {
        assert_eq!((world.reconcile(), needs(&world)), (Vec::new(), Needs::default()));
        world.edit(kind, name, json!({"metadata": {"labels": {WATCH_FILTER: "refit"}}}));
    }
    assert!(world.write().is_some());
}

#[test]
fn a_namespace_and_a_selector_leave_other_clusters_alone() {
    let mut world = World::running(1);
    world.mark_deleted(CHILD_KIND, "p-0");
    world.distort = |snapshot| snapshot.shard.namespace = Some("elsewhere".into());
    assert_eq!((world.reconcile(), needs(&world)), (Vec::new(), Needs::default()));
    world.distort = |snapshot| snapshot.shard.selector = [("tier", "edge")].into_iter().collect();
    assert_eq!((world.reconcile(), needs(&world)), (Vec::new(), Needs::default()));
    world.edit("Cluster", "c", json!({"metadata": {"labels": {"tier": "edge"}}}));
    assert!(world.write().is_some());
}

#[tokio::test]
async fn each_type_of_identity_gives_its_credential() {
    let folder = tempfile::tempdir().unwrap();
    let (certificate, bundle) = (folder.path().join("pem"), folder.path().join("json"));
    std::fs::write(&certificate, "from a file").unwrap();
    let fields =
        json!({"tenant_id": "t", "client_id": "app", "client_secret": BASE64_STANDARD.encode("bundled")});
    std::fs::write(&bundle, fields.to_string()).unwrap();

    let (tenant_id, client_id) = (|| "t".to_owned(), || "app".to_owned());
    let pem = |text| Credential::Certificate {
        tenant_id: tenant_id(),
        client_id: client_id(),
        pem: Secret::new(text),
    };
    let secret =
        Credential::Secret { tenant_id: tenant_id(), client_id: client_id(), secret: Secret::new("hunter2") };
    let token_file = "/var/run/secrets/azure/tokens/azure-identity-token".into();
    for (spec, expected) in [
        (
            json!({"type": "WorkloadIdentity"}),
            Credential::WorkloadIdentity { tenant_id: tenant_id(), client_id: client_id(), token_file },
        ),
        (
            json!({"type": "UserAssignedMSI"}),
            Credential::ManagedIdentity { client_id: Some(client_id()), endpoint: None },
        ),
        (json!({"type": "ManualServicePrincipal"}), secret),
        (json!({"type": "ServicePrincipalCertificate"}), pem("hunter2")),
        (json!({"type": "ServicePrincipalCertificate", "certPath": certificate}), pem("from a file")),
        (
            json!({"type": "UserAssignedIdentityCredential", "userAssignedIdentityCredentialsPath": bundle}),
            pem("bundled"),
        ),
    ] {
        let mut world = World::new(1);
        use_service_principal(&mut world);
        world.edit("Identity", "i", json!({"spec": spec}));
        // This only builds the value. Nothing signs in.
        let credential =
            needs(&world).poll_spec.unwrap().target.login.credential(&Variables::default()).await;
        assert_eq!(credential, Ok(expected), "{spec}");
    }
}

#[test]
fn the_cloud_config_follows_the_cluster_unless_it_is_the_users() {
    let mut world = World::running(0);
    assert_eq!([&cloud_config(&world)["aadClientId"], &cloud_config(&world)["subnetName"]], ["app", "nodes"]);
    use_service_principal(&mut world);
    let limit = |name| json!({"name": name, "config": {"cloudProviderRateLimitQPS": "1200m", "cloudProviderRateLimit": false}});
    let overrides = json!({
        "rateLimits": [limit("defaultRateLimit"), limit("diskRateLimit")],
        "backOffs": {"cloudProviderBackoffExponent": "2"},
    });
    world.edit("AzureCluster", "c", json!({"spec": {"cloudProviderConfigOverrides": overrides}}));
    assert!(!format!("{:?}", world.reconcile()).contains("hunter2"));
    let config = cloud_config(&world);
    assert_eq!(config["aadClientSecret"], "hunter2");
    assert_eq!(
        [&config["cloudProviderRateLimitQPS"], &config["cloudProviderBackoffExponent"]],
        [&json!(1.2), &json!(2)]
    );
    assert_eq!(config["diskRateLimit"], json!({"cloudProviderRateLimitQPS": 1.2}));
    assert_eq!(world.reconcile(), []);

    world.edit("Secret", "p-azure-json", json!({"metadata": {"labels": null}, "data": {"azure.json": ""}}));
    assert_eq!(world.reconcile(), []);
}

#[test]
fn a_poller_whose_identity_was_withdrawn_or_replaced_deletes_nothing() {
    for spec in [json!({"allowedNamespaces": null}), json!({"clientID": "other"})] {
        for (kind, name) in [(CHILD_KIND, "p-0"), (POOL_KIND, "p")] {
            let mut world = World::running(1);
            world.distort = |it| it.azure.target = World::new(1).snapshot().azure.target;
            world.mark_deleted(kind, name);
            assert!(world.write().is_some());
            world.edit("Identity", "i", json!({"spec": spec}));
            assert_eq!(world.write(), None, "{kind} {spec}");
        }
    }
}

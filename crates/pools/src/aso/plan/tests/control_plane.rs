//! Control planes, their kubeconfigs, and the cluster that copies their endpoint.

use refit_azure::Secret;
use refit_runtime::Unknown;

use super::world::*;
use crate::aso::plan::with_token;

const WITH_EXEC: &str = "users: [{name: u, user: {exec: {command: kubelogin}}}]";

fn applied(world: &World) -> &Value {
    &world.get(MANAGED_CLUSTER, "c")["spec"]
}

fn provision(world: &mut World) {
    let status =
        json!({"fqdn": "c.test", "currentKubernetesVersion": "1.33.4", "agentPoolProfiles": [{"name": "p"}]});
    for _ in ["with profiles", "without"] {
        world.settle(Role::ControlPlane);
        world.succeed(MANAGED_CLUSTER, "c", &status);
    }
}

fn with_user_credentials() -> World {
    let mut world = World::new();
    let secrets = json!({"userCredentials": {"name": "from-aso", "key": "config"}});
    world.embed(Role::ControlPlane, &json!({"spec": {"operatorSpec": {"secrets": secrets}}}));
    provision(&mut world);
    world
}

fn disable_local_accounts(world: &mut World) {
    world.succeed(
        MANAGED_CLUSTER,
        "c",
        &json!({"aadProfile": {"managed": true}, "disableLocalAccounts": true}),
    );
}

#[test]
fn a_new_cluster_gets_its_version_networks_pools_and_a_place_for_credentials() {
    let mut world = World::new();
    world.add_pool("a");
    world.set(CONTROL_PLANE, "c", &json!({"spec": {"version": "v1.33.4"}}));
    let network = json!({"services": {"cidrBlocks": ["10.0.0.0/16", "fd00::/108"]}, "pods": {"cidrBlocks": ["10.1.0.0/16"]}});
    world.set("Cluster", "c", &json!({"spec": {"clusterNetwork": network}}));
    world.settle(Role::ControlPlane);
    let profile = |name| json!({"name": name, "count": 2, "orchestratorVersion": "1.33.4"});
    assert_eq!(
        *applied(&world),
        json!({
            "location": "westus",
            "kubernetesVersion": "1.33.4",
            "networkProfile": {"serviceCidr": "10.0.0.0/16", "podCidr": "10.1.0.0/16"},
            "agentPoolProfiles": [profile("a"), profile("p")],
            "operatorSpec": {"secrets": {"adminCredentials": {"name": "c-kubeconfig", "key": "value"}}},
        })
    );
    provision(&mut world);
    assert!(applied(&world)["agentPoolProfiles"].is_null());
}

#[test]
fn what_cluster_api_decides_may_not_be_embedded() {
    for (spec, path) in [
        (json!({"kubernetesVersion": "1.30"}), "kubernetesVersion is"),
        (json!({"networkProfile": {"podCidr": "x"}}), "networkProfile.podCidr is"),
        (json!({"agentPoolProfiles": []}), "agentPoolProfiles must not"),
    ] {
        let mut world = World::new();
        world.set(CONTROL_PLANE, "c", &json!({"spec": {"version": "v1.33.4"}}));
        world.set("Cluster", "c", &json!({"spec": {"clusterNetwork": {"pods": {"cidrBlocks": ["y"]}}}}));
        world.embed(Role::ControlPlane, &json!({"spec": spec}));
        world.settle(Role::ControlPlane);
        assert!(world.problem(Role::ControlPlane).starts_with(&format!("spec.resources[0].spec.{path}")));
        assert!(applied(&world).is_null());
    }
}

#[test]
fn a_bad_pool_holds_up_only_the_clusters_creation() {
    let mut world = World::new();
    world.embed(Role::Pool, &json!({"spec": {"count": 5}}));
    world.settle(Role::ControlPlane);
    assert!(
        world.problem(Role::ControlPlane).starts_with("in the pool p, spec.resources[0].spec.count is 5")
    );

    world.set(MANAGED_CLUSTER, "c", &json!({"status": {"agentPoolProfiles": [{}]}}));
    world.settle(Role::ControlPlane);
    assert_eq!(world.problem(Role::ControlPlane), "");
}

#[test]
fn the_control_plane_is_ready_with_its_kubeconfig_and_the_cluster_with_its_endpoint() {
    let mut world = with_user_credentials();
    world.settle(Role::Cluster);
    world.succeed("ResourceGroup", "c", &json!({}));
    assert_eq!(world.settle(Role::Cluster), ["report not ready"]);
    assert_eq!(world.settle(Role::ControlPlane), ["report not ready"]);

    world.store_secret("from-aso", "config", "first");
    assert_eq!(world.settle(Role::ControlPlane), ["store the Secret c-kubeconfig", "report ready"]);
    let (status, endpoint) =
        (&world.get(CONTROL_PLANE, "c")["status"], json!({"host": "c.test", "port": 443}));
    assert_eq!([&status["initialized"], &status["version"]], [&json!(true), &json!("v1.33.4")]);
    assert_eq!(world.settle(Role::Cluster), ["record the endpoint c.test", "report ready"]);
    assert_eq!(world.get(Role::Cluster.kind(), "c")["spec"]["controlPlaneEndpoint"], endpoint);

    world.store_secret("from-aso", "config", "rotated");
    assert_eq!(world.settle(Role::ControlPlane), ["store the Secret c-kubeconfig"]);
}

#[test]
fn a_token_is_renewed_when_due_even_during_an_upgrade() {
    let renewal = "store the Secret c-kubeconfig with a new token".to_owned();
    let mut world = with_user_credentials();
    disable_local_accounts(&mut world);
    world.store_secret("from-aso", "config", WITH_EXEC);
    world.settle(Role::ControlPlane);
    assert!(world.problem(Role::ControlPlane).contains("in the Secret aso-credential"));

    world.store_secret("aso-credential", "AZURE_CLIENT_SECRET", "hunter2");
    assert!(!format!("{:?}", world.plan(Role::ControlPlane)).contains("hunter2"));
    assert!(world.settle(Role::ControlPlane).contains(&renewal));

    world.set(CONTROL_PLANE, "c", &json!({"spec": {"version": "v1.34.3"}}));
    world.wait(60);
    assert!(!world.settle(Role::ControlPlane).contains(&renewal));
    world.store.now = world.plan(Role::ControlPlane).wake_at.unwrap();
    assert_eq!(world.settle(Role::ControlPlane), [renewal]);
}

#[test]
fn a_token_is_renewed_through_a_bad_edit() {
    let edits: [fn(&mut Value); 4] = [
        |resources| resources[0]["metadata"] = Value::Null,
        |resources| resources[0]["apiVersion"] = json!("containerservice.azure.com/v1api19990101"),
        |resources| *resources = json!([]),
        |resources| *resources = json!([resources[0], resource_group("forbidden")]),
    ];
    for edit in edits {
        let mut world = with_user_credentials();
        world.unknown.insert("v1api19990101", Unknown::Absent("managedclusters".into()));
        world.unknown.insert("ResourceGroup", Unknown::Failed("forbidden".into()));
        disable_local_accounts(&mut world);
        world.store_secret("from-aso", "config", WITH_EXEC);
        world.store_secret("aso-credential", "AZURE_CLIENT_SECRET", "hunter2");
        world.settle(Role::ControlPlane);

        let mut resources = world.get(CONTROL_PLANE, "c")["spec"]["resources"].clone();
        edit(&mut resources);
        world.embed_all(Role::ControlPlane, &resources);
        world.settle(Role::ControlPlane);
        world.wait(60);
        world.settle(Role::ControlPlane);
        assert_ne!(world.problem(Role::ControlPlane), "");
        world.store.now = world.plan(Role::ControlPlane).wake_at.unwrap();
        assert_eq!(world.settle(Role::ControlPlane), ["store the Secret c-kubeconfig with a new token"]);
    }
}

#[test]
fn a_token_needs_a_secret_that_aso_does_not_write() {
    let mut world = World::new();
    provision(&mut world);
    disable_local_accounts(&mut world);
    world.settle(Role::ControlPlane);
    assert!(world.problem(Role::ControlPlane).contains("Refit has to write the Secret c-kubeconfig itself"));
}

#[test]
fn a_token_replaces_the_call_to_kubelogin() {
    let rewritten = |text| with_token(&Secret::new(text), &Secret::new("t"));
    assert_eq!(rewritten(WITH_EXEC).unwrap().expose(), r#"{"users":[{"name":"u","user":{"token":"t"}}]}"#);
    for text in ["", "3", "users: [1]", "{"] {
        assert!(rewritten(text).is_err());
    }
}

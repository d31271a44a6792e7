use proptest::prelude::*;
use refit_azure::Secret;
use refit_model::odd;

use super::world::*;
use crate::aso::plan::with_token;

const KUBECONFIG: &str = "users:\n- name: a\n  user: &u {exec: {command: hunter2}}\n- {name: b, user: *u}\n";

fn managed_cluster() -> Value {
    let metadata = json!({"name": "c", "annotations": {"a": "b"}, "ownerReferences": [{"name": "x"}]});
    let spec = json!({"networkProfile": {"podCidr": "a"}, "operatorSpec": {"secrets": {"userCredentials": {"name": "u"}}}});
    json!({"apiVersion": AKS_VERSION, "kind": MANAGED_CLUSTER, "metadata": metadata, "spec": spec})
}

proptest! {
    #![proptest_config(odd::config(128))]

    #[test]
    fn a_damaged_manifest_is_applied_or_named_and_prunes_nothing(
        pool in odd::json(agent_pool("p")),
        cluster in odd::json(managed_cluster()),
        is_paused: bool,
    ) {
        let mut world = World::with_ready_pool();
        world.set("Cluster", "c", &json!({"spec": {"paused": is_paused}}));
        for (role, manifest) in [(Role::Pool, pool), (Role::ControlPlane, cluster)] {
            world.embed_all(role, &json!([manifest]));
            for effect in world.plan(role).effects {
                prop_assert!(!matches!(effect, Effect::Delete { .. }), "{effect}");
                if let Effect::Write(write) = effect {
                    let patch = write.object_patch();
                    prop_assert!(patch["metadata"]["annotations"][PROBLEM].as_str().is_none_or(odd::is_presentable));
                    prop_assert!(patch["spec"]["providerIDList"].is_null());
                }
            }
        }
    }

    #[test]
    fn odd_ids_versions_and_records_unlist_no_node_and_prune_nothing(
        id in odd::text(&["azure:///a"]),
        version in odd::text(&["v1.33.4"]),
        kinds in odd::text(&["ManagedClustersAgentPool.v1api20240901.containerservice.azure.com"]),
    ) {
        let mut world = World::with_ready_pool();
        world.set("Node", "a", &json!({"spec": {"providerID": id}}));
        world.set("MachinePool", "p", &json!({"spec": {"template": {"spec": {"version": version}}}}));
        world.set(POOL, "p", &annotated(OWNED_KINDS, kinds));
        prop_assert!(world.settle(Role::Pool).iter().all(|effect| !effect.starts_with("delete")));
        prop_assert_eq!(world.pool()["spec"]["providerIDList"].as_array().unwrap().len(), 2);
    }

    #[test]
    fn a_kubeconfig_gets_a_token_for_each_user_or_is_refused(text in odd::text(&[KUBECONFIG])) {
        if let Ok(text) = with_token(&Secret::new(text), &Secret::new("t")) {
            let file: Value = serde_json::from_str(text.expose()).unwrap();
            let mut users = file["users"].as_array().unwrap().iter().map(|entry| &entry["user"]);
            prop_assert!(users.all(|user| user["token"] == "t" && user["exec"].is_null()));
        }
    }
}

#[test]
fn a_kubeconfig_that_nests_or_expands_without_end_is_refused() {
    let level = |n: usize| format!("a{}: &a{0} [{}]\n", n + 1, vec![format!("*a{n}"); 10].join(","));
    let laughs = format!("users: []\na0: &a0 x\n{}", (0..12).map(level).collect::<String>());
    for text in [laughs, format!("users: []\na: {}{}", "[".repeat(100_000), "]".repeat(100_000))] {
        assert!(with_token(&Secret::new(text), &Secret::new("t")).is_err());
    }
}

#[test]
fn too_many_entries_or_kinds_are_refused_by_name() {
    let entry = |n: usize, kinds: usize| {
        let mut entry = resource_group(&n.to_string());
        entry["kind"] = json!(format!("Kind{}", n % kinds));
        entry
    };
    let recorded: Vec<_> = (0..5000).map(|n| format!("Kind{n}.v1api20200601.resources.azure.com")).collect();
    for (patch, problem) in [
        (
            json!({"spec": {"resources": (0..1001).map(|n| entry(n, 1)).collect::<Vec<_>>()}}),
            "over 1000 entries",
        ),
        (
            json!({"spec": {"resources": (0..101).map(|n| entry(n, 101)).collect::<Vec<_>>()}}),
            "over 100 kinds",
        ),
        (annotated(OWNED_KINDS, recorded.join(";")), "lists over 300 kinds"),
    ] {
        let mut world = World::with_ready_pool();
        world.set(POOL, "p", &patch);
        assert_eq!(world.settle(Role::Pool).len(), 2);
        assert!(world.problem(Role::Pool).contains(problem), "{}", world.problem(Role::Pool));
    }
}

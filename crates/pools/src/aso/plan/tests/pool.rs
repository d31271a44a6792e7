//! What a MachinePool decides, and what the autoscaler does.

use super::world::*;
use crate::machine_pool::REPLICAS_MANAGED_BY;

fn manager(world: &World) -> &Value {
    &world.get("MachinePool", "p")["metadata"]["annotations"][REPLICAS_MANAGED_BY]
}

fn applied<'a>(world: &'a World, field: &str) -> &'a Value {
    &world.get(AGENT_POOL, "p")["spec"][field]
}

#[test]
fn a_new_pool_takes_three_writes_and_records_its_intent_first() {
    let mut world = World::with_nodes();
    assert_eq!(
        world.settle(Role::Pool),
        [
            "add the finalizer, block clusterctl move, record the kinds owned, list 2 Nodes",
            "create ManagedClustersAgentPool p"
        ]
    );
    world.succeed(AGENT_POOL, "p", &json!({}));
    assert_eq!(world.settle(Role::Pool), ["report ready"]);

    assert_eq!(
        world.get(AGENT_POOL, "p")["spec"],
        json!({"azureName": "p", "owner": {"name": "c"}, "count": 2, "orchestratorVersion": "1.33.4"})
    );
    let resource = json!({"group": "containerservice.azure.com", "version": "v1api20240901", "kind": AGENT_POOL, "name": "p"});
    assert_eq!(
        world.pool()["status"],
        json!({"ready": true, "replicas": 2, "resources": [{"resource": resource, "ready": true}]})
    );
}

#[test]
fn what_the_machine_pool_leaves_unset_is_the_users() {
    let mut world = World::with_nodes();
    world.set("MachinePool", "p", &json!({"spec": {"replicas": null, "template": null}}));
    world.embed(Role::Pool, &json!({"spec": {"count": 7, "orchestratorVersion": "1.30"}}));
    world.settle(Role::Pool);
    assert_eq!(
        (applied(&world, "count"), applied(&world, "orchestratorVersion")),
        (&json!(7), &json!("1.30"))
    );
}

#[test]
fn a_differing_value_is_reported_with_path_values_and_cause() {
    for (spec, problem) in [
        (
            json!({"count": 5}),
            "spec.resources[0].spec.count is 5 but must be 2, because spec.replicas of the MachinePool p is 2",
        ),
        (
            json!({"orchestratorVersion": "1.30"}),
            r#"spec.resources[0].spec.orchestratorVersion is "1.30" but must be "1.33.4", because spec.template.spec.version of the MachinePool p is v1.33.4"#,
        ),
    ] {
        let mut world = World::with_nodes();
        world.embed(Role::Pool, &json!({"spec": spec}));
        world.settle(Role::Pool);
        assert_eq!(world.problem(Role::Pool), format!("{problem}; remove it or make it match"));
        assert!(world.get(AGENT_POOL, "p").is_null());

        world.embed(Role::Pool, &json!({"spec": {"count": 2, "orchestratorVersion": "1.33.4"}}));
        world.settle(Role::Pool);
        assert_eq!((world.problem(Role::Pool), applied(&world, "count")), ("", &json!(2)));
    }
}

#[test]
fn a_pool_needs_an_agent_pool() {
    let mut world = World::with_ready_pool();
    world.embed_all(Role::Pool, &json!([resource_group("g")]));
    assert_eq!(
        world.settle(Role::Pool),
        ["report a problem: spec.resources has no ManagedClustersAgentPool; add one", "report not ready"]
    );
}

#[test]
fn the_autoscaler_gets_a_first_count_and_then_has_its_own_written_back() {
    let mut world = World::with_nodes();
    world.embed(Role::Pool, &json!({"spec": {"enableAutoScaling": true}}));
    world.settle(Role::Pool);
    assert_eq!((manager(&world), applied(&world, "count")), (&json!("aks"), &json!(2)));

    world.succeed(AGENT_POOL, "p", &json!({"count": 2}));
    world.settle(Role::Pool);
    assert!(applied(&world, "count").is_null());
    world.succeed(AGENT_POOL, "p", &json!({"count": 5}));
    world.settle(Role::Pool);
    assert_eq!(world.get("MachinePool", "p")["spec"]["replicas"], 5);

    world.embed(Role::Pool, &json!({"spec": {"enableAutoScaling": false}}));
    world.settle(Role::Pool);
    assert_eq!((manager(&world), applied(&world, "count")), (&Value::Null, &json!(5)));
}

#[test]
fn another_manager_keeps_its_annotation_and_excludes_the_autoscaler() {
    let mut world = World::with_ready_pool();
    world.set("MachinePool", "p", &annotated(REPLICAS_MANAGED_BY, "other"));
    world.settle(Role::Pool);
    assert_eq!((manager(&world), applied(&world, "count")), (&json!("other"), &Value::Null));

    world.embed(Role::Pool, &json!({"spec": {"enableAutoScaling": true}}));
    world.settle(Role::Pool);
    assert!(world.problem(Role::Pool).contains(r#"gives its size to "other""#));
    assert_eq!((manager(&world), applied(&world, "enableAutoScaling")), (&json!("other"), &Value::Null));
}

#[test]
fn managed_by_false_means_unmanaged() {
    let mut world = World::with_ready_pool();
    world.set("MachinePool", "p", &annotated(REPLICAS_MANAGED_BY, "false"));
    world.succeed(AGENT_POOL, "p", &json!({"count": 9}));
    assert_eq!(world.settle(Role::Pool), NOTHING);

    world.embed(Role::Pool, &json!({"spec": {"enableAutoScaling": true}}));
    world.settle(Role::Pool);
    assert_eq!(manager(&world), "aks");
}

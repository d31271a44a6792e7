use refit_api::names::{EXCLUDE_FROM_LOAD_BALANCERS, SCALE_DOWN_DISABLED};
use refit_protocol::{Outcome, Step};
use serde_json::{Value, json};

use super::{says, world};
use crate::fixtures::{Host, World, assert_has};

fn marks(world: &World) -> [Value; 2] {
    let metadata = &world.get("Node", "w1")["metadata"];
    [&metadata["annotations"][SCALE_DOWN_DISABLED], &metadata["labels"][EXCLUDE_FROM_LOAD_BALANCERS]]
        .map(Value::clone)
}

#[test]
fn an_undrained_node_is_kept_from_the_autoscaler_if_one_could_remove_it() {
    for (id, expected) in [(json!("azure:///vm"), json!("true")), (Value::Null, Value::Null)] {
        let mut world = world(Some(Host::Hangs(Step::Apply)), &json!({"version": "v1.33.9"}));
        world.patch("Node", "w1", &json!({"spec": {"providerID": id}}));
        assert_eq!(marks(world.settle()), [expected, Value::Null]);
        world.hosts.clear();
        assert_eq!(marks(world.settle()), [Value::Null, Value::Null]);
    }
}

#[test]
fn a_users_own_marks_stay() {
    let mut world = world(None, &json!({"procedure": {"reboot": true}}));
    let own =
        json!({"annotations": {SCALE_DOWN_DISABLED: "false"}, "labels": {EXCLUDE_FROM_LOAD_BALANCERS: ""}});
    world.patch("Node", "w1", &json!({"metadata": own}));
    assert_has(says(&mut world), "Succeeded");
    assert_eq!(marks(&world), ["false", ""]);
}

#[test]
fn a_clouds_load_balancers_get_time_before_the_reboot() {
    let mut world = world(None, &json!({"procedure": {"reboot": true}}));
    world.patch("Node", "w1", &json!({"spec": {"providerID": "azure:///vm"}}));
    world.add(
        "Service",
        json!({"metadata": {"namespace": "apps", "name": "web"}, "spec": {"type": "LoadBalancer"}}),
    );
    assert_eq!(says(&mut world), "Rebooting: waiting for load balancers to let go of the node");
    assert_eq!(marks(&world), ["true", "true"]);
    assert_has(says(world.wait_minutes(1)), "Succeeded");
    assert_eq!(marks(&world), [Value::Null, Value::Null]);
}

#[test]
fn a_worker_that_failed_its_gate_and_cannot_go_back_is_cordoned_although_it_was_never_drained() {
    let procedure = json!({"drain": {"mode": "never"}, "gates": {"queries": ["up{node=\"$node\"}"]}});
    let mut world =
        world(Some(Host::Reports(Step::Restore, Outcome::Untouched)), &json!({"procedure": procedure}));
    world.unwell = vec!["w1".into()];
    assert_has(says(world.settle().wait_minutes(5)), "cannot go back");
    assert_eq!(world.cordoned(), ["w1"]);
}

#[test]
fn a_node_that_the_autoscaler_or_kured_has_taken_is_not_started() {
    let lock = |lock: Value| json!({"metadata": {"namespace": "kube-system", "name": "kured", "annotations": {"weave.works/kured-node-lock": lock.to_string()}}});
    for held in [
        json!({"nodeID": "w1", "TTL": 0}),
        json!({"maxOwners": 2, "locks": [{"nodeID": "w9"}, {"nodeID": "w1"}]}),
    ] {
        let mut world = world(None, &json!({}));
        world.add("DaemonSet", lock(held));
        assert_eq!(says(&mut world), "Staged: waiting: kured is rebooting the node");
        world.patch("DaemonSet", "kured", &lock(json!({"nodeID": "manual"})));
        assert_has(says(&mut world), "Succeeded");
    }
    let mut expiring = world(None, &json!({}));
    let held = json!({"nodeID": "w1", "created": expiring.now, "TTL": 300_000_000_000_i64});
    expiring.add("DaemonSet", lock(held));
    assert_has(says(expiring.settle().wait_minutes(4)), "kured is rebooting");
    assert_has(says(expiring.wait_minutes(1)), "Succeeded");

    let mut world = world(None, &json!({}));
    world.patch("Node", "w1", &json!({"spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler"}]}}));
    assert_eq!(says(&mut world), "Staged: waiting: the autoscaler is removing the node");
}

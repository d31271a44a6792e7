use refit_protocol::Step;
use serde_json::json;

use super::{says, world};
use crate::fixtures::{Host, NEW, World, assert_has, pod};

const APPLYING: Option<Host> = Some(Host::Hangs(Step::Apply));

fn apply_pod(world: &World) -> Option<String> {
    world.names("AgentPod").into_iter().find(|name| name.contains("apply"))
}

/// As a kubelet under pressure does.
fn refuse(world: &mut World) -> &mut World {
    let pod = apply_pod(world.settle()).unwrap();
    let created = json!({"metadata": {"creationTimestamp": world.now}});
    world.edit("AgentPod", &pod, &created);
    world.set_status("AgentPod", &pod, &json!({"phase": "Failed", "reason": "OutOfpods"}));
    world.settle()
}

#[test]
fn a_pod_that_the_kubelet_refuses_is_made_again_after_a_pause() {
    let mut world = world(APPLYING, &json!({}));
    assert_has(
        says(refuse(&mut world)),
        "Applying: the agent has not started: the kubelet refused its pod: OutOfpods",
    );
    assert_eq!(world.applied().len(), 1);
    world.hosts.clear();
    assert_has(says(world.wait_minutes(1)), "Succeeded");
}

#[test]
fn a_host_whose_every_pod_is_refused_is_untouched_and_released() {
    let mut world = world(APPLYING, &json!({}));
    for _ in 0..5 {
        refuse(&mut world).wait_minutes(1);
    }
    assert_eq!(says(&mut world), "Failed: the agent cannot start: the kubelet refused its pod: OutOfpods");
    assert_eq!(world.get("NodeUpdate", "w1")["status"]["host"], "Untouched");
    assert!(world.cordoned().is_empty());
}

#[test]
fn a_refusal_after_a_pod_that_may_have_run_does_not_clear_the_host() {
    let changes: [fn(&mut World); 2] =
        [|world| _ = world.wait_minutes(4), |world| world.set_version("w1", NEW)];
    for change in changes {
        let mut world = world(APPLYING, &json!({}));
        change(world.settle());
        refuse(&mut world).wait_minutes(10);
        assert_has(says(refuse(&mut world)), "Applying");
        assert_has(says(world.wait_minutes(10)), "repair or replace this host");
        assert_eq!(world.cordoned(), ["w1"]);
    }
}

#[test]
fn a_node_that_was_opened_while_its_pod_was_refused_is_drained_again() {
    let mut world = world(APPLYING, &json!({}));
    refuse(&mut world).patch("Node", "w1", &json!({"spec": {"unschedulable": null}}));
    world.add("Pod", pod("late-1", "late", "w1"));
    assert_has(says(world.wait_minutes(1)), "Applying");
    assert_eq!((world.cordoned(), world.names("Pod")), (vec!["w1".to_owned()], vec![]));
}

#[test]
fn a_container_that_a_power_cut_left_unstarted_is_replaced() {
    let mut world = world(APPLYING, &json!({}));
    let pod = apply_pod(world.settle()).unwrap();
    let created = json!({"name": "agent", "containerID": "containerd://1", "state": {"waiting": {}}});
    world.set_status("AgentPod", &pod, &json!({"phase": "Pending", "containerStatuses": [created]}));
    world.hosts.clear();
    assert_has(says(&mut world), "Applying");
    assert_has(says(world.wait_minutes(1)), "Succeeded");
}

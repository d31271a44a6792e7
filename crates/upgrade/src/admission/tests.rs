use refit_api::names;
use refit_protocol::{Outcome, Step};
use refit_runtime::{Key, Reconcile};
use serde_json::{Value, json};

use crate::fixtures::{Host, Memory, NEW, OWN_NAMESPACE, Work, World, assert_has, budget, pod, with};

const KIND: &str = "ClusterUpgrade";

fn says(world: &mut World) -> String {
    world.settle().says(KIND, "up")
}

fn label(world: &mut World, key: &str, values: &[&str]) {
    for (number, value) in (1..).zip(values) {
        world.patch("Node", &format!("w{number}"), &json!({"metadata": {"labels": {key: value}}}));
    }
}

/// The workers that start while none can finish.
fn first_wave(mut world: World, spec: &Value) -> Vec<String> {
    world.hosts.extend(world.names("Node").into_iter().map(|node| (node, Host::Hangs(Step::Apply))));
    world.upgrade("up", spec);
    world.settle().cordoned()
}

fn requesting(pod: Value, cpu: &str) -> Value {
    with(pod, &json!({"spec": {"containers": [{"resources": {"requests": {"cpu": cpu}}}]}}))
}

#[test]
fn nodes_that_share_no_budget_go_together() {
    let mut world = World::of_workers(3);
    for (name, app, node) in [("a-1", "a", "w1"), ("a-2", "a", "w2"), ("b-1", "b", "w3")] {
        world.add("Pod", pod(name, app, node));
    }
    world.add("Budget", budget("a", 1));
    world.add("Budget", budget("b", 1));
    assert_eq!(first_wave(world, &json!({"maxUnavailable": 2})), ["w1", "w3"]);
}

#[test]
fn a_node_whose_budget_has_no_room_lets_others_go_first() {
    let mut world = World::of_workers(2);
    world.add("Pod", pod("a-1", "a", "w1"));
    world.add("Budget", budget("a", 0));
    assert_eq!(first_wave(world, &json!({})), ["w2"]);
}

#[test]
fn a_node_whose_pods_fit_elsewhere_goes_first() {
    let mut world = World::of_workers(2);
    world.patch("Node", "cp", &json!({"spec": {"taints": [{"key": "cp", "effect": "NoSchedule"}]}}));
    world.add("Pod", requesting(pod("big", "big", "w1"), "3"));
    world.add("Pod", requesting(pod("small", "small", "w2"), "1"));
    world.patch("Node", "w2", &json!({"status": {"allocatable": {"cpu": "2"}}}));
    assert_eq!(first_wave(world, &json!({})), ["w2"]);
}

#[test]
fn zones_give_nodes_evenly_and_their_lightest_first() {
    let mut world = World::of_workers(4);
    label(&mut world, "topology.kubernetes.io/zone", &["a", "a", "b", "b"]);
    for (name, node) in [("a", "w1"), ("b", "w3"), ("c", "w3"), ("d", "w3"), ("e", "w4"), ("f", "w4")] {
        world.add("Pod", pod(name, name, node));
    }
    assert_eq!(first_wave(world, &json!({"maxUnavailable": 2})), ["w2", "w4"]);
}

#[test]
fn zones_and_label_groups_limit_a_wave() {
    let zoned = || {
        let mut world = World::of_workers(5);
        label(&mut world, "topology.kubernetes.io/zone", &["b", "a", "b", "a", "a"]);
        world
    };
    assert_eq!(
        first_wave(zoned(), &json!({"maxUnavailable": 9, "oneZoneAtATime": true})),
        ["w2", "w4", "w5"]
    );
    let groups = json!([{"label": "topology.kubernetes.io/zone", "maxUnavailable": "67%"}]);
    assert_eq!(
        first_wave(zoned(), &json!({"maxUnavailable": 9, "groupBudgets": groups})),
        ["w1", "w2", "w4"]
    );
}

#[test]
fn a_group_counts_its_nodes_that_are_down_already() {
    let mut world = World::of_workers(3);
    label(&mut world, "rack", &["a", "a", "b"]);
    world.set_ready("w1", false);
    world.upgrade("up", &json!({"maxUnavailable": 3, "groupBudgets": [{"label": "rack"}]}));
    assert_has(says(&mut world), "the limit of 1 unavailable for rack=a is used up by w1 (NotReady)");
    assert_eq!(world.applied(), ["w3"]);
}

#[test]
fn nodes_under_an_operators_budget_go_one_at_a_time_even_once_drained() {
    let mut world = World::of_workers(3);
    for (app, node) in [("a", "w1"), ("b", "w2")] {
        world.add("Pod", pod(app, app, node));
        let owner = json!({"apiVersion": "v1", "kind": "Database", "name": app, "uid": app});
        world.add("Budget", with(budget(app, 1), &json!({"metadata": {"ownerReferences": [owner]}})));
    }
    assert_eq!(first_wave(world, &json!({"maxUnavailable": 3})), ["w1", "w3"]);
}

#[test]
fn long_jobs_get_their_whole_time_after_the_other_nodes() {
    let mut world = World::of_workers(3);
    let annotated = json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}});
    world.add("Pod", with(pod("training", "ml", "w1"), &annotated));
    world.add("Pod", pod("backup", "backup", "w2"));
    world.hosts.insert("w3".into(), Host::Hangs(Step::Apply));
    world.upgrade(
        "up",
        &json!({"longJobs": {"selector": {"matchLabels": {"app": "backup"}}, "timeout": "30m"}}),
    );
    world.settle().wait_minutes(15).hosts.clear();
    assert_eq!(
        world.settle().says("NodeUpdate", "w1"),
        "Draining: waiting until 1970-01-01 00:45:00 UTC for the long job apps/training to finish"
    );
    assert_eq!(world.cordoned(), ["w1"]);
    assert_eq!(world.wait_minutes(29).applied(), ["w3"]);
    assert_eq!(world.wait_minutes(1).applied(), ["w3", "w1"]);
    assert_eq!(world.wait_minutes(29).cordoned(), ["w2"]);
    world.patch("Pod", "backup", &json!({"status": {"phase": "Succeeded"}}));
    assert_has(says(&mut world), "Succeeded");
}

#[test]
fn a_worker_wakes_when_its_pods_own_time_runs_out() {
    let mut world = World::of_workers(1);
    let metadata = json!({"annotations": {"karpenter.sh/do-not-disrupt": "10m"}});
    let timed = json!({"metadata": metadata, "status": {"startTime": world.now}});
    world.add("Pod", with(pod("training", "ml", "w1"), &timed));
    world.upgrade("up", &json!({}));
    let reconcile = Reconcile { now: world.settle().now, last_error: None };
    let work = Work::Update(Key::new(OWN_NAMESPACE, "w1"));
    let plan = world.caches().plan(&work, &Memory::default(), world.fresh_since, reconcile);
    assert_eq!(plan.wake_at, Some(world.now + jiff::SignedDuration::from_mins(10)));
    assert_has(says(world.wait_minutes(10)), "Succeeded");
}

#[test]
fn nodes_that_would_keep_one_budgets_pods_down_take_turns() {
    let mut world = World::of_workers(3);
    for node in ["w1", "w2"] {
        let pinned = json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}});
        world.add("Pod", with(pod(node, "db", node), &pinned));
    }
    world.add("Budget", budget("db", 1));
    world.upgrade("up", &json!({"maxUnavailable": 3}));
    world.step_until(|world| !world.names("Admission").is_empty());
    assert_eq!(world.all("Admission").next().unwrap()["spec"]["slots"].as_array().unwrap().len(), 2);
}

#[test]
fn no_node_evicts_from_a_budget_whose_room_a_reboot_counts_on() {
    let mut world = World::of_workers(2);
    world.add("Pod", with(pod("db-1", "db", "w1"), &json!({"metadata": {"labels": {"stays": "yes"}}})));
    world.add("Pod", pod("db-2", "db", "w2"));
    world.add("Budget", budget("db", 1));
    let drain = json!({"skipPods": {"matchLabels": {"stays": "yes"}}});
    assert_eq!(first_wave(world, &json!({"maxUnavailable": 2, "reboot": true, "drain": drain})), ["w1"]);
}

#[test]
fn a_long_job_that_could_not_be_evicted_is_waited_for_before_it_blocks() {
    let mut world = World::of_workers(1);
    world.add("Pod", with(pod("ci", "ci", "w1"), &json!({"spec": {"volumes": [{"emptyDir": {}}]}})));
    world.upgrade("up", &json!({"longJobs": {"selector": {"matchLabels": {"app": "ci"}}}}));
    assert_eq!(world.settle().cordoned(), ["w1"]);
    assert_has(says(world.wait_minutes(60)), "pod apps/ci would lose its emptyDir data");
    assert!(world.cordoned().is_empty());
}

#[test]
fn two_nodes_that_drain_together_keep_one_replica_up_between_them() {
    let mut world = World::of_workers(2);
    world.add(
        "ReplicaSet",
        json!({"metadata": {"namespace": "apps", "name": "web"}, "spec": {"replicas": 2}}),
    );
    world.add("Pod", pod("web-1", "web", "w1"));
    world.add("Pod", pod("web-2", "web", "w2"));
    world.upgrade("up", &json!({"maxUnavailable": 2}));
    assert_eq!(world.settle().names("Pod"), ["web-2"]);
    world.add("Pod", pod("web-3", "web", "cp"));
    assert_eq!(world.settle().names("Pod"), ["web-3"]);
}

#[test]
fn a_drain_that_evicted_pods_and_ran_out_of_time_is_not_repeated_by_itself() {
    let mut world = World::of_workers(1);
    world.add("Pod", pod("free-1", "free", "w1"));
    world.add("Pod", pod("web-1", "web", "w1"));
    world.add("Budget", budget("web", 0));
    world.upgrade("up", &json!({}));
    assert_has(says(world.settle().wait_minutes(10)), "it is not retried by itself");
    world.patch("Budget", "web", &budget("web", 1));
    assert_has(says(&mut world), "Blocked");
    world.delete("Pod", "web-1");
    assert_has(says(&mut world), "Succeeded");
}

#[test]
fn nothing_starts_outside_a_window_and_started_work_finishes() {
    let mut world = World::all_old(1, 2);
    world.hosts.insert("w1".into(), Host::Hangs(Step::Apply));
    let window = json!({"start": "02:00", "end": "02:10", "timeZone": "Europe/Berlin"});
    world.upgrade("up", &json!({"maintenanceWindows": [window]}));
    assert_has(
        says(&mut world),
        "Waiting: 0 of 3 nodes upgraded; waiting for the maintenance window at Thu 1970-01-01 02:00 CET",
    );
    assert!(world.wait_minutes(59).applied().is_empty());
    world.wait_minutes(1).wait_minutes(10).hosts.clear();
    assert_has(says(&mut world), "2 of 3 nodes upgraded; waiting for the maintenance window at Fri");

    world.patch(
        KIND,
        "up",
        &json!({"spec": {"maintenanceWindows": [with(window, &json!({"timeZone": "Berlin"}))]}}),
    );
    assert_has(
        says(&mut world),
        "Refused: the policy is not valid: maintenanceWindows: \"Berlin\" is no time zone",
    );
}

#[test]
fn canaries_soak_side_by_side_whatever_the_budget_and_may_wait_for_a_person() {
    let mut world = World::of_workers(4);
    world.upgrade("up", &json!({"canary": {"nodes": 2, "soak": "1h", "promotion": "manual"}}));
    assert_eq!(
        says(&mut world),
        "Soaking: 1 of 5 nodes upgraded; canary w1: soaking until 1970-01-01 01:00:00 UTC"
    );
    world.wait_minutes(59);
    assert_eq!((world.applied(), world.cordoned()), (vec!["w1", "w2"], vec![]));
    assert_eq!(
        says(world.wait_minutes(1)),
        "Paused: 3 of 5 nodes upgraded; the canaries w1 and w2 passed; run `refit resume` to continue"
    );
    world.annotate(KIND, "up", &json!({names::PROMOTED: "v1.34.2"}));
    assert_has(says(&mut world), "Paused");
    world.annotate(KIND, "up", &json!({names::PROMOTED: NEW}));
    assert_has(says(&mut world), "Succeeded");
    assert_eq!(world.most_down, 1);
}

#[test]
fn canaries_that_fail_their_soak_are_restored_within_the_budget_and_always_halt() {
    let mut world = World::of_workers(3);
    let gates = json!({"queries": ["up{node=\"$node\"}"]});
    world.upgrade("up", &json!({"canary": {"nodes": 2, "soak": "1h"}, "failureBudget": 5, "gates": gates}));
    world.settle().unwell = vec!["w1".into(), "w2".into()];
    assert_has(says(world.wait_minutes(1)), "Soaking: 1 of 4 nodes upgraded; canary w1: waiting for a gate");
    assert_has(
        says(world.wait_minutes(5)),
        "Halted: w1: a gate failed for 5m: up{node=\"w1\"}; Ready at v1.33.4 again",
    );
    assert_eq!((world.old_nodes().len(), world.most_down, world.cordoned()), (3, 1, vec![]));
    assert_eq!(world.applied(), ["w1", "w2"]);
}

#[test]
fn the_rollout_halts_when_the_failure_budget_is_exceeded() {
    let mut world = World::of_workers(4);
    world.hosts.extend(["w1", "w3"].map(|node| (node.into(), Host::Reports(Step::Apply, Outcome::Restored))));
    world.upgrade("up", &json!({"failureBudget": 1}));
    assert_has(says(&mut world), "Halted: 2 workers failed, and the failure budget is 1; w1: it went wrong");
    assert_eq!(world.applied(), ["w1", "w2", "w3"]);
    world.patch(KIND, "up", &json!({"spec": {"failureBudget": 2}}));
    assert_has(says(&mut world), "Blocked: 3 of 5 nodes upgraded; w1: it went wrong (and 1 more)");
}

#[test]
fn a_cordoned_worker_is_no_canary_while_another_could_be() {
    let mut world = World::of_workers(2);
    world.patch("Node", "w1", &json!({"spec": {"unschedulable": true}}));
    world.upgrade("up", &json!({"maxUnavailable": 2, "canary": {"soak": "1h"}}));
    assert_eq!(world.settle().applied(), ["w2"]);
}

#[test]
fn a_worker_that_had_a_place_but_could_not_start_waits_for_the_next_window() {
    let mut world = World::of_workers(1);
    let (windows, hooks) =
        (json!([{"start": "00:00", "end": "01:00"}]), json!({"beforeDrain": {"cronJob": "a"}}));
    world.upgrade("up", &json!({"maintenanceWindows": windows, "hooks": hooks}));
    assert_has(says(&mut world), "working on w1");
    world.now += jiff::SignedDuration::from_hours(2);
    world.add("CronJob", json!({"metadata": {"namespace": "refit-system", "name": "a"}}));
    assert_has(says(&mut world), "waiting for the maintenance window");
    assert!(world.cordoned().is_empty());
}

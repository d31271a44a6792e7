use refit_api::names;
use refit_protocol::{Outcome, Step};
use serde_json::{Value, json};

use super::{KIND, says, upgrading};
use crate::fixtures::{Host, NEW, OLD, World, assert_has, node, pod, static_pod, v, with};

fn select(pool: &str) -> Value {
    json!({"nodeSelector": {"matchLabels": {"pool": pool}}})
}

/// `w1` and `w2` are the pool `a`, and the others `b`.
fn pools(workers: usize) -> World {
    let mut world = World::of_workers(workers);
    for number in 1..=workers {
        let labels = json!({"pool": if number <= 2 { "a" } else { "b" }});
        world.patch("Node", &format!("w{number}"), &json!({"metadata": {"labels": labels}}));
    }
    world
}

fn add_bare_pod(world: &mut World, node: &str) {
    world.add("Pod", with(pod("lone", "lone", node), &json!({"metadata": {"ownerReferences": null}})));
}

fn preview(world: &World, spec: &Value) -> crate::plan::preview::Preview {
    let spec = serde_json::from_value(with(json!({"version": NEW}), spec)).unwrap();
    crate::preview(&spec, &world.cluster().unwrap(), &world.table("NodeUpdate"), None, &[].into(), world.now)
        .unwrap()
}

#[test]
fn a_second_pool_has_its_own_canary_and_its_own_promotion() {
    let canary = json!({"maxUnavailable": 4, "canary": {"soak": "1m", "promotion": "manual"}});
    let mut world = upgrading(pools(5), &with(select("a"), &canary), &[]);
    world.settle().wait_minutes(1).annotate(KIND, "up", &json!({names::PROMOTED: NEW}));
    assert_has(says(&mut world), "Succeeded");

    world.patch(KIND, "up", &json!({"spec": select("b")}));
    assert_has(says(world.settle().wait_minutes(1)), "Paused: 1 of 3 nodes upgraded; the canary w3 passed");
    let run = world.get(KIND, "up")["status"]["run"]["id"].clone();
    world.annotate(KIND, "up", &json!({names::PROMOTED: run}));
    assert_has(says(&mut world), "Succeeded");
}

#[test]
fn a_rollback_undoes_its_own_run_and_no_earlier_one() {
    let mut world =
        upgrading(pools(4), &select("a"), &[("w4", Host::Reports(Step::Apply, Outcome::Restored))]);
    world.settle().patch(KIND, "up", &json!({"spec": select("b")}));
    assert_has(says(&mut world), "Halted");
    world.annotate(KIND, "up", &json!({names::ROLLBACK: NEW, names::RETRY: "1"}));
    let planned = crate::preview_rollback(
        &serde_json::from_value(world.get(KIND, "up").clone()).unwrap(),
        &world.cluster().unwrap(),
        &world.table("NodeUpdate"),
    );
    assert_eq!(planned.workers.iter().map(|it| (&*it.name, &it.to)).collect::<Vec<_>>(), [("w3", &v(OLD))]);
    assert_eq!(says(&mut world), "RolledBack: 2 of 2 workers rolled back");
    assert_eq!(world.old_nodes(), ["w3", "w4"]);
}

#[test]
fn a_rollback_of_a_control_planes_hop_leaves_the_workers_of_the_hop_before() {
    let mut world = upgrading(World::all_old(1, 1), &json!({}), &[]);
    let planes =
        json!({"matchExpressions": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}]});
    world.settle().patch(KIND, "up", &json!({"spec": {"version": "v1.35.1", "nodeSelector": planes}}));
    assert_has(says(&mut world), "Succeeded");
    world.annotate(KIND, "up", &json!({names::ROLLBACK: "v1.35.1", names::RETRY: "1"}));
    assert_has(says(&mut world), "RolledBack: 0 of 0 workers rolled back; not cp");
    assert!(world.old_nodes().is_empty());
}

#[test]
fn no_other_upgrade_undoes_a_rollback() {
    let mut world = upgrading(World::of_workers(2), &json!({}), &[]);
    world.settle().upgrade("from-git", &json!({}));
    world.settle().annotate(KIND, "up", &json!({names::ROLLBACK: NEW, names::RETRY: "1"}));
    assert_has(says(&mut world), "RolledBack");
    assert_eq!(world.old_nodes(), ["w1", "w2"]);
    assert_has(
        world.says(KIND, "from-git"),
        "Blocked: 1 of 3 nodes upgraded; w1: ClusterUpgrade up has rolled it back",
    );
    assert_has(preview(&world, &json!({})).blockers[0].to_string(), "ClusterUpgrade up has rolled it back");
    world.annotate(KIND, "up", &json!({names::ROLLBACK: null}));
    assert!(world.settle().old_nodes().is_empty());
}

#[test]
fn a_finished_commands_consents_do_not_reach_a_node_that_joins_and_a_manifests_do() {
    for (request, evicts) in [(json!("1"), false), (Value::Null, true)] {
        let mut world = upgrading(World::of_workers(1), &json!({"drain": {"force": true}}), &[]);
        world.annotate(KIND, "up", &json!({names::RUN: request}));
        world.settle().add("Node", node("w2", OLD, false));
        add_bare_pod(&mut world, "w2");
        assert_has(says(&mut world), if evicts { "Succeeded" } else { "Blocked" });
        assert_eq!(world.names("Pod").is_empty(), evicts);
    }
}

#[test]
fn a_selector_that_matches_nothing_is_refused_even_once_the_run_has_begun() {
    let mut world = upgrading(pools(1), &select("a"), &[]);
    world.settle().patch("Node", "w1", &json!({"metadata": {"labels": null}}));
    assert_has(says(&mut world), "Refused: no node matches");
}

#[test]
fn a_workers_certain_blocker_keeps_the_control_plane_as_it_is_unless_it_is_skipped() {
    let mut world = upgrading(World::all_old(1, 2), &json!({}), &[]);
    add_bare_pod(&mut world, "w1");
    let said = says(&mut world);
    assert_has(
        &said,
        "Blocked: 0 of 3 nodes upgraded; no node starts while one is certain to be blocked: w1: pod",
    );
    assert_has(&said, preview(&world, &json!({})).stopped_by.as_deref().unwrap());
    assert!(world.requests.iter().all(|request| request.step == Step::Stage));

    let skips = json!({"skipBlockedNodes": true});
    assert_eq!(preview(&world, &skips).stopped_by, None);
    world.patch(KIND, "up", &json!({"spec": skips}));
    assert_eq!(world.settle().old_nodes(), ["w1"]);
}

#[test]
fn a_control_planes_certain_blocker_cannot_be_skipped() {
    let mut world = upgrading(World::all_old(2, 0), &json!({"skipBlockedNodes": true}), &[]);
    add_bare_pod(&mut world, "cp2");
    assert!(says(&mut world).ends_with("allow that with --force (drain.force)"));
    assert_eq!(world.old_nodes(), ["cp", "cp2"]);
}

#[test]
fn a_control_plane_does_not_move_while_no_worker_could_follow() {
    let mut world = upgrading(World::all_old(1, 2), &json!({}), &[]);
    world.patch("Node", "w2", &json!({"spec": {"unschedulable": true}}));
    assert_has(
        says(&mut world),
        "Blocked: 0 of 3 nodes upgraded; the limit of 1 unavailable is used up by w2",
    );
    assert!(preview(&world, &json!({})).stopped_by.is_some());
}

#[test]
fn the_plan_and_the_upgrade_agree_on_a_peer_that_is_unhealthy() {
    let mut world = upgrading(World::all_old(3, 0), &json!({}), &[]);
    world.add("Pod", static_pod("kube-scheduler-cp2", "cp2", false));
    let wait = "waiting for kube-scheduler-cp2 to be Ready on control-plane node cp2";
    assert_has(preview(&world, &json!({})).blockers[0].to_string(), wait);
    assert_eq!(says(&mut world), format!("Waiting: 0 of 3 nodes upgraded; {wait}"));
    assert_has(says(world.wait_minutes(5)), "Blocked");
}

#[test]
fn the_plan_names_a_ready_host_that_another_upgrade_left_broken() {
    let mut world =
        upgrading(World::of_workers(2), &json!({}), &[("w1", Host::Reports(Step::Apply, Outcome::Broken))]);
    let blockers = preview(world.settle(), &json!({"maxUnavailable": 2})).blockers;
    assert_has(blockers[0].to_string(), "then run `kubectl -n refit-system delete nodeupdate w1`");
}

#[test]
fn a_rollback_evicts_by_the_consents_that_each_worker_went_up_with() {
    let mut world = upgrading(World::of_workers(1), &json!({"drain": {"force": true}}), &[]);
    world.annotate(KIND, "up", &json!({names::RUN: "1"}));
    world.settle().add("Node", node("w2", OLD, false));
    for name in ["w1", "w2"] {
        world
            .settle()
            .add("Pod", with(pod(name, name, name), &json!({"metadata": {"ownerReferences": null}})));
    }
    world.annotate(KIND, "up", &json!({names::ROLLBACK: NEW, names::RETRY: "1"}));
    assert_has(says(&mut world), "Blocked: 1 of 2 workers rolled back; w2");
    assert_eq!(world.names("Pod"), ["w2"]);
}

#[test]
fn a_worker_that_failed_its_gate_and_cannot_be_drained_lets_the_others_go_back() {
    let mut world =
        upgrading(World::of_workers(3), &json!({"maxUnavailable": 2, "gates": {"queries": ["$node"]}}), &[]);
    world.unwell.push("w1".into());
    add_bare_pod(world.settle(), "w1");
    world.wait_minutes(5).annotate(KIND, "up", &json!({names::ROLLBACK: NEW, names::RETRY: "1"}));
    assert_has(says(&mut world), "Blocked: 2 of 3 workers rolled back; w1");
    assert_eq!(world.cordoned(), ["w1"]);
    world.annotate(KIND, "up", &json!({names::ROLLBACK_FORCE: "true", names::RETRY: "2"}));
    assert_has(says(&mut world), "RolledBack: 3 of 3");
}

#[test]
fn a_promotion_by_version_does_not_come_back_two_runs_later() {
    let canary = json!({"canary": {"soak": "1m", "promotion": "manual"}});
    let mut world = upgrading(pools(4), &with(select("a"), &canary), &[]);
    world.settle().wait_minutes(1).annotate(KIND, "up", &json!({names::PROMOTED: NEW}));
    for version in ["v1.33.9", NEW] {
        world.settle().patch(KIND, "up", &json!({"spec": with(select("b"), &json!({"version": version}))}));
        assert_has(says(world.settle().wait_minutes(1)), "Paused");
    }
}

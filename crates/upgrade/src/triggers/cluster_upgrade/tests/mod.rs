mod control_planes;
mod maintenance;
mod rollback;
mod routes;
mod runs;
mod slots;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use refit_api::{ClusterUpgradeSpec, names};
use refit_protocol::{Outcome, Role, Step};
use refit_runtime::Unknown;
use serde_json::{Value, json};

use crate::fixtures::{Host, NEW, OLD, Work, World, assert_has, budget, node, pod, static_pod, v, with};

const KIND: &str = "ClusterUpgrade";

fn upgrading(mut world: World, spec: &Value, hosts: &[(&str, Host)]) -> World {
    world.hosts.extend(hosts.iter().map(|&(node, host)| (node.to_owned(), host)));
    world.upgrade("up", spec);
    world
}

fn says(world: &mut World) -> String {
    world.settle().says(KIND, "up")
}

#[test]
fn control_planes_go_first_and_alone_then_workers_within_the_budget() {
    let mut world = upgrading(World::all_old(2, 5), &json!({"maxUnavailable": "40%"}), &[]);
    assert_eq!(says(&mut world), "Succeeded: 7 of 7 nodes upgraded");
    assert_eq!((world.applied(), world.most_down), (vec!["cp", "cp2", "w1", "w2", "w3", "w4", "w5"], 2));
    let roles: Vec<_> =
        world.requests.iter().filter(|it| it.step == Step::ControlPlane).map(|it| it.role).collect();
    assert_eq!(roles, [Role::FirstControlPlane, Role::ControlPlane]);
}

#[test]
fn a_workers_failed_check_keeps_the_control_plane_as_it_is() {
    let mut world = upgrading(
        World::all_old(1, 2),
        &json!({}),
        &[("w2", Host::Reports(Step::Stage, Outcome::Untouched))],
    );
    assert_has(says(&mut world), "Halted: w2: it went wrong");
    assert!(world.requests.iter().all(|request| request.step == Step::Stage));
}

#[test]
fn a_node_that_stages_slowly_keeps_its_place_in_the_plan() {
    let mut world = upgrading(World::of_workers(2), &json!({}), &[("w1", Host::Hangs(Step::Stage))]);
    assert!(world.settle().applied().is_empty());
    world.hosts.clear();
    assert_eq!(world.settle().applied(), ["w1", "w2"]);
}

#[test]
fn nodes_that_are_down_already_count() {
    let mut world = upgrading(World::of_workers(3), &json!({}), &[]);
    world.set_ready("w3", false);
    assert_has(
        says(&mut world),
        "Waiting: 1 of 4 nodes upgraded; the limit of 1 unavailable is used up by w3 (NotReady)",
    );
    assert_has(says(world.wait_minutes(5)), "Blocked");
    world.set_ready("w3", true);
    assert_has(says(&mut world), "Succeeded");
    assert_eq!(world.most_down, 1);
}

#[test]
fn a_cordoned_worker_goes_first_and_then_holds_its_place() {
    let mut world = upgrading(World::of_workers(2), &json!({}), &[]);
    world.patch("Node", "w2", &json!({"spec": {"unschedulable": true}}));
    assert_has(says(&mut world), "used up by w2 (cordoned)");
    assert_eq!((world.applied(), world.cordoned()), (vec!["w2"], vec!["w2".to_owned()]));
}

#[test]
fn impossible_targets_are_refused_before_anything_is_made() {
    for (spec, reason) in [
        (json!({"version": "v2.0.1"}), "one run climbs at most"),
        (json!({"version": "v1.33.1"}), "cannot be downgraded"),
        (json!({"nodeSelector": {"matchLabels": {"no": "such"}}}), "no node matches"),
    ] {
        let mut world = upgrading(World::all_old(1, 1), &spec, &[]);
        assert_has(says(&mut world), "Refused");
        assert_has(says(&mut world), reason);
        assert!(world.names("NodeUpdate").is_empty());
    }
}

#[test]
fn a_restored_worker_halts_the_rollout_until_a_retry() {
    let mut world =
        upgrading(World::of_workers(3), &json!({}), &[("w2", Host::Reports(Step::Apply, Outcome::Restored))]);
    assert_has(says(&mut world), "Halted: w2: it went wrong");
    assert_eq!(world.applied(), ["w1", "w2"]);
    world.hosts.clear();
    assert_has(says(&mut world), "Halted");
    world.annotate(KIND, "up", &json!({names::RETRY: "1"}));
    assert_has(says(&mut world), "Succeeded");
    assert_eq!(world.applied(), ["w1", "w2", "w2", "w3"]);
}

#[test]
fn a_retry_repeats_checks_that_began_before_the_repair() {
    let hosts = [("w1", Host::Reports(Step::Stage, Outcome::Untouched)), ("w2", Host::Hangs(Step::Stage))];
    let mut world = upgrading(World::of_workers(2), &json!({}), &hosts);
    world.settle().annotate(KIND, "up", &json!({names::RETRY: "1"}));
    assert_eq!(world.settle().requests.iter().filter(|request| request.node == "w2").count(), 2);
}

#[test]
fn a_blocked_worker_lets_others_go_on_and_follows_once_it_can() {
    let mut world = upgrading(World::of_workers(2), &json!({"skipBlockedNodes": true}), &[]);
    world.add("Pod", pod("db-0", "db", "w1"));
    world.add("Budget", with(budget("db", 0), &json!({"status": {"desiredHealthy": 3}})));
    assert_has(
        says(&mut world),
        "Blocked: 2 of 3 nodes upgraded; w1: cannot be drained: pod apps/db-0 is under the PodDisruptionBudget db",
    );
    world.patch("Budget", "db", &budget("db", 1));
    assert_has(says(&mut world), "Succeeded");
}

#[test]
fn a_drain_that_used_up_its_own_budget_is_not_repeated_unasked() {
    let mut world = upgrading(World::of_workers(1), &json!({}), &[]);
    world.add("Pod", pod("db-0", "db", "w1"));
    world.add("Pod", pod("db-1", "db", "w1"));
    world.add("Budget", budget("db", 1));
    while world.names("Pod").len() == 2 {
        world.work().iter().for_each(|work| world.step(work, usize::MAX));
    }
    world.patch("Budget", "db", &budget("db", 0));
    assert_has(says(world.wait_minutes(10)), "Blocked");
    world.patch("Budget", "db", &budget("db", 1));
    assert_has(says(&mut world), "Blocked");
    assert_has(says(&mut world), "the drain itself used that up, so it is not retried by itself");
    world.annotate(KIND, "up", &json!({names::RETRY: "1"}));
    assert_has(says(&mut world), "Succeeded");
}

#[test]
fn a_drain_that_evicted_nothing_is_repeated_once_there_is_room() {
    let mut world = upgrading(World::of_workers(1), &json!({}), &[]);
    world.add("Pod", pod("db", "db", "w1"));
    world.add("Budget", budget("db", 0));
    assert_has(says(world.settle().wait_minutes(10)), "Blocked");
    assert_eq!(world.names("Pod"), ["db"]);
    world.patch("Budget", "db", &budget("db", 1));
    assert_has(says(&mut world), "Succeeded");
}

#[test]
fn a_control_plane_that_ails_at_the_target_stays_a_failure_until_it_is_healthy() {
    let mut world = upgrading(World::all_old(2, 0), &json!({}), &[]);
    world.add("Pod", static_pod("etcd-cp", "cp", false));
    assert_has(says(world.settle().wait_minutes(20)), "Halted: cp: waited 20m in vain for etcd-cp");
    world.annotate(KIND, "up", &json!({names::RETRY: "1"}));
    assert_has(says(&mut world), "Halted");
    world.patch(KIND, "up", &json!({"spec": {"version": "v1.34.4"}}));
    assert_eq!(world.settle().cordoned(), ["cp"]);
    world.patch(KIND, "up", &json!({"spec": {"version": NEW}}));
    world.delete("NodeUpdate", "cp");
    assert_has(says(&mut world), "waiting for etcd-cp to be Ready");
    world.patch("Pod", "etcd-cp", &static_pod("etcd-cp", "cp", true));
    assert_has(says(&mut world), "Succeeded");
}

#[test]
fn joins_removals_and_a_new_target_are_taken_in() {
    let mut world = upgrading(
        World::of_workers(3),
        &json!({"version": "v1.33.9", "nodeSelector": {"matchExpressions": [
        {"key": "node-role.kubernetes.io/control-plane", "operator": "DoesNotExist"}]}}),
        &[("w1", Host::Hangs(Step::Apply))],
    );
    world.settle().delete("Node", "w2");
    world.add("Node", node("w4", OLD, false));
    world.patch(KIND, "up", &json!({"spec": {"version": NEW}}));
    world.settle().hosts.clear();
    assert_eq!(says(&mut world), "Succeeded: 3 of 3 nodes upgraded");
    let applies = world.requests.iter().filter(|it| it.step == Step::Apply);
    let mut applies: Vec<_> = applies.map(|it| format!("{} {}", it.node, it.target)).collect();
    applies.sort();
    assert_eq!(applies, ["w1 v1.33.9", "w1 v1.34.3", "w3 v1.34.3", "w4 v1.34.3"]);
}

#[test]
fn a_pause_lets_a_drain_go_on_and_an_abort_releases_it() {
    let mut world =
        upgrading(World::of_workers(3), &json!({"maxUnavailable": 2}), &[("w1", Host::Hangs(Step::Apply))]);
    world.add("Pod", pod("web-1", "web", "w2"));
    world.add("Pod", pod("web-2", "web", "w3"));
    world.add("Budget", budget("web", 0));
    world.settle().annotate(KIND, "up", &json!({names::PAUSED: "true"}));
    assert_has(says(&mut world), "Paused: 1 of 4 nodes upgraded; finishing w1 and w2");
    world.annotate(KIND, "up", &json!({names::ABORTED: "true"}));
    assert_eq!(says(&mut world), "Aborting: nothing new starts; finishing w1");
    world.hosts.clear();
    assert_has(says(&mut world), "Aborted");
    assert!(world.cordoned().is_empty() && world.old_nodes() == ["w2", "w3"]);
}

#[test]
fn a_second_upgrade_waits_and_one_elsewhere_is_ignored() {
    let mut world = upgrading(World::of_workers(2), &json!({}), &[("w1", Host::Hangs(Step::Apply))]);
    world.settle().upgrade("second", &json!({"maxUnavailable": 9}));
    world.add(KIND, json!({"metadata": {"namespace": "tenant", "name": "stray"}, "spec": {"version": NEW}}));
    assert_has(world.settle().says(KIND, "second"), "Waiting: waiting for ClusterUpgrade up");
    assert_has(
        world.says(KIND, "stray"),
        "ignored: Refit honours a ClusterUpgrade only in the namespace refit-system",
    );
    assert_eq!(world.applied(), ["w1"]);
}

fn second_after_a_broken_host() -> World {
    let broken = [("w1", Host::Reports(Step::Apply, Outcome::Broken))];
    let mut world = upgrading(World::of_workers(2), &json!({}), &broken);
    world.settle().annotate(KIND, "up", &json!({names::ABORTED: "true"}));
    world.hosts.clear();
    world.upgrade("second", &json!({"maxUnavailable": 2}));
    world
}

#[test]
fn a_host_that_another_upgrade_broke_stays_cordoned_and_halts_this_one() {
    for ready in [true, false] {
        let mut world = second_after_a_broken_host();
        world.set_ready("w1", ready);
        let said = world.settle().says(KIND, "second");
        assert_has(&said, "Halted: w1: it went wrong");
        assert_has(&said, "then run `kubectl -n refit-system delete nodeupdate w1`");
        assert_eq!((world.cordoned(), world.applied()), (vec!["w1".to_owned()], vec!["w1"]));
        world.set_ready("w1", true);
        world.delete("NodeUpdate", "w1");
        assert_has(world.settle().says(KIND, "second"), "Succeeded");
    }
}

#[test]
fn a_broken_host_that_was_replaced_halts_no_other_upgrade() {
    let mut world = second_after_a_broken_host();
    world.delete("Node", "w1");
    world.add("Node", node("w1", OLD, false));
    assert_has(world.settle().says(KIND, "second"), "Succeeded");
}

fn with_a_missing_hook() -> World {
    upgrading(World::of_workers(1), &json!({"hooks": {"beforeDrain": {"cronJob": "tpyo"}}}), &[])
}

#[test]
fn a_node_that_lacks_its_hook_says_so_and_follows_a_corrected_spec() {
    let mut world = with_a_missing_hook();
    let said = says(&mut world);
    assert_has(&said, "working on w1; w1: waiting: ");
    assert_has(&said, "tpyo");
    world.patch(KIND, "up", &json!({"spec": {"hooks": null}}));
    assert_has(says(&mut world), "Succeeded");
}

#[test]
fn a_node_that_lacked_its_hook_does_not_begin_during_a_pause() {
    let mut world = with_a_missing_hook();
    world.settle().annotate(KIND, "up", &json!({names::PAUSED: "true"}));
    world.settle().add("CronJob", json!({"metadata": {"namespace": "refit-system", "name": "tpyo"}}));
    assert_eq!(says(&mut world), "Paused: 1 of 2 nodes upgraded; run `refit resume` to continue");
    assert_eq!(world.most_down, 0);
    world.annotate(KIND, "up", &json!({names::PAUSED: null}));
    assert_eq!(world.settle().cordoned(), ["w1"]);
}

#[test]
fn a_control_plane_that_joins_late_waits_for_the_worker_that_is_down() {
    let mut world = upgrading(World::of_workers(1), &json!({}), &[("w1", Host::Hangs(Step::Apply))]);
    world.settle().add("Node", node("cp2", OLD, true));
    assert_eq!(world.settle().get("NodeUpdate", "cp2")["spec"]["hold"], true);
    world.hosts.clear();
    assert_eq!(world.settle().applied(), ["w1", "cp2"]);
}

#[test]
fn a_restart_that_has_yet_to_read_the_pods_takes_back_no_promised_place() {
    let mut world = upgrading(World::of_workers(1), &json!({}), &[]);
    world.step_until(|world| world.get(KIND, "up")["status"]["inProgress"][0] == "w1");
    let (mut restarted, written) = (world.caches(), world.log.len());
    restarted.unknown.insert("Pod", Unknown::NotYet);
    world.step_on(&restarted, &Work::Rollout);
    assert_eq!(world.log[written..], [""; 0]);
}

#[test]
fn the_preview_shows_waves_evictions_and_blockers() {
    let mut world = World::all_old(1, 3);
    world.add("Pod", pod("web-1", "web", "w1"));
    world.add("Pod", with(pod("lone", "lone", "w2"), &json!({"metadata": {"ownerReferences": null}})));
    let spec = ClusterUpgradeSpec { max_unavailable: "2".parse().unwrap(), ..ClusterUpgradeSpec::to(v(NEW)) };
    let preview = crate::preview(
        &spec,
        &world.cluster().unwrap(),
        &world.table("NodeUpdate"),
        None,
        &[].into(),
        world.now,
    )
    .unwrap();
    let rows: Vec<_> = preview.nodes.iter().map(|it| (it.wave, &*it.name, it.evictions.unwrap())).collect();
    assert_eq!(rows, [(1, "cp", 0), (2, "w3", 0), (2, "w1", 1), (3, "w2", 1)]);
    assert_has(preview.blockers[0].to_string(), "w2: pod apps/lone has no controller");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_order_of_passes_crashes_and_requests_keeps_the_budget_and_ends_well(
        budget in 1..4_usize,
        moves in prop::collection::vec((any::<prop::sample::Index>(), 1..4_usize, 0..60_u8), 0..400),
    ) {
        let bad = [("w2", Host::Reports(Step::Apply, Outcome::Restored))];
        let mut world = upgrading(World::of_workers(4), &json!({"maxUnavailable": budget}), &bad);
        for (count, (which, writes, user)) in moves.into_iter().enumerate() {
            match user {
                0 => world.annotate(KIND, "up", &json!({names::ABORTED: "true"})),
                1..4 => world.annotate(KIND, "up", &json!({names::ABORTED: null, names::RETRY: count.to_string()})),
                _ => world.step(&which.get(&world.work()).clone(), writes),
            }
        }
        world.hosts.clear();
        world.settle().annotate(KIND, "up", &json!({names::ABORTED: null, names::RETRY: "last"}));
        prop_assert_eq!(says(&mut world), "Succeeded: 5 of 5 nodes upgraded");
        prop_assert!(world.most_down <= budget && world.cordoned().is_empty() && world.names("AgentPod").is_empty());
    }
}

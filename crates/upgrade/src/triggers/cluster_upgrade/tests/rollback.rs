use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use refit_api::names;
use refit_protocol::{Outcome, Step};
use serde_json::{Value, json};

use super::{KIND, says, upgrading};
use crate::fixtures::{Host, NEW, OLD, World, assert_has, budget, pod, with};

fn roll_back(world: &mut World, token: &str) {
    world.annotate(KIND, "up", &json!({names::ROLLBACK: NEW, names::RETRY: token}));
}

fn upgraded(world: World, spec: &Value) -> World {
    let mut world = upgrading(world, spec, &[]);
    assert_has(says(&mut world), "Succeeded");
    world
}

fn restored(world: &World) -> Vec<&str> {
    world.requests.iter().filter(|it| it.step == Step::Restore).map(|it| &*it.node).collect()
}

#[test]
fn workers_go_back_drained_and_within_the_budget_and_control_planes_stay() {
    let mut world = upgraded(World::all_old(1, 3), &json!({}));
    world.add("Pod", pod("web-1", "web", "w2"));
    let spec = world.get(KIND, "up")["spec"].clone();
    roll_back(&mut world, "1");
    assert_has(
        says(&mut world),
        "RolledBack: 3 of 3 workers rolled back; not cp, since a control plane is never",
    );
    assert_eq!((world.old_nodes().len(), world.most_down, world.cordoned()), (3, 1, vec![]));
    assert!(world.names("Pod").is_empty() && world.names("AgentPod").is_empty());
    assert_eq!(world.get(KIND, "up")["spec"], spec);

    world.annotate(KIND, "up", &json!({names::ROLLBACK: null}));
    assert_eq!(says(&mut world), "Succeeded: 4 of 4 nodes upgraded");
}

#[test]
fn a_host_that_is_changing_finishes_first_and_no_other_is_upgraded() {
    let mut world = upgrading(World::of_workers(3), &json!({}), &[("w2", Host::Hangs(Step::Apply))]);
    roll_back(world.settle(), "1");
    assert_eq!(says(&mut world), "RollingBack: 0 of 2 workers rolled back; working on w2");
    world.hosts.clear();
    assert_eq!(says(&mut world), "RolledBack: 2 of 2 workers rolled back");
    assert_eq!((world.applied(), world.most_down), (vec!["w1", "w2"], 1));
}

#[test]
fn a_worker_that_cannot_go_back_lets_the_others_and_is_tried_again_on_request() {
    let mut world = upgraded(World::of_workers(3), &json!({}));
    world.add("Pod", pod("db-0", "db", "w1"));
    world.add("Budget", budget("db", 0));
    world.hosts.insert("w2".into(), Host::Reports(Step::Restore, Outcome::Untouched));
    roll_back(&mut world, "1");
    assert_has(
        says(world.settle().wait_minutes(10)),
        "Blocked: 1 of 3 workers rolled back; w1: it stays at v1.34.3 and cannot go back: cannot be drained",
    );
    world.hosts.clear();
    world.patch("Budget", "db", &budget("db", 1));
    roll_back(&mut world, "2");
    assert_has(says(&mut world), "RolledBack: 3 of 3");
}

#[test]
fn a_host_that_breaks_on_the_way_back_halts_the_rest() {
    let mut world = upgraded(World::of_workers(3), &json!({"maxUnavailable": 1}));
    world.hosts.insert("w1".into(), Host::Reports(Step::Restore, Outcome::Broken));
    roll_back(&mut world, "1");
    assert_has(says(&mut world), "Halted: 0 of 3 workers rolled back; w1: it went wrong; repair or replace");
    assert_eq!(restored(&world), ["w1"]);
}

#[test]
fn a_rollback_keeps_to_windows_and_pauses_unless_told_otherwise() {
    let mut world =
        upgraded(World::of_workers(1), &json!({"maintenanceWindows": [{"start": "00:00", "end": "01:00"}]}));
    roll_back(world.wait_minutes(60), "1");
    assert_has(says(&mut world), "`refit rollback --now` does not wait");
    world.annotate(KIND, "up", &json!({names::ROLLBACK_NOW: "true", names::PAUSED: "true"}));
    assert_has(says(&mut world), "Paused: the rollback is paused");
    world.annotate(KIND, "up", &json!({names::PAUSED: null}));
    assert_has(says(&mut world), "RolledBack");
}

#[test]
fn reverting_the_version_in_git_keeps_a_rollback_going_and_a_newer_one_ends_it() {
    let mut world = upgraded(World::of_workers(2), &json!({}));
    roll_back(&mut world, "1");
    world.patch(KIND, "up", &json!({"spec": {"version": OLD}}));
    assert_eq!(says(&mut world), "RolledBack: 2 of 2 workers rolled back");
    world.patch(
        KIND,
        "up",
        &json!({"spec": {"version": "v1.34.4", "nodeSelector": {"matchExpressions": [
        {"key": "node-role.kubernetes.io/control-plane", "operator": "DoesNotExist"}]}}}),
    );
    assert_eq!(says(&mut world), "Succeeded: 2 of 2 nodes upgraded");
}

#[test]
fn a_rollback_that_a_newer_version_ended_does_not_come_back_with_the_old_one() {
    let workers = json!({"matchExpressions": [{"key": "node-role.kubernetes.io/control-plane", "operator": "DoesNotExist"}]});
    let mut world = upgraded(World::of_workers(1), &json!({"nodeSelector": workers}));
    roll_back(&mut world, "1");
    world.settle().patch(KIND, "up", &json!({"spec": {"version": "v1.34.4"}}));
    world.settle().patch(KIND, "up", &json!({"spec": {"version": NEW}}));
    assert_has(says(&mut world), "Refused");
    assert_eq!(restored(&world), ["w1"]);
}

#[test]
fn a_rollback_can_evict_what_the_upgrade_was_not_allowed_to() {
    let mut world = upgraded(World::of_workers(1), &json!({}));
    world.add("Pod", with(pod("cache-1", "cache", "w1"), &json!({"spec": {"volumes": [{"emptyDir": {}}]}})));
    roll_back(&mut world, "1");
    assert_has(says(&mut world), "allow that with --delete-emptydir-data");
    world.annotate(KIND, "up", &json!({names::ROLLBACK_DELETE_EMPTY_DIR_DATA: "true"}));
    roll_back(&mut world, "2");
    assert_eq!(says(&mut world), "RolledBack: 1 of 1 worker rolled back");
}

#[test]
fn a_worker_that_never_changed_does_not_block_a_rollback() {
    let untouched = [("w2", Host::Reports(Step::Apply, Outcome::Untouched))];
    let mut world = upgrading(World::of_workers(2), &json!({}), &untouched);
    roll_back(world.settle(), "1");
    assert_eq!(says(&mut world), "RolledBack: 1 of 1 worker rolled back");
}

#[test]
fn a_rollback_names_the_worker_that_it_cannot_reach() {
    let mut world = upgraded(World::of_workers(1), &json!({}));
    world.set_ready("w1", false);
    roll_back(&mut world, "1");
    assert_has(says(world.wait_minutes(5)), "Blocked: 0 of 1 worker rolled back; waiting for w1 to be Ready");
}

#[test]
fn a_retry_restores_a_worker_that_failed_its_gate_and_does_not_accept_it() {
    let mut world = World::of_workers(2);
    world.unwell.push("w1".into());
    let refuses = [("w1", Host::Reports(Step::Restore, Outcome::Untouched))];
    let mut world = upgrading(world, &json!({"gates": {"queries": ["$node"]}}), &refuses);
    assert_has(says(world.settle().wait_minutes(5)), "cannot go back");
    world.annotate(KIND, "up", &json!({names::RETRY: "1"}));
    assert_has(says(&mut world), "Halted: w1: a gate failed for 5m: w1; it stays at v1.34.3");
    world.hosts.clear();
    world.annotate(KIND, "up", &json!({names::RETRY: "2"}));
    assert_has(says(&mut world), "Halted: w1: a gate failed for 5m: w1; Ready at v1.33.4 again");
    assert_eq!((restored(&world).len(), world.applied()), (3, vec!["w1"]));
}

#[test]
fn a_canary_that_goes_down_in_its_soak_is_waited_for_and_then_given_up() {
    let mut world = upgrading(World::of_workers(2), &json!({"canary": {"soak": "1h"}}), &[]);
    world.settle().set_ready("w1", false);
    assert_has(says(world.settle().wait_minutes(5)), "to be restored: waiting for w1 to be Ready");
    assert_has(says(world.wait_minutes(20)), "while it is not Ready; repair or replace this host");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_mix_of_crashes_failing_gates_and_changes_of_mind_keeps_the_budget_and_can_be_undone(
        budget in 1..3_usize,
        moves in prop::collection::vec((any::<prop::sample::Index>(), 1..4_usize, 0..100_u8), 0..500),
    ) {
        let gates = json!({"queries": ["$node"], "timeout": "1m"});
        let spec = json!({"maxUnavailable": budget, "canary": {"nodes": 2, "soak": "2m"}, "gates": gates});
        let mut world = upgrading(World::of_workers(4), &spec, &[]);
        for (count, (which, writes, user)) in moves.into_iter().enumerate() {
            match user {
                0 => roll_back(&mut world, &count.to_string()),
                1..3 => world.annotate(KIND, "up", &json!({names::ROLLBACK: null, names::RETRY: count.to_string()})),
                3 => world.unwell = vec![format!("w{writes}")],
                4..7 => world.now += jiff::SignedDuration::from_secs(40),
                7 => drop(world.settle()),
                _ => world.step(&which.get(&world.work()).clone(), writes),
            }
        }
        roll_back(&mut world, "last");
        let end = says(world.settle().wait_minutes(2));
        prop_assert!(end.starts_with("RolledBack"), "{}", end);
        prop_assert_eq!(world.old_nodes().len(), 4);
        prop_assert!(world.most_down <= budget && world.cordoned().is_empty() && world.names("AgentPod").is_empty());
    }
}

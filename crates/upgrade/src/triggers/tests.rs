use refit_cluster_api::names as capi;
use refit_protocol::Step;
use refit_runtime::Key;
use serde_json::json;

use super::machines::choose_policy;
use crate::fixtures::{FLEET, Host, NEW, Work, World, assert_has, pod, v, with};

fn chosen(world: &World, deployment: Option<&str>) -> Result<String, String> {
    let (policies, cluster) = (world.table("UpgradePolicy"), Key::new(FLEET, "edge"));
    choose_policy(&policies, &cluster, deployment, &v(NEW))
        .map(|policy| policy.map_or("none", |it| it.name()).to_owned())
}

#[test]
fn the_narrowest_policy_applies_and_a_doubt_is_an_error() {
    let mut world = World::of_machines(0);
    world.add("UpgradePolicy", json!({"metadata": {"namespace": "other", "name": "foreign"}, "spec": {}}));
    assert_eq!(chosen(&world, None).unwrap(), "none");
    for (name, spec) in [
        ("all", json!({})),
        ("edge", json!({"clusterName": "edge"})),
        ("md", json!({"machineDeployment": "md"})),
        ("elsewhere", json!({"clusterName": "core", "machineDeployment": "md"})),
    ] {
        world.add_named("UpgradePolicy", name, &json!({"spec": spec}));
    }
    assert_eq!([None, Some("md")].map(|deployment| chosen(&world, deployment).unwrap()), ["edge", "md"]);
    for (version, applies) in [("v1.33.9", "md"), (NEW, "flags")] {
        let metadata = json!({"annotations": {refit_api::names::COMMAND_FLAGS: version}});
        world.add_named("UpgradePolicy", "flags", &json!({"metadata": metadata, "spec": {}}));
        assert_eq!(chosen(&world, Some("md")).unwrap(), applies);
        world.delete("UpgradePolicy", "flags");
    }
    world.add_named("UpgradePolicy", "twin", &json!({"spec": {"clusterName": "edge"}}));
    assert_has(chosen(&world, None).unwrap_err(), "edge and twin apply equally");
    world.patch("UpgradePolicy", "twin", &json!({"spec": {"source": 7}}));
    assert_has(chosen(&world, None).unwrap_err(), "the UpgradePolicy twin cannot be read");
}

#[test]
fn a_node_that_joins_behind_its_machine_is_reported_once_and_cleared() {
    let mut world = World::of_machines(1);
    world.patch("Machine", "m-w1", &json!({"spec": {"version": NEW}}));
    assert_has(
        world.settle().problem("Machine", "m-w1"),
        "Node w1 runs v1.33.4 and its Machine asks for v1.34.3, so the machine image is stale",
    );
    assert_eq!(world.log.len(), 1);
    world.mark_updating("m-w1");
    assert_eq!(world.settle().problem("Machine", "m-w1"), "");
}

#[test]
fn triggers_share_one_budget_in_a_cluster_that_manages_itself() {
    let mut world = World::of_machines(2);
    world.hosts.insert("w1".into(), Host::Hangs(Step::Apply));
    world.annotate_workers(NEW).settle().upgrade("direct", &json!({}));
    assert_eq!(world.settle().applied(), ["w1"]);
    assert_eq!(world.says("NodeUpdate", &World::lock("w2")), "Staged: waiting for its turn");
    world.hosts.clear();
    assert!(world.settle().old_nodes().is_empty());
    assert_eq!((world.applied().len(), world.most_down), (2, 1));
}

#[test]
fn a_move_waits_for_a_started_node_and_not_for_those_in_line() {
    let mut world = World::of_machines(2);
    world.hosts.insert("w1".into(), Host::Hangs(Step::Apply));
    world.annotate_workers(NEW).settle().patch("Cluster", "edge", &json!({"spec": {"paused": true}}));
    let blocks = |world: &World| {
        ["m-w1", "m-w2"].map(|it| !world.annotation("Machine", it, capi::BLOCK_MOVE).is_empty())
    };
    assert_eq!(blocks(world.settle()), [true, false]);
    world.hosts.clear();
    assert_eq!(blocks(world.settle()), [false, false]);
    assert!(world.cordoned().is_empty() && world.old_nodes() == ["w2"]);
}

fn under_policy(workers: usize, spec: &serde_json::Value) -> World {
    let mut world = World::of_machines(workers);
    world.add_named("UpgradePolicy", "policy", &json!({"spec": spec}));
    world
}

#[test]
fn a_policy_paces_the_chain_with_windows_and_canaries() {
    let canary = json!({"soak": "10m", "promotion": "manual"});
    let windows = json!([{"start": "01:00", "end": "05:00"}]);
    let mut world =
        under_policy(3, &json!({"maxUnavailable": 3, "canary": canary, "maintenanceWindows": windows}));
    assert_has(world.annotate_workers(NEW).settle().problem("MachineDeployment", "md"), "maintenance window");
    assert_eq!(world.wait_minutes(60).wait_minutes(10).applied(), ["w1"]);
    assert_has(
        world.problem("MachineDeployment", "md"),
        &format!(
            "run `kubectl -n {FLEET} annotate --overwrite upgradepolicy policy refit.dev/promoted=md/{NEW}`"
        ),
    );
    world.annotate("UpgradePolicy", "policy", &json!({refit_api::names::PROMOTED: format!("other/{NEW}")}));
    assert_eq!(world.settle().applied(), ["w1"]);
    world.annotate("UpgradePolicy", "policy", &json!({refit_api::names::PROMOTED: format!("md/{NEW}")}));
    assert!(world.settle().old_nodes().is_empty());
}

#[test]
fn a_machines_canary_that_fails_its_soak_is_restored_and_halts_the_rest() {
    let mut world = under_policy(2, &json!({"canary": {}, "gates": {"queries": ["$cluster $node"]}}));
    world.annotate_workers(NEW).settle().unwell.push("edge w1".into());
    world.wait_minutes(1).wait_minutes(5);
    assert_has(world.says("NodeUpdate", &World::lock("w1")), "Restored: a gate failed");
    assert_has(world.says("NodeUpdate", &World::lock("w2")), "Staged: halted by w1");
    assert_eq!(world.old_nodes(), ["w1", "w2"]);
}

#[test]
fn a_machines_failed_canary_says_what_keeps_it_from_being_restored() {
    let mut world = under_policy(2, &json!({"canary": {}, "gates": {"queries": ["$cluster $node"]}}));
    world.annotate_workers(NEW).settle().unwell.push("edge w1".into());
    world.patch("Node", "w2", &json!({"spec": {"unschedulable": true}}));
    assert_has(
        world.wait_minutes(1).wait_minutes(5).problem("MachineDeployment", "md"),
        "to be restored: the limit of 1 unavailable is used up by w2 (cordoned)",
    );
    world.patch("Node", "w2", &json!({"spec": {"unschedulable": null}}));
    assert_has(world.settle().says("NodeUpdate", &World::lock("w1")), "Restored");
}

#[test]
fn a_missing_hook_is_named_on_the_deployment() {
    let mut world = under_policy(1, &json!({"hooks": {"beforeDrain": {"cronJob": "tpyo"}}}));
    assert_has(world.annotate_workers(NEW).settle().problem("MachineDeployment", "md"), "tpyo");
    world.delete("UpgradePolicy", "policy");
    assert!(world.settle().old_nodes().is_empty());
}

#[test]
fn an_update_that_cannot_be_read_is_named_and_the_others_go_on() {
    let mut world = World::of_machines(2);
    world.add_named("NodeUpdate", &World::lock("w1"), &json!({"spec": 7}));
    assert_eq!(
        world.annotate_workers(NEW).settle().problem("MachineDeployment", "md"),
        "the NodeUpdate of w1 cannot be read; delete it or use a newer Refit"
    );
    assert_eq!(world.old_nodes(), ["w1"]);
}

#[test]
fn a_machine_that_refuses_its_marks_is_named_and_the_others_go_on() {
    let run_without_marking_w1 = |world: &mut World| {
        let marks_w1 = |work: &Work| matches!(work, Work::Machines(object) if object.key.name == "m-w1");
        for _ in 0..50 {
            world.work().iter().filter(|work| !marks_w1(work)).for_each(|work| world.step(work, usize::MAX));
        }
    };
    let mut world = World::of_machines(2);
    run_without_marking_w1(world.annotate_workers(NEW));
    assert_eq!((world.applied(), world.problem("MachineDeployment", "md")), (vec![], ""));
    world.now += jiff::SignedDuration::from_mins(1);
    run_without_marking_w1(&mut world);
    assert_eq!(world.applied(), ["w2"]);
    assert_has(world.problem("MachineDeployment", "md"), "waiting to annotate Machine m-w1");
    assert!(world.settle().old_nodes().is_empty());
}

#[test]
fn a_policys_failure_budget_lets_other_machines_pass() {
    let mut world = under_policy(2, &json!({"failureBudget": 1}));
    world.hosts.insert("w1".into(), Host::Reports(Step::Apply, refit_protocol::Outcome::Restored));
    assert_eq!(world.annotate_workers(NEW).settle().old_nodes(), ["w1"]);
}

fn is_stalled(world: &World) -> bool {
    world.annotation("MachineDeployment", "md", refit_api::names::STALLED) == "true"
}

#[test]
fn a_blocked_machine_stalls_its_deployment_only_once_no_other_can_go_on() {
    let mut world = under_policy(3, &json!({"skipBlockedNodes": true, "canary": {"soak": "10m"}}));
    for (name, node, volumes) in
        [("a", "w1", json!([{"emptyDir": {}}])), ("b", "w2", json!([])), ("c", "w3", json!([]))]
    {
        world.add("Pod", with(pod(name, name, node), &json!({"spec": {"volumes": volumes}})));
    }
    assert_has(
        world.annotate_workers(NEW).settle().problem("MachineDeployment", "md"),
        "w1: cannot be drained",
    );
    assert!(!is_stalled(&world), "the canary is soaking");
    assert_eq!(world.wait_minutes(10).old_nodes(), ["w1"]);
    assert!(is_stalled(&world));
}

#[test]
fn a_cordon_that_uses_up_the_budget_stalls_a_deployment_and_so_in_time_does_an_outage() {
    let mut world = World::of_machines(2);
    world.patch("Node", "w2", &json!({"spec": {"unschedulable": true}}));
    assert!(is_stalled(world.annotate_workers(NEW).settle()));

    let mut world = World::of_machines(2);
    world.set_ready("w2", false);
    assert!(!is_stalled(world.annotate_workers(NEW).settle()));
    assert!(is_stalled(world.wait_minutes(5)));
}

fn under_order(workers: usize, more: &serde_json::Value) -> World {
    under_policy(workers, &with(json!({"every": "24h", "maintenance": {"reboot": "always"}}), more))
}

#[test]
fn a_policy_orders_reboots_once_in_each_period_within_its_budget() {
    let mut world = under_order(3, &json!({}));
    assert_eq!(world.settle().asked_for(Step::Reboot), ["w1", "w2", "w3"]);
    assert_eq!(world.wait_minutes(23 * 60).asked_for(Step::Reboot).len(), 3);
    assert_eq!(world.wait_minutes(60).asked_for(Step::Reboot).len(), 6);
    assert!(world.most_down == 1 && world.cordoned().is_empty() && world.applied().is_empty());
    assert_eq!(under_order(1, &json!({"every": null})).settle().log, [""; 0]);
}

#[test]
fn an_order_shields_only_the_machine_at_work_and_ends_with_its_policy() {
    let mut world = under_order(2, &json!({}));
    world.hosts.insert("w1".into(), Host::Hangs(Step::Reboot));
    let shields = |world: &World| {
        ["m-w1", "m-w2"].map(|it| !world.annotation("Machine", it, capi::SKIP_REMEDIATION).is_empty())
    };
    assert_eq!(shields(world.settle()), [true, false]);
    world.delete("UpgradePolicy", "policy");
    world.settle().hosts.clear();
    assert_eq!(shields(world.settle()), [false, false]);
    assert_eq!(world.asked_for(Step::Reboot), ["w1"]);
}

#[test]
fn a_run_that_outlasts_its_period_reaches_every_machine_before_the_next() {
    let mut world = under_order(2, &json!({"canary": {"soak": "30h"}}));
    assert_eq!(world.settle().wait_minutes(25 * 60).asked_for(Step::Reboot), ["w1"]);
    assert_eq!(world.wait_minutes(6 * 60).asked_for(Step::Reboot), ["w1", "w2", "w1"]);
}

#[test]
fn a_failure_halts_an_order_until_its_update_is_deleted() {
    let mut world = under_order(2, &json!({}));
    world.hosts.insert("w1".into(), Host::Reports(Step::Reboot, refit_protocol::Outcome::Broken));
    assert_eq!(world.settle().wait_minutes(49 * 60).asked_for(Step::Reboot), ["w1"]);
    world.hosts.clear();
    world.delete("NodeUpdate", &World::lock("w1"));
    assert!(world.settle().asked_for(Step::Reboot).contains(&"w2"));
}

#[test]
fn an_upgrade_displaces_an_order_and_brings_its_maintenance() {
    let mut world = under_order(2, &json!({"canary": {"soak": "1m", "promotion": "manual"}}));
    assert_eq!(world.settle().wait_minutes(2).asked_for(Step::Reboot), ["w1"]);
    world.patch("UpgradePolicy", "policy", &json!({"spec": {"canary": null}}));
    world.annotate_workers(NEW).step_until(|world| world.old_nodes().is_empty());
    assert!(world.settle().most_down == 1 && world.cordoned().is_empty());
    assert_eq!(world.problem("MachineDeployment", "md"), "");
}

#[test]
fn a_check_that_fails_holds_an_order_only_for_its_period() {
    let mut world = under_order(2, &json!({}));
    world.hosts.insert("w1".into(), Host::Reports(Step::Stage, refit_protocol::Outcome::Untouched));
    world.settle().hosts.clear();
    assert!(world.wait_minutes(23 * 60).asked_for(Step::Reboot).is_empty());
    assert_eq!(world.wait_minutes(60).asked_for(Step::Reboot), ["w2", "w1", "w2"]);
}

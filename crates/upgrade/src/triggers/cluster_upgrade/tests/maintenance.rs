//! Runs with no new version, and standing orders.

use refit_protocol::Due;

use super::*;

fn maintaining(mut world: World, goals: &Value, spec: &Value, needs: &[(&str, Due)]) -> World {
    world.needs.extend(needs.iter().map(|(node, due)| ((*node).to_owned(), due.clone())));
    let mut spec = with(json!({"maintenance": goals}), spec);
    spec["version"] = spec["version"].take();
    upgrading(world, &spec, &[])
}

fn reboot() -> Due {
    Due { reboot: true, ..Due::default() }
}

fn updates(os_updates: u32) -> Due {
    Due { os_updates, ..Due::default() }
}

#[test]
fn only_hosts_that_need_something_are_touched_and_control_planes_go_last() {
    let needs = [("cp", reboot()), ("w2", reboot()), ("w3", updates(2))];
    let mut world = maintaining(World::all_new(1, 3), &json!({"reboot": "if-required"}), &json!({}), &needs);
    assert_has(says(&mut world), "Succeeded");
    assert_eq!((world.asked_for(Step::Reboot), world.most_down), (vec!["w2", "cp"], 1));
    assert_eq!(world.says("NodeUpdate", "w3"), "Succeeded: nothing is due");
    assert!(world.asked_for(Step::UpdateOs).is_empty() && world.asked_for(Step::Apply).is_empty());
}

#[test]
fn updates_bring_a_reboot_only_if_they_require_one() {
    let goals = json!({"reboot": "if-required", "osUpdates": "all"});
    let mut world =
        maintaining(World::all_new(1, 2), &goals, &json!({}), &[("w1", updates(1)), ("w2", updates(2))]);
    assert_has(says(&mut world), "Succeeded");
    assert_eq!(
        (world.asked_for(Step::UpdateOs), world.asked_for(Step::Reboot)),
        (vec!["w1", "w2"], vec!["w2"])
    );
}

#[test]
fn a_kubelet_setting_drains_nothing_and_a_failure_reaches_no_other_node() {
    let drift = Due { kubelet_settings: vec!["maxPods".into()], ..Due::default() };
    let needs = ["cp", "w1", "w2"].map(|node| (node, drift.clone()));
    let mut world = maintaining(World::all_new(1, 2), &json!({"syncConfig": true}), &json!({}), &needs);
    world.hosts.insert("w1".into(), Host::Reports(Step::Apply, Outcome::Restored));
    assert_has(says(&mut world), "Halted");
    assert_eq!((world.asked_for(Step::Apply), world.asked_for(Step::ControlPlane)), (vec!["w1"], vec![]));
    assert!(!world.log.iter().any(|it| it.contains("Draining")), "{:?}", world.log);
}

#[test]
fn a_failed_gate_after_os_updates_leaves_the_node_cordoned_and_halts() {
    let gates = json!({"gates": {"queries": ["$node"], "timeout": "30s"}});
    let needs = [("w1", updates(1)), ("w2", updates(1))];
    let mut world = maintaining(World::all_new(1, 2), &json!({"osUpdates": "all"}), &gates, &needs);
    world.unwell.push("w1".into());
    world.settle().wait_minutes(5);
    assert_has(says(&mut world), "Halted");
    assert_eq!((world.cordoned(), world.asked_for(Step::UpdateOs)), (vec!["w1".to_owned()], vec!["w1"]));
    assert!(world.asked_for(Step::Restore).is_empty());
}

#[test]
fn a_version_and_maintenance_share_one_drain() {
    let goals = json!({"reboot": "if-required", "osUpdates": "all"});
    let needs = [("cp", reboot()), ("w1", updates(2))];
    let mut world = maintaining(World::of_workers(1), &goals, &json!({"version": NEW}), &needs);
    assert_has(says(&mut world), "Succeeded");
    let steps: Vec<_> = world.requests.iter().filter(|it| it.node == "w1").map(|it| it.step).collect();
    assert_eq!(steps, [Step::Stage, Step::Apply, Step::UpdateOs, Step::Reboot]);
    assert_eq!(world.asked_for(Step::Reboot), ["w1", "cp"]);
}

#[test]
fn a_standing_order_repeats_inside_its_windows_and_outside_its_freezes() {
    let mut world = World::all_new(1, 1);
    world.now = "2027-03-01T01:00:00Z".parse().unwrap();
    let spec = json!({
        "every": "12h",
        "maintenanceWindows": [{"start": "01:00", "end": "05:00"}],
        "freezes": ["2027-03-03/2027-03-04"],
    });
    let mut world = maintaining(world, &json!({"reboot": "if-required"}), &spec, &[]);
    assert_has(says(&mut world), "the next run begins at 2027-03-02");
    let mut days = Vec::new();
    for hour in 1..=24 * 4 {
        world.needs.insert("w1".into(), reboot());
        let before = world.asked_for(Step::Reboot).len();
        if world.wait_minutes(60).asked_for(Step::Reboot).len() > before {
            days.push((hour / 24, hour % 24));
        }
    }
    assert_eq!(days, [(1, 0), (4, 0)]);
}

#[test]
fn an_order_that_follows_patch_takes_each_new_release() {
    let mut world =
        upgrading(World::all_at("v1.33.4", 1, 1), &json!({"version": "patch", "every": "24h"}), &[]);
    let kubelet = |world: &World| world.get("Node", "w1")["status"]["nodeInfo"]["kubeletVersion"].clone();
    assert_eq!(kubelet(world.settle()), "v1.33.7");
    world.newest_patch = 8;
    assert_eq!(kubelet(world.wait_minutes(23 * 60)), "v1.33.7");
    assert_eq!(kubelet(world.wait_minutes(60)), "v1.33.8");
    assert_eq!(world.wait_minutes(24 * 60).applied().len(), 4);
    assert_has(says(&mut world), "Succeeded");
}

#[test]
fn a_retry_asks_the_hosts_that_were_done_again() {
    let drift = Due { kubelet_settings: vec!["maxPods".into()], ..Due::default() };
    let needs = [("w1", drift.clone()), ("w2", drift.clone())];
    let mut world = maintaining(World::all_new(1, 2), &json!({"syncConfig": true}), &json!({}), &needs);
    world.hosts.insert("w2".into(), Host::Reports(Step::Apply, Outcome::Restored));
    assert_has(says(&mut world), "Halted");
    world.hosts.clear();
    world.needs.insert("w1".into(), drift);
    world.annotate(KIND, "up", &json!({names::RETRY: "1"}));
    assert_has(says(&mut world), "Succeeded");
    assert_eq!(world.asked_for(Step::Apply), ["w1", "w2", "w1", "w2"]);
}

#[test]
fn a_blocked_worker_that_may_be_skipped_holds_up_neither_workers_nor_control_planes() {
    for spec in [json!({"skipBlockedNodes": true}), json!({"every": "24h"})] {
        let needs = ["cp", "w1", "w2"].map(|node| (node, reboot()));
        let mut world = maintaining(World::all_new(1, 2), &json!({"reboot": "if-required"}), &spec, &needs);
        world.add("Pod", with(pod("bare", "bare", "w1"), &json!({"metadata": {"ownerReferences": null}})));
        assert_has(says(&mut world), "Blocked");
        assert_eq!(world.asked_for(Step::Reboot), ["w2", "cp"], "{spec}");
    }
}

#[test]
fn a_standing_order_outlives_a_failed_check_and_not_a_harmed_host() {
    for (host, reboots) in [
        (Host::Reports(Step::Stage, Outcome::Untouched), 2),
        (Host::Reports(Step::Reboot, Outcome::Broken), 1),
    ] {
        let mut world = maintaining(
            World::all_new(1, 2),
            &json!({"reboot": "if-required"}),
            &json!({"every": "1h"}),
            &[("w1", reboot()), ("w2", reboot())],
        );
        world.hosts.insert("w1".into(), host);
        assert_has(says(&mut world), "Halted");
        world.hosts.clear();
        assert_eq!(world.wait_minutes(60).asked_for(Step::Reboot).len(), reboots, "{host:?}");
    }
}

#[test]
fn a_standing_order_that_waits_for_its_window_lets_an_upgrade_pass() {
    let spec = json!({"every": "24h", "maintenanceWindows": [{"start": "03:00", "end": "05:00"}]});
    let mut world =
        maintaining(World::of_workers(1), &json!({"reboot": "if-required"}), &spec, &[("w1", reboot())]);
    assert_has(says(&mut world), "waiting for the maintenance window");
    world.upgrade("urgent", &json!({}));
    assert_has(world.settle().says(KIND, "urgent"), "Succeeded");
    assert_eq!(world.wait_minutes(3 * 60).asked_for(Step::Reboot), ["w1"]);
}

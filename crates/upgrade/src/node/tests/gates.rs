use refit_api::names;
use refit_protocol::{Outcome, Step};
use serde_json::{Value, json};

use super::{says, world};
use crate::fixtures::{Host, OWN_NAMESPACE, World, assert_has, budget, pod, with};

/// Stops with the host about to apply, so that a test can break something.
fn applying(mut world: World) -> World {
    world.hosts.insert("w1".into(), Host::Hangs(Step::Apply));
    assert_has(says(&mut world), "Applying");
    world.hosts.clear();
    world
}

fn with_daemon(procedure: &Value) -> World {
    let mut world = world(None, &json!({"procedure": procedure}));
    world.add("DaemonSet", json!({"metadata": {"namespace": "apps", "name": "cni"}}));
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "cni", "controller": true});
    world.add("Pod", with(pod("cni-1", "cni", "w1"), &json!({"metadata": {"ownerReferences": [owner]}})));
    world
}

fn set_ready(world: &mut World, pod: &str, ready: &str) {
    world.patch("Pod", pod, &json!({"status": {"conditions": [{"type": "Ready", "status": ready}]}}));
}

fn steps(world: &World) -> Vec<Step> {
    world.requests.iter().map(|request| request.step).collect()
}

fn hooked() -> World {
    let hooks = json!({"beforeDrain": {"cronJob": "a"}, "beforeUncordon": {"cronJob": "b"}});
    let mut world = world(None, &json!({"procedure": {"hooks": hooks}}));
    for name in ["a", "b"] {
        world.add("CronJob", json!({"metadata": {"namespace": OWN_NAMESPACE, "name": name}}));
    }
    world
}

/// Ends the one Job that runs, and returns what it was told.
fn end_job(world: &mut World, how: &str) -> Value {
    let mut jobs = world.settle().names("Job");
    jobs.retain(|job| world.get("Job", job)["status"].is_null());
    assert_eq!(jobs.len(), 1);
    world.set_status(
        "Job",
        &jobs[0],
        &json!({"conditions": [{"type": how, "status": "True", "message": "why"}]}),
    );
    world.get("Job", &jobs[0])["told"].clone()
}

#[test]
fn a_daemon_that_does_not_come_back_restores_the_worker_before_it_gets_pods() {
    let mut world = applying(with_daemon(&json!({})));
    set_ready(&mut world, "cni-1", "False");
    assert_eq!(
        says(&mut world),
        "Verifying: waiting for a gate: DaemonSet apps/cni has no Ready pod on the node"
    );
    assert_eq!(world.wait_minutes(4).cordoned(), ["w1"]);
    assert_has(says(world.wait_minutes(1)), "Restored: a gate failed for 5m: DaemonSet apps/cni");
    assert_eq!(steps(&world), [Step::Stage, Step::Apply, Step::Restore]);
    assert_eq!((world.old_nodes(), world.cordoned()), (vec!["w1".to_owned()], vec![]));
}

#[test]
fn a_gate_asks_only_for_what_worked_before_and_can_be_skipped() {
    let mut broken_before = with_daemon(&json!({}));
    set_ready(&mut broken_before, "cni-1", "False");
    assert_has(says(&mut broken_before), "Succeeded");

    let mut skipped = applying(with_daemon(&json!({"gates": {"skip": ["daemonSets"]}})));
    set_ready(&mut skipped, "cni-1", "False");
    assert_has(says(&mut skipped), "Succeeded");
}

#[test]
fn a_node_with_devices_is_drained_even_for_a_patch_and_must_offer_them_again() {
    let gpus = |count: &str| json!({"status": {"allocatable": {"nvidia.com/gpu": count}}});
    let mut world = world(None, &json!({"version": "v1.33.9"}));
    world.patch("Node", "w1", &gpus("8"));
    let mut world = applying(world);
    assert!(world.names("Pod").is_empty());
    world.patch("Node", "w1", &gpus("7"));
    assert_has(says(&mut world), "7 of 8 nvidia.com/gpu are allocatable");
    world.patch("Node", "w1", &gpus("8"));
    assert_has(says(&mut world), "Succeeded");
}

#[test]
fn evicted_workloads_must_recover_and_may_use_the_node_for_it() {
    let mut world = world(None, &json!({}));
    let set = |pods| json!({"metadata": {"namespace": "apps", "name": "web"}, "spec": {"replicas": 1}, "status": {"replicas": pods}});
    world.add("ReplicaSet", set(1));
    let mut world = applying(world);
    world.patch("ReplicaSet", "web", &set(0));
    assert_eq!(
        says(&mut world),
        "Gating: waiting for a gate: ReplicaSet apps/web has not replaced its evicted pods"
    );
    assert!(world.cordoned().is_empty());

    world.patch("ReplicaSet", "web", &set(1));
    let made_at = |name, second: &str| {
        (
            name,
            json!({"metadata": {"creationTimestamp": format!("1970-01-01T00:00:{second}Z")}, "status": {"phase": "Pending"}}),
        )
    };
    for (name, patch) in [made_at("web-2", "01"), made_at("web-of-another-drain", "20")] {
        world.add("Pod", pod(name, "web", "cp"));
        world.patch("Pod", name, &patch);
    }
    assert_has(says(&mut world), "pod apps/web-2, which replaces an evicted one, is not Ready");
    world.patch("Pod", "web-2", &json!({"status": {"phase": "Running"}}));
    assert_has(says(&mut world), "Succeeded");
}

#[test]
fn a_worker_that_has_served_is_drained_before_it_goes_back_or_else_stays() {
    let failing = || {
        let mut world = world(None, &json!({"procedure": {"gates": {"queries": ["$node"]}}}));
        world.unwell.push("w1".into());
        assert_has(says(&mut world), "Gating");
        world.add("Pod", pod("web-2", "web", "w1"));
        world
    };
    let mut world = failing();
    assert_has(says(world.wait_minutes(5)), "Restored");
    assert!(world.names("Pod").is_empty() && world.requests.last().unwrap().drained);

    let mut world = failing();
    world.add("Budget", budget("web", 0));
    assert_has(
        says(world.wait_minutes(5).wait_minutes(10)),
        "Failed: a gate failed for 5m: w1; it stays at v1.34.3 and cannot go back",
    );
    assert!(world.old_nodes().is_empty());
    assert_eq!(world.cordoned(), ["w1"], "it gets no more pods at the version that failed");
    assert_eq!(world.get("NodeUpdate", "w1")["status"]["host"], "AtGoal");
}

#[test]
fn a_control_plane_that_fails_a_gate_is_not_restored_and_says_why() {
    let mut world = World::all_old(1, 1);
    world.unwell.push("cp".into());
    world.upgrade("up", &json!({"gates": {"queries": ["$node"]}, "failureBudget": 9}));
    assert_has(
        world.settle().wait_minutes(5).says("ClusterUpgrade", "up"),
        "Halted: cp: a gate failed for 5m: cp; it stays at v1.34.3, since a control plane is never rolled back",
    );
    assert!(!steps(&world).contains(&Step::Restore));
}

#[test]
fn hooks_run_around_the_drain_and_are_told_the_node_and_both_versions() {
    let mut world = hooked();
    assert_eq!(world.settle().names("Pod"), ["web-1"]);
    assert_eq!(end_job(&mut world, "Complete"), "before-drain w1 v1.33.4 v1.34.3");
    assert_eq!(end_job(&mut world, "Complete"), "before-uncordon w1 v1.33.4 v1.34.3");
    assert_eq!(world.cordoned(), ["w1"]);
    assert_has(says(&mut world), "Succeeded");
}

#[test]
fn a_missing_hook_is_found_before_the_node_is_touched() {
    let mut world = hooked();
    world.delete("CronJob", "b");
    assert_has(says(&mut world), "Staged: waiting: the hook's CronJob refit-system/b does not exist");
    assert!(world.cordoned().is_empty() && world.names("Job").is_empty());
}

#[test]
fn a_drain_leaves_hooks_pods_alone() {
    let mut world = world(None, &json!({}));
    let hooks = json!({"metadata": {"namespace": OWN_NAMESPACE, "labels": {names::HOOK_FOR: "uid"}}});
    world.add("Pod", with(pod("hook-1", "hook", "w1"), &hooks));
    assert_has(says(&mut world), "Succeeded");
    assert_eq!(world.names("Pod"), ["hook-1"]);
}

#[test]
fn replacements_are_known_by_the_api_servers_clock() {
    for skew in [-60, 60] {
        let mut world = applying(world(None, &json!({})));
        let made =
            json!({"metadata": {"creationTimestamp": world.now + jiff::SignedDuration::from_secs(skew)}});
        for agent in world.names("AgentPod") {
            world.patch("AgentPod", &agent, &made);
        }
        world.add("Pod", with(pod("web-2", "web", "cp"), &json!({"status": {"phase": "Pending"}})));
        world.patch("Pod", "web-2", &made);
        assert_has(says(&mut world), "pod apps/web-2, which replaces an evicted one, is not Ready");
    }
}

#[test]
fn a_failed_hook_is_a_failed_gate() {
    let mut early = hooked();
    end_job(&mut early, "Failed");
    assert_has(
        says(&mut early),
        "Failed: the before-drain hook failed (why); see `kubectl -n refit-system logs job/",
    );
    assert!(early.names("Pod") == ["web-1"] && early.applied().is_empty() && early.cordoned().is_empty());

    let mut late = hooked();
    end_job(&mut late, "Complete");
    end_job(&mut late, "Failed");
    assert_eq!(end_job(&mut late, "Failed"), "before-uncordon w1 v1.34.3 v1.33.4");
    assert_has(says(&mut late), "Restored: the before-uncordon hook failed (why)");
    assert!(late.old_nodes() == ["w1"] && late.cordoned().is_empty());

    let mut endless = hooked();
    assert_has(
        says(endless.settle().wait_minutes(10)),
        "Failed: the before-drain hook did not end within 10m",
    );
    assert!(endless.names("Job").is_empty());
}

#[test]
fn only_a_new_boot_id_proves_a_reboot() {
    let spec = json!({"version": "v1.33.9", "procedure": {"reboot": true}});
    let mut rebooted = world(None, &spec);
    assert_has(says(&mut rebooted), "Succeeded");
    assert_eq!(rebooted.requests.last().unwrap().boot_id.as_deref(), Some("first"));
    assert!(rebooted.names("Pod").is_empty());

    let mut stubborn = applying(world(None, &spec));
    stubborn.hosts.insert("w1".into(), Host::Reports(Step::Reboot, Outcome::Done));
    assert_eq!(says(&mut stubborn), "Rebooting: waiting for the host to reboot");
    assert_has(says(stubborn.wait_minutes(20)), "Failed: waited 20m in vain for the host to reboot");
    assert_eq!(stubborn.cordoned(), ["w1"]);
}

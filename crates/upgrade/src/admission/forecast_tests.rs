use serde_json::{Value, json};

use crate::fixtures::{NEW, World, assert_has, budget, pod, with};
use crate::plan::preview::Preview;

fn preview(world: &World, spec: &Value) -> Preview {
    let spec = serde_json::from_value(with(json!({"version": NEW}), spec)).unwrap();
    crate::preview(&spec, &world.cluster().unwrap(), &world.table("NodeUpdate"), None, &[].into(), world.now)
        .unwrap()
}

fn waves(preview: &Preview) -> Vec<(usize, &str)> {
    preview.nodes.iter().map(|it| (it.wave, &*it.name)).collect()
}

/// Whether a pod with this spec on `w1` has nowhere to go, where `w2` is the only other worker.
fn is_unschedulable(spec: &Value, w2: &Value) -> bool {
    let mut world = World::of_workers(2);
    world.patch("Node", "cp", &json!({"spec": {"unschedulable": true}}));
    for (node, zone) in [("w1", "a"), ("w2", "b")] {
        world.patch(
            "Node",
            node,
            &json!({"metadata": {"labels": {"host": node, "zone": zone, "cores": "4"}}}),
        );
    }
    world.patch("Node", "w2", w2);
    world.add("Pod", with(pod("web-1", "web", "w1"), &json!({"spec": spec})));
    let resident = json!({"spec": {"containers": [{"resources": {"requests": {"cpu": "1"}}}]}});
    world.add("Pod", with(pod("db-1", "db", "w2"), &resident));
    let warnings = preview(&world, &json!({})).warnings;
    let says = |start| warnings.iter().any(|it| it.to_string().starts_with(start));
    says("w1: too little room: pod apps/web-1")
        || says("w1: pod apps/web-1 is on the only node that suits it")
}

#[test]
fn room_follows_the_schedulers_filters() {
    let requests = |requests: Value| json!({"resources": {"requests": requests}});
    let cpu = |amount: &str| requests(json!({"cpu": amount}));
    let sidecar = with(cpu("2"), &json!({"restartPolicy": "Always"}));
    let required = |kind: &str, terms: Value| json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": terms}}});
    let nodes = |key: &str, operator: &str, value: &str| {
        let expression = json!({"key": key, "operator": operator, "values": [value]});
        required("nodeAffinity", json!({"nodeSelectorTerms": [{"matchExpressions": [expression]}]}))
    };
    let pods = |kind, app: &str| {
        required(kind, json!([{"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "host"}]))
    };
    let taint =
        |effect: &str| json!({"spec": {"taints": [{"key": "gpu", "value": "a100", "effect": effect}]}});
    let (plain, none) = (json!({}), json!({}));
    for (spec, w2, unschedulable) in [
        (json!({"containers": [cpu("1500m"), cpu("1500m")]}), &plain, false),
        (json!({"containers": [cpu("1500m"), cpu("1501m")]}), &plain, true),
        (json!({"initContainers": [cpu("2")], "containers": [cpu("2")]}), &plain, false),
        (json!({"initContainers": [sidecar], "containers": [cpu("2")]}), &plain, true),
        (json!({"containers": [requests(json!({"example.com/gpu": "1"}))]}), &plain, true),
        (none.clone(), &json!({"status": {"allocatable": {"pods": "1"}}}), true),
        (none.clone(), &taint("NoSchedule"), true),
        (none.clone(), &taint("PreferNoSchedule"), false),
        (json!({"tolerations": [{"key": "gpu", "operator": "Exists"}]}), &taint("NoSchedule"), false),
        (json!({"tolerations": [{"key": "gpu", "value": "t4"}]}), &taint("NoSchedule"), true),
        (json!({"nodeSelector": {"zone": "a"}}), &plain, true),
        (nodes("zone", "NotIn", "a"), &plain, false),
        (nodes("cores", "Gt", "4"), &plain, true),
        (pods("podAntiAffinity", "db"), &plain, true),
        (pods("podAntiAffinity", "web"), &plain, false),
        (pods("podAffinity", "db"), &plain, false),
        (pods("podAffinity", "web"), &plain, false),
        (pods("podAffinity", "cache"), &plain, true),
    ] {
        assert_eq!(is_unschedulable(&spec, w2), unschedulable, "{spec} beside {w2}");
    }
}

#[test]
fn room_is_shared_by_the_nodes_of_a_wave() {
    let mut world = World::of_workers(2);
    for node in ["w1", "w2"] {
        let requests = json!({"spec": {"containers": [{"resources": {"requests": {"memory": "5Gi"}}}]}});
        world.add("Pod", with(pod(node, node, node), &requests));
    }
    assert_eq!(preview(&world, &json!({})).warnings, []);
    assert_has(preview(&world, &json!({"maxUnavailable": 2})).warnings[0].to_string(), "w2: too little room");
}

#[test]
fn waves_and_the_estimate_follow_the_policy() {
    let mut world = World::all_old(1, 4);
    let annotated = json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}});
    world.add("Pod", with(pod("job", "job", "w1"), &annotated));
    for name in ["db-1", "db-2"] {
        world.add("Pod", pod(name, "db", "w2"));
    }
    world.add("Budget", budget("db", 1));
    let plan = preview(&world, &json!({"maxUnavailable": 3, "canary": {"soak": "10m"}}));
    assert_eq!(waves(&plan), [(1, "cp"), (2, "w3"), (3, "w4"), (3, "w2"), (3, "w1")]);
    assert_eq!(plan.nodes.iter().map(|it| it.estimated_seconds).collect::<Vec<_>>(), [40, 30, 30, 90, 60]);
    assert_eq!(plan.estimated_seconds, 30 + 40 + 30 + 600 + 90);
    assert_has(plan.warnings[0].to_string(), "w1: goes last, and waits up to 1h for the long job apps/job");
}

#[test]
fn a_budget_that_others_have_used_up_is_a_blocker() {
    let mut world = World::of_workers(2);
    world.patch("Node", "w2", &json!({"spec": {"unschedulable": true}}));
    let plan = preview(&world, &json!({}));
    assert_eq!(waves(&plan), [(1, "w2"), (2, "w1")]);
    assert_has(
        plan.blockers[0].to_string(),
        "w1: cannot start: the limit of 1 unavailable is used up by w2 (cordoned)",
    );
}

#[test]
fn a_budget_that_has_not_counted_a_replacement_yet_is_only_a_warning() {
    let notes = |wanted: u32| {
        let mut world = World::of_workers(1);
        world.add("Pod", pod("web-1", "web", "w1"));
        let one_of_one = json!({"status": {"expectedPods": 1, "desiredHealthy": 1, "currentHealthy": 1}});
        world.add("Budget", with(budget("web", 0), &one_of_one));
        let metadata = json!({"namespace": "apps", "name": "web"});
        world.add("ReplicaSet", json!({"metadata": metadata, "spec": {"replicas": wanted}}));
        let plan = preview(&world, &json!({}));
        (plan.blockers.len(), plan.warnings.len())
    };
    assert_eq!([notes(1), notes(2)], [(1, 0), (0, 1)]);
}

#[test]
fn one_zone_is_finished_before_the_next_begins() {
    let mut world = World::of_workers(4);
    for (node, zone) in [("w1", "a"), ("w2", "b"), ("w3", "a"), ("w4", "b")] {
        world.patch("Node", node, &json!({"metadata": {"labels": {"topology.kubernetes.io/zone": zone}}}));
    }
    let plan = preview(&world, &json!({"oneZoneAtATime": true}));
    assert_eq!(waves(&plan), [(1, "w1"), (2, "w3"), (3, "w2"), (4, "w4")]);
}

#[test]
fn an_undrained_worker_that_could_not_go_back_is_a_warning() {
    let mut world = World::all_old(1, 2);
    world.add("Pod", with(pod("cache-1", "cache", "w1"), &json!({"spec": {"volumes": [{"emptyDir": {}}]}})));
    let patch = preview(&world, &json!({"version": "v1.33.9"}));
    assert!(patch.blockers.is_empty());
    assert_has(patch.warnings[0].to_string(), "if w1 fails a health gate, it cannot be rolled back");
}

/// A cluster at `from`, on containerd 1.7.
fn at(from: &str) -> World {
    let mut world = World::of_workers(1);
    world.set_server(from);
    for node in ["cp", "w1"] {
        let info = json!({"kubeletVersion": from, "containerRuntimeVersion": "containerd://1.7.27"});
        world.patch("Node", node, &json!({"status": {"nodeInfo": info}}));
    }
    world
}

fn text(notes: &[refit_api::NodeNote]) -> String {
    notes.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
}

#[test]
fn a_target_beyond_what_was_tested_or_is_known_is_named() {
    let warnings = |from, to| text(&preview(&at(from), &json!({"version": to})).warnings);
    assert!(!warnings("v1.33.4", NEW).contains("is newer than"));
    assert_has(warnings(NEW, "v1.35.1"), "the newest release that Refit was tested on");
    assert_has(warnings("v1.37.1", "v1.38.0"), "the newest release that this Refit knows");
}

#[test]
fn a_runtime_that_the_target_refuses_blocks_unless_another_comes() {
    let blockers =
        |spec| text(&preview(&at("v1.37.1"), &with(json!({"version": "v1.38.0"}), &spec)).blockers);
    assert_has(blockers(json!({})), "cp and w1: [ContainerRuntime]");
    assert_eq!(blockers(json!({"runtime": {"containerd": {"version": "v2.3.2"}}})), "");
}

#[test]
fn a_patch_that_was_never_released_blocks() {
    let blockers =
        |spec| text(&preview(&at("v1.31.4"), &with(json!({"version": "v1.31.99"}), &spec)).blockers);
    assert_eq!(blockers(json!({})), "v1.31.99 was never released; its minor version ended with v1.31.14");
    assert_eq!(blockers(json!({"source": "https://vendor.test/release"})), "");
}

#[test]
fn another_containerd_is_drained_for_even_in_a_patch_upgrade() {
    let is_drained = |version| {
        let spec = json!({"version": "v1.33.9", "runtime": {"containerd": {"version": version}}});
        preview(&at("v1.33.4"), &spec).nodes.iter().all(|node| node.evictions.is_some())
    };
    assert!(is_drained("v2.0.5") && !is_drained("v1.7.27"));
    for keep in [false, true] {
        let spec = json!({"version": "v1.33.9", "source": "image:r.test/a:1", "runtime": {"keep": keep}});
        assert_eq!(preview(&at("v1.33.4"), &spec).nodes[1].evictions.is_none(), keep);
    }
}

#[test]
fn what_may_outlast_a_drain_or_keep_the_agent_out_is_a_warning() {
    let mut world = World::of_workers(3);
    world.add(
        "Pod",
        with(pod("slow", "slow", "w1"), &json!({"spec": {"terminationGracePeriodSeconds": 3600}})),
    );
    world.add("Pod", pod("web", "web", "w2"));
    world.patch("Node", "w2", &json!({"status": {"allocatable": {"pods": "1"}}}));
    let conditions = json!([{"type": "Ready", "status": "True"}, {"type": "DiskPressure", "status": "True"}]);
    world.patch("Node", "w3", &json!({"status": {"conditions": conditions}}));
    let warnings = text(&preview(&world, &json!({})).warnings);
    assert_has(
        &warnings,
        "w1: pod apps/slow has a grace period of 1h, and the drain gives up after 10m; raise --drain-timeout",
    );
    assert_has(&warnings, "w2: is at its limit of 1 pod, so its kubelet would refuse the agent's pod");
    assert_has(&warnings, "w3: has DiskPressure");
}

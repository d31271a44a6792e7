//! Runs of several stages.

use refit_api::names;
use refit_protocol::{Outcome, Request, Scope, Step, Version};
use serde_json::{Value, json};

use super::{KIND, says, upgrading};
use crate::fixtures::{Host, NEW, World, assert_has, v};

/// What the hosts were asked to change, in order.
fn changes(world: &World) -> Vec<String> {
    let describe = |it: &Request| {
        let floor = it.etcd_floor.iter().map(|floor| format!(" etcd {floor}"));
        let via = it.via.iter().map(|release| format!(" via {release}"));
        let part = match it.step {
            Step::ControlPlane if it.scope == Scope::Etcd => "only".to_owned(),
            Step::ControlPlane if it.installs_kubelet() => format!("all {}", it.target),
            Step::ControlPlane => format!("pods {}", it.target),
            Step::Apply => format!("kubelet {}", it.target),
            Step::Restore => format!("back {}", it.from),
            _ => return None,
        };
        Some(format!("{} {part}{}", it.node, floor.chain(via).collect::<String>()))
    };
    world.requests.iter().filter_map(describe).collect()
}

fn annotate(world: &mut World, annotations: &Value) {
    world.patch(KIND, "up", &json!({"metadata": {"annotations": annotations}}));
}

const THREE_MINORS: [&str; 4] = [
    "cp pods v1.32.7",
    "cp pods v1.33.7 etcd v3.5.26",
    "cp all v1.34.3",
    "w1 kubelet v1.34.3 via v1.32.7 via v1.33.7",
];

#[test]
fn three_minors_take_three_restarts_and_one_kubelet_for_each_node() {
    let mut world = upgrading(World::all_at("v1.31.4", 1, 1), &json!({}), &[]);
    assert_eq!(says(&mut world), "Succeeded: 2 of 2 nodes upgraded");
    assert_eq!(changes(&world), THREE_MINORS);
    assert!(world.names("AgentPod").is_empty() && world.cordoned().is_empty());
}

#[test]
fn a_kubelet_moves_before_the_hop_that_would_leave_it_behind() {
    let mut world = upgrading(World::all_at("v1.29.4", 1, 1), &json!({}), &[]);
    assert_has(says(&mut world), "Succeeded");
    assert_eq!(
        changes(&world),
        [
            "cp pods v1.30.7",
            "cp pods v1.31.7",
            "cp all v1.32.7",
            "w1 kubelet v1.32.7 via v1.30.7 via v1.31.7",
            "cp pods v1.33.7 etcd v3.5.26",
            "cp all v1.34.3",
            "w1 kubelet v1.34.3 via v1.33.7",
        ]
    );
}

#[test]
fn a_worker_that_is_far_behind_catches_up_first() {
    let mut world = World::all_at("v1.32.3", 1, 2);
    world.set_version("w2", "v1.29.4");
    let mut world = upgrading(world, &json!({"version": "v1.33.4"}), &[]);
    assert_has(says(&mut world), "Succeeded");
    assert_eq!(changes(&world)[..2], ["w2 kubelet v1.32.3 via v1.30.7 via v1.31.7", "cp all v1.33.4"]);
}

#[test]
fn etcd_reaches_its_floor_on_every_member_before_any_gets_the_next_minor() {
    let mut world = upgrading(World::all_at("v1.33.4", 2, 0), &json!({}), &[]);
    assert_has(says(&mut world), "Succeeded");
    assert_eq!(
        changes(&world),
        ["cp only etcd v3.5.26", "cp2 only etcd v3.5.26", "cp all v1.34.3", "cp2 all v1.34.3"]
    );
}

#[test]
fn a_pinned_or_skipped_etcd_has_no_stage() {
    let configuration = json!({"ClusterConfiguration": "etcd: {local: {imageTag: 3.5.21-0}}"});
    let mut pinned = World::all_at("v1.33.4", 1, 0);
    let metadata = json!({"namespace": "kube-system", "name": "kubeadm-config"});
    pinned.add("KubeadmsConfigMap", json!({"metadata": metadata, "data": configuration}));
    let skips = json!({"kubeadm": {"skipEtcd": true}});
    for (world, spec) in [(pinned, json!({})), (World::all_at("v1.33.4", 1, 0), skips)] {
        let mut world = upgrading(world, &spec, &[]);
        assert_has(says(&mut world), "Succeeded");
        assert_eq!(changes(&world), ["cp all v1.34.3"]);
    }
}

#[test]
fn a_run_keeps_the_releases_that_it_has_resolved() {
    let mut world = upgrading(World::all_at("v1.31.4", 1, 1), &json!({}), &[]);
    world.step_until(|world| !changes(world).is_empty());
    world.newest_patch = 9;
    assert_has(says(&mut world), "Succeeded");
    assert_eq!(changes(&world), THREE_MINORS);
    assert_eq!(world.requests.iter().filter(|it| it.step == Step::Resolve).count(), 1);
}

#[test]
fn the_source_is_asked_only_for_what_via_leaves_open() {
    let mut world = upgrading(World::all_at("v1.31.4", 1, 0), &json!({"via": ["v1.32.1"]}), &[]);
    assert_has(says(&mut world), "Succeeded");
    assert_eq!(changes(&world)[..2], ["cp pods v1.32.1", "cp pods v1.33.7 etcd v3.5.26"]);
    let asked: Vec<_> = world.requests.iter().flat_map(|it| &it.channels).map(ToString::to_string).collect();
    assert_eq!(asked, ["v1.33"]);
}

#[test]
fn a_source_that_cannot_answer_blocks_until_the_releases_are_named() {
    let hosts = [("cp", Host::Reports(Step::Resolve, Outcome::Untouched))];
    let mut world = upgrading(World::all_at("v1.32.3", 1, 0), &json!({}), &hosts);
    assert_has(says(&mut world), "Blocked: 0 of 1 node upgraded; cp cannot find the newest release of v1.33");
    world.patch(KIND, "up", &json!({"spec": {"via": ["v1.33.4"]}}));
    assert_has(says(&mut world), "Succeeded");
}

#[test]
fn a_way_that_cannot_be_fetched_like_the_target_is_refused() {
    let digest = format!("kubelet={}", "a".repeat(64));
    for (spec, reason) in [
        (json!({"source": "image:r.test/binaries:1"}), "holds only one release"),
        (json!({"digests": [digest]}), "v1.33.x on the way there is not"),
        (json!({"via": ["v1.34.1"]}), "not of a minor version before v1.34.3"),
        (json!({"via": ["v1.33.1", "v1.33.2"]}), "give one release of each minor version"),
        (json!({"version": "v1.99.0"}), "one run climbs at most 20 minor versions"),
    ] {
        let mut world = upgrading(World::all_at("v1.32.3", 1, 1), &spec, &[]);
        let said = says(&mut world);
        assert!(said.starts_with("Refused") && said.contains(reason), "{said}");
        assert!(world.requests.is_empty());
    }
}

#[test]
fn every_host_is_checked_for_its_whole_route_before_the_first_change() {
    let hosts = [("w1", Host::Reports(Step::Stage, Outcome::Untouched))];
    let mut world = upgrading(World::all_at("v1.29.4", 1, 1), &json!({}), &hosts);
    assert_has(says(&mut world), "Halted: w1");
    assert!(changes(&world).is_empty());
    let later = |node: &str| {
        &world.requests.iter().find(|it| it.step == Step::Stage && it.node == node).unwrap().later
    };
    assert_eq!(later("cp").iter().map(Version::minor).collect::<Vec<_>>(), [31, 32, 33, 34]);
    assert_eq!(*later("w1"), [v(NEW)]);
}

#[test]
fn a_pause_or_an_abort_holds_between_stages_and_the_run_goes_on_from_there() {
    for stop in [names::PAUSED, names::ABORTED] {
        let mut world = upgrading(World::all_at("v1.31.4", 1, 1), &json!({}), &[]);
        world.step_until(|world| !changes(world).is_empty());
        annotate(&mut world, &json!({stop: "true"}));
        assert_eq!(changes(world.settle()), THREE_MINORS[..1]);
        annotate(&mut world, &json!({stop: null, names::RETRY: "1"}));
        assert_has(says(&mut world), "Succeeded");
        assert_eq!(changes(&world), THREE_MINORS);
    }
}

#[test]
fn a_control_plane_that_went_back_halts_the_run_and_is_tried_again_on_request() {
    let hosts = [("cp", Host::Reports(Step::ControlPlane, Outcome::Restored))];
    let mut world = upgrading(World::all_at("v1.31.4", 1, 1), &json!({}), &hosts);
    assert_has(says(&mut world), "Halted: cp");
    assert_eq!(world.annotation("Node", "cp", names::KUBEADM_UNFINISHED), "");
    world.hosts.clear();
    annotate(&mut world, &json!({names::RETRY: "1"}));
    assert_has(says(&mut world), "Succeeded");
    assert_eq!(changes(&world)[1..], THREE_MINORS);
}

#[test]
fn each_stage_of_workers_has_canaries_that_a_person_promotes() {
    let canary = json!({"canary": {"soak": "1m", "promotion": "manual"}});
    let mut world = upgrading(World::all_at("v1.30.3", 1, 2), &canary, &[]);
    for (version, applied) in [("v1.33.7", 2), (NEW, 5)] {
        world.settle().wait_minutes(2);
        let status = world.get(KIND, "up")["status"].clone();
        assert_eq!((&status["awaitsPromotion"], world.applied().len()), (&json!(true), applied), "{version}");
        annotate(&mut world, &json!({names::PROMOTED: version}));
    }
    assert_has(says(&mut world), "Succeeded");
}

#[test]
fn a_worker_that_skipped_goes_back_to_where_it_came_from() {
    let mut world = upgrading(World::all_at("v1.31.4", 1, 1), &json!({}), &[]);
    assert_has(says(&mut world), "Succeeded");
    annotate(&mut world, &json!({names::ROLLBACK: "1"}));
    assert_has(says(&mut world), "RolledBack");
    assert_eq!(world.nodes_that(|node| node.has_kubelet(&v("v1.31.4"))), ["w1"]);
}

#[test]
fn a_process_may_die_after_any_write() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut world = upgrading(World::all_at("v1.31.4", 1, 1), &json!({}), &[]);
        for _ in 0..400 {
            let work = rng.choice(world.work()).unwrap();
            world.step(&work, rng.usize(..3));
        }
        assert_has(says(&mut world), "Succeeded");
        assert_eq!(changes(&world), THREE_MINORS, "seed {seed}");
    }
}

#[test]
fn kubeadms_test_job_is_waived_only_where_the_drain_leaves_it_no_node() {
    for (workers, ignored) in [(0, &["CreateJob"][..]), (1, &[])] {
        let mut world = upgrading(World::all_at("v1.32.3", 1, workers), &json!({"version": "v1.33.4"}), &[]);
        assert_has(says(&mut world), "Succeeded");
        let request = world.requests.iter().find(|it| it.step == Step::ControlPlane).unwrap();
        assert!(request.installs_kubelet());
        assert_eq!(request.ignore_preflight_errors, ignored);
    }
}

use refit_api::names;
use refit_protocol::removed_apis::RemovedApi;
use refit_protocol::{Outcome, Role, Step};
use refit_runtime::{Reconcile, Unknown};
use serde_json::json;

use super::{KIND, says, upgrading};
use crate::fixtures::{Host, Memory, NEW, OLD, Work, World, assert_has, component};

/// Every API server is old, and these nodes' kubelets are new.
fn with_kubelets_ahead(ahead: &[&str]) -> World {
    let mut world = World::all_old(2, 1);
    for node in ["cp", "cp2"] {
        world.add("Component", component("kube-apiserver", node, OLD));
    }
    for node in ahead {
        world.set_version(node, NEW);
    }
    world
}

fn kubeadm_runs(world: &World) -> Vec<(&str, Role)> {
    world.requests.iter().filter(|it| it.step == Step::ControlPlane).map(|it| (&*it.node, it.role)).collect()
}

fn with_removed_api(release: &str) -> World {
    let mut world = World::all_old(1, 1);
    let (api_version, resource) = ("batch/v1beta1".into(), "cronjobs".into());
    world.removed_apis = vec![RemovedApi { api_version, resource, removed_in: release.into() }];
    world
}

#[test]
fn a_kubelet_that_is_ahead_does_not_make_its_control_plane_done() {
    for ahead in [&["cp"][..], &["cp2"], &["cp", "cp2", "w1"]] {
        let mut world = upgrading(with_kubelets_ahead(ahead), &json!({}), &[]);
        assert_eq!(says(&mut world), "Succeeded: 3 of 3 nodes upgraded");
        assert_eq!(kubeadm_runs(&world), [("cp", Role::FirstControlPlane), ("cp2", Role::ControlPlane)]);
    }
}

#[test]
fn an_api_server_that_stays_old_is_no_success() {
    let mut world = upgrading(with_kubelets_ahead(&["cp", "cp2"]), &json!({}), &[("cp", Host::Pretends)]);
    assert_has(says(world.settle().wait_minutes(21)), "Halted: cp: waited 20m in vain");
    assert_eq!(world.applied(), ["cp"]);
}

#[test]
fn no_worker_passes_an_api_server_whose_kubelet_is_ahead() {
    let mut world = with_kubelets_ahead(&["cp", "cp2"]);
    world.set_server(NEW);
    let workers = json!([{"key": "node-role.kubernetes.io/control-plane", "operator": "DoesNotExist"}]);
    let mut world = upgrading(world, &json!({"nodeSelector": {"matchExpressions": workers}}), &[]);
    assert_has(says(&mut world), "Refused: node cp runs v1.33.4, and no kubelet may be newer");
}

#[test]
fn a_skipped_control_plane_phase_cannot_catch_up() {
    let skips = json!({"kubeadm": {"skipPhases": ["control-plane"]}});
    let mut world = upgrading(with_kubelets_ahead(&["cp", "cp2", "w1"]), &skips, &[]);
    assert_has(
        says(&mut world),
        "Blocked: 1 of 3 nodes upgraded; cp: kubeadm's phase control-plane is skipped",
    );
}

#[test]
fn an_unlabelled_node_with_an_api_server_goes_as_a_control_plane() {
    let mut world = with_kubelets_ahead(&[]);
    world.patch("Node", "cp", &json!({"metadata": {"labels": null}}));
    let mut world = upgrading(world, &json!({}), &[]);
    assert_has(says(&mut world), "Succeeded");
    assert_eq!(kubeadm_runs(&world), [("cp", Role::FirstControlPlane), ("cp2", Role::ControlPlane)]);
}

#[test]
fn a_removed_api_blocks_before_the_first_control_plane_until_it_is_ignored() {
    let mut world = upgrading(with_removed_api("1.34"), &json!({}), &[]);
    assert_has(
        says(&mut world),
        "Blocked: 0 of 2 nodes upgraded; [RemovedAPIs] something has asked for cronjobs",
    );
    assert!(world.requests.iter().all(|request| request.step == Step::Stage));
    world.patch(KIND, "up", &json!({"spec": {"ignorePreflightErrors": ["removedapis"]}}));
    assert_has(says(&mut world), "Succeeded");
}

#[test]
fn an_api_that_goes_later_blocks_nothing() {
    assert_has(says(&mut upgrading(with_removed_api("1.35"), &json!({}), &[])), "Succeeded");
}

#[test]
fn a_server_that_forgets_lifts_no_block() {
    let mut world = upgrading(with_removed_api("1.34"), &json!({}), &[]);
    world.settle().removed_apis.clear();
    assert_has(says(&mut world), "Blocked");
}

#[test]
fn unreadable_metrics_are_not_empty_ones() {
    let mut world = upgrading(with_removed_api("1.34"), &json!({}), &[]);
    world.step_until(|world| !world.names("Admission").is_empty());
    let mut caches = world.caches();
    caches.unknown.insert("Metrics", Unknown::Failed("forbidden".into()));
    let update = Work::Update(refit_runtime::Key::new(crate::fixtures::OWN_NAMESPACE, "cp"));
    let plan =
        caches.plan(&update, &Memory::default(), world.now, Reconcile { now: world.now, last_error: None });
    let [planned] = &plan.effects[..] else { panic!("{} effects", plan.effects.len()) };
    assert_has(
        &planned.text,
        "Staged: waiting: cannot read from /metrics which removed APIs are in use: forbidden",
    );
}

#[test]
fn a_packages_version_is_refused_with_the_release() {
    let mut world = upgrading(World::all_old(1, 1), &json!({"version": "1.34.3-1.1"}), &[]);
    assert_eq!(
        says(&mut world),
        "Refused: v1.34.3-1.1 is a package's version; give the release of Kubernetes, v1.34.3"
    );
}

#[test]
fn a_hosts_warnings_outlast_its_pods() {
    let hosts = [("cp", Host::Reports(Step::Stage, Outcome::Done))];
    let mut world = upgrading(World::all_old(1, 0), &json!({}), &hosts);
    assert_has(says(&mut world), "Succeeded");
    assert_eq!(world.get("NodeUpdate", "cp")["status"]["warnings"], json!(["the host's last words"]));
}

#[test]
fn an_old_server_that_no_pod_shows_is_no_success() {
    let mut world = World::of_workers(0);
    world.set_server(OLD);
    let mut world = upgrading(world, &json!({}), &[]);
    assert_has(says(&mut world), "Blocked: the API server is still at v1.33.4");
    world.set_server(NEW);
    assert_has(says(&mut world), "Succeeded");
}

#[test]
fn kubeadm_runs_again_if_it_failed_after_the_static_pods_had_moved() {
    let failing = [("cp", Host::Reports(Step::ControlPlane, Outcome::Broken))];
    let mut world = upgrading(with_kubelets_ahead(&["cp", "cp2"]), &json!({}), &failing);
    assert_has(says(&mut world), "Halted");
    world.patch("Component", "kube-apiserver-cp", &component("kube-apiserver", "cp", NEW));
    world.hosts.clear();
    world.patch(KIND, "up", &json!({"metadata": {"annotations": {names::RETRY: "1"}}}));
    assert_has(says(&mut world), "Succeeded");
    let first = ("cp", Role::FirstControlPlane);
    assert_eq!(kubeadm_runs(&world), [first, first, ("cp2", Role::ControlPlane)]);
    assert_eq!(world.annotation("Node", "cp", names::KUBEADM_UNFINISHED), "");
}

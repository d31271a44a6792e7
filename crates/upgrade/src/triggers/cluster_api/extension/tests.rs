use base64::prelude::{BASE64_STANDARD, Engine};
use refit_cluster_api::names as capi;
use refit_protocol::{Outcome, Step};
use refit_runtime::{Key, Unknown};
use serde_json::{Value, json};

use super::update::{Verdict, decide};
use super::{Hook, can_update};
use crate::fixtures::{FLEET, Host, NEW, OLD, World, assert_has, v, with};

/// Calls `UpdateMachine`, lets the controllers work, and calls again.
fn call(world: &mut World, machine: &str) -> String {
    let mut verdict = || {
        let verdict = decide(&Key::new(FLEET, machine), &v(NEW), &world.settle().state());
        let said = format!("{verdict:?}");
        if let Verdict::Start(create) = verdict {
            assert!(world.perform(*create));
        }
        said
    };
    verdict();
    verdict()
}

fn updating(host: Option<Host>) -> World {
    let mut world = World::of_machines(2);
    world.hosts.extend(host.map(|host| ("w1".to_owned(), host)));
    world.mark_updating("m-w1");
    world
}

fn marks(world: &World) -> [&str; 2] {
    [capi::SKIP_REMEDIATION, capi::BLOCK_MOVE].map(|mark| world.annotation("Machine", "m-w1", mark))
}

#[test]
fn a_request_alone_starts_nothing_and_neither_does_a_mark_alone() {
    let mut world = updating(None);
    assert_has(call(&mut world, "m-w2"), "Underway(\"waiting to see the Machine marked");
    assert_has(call(&mut world, "m-absent"), "Underway");
    world.patch("Machine", "m-w1", &json!({"spec": {"version": "v1.34.4"}}));
    assert_has(call(&mut world, "m-w1"), "Underway");
    assert!(world.names("NodeUpdate").is_empty());
}

#[test]
fn the_machine_is_shielded_before_the_drain_and_released_with_no_further_call() {
    let mut world = updating(Some(Host::Hangs(Step::Apply)));
    assert_eq!(call(&mut world, "m-w1"), "Underway(\"w1: replacing the kubelet\")");
    let place = |start: &str| world.log.iter().position(|it| it.starts_with(start)).unwrap();
    assert!(place("shield Machine") < place("cordon w1"));
    assert_eq!(marks(&world), ["refit"; 2]);
    world.hosts.clear();
    assert_eq!(marks(world.settle()), [""; 2]);
    assert_eq!(call(&mut world, "m-w1"), "Done(\"w1 is Ready at v1.34.3\")");
}

#[test]
fn a_users_own_shield_stays() {
    let mut world = updating(None);
    world.annotate("Machine", "m-w1", &json!({capi::SKIP_REMEDIATION: "mine"}));
    assert_has(call(&mut world, "m-w1"), "Done");
    assert_eq!(marks(&world), ["mine", ""]);
}

#[test]
fn done_needs_a_ready_node() {
    let mut world = updating(None);
    world.set_version("w1", NEW);
    world.set_ready("w1", false);
    assert_eq!(call(&mut world, "m-w1"), "Underway(\"waiting for w1 to be Ready\")");
}

#[test]
fn a_worker_waits_for_its_control_plane_and_says_so() {
    let mut world = updating(None);
    world.set_version("cp", OLD);
    assert_has(
        call(&mut world, "m-w1"),
        "Stalled(\"w1: waiting: node cp runs v1.33.4, and no kubelet may be newer",
    );
    world.set_version("cp", NEW);
    assert_has(call(&mut world, "m-w1"), "Done");
}

#[test]
fn cluster_api_sets_the_pace() {
    let mut world = updating(Some(Host::Hangs(Step::Apply)));
    world.mark_updating("m-w2");
    call(&mut world, "m-w1");
    assert_has(call(&mut world, "m-w2"), "Done");
}

#[test]
fn a_restored_worker_halts_the_others_and_has_a_way_forward_and_a_way_out() {
    for (kind, name) in [("NodeUpdate", World::lock("w1")), ("Machine", "m-w1".into())] {
        let mut world = updating(Some(Host::Reports(Step::Apply, Outcome::Restored)));
        assert_has(
            call(&mut world, "m-w1"),
            "w1: it went wrong; to try again run `kubectl -n fleet delete nodeupdate edge-w1-",
        );
        assert_eq!(marks(&world), [""; 2]);
        world.mark_updating("m-w2");
        assert_has(call(&mut world, "m-w2"), "halted by w1: it went wrong");
        world.hosts.clear();
        world.delete(kind, &name);
        assert_has(call(&mut world, "m-w2"), "Done");
        assert_eq!(call(&mut world, "m-w1").starts_with("Done"), kind == "NodeUpdate");
    }
}

#[test]
fn a_corrected_policy_retries_and_the_last_upgrade_makes_way() {
    let mut world = updating(Some(Host::Reports(Step::Stage, Outcome::Untouched)));
    assert_has(call(&mut world, "m-w1"), "Stalled");
    world.hosts.clear();
    world.add_named("UpgradePolicy", "mirror", &json!({"spec": {"source": "file:///bin"}}));
    assert_has(call(&mut world, "m-w1"), "Done");
    assert_eq!(world.requests.last().unwrap().source.to_string(), "file:///bin");
    world.patch("Machine", "m-w1", &json!({"spec": {"version": "v1.34.4"}}));
    assert!(world.settle().names("NodeUpdate").is_empty());
}

#[test]
fn a_corrected_policy_frees_a_node_that_lacks_its_hook() {
    let mut world = updating(None);
    let hooks = json!({"beforeDrain": {"cronJob": "tpyo"}});
    world.add_named("UpgradePolicy", "policy", &json!({"spec": {"hooks": hooks}}));
    assert_has(call(&mut world, "m-w1"), "tpyo");
    world.patch("UpgradePolicy", "policy", &json!({"spec": {"hooks": null}}));
    assert_has(call(&mut world, "m-w1"), "Done");
}

#[test]
fn an_update_that_cannot_be_read_is_named_and_not_made_again() {
    let mut world = updating(None);
    world.add_named("NodeUpdate", &World::lock("w1"), &json!({"spec": 7}));
    assert_eq!(
        call(&mut world, "m-w1"),
        "Stalled(\"the NodeUpdate of w1 cannot be read; delete it or use a newer Refit\")"
    );
}

#[test]
fn pauses_and_outages_are_reported_as_waits() {
    let mut world = updating(None);
    world.annotate("Cluster", "edge", &json!({capi::PAUSED: ""}));
    assert_eq!(call(&mut world, "m-w1"), "Stalled(\"the Machine or its Cluster is paused\")");
    world.annotate("Cluster", "edge", &json!({capi::PAUSED: null}));
    world.outage = Some(Unknown::Failed("no route".into()));
    assert_eq!(call(&mut world, "m-w1"), "Stalled(\"waiting: no route\")");
    assert!(world.log.is_empty());
}

#[test]
fn control_planes_go_one_at_a_time_and_leave_add_ons_to_their_owner() {
    let mut world = World::of_control_planes(2);
    world.hosts.insert("cp".into(), Host::Hangs(Step::ControlPlane));
    world.mark_updating("m-cp");
    world.mark_updating("m-cp2");
    assert_has(call(&mut world, "m-cp"), "cp: taking the control plane and the kubelet to");
    assert_has(call(&mut world, "m-cp2"), "waiting for its turn");
    assert_eq!(world.requests[0].kubeadm.skip_phases, ["addon/coredns", "addon/kube-proxy"]);
}

/// The answer to `CanUpdateMachine` for an upgrade with further changes: the patches, or the objection.
fn can_update(current: &Value, desired: &Value) -> Value {
    let side = |version, patch| {
        let objects = json!({
            "machine": {"spec": {"version": version}},
            "infrastructureMachine": {"spec": {"size": "small"}},
            "bootstrapConfig": {"kind": "KubeadmConfig", "spec": {"format": "cloud-config"}},
        });
        with(objects, patch)
    };
    let request = json!({"current": side(OLD, current), "desired": side(NEW, desired)});
    let answer = can_update::machine(&serde_json::from_value(request).unwrap()).unwrap();
    let decode = |patch: &Value| {
        serde_json::from_slice(&BASE64_STANDARD.decode(patch["patch"].as_str()?).unwrap()).ok()
    };
    answer
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, it)| (name.clone(), decode(it).unwrap_or(it.clone())))
        .collect()
}

#[test]
fn the_version_and_the_local_mode_gate_are_claimed() {
    let (none, version) = (json!({}), json!({"spec": {"version": NEW}}));
    assert_eq!(can_update(&none, &none), json!({"machinePatch": version}));
    let gate =
        json!({"spec": {"clusterConfiguration": {"featureGates": {"ControlPlaneKubeletLocalMode": true}}}});
    let with_gate = json!({"bootstrapConfig": gate});
    assert_eq!(can_update(&none, &with_gate), json!({"machinePatch": version, "bootstrapConfigPatch": gate}));
    assert_eq!(
        can_update(&with_gate, &none)["bootstrapConfigPatch"],
        json!({"spec": {"clusterConfiguration": null}})
    );
}

#[test]
fn anything_else_is_declined_with_no_patch() {
    let version = |text| json!({"machine": {"spec": {"version": text}}});
    for (desired, objection) in [
        (json!({"infrastructureMachine": {"spec": {"size": "large"}}}), "not infrastructureMachine.size"),
        (
            json!({"bootstrapConfig": {"spec": {"files": [{"content": "hunter2"}]}}}),
            "not bootstrapConfig.files",
        ),
        (json!({"machine": {"spec": {"failureDomain": "b"}}}), "not machine.failureDomain"),
        (json!({"bootstrapConfig": {"kind": "RKE2Config"}}), "kubeadm does not bootstrap"),
        (json!({"bootstrapConfig": {"spec": {"format": "ignition"}}}), "not cloud-config"),
        (version(json!("v1.35.0")), "skips a minor version"),
        (version(json!("v1.33.1")), "is a downgrade"),
        (version(json!("v1.33.4-eks-1-33-9")), "builds of one release"),
        (
            with(
                version(json!(OLD)),
                &json!({"bootstrapConfig": {"spec": {"clusterConfiguration": {"featureGates": {"ControlPlaneKubeletLocalMode": true}}}}}),
            ),
            "not bootstrapConfig.clusterConfiguration.featureGates",
        ),
        (version(json!(null)), "missing or not valid"),
    ] {
        let answer = can_update(&json!({}), &desired);
        assert_eq!(answer.as_object().unwrap().len(), 1, "{answer}");
        assert_has(answer["message"].as_str().unwrap(), objection);
    }
}

#[test]
fn a_malformed_request_is_named_and_not_quoted() {
    let read =
        |body: &str| Hook::CanUpdateMachine.read::<can_update::Request>(body.as_bytes()).err().unwrap();
    assert_has(read("hunter2"), "the body is not JSON");
    assert_has(read("[]"), "this path takes a CanUpdateMachineRequest");
    let wrong =
        json!({"apiVersion": super::API_VERSION, "kind": "CanUpdateMachineRequest", "current": "hunter2"});
    assert_eq!(read(&wrong.to_string()), "the CanUpdateMachineRequest lacks an object that it must hold");
}

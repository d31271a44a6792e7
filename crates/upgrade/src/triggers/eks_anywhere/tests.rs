use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use refit_cluster_api::names as capi;
use refit_protocol::{Outcome, Step};
use refit_runtime::Unknown;
use serde_json::{Value, json};

use super::names::{CONTROL_PLANE_NEEDS_UPGRADE, UNPAUSE, WORKERS_NEED_UPGRADE};
use super::target::{decode, encode};
use crate::fixtures::{
    FLEET, Host, NEW, OLD, World, assert_has, budget, control_plane_spec, node, pod, with,
};

const MD: &str = "MachineDeployment";
const MDU: &str = "MachineDeploymentUpgrade";
const MHC: &str = "MachineHealthCheck";
const KCP: &str = "KubeadmControlPlane";

/// Three workers, of which the first is being changed.
fn midway() -> World {
    let mut world = World::of_machines(3);
    world.hosts.insert("w1".into(), Host::Hangs(Step::Apply));
    world.annotate_workers(NEW).settle();
    world
}

fn go_on(world: &mut World) -> &mut World {
    world.settle().hosts.clear();
    world.settle()
}

#[track_caller]
fn assert_tidy(world: &World) {
    for kind in [MDU, "ControlPlaneUpgrade", "NodeUpgrade", "NodeUpdate", "AgentPod"] {
        assert_eq!(world.names(kind), [""; 0], "{kind}");
    }
    assert!(world.cordoned().is_empty());
    for kind in [MHC, "Machine"] {
        for name in world.names(kind) {
            assert_eq!(
                [capi::PAUSED, capi::BLOCK_MOVE].map(|mark| world.annotation(kind, &name, mark)),
                [""; 2]
            );
        }
    }
}

#[track_caller]
fn assert_finished(world: &World) {
    assert_tidy(world);
    assert_eq!([world.annotation(MD, "md", WORKERS_NEED_UPGRADE), world.problem(MD, "md")], [""; 2]);
    let template = &world.get(MD, "md")["spec"]["template"];
    assert_eq!(world.get("MachineSet", "md-2")["spec"]["template"], *template);
    for machine in world.names("Machine") {
        assert_eq!(world.get("Machine", &machine)["spec"]["version"], template["spec"]["version"]);
    }
}

fn conditions(world: &World, upgrade: &str) -> Vec<String> {
    let all = world.get("NodeUpgrade", upgrade)["status"]["conditions"].as_array().unwrap().iter();
    let text = |it: &Value, field| it[field].as_str().unwrap_or_default().to_owned();
    all.map(|it| ["type", "status", "severity"].map(|field| text(it, field)).join(" ").trim().to_owned())
        .collect()
}

#[test]
fn the_objects_have_upstreams_names_and_fields() {
    let world = midway();
    let upgrade = world.get(MDU, "md-md-upgrade");
    let pointer = |kind, name| json!({"kind": kind, "namespace": FLEET, "name": name});
    assert_eq!(
        upgrade["spec"],
        json!({
            "machineDeployment": pointer(MD, "md"),
            "machinesRequireUpgrade": (["m-w1", "m-w2", "m-w3"].map(|name| pointer("Machine", name))),
            "kubernetesVersion": NEW,
            "machineSpecData": encode(&json!({"version": NEW, "unknown": "kept"})),
        })
    );
    assert_eq!(upgrade["status"], json!({"requireUpgrade": 3}));
    assert_eq!(
        upgrade["metadata"]["finalizers"],
        json!(["machinedeploymentupgrades.anywhere.eks.amazonaws.com/finalizer"])
    );
    assert_eq!(upgrade["metadata"]["ownerReferences"][0]["uid"], world.get(MD, "md")["metadata"]["uid"]);
    assert_eq!(world.annotation(MHC, "check", capi::PAUSED), "true");
    assert_eq!(
        conditions(&world, "m-w1-node-upgrader"),
        [
            "Ready False Info",
            "UpgraderPodCreated True",
            "BinariesCopied True",
            "ContainerdUpgraded True",
            "CNIPluginsUpgraded True",
            "KubeadmUpgraded False Info",
            "KubeletUpgraded False Info",
            "PostUpgradeCleanupCompleted False Info",
        ]
    );
}

#[test]
fn machines_go_oldest_first_and_one_at_a_time_unless_a_policy_says_more() {
    for parallel in [1, 2] {
        let mut world = World::of_machines(2);
        world.add("Node", node("a-young", OLD, false));
        world.add_machine("a-young", capi::DEPLOYMENT_NAME, "md");
        if parallel > 1 {
            world.add_named("UpgradePolicy", "two", &json!({"spec": {"maxUnavailable": parallel}}));
        }
        assert_finished(world.annotate_workers(NEW).settle());
        assert_eq!((world.applied(), world.most_down), (vec!["w1", "w2", "a-young"], parallel));
    }
}

#[test]
fn the_config_maps_image_goes_before_the_policys_source_and_vendor_versions_work() {
    let version = "v1.34.3-eks-1-34-5";
    let mut world = World::of_machines(1);
    world.add_named("UpgradePolicy", "all", &json!({"spec": {"source": "file:///bin"}}));
    world.add_named("ConfigMap", "in-place-upgrade", &json!({"data": {version: "registry.test/upgrader:5"}}));
    assert_finished(world.annotate_workers(version).settle());
    assert_eq!(world.requests[0].source.to_string(), "image:registry.test/upgrader:5");
    world.patch("Node", "cp", &json!({"status": {"nodeInfo": {"kubeletVersion": "v1.34.4"}}}));
    assert_finished(world.annotate_workers("v1.34.4").settle());
    assert_eq!(world.requests.last().unwrap().source.to_string(), "file:///bin");
}

#[test]
fn a_missing_or_impossible_version_is_a_problem_on_the_deployment() {
    for (version, problem) in [
        ("", "there is no version to upgrade to"),
        ("soon", "not a Kubernetes version"),
        ("v1.35.0", "cannot skip a minor"),
    ] {
        let mut world = World::of_machines(1);
        assert_has(world.annotate_workers(version).settle().problem(MD, "md"), problem);
        assert_tidy(&world);
        assert_finished(world.annotate_workers(NEW).settle());
    }
}

#[test]
fn a_deleted_deployment_is_done_and_its_health_check_resumes() {
    let mut world = midway();
    world.delete(MD, "md");
    assert_tidy(go_on(&mut world));
    assert_eq!(world.applied(), ["w1"]);
}

#[test]
fn health_checks_are_optional_and_found_by_selector() {
    let mut world = World::of_machines(1);
    world.add_named(MHC, "other-cluster", &json!({"spec": {"clusterName": "core", "selector": {}}}));
    world.patch(
        MHC,
        "check",
        &json!({"spec": {"selector": {"matchLabels": {capi::DEPLOYMENT_NAME: "gpus"}}}}),
    );
    assert_finished(world.annotate_workers(NEW).settle());
    assert!(!world.log.iter().any(|effect| effect.contains(MHC)));
}

#[test]
fn a_health_check_that_the_user_paused_stays_paused() {
    let mut world = World::of_machines(1);
    world.annotate(MHC, "check", &json!({capi::PAUSED: "mine"}));
    assert!(world.annotate_workers(NEW).settle().old_nodes().is_empty());
    assert_eq!(world.annotation(MHC, "check", capi::PAUSED), "mine");
}

#[test]
fn removing_the_annotation_lets_the_running_node_finish_and_undoes_the_rest() {
    let mut world = midway();
    world.annotate(MD, "md", &json!({WORKERS_NEED_UPGRADE: null}));
    assert_eq!(world.settle().annotation(MHC, "check", capi::PAUSED), "true");
    assert_tidy(go_on(&mut world));
    assert_eq!(world.old_nodes(), ["w2", "w3"]);
    assert_eq!(world.get("Machine", "m-w1")["spec"]["version"], NEW);
}

#[test]
fn refits_own_pause_ends_only_when_that_replaces_no_machine() {
    let called_off = json!({UNPAUSE: "true", WORKERS_NEED_UPGRADE: null});
    let mut world = midway();
    world.patch(MD, "md", &json!({"metadata": {"annotations": called_off}, "spec": {"paused": true}}));
    assert_has(go_on(&mut world).problem(MD, "md"), "spec.paused stays");
    assert_finished(world.annotate_workers(NEW).settle());
    assert_eq!(world.get(MD, "md")["spec"]["paused"], Value::Null);
}

#[test]
fn the_newest_set_is_written_under_an_emptied_revision_and_cluster_api_must_see_that_first() {
    let mut world = World::of_machines(1);
    let older = json!({"metadata": {"name": "md-older", "annotations": {capi::REVISION: "1"}}});
    let older = with(world.get("MachineSet", "md-2").clone(), &older);
    world.add("MachineSet", older);
    world.set_status("MachineSet", "md-2", &json!({"observedGeneration": 1}));
    world.annotate(MD, "md", &json!({capi::REVISION: ""}));
    world.annotate_workers(NEW).settle();
    let version = |name| &world.get("MachineSet", name)["spec"]["template"]["spec"]["version"];
    assert_eq!(["md-older", "md-2"].map(version), [OLD, NEW]);

    world.set_status("MachineSet", "md-2", &json!({"observedGeneration": 2}));
    assert_eq!(world.settle().annotation(MD, "md", WORKERS_NEED_UPGRADE), "True");
    world.annotate(MD, "md", &json!({capi::REVISION: "2"}));
    assert_finished(world.settle());
}

#[test]
fn references_stay_in_their_namespace_and_machine_sets_are_matched_by_owner() {
    let mut world = World::of_machines(1);
    let stranger = with(
        world.get("MachineSet", "md-2").clone(),
        &json!({"metadata": {"name": "zz", "ownerReferences": [{"uid": "x"}]}}),
    );
    world.add("MachineSet", stranger);
    let spec = json!({"machine": {"namespace": FLEET, "name": "m-w1"}, "kubernetesVersion": NEW});
    world.add("NodeUpgrade", json!({"metadata": {"namespace": "tenant", "name": "reach"}, "spec": spec}));
    assert_eq!(conditions(world.settle(), "reach")[0], "Ready False Error");
    assert!(world.requests.is_empty());
    world.delete("NodeUpgrade", "reach");
    assert_finished(world.annotate_workers(NEW).settle());
    assert_eq!(world.get("MachineSet", "zz")["spec"]["template"]["spec"]["version"], OLD);
}

#[test]
fn a_new_target_waits_for_the_running_node_and_is_checked_afresh() {
    let mut world = midway();
    assert_has(world.annotate_workers("v1.35.0").settle().problem(MD, "md"), "cannot skip a minor");
    assert_eq!(go_on(&mut world).applied(), ["w1"]);

    let mut world = midway();
    assert_finished(go_on(world.annotate_workers("v1.34.4")));
    assert_eq!(world.applied().iter().filter(|node| **node == "w1").count(), 2);
    assert_eq!((world.applied().len(), world.most_down), (4, 1));
}

#[test]
fn the_list_of_machines_is_taken_anew_on_every_pass() {
    let mut world = World::of_machines(3);
    world.set_version("w3", NEW);
    world.patch("Machine", "m-w3", &json!({"spec": {"version": NEW}}));
    world.hosts.insert("w1".into(), Host::Hangs(Step::Apply));
    assert_eq!(world.annotate_workers(NEW).settle().get(MDU, "md-md-upgrade")["status"]["requireUpgrade"], 2);
    world.delete("Machine", "m-w2");
    world.delete("Node", "w2");
    world.add("Node", node("w4", OLD, false));
    world.add_machine("w4", capi::DEPLOYMENT_NAME, "md");
    assert_finished(go_on(&mut world));
    assert_eq!(world.applied(), ["w1", "w4"]);
}

#[test]
fn finalizers_go_when_everything_else_has() {
    let mut world = midway();
    world.outage = Some(Unknown::Failed("no route".into()));
    for (kind, name) in
        [("Cluster", "edge"), (MD, "md"), ("Machine", "m-w1"), ("Machine", "m-w2"), ("Machine", "m-w3")]
    {
        world.delete(kind, name);
    }
    world.settle();
    assert_eq!([MDU, "NodeUpgrade", "NodeUpdate"].map(|kind| world.names(kind).len()), [0; 3]);
}

#[test]
fn node_state_decides_and_no_earlier_object_does() {
    let mut world = World::of_machines(1);
    let done = json!({"spec": {"machine": {"name": "m-w1"}, "kubernetesVersion": "v1.33.4"}, "status": {"completed": true, "observedGeneration": 1}});
    world.add_named("NodeUpgrade", "m-w1-node-upgrader", &done);
    assert_finished(world.annotate_workers(NEW).settle());
    world.log.clear();
    assert_finished(world.annotate_workers(NEW).settle());
    assert_eq!(world.log, ["end the upgrade of MachineDeployment fleet/md: 1 machine at v1.34.3"]);
}

#[test]
fn deleting_a_node_upgrade_does_not_interrupt_the_host() {
    let mut world = midway();
    world.delete("NodeUpgrade", "m-w1-node-upgrader");
    assert_has(world.settle().says("NodeUpdate", &World::lock("w1")), "Applying");
    assert_eq!(world.all("AgentPod").filter(|pod| pod["status"].is_null()).count(), 1);
    assert_finished(go_on(&mut world));
    assert_eq!(world.applied(), ["w1", "w2", "w3"]);
}

#[test]
fn a_control_plane_that_finishes_after_its_upgrade_was_deleted_keeps_its_etcd_tag() {
    for (kind, name) in [("NodeUpgrade", "m-cp-node-upgrader"), ("ControlPlaneUpgrade", "planes-cp-upgrade")]
    {
        let mut world = World::of_control_planes(2);
        world.hosts.insert("cp".into(), Host::Hangs(Step::ControlPlane));
        world.annotate_control_plane(&control_plane_spec(NEW, "3.5.2", "new")).settle();
        world.delete(kind, name);
        assert_eq!(go_on(world.settle()).applied(), ["cp", "cp2"], "{kind}");
        let recorded = &world.get("KubeadmConfig", "cp")["spec"]["clusterConfiguration"];
        assert_eq!(recorded["etcd"]["local"]["imageTag"], "3.5.2");
    }
}

/// The upgrade was deleted while `cp` was being changed, and its NodeUpdate has just gone.
fn deleted_before_its_write_back() -> World {
    let mut world = World::of_control_planes(1);
    world.hosts.insert("cp".into(), Host::Hangs(Step::ControlPlane));
    world.annotate_control_plane(&control_plane_spec(NEW, "3.5.2", "old")).settle();
    world.delete("ControlPlaneUpgrade", "planes-cp-upgrade");
    world.settle().hosts.clear();
    world.step_until(|world| world.names("NodeUpdate").is_empty());
    world
}

#[test]
fn a_write_back_waits_for_its_cluster_to_be_read() {
    let mut world = deleted_before_its_write_back();
    world.outage = Some(Unknown::NotYet);
    world.settle().outage = None;
    let recorded = &world.settle().get("KubeadmConfig", "cp")["spec"]["clusterConfiguration"];
    assert_eq!(recorded["etcd"]["local"]["imageTag"], "3.5.2");
}

#[test]
fn the_refusal_after_a_lost_write_back_names_a_remedy_that_works() {
    let mut world = deleted_before_its_write_back();
    world.outage = Some(Unknown::Failed("no route".into()));
    world.settle().outage = None;
    assert_has(
        world.settle().problem(KCP, "planes"),
        "if a deleted upgrade has applied it already, edit the KubeadmConfig of Machine m-cp to match",
    );
    let applied = json!({"clusterConfiguration": {"etcd": {"local": {"imageTag": "3.5.2"}}}});
    world.patch("KubeadmConfig", "cp", &json!({"spec": applied}));
    assert_eq!(world.settle().problem(KCP, "planes"), "");
    assert_eq!(world.get("Machine", "m-cp")["spec"]["version"], NEW);
}

#[test]
fn a_pause_at_any_level_starts_nothing_new_but_spec_paused_is_none() {
    for (kind, name) in [("Cluster", "edge"), (MD, "md"), (MDU, "md-md-upgrade")] {
        let mut world = midway();
        world.annotate(kind, name, &json!({capi::PAUSED: ""}));
        assert_eq!(go_on(&mut world).applied(), ["w1"], "{kind}");
        world.annotate(kind, name, &json!({capi::PAUSED: null}));
        world.patch(MD, "md", &json!({"spec": {"paused": true}}));
        assert_finished(world.settle());
        assert_eq!(world.get(MD, "md")["spec"]["paused"], true);
    }
}

#[test]
fn a_restored_worker_halts_the_chain_until_its_update_is_deleted() {
    let mut world = World::of_machines(2);
    world.hosts.insert("w1".into(), Host::Reports(Step::Apply, Outcome::Restored));
    assert_has(world.annotate_workers(NEW).settle().problem(MD, "md"), "w1: it went wrong; to try again");
    assert_eq!(conditions(&world, "m-w1-node-upgrader")[6], "KubeletUpgraded False Error");
    assert_eq!(go_on(&mut world).applied(), ["w1"]);
    world.delete("NodeUpdate", &World::lock("w1"));
    assert_finished(world.settle());
    assert_eq!(world.applied(), ["w1", "w1", "w2"]);
}

#[test]
fn a_blocked_drain_lets_others_go_on_and_follows_once_it_can() {
    let mut world = World::of_machines(2);
    world.add("Pod", pod("db-0", "db", "w1"));
    world.add("Budget", with(budget("db", 0), &json!({"status": {"desiredHealthy": 3}})));
    assert_has(
        world.annotate_workers(NEW).settle().problem(MD, "md"),
        "pod apps/db-0 is under the PodDisruptionBudget db",
    );
    assert!(world.applied().is_empty());
    world.add_named("UpgradePolicy", "skips", &json!({"spec": {"skipBlockedNodes": true}}));
    assert_eq!(world.settle().applied(), ["w2"]);
    world.patch("Budget", "db", &budget("db", 1));
    assert_finished(world.settle());
}

#[test]
fn the_agents_word_does_not_complete_a_node_upgrade() {
    let mut world = World::of_machines(1);
    world.hosts.insert("w1".into(), Host::Pretends);
    world.annotate_workers(NEW).settle();
    assert_eq!(world.get("NodeUpgrade", "m-w1-node-upgrader")["status"]["completed"], false);
    assert_eq!(world.get("Machine", "m-w1")["spec"]["version"], OLD);
}

#[test]
fn an_unreachable_cluster_is_named_on_every_level() {
    let mut world = midway();
    world.outage = Some(Unknown::Failed("no route".into()));
    world.settle();
    assert_eq!([world.problem(MD, "md"), world.problem(MDU, "md-md-upgrade")], ["waiting: no route"; 2]);
    assert_eq!(
        world.get("NodeUpgrade", "m-w1-node-upgrader")["status"]["conditions"][0]["reason"],
        "waiting: no route"
    );
    world.outage = None;
    assert_finished(go_on(&mut world));
}

#[test]
fn a_changed_bootstrap_template_is_refused_and_a_renamed_one_is_not() {
    let mut world = World::of_machines(1);
    let uses = |name| json!({"spec": {"template": {"spec": {"bootstrap": {"configRef": {"name": name}}}}}});
    for (name, command) in [("old", "a"), ("renamed", "a"), ("changed", "b")] {
        world.add_named(
            "KubeadmConfigTemplate",
            name,
            &json!({"spec": {"template": {"spec": {"preKubeadmCommands": [command]}}}}),
        );
    }
    world.patch("MachineSet", "md-2", &uses("old"));
    world.patch(MD, "md", &uses("changed"));
    assert_has(
        world.annotate_workers(NEW).settle().problem(MD, "md"),
        "cannot change the KubeadmConfigTemplate's preKubeadmCommands",
    );
    world.patch(MD, "md", &uses("renamed"));
    assert_finished(world.settle());
}

#[test]
fn a_control_plane_is_upgraded_and_written_back() {
    let (mut world, spec) = (World::of_control_planes(2), control_plane_spec(NEW, "3.5.2", "new"));
    world.hosts.insert("cp".into(), Host::Hangs(Step::ControlPlane));
    world.annotate_control_plane(&spec).settle();
    let upgrade = &world.get("ControlPlaneUpgrade", "planes-cp-upgrade")["spec"];
    assert_eq!(
        (&upgrade["etcdVersion"], decode(upgrade["controlPlaneSpecData"].as_str().unwrap())),
        (&json!("3.5.2"), Some(spec.clone()))
    );
    let first = |name| world.get("NodeUpgrade", name)["spec"]["firstNodeToBeUpgraded"] == true;
    assert_eq!(["m-cp-node-upgrader", "m-cp2-node-upgrader"].map(first), [true, false]);
    let changes = &world.get("NodeUpdate", &World::lock("cp"))["spec"]["controlPlane"];
    assert_eq!(*changes, json!({"etcdImageTag": "3.5.2", "kubeVipManifest": "new"}));
    assert_eq!(world.requests.last().unwrap().kube_vip_manifest.as_deref(), Some("new"));

    assert_eq!(
        go_on(&mut world).get("ControlPlaneUpgrade", "planes-cp-upgrade")["status"],
        json!({"upgraded": 2, "ready": true})
    );
    let gate = json!({"clusterConfiguration": {"featureGates": {"ControlPlaneKubeletLocalMode": true}}});
    let config = with(spec["kubeadmConfigSpec"].clone(), &gate);
    for (node, unused) in [("cp", "joinConfiguration"), ("cp2", "initConfiguration")] {
        assert_eq!(world.get("KubeadmConfig", node)["spec"], with(config.clone(), &json!({unused: null})));
        assert_eq!(world.annotation("Host", node, capi::CLONED_FROM_NAME), "hosts-v1.34.3");
        let noted = world.annotation(
            "Machine",
            &format!("m-{node}"),
            "controlplane.cluster.x-k8s.io/kubeadm-cluster-configuration",
        );
        assert_eq!(noted, config["clusterConfiguration"].to_string());
    }
    world.set_status(KCP, "planes", &json!({"version": NEW}));
    assert_tidy(world.settle());
    assert_eq!((world.annotation(KCP, "planes", CONTROL_PLANE_NEEDS_UPGRADE), world.most_down), ("", 1));
}

#[test]
fn a_kubeadm_config_that_refit_would_not_apply_is_refused() {
    for (change, field) in [
        (
            json!({"clusterConfiguration": {"apiServer": {"certSANs": ["new"]}}}),
            "clusterConfiguration.apiServer.certSANs",
        ),
        (json!({"files": [{"path": "/etc/other", "content": "hunter2"}]}), "files"),
        (
            json!({"clusterConfiguration": {"apiServer": {"extraArgs": {"a.b": "c"}}}}),
            "clusterConfiguration.apiServer.extraArgs.a.b",
        ),
    ] {
        let mut world = World::of_control_planes(1);
        world.annotate_control_plane(&with(
            control_plane_spec(NEW, "3.5.1", "old"),
            &json!({"kubeadmConfigSpec": change}),
        ));
        assert_has(
            world.settle().problem(KCP, "planes"),
            &format!("cannot change kubeadmConfigSpec.{field} in place"),
        );
        assert_tidy(&world);
    }
}

#[test]
fn a_change_within_one_release_is_refused_and_not_recorded() {
    let mut workers = World::of_machines(1);
    assert_has(
        workers.annotate_workers("v1.33.4-eks-1-33-6").settle().problem(MD, "md"),
        "the vendor's build",
    );
    for (etcd, kube_vip, what) in [("3.5.2", "old", "etcd's tag"), ("3.5.1", "new", "kube-vip")] {
        let mut world = World::of_control_planes(1);
        world.annotate_control_plane(&control_plane_spec(OLD, etcd, kube_vip)).settle();
        assert_has(world.problem(KCP, "planes"), &format!("{what} without a new Kubernetes release"));
    }
}

#[test]
fn what_cluster_api_adds_to_a_joined_machines_config_is_no_change_and_is_kept() {
    let mut world = World::of_control_planes(2);
    let added = json!({
        "initConfiguration": {"nodeRegistration": {"imagePullPolicy": "IfNotPresent"}, "timeouts": {"controlPlaneComponentHealthCheckSeconds": 240}},
        "joinConfiguration": {"nodeRegistration": {"imagePullPolicy": "IfNotPresent"}, "controlPlane": {}, "discovery": {"file": {}}},
    });
    world.patch("KubeadmConfig", "cp2", &json!({"spec": added}));
    assert!(
        world
            .annotate_control_plane(&control_plane_spec(NEW, "3.5.1", "old"))
            .settle()
            .old_nodes()
            .is_empty()
    );
    let config = &world.get("KubeadmConfig", "cp2")["spec"];
    assert_eq!(config["initConfiguration"], added["initConfiguration"]);
    assert_eq!(
        config["joinConfiguration"],
        json!({"nodeRegistration": {"name": "later"}, "controlPlane": {}, "discovery": {"file": {}}})
    );
}

#[test]
fn a_new_target_does_not_release_a_broken_host() {
    let mut world = World::of_machines(2);
    world.hosts.insert("w1".into(), Host::Reports(Step::Apply, Outcome::Broken));
    world.annotate_workers(NEW).settle().annotate_workers("v1.34.4").settle();
    assert_eq!((world.cordoned(), world.applied()), (vec!["w1".to_owned()], vec!["w1"]));
}

#[test]
fn calling_an_upgrade_off_does_not_release_a_broken_host() {
    for (broke_first, way_out) in [(true, "NodeUpdate"), (false, "Machine")] {
        let mut world = midway();
        let broken = Host::Reports(Step::Apply, Outcome::Broken);
        if broke_first {
            world.hosts.insert("w1".into(), broken);
        }
        world.settle().annotate(MD, "md", &json!({WORKERS_NEED_UPGRADE: null}));
        world.settle().hosts.insert("w1".into(), broken);
        assert_eq!(world.settle().cordoned(), ["w1"]);
        assert_eq!(world.names("NodeUpdate"), [World::lock("w1")]);
        assert!(world.get("NodeUpdate", &World::lock("w1"))["metadata"]["ownerReferences"].is_null());
        assert_eq!((world.names(MDU).len(), world.annotation(MHC, "check", capi::PAUSED)), (0, ""));

        assert_has(world.annotate_workers(NEW).settle().problem(MD, "md"), "w1: it went wrong");
        assert_eq!(world.applied(), ["w1"]);
        world.hosts.clear();
        world.delete(way_out, &if way_out == "Machine" { "m-w1".into() } else { World::lock("w1") });
        assert_finished(world.settle());
    }
}

#[test]
fn removing_etcds_tag_is_refused_until_the_machine_has_none() {
    let mut world = World::of_control_planes(1);
    let unpinned = json!({"clusterConfiguration": {"etcd": {"local": {"imageTag": null}}}});
    world.annotate_control_plane(&json!({"version": NEW, "kubeadmConfigSpec": unpinned}));
    assert_has(world.settle().problem(KCP, "planes"), "etcd.local.imageTag to none in place");
    assert_tidy(&world);
    world.patch("KubeadmConfig", "cp", &json!({"spec": unpinned}));
    assert!(world.settle().old_nodes().is_empty());
}

#[test]
fn kube_vip_and_a_local_etcd_are_optional() {
    let mut world = World::of_control_planes(1);
    let plain = json!({"files": null, "clusterConfiguration": {"etcd": {"local": null, "external": {"endpoints": ["e"]}}}});
    world.patch("KubeadmConfig", "cp", &json!({"spec": plain}));
    world.annotate_control_plane(&json!({"version": NEW, "kubeadmConfigSpec": plain})).settle();
    assert_eq!(world.get("NodeUpdate", &World::lock("cp"))["spec"]["controlPlane"], Value::Null);
    assert!(world.old_nodes().is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_order_of_passes_crashes_and_edits_keeps_the_budget_and_ends_well(
        moves in prop::collection::vec((any::<prop::sample::Index>(), 1..4_usize, 0..200_u8), 0..800),
    ) {
        let mut world = World::of_machines(3);
        world.annotate_workers(NEW);
        for (which, writes, user) in moves {
            match user {
                0 => world.annotate(MD, "md", &json!({WORKERS_NEED_UPGRADE: null})),
                1..4 => drop(world.annotate_workers(NEW)),
                _ => world.step(&which.get(&world.work()).clone(), writes),
            }
            let guarded = world.cordoned().is_empty() || world.annotation(MHC, "check", capi::PAUSED) == "true";
            prop_assert!(guarded, "a node is down under a live health check");
        }
        assert_finished(world.annotate_workers(NEW).settle());
        prop_assert_eq!((world.applied().len(), world.most_down), (3, 1));
    }
}

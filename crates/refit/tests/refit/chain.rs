//! EKS Anywhere's annotations, on both versions of Cluster API.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::PostParams;
use refit_api::NodePhase;
use refit_sandbox::{BarePod, ClusterApi, Fault, User, owned_by, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::assert_has;
use crate::bed::until_phase;
use crate::fleet::{Fleet, NEEDED};
use crate::program::{IMAGE, kubectl};

pub const CONTROL_PLANE_NEEDED: &str = "controlplane.clusters.x-k8s.io/in-place-upgrade-needed";

#[tokio::test]
async fn a_whole_cluster_is_upgraded_by_annotation_under_v1beta1() -> Result<()> {
    whole_cluster(ClusterApi::V1_8).await
}

#[tokio::test]
async fn a_whole_cluster_is_upgraded_by_annotation_under_v1beta2() -> Result<()> {
    whole_cluster(ClusterApi::V1_14).await
}

async fn whole_cluster(release: ClusterApi) -> Result<()> {
    let fleet = Fleet::start(release, &["cp", "w1", "w2"]).await?;
    let (management, new) = (&fleet.management, json!(fleet.workload.plane.new_version()));
    add_control_plane(&fleet, &fleet.add_cluster("edge").await?).await?;
    fleet.add_deployment("edge", "md", &["w1", "w2"]).await?;
    fleet.workload.simulate("w2", &[Fault::HoldApply]).await?;
    let operator = fleet.operator("--controllers eks-anywhere --leader-elect=false");

    fleet.annotate("md").await?;
    fleet
        .until_annotation("MachineDeployment", "md", "refit.dev/problem", Some("no kubelet may be newer"))
        .await?;
    assert_has(
        &kubectl(management, "-n fleet events --for machinedeployment/md").ends_with(0).await?,
        "Upgrading",
    );
    upgrade_control_plane(&fleet).await?;

    until_phase(management, "w2", NodePhase::Applying).await?;
    wait_until("the objects show the first worker done", async || {
        let status = fleet.get("MachineDeploymentUpgrade", "md-md-upgrade").await?["status"].clone();
        ensure!(status == json!({"requireUpgrade": 1, "upgraded": 1}), "{status}");
        Ok(())
    })
    .await?;
    let done = fleet.get("NodeUpgrade", "m-w1-node-upgrader").await?["status"].clone();
    assert!(
        done["completed"] == true
            && done["conditions"].as_array().unwrap().iter().all(|it| it["status"] == "True")
    );
    assert_eq!(
        fleet.get("MachineHealthCheck", "md").await?["metadata"]["annotations"]["cluster.x-k8s.io/paused"],
        "true"
    );
    let status = fleet.refit("status").ends_with(0).await?;
    for part in ["fleet/edge  eks-anywhere", "MachineDeployment fleet/md: upgrading in place", "Applying"] {
        assert_has(&status, part);
    }

    drop(operator);
    let operator = fleet.operator("--controllers eks-anywhere --leader-elect=false");
    fleet.workload.simulate("w2", &[]).await?;
    fleet.until_annotation("MachineDeployment", "md", NEEDED, None).await?;
    fleet.workload.promises.verify().await?;
    assert_eq!(fleet.get("MachineHealthCheck", "md").await?["metadata"]["annotations"], Value::Null);
    let template = &fleet.get("MachineSet", "md-1").await?["spec"]["template"];
    assert_eq!(*template, fleet.get("MachineDeployment", "md").await?["spec"]["template"]);
    fleet.until_annotation("Machine", "m-w2", "clusterctl.cluster.x-k8s.io/block-move", None).await?;
    let machine = fleet.get("Machine", "m-w2").await?;
    assert_eq!([&machine["spec"]["version"], &machine["spec"]["providerID"]], [&new, &json!("test://w2")]);
    assert_eq!(machine["metadata"]["annotations"], json!({"theirs": "kept"}));
    assert_has(
        &kubectl(management, "get mdu,nu,controlplaneupgrades,nodeupdates -A").ends_with(0).await?,
        "No resources",
    );
    operator.signal(Signal::TERM);
    operator.ends_with(0).await?;

    // The one thing that there is to report shows that the restarted operator has looked at everything.
    let log = management.request_log(User::Refit).from_now()?;
    fleet.patch("Machine", "m-w2", json!({"spec": {"version": "v1.99.0"}})).await?;
    let operator = fleet.operator("--controllers eks-anywhere,cluster-api --leader-elect=false");
    operator.until_it_serves("/readyz", "200 OK").await?;
    fleet.until_annotation("Machine", "m-w2", "refit.dev/problem", Some("stale")).await?;
    operator.signal(Signal::TERM);
    operator.ends_with(0).await?;
    assert_eq!(
        log.writes()?.iter().map(|write| &*write.resource).collect::<Vec<_>>(),
        ["machines", "events"]
    );
    Ok(())
}

pub fn control_plane_spec(fleet: &Fleet, version: &Value, suffix: &str) -> Value {
    let hosts = json!({"infrastructureRef": fleet.release.reference(&fleet.kind("Host"), &format!("hosts-{suffix}"))});
    json!({
        "version": version,
        "machineTemplate": if fleet.release == ClusterApi::V1_8 { hosts } else { json!({"spec": hosts}) },
        "kubeadmConfigSpec": {"clusterConfiguration": {"etcd": {"local": {"imageTag": format!("3.5-{suffix}")}}}},
    })
}

pub async fn add_control_plane(fleet: &Fleet, cluster: &Value) -> Result<()> {
    let spec = control_plane_spec(fleet, &json!(fleet.workload.plane.old_version()), "old");
    let metadata = json!({"name": "planes", "ownerReferences": owned_by(cluster)});
    fleet.create("KubeadmControlPlane", json!({"metadata": metadata, "spec": spec})).await?;
    fleet
        .create("KubeadmConfig", json!({"metadata": {"name": "cp"}, "spec": spec["kubeadmConfigSpec"]}))
        .await?;
    fleet.create("Host", json!({"metadata": {"name": "cp"}})).await?;
    fleet.add_machine("edge", "cp", &json!({"cluster.x-k8s.io/control-plane-name": "planes"})).await?;
    let map = json!({"metadata": {"name": "kubeadm-config"}, "data": {"ClusterConfiguration": "clusterName: edge"}});
    kubeadm_config(fleet).create(&PostParams::default(), &serde_json::from_value(map)?).await?;
    Ok(())
}

fn kubeadm_config(fleet: &Fleet) -> Api<ConfigMap> {
    Api::namespaced(fleet.workload.plane.client(), "kube-system")
}

async fn upgrade_control_plane(fleet: &Fleet) -> Result<()> {
    let new = json!(fleet.workload.plane.new_version());
    let edit = json!({"metadata": {"annotations": {CONTROL_PLANE_NEEDED: "true"}}, "spec": control_plane_spec(fleet, &new, "new")});
    fleet.patch("KubeadmControlPlane", "planes", edit).await?;
    let noted = "controlplane.cluster.x-k8s.io/kubeadm-cluster-configuration";
    fleet.until_annotation("Machine", "m-cp", noted, Some("3.5-new")).await?;
    fleet.until_annotation("Host", "cp", "cluster.x-k8s.io/cloned-from-name", Some("hosts-new")).await?;
    assert_has(&fleet.get("KubeadmConfig", "cp").await?["spec"].to_string(), "3.5-new");
    assert_has(&json!(kubeadm_config(fleet).get("kubeadm-config").await?.data).to_string(), "3.5-new");
    fleet.patch("KubeadmControlPlane", "planes", json!({"status": {"version": new}})).await?;
    fleet.until_annotation("KubeadmControlPlane", "planes", CONTROL_PLANE_NEEDED, None).await
}

#[tokio::test]
async fn one_command_pauses_edits_follows_and_unpauses_a_deployment() -> Result<()> {
    let fleet = Fleet::start(ClusterApi::V1_14, &["w1", "w2"]).await?;
    fleet.add_cluster("edge").await?;
    fleet.add_deployment("edge", "md", &["w1", "w2"]).await?;
    fleet.workload.simulate("w2", &[Fault::BadKubeletOnce]).await?;
    let goal = format!(
        "--machine-deployment md -n fleet --to {} --source file:///bin",
        fleet.workload.plane.new_version()
    );
    assert_has(&fleet.refit(&format!("plan {goal}")).ends_with(0).await?, "Upgrade 2 nodes");
    assert_eq!(fleet.management.request_log(User::Refit).writes()?, []);

    let command = format!("upgrade {goal} {IMAGE} --yes");
    let said = fleet.refit(&command).ends_with(1).await?;
    assert_has(&said, "failed to run Kubelet");
    assert_has(&said, "fleet/md stays paused");
    assert_eq!(fleet.get("MachineDeployment", "md").await?["spec"]["paused"], true);
    let restored = until_phase(&fleet.management, "w2", NodePhase::Restored).await?;
    assert_eq!(restored.spec.procedure.source.to_string(), "file:///bin");

    let rerun = command.replace(" --source file:///bin", "");
    let said = fleet.refit(&rerun).ends_with(0).await?;
    assert_has(&said, "Kept     source: file:///bin");
    assert_has(&said, "Succeeded: the machines of fleet/md run");
    let deployment = fleet.get("MachineDeployment", "md").await?;
    assert_eq!(deployment["spec"]["paused"], Value::Null);
    assert_eq!(
        deployment["metadata"]["annotations"],
        json!({"machinedeployment.clusters.x-k8s.io/revision": "1"})
    );
    assert_has(&kubectl(&fleet.management, "get upgradepolicies -A").ends_with(0).await?, "No resources");
    assert_has(&fleet.refit(&command).ends_with(0).await?, "Nothing to upgrade");
    fleet.workload.promises.verify().await
}

#[tokio::test]
async fn a_deployments_command_outlasts_a_soak_and_ends_on_what_needs_a_person() -> Result<()> {
    let fleet = Fleet::start(ClusterApi::V1_14, &["w1", "w2", "w3"]).await?;
    fleet.add_cluster("edge").await?;
    fleet.add_deployment("edge", "md", &["w1", "w2", "w3"]).await?;
    let plane = &fleet.workload.plane;
    let command =
        format!("upgrade --machine-deployment md -n fleet --to {} {IMAGE} --yes", plane.new_version());

    // Someone's cordon uses up the budget for as long as it stays.
    kubectl(plane, "cordon w3").ends_with(0).await?;
    assert_has(&fleet.refit(&format!("{command} --skip-blocked-nodes")).ends_with(1).await?, "w3");
    kubectl(plane, "uncordon w3").ends_with(0).await?;

    BarePod::new("scratch", "w1").create(&plane.client()).await?;
    let said = fleet.refit(&format!("{command} --canary 1 --soak 6s")).ends_with(1).await?;
    assert_has(&said, "default/scratch");
    assert_eq!(fleet.workload.old_nodes().await?, ["w1"]);
    Ok(())
}

#[tokio::test]
async fn every_end_gives_a_program_json_and_uninstalling_withdraws_the_request() -> Result<()> {
    let fleet = Fleet::start(ClusterApi::V1_14, &["w1"]).await?;
    fleet.add_cluster("edge").await?;
    fleet.add_deployment("edge", "md", &["w1"]).await?;
    fleet.patch("MachineDeployment", "md", json!({"spec": {"paused": true}})).await?;
    let (old, new) = (fleet.workload.plane.old_version(), fleet.workload.plane.new_version());
    let refit = |command: &str| fleet.refit(&format!("{command} --machine-deployment md -n fleet -o json"));

    let refused = refit("plan --to v1.99.0").data(1).await?;
    assert_eq!((&refused["nodes"], refused["blockers"].as_array().map(Vec::len)), (&json!([]), Some(1)));
    for version in [old, new] {
        let result = refit(&format!("upgrade --to {version} --yes --no-wait")).data(0).await?;
        assert_eq!(result, json!({"version": version, "problem": null, "nodeUpdates": []}));
    }

    fleet.until_annotation("MachineDeployment", "md", NEEDED, Some("true")).await?;
    let said = fleet.refit("uninstall --yes --skip-hosts").ends_with(0).await?;
    assert_has(&said, "MachineDeployment fleet/md stays paused");
    let deployment = fleet.get("MachineDeployment", "md").await?;
    assert_eq!(deployment["metadata"]["annotations"][NEEDED], Value::Null);
    assert_eq!(deployment["spec"]["paused"], true);
    Ok(())
}

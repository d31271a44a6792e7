//! `refit uninstall`.

use std::fs;

use anyhow::Result;
use refit_api::NodePhase;
use refit_sandbox::{
    ClusterApi, ControlPlane, Controllers, Fault, ForeignKind, Prometheus, User, store_kubeconfig,
};
use rustix::process::Signal;
use serde_json::json;

use crate::assert_has;
use crate::bed::{Bed, until_phase};
use crate::fleet::Fleet;
use crate::helm::{EXTENSION_CONFIG, get, source};
use crate::program::{IMAGE, Program, apply, kubectl};

async fn assert_no_trace(plane: &ControlPlane, kinds: &str) -> Result<()> {
    let objects = kubectl(plane, &format!("get {kinds} -A -o json")).ends_with(0).await?;
    for trace in
        [r#""refit.dev/cordoned"#, "unschedulable", r#"": "refit""#, ".refit.dev", "/paused", "refit-clean"]
    {
        assert!(!objects.contains(trace), "{trace} is in:\n{objects}");
    }
    Ok(())
}

#[tokio::test]
async fn mid_upgrade_the_changing_host_finishes_and_no_other_starts() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1", "w2"], 1).await?;
    let (plane, client) = (&bed.plane, bed.plane.client());
    ForeignKind::install(&client, &[EXTENSION_CONFIG]).await?;
    for (name, service) in [("ours", "refit-hooks"), ("theirs", "topology")] {
        let spec = json!({"clientConfig": {"service": {"namespace": "refit-system", "name": service}}});
        EXTENSION_CONFIG.create(&client, "", json!({"metadata": {"name": name}, "spec": spec})).await?;
    }
    apply(plane, &fs::read_to_string(source("deploy/refit.yaml"))?).ends_with(0).await?;
    bed.simulate("w1", &[Fault::HoldApply]).await?;
    bed.refit(&format!("upgrade --to {} --yes --no-wait", plane.new_version())).ends_with(0).await?;
    let operator = Program::operator(&plane.kubeconfig(User::Refit), "");
    until_phase(plane, "w1", NodePhase::Applying).await?;

    let log = plane.request_log(User::Admin).from_now()?;
    // The simulated kubelet is the same user, and may just be starting the agent's pod.
    let written = || -> Result<Vec<String>> {
        Ok(log.writes()?.into_iter().map(|it| it.resource).filter(|it| it != "pods/status").collect())
    };
    let refit = |arguments| Program::refit(&plane.kubeconfig(User::Admin), arguments);
    assert_has(&refit("uninstall -n other --yes").ends_with(1).await?, "add `-n refit-system`");
    let plan = refit("uninstall").ends_with(1).await?;
    assert_has(&plan, "Finish the upgrade of w1.");
    assert_has(&plan, "from 2 hosts, with refit.test/refit:dev. etcd's snapshots and copies stay.");
    assert_eq!(written()?, [""; 0]);

    // The test plays the kubelet that stops the operator's pod. The first run is then killed, too.
    let first = refit("uninstall --yes");
    first.until_it_says("Scaled the Deployment refit to zero").await?;
    assert_eq!(written()?[0], "extensionconfigs");
    operator.signal(Signal::TERM);
    operator.ends_with(0).await?;
    first.until_it_says("Waiting for w1 (Applying)").await?;
    drop(first);

    let second = refit("uninstall --yes");
    second.until_it_says("Waiting for w1 (Applying)").await?;
    assert_eq!(get(plane, "node w1").await?["spec"]["unschedulable"], true);
    bed.simulate("w1", &[]).await?;
    assert_has(&second.ends_with(0).await?, "Cleaned 2 hosts");

    assert_eq!(bed.old_nodes().await?, ["w2"]);
    assert_no_trace(plane, "nodes,pods,leases,crds").await?;
    assert_eq!(get(plane, "extensionconfigs").await?["items"][0]["metadata"]["name"], "theirs");
    assert_eq!(get(plane, "deployment refit").await?["spec"]["replicas"], 0);
    refit("uninstall --yes").ends_with(0).await.map(drop)
}

#[tokio::test]
async fn a_broken_host_stops_it_and_only_refits_cordons_go() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1", "w2", "w3"], 3).await?;
    bed.simulate("w1", &[Fault::Broken]).await?;
    bed.upgrade("").ends_with(1).await?;
    // A person's cordon, and one whose NodeUpdate was removed by force.
    let patch = json!({"metadata": {"annotations": {"refit.dev/cordoned-by": "gone"}}, "spec": {"unschedulable": true}});
    for command in ["cordon w2", &format!("patch node w3 --field-manager=refit -p {patch}")] {
        kubectl(&bed.plane, command).ends_with(0).await?;
    }

    let said = bed.refit("uninstall --yes --skip-hosts").ends_with(1).await?;
    assert_has(&said, "w1 may be broken");
    assert_eq!(get(&bed.plane, "node w1").await?["spec"]["unschedulable"], true);
    kubectl(&bed.plane, said.rsplit("kubectl ").next().unwrap().trim()).ends_with(0).await?;

    assert_has(&bed.refit("uninstall --yes").ends_with(1).await?, "cleaning the hosts needs the agent");
    bed.refit("uninstall --yes --skip-hosts").ends_with(0).await?;
    assert_no_trace(&bed.plane, "crds").await?;
    let cordoned = kubectl(&bed.plane, "get nodes --field-selector spec.unschedulable=true -o name");
    assert_eq!(cordoned.ends_with(0).await?, "node/w2\n");

    for (change, may_go) in [
        ("create secret generic release", false),
        ("label secret release owner=helm", true),
        ("create cronjob hook --image=registry.test/hook:1 --schedule=@yearly", false),
    ] {
        kubectl(&bed.plane, &format!("-n refit-system {change}")).ends_with(0).await?;
        let said = bed.refit("uninstall --yes --skip-hosts").ends_with(0).await?;
        assert_eq!(said.contains("kubectl delete --ignore-not-found namespace"), may_go, "after {change}");
    }
    Ok(())
}

#[tokio::test]
async fn it_does_not_begin_what_only_prometheus_could_end() -> Result<()> {
    if Prometheus::is_missing() {
        return Ok(());
    }
    let bed = Bed::start(Controllers::None, &["w1"], 1).await?;
    bed.simulate("w1", &[Fault::HoldApply]).await?;
    let prometheus = Prometheus::start(&[]).await?;
    let server = format!("--prometheus-url {}", prometheus.url());
    let command = bed.upgrade(&format!("--gate-query vector(1) {server}"));
    until_phase(&bed.plane, "w1", NodePhase::Applying).await?;
    command.signal(Signal::TERM);
    command.ends_with(1).await?;

    assert_has(&bed.refit(&format!("uninstall --yes {IMAGE}")).ends_with(1).await?, "needs --prometheus-url");
    let uninstall = bed.refit(&format!("uninstall --yes {IMAGE} {server}"));
    uninstall.until_it_says("Waiting for w1 (Applying)").await?;
    bed.simulate("w1", &[]).await?;
    assert_has(&uninstall.ends_with(0).await?, "Cleaned 1 host");
    assert_no_trace(&bed.plane, "nodes,crds").await
}

#[tokio::test]
async fn a_fleet_gets_back_its_machines_and_health_checks_despite_a_lost_cluster() -> Result<()> {
    let fleet = Fleet::start(ClusterApi::V1_14, &["w1", "w2"]).await?;
    let (management, workload) = (&fleet.management, &fleet.workload.plane);
    fleet.add_cluster("edge").await?;
    fleet.create("Cluster", json!({"metadata": {"name": "lost"}, "spec": {"paused": false}})).await?;
    fleet.add_deployment("edge", "md", &["w1", "w2"]).await?;
    fleet.workload.simulate("w1", &[Fault::HoldApply]).await?;
    let goal =
        format!("--machine-deployment md -n fleet --to {} --source file:///bin", workload.new_version());
    let command = fleet.refit(&format!("upgrade {goal} {IMAGE} --yes"));
    until_phase(management, "w1", NodePhase::Applying).await?;
    fleet.until_annotation("MachineHealthCheck", "md", "cluster.x-k8s.io/paused", Some("true")).await?;
    fleet
        .until_annotation("Machine", "m-w1", "clusterctl.cluster.x-k8s.io/block-move", Some("refit"))
        .await?;
    command.signal(Signal::TERM);
    command.ends_with(1).await?;

    kubectl(management, "-n fleet delete secret edge-kubeconfig").ends_with(0).await?;
    let refusal = fleet.refit(&format!("uninstall --yes --skip-hosts {IMAGE}")).ends_with(1).await?;
    assert_has(&refusal, "its Cluster fleet/edge is out of reach");
    store_kubeconfig(&management.client(), "fleet", "edge", &workload.kubeconfig(User::Refit)).await?;

    let uninstall = fleet.refit(&format!("uninstall --yes {IMAGE}"));
    uninstall.until_it_says("Waiting for w1 (Applying)").await?;
    fleet.workload.simulate("w1", &[]).await?;
    let said = uninstall.ends_with(1).await?;
    for part in [
        "MachineDeployment fleet/md stays paused",
        "cannot clean the Cluster fleet/lost",
        "Cleaned 2 hosts of the Cluster fleet/edge",
        "Deleted the namespace refit-system of the Cluster fleet/edge",
    ] {
        assert_has(&said, part);
    }
    fleet.refit("uninstall --yes --skip-hosts").ends_with(0).await?;

    assert_no_trace(management, "machines,machinehealthchecks,leases").await?;
    assert_no_trace(workload, "nodes,pods").await?;
    let chain = kubectl(management, "get nodeupgrades,machinedeploymentupgrades -A -o name");
    assert_eq!(chain.ends_with(0).await?, "");
    assert_eq!(fleet.get("Machine", "m-w1").await?["metadata"]["annotations"], json!({"theirs": "kept"}));
    assert_eq!(fleet.get("MachineDeployment", "md").await?["spec"]["paused"], true);
    assert_eq!(fleet.workload.old_nodes().await?, ["w2"]);
    fleet.workload.promises.verify().await
}

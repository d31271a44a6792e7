//! The runtime extension, with the test playing Cluster API.

use std::fs;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use refit_api::NodePhase;
use refit_sandbox::{ClusterApi, Fault, upstream};
use serde_json::json;

use crate::assert_has;
use crate::bed::until_phase;
use crate::fleet::Fleet;
use crate::hook_caller::{Authority, lonely_operator};
use crate::program::kubectl;

const SHIELD: &str = "cluster.x-k8s.io/skip-remediation";

#[tokio::test]
async fn a_standby_answers_while_the_leader_updates_under_v1beta1() -> Result<()> {
    update_through_a_standby(ClusterApi::V1_8).await
}

#[tokio::test]
async fn a_standby_answers_while_the_leader_updates_under_v1beta2() -> Result<()> {
    update_through_a_standby(ClusterApi::V1_14).await
}

async fn update_through_a_standby(release: ClusterApi) -> Result<()> {
    let fleet = Fleet::start(release, &["w1", "w2"]).await?;
    fleet.add_cluster("edge").await?;
    fleet.add_deployment("edge", "md", &["w1", "w2"]).await?;
    fleet.workload.simulate("w1", &[Fault::BadKubeletOnce]).await?;
    let (authority, new) = (Authority::new(), json!(fleet.workload.plane.new_version()));
    let flags = authority.equip(fleet.management.folder());
    let leader = fleet.operator(&flags);
    leader.until_it_says("\"leading\"").await?;
    let standby = fleet.operator(&flags);
    let caller = authority.caller(&standby, None).await?;

    assert!(caller.update_until("m-w1", &new, "waiting to see the Machine marked").await? > 0);
    let marks = json!({"in-place-updates.internal.cluster.x-k8s.io/update-in-progress": "", "runtime.cluster.x-k8s.io/pending-hooks": "UpdateMachine"});
    fleet
        .patch("Machine", "m-w1", json!({"metadata": {"annotations": marks}, "spec": {"version": new}}))
        .await?;
    assert!(caller.update_until("m-w1", &new, "to try again run").await? > 0);

    fleet.workload.simulate("w1", &[Fault::HoldApply]).await?;
    kubectl(&fleet.management, "-n fleet delete nodeupdates --all").ends_with(0).await?;
    assert!(caller.update_until("m-w1", &new, "w1: replacing the kubelet").await? > 0);
    assert_eq!(fleet.get("Machine", "m-w1").await?["metadata"]["annotations"][SHIELD], "refit");
    assert_has(&fleet.refit("status").ends_with(0).await?, "fleet/edge  cluster-api");

    fleet.workload.simulate("w1", &[]).await?;
    until_phase(&fleet.management, "w1", NodePhase::Succeeded).await?;
    fleet.until_annotation("Machine", "m-w1", SHIELD, None).await?;
    assert_eq!(caller.update_until("m-w1", &new, "w1 is Ready at").await?, 0);
    assert_eq!(fleet.workload.old_nodes().await?, ["w2"]);
    fleet.workload.promises.verify().await?;

    fleet.patch("Machine", "m-w2", json!({"spec": {"version": new}})).await?;
    fleet
        .until_annotation("Machine", "m-w2", "refit.dev/problem", Some("the machine image is stale"))
        .await?;
    assert_has(&fleet.refit("status").ends_with(0).await?, "Machine fleet/m-w2: Node w2 runs");
    Ok(())
}

#[tokio::test]
async fn an_instance_answers_for_its_neighbour_and_leaves_the_work_to_it() -> Result<()> {
    let fleet = Fleet::start(ClusterApi::V1_14, &["w1"]).await?;
    fleet.add_cluster("edge").await?;
    fleet.add_deployment("edge", "md", &["w1"]).await?;
    let (authority, new) = (Authority::new(), json!(fleet.workload.plane.new_version()));
    let marks = json!({"in-place-updates.internal.cluster.x-k8s.io/update-in-progress": "", "runtime.cluster.x-k8s.io/pending-hooks": "UpdateMachine"});
    fleet
        .patch("Machine", "m-w1", json!({"metadata": {"annotations": marks}, "spec": {"version": new}}))
        .await?;
    let flags = authority.equip(fleet.management.folder());

    let stranger = fleet.operator(&format!("{flags} --watch-namespace other"));
    authority
        .caller(&stranger, None)
        .await?
        .update_until("m-w1", &new, "correct the namespaceSelector")
        .await?;

    let neighbour = fleet.operator(&format!("{flags} --watch-selector team=blue"));
    neighbour.until_it_says("\"leading\"").await?;
    let caller = authority.caller(&neighbour, None).await?;
    caller.update_until("m-w1", &new, "waiting for the Refit that holds the Lease").await?;

    let _owner = fleet.operator("--controllers cluster-api --watch-selector team!=blue");
    assert_eq!(caller.update_until("m-w1", &new, "w1 is Ready at").await?, 0);
    let metrics = neighbour.get("/metrics").await?;
    let writes: Vec<_> = metrics.lines().filter(|line| line.starts_with("refit_api_writes_total")).collect();
    assert_eq!(writes, [r#"refit_api_writes_total{kind="NodeUpdate",verb="create",result="success"} 1"#]);
    fleet.workload.promises.verify().await
}

#[tokio::test]
async fn discovery_needs_no_cache_and_bad_requests_get_a_clear_failure() -> Result<()> {
    let (folder, authority) = (tempfile::tempdir()?, Authority::new());
    let (operator, _silent) = lonely_operator(folder.path(), &authority.equip(folder.path()))?;
    let caller = authority.caller(&operator, None).await?;

    let handlers = caller.post("discovery", "{}").await?["handlers"].clone();
    let hooks: Vec<_> = handlers
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{} {}", it["requestHook"]["hook"], it["failurePolicy"]))
        .collect();
    assert_eq!(
        hooks,
        ["CanUpdateMachine", "CanUpdateMachineSet", "UpdateMachine"].map(|hook| format!("{hook:?} \"Fail\""))
    );
    assert_eq!(caller.update("m", &json!("v1.34.3")).await?["retryAfterSeconds"], 1);

    for (answer, message) in [
        (caller.post("canupdatemachine/any", "{").await?, "the body is not JSON"),
        (caller.update("m", &json!("latest")).await?, "is not a Kubernetes version"),
        (caller.post("updatemachine/any", vec![b' '; (4 << 20) + 1]).await?, "at most 4194304 bytes"),
    ] {
        assert_eq!(answer["status"], "Failure");
        assert_has(answer["message"].as_str().unwrap(), message);
    }
    Ok(())
}

#[tokio::test]
async fn certificates_reload_and_callers_can_be_made_to_show_theirs() -> Result<()> {
    let (folder, [first, second, clients]) = (tempfile::tempdir()?, [(); 3].map(|()| Authority::new()));
    let client_ca = folder.path().join("clients.crt");
    fs::write(&client_ca, clients.0.pem())?;
    let flags = format!("{} --webhook-client-ca {}", first.equip(folder.path()), client_ca.display());
    let (operator, _silent) = lonely_operator(folder.path(), &flags)?;
    let answers = async |trusting: &Authority, identity| {
        trusting.caller(&operator, identity).await.unwrap().post("discovery", "{}").await.is_ok()
    };

    assert!(answers(&first, Some(clients.issue())).await);
    assert!(!answers(&first, None).await && !answers(&first, Some(second.issue())).await);
    fs::write(folder.path().join("tls.crt"), &second.issue()[0])?;
    assert!(answers(&first, Some(clients.issue())).await, "a half-replaced pair was loaded");
    second.equip(folder.path());
    assert!(answers(&second, Some(clients.issue())).await && !answers(&first, Some(clients.issue())).await);
    Ok(())
}

#[tokio::test]
async fn cluster_apis_recorded_requests_are_understood() -> Result<()> {
    let Some(upstream) = upstream() else {
        refit_sandbox::skip("REFIT_UPSTREAM does not name the recordings");
        return Ok(());
    };
    let (folder, authority) = (tempfile::tempdir()?, Authority::new());
    let (operator, _silent) = lonely_operator(folder.path(), &authority.equip(folder.path()))?;
    let caller = authority.caller(&operator, None).await?;
    let replay = async |file: &str, path| {
        caller.post(path, fs::read(upstream.join(format!("hooks/{file}.json")))?).await
    };

    assert_eq!(replay("discovery", "discovery").await?["kind"], "DiscoveryResponse");
    let version = json!({"spec": {"version": "v1.34.3"}});
    for (file, path, field, patch) in [
        ("can-update-machine", "canupdatemachine/can-machine", "machinePatch", version.clone()),
        (
            "can-update-machine-set",
            "canupdatemachineset/can-set",
            "machineSetPatch",
            json!({"spec": {"template": version}}),
        ),
    ] {
        let expected =
            json!({"patchType": "JSONMergePatch", "patch": BASE64_STANDARD.encode(patch.to_string())});
        assert_eq!(replay(file, path).await?[field], expected);
    }
    for file in ["update-machine", "update-machine-control-plane"] {
        let answer = replay(file, "updatemachine/update").await?;
        assert_eq!([&answer["status"], &answer["retryAfterSeconds"]], [&json!("Success"), &json!(1)]);
    }
    Ok(())
}

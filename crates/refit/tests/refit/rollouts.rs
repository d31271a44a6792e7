//! `refit upgrade` on its own, with no operator.

use anyhow::Result;
use refit_api::NodePhase;
use refit_sandbox::{BarePod, Controllers, Fault, User, Workload, wait_until};
use rustix::process::Signal;
use serde_json::json;

use crate::assert_has;
use crate::bed::{Bed, until_phase};
use crate::program::{IMAGE, kubectl};
use crate::workloads::Apps;

#[tokio::test]
async fn one_command_upgrades_a_loaded_cluster_and_a_second_changes_nothing() -> Result<()> {
    let bed = Bed::start(Controllers::Workloads, &["cp1", "cp2", "w1", "w2", "w3", "w4"], 2).await?;
    Workload::new("web", 6).create(&bed.plane.client()).await?;
    let new = bed.plane.new_version();

    let plan = bed
        .promises
        .verify_at_rest(bed.refit(&format!("plan --to {new} --max-unavailable 50%")).ends_with(0))
        .await??;
    assert_has(&plan, &format!("Upgrade 6 nodes to {new}"));
    assert_has(&plan, "evicts ");

    assert_has(
        &bed.upgrade("--max-unavailable 50%").ends_with(0).await?,
        &format!("Succeeded: 6 of 6 nodes at {new}."),
    );
    bed.promises.verify().await?;
    assert_eq!(bed.old_nodes().await?, [""; 0]);

    for (arguments, expected) in [
        ("get namespace refit-system --show-labels", "pod-security.kubernetes.io/enforce=privileged"),
        ("-n refit-system wait --for=condition=Ready clusterupgrade/cluster", "condition met"),
        ("-n refit-system get refit", "6 of 6 nodes upgraded"),
        ("-n refit-system events --for nodeupdate/w1", "Draining"),
        ("explain clusterupgrade.spec.maxUnavailable", "already cordoned or not Ready count"),
    ] {
        assert_has(&kubectl(&bed.plane, arguments).ends_with(0).await?, expected);
    }
    assert_has(&bed.promises.verify_at_rest(bed.upgrade("").ends_with(0)).await??, "Nothing to upgrade");
    Ok(())
}

#[tokio::test]
async fn a_drain_waits_on_its_budget_without_knocking_and_a_blocked_worker_lets_others_pass() -> Result<()> {
    let bed = Bed::start(Controllers::Workloads, &["w1", "w2", "w3"], 1).await?;
    let client = bed.plane.client();
    BarePod::new("scratch", "w2").create(&client).await?;
    // No other node has room for its pods, so the first eviction uses up the budget.
    for node in ["w2", "w3"] {
        Apps::of(&bed).patch_node(node, json!({"status": {"allocatable": {"cpu": "100m"}}})).await?;
    }
    Workload::new("db", 2).create(&client).await?;

    let said = bed.upgrade("--drain-timeout 5s --skip-blocked-nodes").ends_with(1).await?;
    assert_has(
        &said,
        "is under the PodDisruptionBudget db, which allows no eviction until more of its pods are Ready",
    );
    assert_has(&said, "w2: cannot be drained: pod default/scratch has no controller");
    assert_eq!(bed.old_nodes().await?, ["w1", "w2"]);
    let refused =
        bed.plane.request_log(User::Refit).writes()?.into_iter().filter(|it| it.code == 429).count();
    let accepted = bed
        .plane
        .request_log(User::Refit)
        .writes()?
        .into_iter()
        .filter(|it| it.resource == "pods/eviction")
        .count()
        - refused;
    assert!(refused <= accepted, "{refused} evictions were refused and {accepted} accepted");

    kubectl(&bed.plane, "delete pdb db").ends_with(0).await?;
    bed.upgrade("--force").ends_with(0).await?;
    bed.promises.verify().await
}

#[tokio::test]
async fn a_rollout_halts_resumes_is_interrupted_and_aborted_and_still_ends_well() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1", "w2", "w3", "w4"], 1).await?;
    bed.simulate("w1", &[Fault::BadKubeletOnce]).await?;
    bed.simulate("w2", &[Fault::HoldApply, Fault::LoseReportOnce]).await?;

    let said = bed.upgrade("").ends_with(1).await?;
    assert_has(&said, "Halted: 0 of 4 nodes");
    assert_has(&said, "failed to run Kubelet");
    assert_has(&bed.refit("status").ends_with(0).await?, "failed to run Kubelet");
    bed.promises.verify().await?;

    let resumed = bed.refit(&format!("resume {IMAGE}"));
    resumed.until_it_says("w2  Applying").await?;
    resumed.signal(Signal::INT);
    assert_has(&resumed.ends_with(1).await?, "Interrupted. Still cordoned: w2");

    let abort = bed.refit(&format!("abort {IMAGE}"));
    wait_until("the abort is seen", async || {
        bed.refit("status").ends_with(0).await.is_ok_and(|said| said.contains("finishing w2"))
    })
    .await?;
    bed.simulate("w2", &[Fault::LoseReportOnce]).await?;
    assert_has(&abort.ends_with(0).await?, "Aborted: 2 of 4 nodes");
    assert_eq!(bed.old_nodes().await?, ["w3", "w4"]);
    bed.promises.verify().await?;

    bed.simulate("w3", &[Fault::HoldApply]).await?;
    let again = bed.upgrade("");
    until_phase(&bed.plane, "w3", NodePhase::Applying).await?;
    bed.refit("pause").ends_with(0).await?;
    bed.simulate("w3", &[]).await?;
    until_phase(&bed.plane, "w3", NodePhase::Succeeded).await?;
    again.until_it_says("Paused: 3 of 4 nodes upgraded").await?;
    bed.refit("resume --no-wait").ends_with(0).await?;
    again.ends_with(0).await?;
    bed.promises.verify().await
}

#[tokio::test]
async fn the_api_server_may_go_away_twice_during_a_control_plane() -> Result<()> {
    let mut bed = Bed::start(Controllers::None, &["cp", "w1"], 1).await?;
    bed.simulate("cp", &[Fault::HoldApply]).await?;
    let upgrade = bed.upgrade("");
    until_phase(&bed.plane, "cp", NodePhase::ControlPlane).await?;
    for outage in 1..=2 {
        bed.plane.stop_api_server();
        wait_until("it notices", async || {
            upgrade.said().matches("The API server is restarting (expected, ").count() >= outage
        })
        .await?;
        bed.plane.restart_api_server().await?;
        wait_until("it is back", async || upgrade.said().matches("The API server is back").count() >= outage)
            .await?;
    }
    bed.simulate("cp", &[]).await?;
    upgrade.ends_with(0).await?;
    bed.promises.verify().await
}

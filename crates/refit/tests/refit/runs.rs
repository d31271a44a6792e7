//! What belongs to one run, and what a command says when its run is replaced or deleted.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use refit_api::{ClusterUpgrade, NodePhase, names};
use refit_protocol::Version;
use refit_runtime::FIELD_MANAGER;
use refit_sandbox::{BarePod, Controllers, Fault, User, owned_by, wait_until};
use rustix::process::Signal;
use serde_json::json;

use crate::assert_has;
use crate::bed::{Bed, until_phase};
use crate::program::{IMAGE, Program, kubectl};
use crate::workloads::Apps;

/// Each node is in the pool that its first letter names.
async fn pools(nodes: &[&str]) -> Result<Bed> {
    let bed = Bed::start(Controllers::None, nodes, 1).await?;
    for node in nodes {
        kubectl(&bed.plane, &format!("label node {node} pool={}", &node[..1])).ends_with(0).await?;
    }
    Ok(bed)
}

async fn stored(bed: &Bed) -> Result<ClusterUpgrade> {
    Ok(Api::namespaced(bed.plane.client(), "refit-system").get("cluster").await?)
}

async fn cordoned(bed: &Bed) -> Result<Vec<String>> {
    let nodes = Api::<Node>::all(bed.plane.client()).list(&ListParams::default()).await?;
    let is_cordoned = |node: &&Node| node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
    Ok(nodes.iter().filter(is_cordoned).map(ResourceExt::name_any).collect())
}

/// An upgrade whose drain of w1 cannot end: the first pod's replacement has nowhere to go.
async fn mid_drain() -> Result<(Bed, Program)> {
    let bed = Bed::start(Controllers::Workloads, &["w1"], 1).await?;
    let apps = Apps::of(&bed);
    apps.deploy("db", 2, &json!({})).await?;
    // A budget with an owner is waited for.
    let owner: ConfigMap = apps.create(json!({"metadata": {"name": "operator"}})).await?;
    let metadata = json!({"ownerReferences": owned_by(&json!(owner))});
    apps.budget("db", "db", &json!({"metadata": metadata, "spec": {"maxUnavailable": 0}})).await?;
    let upgrade = bed.upgrade("");
    wait_until("w1 is cordoned", async || cordoned(&bed).await.is_ok_and(|nodes| nodes == ["w1"])).await?;
    Ok((bed, upgrade))
}

#[tokio::test]
async fn a_rerun_keeps_the_settings_and_the_run_until_a_reset() -> Result<()> {
    let bed = pools(&["a1", "a2", "b1"]).await?;
    let new = bed.plane.new_version();
    // Either may be the canary.
    let simulate = async |faults| tokio::try_join!(bed.simulate("a1", faults), bed.simulate("a2", faults));
    simulate(&[Fault::BadKubelet]).await?;
    bed.upgrade("-l pool=a --canary 1 --soak 1s --promotion manual --force").ends_with(1).await?;
    simulate(&[]).await?;
    let first = stored(&bed).await?;

    let plan = bed.promises.verify_at_rest(bed.refit(&format!("plan --to {new}")).ends_with(0)).await??;
    assert_has(&plan, "Upgrade 2 nodes");
    let said = bed.upgrade("--kubelet-timeout 5m").ends_with(0).await?;
    assert_has(&said, "Kept     nodeSelector: pool=a");
    assert_has(&said, "Changed  timeouts.kubelet: 2m → 5m");
    let second = stored(&bed).await?;
    let mut expected = first.spec.clone();
    expected.procedure.timeouts.kubelet = std::time::Duration::from_mins(5).into();
    assert_eq!((&second.spec, second.run()), (&expected, first.run()));
    assert_eq!(bed.old_nodes().await?.len(), 2, "only the canary is upgraded");

    let said = bed.upgrade("--reset").ends_with(0).await?;
    assert_has(&said, "Changed  nodeSelector: pool=a → none");
    assert_eq!(stored(&bed).await?.spec, refit_api::ClusterUpgradeSpec::to(new));
    assert_ne!(stored(&bed).await?.run().unwrap().id, first.run().unwrap().id);
    assert_eq!(bed.old_nodes().await?, [""; 0]);
    bed.promises.verify().await
}

#[tokio::test]
async fn each_pool_has_its_own_canary_consents_and_rollback() -> Result<()> {
    let bed = pools(&["a1", "a2", "b1", "b2"]).await?;
    let canary = "--canary 1 --soak 1s --promotion manual";
    bed.upgrade(&format!("-l pool=a --force {canary}")).ends_with(0).await?;
    let said = bed.refit(&format!("resume {IMAGE}")).ends_with(0).await?;
    assert_has(
        &said,
        "join later at an older version are upgraded too whenever Refit runs, without --force.",
    );

    bed.upgrade(&format!("-l pool=b {canary}")).ends_with(0).await?;
    assert_eq!(bed.old_nodes().await?, ["b2"]);
    assert!(!stored(&bed).await?.spec.procedure.drain.force);
    assert_has(&bed.upgrade("-l pool=c").ends_with(1).await?, "no node matches the selector");

    let rollback = format!("rollback {IMAGE}");
    let said = bed.promises.verify_at_rest(bed.refit(&rollback).ends_with(1)).await??;
    assert_has(&said, &format!("Roll back 1 worker to {}: b1.", bed.plane.old_version()));
    assert_has(&said, "add --yes");
    bed.refit(&format!("{rollback} --yes")).ends_with(0).await?;
    assert_eq!(bed.old_nodes().await?, ["b1", "b2"]);
    bed.promises.verify().await
}

#[tokio::test]
async fn a_certain_blocker_stops_the_command_before_it_stores_anything() -> Result<()> {
    let bed = Bed::start(Controllers::Workloads, &["cp", "w1", "w2"], 1).await?;
    BarePod::new("scratch", "w2").create(&bed.plane.client()).await?;
    let said = bed.promises.verify_at_rest(bed.upgrade("").ends_with(1)).await??;
    assert_has(&said, "error: nothing was changed");
    assert_has(&said, "--skip-blocked-nodes");

    bed.upgrade("--skip-blocked-nodes").ends_with(1).await?;
    assert_eq!(bed.old_nodes().await?, ["w2"]);
    bed.promises.verify().await
}

#[tokio::test]
async fn two_identical_first_commands_both_succeed() -> Result<()> {
    let bed = Bed::bare(Controllers::Workloads, &["w1", "w2"], 1).await?;
    for command in [bed.upgrade(""), bed.upgrade("")] {
        command.ends_with(0).await?;
    }
    assert_eq!(stored(&bed).await?.run().unwrap().number, 1);
    bed.promises.verify().await
}

#[tokio::test]
async fn a_command_whose_request_is_replaced_fails_although_the_next_succeeds() -> Result<()> {
    let bed = pools(&["a1", "a2"]).await?;
    let new = bed.plane.new_version();
    bed.simulate("a1", &[Fault::HoldApply]).await?;
    let first = bed.upgrade("");
    until_phase(&bed.plane, "a1", NodePhase::Applying).await?;

    let next = Version::new(new.major(), new.minor(), 99);
    bed.refit(&format!("upgrade --to {next} --yes --no-wait")).ends_with(0).await?;
    first.until_it_says("This request was replaced").await?;
    bed.simulate("a1", &[]).await?;
    assert_has(
        &first.ends_with(1).await?,
        &format!("error: the upgrade to {new} was not carried out: someone changed the version to {next}"),
    );
    assert_eq!(stored(&bed).await?.phase(), refit_api::RolloutPhase::Succeeded);
    Ok(())
}

#[tokio::test]
async fn a_command_releases_its_node_when_the_upgrade_is_deleted() -> Result<()> {
    let (bed, upgrade) = mid_drain().await?;
    kubectl(&bed.plane, "-n refit-system delete clusterupgrade cluster").ends_with(0).await?;
    assert_has(&upgrade.ends_with(1).await?, "was deleted before it had finished. No node is cordoned");
    assert_eq!(cordoned(&bed).await?, [""; 0]);
    Ok(())
}

const DELETE_CRDS: &str = "delete crd --all --wait=false";

#[tokio::test]
async fn a_command_releases_its_node_when_the_crds_are_deleted() -> Result<()> {
    let (bed, upgrade) = mid_drain().await?;
    kubectl(&bed.plane, DELETE_CRDS).ends_with(0).await?;
    assert_has(&upgrade.ends_with(1).await?, "was deleted before it had finished. No node is cordoned");
    assert_eq!(cordoned(&bed).await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn the_next_upgrade_recovers_from_crds_that_wait_for_a_finalizer() -> Result<()> {
    let (bed, upgrade) = mid_drain().await?;
    upgrade.signal(Signal::TERM);
    upgrade.ends_with(1).await?;
    kubectl(&bed.plane, DELETE_CRDS).ends_with(0).await?;
    wait_until("the status names the cordon", async || {
        let said = bed.refit("status").ends_with(0).await?;
        ensure!(said.contains("Still cordoned for an upgrade that was deleted: w1"), "{said}");
        Ok(())
    })
    .await?;

    assert_has(&bed.upgrade("--drain never --skip-gates workloads").ends_with(0).await?, "Uncordoned w1.");
    assert_eq!((cordoned(&bed).await?, bed.old_nodes().await?), (vec![], vec![]));
    Ok(())
}

#[tokio::test]
async fn an_abort_lifts_refits_cordon_and_no_other_when_every_object_is_gone() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1", "w2", "w3"], 1).await?;
    let cordon = async |node: &str| {
        let patch = json!({"metadata": {"annotations": {names::CORDONED_BY: "gone"}}, "spec": {"unschedulable": true}});
        kubectl(&bed.plane, &format!("patch node {node} --field-manager={FIELD_MANAGER} -p {patch}"))
            .ends_with(0)
            .await
    };
    cordon("w1").await?;
    cordon("w2").await?;
    kubectl(&bed.plane, "uncordon w2").ends_with(0).await?;
    kubectl(&bed.plane, "cordon w2").ends_with(0).await?;
    assert_eq!(bed.refit("status -o json").data(0).await?["strandedCordons"], json!(["w1"]));
    assert_has(&bed.refit("abort").ends_with(0).await?, "Uncordoned w1.");
    assert_eq!(cordoned(&bed).await?, ["w2"]);

    // One that is NotReady may be half changed.
    bed.simulate("w3", &[Fault::NotReady]).await?;
    kubectl(&bed.plane, "wait node w3 --for=condition=Ready=false").ends_with(0).await?;
    cordon("w3").await?;
    assert_has(
        &bed.refit("abort").ends_with(1).await?,
        "NotReady, and still cordoned for an upgrade that was deleted: w3",
    );
    assert_eq!(cordoned(&bed).await?, ["w2", "w3"]);
    Ok(())
}

#[tokio::test]
async fn output_that_nobody_reads_stops_neither_the_upgrade_nor_sigterm() -> Result<()> {
    let bed = pools(&["a1", "a2"]).await?;
    bed.simulate("a2", &[Fault::HoldApply]).await?;
    let arguments = format!("upgrade --to {} {IMAGE} --yes", bed.plane.new_version());
    let (upgrade, _unread) = Program::unread(&bed.plane.kubeconfig(User::Refit), &arguments)?;
    until_phase(&bed.plane, "a2", NodePhase::Applying).await?;
    upgrade.signal(Signal::TERM);
    upgrade.ends_with(1).await.map(drop)
}

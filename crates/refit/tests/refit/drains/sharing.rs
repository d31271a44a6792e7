//! People and other programs that take nodes out of service too.

use anyhow::Result;
use refit_api::NodePhase;
use refit_sandbox::{Controllers, Fault, wait_until};
use serde_json::json;

use crate::bed::{Bed, until_phase};
use crate::program::kubectl;
use crate::workloads::Apps;

#[tokio::test]
async fn a_node_that_kured_is_rebooting_is_left_alone_and_counts_as_down() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1", "w2"], 1).await?;
    let apps = Apps::of(&bed);
    let by_kured = |since: Option<&str>| json!({"metadata": {"annotations": {"weave.works/kured-reboot-in-progress": since}}, "spec": {"unschedulable": since.is_some()}});
    apps.patch_node("w2", by_kured(Some("2027-01-01T00:00:00Z"))).await?;
    let upgrade = bed.upgrade("");
    upgrade.until_it_says("kured is rebooting w2").await?;
    assert_eq!(bed.old_nodes().await?, ["w1", "w2"]);
    apps.patch_node("w2", by_kured(None)).await?;
    upgrade.ends_with(0).await?;
    bed.promises.verify().await
}

#[tokio::test]
async fn a_persons_cordon_stays_after_they_have_lifted_refits() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1"], 1).await?;
    let apps = Apps::of(&bed);
    bed.simulate("w1", &[Fault::HoldApply]).await?;
    let upgrade = bed.upgrade("");
    until_phase(&bed.plane, "w1", NodePhase::Applying).await?;
    kubectl(&bed.plane, "uncordon w1").ends_with(0).await?;
    wait_until("the mark has ended with the cordon", async || {
        apps.node("w1")
            .await
            .is_ok_and(|node| node["metadata"]["annotations"][refit_api::names::CORDONED_BY].is_null())
    })
    .await?;
    kubectl(&bed.plane, "cordon w1").ends_with(0).await?;
    bed.simulate("w1", &[]).await?;
    upgrade.ends_with(0).await?;
    assert_eq!(apps.cordoned().await?, ["w1"]);
    bed.promises.verify().await
}

#[tokio::test]
async fn a_worker_that_flaps_holds_up_no_other_and_the_budget_counts_it() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1", "w2", "w3", "w4"], 2).await?;
    bed.simulate("w1", &[Fault::HoldApply]).await?;
    bed.simulate("w4", &[Fault::NotReady]).await?;
    kubectl(&bed.plane, "wait node w4 --for=condition=Ready=false").ends_with(0).await?;
    let upgrade = bed.upgrade("--max-unavailable 2");
    until_phase(&bed.plane, "w1", NodePhase::Applying).await?;
    assert_eq!(bed.old_nodes().await?.len(), 4);
    bed.simulate("w4", &[]).await?;
    until_phase(&bed.plane, "w4", NodePhase::Succeeded).await?;
    bed.simulate("w1", &[]).await?;
    upgrade.ends_with(0).await?;
    bed.promises.verify().await
}

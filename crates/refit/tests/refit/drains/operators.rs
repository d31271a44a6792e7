//! Budgets that an operator relaxes once it sees the drain.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use refit_api::NodePhase;
use refit_sandbox::Controllers;
use serde_json::json;

use super::until_drain_says;
use crate::assert_has;
use crate::bed::{Bed, until_phase};
use crate::workloads::{Apps, HOST, preferring};

#[tokio::test]
async fn a_budget_with_no_owner_over_an_operators_pod_goes_with_the_cordon_as_longhorns_does() -> Result<()> {
    let bed = Bed::start(Controllers::Workloads, &["w1", "w2"], 1).await?;
    let apps = Apps::of(&bed);
    let owner = apps.operator().await?;
    for node in ["w1", "w2"] {
        apps.owned_pod(node, node, &owner, &json!({"nodeName": node})).await?;
        apps.until_serving(node, 1).await?;
        apps.budget(node, node, &json!({"spec": {"minAvailable": 1}})).await?;
    }
    let upgrade = bed.upgrade("--max-unavailable 2");
    for _ in 0..2 {
        let node = apps.until_one_is_cordoned().await?;
        assert_eq!(apps.serving(&node).await?, [&*node]);
        apps.delete::<PodDisruptionBudget>(&node).await?;
        until_phase(&bed.plane, &node, NodePhase::Succeeded).await?;
    }
    assert_has(&upgrade.ends_with(0).await?, "an operator manages the PodDisruptionBudget default/w1");
    bed.promises.verify().await
}

#[tokio::test]
async fn budgets_that_overlap_while_an_operator_swaps_them_are_waited_for_as_rooks_are() -> Result<()> {
    let bed = Bed::start(Controllers::Workloads, &["w1"], 1).await?;
    let apps = Apps::of(&bed);
    let allowing = |allowed, owner: &_| json!({"metadata": {"ownerReferences": owner}, "spec": {"maxUnavailable": allowed}});
    let owner = apps.operator().await?;
    apps.deploy("osd", 1, &json!({"nodeSelector": {HOST: "w1"}})).await?;
    apps.budget("osd", "osd", &allowing(1, &owner)).await?;
    apps.budget("osd-w1", "osd", &allowing(0, &owner)).await?;

    let upgrade = bed.upgrade("");
    until_drain_says(&bed, "w1", "until its operator leaves only one").await?;
    apps.delete::<PodDisruptionBudget>("osd-w1").await?;
    upgrade.ends_with(0).await?;
    assert_eq!(apps.evicted()?.len(), 1);
    bed.promises.verify().await
}

#[tokio::test]
async fn a_pod_whose_eviction_is_denied_is_left_to_its_operator_as_strimzis_is() -> Result<()> {
    let bed = Bed::start(Controllers::Workloads, &["w1"], 1).await?;
    let apps = Apps::of(&bed);
    apps.owned_pod("broker", "broker", &apps.operator().await?, &preferring("w1")).await?;
    apps.until_serving("broker", 1).await?;
    apps.budget("brokers", "broker", &json!({"spec": {"minAvailable": 1}})).await?;
    apps.refuse("pods/eviction", "true", "its operator will move this broker").await?;

    let upgrade = bed.upgrade("");
    upgrade.until_it_says("its operator will move this broker").await?;
    apps.delete::<Pod>("broker").await?;
    upgrade.ends_with(0).await?;
    bed.promises.verify().await
}

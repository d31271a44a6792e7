//! A cluster's ordinary life.

use anyhow::Result;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use refit_pools::PoolState;
use refit_pools::aso::Summary;
use refit_sandbox::{RequestLog, User, upstream, wait_until};
use serde_json::{Value, json};

use crate::bed::{
    AGENT_POOL, ASO_CLUSTER, Bed, CLUSTER, CONTROL_PLANE, MACHINE_POOL, MANAGED_CLUSTER, POOL,
    RESOURCE_GROUP, Refit, Space,
};

const BLOCK_MOVE: &str = "/metadata/annotations/clusterctl.cluster.x-k8s.io~1block-move";
const POLICY: &str = "/metadata/annotations/serviceoperator.azure.com~1reconcile-policy";

pub async fn from_creation_to_deletion(bed: &Bed, refit: Refit) -> Result<()> {
    let space = bed.namespace("life").await?;
    space.add_aks(json!({})).await?;
    // The real schemas would prune an unknown field.
    let unknown = if upstream().is_some() { Value::Null } else { json!("kept") };
    space
        .patch(
            POOL,
            "p",
            json!({"metadata": {"annotations": {"a.test/note": "kept"}}, "spec": {"unknown": unknown}}),
        )
        .await?;
    space.patch(POOL, "p", json!({"status": {"unknown": unknown}})).await?;
    space.bring_up().await?;
    let cluster = space.get(ASO_CLUSTER, "aks").await?;
    assert_eq!(cluster["spec"]["controlPlaneEndpoint"], json!({"host": "aks.test", "port": 443}));
    assert!(space.get(MANAGED_CLUSTER, "aks").await?["spec"]["agentPoolProfiles"].is_null());

    refit.stop().await?;
    let log = bed.plane.request_log(User::Refit).from_now()?;
    let refit = bed.run_refit(None).await?;
    a_restart_writes_only_what_changed(&space, &log).await?;
    updates_keep_the_pool_ready(&space).await?;
    a_pause_changes_one_annotation(&space).await?;

    let pool = space.get(POOL, "p").await?;
    assert_eq!(pool["metadata"]["annotations"]["a.test/note"], "kept");
    assert_eq!([&pool["spec"]["unknown"], &pool["status"]["unknown"]], [&unknown; 2]);
    deletion_waits_for_aso(&space).await?;
    refit.stop().await
}

/// Once a pool and a control plane have each answered a change, Refit has seen all that they watch.
async fn a_restart_writes_only_what_changed(space: &Space<'_>, log: &RequestLog) -> Result<()> {
    let unlabel = Patch::Merge(json!({"metadata": {"labels": null}}));
    space.secrets().patch("aks-kubeconfig", &PatchParams::default(), &unlabel).await?;
    wait_until("the Secret has its label", async || {
        space.secrets().get("aks-kubeconfig").await.is_ok_and(|secret| !secret.labels().is_empty())
    })
    .await?;
    space.join("p", 2).await?;
    space.expect_nodes("p", &[0, 1, 2]).await?;
    let expected = ["secrets", "azureasomanagedmachinepools/status", "azureasomanagedmachinepools"];
    assert_eq!(written(log, expected.len()).await?, expected);
    Ok(())
}

/// The resource of each write, once there are `count`.
pub async fn written(log: &RequestLog, count: usize) -> Result<Vec<String>> {
    wait_until("the writes are logged", async || log.writes().is_ok_and(|writes| writes.len() >= count))
        .await?;
    Ok(log.writes()?.into_iter().map(|write| write.resource).collect())
}

async fn updates_keep_the_pool_ready(space: &Space<'_>) -> Result<()> {
    space.patch(AGENT_POOL, "p", json!({"spec": {"tags": {"team": "edited"}, "maxPods": 30}})).await?;
    space.expect(AGENT_POOL, "p", "/spec/tags", json!({"team": "a"})).await?;

    space.patch(MACHINE_POOL, "p", json!({"spec": {"template": {"spec": {"version": "v1.34.3"}}}})).await?;
    space.expect(AGENT_POOL, "p", "/spec/orchestratorVersion", json!("1.34.3")).await?;
    space.leave("p", 0).await?;
    space.expect_nodes("p", &[1, 2]).await?;
    space.expect(POOL, "p", "/status/resources/0/ready", json!(false)).await?;
    let summary = Summary::fetch(&space.client).await?;
    let pool = summary.pools.iter().find(|pool| pool.namespace == space.name).unwrap();
    assert_eq!((pool.state, pool.nodes, pool.desired_nodes), (PoolState::Updating, 2, Some(2)));

    let extra = space.manifest(RESOURCE_GROUP, "extra", &json!({"location": "westus"}));
    space.patch(POOL, "p", json!({"spec": {"resources": [space.agent_pool("p"), extra]}})).await?;
    space.play_until(POOL, "p", "/status/resources/1/ready", json!(true)).await?;
    let mut untagged = space.agent_pool("p");
    untagged["spec"]["tags"].take();
    space.patch(POOL, "p", json!({"spec": {"resources": [untagged]}})).await?;
    space.play_until(RESOURCE_GROUP, "extra", "", Value::Null).await?;
    let agent_pool = space.expect(AGENT_POOL, "p", "/spec/tags", Value::Null).await?;
    assert_eq!(agent_pool["spec"]["maxPods"], 30, "another manager's field stays");
    Ok(())
}

async fn a_pause_changes_one_annotation(space: &Space<'_>) -> Result<()> {
    let before = space.get(AGENT_POOL, "p").await?;
    space.patch(CLUSTER, "aks", json!({"spec": {"paused": true}})).await?;
    for (kind, name, owned) in [
        (POOL, "p", AGENT_POOL),
        (CONTROL_PLANE, "aks", MANAGED_CLUSTER),
        (ASO_CLUSTER, "aks", RESOURCE_GROUP),
    ] {
        space.expect(kind, name, BLOCK_MOVE, Value::Null).await?;
        assert_eq!(space.get(owned, name).await?.pointer(POLICY), Some(&json!("skip")));
    }
    let after = space.get(AGENT_POOL, "p").await?;
    for field in ["/spec", "/metadata/ownerReferences", "/metadata/generation", "/metadata/finalizers"] {
        assert_eq!(after.pointer(field), before.pointer(field), "{field}");
    }

    space.patch(CLUSTER, "aks", json!({"spec": {"paused": false}})).await?;
    space.expect(AGENT_POOL, "p", POLICY, Value::Null).await?;
    space.expect(POOL, "p", BLOCK_MOVE, json!("true")).await.map(drop)
}

async fn deletion_waits_for_aso(space: &Space<'_>) -> Result<()> {
    space.delete(MACHINE_POOL, "p").await?;
    space.delete(CLUSTER, "aks").await?;
    for (kind, name, owned) in [
        (POOL, "p", AGENT_POOL),
        (CONTROL_PLANE, "aks", MANAGED_CLUSTER),
        (ASO_CLUSTER, "aks", RESOURCE_GROUP),
    ] {
        space.delete(kind, name).await?;
        space.expect(owned, name, "/metadata/deletionGracePeriodSeconds", json!(0)).await?;
        assert!(!space.get(kind, name).await?.is_null());
        space.play_until(kind, name, "", Value::Null).await?;
    }
    Ok(())
}

pub async fn autoscaling(bed: &Bed) -> Result<()> {
    let space = bed.namespace("autoscaling").await?;
    space.add_aks(json!({})).await?;
    space.bring_up().await?;
    let manager = "/metadata/annotations/cluster.x-k8s.io~1replicas-managed-by";
    let mut agent_pool = space.agent_pool("p");
    agent_pool["spec"]["enableAutoScaling"] = json!(true);
    space.patch(POOL, "p", json!({"spec": {"resources": [agent_pool]}})).await?;
    space.expect(MACHINE_POOL, "p", manager, json!("aks")).await?;
    space.expect(AGENT_POOL, "p", "/spec/count", Value::Null).await?;

    space.patch(AGENT_POOL, "p", json!({"status": {"count": 5}})).await?;
    let owner = space.play_until(MACHINE_POOL, "p", "/spec/replicas", json!(5)).await?;
    assert_eq!(owner["spec"]["template"]["spec"]["version"], "v1.33.4");

    space.patch(POOL, "p", json!({"spec": {"resources": [space.agent_pool("p")]}})).await?;
    space.expect(MACHINE_POOL, "p", manager, Value::Null).await?;
    space.expect(AGENT_POOL, "p", "/spec/count", json!(5)).await.map(drop)
}

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;
use kube::api::DeleteParams;
use refit_runtime::Shard;
use refit_sandbox::azure::{Azure, Effect, Fault};
use refit_sandbox::scale_sets::{CHILD, IDENTITY, MACHINE_POOL, POOL, SIZES};
use refit_sandbox::{User, store_kubeconfig, wait_until};
use serde_json::{Value, json};

use crate::bed::{Bed, azure_requests, azure_writes, held_for, surveys};

pub async fn bad_pools_say_why_and_stall_no_other(bed: &Bed) -> Result<()> {
    let (fleet, azure) = (&bed.fleet, &bed.fleet.azure);
    let hang = azure.inject(Fault::new("*", "/resourceGroups/hung/", Effect::HoldRequest));
    fleet.add("hung", 1, json!({})).await?;
    let quota = azure.inject(Fault::new("PUT", "/resourceGroups/bad/", Effect::refuse(409, "QuotaExceeded")));
    let mut pool = fleet.add("bad", 1, json!({"template": {"vmSize": "Standard_Typo"}})).await?;
    assert!(held_for(&mut pool, "InvalidConfiguration").await?.contains("no VM size Standard_Typo"));
    assert_eq!(pool.get(POOL, pool.name).await?["status"]["failureReason"], "InvalidConfiguration");

    let allow = |list: Value| json!({"spec": {"allowedNamespaces": {"list": list}}});
    pool.patch(IDENTITY, "azure", allow(json!(["other"]))).await?;
    assert!(held_for(&mut pool, "IdentityRefused").await?.contains("does not allow the namespace bad"));
    pool.patch(POOL, pool.name, json!({"spec": {"template": {"vmSize": SIZES[0]}}})).await?;
    let asked = azure_requests(&pool).len();
    let mut other = fleet.add("good", 1, json!({})).await?;
    other.play_until_settled(1).await?;
    assert_eq!(azure_requests(&pool).len(), asked, "a refused identity is not used");

    pool.patch(IDENTITY, "azure", allow(json!(["bad"]))).await?;
    assert!(held_for(&mut pool, "Failed").await?.contains("QuotaExceeded"));
    quota.lift();
    assert_eq!(pool.play_until_settled(1).await?["status"]["failureReason"], Value::Null);
    assert!(hang.hits() > 0);
    hang.lift();

    // A poll that fails says nothing of the operation.
    let held = azure.inject(Fault::new("PATCH", "/resourceGroups/good/", Effect::HoldOperation));
    other.patch(MACHINE_POOL, other.name, json!({"spec": {"replicas": 2}})).await?;
    let stored = "/status/longRunningOperationStates/0/type";
    other.play_until(POOL, other.name, stored, json!("PUT")).await?;
    let polls = azure.inject(Fault::new("GET", "/operations/", Effect::refuse(500, "InternalError")));
    wait_until("polls have failed", async || polls.hits() >= 3).await?;
    assert_eq!(other.get(POOL, other.name).await?.pointer(stored), Some(&json!("PUT")));
    polls.lift();
    held.lift();
    other.play_until_settled(2).await?;
    assert_eq!(azure_writes(&other).len(), 2);
    Ok(())
}

pub async fn a_new_kubeconfig_is_used_and_a_foreign_link_is_not(bed: &Bed) -> Result<()> {
    let mut pool = bed.fleet.add("links", 1, json!({})).await?;
    pool.play_until_settled(1).await?;
    pool.secrets().delete("links-kubeconfig", &DeleteParams::default()).await?;
    assert!(held_for(&mut pool, "ReadFailed").await?.contains("links-kubeconfig"));
    store_kubeconfig(&bed.fleet.client, "links", "links", &bed.plane.kubeconfig(User::Refit)).await?;
    pool.play_until_settled(1).await?;

    let elsewhere = Azure::start().await?;
    let data = json!({"token": {"asyncURL": format!("{}/operations/1", elsewhere.endpoint())}});
    let data = BASE64_URL_SAFE.encode(data.to_string());
    let stored = json!([{"type": "PUT", "serviceName": "scalesets", "name": pool.name, "data": data}]);
    pool.patch(POOL, pool.name, json!({"status": {"longRunningOperationStates": stored}})).await?;
    pool.play_until(POOL, pool.name, "/status/longRunningOperationStates", json!([])).await?;
    assert!(elsewhere.requests().is_empty());
    Ok(())
}

pub async fn a_restart_under_throttled_reads_deletes_nothing(bed: &Bed) -> Result<()> {
    let azure = &bed.fleet.azure;
    let refit = bed.run_refit().await?;
    let mut pool = bed.fleet.add("throttled", 3, json!({})).await?;
    let before = pool.play_until_settled(3).await?;
    pool.play_until(CHILD, "workers-2", "/status/ready", json!(true)).await?;
    drop(refit);

    // The first page comes, and no other does.
    azure.configure(|options| options.page_size = 2);
    let listing = format!("{}/virtualMachines?", pool.scale_set());
    let throttle = azure.inject(Fault::new("GET", &listing, Effect::Throttle { seconds: 1 }).after(1));
    let refit = bed.run_refit().await?;
    assert!(held_for(&mut pool, "ReadFailed").await?.contains("throttling"));
    let during = pool.get(POOL, pool.name).await?;
    assert_eq!((&during["spec"], &during["status"]["ready"]), (&before["spec"], &json!(true)));
    throttle.lift();
    azure.configure(|options| options.page_size = 50);
    assert_eq!(pool.play_until_settled(3).await?["spec"], before["spec"]);

    // A listing that lacks them all, as pages that shift can lack one.
    let empty = Effect::Reply { status: 200, headers: Vec::new(), body: json!({"value": []}).to_string() };
    let partial = azure.inject(Fault::new("GET", &listing, empty));
    surveys(&pool, 2).await?;
    partial.lift();
    assert_eq!(pool.play_to_rest(3).await?["spec"], before["spec"]);
    assert_eq!(azure_writes(&pool).len(), 1);

    drop(refit);
    let _refit = bed.run_refit().await?;
    bed.expect_silence(&pool).await
}

pub async fn a_dry_run_reads_and_writes_nothing(bed: &Bed) -> Result<()> {
    let pool = bed.fleet.add("dry", 1, json!({})).await?;
    let _refit = bed.run_refit_with(Shard::default(), true).await?;
    surveys(&pool, 2).await?;
    assert_eq!(pool.get(POOL, pool.name).await?["metadata"]["finalizers"], Value::Null);
    assert!(azure_writes(&pool).is_empty());
    Ok(())
}

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::events::v1::Event;
use kube::Api;
use kube::api::{DeleteParams, ListParams, PostParams};
use refit_pools::scale_sets::summarize;
use refit_sandbox::scale_sets::{CAPZ_LABEL, MACHINE_POOL, Pool, deploy_capz};
use refit_sandbox::{User, wait_until};
use serde_json::json;

use crate::bed::{Bed, azure_requests, azure_writes, surveys};

async fn is_told(pool: &Pool<'_>) -> Result<()> {
    let events = Api::<Event>::namespaced(pool.fleet.client.clone(), pool.namespace);
    let of_capz = ListParams::default().fields("reason=CAPZIsActive");
    wait_until("an event says why", async || events.list(&of_capz).await.is_ok_and(|it| !it.items.is_empty()))
        .await
}

pub async fn nothing_is_written_until_its_last_pod_has_gone(bed: &Bed) -> Result<()> {
    let client = &bed.fleet.client;
    // As after `clusterctl upgrade`.
    let mut running = bed.fleet.add("running", 1, json!({})).await?;
    let refit = bed.run_refit().await?;
    running.play_until_settled(1).await?;
    deploy_capz(client, &["--feature-gates=MachinePool=true", "--watch-filter=capz"]).await?;
    is_told(&running).await?;
    running.patch(MACHINE_POOL, running.name, json!({"spec": {"replicas": 2}})).await?;

    // The gate is off in the Deployment, but the old pod still runs, for one namespace.
    let container = json!({"name": "manager", "image": "none", "args": ["--namespace", "kept"]});
    let pod = json!({"metadata": {"name": "capz", "labels": {CAPZ_LABEL.0: CAPZ_LABEL.1}}, "spec": {"containers": [container]}});
    let pods = Api::<Pod>::namespaced(client.clone(), "default");
    pods.create(&PostParams::default(), &serde_json::from_value(pod)?).await?;
    let log = bed.plane.request_log(User::Refit).from_now()?;
    let mut kept = bed.fleet.add("kept", 1, json!({})).await?;
    is_told(&kept).await?;
    assert_eq!(azure_writes(&running).len(), 1);
    deploy_capz(client, &["--feature-gates=MachinePool=false"]).await?;
    running.play_until_settled(2).await?;
    surveys(&running, 2).await?;
    assert!(log.writes()?.iter().all(|write| write.namespace != "kept" || write.resource == "events"));
    assert!(azure_requests(&kept).is_empty());
    let summary = summarize(client).await?.into_iter().find(|it| it.namespace == "kept").unwrap();
    assert!(summary.message.unwrap().starts_with("CAPZ's pod default/capz runs this kind too"));

    drop(refit);
    let rehearsal = bed.run_refit_with(refit_runtime::Shard::default(), true).await?;
    surveys(&kept, 1).await?;
    drop(rehearsal);
    let _refit = bed.run_refit().await?;
    pods.delete("capz", &DeleteParams::default()).await?;
    kept.play_until_settled(1).await.map(drop)
}

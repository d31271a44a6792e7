//! What is checked again before a reboot.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::ListParams;
use refit_api::{NodePhase, names};
use refit_sandbox::{Controllers, Fault, wait_until};
use serde_json::json;

use super::until_drain_says;
use crate::assert_has;
use crate::bed::{Bed, until_phase};
use crate::workloads::{Apps, HOST, preferring};

#[tokio::test]
async fn a_reboot_waits_for_an_evicted_pods_volume_and_the_node_leaves_its_load_balancers() -> Result<()> {
    let bed = Bed::start(Controllers::Workloads, &["w1"], 1).await?;
    let apps = Apps::of(&bed);
    let attached = |handles: &[&str]| {
        let names: Vec<_> =
            handles.iter().map(|it| format!("kubernetes.io/csi/disk.example.test^{it}")).collect();
        json!({"status": {"volumesInUse": names}})
    };
    for app in ["db", "kept"] {
        apps.volume(app, &json!({"csi": {"driver": "disk.example.test", "volumeHandle": app}})).await?;
        apps.deploy(
            app,
            1,
            &json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": app}}]}),
        )
        .await?;
    }
    apps.patch_node("w1", attached(&["db", "kept"])).await?;
    bed.simulate("w1", &[Fault::HoldApply]).await?;

    let upgrade = bed.upgrade("--reboot --skip-pods app=kept");
    until_drain_says(&bed, "w1", "waiting for volumes to detach: disk.example.test^db").await?;
    apps.patch_node("w1", attached(&["kept"])).await?;
    until_phase(&bed.plane, "w1", NodePhase::Applying).await?;
    refit_sandbox::wait_until("the node is labelled", async || {
        apps.node("w1")
            .await
            .is_ok_and(|node| node["metadata"]["labels"][names::EXCLUDE_FROM_LOAD_BALANCERS] == "true")
    })
    .await?;
    assert_eq!(apps.node("w1").await?["metadata"]["annotations"][names::SCALE_DOWN_DISABLED], "true");
    bed.simulate("w1", &[]).await?;
    upgrade.ends_with(0).await?;
    let metadata = apps.node("w1").await?["metadata"].take();
    assert!(metadata["labels"][names::EXCLUDE_FROM_LOAD_BALANCERS].is_null(), "{metadata}");
    assert!(metadata["annotations"][names::SCALE_DOWN_DISABLED].is_null(), "{metadata}");
    Ok(())
}

#[tokio::test]
async fn a_node_that_someone_uncordons_is_drained_again_before_its_reboot() -> Result<()> {
    let bed = Bed::start(Controllers::Workloads, &["w1", "w2"], 1).await?;
    let apps = Apps::of(&bed);
    bed.simulate("w1", &[Fault::HoldApply]).await?;
    let upgrade = bed.upgrade(&format!("--reboot --selector {HOST}=w1"));
    // Until that pod exists, the second drain would come before the kubelet's replacement.
    let pods = Api::<Pod>::all(bed.plane.client());
    let listing = ListParams::default().labels("refit.dev/step=apply");
    wait_until("the agent has begun", async || pods.list(&listing).await.ok()?.items.pop()).await?;
    apps.patch_node("w1", json!({"spec": {"unschedulable": null}})).await?;
    apps.patch_node("w2", json!({"spec": {"unschedulable": true}})).await?;
    apps.deploy("shop", 3, &preferring("w1")).await?;
    apps.budget("shop", "shop", &json!({"spec": {"maxUnavailable": 1}})).await?;
    apps.patch_node("w2", json!({"spec": {"unschedulable": null}})).await?;

    bed.simulate("w1", &[]).await?;
    upgrade.ends_with(0).await?;
    let update = until_phase(&bed.plane, "w1", NodePhase::Succeeded).await?;
    let phases: Vec<_> =
        update.status.iter().flat_map(|it| &it.history).map(|it| format!("{:?}", it.phase)).collect();
    assert_has(&phases.join(" "), "Applying Draining Rebooting");
    assert_eq!(apps.evicted()?.len(), 3);
    Ok(())
}

#[tokio::test]
async fn a_reboot_over_a_budget_is_refused_unless_only_tolerations_force_it_and_then_the_plan_says_so()
-> Result<()> {
    let bed = Bed::start(Controllers::Workloads, &["w1"], 1).await?;
    let apps = Apps::of(&bed);
    apps.deploy("tolerant", 3, &json!({"tolerations": [{"operator": "Exists"}]})).await?;
    apps.budget("tolerant", "tolerant", &json!({"spec": {"maxUnavailable": 1}})).await?;

    let said = bed.upgrade("--reboot --drain never").ends_with(1).await?;
    assert_has(&said, "a reboot would stop more pods than the PodDisruptionBudget tolerant allows");
    let said = bed.upgrade("--reboot --drain auto").ends_with(0).await?;
    assert_has(
        &said,
        "tolerate the cordon, so no drain can keep them away, and the reboot may stop up to 3 of them",
    );
    Ok(())
}

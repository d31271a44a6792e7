//! Pods that cannot move, come back, run for long or have no budget.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use refit_api::NodePhase;
use refit_sandbox::{BarePod, ClusterApi, Controllers, ForeignKind, wait_until};
use serde_json::json;

use super::until_drain_says;
use crate::assert_has;
use crate::bed::{Bed, until_phase};
use crate::fleet::{Fleet, NAMESPACE, NEEDED};
use crate::workloads::{Apps, HOST, preferring};

#[tokio::test]
async fn members_on_local_volumes_take_turns_and_two_on_one_node_are_refused_beforehand() -> Result<()> {
    let bed = Bed::start(Controllers::Workloads, &["w1", "w2", "w3"], 2).await?;
    let apps = Apps::of(&bed);
    for (app, homes) in [("apart", ["w1", "w2", "w3"]), ("db", ["w1", "w1", "w2"])] {
        apps.database(app, &homes).await?;
        apps.until_serving(app, 3).await?;
        apps.budget(app, app, &json!({"spec": {"maxUnavailable": 1}})).await?;
    }
    let said = bed.upgrade("--max-unavailable 2").ends_with(1).await?;
    assert_has(&said, "w1: pod default/db-0 is tied to the node by the local volume default-data-db-0");
    assert_has(&said, "--skip-pods");
    assert_has(&said, "nothing was changed: no node starts while one is certain to be blocked");
    assert_eq!((apps.evicted()?.len(), bed.old_nodes().await?.len()), (0, 3));

    bed.upgrade("--max-unavailable 2 --skip-pods app=db").ends_with(0).await?;
    let mut evicted = apps.evicted()?;
    evicted.sort();
    assert_eq!(evicted, ["apart-0", "apart-1", "apart-2"]);
    Ok(())
}

#[tokio::test]
async fn a_pod_that_comes_back_by_its_node_name_or_its_toleration_is_evicted_once() -> Result<()> {
    let bed = Bed::start(Controllers::Workloads, &["w1"], 1).await?;
    let apps = Apps::of(&bed);
    apps.deploy("pinned", 1, &json!({"nodeName": "w1"})).await?;
    apps.deploy("tolerant", 1, &json!({"tolerations": [{"operator": "Exists"}]})).await?;
    for app in ["pinned", "tolerant"] {
        apps.budget(app, app, &json!({"spec": {"maxUnavailable": 1}})).await?;
    }
    // A pod's time of creation is in whole seconds, and one of the drain's own second counts as back already.
    let made = jiff::Timestamp::now().as_second();
    wait_until("the next second", async || jiff::Timestamp::now().as_second() > made).await?;
    assert_has(
        &bed.upgrade("").ends_with(0).await?,
        "is tied to the node by nodeName, so it is evicted once",
    );
    assert_eq!(apps.evicted()?.len(), 2);
    bed.promises.verify().await
}

#[tokio::test]
async fn a_worker_waits_for_its_long_job_cordoned_and_for_as_long_as_the_run_now_says() -> Result<()> {
    let bed = Bed::start(Controllers::Workloads, &["w1", "w2"], 1).await?;
    let apps = Apps::of(&bed);
    let owner = apps.operator().await?;
    for node in ["w1", "w2"] {
        apps.owned_pod(
            node,
            "runner",
            &owner,
            &json!({"nodeSelector": {HOST: node}, "restartPolicy": "Never"}),
        )
        .await?;
    }
    apps.until_serving("runner", 2).await?;
    let upgrade = bed.upgrade("--long-jobs app=runner");
    until_drain_says(&bed, "w1", "for the long job default/w1 to finish").await?;
    assert_eq!(apps.until_one_is_cordoned().await?, "w1");
    let ended = Patch::Merge(json!({"status": {"phase": "Succeeded"}}));
    apps.api::<Pod>().patch_status("w1", &PatchParams::default(), &ended).await?;

    until_drain_says(&bed, "w2", "for the long job default/w2 to finish").await?;
    assert_eq!(apps.evicted()?, [""; 0]);
    bed.upgrade("--long-jobs-timeout 1s").ends_with(0).await?;
    drop(upgrade);
    assert_eq!(apps.evicted()?, ["w2"]);
    bed.promises.verify().await
}

#[tokio::test]
async fn the_last_replica_without_a_budget_leaves_once_another_is_ready() -> Result<()> {
    let bed = Bed::start(Controllers::Workloads, &["w1", "w2"], 1).await?;
    let apps = Apps::of(&bed);
    apps.patch_node("w2", json!({"spec": {"unschedulable": true}})).await?;
    apps.deploy("dns", 2, &preferring("w1")).await?;
    apps.patch_node("w2", json!({"spec": {"unschedulable": null}})).await?;
    apps.refuse("pods", "request.namespace == 'default'", "not yet").await?;

    let upgrade = bed.upgrade(&format!("--selector {HOST}=w1"));
    until_drain_says(&bed, "w1", "waits for one to be Ready elsewhere").await?;
    assert_eq!(apps.serving("dns").await?, ["w1"]);
    apps.allow().await?;
    // Its controller would otherwise wait out its backoff.
    let touch = Patch::Merge(json!({"metadata": {"annotations": {"example.test/seen": "now"}}}));
    apps.api::<Deployment>().patch("dns", &PatchParams::default(), &touch).await?;
    upgrade.ends_with(0).await?;
    assert_eq!(apps.serving("dns").await?, ["w2", "w2"]);
    Ok(())
}

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "it counts files in /proc")]
async fn hundreds_of_evictions_take_few_connections() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1", "w2"], 2).await?;
    let client = bed.plane.client();
    let pods = (0..300).map(async |number| {
        let pod = BarePod::new(&format!("p{number}"), ["w1", "w2"][number % 2]);
        pod.controlled_by("ReplicaSet").grace_period(0).create(&client).await.map(drop)
    });
    stream::iter(pods).buffer_unordered(8).try_collect::<()>().await?;
    let made = jiff::Timestamp::now().as_second();
    wait_until("the next second", async || jiff::Timestamp::now().as_second() > made).await?;

    let upgrade = bed.upgrade("--max-unavailable 2");
    let mut most = 0;
    wait_until("the upgrade has ended", async || {
        most = most.max(upgrade.open_files());
        upgrade.said().contains("Succeeded: ")
    })
    .await?;
    assert!((1..100).contains(&most), "{most} open files");
    assert_eq!(Apps::of(&bed).evicted()?.len(), 300);
    Ok(())
}

#[tokio::test]
async fn a_machines_drain_follows_its_machine_drain_rules() -> Result<()> {
    let fleet = Fleet::start(ClusterApi::V1_14, &["w1"]).await?;
    let (rules, management) =
        (fleet.release.kind("MachineDrainRule", "machinedrainrules"), fleet.management.client());
    ForeignKind::install(&management, &[rules]).await?;
    let of_app = |app: &str| json!([{"selector": {"matchLabels": {"app": app}}}]);
    let elsewhere = json!([{"clusterSelector": {"matchLabels": {"stage": "other"}}}]);
    for (name, spec) in [
        ("a", json!({"drain": {"behavior": "Skip"}, "machines": elsewhere})),
        ("b", json!({"drain": {"behavior": "Skip"}, "pods": of_app("kept")})),
        ("c", json!({"drain": {"behavior": "Drain", "order": 9}, "pods": of_app("a-last")})),
        ("d", json!({"drain": {"behavior": "WaitCompleted"}, "pods": of_app("job")})),
    ] {
        rules.create(&management, NAMESPACE, json!({"metadata": {"name": name}, "spec": spec})).await?;
    }
    let apps = Apps::of(&fleet.workload);
    for app in ["kept", "a-last", "job", "web"] {
        BarePod::new(app, "w1")
            .label("app", app)
            .controlled_by("ReplicaSet")
            .create(&apps.bed.plane.client())
            .await?;
    }
    fleet.add_cluster("edge").await?;
    fleet.add_deployment("edge", "md", &["w1"]).await?;
    let version = apps.bed.plane.new_version();
    let plan =
        fleet.refit(&format!("plan --to {version} -n fleet --machine-deployment md")).ends_with(0).await?;
    assert_has(&plan, "pod default/job is not evicted, by its rule WaitCompleted");

    let _operator = fleet.operator("--controllers eks-anywhere --leader-elect=false");
    fleet.annotate("md").await?;
    until_phase(&fleet.management, "w1", NodePhase::Draining).await?;
    wait_until("web has gone", async || {
        apps.api::<Pod>().get_opt("web").await.is_ok_and(|pod| pod.is_none())
    })
    .await?;
    assert_eq!(apps.evicted()?, ["web"]);
    apps.delete::<Pod>("job").await?;
    fleet.until_annotation("MachineDeployment", "md", NEEDED, None).await?;
    assert_eq!(apps.evicted()?, ["web", "a-last"]);
    Ok(())
}

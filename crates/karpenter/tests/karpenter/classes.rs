//! A class's status, hash and finalizer.

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use refit_sandbox::azure::{Effect, Fault, group_id};
use refit_sandbox::karpenter::{
    CLASS_HASH_VERSION as HASH_VERSION, Launch, NODE_CLASS, UBUNTU_GALLERY, subnet,
};
use refit_sandbox::{User, wait_until};
use serde_json::{Value, json};

use crate::scene::{Scene, patch, patch_status};

const FINALIZER: &str = "karpenter.azure.com/termination";
const HASH: &str = "karpenter.azure.com/aksnodeclass-hash";

/// The defaults of the real CRD, so that a stand-in stores the same.
pub fn plain() -> Value {
    json!({"osDiskSizeGB": 128, "imageFamily": "Ubuntu"})
}
const PLAIN_HASH: &str = "11637731675550486674";

/// Waits for a condition with this reason at the class's generation, and returns the class.
pub async fn until_reason(scene: &Scene<'_>, name: &str, reason: &str) -> Result<Value> {
    wait_until(&format!("{name} has a condition {reason}"), async || {
        let class = scene.class(name).await?;
        let holds = |it: &Value| {
            it["reason"] == reason && it["observedGeneration"] == class["metadata"]["generation"]
        };
        ensure!(
            class["status"]["conditions"].as_array().is_some_and(|all| all.iter().any(holds)),
            "{}",
            class["status"]
        );
        Ok(class)
    })
    .await
}

fn versions(class: &Value) -> Vec<&str> {
    let images = class["status"]["images"].as_array().into_iter().flatten();
    images.filter_map(|image| image["id"].as_str()?.rsplit('/').next()).collect()
}

async fn until_version(scene: &Scene<'_>, version: &str) -> Result<()> {
    wait_until(&format!("the images are {version}"), async || {
        versions(&scene.class("default").await.unwrap()) == [version; 3]
    })
    .await
}

/// Returns the class once Refit has seen the edit.
async fn edit(scene: &Scene<'_>, spec: Value) -> Result<Value> {
    patch(&scene.karpenter.classes, "default", json!({"spec": spec})).await?;
    until_reason(scene, "default", "Ready").await
}

async fn set_window(scene: &mut Scene<'_>, start: &str, end: &str) -> Result<()> {
    scene.set("SYSTEM_NAMESPACE", "default");
    let data =
        json!({"aksManagedNodeOSUpgradeSchedule-start": start, "aksManagedNodeOSUpgradeSchedule-end": end});
    let name = "upcoming-maintenance-window";
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data});
    let maps = Api::<ConfigMap>::namespaced(scene.plane.client(), "default");
    maps.patch(name, &PatchParams::apply("aks"), &Patch::Apply(map)).await?;
    Ok(())
}

pub async fn a_class_becomes_ready_with_one_status_patch(scene: &mut Scene<'_>) -> Result<()> {
    let classes = &scene.karpenter.classes;
    scene.karpenter.create_class("default", plain()).await?;
    let theirs = json!({"finalizers": ["example.com/theirs"], "annotations": {"theirs": "kept"}});
    patch(classes, "default", json!({"metadata": theirs, "spec": {"future": 1}})).await?;
    let foreign = json!({"type": "Theirs", "status": "False", "reason": "Why", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    patch_status(classes, "default", json!({"future": 2, "conditions": [foreign]})).await?;
    scene.karpenter.launch("a", &Launch::default()).await?;
    let (before, log) = (scene.class("default").await?, scene.plane.request_log(User::Refit).from_now()?);

    scene.start().await?;
    let class = until_reason(scene, "default", "Ready").await?;
    let (metadata, status) = (&class["metadata"], &class["status"]);
    assert_eq!(metadata["finalizers"], json!(["example.com/theirs", FINALIZER]));
    assert_eq!(metadata["annotations"]["theirs"], "kept");
    assert_eq!(
        format!("v{}", status["kubernetesVersion"].as_str().unwrap()),
        scene.plane.client().apiserver_version().await?.git_version
    );
    assert_eq!((versions(&class), &status["localDNSState"]), (vec!["202601.05.0"; 3], &json!("Disabled")));
    assert_eq!(status["images"][2]["requirements"][0]["values"], json!(["arm64"]));
    assert_eq!((&status["conditions"][0], &status["conditions"][6]["type"]), (&foreign, &json!("Ready")));
    assert_eq!((&class["spec"], status.get("future")), (&before["spec"], before["status"].get("future")));
    scene.verify_at_rest().await?;
    assert_eq!(scene.class("default").await?["metadata"]["annotations"][HASH], PLAIN_HASH);
    assert_eq!(log.writes()?.iter().filter(|write| write.resource == "aksnodeclasses/status").count(), 1);

    let zone = |zone, destination| {
        json!({"zone": zone, "queryLogging": "Error", "protocol": "PreferUDP", "forwardDestination": destination,
               "forwardPolicy": "Sequential", "maxConcurrent": 1000, "cacheDuration": "1h", "serveStaleDuration": "1h", "serveStale": "Immediate"})
    };
    let zones = json!([zone(".", "VnetDNS"), zone("cluster.local", "ClusterCoreDNS")]);
    let class = edit(
        scene,
        json!({"localDNS": {"mode": "Required", "vnetDNSOverrides": zones, "kubeDNSOverrides": zones}}),
    )
    .await?;
    assert_eq!(class["status"]["localDNSState"], "Enabled");
    assert_ne!(class["metadata"]["annotations"][HASH], PLAIN_HASH);
    Ok(())
}

pub async fn newer_images_wait_for_the_window_or_an_upgrade(scene: &mut Scene<'_>) -> Result<()> {
    let (far, farther) = ("2999-01-01T00:00:00Z", "2999-01-02T00:00:00Z");
    set_window(scene, far, farther).await?;
    scene.karpenter.create_class("default", json!({"imageFamily": "Ubuntu2204"})).await?;
    scene.start().await?;
    until_version(scene, "202601.05.0").await?;

    scene.karpenter.publish_images("202602.01.0", "2026-02-01T00:00:00Z")?;
    scene.start().await?;
    assert_eq!(versions(&edit(scene, json!({"maxPods": 30})).await?), ["202601.05.0"; 3]);

    // Refit has read the gallery by now, and would trust that for three days.
    scene.karpenter.publish_images("202603.01.0", "2026-03-01T00:00:00Z")?;
    set_window(scene, &(Timestamp::now() + Duration::from_millis(500)).to_string(), far).await?;
    until_version(scene, "202603.01.0").await?;

    scene.kill().await;
    set_window(scene, far, farther).await?;
    scene.karpenter.publish_images("202604.01.0", "2026-04-01T00:00:00Z")?;
    patch_status(&scene.karpenter.classes, "default", json!({"kubernetesVersion": "1.20.0"})).await?;
    scene.start().await?;
    until_version(scene, "202604.01.0").await?;

    patch_status(&scene.karpenter.classes, "default", json!({"kubernetesVersion": "1.98.0"})).await?;
    assert_eq!(edit(scene, json!({"maxPods": 40})).await?["status"]["kubernetesVersion"], "1.98.0");
    Ok(())
}

pub async fn a_bad_window_blocks_no_launch(scene: &mut Scene<'_>) -> Result<()> {
    set_window(scene, "2000-01-01T00:00:00Z", "").await?;
    scene.karpenter.create_class("default", plain()).await?;
    scene.start().await?;
    until_reason(scene, "default", "Ready").await?;
    assert!(
        scene
            .until_event("default", "MaintenanceWindowInvalid")
            .await?
            .ends_with("lacks aksManagedNodeOSUpgradeSchedule-end")
    );

    scene.karpenter.publish_images("202602.01.0", "2026-02-01T00:00:00Z")?;
    scene.start().await?;
    assert_eq!(versions(&edit(scene, json!({"maxPods": 30})).await?), ["202601.05.0"; 3]);
    set_window(scene, "", "").await?;
    until_version(scene, "202602.01.0").await
}

pub async fn empty_galleries_and_undated_versions_are_skipped(scene: &mut Scene<'_>) -> Result<()> {
    scene.azure().configure(|options| options.page_size = 1);
    scene.karpenter.publish_images("202602.01.0", "2026-02-01T00:00:00Z")?;
    scene.azure().add_community_image(UBUNTU_GALLERY, "2204containerd", "202001.01.0", None)?;
    scene.azure().add_community_image(UBUNTU_GALLERY, "2204gen2TLcontainerd", "202001.01.0", None)?;
    scene.karpenter.create_class("default", json!({"imageFamily": "Ubuntu2204"})).await?;
    scene.karpenter.create_class("empty", json!({"imageFamily": "AzureLinux"})).await?;
    scene.karpenter.create_class("fips", json!({"imageFamily": "Ubuntu", "fipsMode": "FIPS"})).await?;
    scene.azure().inject(Fault::new(
        "GET",
        "/AKSAzureLinux-",
        Effect::Reply { status: 200, headers: Vec::new(), body: r#"{"value":[]}"#.into() },
    ));

    scene.start().await?;
    until_version(scene, "202602.01.0").await?;
    for (name, reason) in [("empty", "ImagesNotFound"), ("fips", "SIGRequiredForFIPS")] {
        until_reason(scene, name, reason).await?;
        assert_eq!(until_reason(scene, name, "UnhealthyDependents").await?["status"].get("images"), None);
    }
    Ok(())
}

pub async fn a_shared_gallery_is_paged_and_its_failure_is_not_remembered(
    scene: &mut Scene<'_>,
) -> Result<()> {
    scene.set("USE_SIG", "true");
    scene.set("SIG_SUBSCRIPTION_ID", "shared");
    scene.azure().configure(|options| options.page_size = 1);
    for (os, version) in
        [("AKSUbuntu", "202601.9.0"), ("AKSUbuntu", "202601.10.0"), ("AKSWindows", "203001.1.0")]
    {
        scene.azure().add_node_image(os, "2004fipscontainerd", version)?;
    }
    scene.karpenter.create_class("default", json!({"imageFamily": "Ubuntu", "fipsMode": "FIPS"})).await?;
    let outage = scene
        .azure()
        .inject(Fault::new("GET", "/nodeImageVersions?", Effect::refuse(500, "InternalError")).after(1));

    scene.start().await?;
    until_reason(scene, "default", "SubnetsReady").await?;
    let class = until_reason(scene, "default", "ReconcilingDependents").await?;
    assert_eq!(
        (class["status"].get("images"), &class["status"]["conditions"][5]["message"]),
        (None, &json!("ImagesReady=Unknown"))
    );
    assert!(scene.until_event("default", "ReadFailed").await?.contains("500 (InternalError)"));

    outage.lift();
    let images = until_reason(scene, "default", "Ready").await?["status"]["images"].take();
    let gallery =
        "/subscriptions/shared/resourceGroups/AKS-Ubuntu/providers/Microsoft.Compute/galleries/AKSUbuntu";
    assert_eq!(
        (&images[0]["id"], images.get(1)),
        (&json!(format!("{gallery}/images/2004fipscontainerd/versions/202601.10.0")), None)
    );
    Ok(())
}

pub async fn subnets_are_judged_and_a_passing_error_changes_nothing(scene: &mut Scene<'_>) -> Result<()> {
    for (name, id) in [
        ("default", subnet("later").to_uppercase()),
        ("elsewhere", subnet("nodes").replace("/cluster/", "/other/")),
        ("unknown", subnet("unknown")),
    ] {
        scene.karpenter.create_class(name, json!({"vnetSubnetID": id})).await?;
    }
    scene.azure().inject(Fault::new("GET", "/subnets/unknown?", Effect::refuse(500, "InternalError")));
    scene.start().await?;
    for (name, reason) in
        [("default", "SubnetNotFound"), ("elsewhere", "SubnetIDInvalid"), ("unknown", "SubnetUnknownError")]
    {
        assert_eq!(versions(&until_reason(scene, name, reason).await?).len(), 3);
    }
    scene.azure().put(&subnet("later"), json!({}))?;
    let ready = until_reason(scene, "default", "Ready").await?;

    let outage =
        scene.azure().inject(Fault::new("GET", "/subnets/later?", Effect::refuse(500, "InternalError")));
    scene.start().await?;
    assert!(scene.until_event("default", "ReadFailed").await?.starts_with("cannot read the subnet"));
    wait_until("it is read again", async || outage.hits() > 1).await?;
    assert_eq!(scene.class("default").await?, ready);
    Ok(())
}

pub async fn validation_follows_access_to_the_encryption_set(scene: &mut Scene<'_>) -> Result<()> {
    let keys = format!("{}/providers/Microsoft.Compute/diskEncryptionSets/keys", group_id("vault"));
    scene.azure().put(&keys, json!({}))?;
    scene.set("NODE_OSDISK_DISKENCRYPTIONSET_ID", keys);
    scene.karpenter.create_class("default", plain()).await?;
    let refusal =
        scene.azure().inject(Fault::new("GET", "/keys?", Effect::refuse(403, "AuthorizationFailed")));
    scene.start().await?;
    until_reason(scene, "default", "DiskEncryptionSetRBACMissing").await?;
    refusal.lift();
    until_reason(scene, "default", "Ready").await.map(drop)
}

pub async fn claims_are_restamped_for_a_new_hash_version(scene: &mut Scene<'_>) -> Result<()> {
    let old = json!({HASH: "1", HASH_VERSION: "v2"});
    scene.karpenter.create_class("default", plain()).await?;
    patch(&scene.karpenter.classes, "default", json!({"metadata": {"annotations": old}})).await?;
    for claim in ["steady", "drifted"] {
        scene.karpenter.create_claim(claim, old.clone()).await?;
    }
    let drifted = json!({"type": "Drifted", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    patch_status(&scene.karpenter.claims, "drifted", json!({"conditions": [drifted]})).await?;

    scene.start().await?;
    let current = json!({HASH: PLAIN_HASH, HASH_VERSION: "v3"});
    wait_until("the class is stamped", async || {
        scene.class("default").await.unwrap()["metadata"]["annotations"] == current
    })
    .await?;
    assert_eq!(scene.claim("steady").await?["metadata"]["annotations"], current);
    assert_eq!(
        scene.claim("drifted").await?["metadata"]["annotations"],
        json!({HASH: "1", HASH_VERSION: "v3"})
    );
    Ok(())
}

pub async fn the_finalizer_is_held_while_claims_remain(scene: &mut Scene<'_>) -> Result<()> {
    let (classes, now) = (scene.karpenter.classes.clone(), DeleteParams::default());
    scene.karpenter.create_class("going", plain()).await?;
    patch(&classes, "going", json!({"metadata": {"finalizers": ["example.com/theirs"]}})).await?;
    classes.delete("going", &now).await?;
    scene.karpenter.create_class("default", plain()).await?;
    scene.karpenter.create_claim("a", json!({})).await?;
    let log = scene.plane.request_log(User::Refit).from_now()?;
    scene.start().await?;
    until_reason(scene, "default", "Ready").await?;

    classes.delete("default", &now).await?;
    assert!(scene.until_event("default", "WaitingOnNodeClaimTermination").await?.ends_with(": a"));
    assert_eq!(scene.class("default").await?["metadata"]["finalizers"], json!([FINALIZER]));
    scene.karpenter.claims.delete("a", &now).await?;
    wait_until("the class is gone", async || classes.get_opt("default").await.unwrap().is_none()).await?;
    assert!(log.writes()?.iter().all(|write| write.name != "going"));
    Ok(())
}

pub async fn a_finalizer_added_at_the_same_moment_is_not_lost(scene: &mut Scene<'_>) -> Result<()> {
    scene.karpenter.create_class("default", plain()).await?;
    scene.start().await?;
    until_reason(scene, "default", "Ready").await?;
    // Refit has its answers now, so it patches each new class at once.
    let classes = &scene.karpenter.classes;
    for round in 0..10 {
        let name = format!("class-{round}");
        let metadata = json!({"name": name, "finalizers": ["example.com/first"]});
        let class = json!({"apiVersion": NODE_CLASS.api_version(), "kind": NODE_CLASS.kind, "metadata": metadata, "spec": {}});
        classes.create(&PostParams::default(), &serde_json::from_value(class)?).await?;
        let append = json!([{"op": "add", "path": "/metadata/finalizers/-", "value": "example.com/second"}]);
        classes
            .patch(&name, &PatchParams::default(), &Patch::<()>::Json(serde_json::from_value(append)?))
            .await?;
        let finalizers = until_reason(scene, &name, "Ready").await?["metadata"]["finalizers"].take();
        assert_eq!(finalizers.as_array().unwrap().len(), 3, "{finalizers}");
    }
    Ok(())
}

pub async fn a_class_that_cannot_be_read_stalls_no_other(scene: &mut Scene<'_>) -> Result<()> {
    scene.karpenter.create_class("bad", json!({"kubelet": {"cpuCFSQuotaPeriod": "soon"}})).await?;
    scene.karpenter.create_class("default", plain()).await?;
    scene.start().await?;
    until_reason(scene, "default", "Ready").await?;
    let warnings = scene.report().await?.unwrap().warnings;
    assert!(warnings[0].starts_with("bad cannot be read: spec.kubelet.cpuCFSQuotaPeriod must be a duration"));
    Ok(())
}

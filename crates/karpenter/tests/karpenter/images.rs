//! Image control and Karpenter's Deployment, with only the chart's rights.

use std::sync::Arc;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::Api;
use kube::api::PostParams;
use refit_azure::{Connector, Variables};
use refit_karpenter::{Following, Mode, Source, release_window};
use refit_runtime::{Executor, Family, Leadership, Metrics, Shard};
use refit_sandbox::karpenter::Launch;
use refit_sandbox::wait_until;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::scene::{Scene, patch, patch_status, with_identities};

const OLD: &str = "202601.05.0";
const NEW: &str = "202602.05.0";

async fn annotate(scene: &Scene<'_>, class: &str, annotations: Value) -> Result<()> {
    patch(&scene.karpenter.classes, class, json!({"metadata": {"annotations": annotations}})).await
}

/// Returns the ID of the class's first image.
async fn until_version(scene: &Scene<'_>, class: &str, version: &str) -> Result<Value> {
    wait_until(&format!("{class} has {version}"), async || {
        let id = scene.class(class).await?["status"]["images"][0]["id"].clone();
        ensure!(id.as_str().is_some_and(|id| id.ends_with(version)), "it has {id}");
        Ok(id)
    })
    .await
}

/// The classes `default` and `other`, with the status that Karpenter would give them.
async fn two_classes(scene: &mut Scene<'_>) -> Result<()> {
    scene.set("SYSTEM_NAMESPACE", "kube-system");
    scene.want(&Launch::default()).await?;
    scene.karpenter.create_class("other", json!({})).await?;
    scene.start().await?;
    for class in ["default", "other"] {
        until_version(scene, class, OLD).await?;
    }
    Ok(())
}

fn windows(scene: &Scene<'_>) -> Api<ConfigMap> {
    Api::namespaced(scene.plane.client(), "kube-system")
}

pub async fn beside_karpenter_a_pin_holds_the_window_until_it_is_given_back(
    scene: &mut Scene<'_>,
) -> Result<()> {
    two_classes(scene).await?;
    scene.kill().await;
    scene.options.mode = Mode::Beside;
    annotate(scene, "default", json!({"refit.dev/image-version": OLD})).await?;
    scene.karpenter.publish_images(NEW, "2026-02-05T00:00:00Z")?;
    scene.start().await?;
    until_version(scene, "other", NEW).await?;
    let when = async || scene.report().await.unwrap().unwrap().classes.remove(0).next_image_when;
    wait_until("the status says so", async || when().await.as_deref() == Some("never, while it is pinned"))
        .await?;
    until_version(scene, "default", OLD).await?;

    let windows = windows(scene);
    let is_held = async || windows.get_opt("upcoming-maintenance-window").await.unwrap().is_some();
    for pin in [Value::Null, json!(NEW)] {
        annotate(scene, "default", json!({"refit.dev/image-version": pin})).await?;
        wait_until("the hold follows the pin", async || is_held().await != pin.is_null()).await?;
    }
    until_version(scene, "default", NEW).await?;
    scene.kill().await;
    assert_eq!(release_window(&scene.plane.client()).await?.len(), 1);
    assert!(!is_held().await);
    Ok(())
}

pub async fn in_its_own_mode_a_canary_leads_with_no_hold(scene: &mut Scene<'_>) -> Result<()> {
    two_classes(scene).await?;
    annotate(scene, "default", json!({"refit.dev/image-soak": "1s"})).await?;
    annotate(scene, "other", json!({"refit.dev/image-canary": "default"})).await?;
    let waits = async |text| scene.class("other").await.unwrap().to_string().contains(text);
    wait_until("Refit has taken charge", async || waits("when AKS publishes one").await).await?;
    scene.karpenter.publish_images(NEW, "2026-02-05T00:00:00Z")?;
    let image = until_version(scene, "default", NEW).await?;
    wait_until("the other class waits", async || waits("once it has soaked in default").await).await?;
    until_version(scene, "other", OLD).await?;

    scene.karpenter.launch("new", &Launch::default()).await?;
    patch_status(&scene.karpenter.claims, "new", json!({"imageID": image})).await?;
    let node = json!({
        "metadata": {"name": "aks-new", "labels": {"karpenter.sh/nodepool": "general"}},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    });
    Api::<Node>::all(scene.plane.client())
        .create(&PostParams::default(), &serde_json::from_value(node)?)
        .await?;
    until_version(scene, "other", NEW).await?;
    assert_eq!(windows(scene).get_opt("upcoming-maintenance-window").await?, None);
    Ok(())
}

pub async fn settings_follow_karpenters_deployment(scene: &mut Scene<'_>) -> Result<()> {
    let (client, karpenter) = (scene.client().await?, &scene.karpenter);
    let variables: Variables = scene.azure().variables().into_iter().collect();
    let source = |namespace| {
        let connector = Connector::new(&variables).unwrap();
        Source::new(&client, namespace, scene.options, variables.clone(), connector)
    };
    karpenter.create_class("default", json!({})).await?;
    let vm = karpenter.launch("a", &Launch::default()).await?.vm;
    karpenter.deploy(&with_identities(&["kubelet"])).await?;
    let elsewhere = source("default").read().await.unwrap_err().to_string();
    assert!(
        elsewhere.starts_with("CLUSTER_NAME") && elsewhere.ends_with("--karpenter-namespace"),
        "{elsewhere}"
    );

    let family = Arc::new(Following::start(source("kube-system"), Shard::default()).await?);
    let (executor, stop) = (
        Executor::new(client.clone(), Leadership::unopposed(), Metrics::default()),
        CancellationToken::new(),
    );
    let running = tokio::spawn(family.run(executor, stop.clone()));
    wait_until("the VM has the identity", async || karpenter.identities_of(&vm) == ["kubelet"]).await?;
    karpenter.deploy(&with_identities(&["kubelet", "logs"])).await?;
    wait_until("and then the next", async || karpenter.identities_of(&vm) == ["kubelet", "logs"]).await?;
    stop.cancel();
    Ok(running.await?)
}

//! Image control, judged by the drift that the real Karpenter finds.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::DeleteParams;
use refit_sandbox::karpenter::Launch;
use refit_sandbox::wait_until;
use serde_json::{Value, json};

use super::controller::is_true;
use super::{Bed, RUN, rest};
use crate::interop::{apply, saw};
use crate::refit::Running;

const OLD: &str = "202601.05.0";
const BROKEN: &str = "202602.05.0";
const GOOD: &str = "202603.05.0";
const WINDOW: &str = "upcoming-maintenance-window";
/// Each has one claim of its own name.
const CLASSES: [&str; 3] = ["pinned", "canary", "rest"];

pub async fn play(bed: &Bed<'_>, launch: &Launch) -> Result<()> {
    let mut karpenter = bed.start_karpenter(launch).await?;
    for class in CLASSES {
        bed.add_class(class, launch).await?;
        karpenter.during(bed.launch_and_join(class, class)).await?;
    }
    bed.add_class("plain", launch).await?;
    karpenter.during(a_closed_window_keeps_any_version(bed)).await?;

    annotate(bed, "pinned", json!({"refit.dev/image-version": OLD})).await?;
    annotate(bed, "canary", json!({"refit.dev/image-soak": "5s", "refit.dev/image-join-timeout": "20s"}))
        .await?;
    annotate(bed, "rest", json!({"refit.dev/image-canary": "canary"})).await?;
    let mut refit = bed.refit().operator(RUN)?;
    refit.during(wait_until("Refit holds the window", async || windows(bed).get(WINDOW).await)).await?;
    drop(karpenter);
    refit.during(a_canary_fails(bed, launch)).await?;
    refit.during(Box::pin(a_canary_passes(bed, launch))).await?;
    refit.stop().await?;
    kubernetes_is_upgraded_and_refit_uninstalled(bed, launch).await
}

/// All of image control rests on this, so it is seen without Refit first.
async fn a_closed_window_keeps_any_version(bed: &Bed<'_>) -> Result<()> {
    let key = |end: &str| format!("aksManagedNodeOSUpgradeSchedule-{end}");
    let past = json!({"data": {key("start"): "2020-01-01T00:00:00Z", key("end"): "2020-01-02T00:00:00Z"}});
    apply(&windows(bed), WINDOW, past).await?;
    until_version(bed, "plain", OLD).await?;
    let images = bed.class("plain").await?["status"]["images"].to_string().replace(OLD, "202001.01.0");
    bed.patch_class("plain", json!({"status": {"images": images.parse::<Value>()?}})).await?;
    reconciled(bed, "plain").await?;
    ensure!(
        bed.version("plain").await? == "202001.01.0",
        "Karpenter moved a class while its window was closed"
    );
    windows(bed).delete(WINDOW, &DeleteParams::default()).await?;
    reconciled(bed, "plain").await?;
    ensure!(bed.version("plain").await? == OLD, "Karpenter kept a version while its window was open");
    saw(
        "Karpenter alone kept a version written by hand while its window was closed, and replaced it once open",
    );
    Ok(())
}

async fn a_canary_fails(bed: &Bed<'_>, launch: &Launch) -> Result<()> {
    let mut karpenter = publish(bed, launch, BROKEN, "2026-02-05T00:00:00Z").await?;
    let story = async {
        until_version(bed, "plain", BROKEN).await?;
        bed.until_condition("canary", "Drifted", true).await?;
        expect(bed, [(OLD, false), (BROKEN, true), (OLD, false)]).await?;
        saw(
            "a new image: the plain class moved as before, the pinned one did not, and only the canary's claim drifted",
        );
        print!("{}", bed.refit().start("status")?.succeeds().await?.0);

        let claim = bed.launch("canary", "never-joins").await?;
        ensure!(
            claim["status"]["imageID"].to_string().contains(BROKEN),
            "it has {}",
            claim["status"]["imageID"]
        );
        bed.until_condition("canary", "Drifted", false).await?;
        bed.until_condition("never-joins", "Drifted", true).await?;
        expect(bed, [(OLD, false); 3]).await?;
        saw("its node did not join: the canary went back, and its old claim is no longer drifted");
        Ok(())
    };
    karpenter.during(story).await
}

async fn a_canary_passes(bed: &Bed<'_>, launch: &Launch) -> Result<()> {
    let mut karpenter = publish(bed, launch, GOOD, "2026-03-05T00:00:00Z").await?;
    let story = async {
        bed.until_condition("canary", "Drifted", true).await?;
        expect(bed, [(OLD, false), (GOOD, true), (OLD, false)]).await?;
        bed.launch_and_join("canary", "joins").await?;
        bed.until_condition("rest", "Drifted", true).await?;
        expect(bed, [(OLD, false), (GOOD, true), (GOOD, true)]).await?;
        wait_until("both are at rest", async || rest(bed).await).await?;
        saw("the next image's node was Ready through the soak, the rest followed, and then neither wrote");
        print!("{}", bed.refit().start("status")?.succeeds().await?.0);
        Ok(())
    };
    karpenter.during(story).await
}

/// The API server cannot be upgraded here, so a class is made to remember an older one.
async fn kubernetes_is_upgraded_and_refit_uninstalled(bed: &Bed<'_>, launch: &Launch) -> Result<()> {
    bed.add_class("upgraded", launch).await?;
    let pinned = bed.class("pinned").await?;
    let (mut annotations, mut status) = (pinned["metadata"]["annotations"].clone(), pinned["status"].clone());
    let running = status["kubernetesVersion"].as_str().unwrap_or_default().to_owned();
    let state = annotations["refit.dev/image-state"].as_str().unwrap_or_default().replace(&running, "1.34.0");
    (annotations["refit.dev/image-state"], status["kubernetesVersion"]) = (state.into(), "1.34.0".into());
    annotate(bed, "upgraded", annotations).await?;
    bed.patch_class("upgraded", json!({"status": status})).await?;

    let (mut karpenter, mut refit) = (bed.start_karpenter(launch).await?, bed.refit().operator(RUN)?);
    let has_lapsed = async || bed.class("upgraded").await.is_ok_and(|it| it.to_string().contains("lapsed"));
    karpenter.during(refit.during(wait_until("the pin lapses", has_lapsed))).await?;
    reconciled(bed, "upgraded").await?;
    ensure!(bed.version("upgraded").await? == GOOD && bed.version("pinned").await? == OLD);
    saw("a Kubernetes upgrade gave a pinned class the latest image, and Refit kept that");

    refit.stop().await?;
    let (said, _) = bed.refit().start("uninstall --yes --skip-hosts")?.succeeds().await?;
    ensure!(said.contains("Let Karpenter move") && windows(bed).get_opt(WINDOW).await?.is_none(), "{said}");
    karpenter.during(until_version(bed, "pinned", GOOD)).await?;
    saw("after `refit uninstall`, Karpenter moved the pinned class itself");
    Ok(())
}

/// Karpenter keeps a gallery's listing for three days, so only a new one can be tempted by the image.
async fn publish(bed: &Bed<'_>, launch: &Launch, version: &str, date: &str) -> Result<Running> {
    bed.karpenter.publish_images(version, date)?;
    bed.start_karpenter(launch).await
}

/// The version of each of [`CLASSES`], and whether its claim is drifted, once Karpenter has had another look.
async fn expect(bed: &Bed<'_>, wanted: [(&str, bool); 3]) -> Result<()> {
    for (class, (version, is_drifted)) in CLASSES.into_iter().zip(wanted) {
        reconciled(bed, class).await?;
        let found = (bed.version(class).await?, is_true(&bed.claim(class).await?, "Drifted"));
        ensure!(
            found == (version.to_owned(), is_drifted),
            "{class} has {found:?}, not {version} and {is_drifted}"
        );
    }
    Ok(())
}

/// Clears a field of the status that only Karpenter writes, and waits until it is back.
async fn reconciled(bed: &Bed<'_>, name: &str) -> Result<()> {
    bed.patch_class(name, json!({"status": {"localDNSState": null}})).await?;
    let is_back = async || bed.class(name).await.is_ok_and(|it| it["status"]["localDNSState"].is_string());
    wait_until(&format!("Karpenter has reconciled {name}"), is_back).await
}

async fn until_version(bed: &Bed<'_>, class: &str, version: &str) -> Result<()> {
    wait_until(&format!("{class} has {version}"), async || {
        bed.version(class).await.is_ok_and(|it| it == version)
    })
    .await
}

async fn annotate(bed: &Bed<'_>, class: &str, annotations: Value) -> Result<()> {
    bed.patch_class(class, json!({"metadata": {"annotations": annotations}})).await
}

fn windows(bed: &Bed<'_>) -> Api<ConfigMap> {
    Api::namespaced(bed.plane.client(), "kube-system")
}

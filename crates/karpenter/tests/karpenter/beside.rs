//! Running next to Karpenter's own controllers.

use anyhow::Result;
use jiff::Timestamp;
use refit_karpenter::Mode;
use refit_sandbox::karpenter::{Launch, UPDATE_HASH};
use refit_sandbox::{User, wait_until};
use serde_json::{from_value, json};

use crate::classes::{plain, until_reason};
use crate::scene::{Scene, patch, with_identities};

pub async fn classes_are_compared_and_never_written(scene: &mut Scene<'_>) -> Result<()> {
    scene.karpenter.create_class("default", json!({"imageFamily": "Ubuntu2204"})).await?;
    scene.start().await?;
    until_reason(scene, "default", "Ready").await?;
    scene.kill().await;
    assert_eq!(scene.report().await?.unwrap().classes[0].problems, [""; 0]);

    scene.karpenter.create_class("untouched", plain()).await?;
    scene.karpenter.publish_images("202602.01.0", "2026-02-01T00:00:00Z")?;
    let disk = scene.karpenter.launch("a", &Launch::default()).await?.disk;
    scene.azure().edit(&disk, |disk| disk["tags"] = json!({}))?;
    let log = scene.plane.request_log(User::Refit).from_now()?;
    scene.options.mode = Mode::Beside;
    scene.start().await?;
    scene.until_logged("images: 202601.05.0, where Refit would write 202602.01.0").await?;
    wait_until("the disk is repaired", async || {
        scene.karpenter.tags_of(&disk) == Launch::default().all_tags()
    })
    .await?;
    scene.verify_at_rest().await?;
    assert!(log.writes()?.iter().all(|write| write.resource == "events"), "{:?}", log.writes()?);

    let classes = scene.report().await?.unwrap().classes;
    assert_eq!(
        (&*classes[0].ready, classes[0].claims, &*classes[0].images[1]),
        ("True", 1, "2204containerd/202601.05.0")
    );
    assert!(matches!(&classes[0].problems[..], [only] if only.starts_with("images: ")));
    assert_eq!(classes[1].problems, ["it has no status, which Karpenter or --karpenter-mode=own writes"]);
    Ok(())
}

pub async fn other_settings_are_reported_and_not_fought(scene: &mut Scene<'_>) -> Result<()> {
    let goal = with_identities(&["logs"]);
    scene.want(&goal).await?;
    scene.options.mode = Mode::Beside;
    scene.karpenter.launch("a", &with_identities(&["other"])).await?;
    scene.start().await?;
    scene.until_logged("the recipe or settings differ").await?;
    scene.after_audits().await?;
    assert_eq!(scene.writes(), [""; 0]);
    scene.verify_at_rest().await?;
    assert_eq!(scene.hash_of("a").await?, with_identities(&["other"]).hash());
    assert!(scene.report().await?.unwrap().warnings[0].contains("the recipe or settings differ"));

    // Now Karpenter shows that it has the same goal.
    scene.karpenter.launch("b", &goal).await?;
    scene.until_hash("a", &goal.hash()).await
}

pub async fn a_replaced_hash_is_not_put_back(scene: &mut Scene<'_>) -> Result<()> {
    scene.want(&Launch::default()).await?;
    scene.options.mode = Mode::Beside;
    scene.karpenter.launch("a", &Launch::default()).await?;
    scene.karpenter.launch("b", &Launch::default()).await?;
    scene.start().await?;
    scene.after_audits().await?;

    // Karpenter was restarted with other settings, and has got as far as `a`.
    patch(&scene.karpenter.claims, "a", json!({"metadata": {"annotations": {UPDATE_HASH: "1"}}})).await?;
    scene.until_event("a", "HashReplaced").await?;
    scene.after_audits().await?;
    assert_eq!(scene.hash_of("a").await?, "1");
    Ok(())
}

pub async fn a_launch_with_newer_settings_is_not_undone(scene: &mut Scene<'_>) -> Result<()> {
    let (ours, theirs) = (with_identities(&["logs"]), with_identities(&["other"]));
    scene.want(&ours).await?;
    scene.options.mode = Mode::Beside;
    scene.karpenter.launch("old", &ours).await?;
    let created: Timestamp = from_value(scene.claim("old").await?["metadata"]["creationTimestamp"].take())?;
    scene.start().await?;
    wait_until("a claim would be newer", async || Timestamp::now().as_second() > created.as_second()).await?;

    let vm = scene.karpenter.launch("new", &theirs).await?.vm;
    scene.until_logged("the recipe or settings differ").await?;
    scene.after_audits().await?;
    assert_eq!(scene.karpenter.identities_of(&vm), ["other"]);
    assert_eq!(scene.hash_of("new").await?, theirs.hash());
    Ok(())
}

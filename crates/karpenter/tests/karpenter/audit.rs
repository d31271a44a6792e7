//! Finding what a matching hash hides.

use std::time::Duration;

use anyhow::Result;
use refit_sandbox::azure::{Effect, Fault};
use refit_sandbox::karpenter::{Launch, identity};
use refit_sandbox::wait_until;
use serde_json::json;

use crate::scene::{Scene, with_identities, with_tags};

pub async fn out_of_band_changes_are_repaired_behind_a_matching_hash(scene: &mut Scene<'_>) -> Result<()> {
    let goal = Launch { identities: vec!["logs"], tags: vec![("team", "red")] };
    scene.want(&goal).await?;
    let karpenter = &scene.karpenter;
    let (a, b, c) = (
        karpenter.launch("a", &goal).await?,
        karpenter.launch("b", &goal).await?,
        karpenter.launch("c", &goal).await?,
    );
    scene.start().await?;
    scene.verify_at_rest().await?;
    scene.kill().await;

    scene.azure().edit(&a.vm, |vm| vm["identity"] = json!({"type": "None"}))?;
    scene.azure().edit(&b.nic, |nic| nic["tags"]["team"] = json!("blue"))?;
    scene.azure().edit(&c.disk, |disk| disk["tags"] = json!({}))?;
    let report = scene.report().await?.unwrap();
    let differences: Vec<_> =
        report.differing_claims.iter().map(|claim| claim.differences.join("|").to_lowercase()).collect();
    assert_eq!(differences[..2], ["vm aks-a lacks identity logs", "nic aks-b has tag team=blue, not red"]);
    assert_eq!((differences.len(), report.compared), (3, true));

    scene.start().await?;
    wait_until("all three are repaired", async || {
        scene.report().await.unwrap().unwrap().differing_claims.is_empty()
    })
    .await?;
    let mut writes = scene.writes();
    writes.sort();
    assert_eq!(writes, ["PATCH disks/aks-c", "PATCH networkInterfaces/aks-b", "PATCH virtualMachines/aks-a"]);
    assert_eq!(scene.karpenter.tags_of(&c.disk), goal.all_tags());

    scene.azure().edit(&c.vm, |vm| vm["identity"] = json!({"type": "None"}))?;
    wait_until("a later audit finds more", async || scene.karpenter.identities_of(&c.vm) == ["logs"]).await
}

pub async fn a_change_made_after_the_audit_is_not_overwritten(scene: &mut Scene<'_>) -> Result<()> {
    let goal = Launch { identities: vec!["logs"], tags: vec![("team", "red")] };
    scene.want(&goal).await?;
    scene.options.audit_interval = Duration::from_hours(1);
    let instance = scene.karpenter.launch("a", &Launch::default()).await?;
    let check = scene.azure().inject(Fault::new("GET", "/networkInterfaces/aks-a?", Effect::HoldRequest));
    scene.start().await?;
    wait_until("Refit has planned, and checks the NIC", async || check.hits() == 1).await?;

    scene.azure().edit(&instance.nic, |nic| nic["tags"]["backup"] = json!("daily"))?;
    let by_hand = json!({"type": "UserAssigned", "userAssignedIdentities": {identity("logs"): {}}});
    scene.azure().edit(&instance.vm, |vm| vm["identity"] = by_hand)?;
    check.lift();
    scene.until_hash("a", &goal.hash()).await?;
    assert_eq!(
        scene.karpenter.tags_of(&instance.nic),
        with_tags(&[("team", "red"), ("backup", "daily")]).all_tags()
    );
    assert_eq!(scene.claim("a").await?["metadata"]["annotations"].get("refit.dev/added-identities"), None);
    Ok(())
}

pub async fn a_tag_set_between_the_last_read_and_the_write_stays(scene: &mut Scene<'_>) -> Result<()> {
    let goal = with_tags(&[("team", "red")]);
    scene.want(&goal).await?;
    let instance = scene.karpenter.launch("a", &Launch::default()).await?;
    let parts = [&instance.nic, &instance.disk, &instance.billing_extension];
    let writes = parts.map(|part| scene.azure().inject(Fault::new("PATCH", part, Effect::HoldRequest)));
    scene.start().await?;
    for (part, write) in parts.into_iter().zip(writes) {
        wait_until("Refit's write is on its way", async || write.hits() == 1).await?;
        scene.azure().edit(part, |part| part["tags"]["backup"] = json!("daily"))?;
        write.lift();
    }
    scene.until_hash("a", &goal.hash()).await?;
    for part in parts {
        assert_eq!(
            scene.karpenter.tags_of(part),
            with_tags(&[("team", "red"), ("backup", "daily")]).all_tags()
        );
    }
    Ok(())
}

pub async fn a_failed_listing_is_not_an_empty_one(scene: &mut Scene<'_>) -> Result<()> {
    let goal = with_identities(&["logs"]);
    scene.want(&goal).await?;
    scene.karpenter.launch("stale", &Launch::default()).await?;
    let changed = scene.karpenter.launch("changed", &goal).await?;
    scene.azure().edit(&changed.vm, |vm| vm["identity"] = json!({"type": "None"}))?;
    let outage = scene.azure().inject(Fault::new(
        "GET",
        "/virtualMachines?",
        Effect::refuse(503, "ServiceUnavailable"),
    ));

    scene.start().await?;
    scene.until_hash("stale", &goal.hash()).await?;
    scene.until_logged("cannot list the VMs in nodes").await?;
    let report = scene.report().await?.unwrap();
    assert_eq!((report.compared, report.differing_claims.len(), report.warnings.len()), (false, 0, 1));
    assert!(!scene.log().contains("does not exist"));

    outage.lift();
    wait_until("the audit resumes", async || scene.karpenter.identities_of(&changed.vm) == ["logs"]).await
}

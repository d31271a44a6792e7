//! Classes and claims under Karpenter, under Refit, and under both.

mod controller;
mod images;

use anyhow::{Result, ensure};
use refit_sandbox::azure::{CLIENT_ID, Options, Request};
use refit_sandbox::karpenter::{CLASS_HASH_VERSION, Instance, Launch, UPDATE_HASH};
use refit_sandbox::{User, wait_until};
use serde_json::{Value, json};

pub use self::controller::{Bed, SIZE};
use self::controller::{KARPENTERS_CLIENT, is_true};
use super::compare::{self, Known};
use super::{Setting, saw};

const RUN: &str = "--controllers karpenter --leader-elect=false --karpenter-audit-interval=1s";
const CLASS_HASH: &str = "karpenter.azure.com/aksnodeclass-hash";
/// The classes that each side updates. Each has one claim of its own name.
const SIDES: [&str; 2] = ["by-karpenter", "by-refit"];

const KNOWN: &Known = &[
    ("/tags/backup", "Other people's tags"),
    ("/tags/vm/backup", "Other people's tags"),
    ("/claim/refit.dev/", "Its own annotations"),
    ("/PATCH tags", "The tags of a NIC or an extension"),
    ("/PATCH networkInterfaces", "The tags of a NIC or an extension"),
    ("/PATCH extensions", "The tags of a NIC or an extension"),
    ("/PATCH virtualMachines/0/isConditional", "A VM's update"),
];

pub async fn play(setting: &Setting<'_>) -> Result<()> {
    let bed = Bed::start(setting, Options::default()).await?;
    let goal = Launch { identities: vec!["kubelet", "logs"], tags: vec![("team", "b&b"), ("cost", "1")] };
    let compared = Box::pin(one_after_the_other(&bed, &goal)).await?;
    Box::pin(together(&bed, &goal)).await?;
    Box::pin(images::play(&bed, &goal)).await?;
    compare::verify(&compared[0], &compared[1], KNOWN)
}

/// Karpenter launches two like VMs. Then each side takes one to the same goal. Returns what each did.
async fn one_after_the_other(bed: &Bed<'_>, goal: &Launch) -> Result<[Value; 2]> {
    let (azure, launch) = (
        &bed.karpenter.azure,
        Launch { identities: vec!["kubelet"], tags: vec![("team", "a"), ("old", "x")] },
    );
    let mut karpenter = bed.start_karpenter(&launch).await?;
    for side in SIDES {
        bed.add_class(side, &launch).await?;
        karpenter.during(bed.launch_and_join(side, side)).await?;
        wait_until("its extension is made", async || azure.get(&Instance::of(side).billing_extension))
            .await?;
    }
    let launched = hash_of(bed, SIDES[0]).await?;
    drop(karpenter);
    saw("Karpenter launched two VMs");

    // Refit meets the claim as it was launched, and so learns which tags are the class's.
    let own = format!("{RUN} --karpenter-mode=own --watch-selector=name={}", SIDES[1]);
    let mut refit = bed.refit().operator(&own)?;
    let knows_tags = async || anyhow::Ok(bed.claim(SIDES[1]).await?["metadata"]["annotations"].to_string());
    refit
        .during(wait_until("Refit has met the claim", async || {
            knows_tags().await.is_ok_and(|it| it.contains("managed-tags"))
        }))
        .await?;
    refit.stop().await?;
    for side in SIDES {
        let (tags, annotations) = (
            json!({"team": "b&b", "cost": "1", "old": null}),
            json!({CLASS_HASH: null, CLASS_HASH_VERSION: null}),
        );
        bed.patch_class(side, json!({"metadata": {"annotations": annotations}, "spec": {"tags": tags}}))
            .await?;
        bed.patch_class(side, json!({"status": null})).await?;
        azure.edit(&Instance::of(side).vm, |vm| vm["tags"]["backup"] = "daily".into())?;
    }
    let update = async |side: &str| {
        wait_until(&format!("{side} is at its goal"), async || {
            let class = bed.class(side).await?;
            ensure!(
                is_true(&class, "Ready") && class["metadata"]["annotations"][CLASS_HASH].is_string(),
                "{class}"
            );
            ensure!(hash_of(bed, side).await? != launched, "its claim has the old hash");
            Ok(())
        })
        .await?;
        let Instance { vm, nic, billing_extension, .. } = Instance::of(side);
        let story = json!({
            "class": bed.class(side).await?,
            "claim": bed.claim(side).await?["metadata"]["annotations"],
            "writes": compare::writes(&azure.requests()),
            "identities": bed.karpenter.identities_of(&vm),
            "tags": {"vm": bed.karpenter.tags_of(&vm), "nic": bed.karpenter.tags_of(&nic), "extension": bed.karpenter.tags_of(&billing_extension)},
        });
        compare::anonymous(&story, side)
    };
    bed.karpenter.deploy(goal).await?;
    azure.clear_requests();
    let mut refit = bed.refit().operator(&own)?;
    let ours = refit.during(update(SIDES[1])).await?;
    refit.stop().await?;

    azure.clear_requests();
    let left = [bed.class(SIDES[1]).await?, hash_of(bed, SIDES[1]).await?];
    let theirs = bed.start_karpenter(goal).await?.during(update(SIDES[0])).await?;
    let touched = azure.requests().iter().any(|it| it.is_write() && it.path.contains(SIDES[1]));
    let found = [bed.class(SIDES[1]).await?, hash_of(bed, SIDES[1]).await?];
    ensure!(!touched && found == left, "Karpenter rewrote Refit's work: {left:?} became {found:?}");
    saw(
        "each gave a claim a new identity and tags, and Karpenter accepted Refit's class status and both hashes",
    );
    Ok([theirs, ours])
}

async fn hash_of(bed: &Bed<'_>, claim: &str) -> Result<Value> {
    Ok(bed.claim(claim).await?["metadata"]["annotations"][UPDATE_HASH].take())
}

async fn together(bed: &Bed<'_>, goal: &Launch) -> Result<()> {
    let (azure, side) = (&bed.karpenter.azure, SIDES[0]);
    let (mut karpenter, mut refit) = (bed.start_karpenter(goal).await?, bed.refit().operator(RUN)?);
    let Instance { vm, nic, .. } = Instance::of(side);
    let story = async {
        let old = hash_of(bed, side).await?;
        bed.patch_class(side, json!({"spec": {"tags": {"team": "c"}}})).await?;
        let has_team = |team| [&vm, &nic].iter().all(|it| bed.karpenter.tags_of(it)["team"] == team);
        wait_until("the tag arrives", async || {
            has_team("c") && hash_of(bed, side).await.is_ok_and(|it| it != old)
        })
        .await?;
        azure.edit(&vm, |vm| vm["tags"]["team"] = "by hand".into())?;
        wait_until("Refit repairs the tag", async || has_team("c")).await?;
        wait_until("both are at rest", async || rest(bed).await).await?;
        rest(bed).await
    };
    karpenter.during(refit.during(story)).await?;
    let (status, _) = bed.refit().start("status")?.succeeds().await?;
    ensure!(status.contains("all at their goal") && !status.contains("would write"), "{status}");
    saw("with both running, a new tag arrived, Refit repaired a change made by hand, and then neither wrote");
    refit.stop().await
}

/// Fails if anyone writes to Azure, a class or a claim while Refit audits five times.
async fn rest(bed: &Bed<'_>) -> Result<()> {
    let azure = &bed.karpenter.azure;
    let objects = async || {
        let all = kube::api::ListParams::default();
        anyhow::Ok(json!([
            bed.karpenter.classes.list(&all).await?.items,
            bed.karpenter.claims.list(&all).await?.items
        ]))
    };
    let (before, log) = (objects().await?, bed.plane.request_log(User::Refit).from_now()?);
    azure.clear_requests();
    let is_audit =
        |it: &&Request| it.principal.as_deref() == Some(CLIENT_ID) && it.path.ends_with("/virtualMachines");
    wait_until("Refit audits", async || azure.requests().iter().filter(is_audit).count() > 5).await?;
    let sent = azure.requests().into_iter().find(Request::is_write);
    let by = sent
        .as_ref()
        .map(|it| if it.principal.as_deref() == Some(KARPENTERS_CLIENT) { "Karpenter" } else { "Refit" });
    ensure!(sent.is_none(), "{by:?} sent {sent:?}");
    ensure!(
        log.writes()?.is_empty() && objects().await? == before,
        "an object was written: {:?}",
        log.writes()?
    );
    Ok(())
}

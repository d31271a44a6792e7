//! When the family may act at all.

use anyhow::Result;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Api;
use kube::api::{Patch, PatchParams, PostParams};
use refit_runtime::{Election, Family, Leadership, Metrics, Unknown};
use refit_sandbox::karpenter::{Launch, NODE_CLAIM, NODE_CLASS, UPDATE_HASH};
use refit_sandbox::{ForeignKind, User, wait_until};
use serde_json::json;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::classes::until_reason;
use crate::scene::{Scene, with_identities};

pub async fn a_dry_run_reads_azure_and_prints_its_requests(scene: &mut Scene<'_>) -> Result<()> {
    let goal = Launch { identities: vec!["logs"], tags: vec![("team", "red")] };
    scene.want(&goal).await?;
    let instance = scene.karpenter.launch("a", &Launch::default()).await?;
    let log = scene.plane.request_log(User::Refit).from_now()?;
    scene.start_with(Leadership::unopposed(), true).await?;
    scene.until_logged(&format!("would annotate NodeClaim a {UPDATE_HASH}={}", goal.hash())).await?;
    scene.until_logged("would patch AKSNodeClass default").await?;
    for resource in [&instance.nic, &instance.disk, &instance.billing_extension] {
        let body = json!({"operation": "Merge", "properties": {"tags": {"team": "red"}}});
        let order = format!("would PATCH {resource}/providers/Microsoft.Resources/tags/default {body}");
        assert!(scene.log().contains(&order));
    }
    assert!(scene.log().contains(&format!("would PATCH {} (If-Match: ", instance.vm)));
    scene.after_audits().await?;
    assert_eq!((scene.writes(), log.writes()?), (vec![], vec![]));
    Ok(())
}

pub async fn nothing_is_sent_without_the_lease(scene: &mut Scene<'_>) -> Result<()> {
    let goal = with_identities(&["logs"]);
    scene.want(&goal).await?;
    scene.karpenter.launch("a", &Launch::default()).await?;
    let election = Election::new(&scene.client().await?, "refit-system", "refit-karpenter", "test");
    scene.start_with(election.leadership(), false).await?;
    wait_until("the standby is warm", async || scene.family().readiness()).await?;
    assert_eq!(
        (scene.hash_of("a").await?, scene.azure().requests().len()),
        (json!(Launch::default().hash()), 0)
    );

    let _bid =
        AbortOnDropHandle::new(tokio::spawn(election.run(Metrics::default(), CancellationToken::new())));
    scene.until_hash("a", &goal.hash()).await
}

pub async fn it_idles_without_its_crds_then_serves_v1alpha2(scene: &mut Scene<'_>) -> Result<()> {
    scene.set("NODE_IDENTITIES", with_identities(&["logs"]).node_identities());
    scene.start().await?;
    wait_until("it misses its kinds", async || matches!(scene.family().readiness(), Err(Unknown::Absent(_))))
        .await?;
    assert!(scene.report().await?.is_none() && scene.azure().requests().is_empty());

    let (client, older) = (scene.plane.client(), ForeignKind { version: "v1alpha2", ..NODE_CLASS });
    ForeignKind::install(&client, &[older, NODE_CLAIM]).await?;
    // The real CRD also serves v1beta1, which Refit would prefer.
    let (definitions, name) =
        (Api::<CustomResourceDefinition>::all(client.clone()), "aksnodeclasses.karpenter.azure.com");
    let mut versions = definitions.get(name).await?.spec.versions;
    for version in &mut versions {
        version.served = version.name == older.version;
    }
    definitions
        .patch(name, &PatchParams::default(), &Patch::Merge(json!({"spec": {"versions": versions}})))
        .await?;

    scene.karpenter.classes = older.api(&client, "");
    let class = json!({"apiVersion": older.api_version(), "kind": older.kind, "metadata": {"name": "default"}, "spec": {}});
    let (class, classes) = (serde_json::from_value(class)?, &scene.karpenter.classes);
    wait_until("the changed CRD is served", async || classes.create(&PostParams::default(), &class).await)
        .await?;
    scene.karpenter.launch("a", &Launch::default()).await?;
    until_reason(scene, "default", "Ready").await?;
    scene.until_hash("a", &with_identities(&["logs"]).hash()).await
}

//! The chart's stand-in for CAPZ's webhooks.

use anyhow::Result;
use refit_sandbox::azure::Azure;
use refit_sandbox::scale_sets::{Fleet, POOL};
use refit_sandbox::{ClusterApi, ControlPlane, Controllers, create_namespace, wait_until};
use serde_json::json;

use crate::assert_has;
use crate::helm::Helm;
use crate::program::kubectl;

#[tokio::test]
async fn it_gives_the_webhooks_verdicts_and_traps_no_pool_from_before() -> Result<()> {
    let Some(helm) = Helm::find_or_skip()? else { return Ok(()) };
    let plane = ControlPlane::start(Controllers::None).await?;
    create_namespace(&plane.client(), "refit-system").await?;
    let fleet = Fleet::new(&plane, ClusterApi::V1_14, Azure::start().await?)?;
    fleet.install().await?;
    fleet.prepare_for_admission().await?;
    let old = fleet.add("old", 1, json!({"identity": "UserAssigned"})).await?;
    helm.run(&plane, "install refit CHART --set crds.install=false,controllers={scale-set-pools}")
        .ends_with(0)
        .await?;
    wait_until("the policies are in force", async || fleet.verify_admission().await).await?;

    old.patch(POOL, old.name, json!({"metadata": {"labels": {"a": "b"}}})).await?;
    let edit = r#"-n old patch azuremachinepool workers --type=merge -p {"spec":{"providerID":"a"}}"#;
    assert_has(&kubectl(&plane, edit).ends_with(1).await?, "needs spec.identity UserAssigned");
    // kubectl gets what it patches, which Refit may not.
    let as_refit = "--as=system:serviceaccount:refit-system:refit --as-group=system:masters";
    kubectl(&plane, &format!("{edit} {as_refit}")).ends_with(0).await?;
    Ok(())
}

#[tokio::test]
async fn a_namespace_is_lent_only_the_identities_that_the_values_name() -> Result<()> {
    let Some(helm) = Helm::find_or_skip()? else { return Ok(()) };
    let id = refit_sandbox::azure::CLIENT_ID;
    let rendered =
        helm.template(&format!("--set controllers={{aso-pools}},azure.asoIdentities.shop={{{id}}}"));
    assert_has(&rendered.ends_with(0).await?, &format!("value: shop={id}"));
    Ok(())
}

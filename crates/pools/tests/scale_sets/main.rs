//! The family against a real API server and the simulated Azure, with a stand-in for Cluster API.
//!
//! Servers are costly, so scenarios share one, each in a namespace and a resource group of its own.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod azure_rules;
mod bed;
mod beside_capz;
mod life;
mod rollout;
mod take_over;
mod templates;
mod trouble;

use anyhow::Result;
use refit_runtime::Unknown;
use refit_sandbox::{ClusterApi, wait_until};

use bed::Bed;

#[tokio::test(flavor = "multi_thread")]
async fn on_cluster_api_v1beta1() -> Result<()> {
    let bed = Bed::start(ClusterApi::V1_8).await?;
    let refit = bed.run_refit().await?;
    wait_until("Refit idles", async || matches!(refit.readiness(), Err(Unknown::Absent(_)))).await?;
    bed.fleet.install().await?;

    templates::capz_templates_become_ready(&bed).await?;
    life::from_creation_to_deletion(&bed).await?;
    life::flexible_under_aks(&bed).await?;
    life::autoscaled(&bed).await?;
    trouble::bad_pools_say_why_and_stall_no_other(&bed).await?;
    trouble::a_new_kubeconfig_is_used_and_a_foreign_link_is_not(&bed).await?;
    drop(refit);
    trouble::a_restart_under_throttled_reads_deletes_nothing(&bed).await?;
    trouble::a_dry_run_reads_and_writes_nothing(&bed).await?;
    take_over::by_watch_filter_with_a_delete_in_flight(&bed).await
}

#[tokio::test(flavor = "multi_thread")]
async fn rollouts_on_cluster_api_v1beta2() -> Result<()> {
    let bed = Bed::start(ClusterApi::V1_14).await?;
    bed.fleet.install().await?;
    rollout::no_old_machine_goes_while_new_ones_fail(&bed).await?;
    rollout::a_hundred_machines_stay_in_bounds_across_kills(&bed).await
}

#[tokio::test(flavor = "multi_thread")]
async fn beside_capz_and_within_azures_rules() -> Result<()> {
    let bed = Bed::start(ClusterApi::V1_14).await?;
    bed.fleet.install().await?;
    beside_capz::nothing_is_written_until_its_last_pod_has_gone(&bed).await?;
    let _refit = bed.run_refit().await?;
    azure_rules::a_new_model_names_the_capacity_and_keeps_what_others_added(&bed).await?;
    azure_rules::a_lost_scale_set_is_made_again_only_once_its_machines_are_gone(&bed).await?;
    azure_rules::the_limit_of_models_is_explained(&bed).await?;
    tokio::try_join!(
        azure_rules::a_pool_grows_past_ten_join_tokens(&bed, "tokens", false),
        azure_rules::a_pool_grows_past_ten_join_tokens(&bed, "autoscaled", true),
    )
    .map(drop)
}

//! The family against a real API server, with stand-ins for Azure Service Operator and Cluster API.
//!
//! Servers are costly, so scenarios share one, each in a namespace of its own.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod bed;
mod entra;
mod life;
mod take_over;
mod templates;
mod trouble;

use anyhow::Result;
use refit_runtime::Unknown;
use refit_sandbox::{ClusterApi, wait_until};

use bed::{Bed, Capz};

#[tokio::test]
async fn v1beta1_on_cluster_api_v1beta1() -> Result<()> {
    let bed = Bed::start(Capz::V1_26, ClusterApi::V1_8).await?;
    let refit = bed.run_refit(None).await?;
    wait_until("Refit idles", async || matches!(refit.readiness(), Err(Unknown::Absent(_)))).await?;
    bed.install().await?;

    templates::capz_templates_become_ready(&bed).await?;
    life::from_creation_to_deletion(&bed, refit).await?;
    take_over::by_watch_filter(&bed).await?;
    take_over::by_selector(&bed).await?;
    take_over::by_namespace_while_capz_runs(&bed).await
}

#[tokio::test]
async fn v1alpha1_on_cluster_api_v1beta2() -> Result<()> {
    let bed = Bed::start(Capz::V1_17, ClusterApi::V1_14).await?;
    bed.install().await?;
    let _refit = bed.run_refit(None).await?;

    trouble::bad_pools_say_why_and_stall_no_other(&bed).await?;
    trouble::an_outage_loses_no_node(&bed).await?;
    life::autoscaling(&bed).await?;
    entra::the_kubeconfig_gets_a_token(&bed).await
}

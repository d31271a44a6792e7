//! The work that no upgrader can spare a control plane: replacing every pod once.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{EvictParams, ListParams};
use kube::{Api, Client, ResourceExt};

use super::witness::Witness;

/// For each budget that allows an eviction, the resource version that says so.
type Open = HashMap<String, Option<String>>;

/// Evicts each pod as soon as its [`Workload`](refit_sandbox::Workload)'s budget allows, and times that.
pub async fn alone(client: &Client, namespace: &str) -> Result<Duration> {
    let pods = Api::<Pod>::namespaced(client.clone(), namespace);
    let mut workloads = HashMap::<_, Vec<_>>::new();
    for pod in pods.list_metadata(&ListParams::default()).await? {
        let workload = pod.labels().get("app").context("a pod belongs to no workload")?;
        workloads.entry(workload.clone()).or_default().push(pod.name_any());
    }
    let note = |open: &mut Open, budget: &PodDisruptionBudget| {
        if budget.status.as_ref().is_some_and(|status| status.disruptions_allowed > 0) {
            open.insert(budget.name_any(), budget.resource_version());
        } else {
            open.remove(&budget.name_any());
        }
    };
    let budgets = Witness::start(Api::namespaced(client.clone(), namespace), note).await;

    let replace = async |(workload, mut left): (String, Vec<String>)| {
        let mut tried = None;
        while let Some(pod) = left.last() {
            let has_room = |open: &Open| open.get(&workload).is_some_and(|version| *version != tried);
            budgets.until("a budget allows an eviction", has_room).await?;
            tried = budgets.read(|open| open.get(&workload).cloned().flatten());
            match pods.evict(pod, &EvictParams::default()).await {
                Ok(_) => _ = left.pop(),
                Err(kube::Error::Api(status)) if status.code == 429 => {}
                Err(error) => return Err(error).with_context(|| format!("cannot evict {pod}")),
            }
        }
        Ok(())
    };
    let started = Instant::now();
    try_join_all(workloads.into_iter().map(replace)).await?;
    Ok(started.elapsed())
}

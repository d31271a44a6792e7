//! What the benchmarks of upgrades share.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use refit_api::{ClusterUpgrade, names};
use refit_sandbox::{ControlPlane, KubeletOptions, Kubelets, wait_until};
use serde_json::{Value, json};

use super::witness::Witness;
use crate::cluster::{AGENT_IMAGE, SOURCE};
use crate::refit::{Refit, Running};

/// How long a node takes to replace its kubelet.
pub const UPDATE_TIME: Duration = Duration::from_secs(5);

/// Plays Refit's agent, and no other pod.
pub fn play_agents(plane: &ControlPlane, update_time: Duration) -> Kubelets {
    Kubelets::start(plane.client(), KubeletOptions { update_time, agents_only: true, ..Default::default() })
}

/// Returns once it holds its Lease.
pub async fn start_operator(refit: &Refit, client: &Client, controllers: &str) -> Result<Running> {
    let mut operator = refit.operator(&format!("--controllers {controllers} --agent-image {AGENT_IMAGE}"))?;
    let leases = Api::<Lease>::namespaced(client.clone(), names::DEFAULT_NAMESPACE);
    operator.during(wait_until("refit leads", async || leases.get(names::LEASE).await)).await?;
    Ok(operator)
}

pub fn upgrades(client: &Client) -> Api<ClusterUpgrade> {
    Api::namespaced(client.clone(), names::DEFAULT_NAMESPACE)
}

/// Creates a ClusterUpgrade to the API server's version, with the other fields of `spec`.
pub async fn request(plane: &ControlPlane, name: &str, mut spec: Value) -> Result<()> {
    json_patch::merge(&mut spec, &json!({"version": plane.new_version(), "source": SOURCE}));
    let upgrade = ClusterUpgrade::new(name, serde_json::from_value(spec)?);
    upgrades(&plane.client()).create(&PostParams::default(), &upgrade).await?;
    Ok(())
}

/// How far an upgrade has come, by the Nodes alone.
#[derive(Default)]
pub struct Progress {
    old: HashSet<String>,
    cordoned: HashSet<String>,
    pub most_cordoned: usize,
}

impl Progress {
    pub async fn watch(client: &Client, plane: &ControlPlane) -> Witness<Self> {
        let target = plane.new_version().to_string();
        let note = move |progress: &mut Self, node: &Node| {
            let info = node.status.as_ref().and_then(|status| status.node_info.as_ref());
            let is_old = info.is_none_or(|info| info.kubelet_version != target);
            let is_cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
            for (set, belongs) in [(&mut progress.old, is_old), (&mut progress.cordoned, is_cordoned)] {
                if belongs {
                    set.insert(node.name_any());
                } else {
                    set.remove(&node.name_any());
                }
            }
            progress.most_cordoned = progress.most_cordoned.max(progress.cordoned.len());
        };
        Witness::start(Api::all(client.clone()), note).await
    }

    pub fn is_done(&self) -> bool {
        self.old.is_empty() && self.cordoned.is_empty()
    }
}

//! What a control plane's upgrade will do to kube-proxy and CoreDNS, for the plan.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use refit_protocol::Addon;
pub use refit_protocol::AddonPlan;
use serde_json::Value;

/// kubeadm's ClusterConfiguration; null if the cluster has no readable one.
pub async fn configuration(client: &Client) -> Result<Value, kube::Error> {
    let stored =
        Api::<ConfigMap>::namespaced(client.clone(), "kube-system").get_opt("kubeadm-config").await?;
    let text = stored.and_then(|map| map.data?.remove("ClusterConfiguration"));
    Ok(text
        .and_then(|text| serde_saphyr::from_str_with_options(&text, refit_cluster_api::yaml_limits()).ok())
        .unwrap_or_default())
}

/// Each host decides again, in the same way, just before its kubeadm runs.
pub async fn read(
    client: &Client,
    configuration: &Value,
    skip_phases: &[String],
) -> Result<Vec<AddonPlan>, kube::Error> {
    let mut plans = Vec::new();
    for addon in Addon::ALL {
        let request =
            http::Request::get(addon.list_path()).body(Vec::new()).map_err(kube::Error::HttpError)?;
        plans.push(addon.plan(&client.request(request).await?, configuration, skip_phases));
    }
    Ok(plans)
}

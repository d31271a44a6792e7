//! What a control plane's upgrade will do to kube-proxy and CoreDNS, for the plan.

use kube::Client;
use refit_protocol::Addon;
pub use refit_protocol::AddonPlan;
use serde_json::Value;

/// Each host decides again, in the same way, just before its kubeadm runs.
pub async fn read(
    client: &Client,
    configuration: &Value,
    skip_phases: &[String],
) -> Result<Vec<AddonPlan>, kube::Error> {
    let mut plans = Vec::new();
    for addon in Addon::ALL {
        let list = async |path: String| {
            client.request(http::Request::get(path).body(Vec::new()).map_err(kube::Error::HttpError)?).await
        };
        let [workloads, config_maps] = addon.list_paths().map(list);
        let (workloads, config_maps): (Value, Value) = tokio::try_join!(workloads, config_maps)?;
        plans.push(addon.plan([&workloads, &config_maps], configuration, skip_phases));
    }
    Ok(plans)
}

//! Pulls a control plane's new images ahead of time, so that no pull prolongs its outage.

use std::time::Duration;

use anyhow::{Context, Result};
use refit_protocol::{Binary, Request};
use serde_json::{Map, Value};

use crate::host::command::Command;
use crate::host::files;
use crate::host::kubectl::{ADMIN_KUBECONFIG, Kubectl};
use crate::state::State;

pub fn pull(state: &State, request: &Request) -> Result<()> {
    let config_map = Kubectl::staged(state, ADMIN_KUBECONFIG)
        .get_patiently("/api/v1/namespaces/kube-system/configmaps/kubeadm-config")
        .context("cannot read the ConfigMap kubeadm-config, which says where images come from")?;
    let config = state.staging().join("cluster-configuration.json");
    files::write(&config, cluster_configuration(&config_map, request)?.to_string().as_bytes(), 0o600)?;
    let kubeadm_images = |verb| {
        Command::new(state.staged(Binary::Kubeadm)).args(["config", "images", verb, "--config"]).arg(&config)
    };

    // kubeadm would pull even what is there, which fails where images are loaded by hand.
    let needed = kubeadm_images("list").stdout()?;
    let present = Command::new("ctr").args(["--namespace=k8s.io", "images", "list", "--quiet"]).stdout();
    let missing = missing(&needed, &present.unwrap_or_default(), request);
    if !missing.is_empty() {
        kubeadm_images("pull")
            .timeout(Duration::from_mins(15))
            .stdout()
            .with_context(|| format!("cannot pull {}", missing.join(", ")))?;
    }
    Ok(())
}

/// The cluster's own settings, at the target version.
fn cluster_configuration(config_map: &Value, request: &Request) -> Result<Value> {
    let mut config: Map<String, Value> = config_map["data"]["ClusterConfiguration"]
        .as_str()
        .and_then(|text| serde_saphyr::from_str(text).ok())
        .context("the ConfigMap kubeadm-config holds no valid ClusterConfiguration")?;
    config.insert("kubernetesVersion".into(), request.target.to_string().into());
    Ok(config.into())
}

fn missing<'a>(needed: &'a str, present: &str, request: &Request) -> Vec<&'a str> {
    let skips = |phase: &str| {
        request.kubeadm.skip_phases.iter().any(|skipped| skipped == phase || skipped == "addon")
    };
    let is_skipped = |image: &str| match image.rsplit('/').next().and_then(|name| name.split(':').next()) {
        Some("etcd") => request.kubeadm.skip_etcd,
        Some("coredns") => skips("addon/coredns"),
        Some("kube-proxy") => skips("addon/kube-proxy"),
        _ => false,
    };
    needed
        .lines()
        .filter(|image| !is_skipped(image) && !present.lines().any(|found| found == *image))
        .collect()
}

#[cfg(test)]
mod tests {
    use refit_protocol::Step;
    use serde_json::json;

    use super::*;
    use crate::journal::tests::request;

    #[test]
    fn only_the_version_changes() {
        let stored = json!({"data": {"ClusterConfiguration": "imageRepository: r.test\nkubernetesVersion: v1.33.4\n"}});
        let config = cluster_configuration(&stored, &request("a", Step::Stage)).unwrap();
        assert_eq!(config, json!({"imageRepository": "r.test", "kubernetesVersion": "v1.34.3"}));
        assert!(cluster_configuration(&json!({}), &request("a", Step::Stage)).is_err());
    }

    #[test]
    fn images_that_are_present_or_skipped_are_not_missing() {
        let needed = "r.test/pause:3.10\nr.test/etcd:3.6\nr.test/coredns/coredns:v1\nr.test/kube-proxy:v1";
        let mut request = request("a", Step::Stage);
        request.kubeadm.skip_etcd = true;
        request.kubeadm.skip_phases = vec!["addon/coredns".into()];
        assert_eq!(
            missing(needed, "r.test/pause:3.10.1\nr.test/kube-proxy:v1", &request),
            ["r.test/pause:3.10"]
        );
    }
}

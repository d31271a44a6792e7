//! Pulls new images ahead of time, so that no pull fails or prolongs an outage halfway through.

use anyhow::{Context, Result};
use refit_protocol::{Addon, Request, Role, Version};
use serde_json::Value;

use super::check::Check;
use super::forecast::Forecast;
use crate::host::image_store::ImageStore;
use crate::host::manifests;

/// `request` skips the add-ons that are to be left alone.
pub fn pull(forecast: &Forecast<'_>, store: &ImageStore<'_>, request: &Request) -> Result<()> {
    let mut listed = forecast.images()?;
    // kube-proxy goes through every release of the control plane, also those that this kubelet skips.
    if let Some(proxy) = listed.iter().find(|image| name_of(image) == "kube-proxy") {
        let repository = manifests::repository_and_tag(proxy).0.to_owned();
        let stored = crate::kubeadm::stored_release(&forecast.cluster);
        let coming = request.via.iter().filter(|via| stored.as_ref().is_some_and(|it| it.is_older_than(via)));
        listed.extend(coming.map(|via| format!("{repository}:{}", via.to_string().replace('+', "_"))));
    }
    let needed = if request.role == Role::Worker {
        let server = forecast.kubectl.get_patiently("/version")?["gitVersion"].as_str().map(str::parse);
        let pods = forecast.kubectl.get_patiently(&format!(
            "/api/v1/namespaces/kube-system/pods?labelSelector=k8s-app%3Dkube-proxy&fieldSelector=spec.nodeName%3D{}",
            request.node
        ))?;
        for_worker(&listed, server.and_then(Result::ok).as_ref(), &pods, &forecast.cluster, request)
    } else {
        for_control_plane(&listed, request)
    };

    let missing = || needed.iter().copied().filter(|image| !store.has(image)).collect::<Vec<_>>();
    for image in missing() {
        match store.pull(image) {
            Some(pulled) => pulled.with_context(|| cannot_pull(&[image]))?,
            // kubeadm may fail on an image that is not needed, after it has pulled those that are.
            None => {
                return forecast.pull_images().or_else(|error| match &*missing() {
                    [] => Ok(()),
                    images => Err(error.context(cannot_pull(images))),
                });
            }
        }
    }
    Ok(())
}

/// For a site to mirror. If kubeadm cannot name them, [`pull`] says why.
pub fn of_control_plane(forecast: &Forecast<'_>, request: &Request) -> Vec<String> {
    for_control_plane(&forecast.images().unwrap_or_default(), request)
        .into_iter()
        .map(str::to_owned)
        .collect()
}

fn cannot_pull(images: &[&str]) -> String {
    format!("the node lacks {} and cannot pull; load the image there, or mirror it", images.join(" and "))
}

fn for_control_plane<'a>(listed: &'a [String], request: &Request) -> Vec<&'a str> {
    let is_skipped = |image: &str| match name_of(image) {
        "etcd" => request.kubeadm.skip_etcd,
        "coredns" => Addon::CoreDns.is_skipped(&request.kubeadm.skip_phases),
        "kube-proxy" => Addon::KubeProxy.is_skipped(&request.kubeadm.skip_phases),
        _ => false,
    };
    listed.iter().map(String::as_str).filter(|image| !is_skipped(image)).collect()
}

/// What the control plane's upgrade will start on a worker: kubeadm's test Job, and kube-proxy.
/// A worker may not read the DaemonSet, so its own `proxy_pods` stand in for it.
fn for_worker<'a>(
    listed: &'a [String],
    server: Option<&Version>,
    proxy_pods: &Value,
    cluster: &Value,
    request: &Request,
) -> Vec<&'a str> {
    if !server.is_some_and(|server| server.is_older_than(&request.target)) {
        return Vec::new();
    }
    let proxy = Addon::KubeProxy.plan([proxy_pods, &Value::Null], cluster, &request.kubeadm.skip_phases);
    let is_needed = |image: &&str| match name_of(image) {
        "pause" => !Check::CreateJob.is_ignored(&request.ignore_preflight_errors),
        "kube-proxy" => proxy.fate.gets_new_image(),
        _ => false,
    };
    listed.iter().map(String::as_str).filter(is_needed).collect()
}

fn name_of(image: &str) -> &str {
    image.rsplit('/').next().and_then(|name| name.split(':').next()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use refit_protocol::Step;
    use serde_json::json;

    use super::*;
    use crate::journal::tests::request;

    fn listed() -> Vec<String> {
        ["kube-apiserver:v1", "kube-proxy:v1", "coredns/coredns:v1", "pause:3.10", "etcd:3.6"]
            .map(|name| format!("r.test:5000/{name}"))
            .into()
    }

    fn names(images: Vec<&str>) -> Vec<&str> {
        images.into_iter().map(name_of).collect()
    }

    #[test]
    fn a_control_plane_needs_all_that_is_not_skipped() {
        let mut request = request("a", Step::Stage);
        request.kubeadm.skip_etcd = true;
        request.kubeadm.skip_phases = vec!["addon/coredns".into()];
        assert_eq!(names(for_control_plane(&listed(), &request)), ["kube-apiserver", "kube-proxy", "pause"]);
    }

    #[test]
    fn a_worker_needs_what_the_control_planes_upgrade_starts_on_it() {
        let (listed, mut request) = (listed(), request("a", Step::Stage));
        let (proxy, no_proxy) = (json!({"items": [{"metadata": {}}]}), json!({"items": []}));
        let needed = |server, pods, request: &Request| {
            names(for_worker(&listed, Some(&Version::new(1, server, 3)), pods, &Value::Null, request))
        };
        assert_eq!(needed(33, &proxy, &request), ["kube-proxy", "pause"]);
        assert_eq!(needed(33, &no_proxy, &request), ["pause"]);
        assert_eq!(needed(34, &proxy, &request), [""; 0]);
        request.ignore_preflight_errors = vec!["createjob".into()];
        assert_eq!(needed(33, &proxy, &request), ["kube-proxy"]);
    }
}

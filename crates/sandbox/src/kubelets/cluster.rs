//! The simulator's calls to the API server. Each waits out an outage.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{DeleteParams, PartialObjectMeta, Patch, PatchParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use refit_protocol::Version;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::Fault;
use crate::watch::RETRY_INTERVAL;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Cluster(pub Client);

impl Cluster {
    pub async fn node_metadata(&self, name: &str) -> Option<PartialObjectMeta<Node>> {
        let nodes = Api::<Node>::all(self.0.clone());
        persist(|| nodes.get_metadata(name)).await
    }

    pub async fn set_faults(&self, node: &str, faults: &[Fault]) {
        let (nodes, params) = (Api::<Node>::all(self.0.clone()), PatchParams::default());
        let patch = Fault::patch(faults);
        persist(|| nodes.patch_metadata(node, &params, &patch)).await;
    }

    pub async fn version(&self) -> Option<Version> {
        persist(|| self.0.apiserver_version()).await?.git_version.parse().ok()
    }

    /// Conditions merge by type.
    pub async fn set_node_status(&self, name: &str, uid: &str, status: Value) {
        let (nodes, params) = (Api::<Node>::all(self.0.clone()), PatchParams::default());
        let patch = Patch::Strategic(json!({"metadata": {"uid": uid}, "status": status}));
        persist(|| nodes.patch_status(name, &params, &patch)).await;
    }

    pub async fn renew_lease(&self, node: &str, uid: &str) {
        let leases = Api::<Lease>::namespaced(self.0.clone(), "kube-node-lease");
        let params = PatchParams::apply("refit-sandbox").force();
        let patch = Patch::Apply(json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": node,
                         "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid}]},
            "spec": {"holderIdentity": node, "leaseDurationSeconds": 40, "renewTime": MicroTime(Timestamp::now())},
        }));
        persist(|| leases.patch(node, &params, &patch)).await;
    }

    pub async fn set_pod_status(&self, pod: &Pod, status: Value) {
        let (pods, name, params) = (self.pods_beside(pod), pod.name_any(), PatchParams::default());
        let patch = Patch::Merge(json!({"metadata": {"uid": pod.uid()}, "status": status}));
        persist(|| pods.patch_status(&name, &params, &patch)).await;
    }

    pub async fn remove_pod(&self, pod: &Pod) {
        let (pods, name) = (self.pods_beside(pod), pod.name_any());
        let this_one = Preconditions { uid: pod.uid(), resource_version: None };
        let params = DeleteParams::default().grace_period(0).preconditions(this_one);
        persist(|| pods.delete(&name, &params)).await;
    }

    fn pods_beside(&self, pod: &Pod) -> Api<Pod> {
        Api::namespaced(self.0.clone(), &pod.namespace().unwrap_or_default())
    }
}

/// `None` if the object is gone or replaced, or if the request can never succeed.
async fn persist<T, F: Future<Output = kube::Result<T>>>(call: impl Fn() -> F) -> Option<T> {
    let mut attempts = 0_u32;
    loop {
        attempts += 1;
        match timeout(REQUEST_TIMEOUT, call()).await {
            Ok(Ok(value)) => return Some(value),
            Ok(Err(kube::Error::Api(status))) => match status.code {
                404 | 409 => return None,
                400 | 422 => {
                    eprintln!("A simulated kubelet was refused: {}", status.message);
                    return None;
                }
                // A server that is starting may refuse anything for a moment.
                _ if attempts == 50 => eprintln!("A simulated kubelet keeps trying: {}", status.message),
                _ => {}
            },
            _ => {}
        }
        sleep(RETRY_INTERVAL).await;
    }
}

//! Does by hand what Refit's controllers do.

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client};
use refit_api::names;
use refit_protocol::{REQUEST_VARIABLE, Report, Request};
use refit_sandbox::{ControlPlane, wait_until};
use serde_json::{Value, json};

pub fn pods(client: &Client) -> Api<Pod> {
    Api::namespaced(client.clone(), "default")
}

/// Starts the pod `name`, which asks for one step of the update `id`.
pub async fn ask(plane: &ControlPlane, name: &str, node: &str, id: &str, step: &str) {
    let request: Request = serde_json::from_value(json!({
        "id": id, "step": step, "node": node, "role": "worker", "source": "file:///opt",
        "from": plane.old_version(), "target": plane.new_version(), "kubeletTimeoutSeconds": 1,
    }))
    .unwrap();
    let env = json!([{"name": REQUEST_VARIABLE, "value": request.encode()}]);
    let pod = json!({
        "metadata": {"name": name, "labels": {names::AGENT_FOR: id}},
        "spec": {"nodeName": node, "restartPolicy": "Never",
                 "containers": [{"name": "agent", "image": "refit.test/refit", "env": env}]},
    });
    let pod = serde_json::from_value(pod).unwrap();
    pods(&plane.client()).create(&PostParams::default(), &pod).await.unwrap();
}

pub async fn status(client: &Client, pod: &str) -> Value {
    json!(pods(client).get(pod).await.unwrap().status)
}

/// The pod's last phase, and its report if it left one.
pub async fn answer(client: &Client, pod: &str) -> (String, Option<Report>) {
    let what = format!("{pod} ends");
    let ended = wait_until(&what, async || {
        let status = status(client, pod).await;
        let end = status["containerStatuses"][0]["state"].get("terminated")?;
        let report = end["message"].as_str().map(|text| Report::decode(text).unwrap());
        Some((status["phase"].as_str()?.to_owned(), report))
    });
    ended.await.unwrap()
}

pub async fn node_status(client: &Client, node: &str) -> Value {
    json!(Api::<Node>::all(client.clone()).get(node).await.unwrap().status)
}

pub async fn cordon(client: &Client, node: &str, cordoned: bool, by: Option<&str>) {
    let patch =
        json!({"metadata": {"annotations": {names::CORDONED_BY: by}}, "spec": {"unschedulable": cordoned}});
    Api::<Node>::all(client.clone())
        .patch(node, &PatchParams::default(), &Patch::Merge(patch))
        .await
        .unwrap();
}

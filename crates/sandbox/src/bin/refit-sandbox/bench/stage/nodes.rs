//! Nodes of the size that real ones have, since Refit has to read past all of it.

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use kube::api::DeleteParams;
use kube::{Api, Client};
use refit_sandbox::{ControlPlane, SimulatedNode};
use serde_json::{Value, json};

const LABELS: usize = 15;
const IMAGES: usize = 25;

pub async fn add(client: &Client, node: &SimulatedNode) -> Result<()> {
    super::post(client, "/api/v1/nodes", &filled_out(node)).await.map(drop)
}

pub async fn add_with_id(client: &Client, node: &SimulatedNode, provider_id: &str) -> Result<()> {
    let mut node = filled_out(node);
    node["spec"]["providerID"] = json!(provider_id);
    super::post(client, "/api/v1/nodes", &node).await.map(drop)
}

/// One that needs no upgrade.
pub async fn add_control_plane(client: &Client, plane: &ControlPlane) -> Result<()> {
    add(client, &SimulatedNode::control_plane("control", plane.new_version())).await
}

pub async fn remove(client: &Client, name: &str) -> Result<()> {
    Api::<Node>::all(client.clone()).delete(name, &DeleteParams::default()).await?;
    Ok(())
}

fn filled_out(node: &SimulatedNode) -> Value {
    let mut node = node.manifest();
    for number in 0..LABELS {
        node["metadata"]["labels"][format!("example.test/label-{number}")] = json!("value");
    }
    let ready = node["status"]["conditions"][0].take();
    let calm = ["MemoryPressure", "DiskPressure", "PIDPressure"].map(|kind| {
        let mut condition = ready.clone();
        let reason = format!("KubeletHasNo{kind}");
        json_patch::merge(&mut condition, &json!({"type": kind, "status": "False", "reason": reason}));
        condition
    });
    let image = |number: usize| {
        let name = format!("registry.test/team/image-{number}");
        json!({"names": [format!("{name}@sha256:{number:064x}"), format!("{name}:1.0.0")], "sizeBytes": 100_000_000})
    };
    node["status"]["conditions"] = calm.into_iter().chain([ready]).collect();
    node["status"]["images"] = (0..IMAGES).map(image).collect();
    node["status"]["nodeInfo"]["containerRuntimeVersion"] = json!("containerd://1.7.27");
    node
}

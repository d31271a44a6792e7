//! Running pods with their owners and budgets, written directly, since real controllers would take an hour.

use anyhow::{Result, ensure};
use http::header::CONTENT_TYPE;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client};
use refit_sandbox::{ControlPlane, Storage, create_namespace, owned_by};
use serde_json::{Value, json};

use super::{each, post, stagehand};

const REPLICAS: usize = 50;
const APPLICATIONS_PER_NAMESPACE: usize = 20;
const LONG_AGO: &str = "2026-01-01T00:00:00Z";

/// Spreads `pods` evenly over the nodes, whose names must all be of one length.
pub async fn add(plane: &ControlPlane, pods: usize, nodes: &[String]) -> Result<()> {
    let (client, storage) = (&stagehand(plane).await?, &Storage::of(plane)?);
    let applications = pods / REPLICAS;
    let namespaces = applications.div_ceil(APPLICATIONS_PER_NAMESPACE);
    each(namespaces, async |number| create_namespace(client, &format!("team-{number}")).await).await?;
    each(applications, async |number| add_application(client, storage, number, nodes).await).await?;

    let page = Api::<Pod>::all(client.clone()).list(&ListParams::default().limit(1)).await?;
    let served = 1 + usize::try_from(page.metadata.remaining_item_count.unwrap_or_default())?;
    ensure!(served == pods, "the API server has {served} of {pods} pods");
    Ok(())
}

async fn add_application(client: &Client, storage: &Storage, number: usize, nodes: &[String]) -> Result<()> {
    let (name, namespace) =
        (format!("service-{number}"), format!("team-{}", number / APPLICATIONS_PER_NAMESPACE));
    let (set_name, selector) = (format!("{name}-7c9d5f6b84"), json!({"matchLabels": {"app": name}}));
    let template = template(&name);
    let set = json!({"metadata": {"name": set_name}, "spec": {"replicas": REPLICAS, "selector": selector, "template": template}});
    let status = json!({"observedGeneration": 1, "replicas": REPLICAS, "readyReplicas": REPLICAS, "availableReplicas": REPLICAS});
    let set =
        create(client, &format!("/apis/apps/v1/namespaces/{namespace}/replicasets"), &set, &status).await?;
    let owners = owned_by(&set);

    let budget = json!({"metadata": {"name": name}, "spec": {"maxUnavailable": "10%", "selector": selector}});
    let status = json!({"observedGeneration": 1, "expectedPods": REPLICAS, "currentHealthy": REPLICAS,
                        "desiredHealthy": REPLICAS - REPLICAS / 10, "disruptionsAllowed": REPLICAS / 10});
    create(client, &format!("/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets"), &budget, &status)
        .await?;

    let (pods, mut pod) = (format!("/api/v1/namespaces/{namespace}/pods"), template);
    pod["metadata"]["ownerReferences"] = owners;
    let marks = |serial: usize| {
        // A prime stride mixes the applications on each node.
        let node = nodes[serial * 7919 % nodes.len()].clone();
        [format!("{set_name}-{serial:05}"), node, format!("00000000-0000-4000-8000-{serial:012}")]
    };
    let first = number * REPLICAS;
    let [name, node, _] = marks(first);
    (pod["metadata"]["name"], pod["spec"]["nodeName"]) = (json!(name), json!(node));
    let stored = create(client, &pods, &pod, &running(first)).await?;
    let uid = stored["metadata"]["uid"].as_str().unwrap_or_default().to_owned();
    let copies: Vec<_> = (first + 1..first + REPLICAS).map(marks).collect();
    storage.copy(&format!("pods/{namespace}"), &[name, node, uid], &copies).await
}

async fn create(client: &Client, collection: &str, object: &Value, status: &Value) -> Result<Value> {
    let stored = post(client, collection, object).await?;
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    let request = http::Request::patch(format!("{collection}/{name}/status"))
        .header(CONTENT_TYPE, "application/merge-patch+json");
    client.request_text(request.body(format!(r#"{{"status":{status}}}"#).into_bytes())?).await?;
    Ok(serde_json::from_str(&stored)?)
}

fn template(name: &str) -> Value {
    let variable = |number: usize| json!({"name": format!("SETTING_{number}"), "value": "https://service.example.test/path"});
    let probe = json!({"httpGet": {"path": "/healthz", "port": 8080}});
    json!({
        "metadata": {
            "labels": {"app": name, "pod-template-hash": "7c9d5f6b84", "app.kubernetes.io/name": name,
                       "app.kubernetes.io/version": "1.24.0", "app.kubernetes.io/part-of": "shop"},
            "annotations": {"prometheus.io/scrape": "true", "checksum/config": format!("{:064x}", 0)},
        },
        "spec": {"containers": [{
            "name": "app",
            "image": "registry.test/team/app:1.24.0",
            "env": (0..8).map(variable).collect::<Value>(),
            "ports": [{"name": "http", "containerPort": 8080}],
            "resources": {"requests": {"cpu": "500m", "memory": "1Gi"}, "limits": {"memory": "1Gi"}},
            "livenessProbe": probe,
            "readinessProbe": probe,
        }]},
    })
}

fn running(serial: usize) -> Value {
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": LONG_AGO}));
    json!({
        "phase": "Running",
        "conditions": conditions,
        "podIP": format!("10.244.{}.{}", serial / 250 % 250, serial % 250 + 1),
        "startTime": LONG_AGO,
        "containerStatuses": [{
            "name": "app", "ready": true, "started": true, "restartCount": 0,
            "image": "registry.test/team/app:1.24.0",
            "imageID": format!("registry.test/team/app@sha256:{:064x}", 1),
            "containerID": format!("containerd://{serial:064x}"),
            "state": {"running": {"startedAt": LONG_AGO}},
        }],
    })
}

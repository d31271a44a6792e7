//! Bad objects and lost connections.

use anyhow::Result;
use k8s_openapi::api::events::v1::Event;
use kube::Api;
use kube::api::ListParams;
use refit_pools::aso::Summary;
use refit_sandbox::{User, store_kubeconfig, wait_until};
use serde_json::{Value, json};

use crate::bed::{AGENT_POOL, Bed, CONTROL_PLANE, MACHINE_POOL, POOL};

const PROBLEM: &str = "/metadata/annotations/refit.dev~1problem";

pub async fn bad_pools_say_why_and_stall_no_other(bed: &Bed) -> Result<()> {
    let space = bed.namespace("trouble").await?;
    space.add_aks(json!({})).await?;
    space.bring_up().await?;

    let agent_pool_with = |name, patch: Value| {
        let mut manifest = space.agent_pool(name);
        json_patch::merge(&mut manifest, &patch);
        manifest
    };
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "planted"}});
    let cases = [
        ("count", vec![agent_pool_with("count", json!({"spec": {"count": 9}}))], "is 9 but must be 2"),
        ("foreign", vec![space.agent_pool("foreign"), secret], "only Azure Service Operator's kinds"),
        ("twin", vec![space.agent_pool("p")], "belongs to the AzureASOManagedMachinePool p"),
        (
            "refused",
            vec![agent_pool_with("Not_A_Name", json!({}))],
            "cannot create ManagedClustersAgentPool Not_A_Name",
        ),
        (
            "unserved",
            vec![agent_pool_with(
                "unserved",
                json!({"apiVersion": "containerservice.azure.com/v1api19990101"}),
            )],
            "which this cluster does not serve",
        ),
    ];
    for (name, resources, _) in &cases {
        space.add_pool(name, resources).await?;
    }
    space.add_pool("good", &[agent_pool_with("good", json!({"metadata": {"namespace": "default"}}))]).await?;
    space.play_until(POOL, "good", "/status/ready", json!(true)).await?;
    assert!(!space.get(AGENT_POOL, "good").await?.is_null(), "it is in its owner's namespace");

    let events = Api::<Event>::namespaced(space.client.clone(), space.name);
    for (name, _, words) in cases {
        let problem = space.problem(POOL, name).await?;
        assert!(problem.contains(words), "{problem}");
        wait_until(&format!("{name} has an event"), async || {
            let all = events.list(&ListParams::default()).await;
            all.is_ok_and(|all| all.iter().any(|event| event.note.as_ref() == Some(&problem)))
        })
        .await?;
    }
    assert!(space.secrets().get_opt("planted").await?.is_none());
    assert_eq!(Summary::fetch(&space.client).await?.problems.len(), 5);

    space.patch(MACHINE_POOL, "count", json!({"spec": {"replicas": 9}})).await?;
    space.play_until(POOL, "count", "/status/ready", json!(true)).await?;
    space.expect(POOL, "count", PROBLEM, Value::Null).await?;
    for name in ["foreign", "twin", "refused", "unserved"] {
        space.delete(POOL, name).await?;
        space.expect(POOL, name, "", Value::Null).await?;
    }
    assert!(space.get(AGENT_POOL, "p").await?["metadata"]["deletionTimestamp"].is_null());
    Ok(())
}

pub async fn an_outage_loses_no_node(bed: &Bed) -> Result<()> {
    let space = bed.namespace("outage").await?;
    let proxy = bed.plane.proxy(User::Refit).await?;
    store_kubeconfig(&space.client, space.name, "aks", proxy.kubeconfig()).await?;
    space.add_aks(json!({})).await?;
    space.bring_up().await?;

    proxy.cut();
    space.patch(MACHINE_POOL, "p", json!({"spec": {"replicas": 3}})).await?;
    space.expect(AGENT_POOL, "p", "/spec/count", json!(3)).await?;
    space.leave("p", 0).await?;
    space.join("p", 2).await?;
    let pool = space.play_until(POOL, "p", "/status/resources/0/ready", json!(true)).await?;
    assert_eq!(pool["status"]["ready"], true);
    space.expect_nodes("p", &[0, 1]).await?;
    space.expect(CONTROL_PLANE, "aks", "/status/ready", json!(true)).await?;

    proxy.heal();
    space.expect_nodes("p", &[1, 2]).await
}

use anyhow::Result;
use refit_pools::PoolState;
use refit_pools::scale_sets::summarize;
use refit_sandbox::azure::{CLIENT_SECRET, Effect, Fault, LOCATION, SUBSCRIPTION, group_id};
use refit_sandbox::scale_sets::{
    BOOTSTRAP_SECRET, CHILD, CLUSTER, FIRST_VERSION, MACHINE, MACHINE_POOL, MANAGED_CLUSTER,
    MANAGED_CONTROL_PLANE, POOL, Pool, SIZES,
};
use refit_sandbox::{User, upstream, wait_until};
use serde_json::{Value, json};

use crate::bed::{Bed, azure_requests, azure_writes, condition};

async fn cloud_config(pool: &Pool<'_>) -> Result<Value> {
    let secret =
        wait_until("the Secret exists", async || pool.secrets().get("workers-azure-json").await).await?;
    Ok(serde_json::from_slice(&secret.data.unwrap()["worker-node-azure.json"].0)?)
}

pub async fn from_creation_to_deletion(bed: &Bed) -> Result<()> {
    let (azure, log) = (&bed.fleet.azure, bed.plane.request_log(User::Refit).from_now()?);
    let spec = json!({"future": 1, "template": {"disableVMBootstrapExtension": false, "networkInterfaces": [{"future": 2}]}});
    let mut pool = bed.fleet.add("life", 2, spec).await?;
    pool.nodes_shout = true;
    let ready = pool.play_until_settled(2).await?;
    if upstream().is_none() {
        assert_eq!(
            [&ready["spec"]["future"], &ready["spec"]["template"]["networkInterfaces"][0]["future"]],
            [1, 2]
        );
    }
    let id = |n| {
        format!(
            "azure://{}/virtualMachines/{n}",
            pool.scale_set().replace("resourceGroups/life", "RESOURCEGROUPS/LIFE")
        )
    };
    let ids = [id(0), id(1)];
    assert_eq!(ready["spec"]["providerIDList"], json!(ids));
    let child = pool.play_until(CHILD, "workers-1", "/status/ready", json!(true)).await?;
    assert_eq!(child["spec"], json!({"providerID": ids[1], "instanceID": "1"}));
    assert_eq!(
        [&child["status"]["nodeRef"]["name"], &child["status"]["version"]],
        ["life-workers-1", FIRST_VERSION]
    );
    assert_eq!(condition(&child, "BootstrapSucceeded")["status"], "True");
    assert_eq!(cloud_config(&pool).await?["aadClientSecret"], CLIENT_SECRET);
    pool.play_until(CHILD, "workers-0", "/status/ready", json!(true)).await?;
    bed.expect_silence(&pool).await?;

    let summaries = summarize(&bed.fleet.client).await?;
    let summary = summaries.iter().find(|it| it.namespace == "life").unwrap();
    assert_eq!((summary.state, summary.ready, summary.up_to_date), (PoolState::Ready, 2, 2));
    let asked = log.requests()?;
    assert_eq!(asked.iter().filter(|it| it.resource == "nodes" && it.verb != "watch").count(), 1, "one list");
    assert!(asked.iter().all(|it| it.resource != "secrets" || it.verb == "create" || !it.name.is_empty()));
    assert!(
        azure_requests(&pool).iter().all(|it| !it.path.contains("/virtualMachines/")),
        "no GET of one VM"
    );

    pool.patch(POOL, pool.name, json!({"spec": {"template": {"vmSize": SIZES[1]}}})).await?;
    pool.play_until_settled(2).await?;
    azure.remove(&format!("{}/virtualMachines/2", pool.scale_set()));
    pool.play_until(MACHINE, "workers-2", "", Value::Null).await?;
    pool.play_until_settled(2).await?;

    let held = azure.inject(Fault::new("DELETE", &format!("{}?", pool.scale_set()), Effect::HoldOperation));
    pool.delete(POOL, pool.name).await?;
    pool.play_until(POOL, pool.name, "/status/longRunningOperationStates/0/type", json!("DELETE")).await?;
    held.lift();
    pool.play_until(POOL, pool.name, "", Value::Null).await?;
    assert_eq!((azure.get(&pool.scale_set()), pool.list(CHILD).await?.len()), (None, 0));
    Ok(())
}

pub async fn flexible_under_aks(bed: &Bed) -> Result<()> {
    let azure = &bed.fleet.azure;
    let mut pool = bed.fleet.add("aks", 0, json!({"location": "", "orchestrationMode": "Flexible"})).await?;
    let control = json!({
        "subscriptionID": SUBSCRIPTION,
        "location": LOCATION,
        "version": FIRST_VERSION,
        "resourceGroupName": "control",
        "nodeResourceGroupName": "aks",
        "identityRef": {"name": "azure"},
    });
    pool.create(MANAGED_CONTROL_PLANE, json!({"metadata": {"name": "aks"}, "spec": control})).await?;
    let references = json!({
        "infrastructureRef": bed.fleet.reference(MANAGED_CLUSTER, "aks")?,
        "controlPlaneRef": bed.fleet.reference(MANAGED_CONTROL_PLANE, "aks")?,
    });
    pool.patch(CLUSTER, "aks", json!({"spec": references})).await?;
    wait_until("Refit has seen AKS", async || {
        cloud_config(&pool).await.unwrap()["resourceGroup"] == "control"
    })
    .await?;
    pool.patch(MACHINE_POOL, pool.name, json!({"spec": {"replicas": 2}})).await?;
    pool.patch(POOL, pool.name, json!({"spec": {"location": LOCATION, "identity": "SystemAssigned"}}))
        .await?;
    let ready = pool.play_until_settled(2).await?;

    let vm = format!("{}/providers/Microsoft.Compute/virtualMachines/workers_00000000", group_id("aks"));
    assert_eq!(ready["spec"]["providerIDList"][0], format!("azure://{vm}"));
    let set = azure.get(&pool.scale_set()).unwrap();
    assert!(set.to_string().contains("/loadBalancers/kubernetes/backendAddressPools/aksOutboundBackendPool"));
    let name = ready["spec"]["systemAssignedIdentityRole"]["name"].as_str().unwrap();
    let role =
        format!("/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Authorization/roleAssignments/{name}");
    let role = wait_until("the role is assigned", async || azure.get(&role)).await?;
    assert_eq!(role["properties"]["principalId"], set["identity"]["principalId"]);

    let mark = json!({"metadata": {"annotations": {"cluster.x-k8s.io/delete-machine": "yes"}}});
    pool.patch(MACHINE, "workers-workers-00000000", mark).await?;
    pool.play_until(MACHINE, "workers-workers-00000000", "", Value::Null).await?;
    let deletion = azure_writes(&pool).into_iter().find(|write| write.method == "DELETE").unwrap();
    assert!(
        deletion.path.eq_ignore_ascii_case(&vm) && format!("{:?}", deletion.query).contains("forceDeletion")
    );
    pool.play_until_settled(2).await.map(drop)
}

pub async fn autoscaled(bed: &Bed) -> Result<()> {
    let azure = &bed.fleet.azure;
    let mut pool = bed.fleet.add("auto", 1, json!({})).await?;
    pool.play_until_settled(1).await?;
    let manager =
        json!({"metadata": {"annotations": {"cluster.x-k8s.io/replicas-managed-by": "autoscaler"}}});
    pool.patch(MACHINE_POOL, pool.name, manager).await?;

    let identity =
        format!("{}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/nodes", group_id("auto"));
    azure.put(&identity, json!({"properties": {"clientId": "nodes-client"}}))?;
    let spec = json!({"identity": "UserAssigned", "userAssignedIdentities": [{"providerID": format!("azure://{identity}")}]});
    pool.patch(POOL, pool.name, json!({"spec": spec})).await?;
    pool.store_secret(BOOTSTRAP_SECRET, "value", "new").await?;
    let set = || azure.get(&pool.scale_set()).unwrap();
    wait_until("the scale set has the new token and identity", async || {
        set()["properties"]["virtualMachineProfile"]["osProfile"]["customData"] == "bmV3"
            && set()["identity"]["type"] == "UserAssigned"
            && cloud_config(&pool).await.unwrap()["userAssignedIdentityID"] == "nodes-client"
    })
    .await?;

    azure.edit(&pool.scale_set(), |set| set["sku"]["capacity"] = json!(3))?;
    pool.play_until(MACHINE_POOL, pool.name, "/spec/replicas", json!(3)).await?;
    pool.play_until_settled(3).await?;
    assert!(azure_writes(&pool)[1..].iter().all(|write| write.body["sku"]["capacity"].is_null()));
    Ok(())
}

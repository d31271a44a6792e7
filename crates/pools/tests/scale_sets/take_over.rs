use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;
use kube::ResourceExt;
use refit_azure::{Connector, Polling, Progress, Variables, Write};
use refit_pools::filter::WATCH_FILTER;
use refit_runtime::Shard;
use refit_sandbox::azure::{Effect, Fault, LOCATION};
use refit_sandbox::owned_by;
use refit_sandbox::scale_sets::{CHILD, CLUSTER, MACHINE, MACHINE_POOL, POOL, Pool, SIZES};
use serde_json::{Value, json};

use crate::bed::{Bed, azure_requests, azure_writes, condition};

/// A scale set of three and its objects, as CAPZ makes them. The join token has rotated since.
async fn left_by_capz(pool: &mut Pool<'_>) -> Result<()> {
    let image = "/CommunityGalleries/ClusterAPI-f72ceb4f-5159-4c26-a0fe-2ea738f0d019/Images/capi-ubun2-2404/Versions/1.33.4";
    let set = json!({
        "location": LOCATION,
        "sku": {"name": SIZES[0], "capacity": 3},
        "tags": {
            "Name": "workers",
            "capz-custom-data-hash": "of an older token",
            "kubernetes.io_cluster_moved": "owned",
            "sigs.k8s.io_cluster-api-provider-azure_cluster_moved": "owned",
            "sigs.k8s.io_cluster-api-provider-azure_role": "node",
            "added-by-policy": "kept",
        },
        "properties": {"virtualMachineProfile": {"storageProfile": {"imageReference": {"communityGalleryImageId": image}}}},
    });
    pool.fleet.azure.put(&pool.scale_set(), set)?;
    let id = |number| format!("azure://{}/virtualMachines/{number}", pool.scale_set());
    let applied = r#"{"kubernetes.io_cluster_moved":"owned"}"#;
    let patch = json!({
        "metadata": {
            "finalizers": ["machinepool.cluster.x-k8s.io"],
            "annotations": {"sigs.k8s.io/cluster-api-provider-azure-last-applied-tags-vmss": applied},
        },
        "spec": {"providerID": format!("azure://{}", pool.scale_set()), "providerIDList": [id(0), id(1), id(2)]},
    });
    pool.patch(POOL, pool.name, patch).await?;
    let mut owners = owned_by(&pool.get(POOL, pool.name).await?);
    owners[0]["controller"] = Value::Null;
    for number in 0..3 {
        let metadata = json!({
            "name": format!("workers-{number}"),
            "labels": {"cluster.x-k8s.io/cluster-name": "moved"},
            "finalizers": ["azuremachinepoolmachine.infrastructure.cluster.x-k8s.io"],
            "ownerReferences": owners,
        });
        let spec = json!({"providerID": id(number), "instanceID": number.to_string()});
        pool.create(CHILD, json!({"metadata": metadata, "spec": spec})).await?;
    }
    pool.play().await.map(drop)
}

/// Starts to delete the first VM, and stores the operation as Azure's Go SDK encodes it.
async fn begin_deletion(pool: &mut Pool<'_>) -> Result<Value> {
    pool.delete(MACHINE, "workers-0").await?;
    pool.play().await?;
    let variables: Variables = pool.fleet.azure.variables().into_iter().collect();
    let vm = format!("{}/virtualMachines/0", pool.scale_set());
    let client = Connector::new(&variables)?.connect_from(&variables)?;
    let Progress::Running { operation, .. } = client.begin(&Write::delete(&vm.parse()?)).await? else {
        anyhow::bail!("the deletion was not held");
    };
    let Polling::Status(url) = operation.polling else { anyhow::bail!("the deletion has no status URL") };
    let origin = pool.fleet.azure.endpoint();
    let token = json!({
        "asyncURL": url, "locURL": "", "origURL": format!("{origin}{vm}"),
        "method": "DELETE", "finalState": "", "state": "InProgress",
    });
    let data = json!({"type": "VirtualMachineScaleSetVMsClientDeleteResponse", "token": token});
    let stored = json!([{
        "type": "DELETE", "serviceName": "scalesetvms", "name": "0", "resourceGroup": "moved",
        "data": BASE64_URL_SAFE.encode(data.to_string()),
    }]);
    pool.patch(CHILD, "workers-0", json!({"status": {"longRunningOperationStates": stored}})).await?;
    Ok(stored)
}

pub async fn by_watch_filter_with_a_delete_in_flight(bed: &Bed) -> Result<()> {
    let azure = &bed.fleet.azure;
    let stays = bed.fleet.add("stays", 1, json!({})).await?;
    let mut pool = bed.fleet.add("moved", 2, json!({})).await?;
    left_by_capz(&mut pool).await?;
    let held = azure.inject(Fault::new("DELETE", "/resourceGroups/moved/", Effect::HoldOperation));
    let stored = begin_deletion(&mut pool).await?;
    for (kind, name) in [(CLUSTER, "moved"), (MACHINE_POOL, "workers"), (POOL, "workers")] {
        pool.patch(kind, name, json!({"metadata": {"labels": {WATCH_FILTER: "refit"}}})).await?;
    }
    let (untouched, machines) = (stays.get(POOL, stays.name).await?, pool.list(MACHINE).await?);

    azure.clear_requests();
    let _refit =
        bed.run_refit_with(Shard { watch_filter: Some("refit".into()), ..Shard::default() }, false).await?;
    let child = pool.play_until(CHILD, "workers-0", "/status/provisioningState", json!("Deleting")).await?;
    assert_eq!(child["status"]["longRunningOperationStates"], stored);
    assert_eq!(condition(&child, "VMRunning")["reason"], "Deleting");
    assert!(azure.requests().iter().any(refit_sandbox::azure::Request::is_poll));
    held.lift();
    pool.play_until_settled(2).await?;

    assert!(azure_writes(&pool).is_empty(), "{:?}", azure_writes(&pool));
    let kept = pool.list(MACHINE).await?;
    assert!(kept.iter().map(ResourceExt::uid).eq(machines[1..].iter().map(ResourceExt::uid)));
    assert_eq!((stays.get(POOL, stays.name).await?, azure_requests(&stays).len()), (untouched, 0));
    Ok(())
}

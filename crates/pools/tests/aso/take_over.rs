//! Objects as CAPZ v1.26 leaves them, which the test writes in its place.

use anyhow::Result;
use kube::api::{Patch, PatchParams};
use refit_runtime::Shard;
use refit_sandbox::scale_sets::deploy_capz;
use refit_sandbox::{User, owned_by, store_kubeconfig};
use serde_json::{Value, json};

use crate::bed::{AGENT_POOL, Bed, CLUSTER, MACHINE_POOL, MANAGED_CLUSTER, POOL, Space};
use crate::life::written;

pub async fn by_watch_filter(bed: &Bed) -> Result<()> {
    let (ours, theirs) = (bed.namespace("refit").await?, bed.namespace("capz").await?);
    for space in [&ours, &theirs] {
        let label = json!({"metadata": {"labels": {"cluster.x-k8s.io/watch-filter": space.name}}});
        add_running_cluster(space).await?;
        space.patch(CLUSTER, "aks", label.clone()).await?;
        for pool in ["p", "leaving"] {
            add_ready_pool(space, pool).await?;
            space.patch(MACHINE_POOL, pool, label.clone()).await?;
            space.patch(POOL, pool, label.clone()).await?;
        }
        space.delete(POOL, "leaving").await?;
        space.delete(AGENT_POOL, "leaving").await?;
        space.play().await?;
    }

    let log = bed.plane.request_log(User::Refit).from_now()?;
    let _refit = bed.run_refit(Some("refit")).await?;
    ours.expect(POOL, "leaving", "", Value::Null).await?;
    for space in [&theirs, &ours] {
        space.join("p", 1).await?;
    }
    ours.expect_nodes("p", &[0, 1]).await?;

    // The finalizer of one pool, and the Node of the other.
    let expected =
        ["azureasomanagedmachinepools", "azureasomanagedmachinepools/status", "azureasomanagedmachinepools"];
    assert_eq!(written(&log, expected.len()).await?, expected);
    assert!(log.requests()?.iter().all(|request| request.namespace != theirs.name));
    Ok(())
}

pub async fn by_namespace_while_capz_runs(bed: &Bed) -> Result<()> {
    let (ours, theirs) = (bed.namespace("moved").await?, bed.namespace("stays").await?);
    for space in [&ours, &theirs] {
        add_running_cluster(space).await?;
        add_ready_pool(space, "p").await?;
    }
    deploy_capz(&bed.plane.client(), &["--namespace=stays"]).await?;
    let log = bed.plane.request_log(User::Refit).from_now()?;
    let _refit = bed.run_refit(None).await?;
    for space in [&theirs, &ours] {
        space.join("p", 1).await?;
    }
    ours.expect_nodes("p", &[0, 1]).await?;
    assert!(log.writes()?.iter().all(|write| write.namespace != theirs.name || write.resource == "events"));
    deploy_capz(&bed.plane.client(), &["--feature-gates=ASOAPI=false"]).await?;
    theirs.expect_nodes("p", &[0, 1]).await.map(drop)
}

pub async fn by_selector(bed: &Bed) -> Result<()> {
    let (first, later) = (bed.namespace("first").await?, bed.namespace("later").await?);
    for space in [&first, &later] {
        add_running_cluster(space).await?;
        add_ready_pool(space, "p").await?;
    }
    let label = json!({"metadata": {"labels": {"team": "a"}}});
    first.patch(CLUSTER, "aks", label.clone()).await?;

    let log = bed.plane.request_log(User::Refit).from_now()?;
    let _refit = bed
        .run_refit_for(Shard { selector: [("team", "a")].into_iter().collect(), ..Shard::default() })
        .await?;
    for space in [&later, &first] {
        space.join("p", 1).await?;
    }
    first.expect_nodes("p", &[0, 1]).await?;
    assert!(log.requests()?.iter().all(|request| request.namespace != later.name));

    later.patch(CLUSTER, "aks", label).await?;
    later.expect_nodes("p", &[0, 1]).await.map(drop)
}

async fn add_running_cluster(space: &Space<'_>) -> Result<()> {
    space.add_cluster().await?;
    let mut cluster =
        space.manifest(MANAGED_CLUSTER, "aks", &json!({"location": "westus", "owner": {"name": "aks"}}));
    cluster["status"] = json!({"nodeResourceGroup": format!("MC_{}", space.name)});
    space.create(MANAGED_CLUSTER, cluster).await?;
    store_kubeconfig(&space.client, space.name, "aks", &space.management.plane.kubeconfig(User::Refit)).await
}

async fn add_ready_pool(space: &Space<'_>, name: &str) -> Result<()> {
    let (kind, mut agent_pool) = (space.management.kind(AGENT_POOL)?, space.agent_pool(name));
    space.add_pool(name, std::slice::from_ref(&agent_pool)).await?;
    space.join(name, 0).await?;

    let mut owners = owned_by(&space.get(POOL, name).await?);
    owners[0]["blockOwnerDeletion"] = json!(true);
    let mutations = json!({
        "metadata": {"namespace": space.name, "ownerReferences": owners},
        "spec": {"count": 2, "orchestratorVersion": "1.33.4"},
    });
    json_patch::merge(&mut agent_pool, &mutations);
    let params = PatchParams::apply("capz-manager").force();
    kind.api(&space.client, space.name).patch(name, &params, &Patch::Apply(agent_pool)).await?;
    space.play_until(AGENT_POOL, name, "/status/count", json!(2)).await?;

    let annotations = json!({
        "clusterctl.cluster.x-k8s.io/block-move": "true",
        "sigs.k8s.io/cluster-api-provider-azure-owned-aso-kinds": format!("{AGENT_POOL}.{}.{}", kind.version, kind.group),
    });
    let metadata = json!({"finalizers": ["cluster.cluster.x-k8s.io"], "annotations": annotations});
    let spec = json!({"providerIDList": [space.provider_id(name, 0)]});
    space.patch(POOL, name, json!({"metadata": metadata, "spec": spec})).await?;
    let resource = json!({"group": kind.group, "version": kind.version, "kind": AGENT_POOL, "name": name});
    let status = json!({"ready": true, "replicas": 1, "resources": [{"resource": resource, "ready": true}]});
    space.patch(POOL, name, json!({"status": status})).await
}

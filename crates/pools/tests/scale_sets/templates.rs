use std::fs;

use anyhow::Result;
use refit_sandbox::azure::{CLIENT_ID, LOCATION, SUBSCRIPTION, TENANT};
use refit_sandbox::scale_sets::{BOOTSTRAP_SECRET, FIRST_VERSION, MACHINE_POOL, SIZES};
use refit_sandbox::upstream;
use serde_json::{Value, json};

use crate::bed::{Bed, held_for};

const VARIABLES: [(&str, &str); 13] = [
    ("${AZURE_VNET_NAME:=${CLUSTER_NAME}-vnet}", "default-vnet"),
    ("${AZURE_RESOURCE_GROUP:=${CLUSTER_NAME}}", "default"),
    ("${CLUSTER_NAME}", "default"),
    ("${CLUSTER_IDENTITY_NAME}", "identity"),
    ("${CLUSTER_IDENTITY_TYPE:=WorkloadIdentity}", "WorkloadIdentity"),
    ("${AZURE_CLIENT_ID_USER_ASSIGNED_IDENTITY}", CLIENT_ID),
    ("${AZURE_TENANT_ID}", TENANT),
    ("${AZURE_SUBSCRIPTION_ID}", SUBSCRIPTION),
    ("${AZURE_LOCATION}", LOCATION),
    ("${AZURE_NODE_MACHINE_TYPE}", SIZES[0]),
    ("${AZURE_SSH_PUBLIC_KEY_B64:=\"\"}", "\"\""),
    ("${KUBERNETES_VERSION}", FIRST_VERSION),
    ("${WORKER_MACHINE_COUNT:=2}", "2"),
];

pub async fn capz_templates_become_ready(bed: &Bed) -> Result<()> {
    let Some(upstream) = upstream() else {
        refit_sandbox::skip("REFIT_UPSTREAM does not name the folder that holds CAPZ's templates");
        return Ok(());
    };
    let mut pool = bed.fleet.prepare("default", "default-mp-0").await?;
    let mut text = fs::read_to_string(upstream.join("manifests/cluster-template-machinepool.yaml"))?;
    for (variable, value) in VARIABLES {
        text = text.replace(variable, value);
    }
    for document in text.split("\n---\n") {
        let object: Value = serde_saphyr::from_str(document)?;
        // The control plane and the bootstrap provider are no part of a pool.
        if let Ok(kind) = bed.fleet.kind(object["kind"].as_str().unwrap()) {
            pool.create(kind.kind, object).await?;
        }
    }
    pool.provision().await?;

    // The template's KubeadmConfig cannot be rendered before this Secret exists.
    held_for(&mut pool, "WaitingForBootstrapData").await?;
    let name = "default-mp-0-azure-json";
    refit_sandbox::wait_until("the Secret exists", async || pool.secrets().get(name).await).await?;
    let bootstrap =
        json!({"spec": {"template": {"spec": {"bootstrap": {"dataSecretName": BOOTSTRAP_SECRET}}}}});
    pool.patch(MACHINE_POOL, pool.name, bootstrap).await?;
    assert_eq!(pool.play_until_settled(2).await?["status"]["ready"], true);
    Ok(())
}

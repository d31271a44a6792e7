//! An upgrade in which one node fails, restores itself and is retried.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use refit_api::{NodePhase, NodeUpdate, names};
use refit_sandbox::{ControlPlane, Fault, Promises, Terms, User, simulate};

use super::{narrate, say};
use crate::cluster::{AGENT_IMAGE, Cluster, MAX_UNAVAILABLE, SOURCE, UNLUCKY_NODE};
use crate::refit::Refit;

pub async fn play() -> Result<()> {
    let cluster = Cluster::start().await?;
    let (plane, client) = (&cluster.plane, cluster.plane.client());
    let (old, new) = (plane.old_version(), plane.new_version());
    let refit = Refit::new(plane, [("REFIT_AGENT_IMAGE".to_owned(), AGENT_IMAGE.to_owned())]);
    let promises = Promises::watch(plane, Terms::budget(MAX_UNAVAILABLE)).await?;

    simulate(&client, UNLUCKY_NODE, &[Fault::BadKubelet]).await?;
    narrate(&format!(
        "The real refit now upgrades it. On {UNLUCKY_NODE}, the new kubelet will fail to start."
    ))
    .await;
    let budget = format!("--max-unavailable {MAX_UNAVAILABLE}");
    refit.run(&format!("upgrade --to {new} {budget} --source {SOURCE} --yes"), &[1]).await?;
    let updates = Api::<NodeUpdate>::namespaced(client.clone(), names::DEFAULT_NAMESPACE);
    let phase = updates.get_opt(UNLUCKY_NODE).await?.map(|update| update.phase());
    ensure!(
        phase == Some(NodePhase::Restored),
        "refit stopped, but not because {UNLUCKY_NODE} restored itself"
    );

    narrate(&format!("{UNLUCKY_NODE} went back to {old} by itself, and the rollout halted.")).await;
    refit.run("status", &[0, 1]).await?;

    narrate(&format!("The demo repairs {UNLUCKY_NODE} and resumes.")).await;
    simulate(&client, UNLUCKY_NODE, &[]).await?;
    refit.run("resume", &[0]).await?;

    promises.verify().await?;
    let nodes = count_upgraded_nodes(plane).await?;
    let requests = plane.request_log(User::Refit).writes()?;
    let evictions = requests.iter().filter(|it| it.resource == "pods/eviction" && it.succeeded()).count();
    drop(cluster);
    say(&format!("All {nodes} nodes run {new}."));
    println!(
        "    A separate checker replayed every change: at most {MAX_UNAVAILABLE} workers were down at once,\n    \
         control planes went first and alone, {evictions} pods were evicted and none deleted,\n    \
         and no cordon or agent pod was left.\n\n    \
         The cluster is removed. `refit-sandbox up` starts one to try things on."
    );
    Ok(())
}

async fn count_upgraded_nodes(plane: &ControlPlane) -> Result<usize> {
    let nodes = Api::<Node>::all(plane.client()).list(&ListParams::default()).await?.items;
    for node in &nodes {
        let version = node.status.as_ref().and_then(|status| status.node_info.as_ref());
        let upgraded = version.is_some_and(|info| info.kubelet_version == plane.new_version().to_string());
        ensure!(upgraded, "refit succeeded, but left {} behind", node.name_any());
    }
    Ok(nodes.len())
}

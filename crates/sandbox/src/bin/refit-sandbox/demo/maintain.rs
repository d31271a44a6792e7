//! A run with no version, which touches only the hosts that need something.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use refit_sandbox::{Fault, Promises, SIMULATE, Terms, simulate};

use super::{narrate, say};
use crate::cluster::{AGENT_IMAGE, Cluster, MAX_UNAVAILABLE, SOURCE};
use crate::refit::Refit;

pub async fn play() -> Result<()> {
    let cluster = Cluster::start().await?;
    let (plane, client) = (&cluster.plane, cluster.plane.client());
    let refit = Refit::new(plane, [("REFIT_AGENT_IMAGE".to_owned(), AGENT_IMAGE.to_owned())]);
    let promises = Promises::watch(plane, Terms::budget(MAX_UNAVAILABLE)).await?;
    let nodes = Api::<Node>::all(client.clone());
    let workers = nodes.list(&ListParams::default().labels("!node-role.kubernetes.io/control-plane")).await?;
    let needs =
        [Fault::SecurityUpdates, Fault::SecurityUpdates, Fault::RebootRequired, Fault::SecurityUpdates];
    for (worker, need) in workers.iter().step_by(5).zip(needs) {
        simulate(&client, &worker.name_any(), &[need]).await?;
    }

    narrate("Three workers have security updates pending, and one asks for a reboot.").await;
    refit.run(&format!("plan --check-hosts --source {SOURCE}"), &[0]).await?;

    narrate("The real refit now gives each host what it needs, and leaves the others alone.").await;
    let command = format!(
        "maintain --os-updates security --reboot=if-required --max-unavailable {MAX_UNAVAILABLE} --yes"
    );
    refit.run(&command, &[0]).await?;

    narrate("The same command again finds nothing to do.").await;
    refit.run(&command, &[0]).await?;

    promises.verify().await?;
    for node in nodes.list(&ListParams::default()).await? {
        ensure!(
            !node.annotations().contains_key(SIMULATE),
            "refit succeeded, but left {} out",
            node.name_any()
        );
    }
    drop(cluster);
    say("No host needs anything.");
    println!(
        "    A separate checker replayed every change: at most {MAX_UNAVAILABLE} workers were down at once,\n    \
         and each was drained before its updates and its reboot. The cluster is removed."
    );
    Ok(())
}

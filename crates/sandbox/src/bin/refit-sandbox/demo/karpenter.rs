//! A new identity reaches every VM; then changes made behind Karpenter's back are found and repaired.

use anyhow::{Result, ensure};
use refit_sandbox::azure::{Azure, Request};
use refit_sandbox::karpenter::{Instance, Karpenter, Launch};
use refit_sandbox::{ControlPlane, wait_until};
use serde_json::json;

use super::{narrate, say};
use crate::cluster::shell_setup;
use crate::refit::{NO_PORTS, Refit};

const CLAIMS: [&str; 3] = ["general-2xk7f", "general-9bqzt", "general-m4w8d"];
const RUN: &str = "--controllers karpenter";

/// What the VMs were launched with, and what they should have now.
fn goals() -> (Launch, Launch) {
    let launched = Launch { identities: vec!["kubelet"], tags: vec![("team", "shop")] };
    (launched.clone(), Launch { identities: vec!["kubelet", "logs"], ..launched })
}

async fn start(launch: &Launch) -> Result<(ControlPlane, Karpenter)> {
    println!("Starting a cluster and a simulated Azure on 127.0.0.1 ...");
    let (plane, karpenter) = Karpenter::in_new_cluster(Azure::start().await?, launch).await?;
    for claim in CLAIMS {
        karpenter.launch(claim, launch).await?;
    }
    println!(
        "\n  Real       etcd, the API server of {}, and refit.\n  \
         Simulated  Azure, and the Karpenter that launched {} VMs in it. Nothing leaves this machine.",
        plane.new_version(),
        CLAIMS.len(),
    );
    Ok((plane, karpenter))
}

pub async fn play() -> Result<()> {
    let (launched, goal) = goals();
    let (plane, karpenter) = start(&launched).await?;
    let refit = Refit::new(&plane, karpenter.variables(&goal));

    narrate(
        "NODE_IDENTITIES has gained the identity `logs`. On its own, Refit adds it and resolves the class.",
    )
    .await;
    let own = format!("{RUN} --karpenter-mode own");
    show_run(&refit, &own, &[("in-place-update-hash=", CLAIMS.len()), ("patch AKSNodeClass", 1)]).await?;
    refit.run("status", &[0]).await?;

    narrate("Someone strips a VM's identities and retags a disk, and AKS publishes new images.").await;
    let (stripped, retagged) = tamper(&karpenter)?;
    refit.run("status", &[0]).await?;

    narrate(
        "Every hash still matches, so Karpenter would never notice. A dry run shows what Refit would send.",
    )
    .await;
    karpenter.azure.clear_requests();
    show_run(&refit, &format!("{RUN} --dry-run"), &[("would PATCH", 2), ("Refit would write", 1)]).await?;
    ensure!(!karpenter.azure.requests().iter().any(Request::is_write), "the dry run wrote to Azure");

    narrate("Beside Karpenter, which is the default, Refit repairs both and only reports on the class.")
        .await;
    show_run(&refit, RUN, &[(": PATCH", 2), ("Refit would write", 1)]).await?;
    ensure!(karpenter.identities_of(&stripped) == goal.identities, "the VM was not repaired");
    let tags = karpenter.tags_of(&retagged);
    ensure!(tags["team"] == "shop" && tags["backup"] == "daily", "the disk's tags are {tags}");

    let writes = karpenter.azure.requests().into_iter().filter(Request::is_write).count();
    drop(plane);
    say(&format!("Every instance is at its goal again, after {writes} writes."));
    println!(
        "    The disk kept its `backup` tag, which is not Refit's.\n\n    \
         The cluster is removed. `refit-sandbox up karpenter` starts one to try things on."
    );
    Ok(())
}

/// Returns the VM and the disk that were changed.
fn tamper(karpenter: &Karpenter) -> Result<(String, String)> {
    let (vm, disk) = (Instance::of(CLAIMS[0]).vm, Instance::of(CLAIMS[2]).disk);
    karpenter.azure.edit(&vm, |vm| vm["identity"] = json!({"type": "None"}))?;
    karpenter.azure.edit(&disk, |disk| {
        disk["tags"]["team"] = json!("test");
        disk["tags"]["backup"] = json!("daily");
    })?;
    karpenter.publish_images("202602.01.0", "2026-02-01T00:00:00Z")?;
    Ok((vm, disk))
}

/// Runs the operator until its log has each text so many times, and shows those lines.
async fn show_run(refit: &Refit, arguments: &str, expected: &[(&str, usize)]) -> Result<()> {
    println!("\n$ refit run {arguments}");
    let has_all = |log: String| expected.iter().all(|&(text, times)| log.matches(text).count() >= times);
    let log =
        refit.operator(arguments)?.until(async |log| wait_until("it is done", async || has_all(log())).await);
    for (_, pass) in log.await?.lines().filter_map(|line| line.split_once(" key=")) {
        println!("{}", abridged(pass));
    }
    println!("^C");
    Ok(())
}

/// A line of the log from its object's name on, with each resource ID cut to its type and name.
fn abridged(line: &str) -> String {
    let mut parts = line.split("/subscriptions/");
    let start = parts.next().unwrap_or_default().replacen("}: ", ": ", 1);
    parts.fold(start, |line, id| format!("{line}.../{}", id.splitn(6, '/').last().unwrap_or_default()))
}

pub async fn up() -> Result<()> {
    let (launched, _) = goals();
    let (plane, karpenter) = start(&launched).await?;
    tamper(&karpenter)?;
    println!(
        "
A VM has lost its identity, and a disk has a wrong tag. In another terminal:

{setup}

  refit status
  refit run {RUN} {NO_PORTS} --dry-run
  refit run {RUN} {NO_PORTS} --karpenter-mode own
  kubectl patch aksnodeclass default --type merge -p '{{\"spec\":{{\"tags\":{{\"team\":\"web\"}}}}}}'

Ctrl-C here removes the cluster.",
        setup = shell_setup(&plane, karpenter.variables(&launched))?,
    );
    std::future::pending().await
}

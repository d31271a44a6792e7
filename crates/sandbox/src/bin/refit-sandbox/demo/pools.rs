//! A pool on a scale set is made, and then rolled to a new version and a new size.

use std::time::Duration;

use anyhow::{Result, ensure};
use refit_api::names::DEFAULT_NAMESPACE;
use refit_sandbox::azure::{Azure, Options, Request};
use refit_sandbox::scale_sets::{Fleet, POOL, Pool, SIZES};
use refit_sandbox::{ClusterApi, ControlPlane, Controllers, create_namespace, wait_until};
use serde_json::json;

use super::{narrate, say};
use crate::cluster::shell_setup;
use crate::refit::{NO_PORTS, Refit};

const RUN: &str = "--controllers scale-set-pools";
const REPLICAS: usize = 6;
const SURGE: usize = 2;
const NEW_VERSION: &str = "v1.34.3";

/// The operator's decisions. It logs each change of status too.
const SHOWN: [&str; 3] = [": PUT ", ": PATCH ", ": delete Machine "];

async fn start() -> Result<(ControlPlane, Fleet)> {
    println!("Starting a cluster and a simulated Azure on 127.0.0.1 ...");
    let plane = ControlPlane::start(Controllers::None).await?;
    let azure =
        Azure::start_with(Options { operation_time: Duration::from_secs(1), ..Options::default() }).await?;
    let fleet = Fleet::new(&plane, ClusterApi::V1_14, azure)?;
    fleet.install().await?;
    create_namespace(&fleet.client, DEFAULT_NAMESPACE).await?;
    println!(
        "\n  Real       etcd, the API server of {}, and refit.\n  \
         Simulated  Azure, Cluster API and the kubelets. Nothing leaves this machine.",
        plane.new_version(),
    );
    Ok((plane, fleet))
}

async fn add_pool(fleet: &Fleet) -> Result<Pool<'_>> {
    let strategy = json!({"rollingUpdate": {"maxSurge": SURGE, "maxUnavailable": 0}});
    fleet.add("shop", REPLICAS, json!({"strategy": strategy})).await
}

pub async fn play() -> Result<()> {
    let (plane, fleet) = start().await?;
    let mut pool = add_pool(&fleet).await?;
    let refit = Refit::new(&plane, fleet.azure.variables());

    narrate(&format!("An AzureMachinePool asks for {REPLICAS} machines. Refit makes its scale set.")).await;
    show_run(&refit, &mut pool, None).await?;
    refit.run("status", &[0]).await?;

    narrate(&format!(
        "The pool gets {NEW_VERSION} and a larger size, with maxSurge {SURGE} and maxUnavailable 0."
    ))
    .await;
    pool.set_version(NEW_VERSION).await?;
    pool.patch(POOL, pool.name, json!({"spec": {"template": {"vmSize": SIZES[1]}}})).await?;
    pool.fewest_available = REPLICAS;
    fleet.azure.clear_requests();
    show_run(&refit, &mut pool, Some(REPLICAS - SURGE)).await?;
    refit.run("status", &[0]).await?;

    narrate("Refit was stopped halfway. The next one needs only what the objects and Azure say.").await;
    show_run(&refit, &mut pool, None).await?;
    refit.run("status", &[0]).await?;

    let (most, fewest) = (pool.most_vms, pool.fewest_available);
    ensure!(most <= REPLICAS + SURGE && fewest >= REPLICAS, "there were {most} VMs, and {fewest} available");
    let writes = fleet.azure.requests().into_iter().filter(Request::is_write).count();
    drop(plane);
    say(&format!("All {REPLICAS} machines are replaced, after {writes} writes to Azure."));
    println!(
        "    There were never more than {most} VMs, nor fewer than {fewest} Ready nodes.\n\n    \
         The cluster is removed. `refit-sandbox up pools` starts one to try things on."
    );
    Ok(())
}

/// Runs the operator until the pool has settled, or has so many new VMs, and shows its decisions as they come.
async fn show_run(refit: &Refit, pool: &mut Pool<'_>, new_vms: Option<usize>) -> Result<()> {
    println!("\n$ refit run {RUN}");
    let mut shown = 0;
    let follow = async |log: &dyn Fn() -> String| {
        wait_until("the pool gets there", async || {
            let outcome = match new_vms {
                None => pool.play_to_rest(REPLICAS).await.map(|_| true),
                Some(wanted) => pool.play().await.map(|census| census.up_to_date >= wanted),
            };
            for decision in log().lines().filter_map(decision).skip(shown) {
                println!("{decision}");
                shown += 1;
            }
            ensure!(outcome?, "it has too few new VMs");
            Ok(())
        })
        .await
    };
    refit.operator(RUN)?.until(follow).await?;
    println!("^C");
    Ok(())
}

/// Without the time, the level, the controller's name and the request.
fn decision(line: &str) -> Option<String> {
    let pass = line.split_once(" key=")?.1.replacen("}: ", ": ", 1);
    let text = pass.split_once(" /subscriptions/").map_or(&*pass, |(before, _)| before);
    SHOWN.iter().any(|mark| pass.contains(mark)).then(|| text.to_owned())
}

pub async fn up() -> Result<()> {
    let (plane, fleet) = start().await?;
    let mut pool = add_pool(&fleet).await?;
    println!(
        "
The pool shop/workers has no scale set yet. In another terminal:

{setup}

  refit run {RUN} {NO_PORTS} --dry-run
  refit run {RUN} {NO_PORTS} &
  refit status
  kubectl -n shop patch azuremachinepool workers --type merge -p '{{\"spec\":{{\"template\":{{\"vmSize\":\"{size}\"}}}}}}'

Ctrl-C here removes the cluster.",
        setup = shell_setup(&plane, fleet.azure.variables())?,
        size = SIZES[1],
    );
    loop {
        // A turn can lose a race with Refit or with kubectl, and the next one makes up for it.
        let _ = pool.play().await;
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

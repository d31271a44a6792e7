//! An upgrade of workers, with the real scheduler and disruption controller.

use std::time::{Duration, Instant};

use anyhow::Result;
use refit_sandbox::{
    ControlPlane, Controllers, KubeletOptions, Kubelets, Promises, SimulatedNode, Terms, User, Workload,
    create_namespace,
};

use super::Bench;
use super::cost::{Cost, wall};
use super::figure::{Figure, number};
use super::stage::upgrade::{Progress, UPDATE_TIME, start_operator};
use super::stage::{each, evictions, nodes, stagehand};
use crate::cluster::SOURCE;

const WORKERS: usize = 100;
const WAVES: u32 = 10;
const APPLICATIONS: usize = 100;
const REPLICAS: i32 = 10;
const POD_START_TIME: Duration = Duration::from_secs(1);
const WORKER: &str = "example.test/worker";
const PEER: &str = "system-upgrade-controller";

pub async fn loaded(bench: &Bench) -> Result<Vec<Figure>> {
    let applications = bench.size.of(APPLICATIONS);
    let Rollout { time, cost, evicted, evictions_alone } = upgrade(bench, applications).await?;
    Ok(vec![
        wall(time).beside(PEER, 139.0, 0.6),
        cost.cpu.beside(PEER, 12.0, 1.0 / 5.0),
        cost.peak.beside(PEER, 74.0, 1.0 / 3.0),
        cost.resting,
        cost.reads.beside(PEER, 3030.0, 1.0 / 10.0),
        cost.writes,
        Figure::new(
            "Evictions for each pod",
            number(evicted) / number(applications) / f64::from(REPLICAS),
            "",
        ),
        Figure::time("Time to evict each pod once, with no upgrade", evictions_alone),
    ])
}

pub async fn empty(bench: &Bench) -> Result<Vec<Figure>> {
    let Rollout { time, cost, .. } = upgrade(bench, 0).await?;
    let own_work = UPDATE_TIME * WAVES;
    Ok(vec![
        wall(time).at_most(1.1 * own_work.as_secs_f64()),
        Figure::time("The nodes' own work", own_work),
        cost.cpu.beside(PEER, 11.0, 1.0 / 10.0),
        cost.peak.beside(PEER, 74.0, 1.0 / 3.0),
        cost.resting,
        cost.reads,
        cost.writes,
    ])
}

struct Rollout {
    time: Duration,
    cost: Cost,
    evicted: usize,
    evictions_alone: Duration,
}

async fn upgrade(bench: &Bench, applications: usize) -> Result<Rollout> {
    let (workers, plane) = (bench.size.of(WORKERS), ControlPlane::start(Controllers::Workloads).await?);
    let (client, budget) = (stagehand(&plane).await?, u32::try_from(workers)? / WAVES);
    let options =
        KubeletOptions { update_time: UPDATE_TIME, pod_start_time: POD_START_TIME, ..Default::default() };
    let _kubelets = Kubelets::start(client.clone(), options);

    eprintln!("  starting {applications} Deployments on {workers} workers");
    plane.install_refit().await?;
    nodes::add_control_plane(&client, &plane).await?;
    each(workers, async |number| {
        let node = SimulatedNode::worker(&format!("w{number:04}"), plane.old_version());
        nodes::add(&client, &node.zone(&format!("zone-{}", number % 3)).label(WORKER, "true")).await
    })
    .await?;
    create_namespace(&client, "apps").await?;
    each(applications, async |number| {
        let workload = Workload::new(&format!("app{number}"), REPLICAS).namespace("apps");
        workload.requests("500m", "1Gi").create(&client).await
    })
    .await?;

    eprintln!("  upgrading {budget} at a time");
    let mut operator = start_operator(&bench.refit(&plane, []), &client, "upgrade").await?;
    let promises = Promises::watch(&plane, Terms::budget(budget)).await?;
    let progress = Progress::watch(&client, &plane).await;
    let person =
        bench.refit(&plane, [("KUBECONFIG".to_owned(), plane.kubeconfig(User::Admin).display().to_string())]);
    let started = Instant::now();
    let command = person.start(&format!(
        "upgrade --to {} --selector {WORKER}=true --source {SOURCE} --max-unavailable {budget} --yes",
        plane.new_version()
    ))?;
    let clock = async {
        progress.until("every node is upgraded and uncordoned", Progress::is_done).await?;
        Ok(started.elapsed())
    };
    let (time, _) = operator.during(futures::future::try_join(clock, command.succeeds())).await?;

    let cost = Cost::so_far(&mut operator, &plane).await?;
    promises.verify().await?;
    let writes = plane.request_log(User::Refit).writes()?;
    let evicted = writes.iter().filter(|it| it.resource == "pods/eviction" && it.succeeded()).count();
    drop((operator, progress));
    Ok(Rollout { time, cost, evicted, evictions_alone: evictions::alone(&client, "apps").await? })
}

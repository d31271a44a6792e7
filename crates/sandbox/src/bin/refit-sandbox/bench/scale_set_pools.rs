//! Pools on scale sets from nothing to ready, and what a new Refit then asks of Azure.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use refit_sandbox::azure::{Azure, Options, Request};
use refit_sandbox::scale_sets::{CHILD, Fleet, Pool};
use refit_sandbox::{ClusterApi, ControlPlane, Controllers, Usage, User, wait_at_most, wait_until};
use serde_json::json;

use super::Bench;
use super::cost::{Cost, wall, writes_but_leases};
use super::figure::{Figure, number};
use super::stage::witness::PATIENCE;

const CLUSTERS: [&str; 4] = ["north", "east", "south", "west"];
const MACHINES: usize = 1000;
const OPERATION_TIME: Duration = Duration::from_secs(5);
const PAGE: usize = 50;
/// Each turn of the stand-ins lists all of a pool's objects.
const TURN_INTERVAL: Duration = Duration::from_secs(1);
const RUN: &str = "--controllers scale-set-pools --leader-elect=false";

pub async fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    let replicas = bench.size.of(MACHINES) / CLUSTERS.len();
    let plane = ControlPlane::start(Controllers::None).await?;
    let options =
        Options { throttling: true, operation_time: OPERATION_TIME, page_size: PAGE, ..Options::default() };
    let fleet = Fleet::new(&plane, ClusterApi::V1_14, Azure::start_with(options).await?)?;
    fleet.install().await?;
    let mut pools = try_join_all(CLUSTERS.map(|name| fleet.add(name, replicas, json!({})))).await?;
    let (azure, refit) = (&fleet.azure, bench.refit(&plane, fleet.azure.variables()));

    eprintln!("  making {} pools of {replicas} machines", pools.len());
    let (started, mut operator) = (Instant::now(), refit.operator(RUN)?);
    operator.during(try_join_all(pools.iter_mut().map(|pool| settle(pool, replicas)))).await?;
    let time = started.elapsed();
    let mut cost = Cost::so_far(&mut operator, &plane).await?;
    cost.peak = cost.peak.at_most(40.0);
    operator.stop().await?;
    let requests = azure.requests();
    let writes = requests.iter().filter(|request| request.is_write()).count();
    let mut figures = [vec![wall(time)], cost.figures()].concat();
    figures.extend([
        Figure::count("Azure writes", writes),
        Figure::count("Azure reads", requests.len() - writes),
        Figure::count("Azure reads of single VMs", requests.iter().filter(|it| reads_one_vm(it)).count())
            .at_most(0.0),
    ]);

    eprintln!("  restarting at rest");
    azure.clear_requests();
    let (quiet, mut operator) = (plane.request_log(User::Refit).from_now()?, refit.operator(RUN)?);
    let has_looked_twice = async || pools.iter().all(|pool| looks(pool).len() >= 2);
    operator.during(wait_until("each pool is read twice", has_looked_twice)).await?;
    let peak = Usage::of(operator.id())?.peak_mib;
    let longest_look = pools.iter().map(|pool| looks(pool)[0]).max().unwrap_or_default();
    let writes = writes_but_leases(&quiet)? + azure.requests().iter().filter(|it| it.is_write()).count();
    figures.extend([
        Figure::new("After a restart: peak memory", peak, "MiB").following_work().at_most(40.0),
        Figure::count("After a restart: writes", writes).at_most(0.0),
        Figure::count("Pages in a pool's listing", replicas.div_ceil(PAGE)),
        Figure::count("Azure reads for one look at a pool", longest_look)
            .at_most(1.0 + number(replicas.div_ceil(PAGE))),
    ]);
    Ok(figures)
}

pub async fn settle(pool: &mut Pool<'_>, replicas: usize) -> Result<()> {
    wait_at_most(PATIENCE, "a pool has settled", async || {
        tokio::time::sleep(TURN_INTERVAL).await;
        pool.play_to_rest(replicas).await?;
        let ready = pool.list(CHILD).await?.iter().filter(|it| it.data["status"]["ready"] == true).count();
        ensure!(ready == replicas, "{ready} of its machines are ready");
        Ok(())
    })
    .await
}

fn reads_one_vm(request: &Request) -> bool {
    !request.is_write() && request.path.contains("/virtualMachines/")
}

/// How many requests each look at the pool took. One begins with a read of the scale set.
fn looks(pool: &Pool<'_>) -> Vec<usize> {
    let set = pool.scale_set();
    let mut requests = pool.fleet.azure.requests();
    requests.retain(|it| it.status != 429 && it.path.to_lowercase().starts_with(&set.to_lowercase()));
    requests.split(|request| request.path == set).skip(1).map(|pages| 1 + pages.len()).collect()
}

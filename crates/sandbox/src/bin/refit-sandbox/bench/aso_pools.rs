//! ASO-managed pools from nothing to ready; then a Node joins, and Refit restarts.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use refit_sandbox::{ControlPlane, Controllers, Recording, User};

use super::Bench;
use super::cost::{Cost, beside_the_server, rest, wall, writes_but_leases};
use super::figure::{Figure, number};
use super::stage::aks::{Aks, Listed, play_service_operator, provider_ids};
use super::stage::each;

const POOLS: usize = 200;
const NODES: usize = 10;
const REST: Duration = Duration::from_secs(10);
const RUN: &str = "--controllers aso-pools --leader-elect=false";
const PEER: &str = "CAPZ";

async fn populate(pools: &[String]) -> Result<(ControlPlane, Aks)> {
    eprintln!("  making {} pools of {NODES} Nodes", pools.len());
    let mut plane = ControlPlane::start(Controllers::None).await?;
    plane.log_request_bodies().await?;
    let aks = Aks::install(&plane).await?;
    each(pools.len(), async |number| aks.add_pool(&pools[number], NODES).await).await?;
    Ok((plane, aks))
}

pub async fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    let pools: Vec<_> = (0..bench.size.of(POOLS)).map(|number| format!("p{number}")).collect();
    let (plane, aks) = populate(&pools).await?;
    let (refit, log) = (bench.refit(&plane, []), plane.request_log(User::Refit));
    let (service_operator, witness) = (play_service_operator(&plane), aks.watch().await);
    let mut goal: Listed = pools.iter().map(|pool| (pool.clone(), provider_ids(pool, NODES))).collect();

    let (recording, started) = (Recording::start(&plane)?, Instant::now());
    let mut operator = refit.operator(RUN)?;
    operator.during(witness.until("every pool lists its Nodes", |listed| *listed == goal)).await?;
    let time = started.elapsed();
    let cost = Cost::so_far(&mut operator, &plane).await?;
    let (replay, writes) = (recording.finish()?, log.writes()?.len());

    eprintln!("  resting, adding a Node and restarting");
    let quiet = log.from_now()?;
    rest(&mut operator, REST).await?;
    let at_rest = writes_but_leases(&quiet)?;

    goal.insert(pools[0].clone(), provider_ids(&pools[0], NODES + 1));
    let started = Instant::now();
    aks.join(&pools[0], NODES).await?;
    operator.during(witness.until("the new Node is listed", |listed| *listed == goal)).await?;
    let joining = started.elapsed();

    rest(&mut operator, Duration::from_secs(1)).await?;
    operator.stop().await?;
    let quiet = log.from_now()?;
    let mut operator = refit.operator(RUN)?;
    rest(&mut operator, REST + time).await?;
    let after_restart = writes_but_leases(&quiet)?;
    ensure!(witness.read(|listed| *listed == goal), "a pool is wrong after the restart");

    // Silence counts only from a Refit that is at work.
    goal.insert(pools[0].clone(), provider_ids(&pools[0], NODES + 2));
    aks.join(&pools[0], NODES + 1).await?;
    operator.during(witness.until("the new Refit lists a Node", |listed| *listed == goal)).await?;

    let mut figures = vec![
        wall(time).beside(PEER, 9.0, 1.0 / 2.0),
        cost.cpu.beside(PEER, 3.8, 1.0 / 5.0),
        cost.peak.beside(PEER, 124.0, 1.0 / 5.0),
        cost.resting,
        cost.reads,
        cost.writes,
        Figure::new("Writes for each pool", number(writes) / number(pools.len()), "").at_most(5.0),
        Figure::time("Time to list a joining Node", joining),
        Figure::count("Writes at rest", at_rest).at_most(0.0),
        Figure::count("Writes after a restart", after_restart).at_most(0.0),
    ];
    drop((operator, service_operator, witness, plane));

    let (plane, _) = populate(&pools).await?;
    figures.extend(beside_the_server(replay.writes(), replay.time(&plane.client()).await?, time));
    Ok(figures)
}

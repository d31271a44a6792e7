//! The largest cluster that Kubernetes supports: its plan, and then an upgrade without drains.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kube::{Api, ResourceExt};
use refit_api::conditions::Health;
use refit_api::{ClusterUpgrade, NodePhase, NodeUpdate, RolloutPhase};
use refit_sandbox::{ControlPlane, Controllers, Recording, SimulatedNode, User};
use serde_json::{Value, json};

use super::Bench;
use super::cost::{Cost, beside_the_server, wall};
use super::figure::{Figure, number};
use super::stage::upgrade::{Progress, UPDATE_TIME, play_agents, request, start_operator, upgrades};
use super::stage::witness::Witness;
use super::stage::{applications, each, nodes, stagehand};
use crate::cluster::SOURCE;

const NODES: usize = 5000;
const PODS: usize = 50_000;
const MOST_MIB: f64 = 150.0;

pub async fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    // As long as a cloud's names, since the status lists some.
    let name = |number: usize| {
        format!("ip-10-0-{}-{}.eu-central-1.compute.internal", 100 + number / 100, 100 + number % 100)
    };
    let (workers, pods): (Vec<_>, _) = ((0..bench.size.of(NODES)).map(name).collect(), bench.size.of(PODS));
    let plane = populate(&workers).await?;
    eprintln!("  making {pods} pods");
    applications::add(&plane, pods, &workers).await?;

    eprintln!("  planning");
    let mut figures = plan(bench, &plane, workers.len()).await?;

    eprintln!("  upgrading");
    let recording = Recording::start(&plane)?;
    let (time, upgrading) = upgrade(bench, &plane, workers.len()).await?;
    figures.extend(upgrading);
    let replay = recording.finish()?;
    drop(plane);

    let plane = populate(&workers).await?;
    eprintln!("  repeating {} writes", replay.writes());
    figures.extend(beside_the_server(replay.writes(), replay.time(&plane.client()).await?, time));
    Ok(figures)
}

async fn populate(workers: &[String]) -> Result<ControlPlane> {
    eprintln!("  making {} nodes", workers.len());
    let mut plane = ControlPlane::start(Controllers::None).await?;
    plane.log_request_bodies().await?;
    plane.install_refit().await?;
    let client = stagehand(&plane).await?;
    nodes::add_control_plane(&client, &plane).await?;
    each(workers.len(), async |number| {
        let node = SimulatedNode::worker(&workers[number], plane.old_version());
        nodes::add(&client, &node.zone(&format!("zone-{}", number % 3))).await
    })
    .await?;
    Ok(plane)
}

/// With drains, which is the larger task.
async fn plan(bench: &Bench, plane: &ControlPlane, workers: usize) -> Result<Vec<Figure>> {
    let arguments =
        format!("plan --to {} --source {SOURCE} --max-unavailable 10% -o json", plane.new_version());
    let started = Instant::now();
    let (printed, usage) = bench.refit(plane, []).start(&arguments)?.succeeds().await?;
    let time = started.elapsed();
    let plan: Value = serde_json::from_str(&printed)?;
    let evictions = plan["nodes"].as_array().into_iter().flatten().map(|node| &node["evictions"]);
    let planned = evictions.filter(|&pods| *pods == PODS / NODES).count();
    ensure!(planned == workers, "the plan drains all the pods of only {planned} of {workers} nodes");
    Ok(vec![
        Figure::time("Plan: wall time", time).following_work(),
        Figure::time("Plan: CPU time", usage.cpu).following_work(),
        Figure::new("Plan: peak memory", usage.peak_mib, "MiB").following_work().at_most(MOST_MIB),
        Figure::count("Plan: API reads", plane.request_log(User::Refit).requests()?.len()),
    ])
}

#[derive(Default)]
struct Rollout {
    phase: RolloutPhase,
    message: String,
    largest_status: usize,
}

/// Nodes that are not drained are not cordoned, so only their updates show how much of the budget is used.
#[derive(Default)]
struct Updates {
    down: HashSet<String>,
    most_down: usize,
    largest_status: usize,
}

impl Updates {
    fn note(&mut self, update: &NodeUpdate) {
        if matches!(update.phase(), NodePhase::Applying | NodePhase::Verifying | NodePhase::Gating) {
            self.down.insert(update.name_any());
        } else {
            self.down.remove(&update.name_any());
        }
        self.most_down = self.most_down.max(self.down.len());
        self.largest_status = self.largest_status.max(json!(update.status).to_string().len());
    }
}

async fn upgrade(bench: &Bench, plane: &ControlPlane, workers: usize) -> Result<(Duration, Vec<Figure>)> {
    let (client, log) = (plane.client(), plane.request_log(User::Refit).from_now()?);
    let (_agents, progress) = (play_agents(plane, UPDATE_TIME), Progress::watch(&client, plane).await);
    let note = |rollout: &mut Rollout, upgrade: &ClusterUpgrade| {
        rollout.phase = upgrade.phase();
        upgrade.status.as_ref().map_or("", |status| status.message()).clone_into(&mut rollout.message);
        rollout.largest_status = rollout.largest_status.max(json!(upgrade.status).to_string().len());
    };
    let rollout = Witness::start(upgrades(&client), note).await;
    let updates = Witness::start(Api::all(client.clone()), Updates::note).await;

    let mut operator = start_operator(&bench.refit(plane, []), &client, "upgrade").await?;
    let started = Instant::now();
    request(plane, "cluster", json!({"maxUnavailable": "10%", "drain": {"mode": "never"}})).await?;
    let finished = async {
        rollout.until("the upgrade ends", |it| it.phase.health() != Health::Reconciling).await?;
        let (phase, message) = rollout.read(|it| (it.phase, it.message.clone()));
        ensure!(phase == RolloutPhase::Succeeded, "the upgrade is {phase:?}: {message}");
        progress.until("every node is upgraded", Progress::is_done).await
    };
    operator.during(finished).await?;
    let time = started.elapsed();
    let mut cost = Cost::since(&mut operator, &[&log]).await?;
    cost.peak = cost.peak.at_most(MOST_MIB);

    let most_down = updates.read(|it| it.most_down);
    ensure!(most_down > 0, "no update was seen to replace a kubelet");
    let largest = updates.read(|it| it.largest_status).max(rollout.read(|it| it.largest_status));
    let mut figures = [vec![wall(time)], cost.figures()].concat();
    figures.extend([
        Figure::new("Largest status", number(largest) / 1024.0, "KiB").at_most(99.99),
        Figure::count("Most nodes down at once", most_down).at_most(number(workers / 10)),
    ]);
    Ok((time, figures))
}

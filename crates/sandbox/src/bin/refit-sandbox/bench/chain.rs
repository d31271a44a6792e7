//! One MachineDeployment, upgraded through EKS Anywhere's annotation one machine at a time.

use anyhow::{Result, ensure};
use refit_sandbox::{ControlPlane, Controllers, SimulatedNode, User, wait_until};

use super::Bench;
use super::cost::{Cost, wall};
use super::figure::{Figure, number};
use super::stage::machines::Management;
use super::stage::upgrade::{Progress, UPDATE_TIME, play_agents};
use super::stage::{nodes, stagehand};
use crate::cluster::AGENT_IMAGE;

const MACHINES: usize = 10;
const PEER: &str = "EKS Anywhere";

pub async fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    let plane = ControlPlane::start(Controllers::None).await?;
    let (client, refit) = (stagehand(&plane).await?, bench.refit(&plane, []));
    let management = Management::install(&plane, &refit).await?;
    let workers: Vec<_> = (0..bench.size.of(MACHINES)).map(|number| format!("w{number:03}")).collect();
    nodes::add_control_plane(&client, &plane).await?;
    for name in &workers {
        nodes::add(&client, &SimulatedNode::worker(name, plane.old_version())).await?;
    }
    management.add_cluster("edge", &plane.kubeconfig(User::Refit)).await?;
    management.add_deployment("edge", "workers", &workers).await?;
    let (_agents, progress) = (play_agents(&plane, UPDATE_TIME), Progress::watch(&client, &plane).await);

    let mut operator = refit
        .operator(&format!("--controllers eks-anywhere --leader-elect=false --agent-image {AGENT_IMAGE}"))?;
    let log = plane.request_log(User::Refit);
    let is_watching = async || {
        log.requests().is_ok_and(|all| all.iter().any(|it| it.verb == "watch" && it.resource == "nodes"))
    };
    operator.during(wait_until("the cluster is watched", is_watching)).await?;
    let time = operator.during(management.upgrade("workers")).await?;
    let cost = Cost::so_far(&mut operator, &plane).await?;
    ensure!(progress.read(Progress::is_done), "a Node is left old or cordoned");
    ensure!(progress.read(|it| it.most_cordoned) == 1, "the nodes were not cordoned one at a time");

    let lost = time.as_secs_f64() / number(workers.len()) - UPDATE_TIME.as_secs_f64();
    Ok(vec![
        wall(time),
        Figure::new("Time lost for each node", lost, "s").at_most(0.25),
        cost.cpu.beside(PEER, 0.7, 1.0),
        cost.peak.beside(PEER, 51.0, 2.0 / 5.0),
        cost.resting,
        cost.reads,
        cost.writes,
    ])
}

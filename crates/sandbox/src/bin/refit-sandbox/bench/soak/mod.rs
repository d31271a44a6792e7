//! One `refit run` under steady churn, whose memory, tasks and sockets must stay flat.

mod churn;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use refit_sandbox::{ControlPlane, Controllers, Trend, Usage, wait_until};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use self::churn::Churn;
use super::Bench;
use super::cost::{Cost, rest};
use super::figure::{Figure, number};
use crate::cluster::AGENT_IMAGE;
use crate::refit::Running;

const ROUND: Duration = Duration::from_secs(15);
/// Before each sample, however long the round took.
const LEAST_REST: Duration = Duration::from_secs(3);
const FEWEST_ROUNDS: usize = 6;
/// The allocator takes and returns pages at times of its own.
const MOST_RISE_MIB: f64 = 0.5;

const RUN: &str = "run --controllers upgrade,cluster-api,eks-anywhere,aso-pools,scale-set-pools,karpenter \
                   --karpenter-mode own --karpenter-audit-interval 10s \
                   --metrics-bind-address 127.0.0.1:0 --health-probe-bind-address 0";

pub async fn measure(bench: &Bench, length: Duration) -> Result<Vec<Figure>> {
    let plane = ControlPlane::start(Controllers::None).await?;
    let churn = Churn::prepare(&plane, &bench.refit(&plane, [])).await?;
    let mut pool = churn.add_scale_set_pool().await?;
    let mut operator =
        bench.refit(&plane, churn.variables()).start(&format!("{RUN} --agent-image {AGENT_IMAGE}"))?;
    let address = metrics_address(&operator).await?;

    let (started, mut memory, mut tasks, mut sockets) = (Instant::now(), Vec::new(), Vec::new(), Vec::new());
    let mut azure_requests = 0;
    while started.elapsed() < length || memory.len() < FEWEST_ROUNDS {
        let (round, began) = (memory.len(), Instant::now());
        azure_requests += operator.during(churn.round(round, &mut pool)).await?;
        rest(&mut operator, ROUND.saturating_sub(began.elapsed()).max(LEAST_REST)).await?;
        memory.push(Usage::of(operator.id())?.resident_mib);
        sockets.push(number(Usage::sockets_of(operator.id())?));
        tasks.push(live_tasks(&address).await?);
        let seconds = started.elapsed().as_secs();
        eprintln!(
            "  {seconds:>5} s: {:.2} MiB, {} tasks, {} sockets",
            memory[round], tasks[round], sockets[round]
        );
    }

    let mut figures =
        vec![Figure::time("Wall time", started.elapsed()), Figure::count("Rounds", memory.len())];
    figures.extend(Cost::so_far(&mut operator, &plane).await?.figures());
    let [memory, tasks, sockets] = [memory, tasks, sockets].map(|samples| Trend::of(&samples));
    let ((memory, tasks), sockets) = memory.zip(tasks).zip(sockets).context("there are too few samples")?;
    figures.extend([
        Figure::count("Azure requests", azure_requests),
        Figure::new("Rise of memory", memory.rise(), "MiB").at_most(MOST_RISE_MIB),
        Figure::new("Tasks", tasks.later, ""),
        Figure::new("Rise of tasks", tasks.rise(), "").at_most(0.0),
        Figure::new("Sockets", sockets.later, ""),
        Figure::new("Rise of sockets", sockets.rise(), "").at_most(0.0),
    ]);
    Ok(figures)
}

async fn metrics_address(operator: &Running) -> Result<String> {
    let logged = async || Some(operator.log().split_once("address=")?.1.split_once(' ')?.0.to_owned());
    wait_until("refit serves its metrics", logged).await.with_context(|| operator.log())
}

async fn live_tasks(address: &str) -> Result<f64> {
    let (mut stream, mut answer) = (TcpStream::connect(address).await?, String::new());
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
    stream.read_to_string(&mut answer).await?;
    let tasks = answer.lines().find_map(|line| line.strip_prefix("refit_tasks ")?.parse().ok());
    tasks.context("this refit has no metric refit_tasks; measure a newer one")
}

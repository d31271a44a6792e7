//! What a fleet at rest costs, and whether trouble in one cluster slows the work in another.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use refit_sandbox::{ControlPlane, Controllers, SimulatedNode, Usage, User, wait_until};

use super::Bench;
use super::cost::{Cost, rest, writes_but_leases};
use super::figure::Figure;
use super::stage::machines::Management;
use super::stage::upgrade::{play_agents, start_operator};
use super::stage::{each, nodes, stagehand};
use crate::refit::Running;

const CLUSTERS: usize = 200;
const MACHINES: usize = 10;
/// Refit renews each watch once in this time.
const REST: Duration = Duration::from_mins(1);

/// The cluster that gets work has a MachineDeployment for each try, as things are, when cut off and when hung.
const TRIES: usize = 7;
const MACHINES_PER_TRY: usize = 3;
/// An allowance for noise.
const MOST_SLOWING: f64 = 1.25;

pub async fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    let clusters = bench.size.of(CLUSTERS);
    let (home, far) =
        tokio::try_join!(ControlPlane::start(Controllers::None), ControlPlane::start(Controllers::None))?;
    let refit = bench.refit(&home, []);
    let management = Management::install(&home, &refit).await?;
    let (proxy, hanging, direct) =
        (far.proxy(User::Refit).await?, far.proxy(User::Refit).await?, far.kubeconfig(User::Refit));

    eprintln!("  making {clusters} clusters of {MACHINES} machines");
    let workers = add_workers(&far, "w", MACHINES).await?;
    each(clusters - 1, async |number| {
        let (name, kubeconfig) = match number {
            0 => ("cut".to_owned(), proxy.kubeconfig()),
            1 => ("hung".to_owned(), hanging.kubeconfig()),
            _ => (format!("idle-{number}"), &*direct),
        };
        management.add_cluster(&name, kubeconfig).await?;
        management.add_deployment(&name, &name, &workers).await
    })
    .await?;
    management.add_cluster("busy", &home.kubeconfig(User::Refit)).await?;
    for attempt in 0..3 * TRIES {
        let name = format!("busy-{attempt}");
        management.add_deployment("busy", &name, &add_workers(&home, &name, MACHINES_PER_TRY).await?).await?;
    }

    let logs = [&home.request_log(User::Refit), &far.request_log(User::Refit)];
    let started = Instant::now();
    let mut operator = start_operator(&refit, &home.client(), "cluster-api,eks-anywhere").await?;
    let all_watched = async || {
        let watches =
            logs[1].requests()?.iter().filter(|it| it.verb == "watch" && it.resource == "nodes").count();
        ensure!(watches >= clusters - 1, "{watches} are");
        Ok(())
    };
    operator.during(wait_until("every cluster is watched", all_watched)).await?;
    let connecting = started.elapsed();
    rest(&mut operator, Duration::from_secs(5)).await?;

    eprintln!("  resting for {} s", REST.as_secs());
    let before = Usage::of(operator.id())?.cpu;
    rest(&mut operator, REST).await?;
    let share = 100.0 * Usage::of(operator.id())?.cpu.saturating_sub(before).div_duration_f64(REST);
    let mut cost = Cost::since(&mut operator, &logs).await?;
    cost.peak = cost.peak.at_most(100.0);
    let mut figures = vec![Figure::time("Wall time until all are watched", connecting).following_work()];
    figures.extend(cost.figures());
    figures.extend([
        Figure::new("Share of a core at rest", share, "%").following_work().at_most(0.99),
        Figure::count("Writes but the Lease", writes_but_leases(logs[0])? + writes_but_leases(logs[1])?)
            .at_most(0.0),
    ]);

    eprintln!("  upgrading in one cluster while others fail");
    let _agents = play_agents(&home, Duration::ZERO);
    let usual = median_upgrade(&mut operator, &management, 0).await?;
    proxy.cut();
    management.annotate("cut").await?;
    let beside_cut = median_upgrade(&mut operator, &management, 1).await?;
    hanging.hang();
    management.annotate("hung").await?;
    let beside_hung = median_upgrade(&mut operator, &management, 2).await?;
    figures.extend([
        Figure::time("An upgrade of 3 machines in one cluster", usual),
        Figure::new("The same while another is cut off", beside_cut.div_duration_f64(usual), "x")
            .at_most(MOST_SLOWING),
        Figure::new("The same while a third hangs too", beside_hung.div_duration_f64(usual), "x")
            .at_most(MOST_SLOWING),
    ]);
    Ok(figures)
}

async fn add_workers(plane: &ControlPlane, prefix: &str, count: usize) -> Result<Vec<String>> {
    let client = stagehand(plane).await?;
    let names: Vec<_> = (0..count).map(|number| format!("{prefix}-{number}")).collect();
    for name in &names {
        nodes::add(&client, &SimulatedNode::worker(name, plane.old_version())).await?;
    }
    Ok(names)
}

async fn median_upgrade(operator: &mut Running, management: &Management, series: usize) -> Result<Duration> {
    let mut times = Vec::new();
    for attempt in series * TRIES..(series + 1) * TRIES {
        times.push(operator.during(management.upgrade(&format!("busy-{attempt}"))).await?);
    }
    times.sort();
    Ok(times[TRIES / 2])
}

//! How near Refit comes to Azure's rate limits without crossing them, and what it costs at rest.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt};
use kube::ResourceExt;
use kube::runtime::{WatchStreamExt, watcher};
use refit_sandbox::azure::{Azure, Options, Request};
use refit_sandbox::karpenter::{Instance, Karpenter, Launch, UPDATE_HASH};
use refit_sandbox::{ControlPlane, User, wait_until};

use super::Bench;
use super::cost::{Cost, writes_but_leases};
use super::figure::{Figure, number};
use crate::refit::Refit;

const VMS: usize = 1000;
const OPERATION_TIME: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_mins(10);
const RUN: &str = "--controllers karpenter --karpenter-mode own";

/// ARM's buckets for one principal: the capacity, and the refill each second.
const READS: (f64, f64) = (250.0, 25.0);
const WRITES: (f64, f64) = (200.0, 10.0);

/// The least time for one read, one write and one poll of each VM.
fn floor(vms: usize) -> f64 {
    let seconds = |requests: usize, (capacity, refill): (f64, f64)| (number(requests) - capacity) / refill;
    seconds(2 * vms, READS).max(seconds(vms, WRITES))
}

pub async fn measure(bench: &Bench) -> Result<Vec<Figure>> {
    let vms = bench.size.of(VMS);
    let launched = Launch { identities: vec!["kubelet"], ..Launch::default() };
    let goal = Launch { identities: vec!["kubelet", "logs"], ..Launch::default() };
    let options = Options { throttling: true, operation_time: OPERATION_TIME, ..Options::default() };
    let (plane, karpenter) = Karpenter::in_new_cluster(Azure::start_with(options).await?, &launched).await?;

    eprintln!("  launching {vms} simulated VMs");
    let claims: Vec<_> = (0..vms).map(|number| format!("general-{number:04}")).collect();
    let work = futures::stream::iter(&claims).map(|claim| karpenter.launch(claim, &launched));
    work.buffer_unordered(16).try_collect::<Vec<_>>().await?;

    eprintln!("  adding an identity");
    let refit = bench.refit(&plane, karpenter.variables(&goal));
    let mut figures = rollout(&refit, &plane, &karpenter, &goal, vms).await?;
    let lacking =
        claims.iter().filter(|claim| karpenter.identities_of(&Instance::of(claim).vm) != goal.identities);
    ensure!(lacking.count() == 0, "every claim has its hash, but not every VM has its identities");

    eprintln!("  auditing at rest");
    figures.extend(rest(&refit, &plane, &karpenter.azure).await?);
    Ok(figures)
}

async fn rollout(
    refit: &Refit,
    plane: &ControlPlane,
    karpenter: &Karpenter,
    goal: &Launch,
    vms: usize,
) -> Result<Vec<Figure>> {
    let (started, mut operator) = (Instant::now(), refit.operator(RUN)?);
    let stamped = tokio::time::timeout(PATIENCE, until_stamped(karpenter, goal.hash(), vms));
    operator.during(async { stamped.await.context("the claims were not all updated in time")? }).await?;
    let (seconds, requests) = (started.elapsed().as_secs_f64(), karpenter.azure.requests());
    let cost = Cost::so_far(&mut operator, plane).await?;
    operator.stop().await?;

    // A tenth fits in the buckets, so its time has no floor and says nothing of growth.
    let mut figures = vec![Figure::new("Wall time", seconds, "s")];
    if floor(vms) > 0.0 {
        figures.extend([
            Figure::new("Least time that the buckets allow", floor(vms), "s"),
            Figure::new("Time over the least", seconds / floor(vms), "x").at_most(1.2),
        ]);
    }
    let writes = requests.iter().filter(|request| request.is_write()).count();
    let throttled = requests.iter().filter(|request| request.status == 429).count();
    figures.extend(cost.figures());
    figures.extend([
        Figure::count("Azure writes", writes),
        Figure::count("Azure reads", requests.len() - writes),
        Figure::new("Requests throttled", 100.0 * number(throttled) / number(requests.len()), "%")
            .at_most(0.99),
    ]);
    Ok(figures)
}

pub async fn until_stamped(karpenter: &Karpenter, hash: String, vms: usize) -> Result<()> {
    let mut changes = watcher(karpenter.claims.clone(), watcher::Config::default()).applied_objects().boxed();
    let mut stamped = HashSet::new();
    while stamped.len() < vms {
        let claim = changes.try_next().await?.context("the watch of claims ended")?;
        if claim.annotations().get(UPDATE_HASH) == Some(&hash) {
            stamped.insert(claim.name_any());
        }
    }
    Ok(())
}

/// A new Refit runs through two audits. The second is counted, since the first also reads the class's images.
async fn rest(refit: &Refit, plane: &ControlPlane, azure: &Azure) -> Result<Vec<Figure>> {
    let is_first_page =
        |request: &Request| request.path.ends_with("/virtualMachines") && request.query.len() == 1;
    let audits = || azure.requests().iter().filter(|it| is_first_page(it) && it.status == 200).count();
    let cluster_log = plane.request_log(User::Refit).from_now()?;
    azure.clear_requests();
    let two_audits =
        async |_: &dyn Fn() -> String| wait_until("a third audit begins", async || audits() >= 3).await;
    refit.operator(&format!("{RUN} --karpenter-audit-interval 2s"))?.until(two_audits).await?;

    let requests = azure.requests();
    let audit = requests.split_inclusive(is_first_page).nth(2).unwrap_or_default();
    let cluster_writes = writes_but_leases(&cluster_log)?;
    Ok(vec![
        Figure::count(
            "At rest: pages of listings in an audit",
            audit.iter().filter(|it| it.is_listing()).count(),
        ),
        Figure::count(
            "At rest: other requests in an audit",
            audit.iter().filter(|it| !it.is_listing()).count(),
        )
        .at_most(0.0),
        Figure::count("At rest: Azure writes", requests.iter().filter(|it| it.is_write()).count())
            .at_most(0.0),
        Figure::count("At rest: Kubernetes writes but the Lease", cluster_writes).at_most(0.0),
    ])
}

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

use super::{Figure, number};
use crate::refit::Refit;

const VMS: usize = 1000;
const OPERATION_TIME: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_mins(10);
const RUN: &str = "--controllers karpenter --karpenter-mode own";

/// ARM's buckets for one principal: the capacity, and the refill each second.
const READS: (f64, f64) = (250.0, 25.0);
const WRITES: (f64, f64) = (200.0, 10.0);

/// The least time for one read, one write and one poll of each VM.
fn floor() -> f64 {
    let seconds = |requests: usize, (capacity, refill): (f64, f64)| (number(requests) - capacity) / refill;
    seconds(2 * VMS, READS).max(seconds(VMS, WRITES))
}

pub async fn measure() -> Result<Vec<Figure>> {
    let launched = Launch { identities: vec!["kubelet"], ..Launch::default() };
    let goal = Launch { identities: vec!["kubelet", "logs"], ..Launch::default() };
    let options = Options { throttling: true, operation_time: OPERATION_TIME, ..Options::default() };
    let (plane, karpenter) = Karpenter::in_new_cluster(Azure::start_with(options).await?, &launched).await?;

    eprintln!("  launching {VMS} simulated VMs");
    let claims: Vec<_> = (0..VMS).map(|number| format!("general-{number:04}")).collect();
    let work = futures::stream::iter(&claims).map(|claim| karpenter.launch(claim, &launched));
    work.buffer_unordered(16).try_collect::<Vec<_>>().await?;

    eprintln!("  adding an identity, which takes at least {} s", floor());
    let refit = Refit::new(&plane, karpenter.variables(&goal));
    let mut figures = rollout(&refit, &karpenter, &goal).await?;
    let lacking =
        claims.iter().filter(|claim| karpenter.identities_of(&Instance::of(claim).vm) != goal.identities);
    ensure!(lacking.count() == 0, "every claim has its hash, but not every VM has its identities");

    eprintln!("  auditing at rest");
    figures.extend(rest(&refit, &plane, &karpenter.azure).await?);
    Ok(figures)
}

async fn rollout(refit: &Refit, karpenter: &Karpenter, goal: &Launch) -> Result<Vec<Figure>> {
    let (started, mut seconds) = (Instant::now(), 0.0);
    let all_stamped = async |_: &dyn Fn() -> String| {
        let stamped = tokio::time::timeout(PATIENCE, until_stamped(karpenter, goal.hash())).await;
        seconds = started.elapsed().as_secs_f64();
        stamped.context("the claims were not all updated in time")?
    };
    refit.operator(RUN)?.until(all_stamped).await?;

    let requests = karpenter.azure.requests();
    let writes = requests.iter().filter(|request| request.is_write()).count();
    let throttled = requests.iter().filter(|request| request.status == 429).count();
    Ok(vec![
        Figure::new("Time to add an identity to 1,000 VMs", seconds, "s"),
        Figure::new("Least time that the buckets allow", floor(), "s"),
        Figure::new("Time over the least", seconds / floor(), "x").at_most(1.2),
        Figure::count("Azure writes", writes),
        Figure::count("Azure reads", requests.len() - writes),
        Figure::new("Requests throttled", 100.0 * number(throttled) / number(requests.len()), "%")
            .at_most(0.99),
    ])
}

async fn until_stamped(karpenter: &Karpenter, hash: String) -> Result<()> {
    let mut changes = watcher(karpenter.claims.clone(), watcher::Config::default()).applied_objects().boxed();
    let mut stamped = HashSet::new();
    while stamped.len() < VMS {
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
    let cluster_writes = cluster_log.writes()?.iter().filter(|write| write.resource != "leases").count();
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

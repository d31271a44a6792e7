//! The same work for upstream and then for Refit, each with its default settings, under Azure's documented limits.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use refit_sandbox::azure::{Azure, Options};
use refit_sandbox::karpenter::{Instance, Launch, NODE_CLAIM, POOL};
use refit_sandbox::scale_sets::deploy_capz;
use refit_sandbox::{Usage, wait_until};
use serde_json::json;

use super::{Setting, capz, karpenter};
use crate::bench::{settle_pool, until_stamped};
use crate::refit::Running;

const CLUSTERS: [[&str; 4]; 2] = [["n1", "e1", "s1", "w1"], ["n2", "e2", "s2", "w2"]];
const SETUP_AT_ONCE: usize = 16;

fn options() -> Options {
    Options { throttling: true, operation_time: Duration::from_secs(2), ..Options::default() }
}

/// From pools with no scale set to machines that are all ready.
pub async fn machines(setting: &Setting<'_>) -> Result<()> {
    let azure = capz::Bed::azure(options()).await?;
    let replicas = setting.size / CLUSTERS[0].len();
    println!("{HEADER}");
    for (is_upstream, clusters) in [true, false].into_iter().zip(CLUSTERS) {
        let bed = capz::Bed::start(setting, azure.clone()).await?;
        let mut program = if is_upstream {
            bed.start_capz(true, "").await?
        } else {
            deploy_capz(&bed.plane.client(), &capz::GATE_OFF).await?;
            bed.refit().operator(capz::RUN)?
        };
        azure.start_afresh();
        let started = Instant::now();
        let mut pools = try_join_all(clusters.map(|name| bed.add(name, replicas, json!({})))).await?;
        program.during(try_join_all(pools.iter_mut().map(|pool| settle_pool(pool, replicas)))).await?;
        report(if is_upstream { "CAPZ" } else { "Refit" }, started, &program, &azure)?;
    }
    Ok(())
}

/// Each side starts with one more identity in its settings than the VMs have.
pub async fn claims(setting: &Setting<'_>) -> Result<()> {
    let bed = karpenter::Bed::start(setting, options()).await?;
    let with =
        |count| Launch { identities: ["kubelet", "logs", "metrics"][..count].to_vec(), ..Launch::default() };
    let (azure, launched) = (&bed.karpenter.azure, with(1));
    bed.karpenter.create_class("default", launched.class_spec()).await?;
    bed.add_pool(POOL, "default").await?;
    let names: Vec<_> = (0..setting.size).map(|number| format!("general-{number:04}")).collect();
    let adding = futures::stream::iter(&names).map(|name| add_settled_claim(&bed, name, &launched));
    adding.buffer_unordered(SETUP_AT_ONCE).try_collect::<()>().await?;

    // Whatever Karpenter writes when it first meets a claim is no part of the work.
    let mut karpenter = bed.start_karpenter(&launched).await?;
    karpenter.during(wait_until("the class has images", async || bed.version("default").await)).await?;
    drop(karpenter);

    println!("{HEADER}");
    for (name, goal) in [("Karpenter", with(2)), ("Refit", with(3))] {
        bed.karpenter.deploy(&goal).await?;
        azure.start_afresh();
        let started = Instant::now();
        let mut program = match name {
            "Refit" => {
                bed.refit().operator("--controllers karpenter --karpenter-mode own --leader-elect=false")?
            }
            _ => bed.start_karpenter(&goal).await?,
        };
        program.during(until_stamped(&bed.karpenter, goal.hash(), names.len())).await?;
        report(name, started, &program, azure)?;
        let has_them = |name: &String| bed.karpenter.identities_of(&Instance::of(name).vm) == goal.identities;
        ensure!(names.iter().all(has_them), "every claim has its hash, but not every VM has its identities");
    }
    Ok(())
}

/// As Karpenter leaves one whose node has long been Ready.
async fn add_settled_claim(bed: &karpenter::Bed<'_>, name: &str, launch: &Launch) -> Result<()> {
    let vm = bed.karpenter.launch(name, launch).await?.vm;
    let mut labels = json!({
        "node.kubernetes.io/instance-type": karpenter::SIZE,
        "kubernetes.io/arch": "amd64",
        "karpenter.sh/capacity-type": "on-demand",
        "karpenter.sh/nodepool": POOL,
    });
    let client = bed.plane.client();
    let metadata = |labels| json!({"labels": labels, "finalizers": ["karpenter.sh/termination"]});
    NODE_CLAIM.patch(&client, "", name, json!({"metadata": metadata(labels.clone())})).await?;
    let conditions = ["Launched", "Registered", "Initialized", "Ready"].map(|condition| {
        json!({
            "type": condition, "reason": condition, "message": "", "status": "True", "observedGeneration": 1,
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        })
    });
    let image = format!(
        "/CommunityGalleries/{}/images/2404gen2containerd/versions/202601.05.0",
        refit_sandbox::karpenter::UBUNTU_GALLERY
    );
    NODE_CLAIM
        .patch(&client, "", name, json!({"status": {"conditions": conditions, "imageID": image}}))
        .await?;
    let mut node = bed.node_of(name, &json!(format!("azure://{vm}")));
    json_patch::merge(
        &mut labels,
        &json!({"karpenter.sh/registered": "true", "karpenter.sh/initialized": "true"}),
    );
    json_patch::merge(&mut node["metadata"], &metadata(labels));
    bed.create_node(node).await
}

const HEADER: &str = "| | Time, s | CPU, s | Peak memory, MiB | ARM reads | ARM writes | Throttled |\n|---|---|---|---|---|---|---|";

fn report(name: &str, started: Instant, program: &Running, azure: &Azure) -> Result<()> {
    let (seconds, usage, requests) =
        (started.elapsed().as_secs_f64(), Usage::of(program.id())?, azure.requests());
    let writes = requests.iter().filter(|request| request.is_write()).count();
    let (reads, throttled) = (requests.len() - writes, requests.iter().filter(|it| it.status == 429).count());
    let (cpu, peak) = (usage.cpu.as_secs_f64(), usage.peak_mib);
    println!("| {name} | {seconds:.0} | {cpu:.1} | {peak:.0} | {reads} | {writes} | {throttled} |");
    Ok(())
}

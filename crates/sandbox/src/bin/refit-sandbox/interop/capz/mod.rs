//! Scale sets under CAPZ and under Refit, and from one to the other.

mod manager;

use std::time::Duration;

use anyhow::{Result, ensure};
use refit_sandbox::azure::{Options, Request};
use refit_sandbox::scale_sets::{CHILD, MACHINE_POOL, POOL, Pool, deploy_capz};
use refit_sandbox::{User, wait_at_most, wait_until};
use serde_json::{Value, json};

pub use self::manager::Bed;
use super::compare::{self, Known};
use super::{Setting, saw};

pub const RUN: &str = "--controllers scale-set-pools --leader-elect=false";
pub const GATE_OFF: [&str; 1] = ["--feature-gates=MachinePool=false"];
/// CAPZ's own pauses are up to ten minutes.
const HURRIED: &str = "--debouncing-timer=1s --sync-period=10s --reconciler-requeue=1s";
const PATIENCE: Duration = Duration::from_mins(5);

const KNOWN: &Known = &[
    ("/annotations/refit.dev/", "Its own annotations"),
    ("/nodeRef/apiVersion", "A machine's `nodeRef`"),
    ("/nodeRef/kind", "A machine's `nodeRef`"),
    ("/isConditional", "A write to a scale set"),
    ("/0/body/id$", "A write to a scale set"),
    ("/extensionProfile$", "No extensions or data disks"),
    ("/method$", "More capacity"),
    ("/delete/writes/DELETE virtualMachineScaleSets/1", "Deleting a scale set"),
    ("/delete/writes/DELETE virtualMachineScaleSets/2", "Deleting a scale set"),
    ("/delete/writes/DELETE virtualMachineScaleSets/3", "Deleting a scale set"),
    ("/shrink/writes/DELETE virtualMachines/0/path", TIES),
    ("/shrink/writes/DELETE virtualMachines/1/path", TIES),
    ("/shrink/pool/spec/providerIDList/0", TIES),
    ("/shrink/machine/spec/", TIES),
    ("/shrink/machine/metadata/name", TIES),
    ("/shrink/machine/metadata/ownerReferences/1/name", TIES),
    ("/shrink/machine/status/nodeRef/name", TIES),
];
const TIES: &str = "Machines made in the same second";

pub async fn play(setting: &Setting<'_>) -> Result<()> {
    let bed = Bed::start(setting, Bed::azure(Options::default()).await?).await?;
    let mut capz = bed.start_capz(true, HURRIED).await?;
    capz.during(bed.fleet.verify_admission()).await?;
    saw("CAPZ's webhooks give the verdicts that the chart's policy is tested for");
    let theirs = capz.during(Box::pin(lives(&bed, ["capz-uniform", "capz-flexible"]))).await?;
    bed.stop_capz(capz).await?;
    saw("CAPZ created, grew, rolled, shrank and deleted a Uniform and a Flexible scale set");

    deploy_capz(&bed.plane.client(), &GATE_OFF).await?;
    let mut refit = bed.refit().operator(RUN)?;
    let ours = refit.during(Box::pin(lives(&bed, ["refit-uniform", "refit-flexible"]))).await?;
    refit.stop().await?;
    saw("so did Refit");
    compare::verify(&theirs, &ours, KNOWN)?;
    Box::pin(hand_over(&bed)).await
}

fn spec(mode: &str) -> Value {
    // CAPZ surges a Flexible scale set once, and with less its rollout would never end.
    let surge = if mode == "Flexible" { 3 } else { 1 };
    json!({
        "orchestrationMode": mode,
        "additionalTags": {"team": "shop"},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge, "maxUnavailable": 0, "deletePolicy": "Oldest"}},
        "template": {
            "osDisk": {"diskSizeGB": 30, "managedDisk": {"storageAccountType": "Premium_LRS"}},
            "dataDisks": [{"nameSuffix": "data", "diskSizeGB": 64, "lun": 0}],
        },
    })
}

async fn lives<'a>(bed: &Bed<'a>, [uniform, flexible]: [&'a str; 2]) -> Result<Value> {
    let (uniform, flexible) =
        tokio::try_join!(life(bed, uniform, "Uniform"), life(bed, flexible, "Flexible"))?;
    Ok(json!({"Uniform": uniform, "Flexible": flexible}))
}

/// What was sent to Azure in each step, and how the objects stood after it.
async fn life<'a>(bed: &Bed<'a>, namespace: &'a str, mode: &str) -> Result<Value> {
    let mut pool = bed.add(namespace, 2, spec(mode)).await?;
    let (mut story, mut told) = (json!({}), 0);
    for (step, replicas) in [("create", 2), ("grow", 3), ("roll", 3), ("shrink", 1), ("delete", 0)] {
        match step {
            "roll" => pool.set_version("v1.34.1").await?,
            "delete" => pool.delete(POOL, pool.name).await?,
            _ => scale(&pool, replicas).await?,
        }
        if step == "delete" {
            pool.play_until(POOL, pool.name, "", Value::Null).await?;
        } else {
            settle(&mut pool, replicas).await?;
            story[step]["machine"] = json!(pool.list(CHILD).await?.last());
        }
        let sent = writes(&pool);
        let sent = sent[std::mem::replace(&mut told, sent.len())..].iter().cloned();
        // Both kinds of request for more VMs are compared by what they ask for, and the scale set by how it ends up.
        let (growth, others): (Vec<_>, Vec<_>) = sent.partition(|it| {
            it.method != "DELETE" && it.body["properties"]["virtualMachineProfile"].is_null()
        });
        story[step]["writes"] = compare::writes(&others);
        story[step]["growth"] = growth
            .iter()
            .map(|it| json!({"method": it.method, "capacity": it.body["sku"]["capacity"]}))
            .collect();
        story[step]["pool"] = pool.get(POOL, pool.name).await?;
        story[step]["scaleSet"] = json!(bed.fleet.azure.get(&pool.scale_set()));
    }
    compare::anonymous(&story, namespace)
}

/// Refit runs throughout, and only CAPZ's gate changes.
async fn hand_over(bed: &Bed<'_>) -> Result<()> {
    let mut capz = bed.start_capz(true, HURRIED).await?;
    let (mut refit, refits_requests) =
        (bed.refit().operator(RUN)?, || bed.plane.request_log(User::Refit).from_now());
    let is_silent = |log: &refit_sandbox::RequestLog| {
        let writes: Vec<_> = log.writes()?.into_iter().filter(|write| write.resource != "events").collect();
        ensure!(writes.is_empty(), "Refit wrote beside CAPZ: {writes:?}");
        Ok(())
    };
    let log = refits_requests()?;
    let mut pools =
        [bed.add("uniform", 2, spec("Uniform")).await?, bed.add("flexible", 2, spec("Flexible")).await?];
    capz.during(grow(&mut pools, 2)).await?;
    is_silent(&log)?;
    let (status, _) = bed.refit().start("status")?.succeeds().await?;
    ensure!(
        refit.log().contains("Refit writes nothing") && status.contains("put MachinePool=false"),
        "{status}"
    );
    saw("beside an active CAPZ, Refit wrote nothing, and its log and status said why");

    bed.stop_capz(capz).await?;
    let capz = bed.start_capz(false, HURRIED).await?;
    refit.during(grow(&mut pools, 3)).await?;
    saw("with CAPZ's gate off, Refit took both pools over and grew them, and no VM was replaced");

    bed.stop_capz(capz).await?;
    deploy_capz(&bed.plane.client(), &[]).await?;
    let has_yielded = async || refit.log().matches("Refit writes nothing").count() > 1;
    wait_until("Refit stands back", has_yielded).await?;
    let (log, mut capz) = (refits_requests()?, bed.start_capz(true, HURRIED).await?);
    capz.during(grow(&mut pools, 4)).await?;
    is_silent(&log)?;
    saw("with the gate on again, Refit stood back, CAPZ grew both pools, and no VM was replaced");
    refit.stop().await
}

async fn grow(pools: &mut [Pool<'_>; 2], replicas: usize) -> Result<()> {
    for pool in pools {
        let vms = |pool: &Pool<'_>| -> Vec<_> {
            let members = pool.fleet.azure.members(&pool.scale_set());
            members.iter().map(|vm| vm["properties"]["vmId"].clone()).collect()
        };
        let before = vms(pool);
        scale(pool, replicas).await?;
        settle(pool, replicas).await?;
        let has_deleted = writes(pool).iter().any(|write| write.method == "DELETE");
        ensure!(!has_deleted && before.iter().all(|vm| vms(pool).contains(vm)), "a VM was replaced");
    }
    Ok(())
}

async fn scale(pool: &Pool<'_>, replicas: usize) -> Result<()> {
    pool.patch(MACHINE_POOL, pool.name, json!({"spec": {"replicas": replicas}})).await
}

async fn settle(pool: &mut Pool<'_>, replicas: usize) -> Result<()> {
    wait_at_most(PATIENCE, &format!("{} has {replicas} ready machines", pool.namespace), async || {
        tokio::time::sleep(Duration::from_millis(200)).await;
        pool.play_to_rest(replicas).await?;
        let ready = pool.list(CHILD).await?.iter().filter(|it| it.data["status"]["ready"] == true).count();
        ensure!(ready == replicas, "{ready} of its machines are ready");
        Ok(())
    })
    .await
}

fn writes(pool: &Pool<'_>) -> Vec<Request> {
    let group = format!("/resourcegroups/{}/", pool.namespace);
    let mut requests = pool.fleet.azure.requests();
    requests.retain(|request| request.is_write() && request.path.to_lowercase().contains(&group));
    requests
}

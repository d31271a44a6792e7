use anyhow::{Result, ensure};
use refit_sandbox::azure::{Effect, Fault};
use refit_sandbox::scale_sets::{CHILD, POOL};
use refit_sandbox::wait_until;
use serde_json::{Value, json};

use crate::bed::{Bed, azure_writes, surveys};

fn strategy(surge: &Value, unavailable: usize) -> Value {
    json!({"strategy": {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}})
}

pub async fn no_old_machine_goes_while_new_ones_fail(bed: &Bed) -> Result<()> {
    let _refit = bed.run_refit().await?;
    let mut pool = bed.fleet.add("broken", 3, strategy(&json!(2), 0)).await?;
    pool.play_until_settled(3).await?;
    (pool.nodes_work, pool.fewest_available) = (false, 3);
    pool.set_version("v1.34.3").await?;
    for new in ["workers-3", "workers-4"] {
        pool.play_until(CHILD, new, "/status/conditions/0/reason", json!("NodeConditionsFailed")).await?;
    }
    surveys(&pool, 2).await?;
    let census = pool.play().await?;
    assert_eq!((census.machines, census.available, pool.most_vms), (5, 3, 5));
    let waiting = json!("old model on 3 of 5 machines; waiting for 2 new to be Ready");
    pool.play_until(POOL, pool.name, "/status/conditions/0/message", waiting).await?;

    // Going back makes the broken machines the outdated ones.
    pool.set_version("v1.33.4").await?;
    pool.play_until_settled(3).await?;
    let ids = pool.get(POOL, pool.name).await?["spec"]["providerIDList"].to_string();
    assert!(["/0\"", "/1\"", "/2\""].iter().all(|old| ids.contains(old)), "{ids}");
    assert_eq!(pool.fewest_available, 3);
    Ok(())
}

pub async fn a_hundred_machines_stay_in_bounds_across_kills(bed: &Bed) -> Result<()> {
    let mut refit = bed.run_refit().await?;
    let mut pool = bed.fleet.add("large", 100, strategy(&json!("20%"), 5)).await?;
    pool.play_until_settled(100).await?;
    pool.fewest_available = 100;
    let lost = ["PATCH", "DELETE"]
        .map(|method| bed.fleet.azure.inject(Fault::new(method, "/large/", Effect::LoseReply).times(1)));
    pool.set_version("v1.34.3").await?;

    // Refit is at work when a turn ends, so each kill falls wherever it happens to be.
    for writes in [2, 5, 20, 45, 70, 95] {
        wait_until("Refit has got further", async || {
            let census = pool.play().await?;
            ensure!(azure_writes(&pool).len() >= writes, "{census:?}");
            Ok(())
        })
        .await?;
        drop(refit);
        refit = bed.run_refit().await?;
    }
    pool.play_until_settled(100).await?;

    let (most, fewest) = (pool.most_vms, pool.fewest_available);
    ensure!(most <= 120 && fewest >= 95, "there were up to {most} VMs, and as few as {fewest} available");
    assert!(lost.iter().all(|fault| fault.hits() == 1));
    let writes = azure_writes(&pool);
    assert!(writes.iter().all(|write| write.body["sku"]["capacity"].as_u64() <= Some(120)));
    let ids = pool.get(POOL, pool.name).await?["spec"]["providerIDList"].to_string();
    assert!(ids.contains("/100\"") && ids.contains("/199\""), "each was replaced once: {ids}");
    eprintln!("{} writes to Azure; at most {most} VMs and at least {fewest} available", writes.len());
    Ok(())
}

//! What Azure refuses or loses, as the simulator has learnt it.

use anyhow::Result;
use refit_sandbox::azure::{Effect, Fault};
use refit_sandbox::scale_sets::{BOOTSTRAP_SECRET, MACHINE, MACHINE_POOL, POOL, Pool};
use refit_sandbox::wait_until;
use serde_json::{Value, json};

use crate::bed::{Bed, azure_writes, surveys};

async fn autoscale(pool: &Pool<'_>) -> Result<()> {
    let annotations = json!({"cluster.x-k8s.io/replicas-managed-by": "autoscaler"});
    pool.patch(MACHINE_POOL, pool.name, json!({"metadata": {"annotations": annotations}})).await
}

fn profile(pool: &Pool<'_>) -> Value {
    pool.fleet.azure.get(&pool.scale_set()).unwrap()["properties"]["virtualMachineProfile"].take()
}

fn assert_none_refused(pool: &Pool<'_>) {
    assert!(azure_writes(pool).iter().all(|write| write.status < 300), "{:?}", azure_writes(pool));
}

pub async fn a_new_model_names_the_capacity_and_keeps_what_others_added(bed: &Bed) -> Result<()> {
    let extensions = json!([{"name": "own", "publisher": "p", "version": "1"}]);
    let mut pool = bed.fleet.add("model", 1, json!({"template": {"vmExtensions": extensions}})).await?;
    pool.play_until_settled(1).await?;
    autoscale(&pool).await?;
    let settings =
        json!({"publisher": "m", "type": "t", "typeHandlerVersion": "1", "enableAutomaticUpgrade": true});
    let (agent, disk) =
        (json!({"name": "by-policy", "properties": settings}), json!({"lun": 9, "createOption": "Empty"}));
    bed.fleet.azure.edit(&pool.scale_set(), |set| {
        let profile = &mut set["properties"]["virtualMachineProfile"];
        profile["extensionProfile"]["extensions"].as_array_mut().unwrap().push(agent.clone());
        profile["storageProfile"]["dataDisks"] = json!([disk]);
    })?;
    surveys(&pool, 2).await?;
    let template = json!({"image": {"id": "/images/new"}, "vmExtensions": null});
    pool.patch(POOL, pool.name, json!({"spec": {"template": template}})).await?;
    let has_image = async || profile(&pool)["storageProfile"]["imageReference"]["id"] == "/images/new";
    wait_until("the model has the image", has_image).await?;
    assert_eq!(profile(&pool)["extensionProfile"]["extensions"], json!([agent]));
    assert_eq!(profile(&pool)["storageProfile"]["dataDisks"], json!([disk]));
    assert_none_refused(&pool);
    Ok(())
}

async fn at_rest(pool: &mut Pool<'_>, replicas: usize) -> Result<()> {
    wait_until("the pool has its size, and frees no more models", async || {
        let object = pool.play_to_rest(replicas).await?;
        anyhow::ensure!(
            !object["metadata"]["annotations"]["refit.dev/models"].to_string().contains("retiring")
        );
        Ok(())
    })
    .await
}

pub async fn a_pool_grows_past_ten_join_tokens(bed: &Bed, name: &str, is_autoscaled: bool) -> Result<()> {
    let mut pool = bed.fleet.add(name, 1, json!({})).await?;
    pool.play_until_settled(1).await?;
    if is_autoscaled {
        autoscale(&pool).await?;
    }
    for replicas in 2..=12 {
        pool.fewest_available = usize::MAX;
        let token = profile(&pool)["osProfile"]["customData"].take();
        pool.store_secret(BOOTSTRAP_SECRET, "value", &format!("token {replicas}")).await?;
        if is_autoscaled {
            wait_until("the model has the token", async || {
                profile(&pool)["osProfile"]["customData"] != token
            })
            .await?;
            // The new model may start replacements, and their spare VM would pass for the autoscaler's.
            surveys(&pool, 3).await?;
            at_rest(&mut pool, replicas - 1).await?;
            bed.fleet.azure.edit(&pool.scale_set(), |set| set["sku"]["capacity"] = json!(replicas))?;
        } else {
            pool.patch(MACHINE_POOL, pool.name, json!({"spec": {"replicas": replicas}})).await?;
        }
        at_rest(&mut pool, replicas).await?;
        assert!(pool.fewest_available >= replicas - 1 && pool.most_vms <= replicas + 1);
    }
    assert_none_refused(&pool);
    let methods: Vec<_> = azure_writes(&pool).into_iter().map(|write| write.method).collect();
    assert!(methods.iter().all(|method| method != "POST"), "a VM may have been restarted undrained");
    assert!(methods.iter().filter(|method| *method == "DELETE").count() <= 6, "{methods:?}");
    pool.delete(POOL, pool.name).await
}

pub async fn the_limit_of_models_is_explained(bed: &Bed) -> Result<()> {
    let mut pool = bed.fleet.add("crowded", 1, json!({})).await?;
    pool.play_until_settled(1).await?;
    let message = "It has reached its limit of 10 models.".to_owned();
    let refusal = Effect::Refuse { status: 409, code: "OperationNotAllowed".into(), message };
    bed.fleet.azure.inject(Fault::new("PUT", &pool.scale_set(), refusal));
    pool.set_version("v1.34.0").await?;
    let says_how =
        async || pool.get(POOL, pool.name).await.unwrap().to_string().contains("az vmss update-instances");
    wait_until("the pool names the remedy", says_how).await
}

pub async fn a_lost_scale_set_is_made_again_only_once_its_machines_are_gone(bed: &Bed) -> Result<()> {
    let mut pool = bed.fleet.add("lost", 2, json!({})).await?;
    pool.play_until_settled(2).await?;
    bed.fleet.azure.remove(&pool.scale_set());
    // Nobody plays Cluster API meanwhile, so the drain goes on.
    let is_draining =
        async || pool.get(MACHINE, "workers-1").await.unwrap()["metadata"]["deletionTimestamp"].is_string();
    wait_until("the old Machines are deleted", is_draining).await?;
    surveys(&pool, 2).await?;
    assert_eq!(bed.fleet.azure.get(&pool.scale_set()), None);
    pool.play_until_settled(2).await?;
    assert_eq!(azure_writes(&pool).iter().map(|write| &*write.method).collect::<Vec<_>>(), ["PUT", "PUT"]);
    Ok(())
}

use std::sync::Arc;

use refit_azure::{Method, ResourceId};
use refit_cluster_api::names::BLOCK_MOVE;
use refit_runtime::Key;
use serde_json::{Value, json};

use super::world::{SET, UID, World, patch_of, vm, warns};
use crate::scale_sets::azure::{Missing, Outcome};
use crate::scale_sets::effect::{Effect, Target};
use crate::scale_sets::names::{CHILD_KIND, POOL_KIND};
use crate::scale_sets::pool::Needs;

const DELETES: &str = "delete the scale set, because its pool is being deleted";

fn role() -> ResourceId {
    format!("/subscriptions/s/providers/Microsoft.Authorization/roleAssignments/{UID}").parse().unwrap()
}

#[test]
fn intent_is_saved_before_the_first_write() {
    let effects = World::new(1).plan().effects;
    let [first, .., Effect::Send { .. }] = &effects[..] else { panic!("{effects:?}") };
    let write = patch_of(Target::Pool, first).unwrap();
    assert_eq!(write.object_patch()["metadata"]["finalizers"], json!(["machinepool.cluster.x-k8s.io"]));
    assert_eq!(
        [&write.status_patch()["image"]["id"], &write.status_patch()["infrastructureMachineKind"]],
        ["old", "AzureMachinePoolMachine"]
    );
}

#[test]
fn a_child_is_made_as_capz_makes_it() {
    let mut world = World::new(1);
    let long = "a".repeat(64);
    world.edit("MachinePool", &long, world.get("MachinePool", "p").clone());
    world.edit_pool(json!({"metadata": {"ownerReferences": [{"kind": "MachinePool", "name": long}]}}));
    world.run();
    let child = world.get(CHILD_KIND, "p-0");
    let labels = json!({
        "c": "owned",
        "cluster.x-k8s.io/cluster-name": "c",
        "cluster.x-k8s.io/pool-name": "hash_2W8PhQ_z",
        "azuremachinepool.infrastructure.cluster.x-k8s.io/machine-pool": "p",
    });
    assert_eq!(child["metadata"]["labels"], labels);
    assert_eq!(child["metadata"]["ownerReferences"][0]["controller"], Value::Null);
    assert_eq!(
        child["spec"],
        json!({"providerID": format!("azure://{SET}/virtualMachines/0"), "instanceID": "0"})
    );
}

#[test]
fn it_waits_for_infrastructure_and_bootstrap_data_but_stores_the_cloud_config() {
    let mut world = World::new(1);
    world.edit("Cluster", "c", json!({"status": {"infrastructureReady": false}}));
    world.remove("Secret", "boot");
    assert_eq!(world.step(), ["create Secret ns/p-azure-json"]);
    assert_eq!(world.condition(POOL_KIND, "p", "Ready"), "False/Info/WaitingForClusterInfrastructure");
    world.edit("Cluster", "c", json!({"status": {"infrastructureReady": true}}));
    assert_eq!(world.step(), [""; 0]);
    assert_eq!(world.complaint(), "waiting for the key `value` in the Secret boot");
}

#[test]
fn the_status_follows_the_scale_set() {
    for (state, ready, r#type, expected) in [
        ("Succeeded", true, "Ready", "True//"),
        ("Updating", true, "ScaleSetModelUpdated", "False/Info/ScaleSetModelOutOfDate"),
        ("Creating", false, "ScaleSetRunning", "False/Info/ScaleSetCreating"),
        ("Deleting", false, "ScaleSetRunning", "False/Info/ScaleSetDeleting"),
        ("Failed", true, "ScaleSetRunning", "False/Info/ScaleSetProvisionFailed"),
    ] {
        let mut world = World::running(1);
        world.set["properties"]["provisioningState"] = state.into();
        assert_eq!(world.step(), [""; 0]);
        let status = &world.pool()["status"];
        assert_eq!([&status["ready"], &status["provisioningState"]], [&json!(ready), &json!(state)]);
        assert_eq!(world.condition(POOL_KIND, "p", r#type), expected);
    }
    let mut world = World::running(2);
    world.set_ready(1, false);
    world.step();
    assert_eq!(world.condition(POOL_KIND, "p", "Ready"), "False/Info/ScaleSetScalingUp");
    assert_eq!(world.pool()["status"]["provisioningState"], "Updating");
}

#[test]
fn an_id_leaves_the_list_only_with_its_vm_and_its_child() {
    let mut world = World::running(2);
    let both = world.pool()["spec"]["providerIDList"].clone();
    let child = world.get(CHILD_KIND, "p-1").clone();
    world.vms.remove(&1);
    world.remove(CHILD_KIND, "p-1");
    world.step();
    assert_eq!(world.pool()["spec"]["providerIDList"], both, "a page may have skipped it");
    world.missing.insert(vm(1), Missing::Gone);
    world.edit(CHILD_KIND, "p-1", child);
    world.step();
    assert_eq!(world.pool()["spec"]["providerIDList"], both);
    world.remove(CHILD_KIND, "p-1");
    world.step();
    assert_eq!(world.pool()["spec"]["providerIDList"], json!([both[0]]));
}

#[test]
fn an_unknown_size_fails_the_pool_until_it_is_corrected() {
    let mut world = World::running(1);
    world.edit_template(json!({"vmSize": "typo"}));
    assert_eq!(world.step(), [""; 0]);
    assert_eq!(world.pool()["status"]["failureReason"], "InvalidConfiguration");
    world.edit_template(json!({"vmSize": "small"}));
    world.step();
    assert_eq!(world.pool()["status"]["failureReason"], Value::Null);

    world.edit_pool(
        json!({"status": {"failureMessage": "theirs"}, "spec": {"template": {"vmSize": "large"}}}),
    );
    assert_eq!(world.step(), [""; 0]);
    assert_eq!(world.condition(POOL_KIND, "p", "Ready"), "False/Error/Halted");
}

#[test]
fn a_pause_stops_everything_and_lets_the_pool_move() {
    let mut world = World::running(1);
    world.edit("Cluster", "c", json!({"spec": {"paused": true}}));
    world.mark_deleted(POOL_KIND, "p");
    world.mark_deleted(CHILD_KIND, "p-0");
    assert_eq!(world.step(), [""; 0]);
    assert_eq!(
        (world.reconcile(), &world.pool()["metadata"]["annotations"][BLOCK_MOVE]),
        (Vec::new(), &Value::Null)
    );
}

#[test]
fn the_role_is_assigned_once() {
    let mut world = World::new(1);
    world.edit_pool(json!({"spec": {"identity": "SystemAssigned"}}));
    world.run();
    world.set["identity"]["principalId"] = json!("nodes");
    world.distort = |it| Arc::make_mut(it.azure.survey.as_mut().unwrap()).role = Some((role(), Ok(None)));
    let write = world.write().unwrap();
    assert_eq!(write.resource(), &role());
    let definition = write.body().unwrap()["properties"]["roleDefinitionId"].as_str().unwrap();
    assert!(definition.ends_with("/roleDefinitions/b24988ac-6180-42a0-ab88-20f7382dd24c"));
    world.record(role(), Method::Put, "", Outcome::Succeeded);
    assert_eq!(world.write(), None);
}

#[test]
fn deletion_takes_the_scale_set_then_the_machines_even_without_a_machine_pool() {
    let mut world = World::running(1);
    world.remove("MachinePool", "p");
    world.mark_deleted(POOL_KIND, "p");
    assert_eq!(world.step(), [DELETES]);
    world.record(SET.parse().unwrap(), Method::Delete, DELETES, Outcome::Failed("locked".into()));
    assert_eq!((world.step(), world.complaint()), (Vec::new(), "scalesets failed to delete. err: locked"));

    world.set = Value::Null;
    assert_eq!(world.step(), ["delete Machine ns/p-0: its pool is being deleted"]);
    world.mark_deleted(CHILD_KIND, "p-0");
    assert_eq!(world.step(), [""; 0]);
    assert_eq!(world.get(CHILD_KIND, "p-0")["metadata"]["finalizers"], json!([]));
    world.remove(CHILD_KIND, "p-0");
    world.step();
    assert_eq!(world.pool()["metadata"]["finalizers"], json!([]));
}

#[test]
fn only_a_survey_from_after_the_deletion_shows_that_there_is_no_scale_set() {
    let mut world = World::new(1);
    world.step();
    world.mark_deleted(POOL_KIND, "p");
    world.distort = |it| it.azure.surveyed_at -= jiff::SignedDuration::from_secs(1);
    world.step();
    assert!(world.pool()["metadata"]["finalizers"] != json!([]) && world.plan().wake_at.is_some());
    world.distort = |_| {};
    world.step();
    assert_eq!(world.pool()["metadata"]["finalizers"], json!([]));
}

#[test]
fn deletion_finishes_without_a_cluster_and_says_what_may_remain() {
    let mut world = World::running(0);
    world.remove("Cluster", "c");
    world.mark_deleted(POOL_KIND, "p");
    let effects = world.reconcile();
    let [only] = &effects[..] else { panic!("{effects:?}") };
    let write = patch_of(Target::Pool, only).unwrap();
    assert_eq!(write.object_patch()["metadata"]["finalizers"], json!([]));
    assert!(warns("ScaleSetLeft", write));
}

#[test]
fn a_pool_that_never_reached_azure_can_be_deleted_whatever_stopped_it() {
    for (kind, name, spec) in [
        ("Cluster", "c", json!({"infrastructureRef": null})),
        ("Cluster", "c", json!({"infrastructureRef": {"kind": "DockerCluster"}})),
        ("AzureCluster", "c", json!({"subscriptionID": null})),
        ("Identity", "i", json!({"type": "ServicePrincipal", "clientSecret": {"name": "credential"}})),
    ] {
        let mut world = World::new(1);
        world.edit(kind, name, json!({"spec": spec}));
        world.step();
        world.mark_deleted(POOL_KIND, "p");
        assert_eq!((world.write(), &world.pool()["metadata"]["finalizers"]), (None, &json!([])), "{spec}");
    }
}

#[test]
fn a_pool_that_lost_its_status_in_a_move_does_not_abandon_its_scale_set() {
    let mut world = World::running(1);
    world.edit_pool(json!({"status": null}));
    world.remove("Identity", "i");
    world.mark_deleted(POOL_KIND, "p");
    assert_eq!(world.step(), [""; 0]);
    assert_eq!(world.condition(POOL_KIND, "p", "Ready"), "False/Error/IdentityRefused");
}

#[test]
fn a_long_windows_name_is_shortened() {
    let mut world = World::new(1);
    world.edit_template(json!({"osDisk": {"osType": "Windows"}}));
    world.edit(POOL_KIND, "cluster-mp-win", world.pool().clone());
    let needs = Needs::of(&world.snapshot(), &Key::new("ns", "cluster-mp-win"));
    assert_eq!(needs.unwrap().poll_spec.unwrap().target.set.name(), "win-p-win");
}

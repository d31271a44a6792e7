use refit_azure::{Method, Operation, Polling};
use refit_runtime::Unknown;
use serde_json::{Value, json};

use super::world::{SET, World, patch_of, vm, warns};
use crate::scale_sets::azure::{Missing, Outcome};
use crate::scale_sets::effect::Target;
use crate::scale_sets::names::{CHILD_KIND, DELETE_MACHINE, NODE_HEALTHY, POOL_KIND, VM_RUNNING};

const DELETES: &str = "delete the VM of p-0, which Cluster API has let go";

fn status(world: &World) -> &Value {
    &world.get(CHILD_KIND, "p-0")["status"]
}

#[test]
fn readiness_follows_the_node_and_ends_with_it() {
    let mut world = World::running(1);
    assert_eq!(
        (&status(&world)["ready"], &*world.condition(CHILD_KIND, "p-0", "Ready")),
        (&json!(true), "True//")
    );
    world.set_ready(0, false);
    world.step();
    assert_eq!(world.condition(CHILD_KIND, "p-0", NODE_HEALTHY), "False/Warning/NodeConditionsFailed");
    world.set_ready(0, true);
    world.step();
    world.remove("Node", "p-0");
    world.step();
    assert_eq!(world.condition(CHILD_KIND, "p-0", "Ready"), "False/Error/NodeNotFound");
    assert_eq!([&status(&world)["ready"], &world.pool()["status"]["replicas"]], [&json!(false), &json!(0)]);

    world.edit(CHILD_KIND, "p-0", json!({"status": {"nodeRef": null}}));
    world.step();
    assert_eq!(world.condition(CHILD_KIND, "p-0", NODE_HEALTHY), "False/Info/NodeProvisioning");
}

#[test]
fn an_unreachable_cluster_changes_no_report() {
    let mut world = World::running(1);
    world.distort = |snapshot| snapshot.nodes = Err(Unknown::Failed("no route".into()));
    assert!(!world.reconcile().iter().any(|effect| patch_of(Target::Child, effect).is_some()));
    assert_eq!((world.complaint(), &world.pool()["status"]["replicas"]), ("no route", &json!(1)));
}

#[test]
fn a_vm_that_is_gone_is_not_ready_and_loses_its_machine() {
    let mut world = World::running(1);
    world.vms.clear();
    assert_eq!(world.step(), [""; 0], "the listing alone is not believed");
    world.missing.insert(vm(0), Missing::Gone);
    assert_eq!(world.step(), ["delete Machine ns/p-0: its VM is gone"]);
    assert_eq!(status(&world)["ready"], false);
}

#[test]
fn a_node_name_that_passed_to_another_vm_is_not_trusted() {
    let mut world = World::running(1);
    world.edit("Node", "p-0", json!({"spec": {"providerID": vm(7).provider_id()}}));
    world.edit("Node", "renamed", json!({"spec": {"providerID": vm(0).provider_id()}}));
    world.step();
    assert_eq!(
        [&status(&world)["nodeRef"]["name"], &status(&world)["ready"]],
        [&json!("renamed"), &json!(false)]
    );
}

#[test]
fn ids_match_in_any_case_and_take_the_nodes_spelling() {
    let mut world = World::running(1);
    let spelling = format!("azure://{}", vm(0).as_str().to_uppercase());
    world.edit("Node", "p-0", json!({"spec": {"providerID": spelling}}));
    assert_eq!(world.step(), [""; 0]);
    assert_eq!(world.get(CHILD_KIND, "p-0")["spec"]["providerID"], spelling);

    world.distort = |snapshot| snapshot.nodes = Err(Unknown::NotYet);
    world.step();
    assert_eq!(world.pool()["spec"]["providerIDList"], json!([spelling]));
}

#[test]
fn an_edited_provider_id_is_put_back_and_deletes_no_other_vm() {
    let mut world = World::running(2);
    let edited = json!({"spec": {"providerID": vm(1).provider_id()}});
    world.edit(CHILD_KIND, "p-0", edited.clone());
    world.step();
    assert_eq!(world.get(CHILD_KIND, "p-0")["spec"]["providerID"], vm(0).provider_id());
    world.edit(CHILD_KIND, "p-0", edited);
    world.mark_deleted(CHILD_KIND, "p-0");
    assert_eq!(world.write().unwrap().resource(), &vm(0));
}

#[test]
fn a_vm_outside_the_scale_set_is_never_deleted() {
    let mut world = World::running(1);
    let (mut forged, foreign) = (
        world.get(CHILD_KIND, "p-0").clone(),
        SET.replace("virtualMachineScaleSets/p", "virtualMachines/db"),
    );
    forged["spec"]["providerID"] = format!("azure://{foreign}").into();
    world.edit(CHILD_KIND, "forged", forged);
    world.missing.insert(foreign.parse().unwrap(), Missing::Stranger);
    assert_eq!(world.step(), [""; 0]);
    assert!(world.complaint().starts_with("forged names a VM that is not in the scale set"));
    world.mark_deleted(CHILD_KIND, "forged");
    assert_eq!([world.write(), world.write()], [None, None]);
    assert_eq!(world.get(CHILD_KIND, "forged")["metadata"]["finalizers"], json!([]));
}

#[test]
fn bootstrap_and_failure_are_reported() {
    let mut world = World::running(1);
    for (state, expected) in [
        ("Creating", "False/Info/BootstrapInProgress"),
        ("Failed", "False/Info/BootstrapFailed"),
        ("Succeeded", "True//"),
        ("Updating", "True//"),
    ] {
        let id = format!("{}/extensions/capz.linux.bootstrapping", vm(0));
        world.vms.get_mut(&0).unwrap()["resources"] =
            json!([{"id": id, "properties": {"provisioningState": state}}]);
        world.step();
        assert_eq!(world.condition(CHILD_KIND, "p-0", "BootstrapSucceeded"), expected, "{state}");
    }
    world.set_state(0, "Failed");
    let effects = world.reconcile();
    assert!(effects.iter().filter_map(|it| patch_of(Target::Child, it)).any(|it| warns("FailedVMState", it)));
    assert_eq!(status(&world)["failureReason"], Value::Null, "Cluster API would never clear it");
    assert_eq!(world.condition(CHILD_KIND, "p-0", "VMRunning"), "False/Warning/VMProvisionFailed");
    assert!(world.get("Machine", "p-0")["metadata"]["deletionTimestamp"].is_string());
}

#[test]
fn the_delete_annotation_comes_and_goes_with_the_machines() {
    let mut world = World::running(1);
    let annotate = |value: Value| json!({"metadata": {"annotations": {DELETE_MACHINE: value}}});
    let manager =
        |value: &str| json!({"metadata": {"annotations": {"cluster.x-k8s.io/replicas-managed-by": value}}});
    world.edit("MachinePool", "p", manager("autoscaler"));
    world.edit("Machine", "p-0", annotate(json!("")));
    world.step();
    assert_eq!(world.get(CHILD_KIND, "p-0")["metadata"]["annotations"][DELETE_MACHINE], "true");

    world.edit("Machine", "p-0", annotate(Value::Null));
    world.edit("MachinePool", "p", manager("false"));
    assert_eq!(world.step(), [""; 0]);
    assert_eq!(world.get(CHILD_KIND, "p-0")["metadata"]["annotations"], json!({}));

    world.edit(CHILD_KIND, "p-0", annotate(json!("mine")));
    assert_eq!(world.step(), ["delete Machine ns/p-0: it has the delete-machine annotation"]);
}

#[test]
fn a_deletion_is_stored_retried_and_finished() {
    let mut world = World::running(1);
    world.mark_deleted(CHILD_KIND, "p-0");
    assert_eq!(world.step(), [DELETES]);

    let polling = Polling::Status("https://arm.test/1".into());
    let operation = Operation { method: Method::Delete, resource: vm(0), polling };
    world.record(vm(0), Method::Delete, DELETES, Outcome::Running).operation = Some(operation.clone());
    assert_eq!(world.step(), [""; 0]);
    assert_eq!(status(&world)["longRunningOperationStates"][0]["serviceName"], "scalesetvms");
    world.attempts.clear();
    assert_eq!(world.reconcile(), [], "after a restart, the stored operation stands");

    world.record(vm(0), Method::Delete, DELETES, Outcome::Failed("locked".into())).operation =
        Some(operation);
    assert_eq!(world.step(), [""; 0], "it backs off");
    assert_eq!(world.condition(CHILD_KIND, "p-0", VM_RUNNING), "False/Error/DeletionFailed");
    assert_eq!(world.complaint(), "cannot delete the VM of p-0: locked");
    assert_eq!(
        [&status(&world)["longRunningOperationStates"], &status(&world)["provisioningState"]],
        [&json!([]), &json!("Deleting")]
    );

    world.attempts.clear();
    let write = world.write().unwrap();
    world.serve(&write);
    world.step();
    assert_eq!(world.condition(CHILD_KIND, "p-0", VM_RUNNING), "False/Info/Deleted");
    world.step();
    assert_eq!(world.get(CHILD_KIND, "p-0")["metadata"]["finalizers"], json!([]));
}

#[test]
fn an_operation_that_ends_under_a_newer_link_than_the_stored_one_is_over() {
    fn at(link: &str) -> Operation {
        let polling = Polling::Location(format!("https://arm.test/{link}"));
        Operation { method: Method::Delete, resource: vm(0), polling }
    }
    let mut world = World::running(1);
    world.mark_deleted(CHILD_KIND, "p-0");
    world.record(vm(0), Method::Delete, "", Outcome::Running).operation = Some(at("first"));
    world.step();
    world.record(vm(0), Method::Delete, "", Outcome::Failed("locked".into())).operation = Some(at("second"));
    assert_eq!(world.step(), [""; 0], "until the poller has seen it, it may be someone else's");
    world.distort = |snapshot| snapshot.azure.considered = [at("first")].into();
    assert_eq!(world.step(), [DELETES]);
    assert_eq!(status(&world)["longRunningOperationStates"], json!([]));
}

#[test]
fn an_orphan_is_released_but_not_while_pools_are_unknown() {
    let mut world = World::running(1);
    world.remove(POOL_KIND, "p");
    world.distort = |snapshot| snapshot.pools = Err(Unknown::NotYet);
    assert_eq!(world.reconcile(), []);
    world.distort = |_| {};
    world.step();
    assert_eq!(world.get(CHILD_KIND, "p-0")["metadata"]["finalizers"], json!([]));
}

#[test]
fn a_node_is_followed_while_azure_cannot_be_read() {
    let mut world = World::running(1);
    world.distort = |snapshot| snapshot.azure.survey = Err(Unknown::Failed("throttled".into()));
    world.set_ready(0, false);
    world.step();
    assert_eq!(status(&world)["ready"], false);
}

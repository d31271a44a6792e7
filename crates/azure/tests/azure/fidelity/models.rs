//! The client reading what Azure and Microsoft wrote, which the simulator only passes through.

use refit_azure::model::{
    Machine, NetworkInterface, Resource, ScaleSet, ScaleSetInstance, Subnet, VirtualMachine, VmExtension,
};
use refit_azure::{Error, Kind, Method, Operation, Polling, Progress, ResourceId};
use refit_sandbox::azure::{Fault, LOCATION, SUBSCRIPTION};
use serde_json::Value;

use super::recording::{self, Interaction};
use super::upstream_file;
use crate::world::{World, reply};

async fn id_read<R: Resource>(
    world: &World,
    id: &ResourceId,
    id_of: fn(R) -> ResourceId,
) -> Option<ResourceId> {
    world.client.get(id).await.unwrap().map(id_of)
}

#[tokio::test]
async fn every_recorded_resource_and_absence_is_understood() {
    let world = World::new().await;
    let mut understood = 0;
    for name in [
        "cpa-interface",
        "cpa-subnet",
        "cpa-virtualmachine",
        "cpa-virtualmachinescalesetvm",
        "aso-Test_Compute_VM_20220301_CRUD",
        "aso-Test_Compute_VMSS_20220301_CRUD",
    ] {
        let Some(interactions) = recording::load(name) else { return };
        for Interaction { request, response } in interactions {
            let Ok(id) = request.path().parse::<ResourceId>() else { continue };
            if request.method == "DELETE" || ![200, 201, 404].contains(&response.code) {
                continue;
            }
            let answer = Fault::new("GET", "", reply(response.code, &[], &response.body));
            let answer = world.azure.inject(answer);
            let read = match id.kind() {
                Some(Kind::VirtualMachine) => {
                    Some(id_read(&world, &id, |read: VirtualMachine| read.id).await)
                }
                Some(Kind::VmExtension) => Some(id_read(&world, &id, |read: VmExtension| read.id).await),
                Some(Kind::ScaleSet) => Some(id_read(&world, &id, |read: ScaleSet| read.id).await),
                Some(Kind::ScaleSetInstance) => {
                    Some(id_read(&world, &id, |read: ScaleSetInstance| read.0.id).await)
                }
                Some(Kind::NetworkInterface) => {
                    Some(id_read(&world, &id, |read: NetworkInterface| read.id).await)
                }
                Some(Kind::Subnet) => Some(id_read(&world, &id, |read: Subnet| read.id).await),
                _ => None,
            };
            answer.lift();
            if let Some(read) = read {
                assert_eq!(read, (response.code != 404).then_some(id), "{name}");
                understood += 1;
            }
        }
    }
    assert_eq!(understood, 49);
}

#[tokio::test]
async fn aks_operations_are_judged_by_their_status_alone() {
    let Some(interactions) = recording::load("aso-Test_AKS_ManagedCluster_20250801_CRUD") else { return };
    let world = World::new().await;
    let polling = Polling::Status(format!("{}/operation", world.azure.endpoint()));
    let operation = Operation { method: Method::Put, resource: world.group.clone(), polling };
    let mut with_errors = 0;
    for Interaction { response, .. } in interactions.iter().filter(|recorded| recorded.request.is_poll()) {
        let body = response.json();
        let Some(status) = body["status"].as_str() else { continue };
        world.once("GET", "", reply(200, &[], &body));
        let progress = world.client.poll(&operation).await.unwrap();
        assert_eq!(progress == Progress::Succeeded, status == "Succeeded", "{body}");
        assert!(!matches!(progress, Progress::Failed(_)), "{body}");
        with_errors += usize::from(body["error"].is_object());
    }
    assert!(with_errors > 0);
}

#[tokio::test]
async fn microsofts_examples_are_understood() {
    let world = World::new().await;
    let serve = |file| {
        let example: Value = serde_json::from_str(&upstream_file(file)?).unwrap();
        world.once("GET", "", reply(200, &[], &example["responses"]["200"]["body"]));
        Some(())
    };
    let client = &world.client;

    let Some(()) = serve("examples/MachineCreate_Update.json") else { return };
    let pool = world.id(Kind::ManagedCluster, "c").child(Kind::AgentPool, "p").unwrap();
    let machine: Machine = world.read(&pool.child(Kind::Machine, "m").unwrap()).await;
    assert_eq!(machine.properties.tags.get("name1"), Some("val1"));

    serve("examples/NodeImageVersions_List.json");
    assert_eq!(client.node_image_versions(SUBSCRIPTION, LOCATION).await.unwrap()[1].os, "AKSUbuntu");

    // Its first page is read, and its link to another host is not followed.
    serve("examples/CommunityGalleryImageVersion_List.json");
    let versions = client.community_image_versions(SUBSCRIPTION, LOCATION, "g", "i").await;
    assert!(matches!(versions, Err(Error::ForeignLink { .. })));

    serve("examples-2021/ListAvailableResourceSkusForARegion.json");
    let size = client.vm_sizes(SUBSCRIPTION, "westus").await.unwrap().remove(0);
    assert_eq!((size.capability("MemoryGB"), size.zones("westus")), (Some("0.75"), ["1", "2"].into()));
    assert_eq!(
        ["1", "2"].map(|zone| size.supports_in_zone("UltraSSDAvailable", "westus", zone)),
        [false, true]
    );

    serve("examples-2021/GetVirtualMachineScaleSetVMWithUserData.json");
    let instance = world.id(Kind::ScaleSet, "s").child(Kind::ScaleSetInstance, "0").unwrap();
    let ScaleSetInstance(instance) = world.read(&instance).await;
    assert_eq!(instance.properties.latest_model_applied, Some(true));
    assert_eq!(instance.extensions[0].id.name(), "CustomScriptExtension-DSC");
}

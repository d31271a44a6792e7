use refit_azure::model::{Identity, Machine, VirtualMachine};
use refit_azure::{Error, Kind, Reason, ResourceId, Write};
use refit_sandbox::azure::{Effect, Fault, Options};
use refit_sandbox::wait_until;
use serde_json::{Value, json};

use crate::world::{GROUP, World, retag, tags};

async fn change_identities(
    world: &World,
    id: &ResourceId,
    add: &[&ResourceId],
    remove: &[&ResourceId],
) -> Identity {
    let vm: VirtualMachine = world.read(id).await;
    let change = vm.identity.change(add.iter().copied(), remove.iter().copied());
    world.client.apply(&Write::update(id, None, change.as_ref()).if_match(vm.etag.as_deref())).await.unwrap();
    world.read::<VirtualMachine>(id).await.identity
}

#[tokio::test]
async fn identities_come_and_go_and_the_system_identity_stays() {
    let world = World::new().await;
    let (ours, theirs) = (world.identity("Ours"), world.identity("Theirs"));
    let fields = json!({"identity": {"type": "SystemAssigned, UserAssigned", "userAssignedIdentities": {theirs.as_str(): {}}}});
    let vm: ResourceId = world.azure.add_virtual_machine(GROUP, "a", fields).unwrap().parse().unwrap();
    let before = world.read::<VirtualMachine>(&vm).await.identity;
    let holding = |ids: &[&ResourceId]| Identity {
        user_assigned: ids.iter().copied().cloned().collect(),
        ..before.clone()
    };
    assert!(before.principal_id.is_some());

    assert_eq!(change_identities(&world, &vm, &[&ours], &[]).await, holding(&[&ours, &theirs]));
    assert_eq!(change_identities(&world, &vm, &[], &[&ours]).await, holding(&[&theirs]));
    assert_eq!(change_identities(&world, &vm, &[], &[&theirs]).await, holding(&[]));
}

#[tokio::test]
async fn a_patch_replaces_all_tags() {
    let world = World::new().await;
    let vm = world.add_vm("a");
    let extension = vm.child(Kind::VmExtension, "billing").unwrap();
    world.azure.put(extension.as_str(), json!({"tags": {"Theirs": "x"}})).unwrap();

    for id in [world.id(Kind::NetworkInterface, "a"), world.id(Kind::Disk, "a"), extension, vm.clone()] {
        world.client.apply(&retag(&id, "blue")).await.unwrap();
        assert_eq!(world.stored(&id)["tags"], json!({"team": "blue"}), "{id}");
    }
    assert_eq!(world.read::<VirtualMachine>(&vm).await.extensions[0].tags, tags(&[("team", "blue")]));
}

#[tokio::test]
async fn a_write_planned_on_an_old_read_changes_nothing() {
    let world = World::new().await;
    let vm: VirtualMachine = world.read(&world.add_vm("a")).await;
    world.azure.edit(vm.id.as_str(), |vm| vm["tags"]["new"] = "y".into()).unwrap();
    let error = world.client.apply(&retag(&vm.id, "blue").if_match(vm.etag.as_deref())).await.unwrap_err();
    assert_eq!(error.reason(), Reason::Outdated);
    assert_eq!(world.stored(&vm.id)["tags"], json!({"Theirs": "x", "new": "y"}));
}

#[tokio::test]
async fn a_machine_is_put_back_with_fields_that_refit_does_not_know() {
    let world = World::new().await;
    let pool = world.id(Kind::ManagedCluster, "c").child(Kind::AgentPool, "p").unwrap();
    let (id, vm) = (pool.child(Kind::Machine, "m").unwrap(), world.add_vm("a"));
    let body = json!({"zones": ["1"], "properties": {"resourceId": vm, "kubernetes": {"maxPods": 30}}});
    world.azure.put(id.as_str(), body).unwrap();
    let mut expected = world.stored(&id);

    let machine = world.client.list::<Machine>(&pool).await.unwrap().remove(0);
    assert_eq!(machine.properties.resource_id, Some(vm));
    let write = Write::replace_machine_tags(&machine, &tags(&[("team", "blue")]));
    world.client.apply(&write).await.unwrap();
    let stored = world.stored(&id);
    expected["properties"]["tags"] = json!({"team": "blue"});
    expected["properties"]["eTag"] = stored["properties"]["eTag"].clone();
    assert_eq!(stored, expected);
    assert_eq!(world.client.apply(&write).await.unwrap_err().reason(), Reason::Outdated);
}

#[tokio::test]
async fn a_write_prints_as_the_request_that_it_sends() {
    let world = World::new().await;
    let write = retag(&world.add_vm("a"), "blue\n").if_match(Some("\"1\""));
    world.client.apply(&write).await.unwrap();
    let sent = world.azure.requests().remove(0);
    let etag = sent.if_match.unwrap();
    assert_eq!(write.to_string(), format!("{} {} (If-Match: {etag}) {}", sent.method, sent.path, sent.body));
}

#[tokio::test]
async fn deleting_what_is_gone_succeeds() {
    let world = World::new().await;
    let delete = Write::delete(&world.add_vm("a")).forced();
    for _ in 0..2 {
        world.client.apply(&delete).await.unwrap();
    }
    assert_eq!(world.azure.get(world.id(Kind::Disk, "a").as_str()), None::<Value>);
    world.azure.remove(world.group.as_str());
    world.client.apply(&delete).await.unwrap();
    assert_eq!(world.statuses(), [202, 200, 204, 404]);
    assert_eq!(world.azure.requests()[0].query["forceDeletion"], "true");
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_is_not_sent_again() {
    let world = World::new().await;
    let vm = world.add_vm("a");
    world.once("PATCH", "", Effect::LoseReply);
    assert!(matches!(world.client.apply(&retag(&vm, "blue")).await, Err(Error::Unreachable(_))));
    assert_eq!((world.stored(&vm)["tags"].clone(), world.statuses()), (json!({"team": "blue"}), vec![200]));
}

#[tokio::test]
async fn a_replica_that_may_not_write_can_still_read() {
    let world = World::new().await;
    let (vm, follower) = (world.add_vm("a"), world.client.clone().writing_while(|| false));
    assert_eq!(follower.apply(&retag(&vm, "blue")).await, Err(Error::Withheld));
    assert!(follower.get::<VirtualMachine>(&vm).await.unwrap().is_some());
    assert_eq!(world.statuses(), [200]);
}

#[tokio::test]
async fn a_write_that_hangs_holds_up_no_other_vm() {
    let world = World::new().await;
    let (stuck, free) = (world.add_vm("stuck"), world.add_vm("free"));
    let held = world.azure.inject(Fault::new("PATCH", "/stuck?", Effect::HoldRequest));
    let meanwhile = async {
        wait_until("the write hangs", async || held.hits() == 1).await.unwrap();
        world.client.apply(&retag(&free, "blue")).await.unwrap();
        assert_eq!(world.stored(&stuck)["tags"], json!({"Theirs": "x"}));
        held.lift();
    };
    let write = retag(&stuck, "blue");
    assert_eq!(tokio::join!(world.client.apply(&write), meanwhile).0, Ok(()));
}

#[tokio::test]
async fn writes_to_one_vm_take_turns() {
    let operation_time = std::time::Duration::from_millis(200);
    let world = World::with(Options { operation_time, ..Options::default() }).await;
    let vm = world.add_vm("a");
    let (first, second) = (retag(&vm, "red"), retag(&vm, "blue"));
    assert_eq!(tokio::join!(world.client.apply(&first), world.client.apply(&second)), (Ok(()), Ok(())));
    assert_eq!(world.stored(&vm)["tags"], json!({"team": "blue"}));
}

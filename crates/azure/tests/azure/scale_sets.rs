use refit_azure::model::{
    Identity, ProvisioningState, RoleAssignment, RoleGrant, ScaleSet, ScaleSetInstance, ScaleSetSpec,
    VirtualMachine,
};
use refit_azure::{Kind, Reason, ResourceId, Secret, Write};
use refit_sandbox::azure::{Effect, Fault, LOCATION, Options, SUBSCRIPTION};
use serde_json::{Value, json};

use crate::world::World;

const JOIN_TOKEN: &str = "am9pbi10b2tlbg==";
const MODES: [&str; 2] = ["Uniform", "Flexible"];

/// Every field that a machine pool can set.
fn wire(mode: &str) -> Value {
    let link = |path| json!({"id": format!("/subscriptions/s/resourceGroups/g/providers/{path}")});
    let ip = json!({"name": "ipConfig0", "properties": {
        "primary": true,
        "privateIPAddressVersion": "IPv4",
        "subnet": link("Microsoft.Network/virtualNetworks/v/subnets/s"),
        "loadBalancerBackendAddressPools": [link("Microsoft.Network/loadBalancers/l/backendAddressPools/p")],
    }});
    let nic = json!({"primary": true, "enableIPForwarding": true, "enableAcceleratedNetworking": false, "ipConfigurations": [ip]});
    let storage = json!({
        "imageReference": {"publisher": "p", "offer": "o", "sku": "s", "version": "1"},
        "osDisk": {"osType": "Linux", "createOption": "FromImage", "caching": "ReadOnly", "diskSizeGB": 30,
            "diffDiskSettings": {"option": "Local"},
            "managedDisk": {"storageAccountType": "Premium_LRS",
                "diskEncryptionSet": link("Microsoft.Compute/diskEncryptionSets/d")}},
        "dataDisks": [{"name": "pool_etcd", "lun": 0, "createOption": "Empty", "diskSizeGB": 256}],
    });
    let profile = json!({
        "osProfile": {"computerNamePrefix": "pool", "adminUsername": "capi", "customData": JOIN_TOKEN,
            "linuxConfiguration": {"disablePasswordAuthentication": true,
                "ssh": {"publicKeys": [{"path": "/keys", "keyData": "ssh-rsa A"}]}}},
        "storageProfile": storage,
        "networkProfile": {"networkApiVersion": "2020-11-01",
            "networkInterfaceConfigurations": [{"name": "pool-nic-0", "properties": nic}]},
        "extensionProfile": {"extensions": [{"name": "Boot", "properties":
            {"publisher": "p", "type": "Boot", "typeHandlerVersion": "1.0", "settings": {"a": "b"}}}]},
        "diagnosticsProfile": {"bootDiagnostics": {"enabled": true}},
        "securityProfile": {"encryptionAtHost": true},
        "scheduledEventsProfile": {"terminateNotificationProfile": {"enable": true, "notBeforeTimeout": "PT5M"}},
        "priority": "Spot", "evictionPolicy": "Delete", "billingProfile": {"maxPrice": 0.5},
    });
    json!({
        "location": LOCATION, "zones": ["1", "2"], "tags": {"Name": "pool"},
        "sku": {"name": "Small", "tier": "Standard", "capacity": 2},
        "plan": {"name": "s", "publisher": "p", "product": "o"},
        "properties": {
            "orchestrationMode": mode, "upgradePolicy": {"mode": "Manual"}, "overprovision": false,
            "singlePlacementGroup": false, "zoneBalance": true, "platformFaultDomainCount": 1,
            "additionalCapabilities": {"ultraSSDEnabled": true}, "virtualMachineProfile": profile,
        },
    })
}

fn spec(json: Value) -> ScaleSetSpec {
    serde_json::from_value(json).unwrap()
}

struct Pool {
    world: World,
    id: ResourceId,
}

impl Pool {
    async fn create(mode: &str) -> Self {
        let world = World::with(Options { page_size: 2, ..Options::default() }).await;
        world.add_vm("bystander");
        let pool = Self { id: world.id(Kind::ScaleSet, "Pool"), world };
        let identity = Identity { system_assigned: true, ..Identity::default() };
        pool.apply(Write::put_scale_set(&pool.id, &spec(wire(mode)), &identity).if_absent()).await;
        pool
    }

    async fn apply(&self, write: Write) {
        self.world.client.apply(&write).await.unwrap();
    }

    fn update(&self, change: Value) -> Write {
        Write::update_scale_set(&self.id, &spec(change), None)
    }

    async fn members(&self) -> Vec<VirtualMachine> {
        self.world.client.members(&self.world.read(&self.id).await).await.unwrap()
    }

    async fn each<T>(&self, field: impl Fn(&VirtualMachine) -> T) -> Vec<T> {
        self.members().await.iter().map(field).collect()
    }

    fn capacity(&self) -> Value {
        self.world.stored(&self.id)["sku"]["capacity"].clone()
    }
}

#[tokio::test]
async fn a_new_set_has_its_members_and_every_field_survives() {
    for mode in MODES {
        let pool = Pool::create(mode).await;
        let mut sent = pool.world.azure.requests().remove(0).body;
        assert_eq!(sent.as_object_mut().unwrap().remove("identity"), Some(json!({"type": "SystemAssigned"})));
        assert_eq!(sent, wire(mode));

        let mut expected = spec(sent);
        expected.properties.provisioning_state = Some(ProvisioningState::Succeeded);
        expected
            .properties
            .virtual_machine_profile
            .as_mut()
            .unwrap()
            .os_profile
            .as_mut()
            .unwrap()
            .custom_data = None;
        assert_eq!(pool.world.read::<ScaleSet>(&pool.id).await.spec, expected);

        let names = if mode == "Uniform" { ["0", "1"] } else { ["Pool_00000000", "Pool_00000001"] };
        assert_eq!(pool.each(|member| member.id.name().to_owned()).await, names);
        assert_eq!(pool.each(|member| member.zones.concat()).await, ["1", "2"]);
        let again = Write::put_scale_set(&pool.id, &spec(wire(mode)), &Identity::default()).if_absent();
        assert_eq!(pool.world.client.apply(&again).await.unwrap_err().reason(), Reason::Outdated);
    }
}

#[tokio::test]
async fn a_new_model_reaches_only_new_members() {
    for mode in MODES {
        let pool = Pool::create(mode).await;
        let mut next = wire(mode);
        next["sku"] = json!({"name": "Large", "capacity": 3});
        next["properties"]["virtualMachineProfile"] =
            json!({"storageProfile": {"imageReference": {"id": "new"}}});
        pool.apply(Write::put_scale_set(&pool.id, &spec(next), &Identity::default())).await;

        assert_eq!(pool.each(|member| member.size().unwrap().to_owned()).await, ["Small", "Small", "Large"]);
        let image =
            |member: &VirtualMachine| member.properties.storage_profile.image_reference.clone().unwrap().id;
        assert_eq!(pool.each(image).await, [None, None, Some("new".into())]);
        let latest = [false, false, true].map(|latest| (mode == "Uniform").then_some(latest));
        assert_eq!(pool.each(|member| member.properties.latest_model_applied).await, latest);
    }
}

#[tokio::test]
async fn custom_data_is_refreshed_without_undoing_someone_elses_scaling() {
    let pool = Pool::create("Uniform").await;
    pool.world.azure.edit(pool.id.as_str(), |set| set["sku"]["capacity"] = 5.into()).unwrap();
    pool.apply(
        pool.update(json!({"properties": {"virtualMachineProfile": {"osProfile": {"customData": "bmV3"}}}})),
    )
    .await;
    let profile = &pool.world.stored(&pool.id)["properties"]["virtualMachineProfile"];
    assert_eq!((&profile["osProfile"]["customData"], &profile["priority"]), (&json!("bmV3"), &json!("Spot")));
    assert_eq!(pool.members().await.len(), 5);
}

#[tokio::test]
async fn deleting_members_lowers_the_capacity_and_deleting_the_set_takes_the_rest() {
    for mode in MODES {
        let pool = Pool::create(mode).await;
        pool.apply(pool.update(json!({"sku": {"capacity": 4}}))).await;
        let ids = pool.each(|member| member.id.clone()).await;

        let held = pool.world.azure.inject(Fault::new("DELETE", "", Effect::HoldOperation));
        pool.world.begin(&Write::delete(&ids[0]).forced()).await;
        assert_eq!(pool.members().await[0].properties.provisioning_state, Some(ProvisioningState::Deleting));
        held.lift();
        for id in [&ids[1], &ids[3]] {
            pool.apply(Write::delete(id)).await;
        }
        assert_eq!(
            (pool.each(|member| member.id.clone()).await, pool.capacity()),
            (vec![ids[2].clone()], json!(1))
        );

        pool.apply(Write::delete(&pool.id)).await;
        assert_eq!(pool.world.azure.get(ids[2].as_str()), None);
        assert_eq!(pool.world.vms().await.unwrap().len(), 1);
    }
}

#[tokio::test]
async fn a_failed_allocation_leaves_failed_members() {
    let pool = Pool::create("Uniform").await;
    let effect =
        Effect::FailOperation { code: "AllocationFailed".into(), message: String::new(), keeps_change: true };
    pool.world.once("PATCH", "", effect);
    let error = pool.world.client.apply(&pool.update(json!({"sku": {"capacity": 3}}))).await.unwrap_err();
    assert_eq!(error.reason(), Reason::Capacity);

    for (number, state) in [("1", ProvisioningState::Succeeded), ("2", ProvisioningState::Failed)] {
        let ScaleSetInstance(member) =
            pool.world.read(&pool.id.child(Kind::ScaleSetInstance, number).unwrap()).await;
        assert_eq!(member.extensions[0].id.name(), "Boot");
        assert_eq!(member.extensions[0].properties.provisioning_state.as_ref(), Some(&state));
        assert_eq!(member.properties.provisioning_state, Some(state));
    }
}

#[tokio::test]
async fn bootstrap_data_is_in_no_printed_write_or_error() {
    let pool = Pool::create("Uniform").await;
    let mut spec = spec(wire("Uniform"));
    let profile = spec.properties.virtual_machine_profile.as_mut().unwrap();
    profile.os_profile.as_mut().unwrap().admin_password = Some(Secret::new("hunter2"));
    profile.extension_profile.as_mut().unwrap().extensions[0].properties.protected_settings =
        Some([("commandToExecute".into(), Secret::new("join --token"))].into());
    let write = Write::put_scale_set(&pool.id, &spec, &Identity::default());
    let secrets = [JOIN_TOKEN, "hunter2", "join --token"];

    let mut shown = format!("{write} {write:?} {spec:?}");
    let (code, message) = (String::from("InvalidParameter"), secrets.join(" "));
    for effect in [
        Effect::Refuse { status: 400, code: code.clone(), message: message.clone() },
        Effect::FailOperation { code, message, keeps_change: true },
    ] {
        pool.world.once("PUT", "", effect);
        shown += &pool.world.client.apply(&write).await.unwrap_err().to_string();
    }
    let stored = pool.world.stored(&pool.id).to_string();
    for secret in secrets {
        assert!(stored.contains(secret) && !shown.contains(secret), "{secret}: {shown}");
    }
}

#[tokio::test]
async fn a_sets_identity_is_given_a_role_once() {
    let pool = Pool::create("Uniform").await;
    let principal_id = pool.world.read::<ScaleSet>(&pool.id).await.identity.principal_id.unwrap();
    let grant = RoleGrant { principal_id, role_definition_id: "contributor".into() };
    let scope = ResourceId::of_subscription(SUBSCRIPTION).unwrap();
    let [first, second] = [1, 2].map(|n| {
        scope.child(Kind::RoleAssignment, &format!("00000000-0000-4000-8000-00000000000{n}")).unwrap()
    });

    assert_eq!(pool.world.client.get::<RoleAssignment>(&first).await, Ok(None));
    pool.apply(Write::assign_role(&first, &grant)).await;
    assert_eq!(pool.world.read::<RoleAssignment>(&first).await.properties, grant);
    let duplicate = pool.world.client.apply(&Write::assign_role(&second, &grant)).await;
    assert_eq!(duplicate.unwrap_err().reason(), Reason::AlreadyExists);
}

#[tokio::test]
async fn sizes_are_listed_by_location() {
    let world = World::new().await;
    world.azure.add_vm_size("Small", &[("vCPUs", "2"), ("EphemeralOSDiskSupported", "True")]).unwrap();
    let size = world.client.vm_sizes(SUBSCRIPTION, LOCATION).await.unwrap().remove(0);
    assert_eq!((size.capability("vCPUs"), size.zones(LOCATION).len()), (Some("2"), 3));
    assert!(size.supports("EphemeralOSDiskSupported") && !size.supports("EncryptionAtHostSupported"));
    assert_eq!(world.client.vm_sizes(SUBSCRIPTION, "x' or 'y").await, Ok(vec![]));
}

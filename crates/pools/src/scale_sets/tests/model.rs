use refit_azure::Throwaway;
use serde_json::{Value, json};

use super::world::World;

const NETWORK: &str = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Network";

fn created(world: &mut World) -> Value {
    world.write().unwrap_or_else(|| panic!("{}", world.complaint())).body().unwrap().clone()
}

fn offer(world: &mut World, capability: &str) {
    world.size["capabilities"].as_array_mut().unwrap().push(json!({"name": capability, "value": "True"}));
}

#[test]
fn the_plainest_pool_makes_this_scale_set() {
    let address = json!({"name": "ipConfig0", "properties": {
        "primary": true,
        "privateIPAddressVersion": "IPv4",
        "subnet": {"id": format!("{NETWORK}/virtualNetworks/net/subnets/nodes")},
    }});
    let key = json!({"path": "/home/capi/.ssh/authorized_keys", "keyData": "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAAA=="});
    let expected = json!({
        "location": "west",
        "sku": {"name": "small", "tier": "Standard", "capacity": 2},
        "tags": {
            "Name": "p",
            "capz-custom-data-hash": "0c2c6b90f009865444fb94fd08da3bc940988b92da158bad9b3f63901b7c6d1e",
            "kubernetes.io_cluster_c": "owned",
            "sigs.k8s.io_cluster-api-provider-azure_cluster_c": "owned",
            "sigs.k8s.io_cluster-api-provider-azure_role": "node",
        },
        "properties": {
            "orchestrationMode": "Uniform",
            "overprovision": false,
            "singlePlacementGroup": false,
            "upgradePolicy": {"mode": "Manual"},
            "virtualMachineProfile": {
                "diagnosticsProfile": {"bootDiagnostics": {"enabled": true}},
                "extensionProfile": {"extensions": []},
                "networkProfile": {"networkInterfaceConfigurations": [{"name": "p-nic-0", "properties": {
                    "primary": true, "enableAcceleratedNetworking": false, "enableIPForwarding": true,
                    "ipConfigurations": [address],
                }}]},
                "osProfile": {
                    "adminUsername": "capi", "computerNamePrefix": "p", "customData": "b2xk",
                    "linuxConfiguration": {"disablePasswordAuthentication": true, "ssh": {"publicKeys": [key]}},
                },
                "storageProfile": {
                    "imageReference": {"id": "old"},
                    "osDisk": {"osType": "Linux", "createOption": "FromImage", "caching": "None"},
                    "dataDisks": [],
                },
            },
        },
    });
    assert_eq!(created(&mut World::new(2)), expected);
}

#[test]
fn each_setting_reaches_its_field() {
    let mut world = World::new(1);
    for capability in
        ["AcceleratedNetworkingEnabled", "EphemeralOSDiskSupported", "EncryptionAtHostSupported"]
    {
        offer(&mut world, capability);
    }
    let ultra = json!([{"name": "UltraSSDAvailable", "value": "True"}]);
    world.size["locationInfo"][0]["zoneDetails"] = json!([{"name": ["1", "2"], "capabilities": ultra}]);
    let outbound = json!({"name": "lb", "backendPool": {"name": "out"}});
    let network =
        json!({"vnet": {"cidrBlocks": ["10.0.0.0/8", "2001:db8::/56"]}, "nodeOutboundLB": outbound});
    world.edit("AzureCluster", "c", json!({"spec": {"networkSpec": network}}));
    world.edit("MachinePool", "p", json!({"spec": {"failureDomains": ["1", "2"]}}));
    world.edit_pool(json!({"spec": {"orchestrationMode": "Flexible", "zoneBalance": true}}));
    world.edit_template(json!({
        "osDisk": {"osType": "Windows", "diffDiskSettings": {"option": "Local"}},
        "dataDisks": [{"nameSuffix": "etcd", "diskSizeGB": 64, "lun": 1, "managedDisk": {"storageAccountType": "UltraSSD_LRS"}}],
        "networkInterfaces": [{}, {"subnetName": "storage", "privateIPConfigs": 2, "acceleratedNetworking": false}],
        "spotVMOptions": {"maxPrice": "250m", "evictionPolicy": "Delete"},
        "terminateNotificationTimeout": 7,
        "securityProfile": {"encryptionAtHost": true},
        "vmExtensions": [{"name": "Script", "publisher": "Us", "version": "2.1", "protectedSettings": {"key": "hunter2"}}],
        "disableVMBootstrapExtension": false,
    }));
    let set = created(&mut world);
    let profile = &set["properties"]["virtualMachineProfile"];
    let interfaces = &profile["networkProfile"]["networkInterfaceConfigurations"];
    for (object, pointer, expected) in [
        (&set, "/zones", json!(["1", "2"])),
        (&set, "/properties/zoneBalance", json!(true)),
        (&set, "/properties/platformFaultDomainCount", json!(1)),
        (&set, "/properties/additionalCapabilities/ultraSSDEnabled", json!(true)),
        (profile, "/networkProfile/networkApiVersion", json!("2020-11-01")),
        (profile, "/osProfile/adminPassword", json!("throwaway")),
        (profile, "/osProfile/windowsConfiguration/enableAutomaticUpdates", json!(false)),
        (profile, "/storageProfile/osDisk/diffDiskSettings/option", json!("Local")),
        (profile, "/storageProfile/dataDisks/0/name", json!("p_etcd")),
        (profile, "/priority", json!("Spot")),
        (profile, "/billingProfile/maxPrice", json!(0.25)),
        (profile, "/scheduledEventsProfile/terminateNotificationProfile/notBeforeTimeout", json!("PT7M")),
        (profile, "/securityProfile/encryptionAtHost", json!(true)),
        (profile, "/extensionProfile/extensions/0/properties/protectedSettings/key", json!("hunter2")),
        (profile, "/extensionProfile/extensions/1/name", json!("CAPZ.Windows.Bootstrapping")),
        (interfaces, "/0/properties/enableAcceleratedNetworking", json!(true)),
        (interfaces, "/0/properties/ipConfigurations/1/name", json!("ipConfigv6")),
        (
            interfaces,
            "/0/properties/ipConfigurations/0/properties/loadBalancerBackendAddressPools/0/id",
            json!(format!("{NETWORK}/loadBalancers/lb/backendAddressPools/out")),
        ),
        (interfaces, "/1/properties/enableAcceleratedNetworking", json!(false)),
        (interfaces, "/1/properties/ipConfigurations/1/name", json!("ipConfig1")),
    ] {
        assert_eq!(object.pointer(pointer), Some(&expected), "{pointer}");
    }
    let printed = format!("{:?}", world.plan());
    assert!(["hunter2", "throwaway", "b2xk"].iter().all(|secret| !printed.contains(secret)), "{printed}");
}

#[test]
fn defaults_are_stored_as_capzs_webhook_would() {
    let mut world = World::new(1);
    world.edit_template(json!({"subnetName": "old", "acceleratedNetworking": true}));
    world.step();
    let template = &world.pool()["spec"]["template"];
    let interface = json!({"subnetName": "old", "acceleratedNetworking": true, "privateIPConfigs": 1});
    assert_eq!(
        [&template["networkInterfaces"], &template["subnetName"]],
        [&json!([interface]), &Value::Null]
    );
    assert_eq!(template["diagnostics"], json!({"boot": {"storageAccountType": "Managed"}}));

    world.edit_template(json!({"sshPublicKey": Throwaway::generate().unwrap().ssh_public_key}));
    assert!(world.write().is_some(), "a generated key is valid");
}

#[test]
fn a_bad_spec_names_its_fault_and_sends_nothing() {
    let template = |patch: Value| json!({"template": patch});
    let rolling = |patch: Value| json!({"strategy": {"rollingUpdate": patch}});
    for (spec, expected) in [
        (rolling(json!({"maxSurge": "0%"})), "cannot both be 0"),
        (rolling(json!({"maxSurge": -1})), "must be counts"),
        (rolling(json!({"maxUnavailable": "half"})), "must be counts"),
        (json!({"identity": "UserAssigned"}), "must name one"),
        (json!({"systemAssignedIdentityRole": {"scope": "/"}}), "needs spec.identity SystemAssigned"),
        (json!({"identity": "SystemAssigned", "roleAssignmentName": "mine"}), "must be a GUID"),
        (json!({"additionalTags": {"a/b": ""}}), "does not allow the tag"),
        (template(json!({"sshPublicKey": "ssh-rsa AAAA"})), "in base64"),
        (template(json!({"terminateNotificationTimeout": 16})), "from 5 to 15"),
        (template(json!({"subnetName": "a", "networkInterfaces": [{}]})), "beside networkInterfaces"),
        (template(json!({"networkInterfaces": [{"subnetName": "../x"}]})), "cannot contain a slash"),
        (template(json!({"osDisk": {"diskSizeGB": 0}})), "from 1 to 2048"),
        (
            template(
                json!({"osDisk": {"managedDisk": {"storageAccountType": "Premium_LRS", "diskEncryptionSet": {"id": "key"}}}}),
            ),
            "not an Azure resource ID",
        ),
        (
            template(json!({"osDisk": {"managedDisk": {"storageAccountType": "Premium"}}})),
            "storageAccountType",
        ),
        (template(json!({"osDisk": {"cachingType": "Sometimes"}})), "cachingType must be"),
        (
            template(json!({"diagnostics": {"boot": {"storageAccountType": "UserManaged"}}})),
            "storageAccountURI",
        ),
        (template(json!({"spotVMOptions": {"maxPrice": "cheap"}})), "must be a number"),
        (template(json!({"osDisk": {"diffDiskSettings": {"option": "Local"}}})), "ephemeral OS disk"),
        (template(json!({"securityProfile": {"encryptionAtHost": true}})), "encrypt at the host"),
        (template(json!({"additionalCapabilities": {"ultraSSDEnabled": true}})), "ultra disks in zone 1"),
    ] {
        let mut world = World::new(1);
        world.edit_pool(json!({"spec": spec}));
        assert_eq!(world.write(), None, "{spec}");
        assert!(world.complaint().contains(expected), "{spec}: {}", world.complaint());
    }
}

#[test]
fn the_size_and_the_cluster_must_suit_the_pool() {
    type Change = fn(&mut World);
    let changes: [(Change, &str); 3] = [
        (|it| it.size["capabilities"][0]["value"] = json!("1"), "less than 2 vCPUs"),
        (
            |it| it.edit("MachinePool", "p", json!({"spec": {"failureDomains": ["3"]}})),
            "not offered in zone 3",
        ),
        (
            |it| it.edit("AzureCluster", "c", json!({"spec": {"networkSpec": {"subnets": []}}})),
            "has 0 node subnets",
        ),
    ];
    for (change, expected) in changes {
        let mut world = World::new(1);
        change(&mut world);
        assert_eq!(world.write(), None);
        assert!(world.complaint().contains(expected), "{}", world.complaint());
    }
}

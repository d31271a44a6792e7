//! A pool's spec, in the terms of a scale set.

use refit_azure::model::{
    AdditionalCapabilities, AttachedDisk, BillingProfile, BootDiagnostics, DiagnosticsProfile,
    ExtensionProfile, ExtensionSettings, InterfaceConfiguration, IpConfiguration, LinuxConfiguration,
    ManagedDisk, Named, OsProfile, Reference, ScaleSetNetworkProfile, ScaleSetProperties, ScaleSetSku,
    ScaleSetSpec, ScheduledEventsProfile, SecurityProfile, Sku, Ssh, SshKey, StorageProfile,
    TerminateNotification, UpgradePolicy, VmProfile, WindowsConfiguration,
};
use refit_azure::{Kind, ResourceId, Secret};

use super::change::Goal;
use super::validate;
use crate::scale_sets::halt::Halt;
use crate::scale_sets::names::{LINUX_BOOTSTRAP_EXTENSION, PUBLIC_CLOUD, WINDOWS_BOOTSTRAP_EXTENSION};
use crate::scale_sets::view::{Disk, Interface, decimal};

const ADMIN: &str = "capi";

/// Each waits five minutes for the file with which Cluster API's bootstrap providers report success.
const LINUX_WAIT: &str =
    "timeout 300 sh -c 'until [ -f /run/cluster-api/bootstrap-success.complete ]; do sleep 5; done'";
const WINDOWS_WAIT: &str = "powershell.exe -Command \"$end = (Get-Date).AddMinutes(5); \
    while (-not (Test-Path /run/cluster-api/bootstrap-success.complete)) \
    { if ((Get-Date) -gt $end) { exit 1 }; Start-Sleep 5 }\"";

/// Without tags and capacity. The network and the password are given only to a new scale set: the cloud
/// provider adds load balancers to the one, and Azure does not let the other change.
pub fn build(goal: &Goal<'_>, size: &Sku, is_new: bool) -> Result<ScaleSetSpec, Halt> {
    let (spec, template) = (goal.spec, &goal.spec.template);
    let is_uniform = !spec.is_flexible();
    let price = template.spot.as_ref().and_then(|spot| spot.max_price.as_ref());
    let price = price
        .map(|it| decimal(it).ok_or(Halt::invalid("spec.template.spotVMOptions.maxPrice must be a number")));
    let profile = VmProfile {
        os_profile: Some(operating_system(goal, is_new)),
        storage_profile: Some(storage(goal)?),
        network_profile: is_new.then(|| network(goal, size)).transpose()?,
        extension_profile: Some(extensions(goal, size)),
        diagnostics_profile: template.diagnostics.boot.as_ref().map(|boot| DiagnosticsProfile {
            boot_diagnostics: Some(BootDiagnostics {
                enabled: boot.storage_account_type != "Disabled",
                storage_uri: boot.storage_uri().map(str::to_owned),
            }),
        }),
        security_profile: (template.security_profile.encryption_at_host)
            .map(|wanted| SecurityProfile { encryption_at_host: Some(wanted) }),
        scheduled_events_profile: template.terminate_notification_timeout.map(|minutes| {
            let event =
                TerminateNotification { enable: true, not_before_timeout: Some(format!("PT{minutes}M")) };
            ScheduledEventsProfile { terminate_notification_profile: Some(event) }
        }),
        priority: template.spot.as_ref().map(|_| "Spot".to_owned()),
        eviction_policy: template.spot.as_ref().and_then(|spot| spot.eviction_policy.clone()),
        billing_profile: price.transpose()?.map(|price| BillingProfile { max_price: Some(price) }),
    };
    Ok(ScaleSetSpec {
        location: Some(spec.location.clone()),
        zones: Some(goal.zones.to_vec()).filter(|zones| !zones.is_empty()),
        tags: None,
        sku: Some(ScaleSetSku {
            name: Some(template.vm_size.clone()),
            tier: Some("Standard".into()),
            capacity: None,
        }),
        plan: goal.image.plan(),
        properties: ScaleSetProperties {
            provisioning_state: None,
            orchestration_mode: Some(if is_uniform { "Uniform" } else { "Flexible" }.to_owned()),
            upgrade_policy: is_uniform.then(|| UpgradePolicy { mode: Some("Manual".into()) }),
            overprovision: is_uniform.then_some(false),
            single_placement_group: Some(false),
            zone_balance: if goal.zones.len() > 1 { spec.zone_balance } else { None },
            platform_fault_domain_count: spec.platform_fault_domain_count.or((!is_uniform).then_some(1)),
            additional_capabilities: (template.ultra_disks())
                .map(|wanted| AdditionalCapabilities { ultra_ssd_enabled: Some(wanted) }),
            virtual_machine_profile: Some(profile),
        },
    })
}

fn operating_system(goal: &Goal<'_>, is_new: bool) -> OsProfile {
    let is_windows = goal.spec.template.os_disk.os_type == "Windows";
    let key = if is_windows { None } else { validate::ssh_key(&goal.spec.template) };
    OsProfile {
        computer_name_prefix: Some(goal.place.set.name().to_owned()),
        admin_username: Some(ADMIN.to_owned()),
        admin_password: (is_windows && is_new).then(|| goal.password.clone()),
        custom_data: Some(goal.custom_data.clone()),
        linux_configuration: key.map(|key_data| LinuxConfiguration {
            disable_password_authentication: Some(true),
            ssh: Some(Ssh {
                public_keys: vec![SshKey { path: format!("/home/{ADMIN}/.ssh/authorized_keys"), key_data }],
            }),
        }),
        windows_configuration: is_windows
            .then_some(WindowsConfiguration { enable_automatic_updates: Some(false) }),
    }
}

fn storage(goal: &Goal<'_>) -> Result<StorageProfile, Halt> {
    let template = &goal.spec.template;
    let os_disk = AttachedDisk {
        os_type: Some(template.os_disk.os_type.clone()),
        caching: Some(template.os_disk.caching_type.clone()),
        diff_disk_settings: template.os_disk.ephemeral.clone(),
        ..disk(&template.os_disk, "FromImage")?
    };
    let data_disks = template.data_disks.iter().map(|given| {
        let name = Some(format!("{}_{}", goal.place.set.name(), given.name_suffix));
        Ok(AttachedDisk { name, lun: given.lun, ..disk(given, "Empty")? })
    });
    Ok(StorageProfile {
        image_reference: Some(goal.image.reference()),
        os_disk: Some(os_disk),
        data_disks: Some(data_disks.collect::<Result<_, Halt>>()?),
    })
}

fn disk(given: &Disk, source: &str) -> Result<AttachedDisk, Halt> {
    let disk_encryption_set = given.encryption_set().map(str::parse).transpose()?.map(|id| Reference { id });
    let storage_account_type = given.storage_type().map(str::to_owned);
    Ok(AttachedDisk {
        create_option: Some(source.to_owned()),
        disk_size_gb: given.size_gb,
        managed_disk: given.managed.as_ref().map(|_| ManagedDisk {
            id: None,
            storage_account_type,
            disk_encryption_set,
        }),
        ..AttachedDisk::default()
    })
}

fn network(goal: &Goal<'_>, size: &Sku) -> Result<ScaleSetNetworkProfile, Halt> {
    let given = &goal.spec.template.network_interfaces;
    let first = given.first().and_then(|first| first.accelerated_networking);
    let accelerated = first.unwrap_or_else(|| size.supports("AcceleratedNetworkingEnabled"));
    let interfaces = given.iter().enumerate().map(|(place, interface)| {
        let properties = InterfaceConfiguration {
            primary: (place == 0).then_some(true),
            enable_accelerated_networking: Some(interface.accelerated_networking.unwrap_or(accelerated)),
            enable_ip_forwarding: Some(true),
            ip_configurations: addresses(goal, interface, place)?,
        };
        Ok(Named { name: format!("{}-nic-{place}", goal.place.set.name()), properties })
    });
    Ok(ScaleSetNetworkProfile {
        network_api_version: goal.spec.is_flexible().then(|| "2020-11-01".to_owned()),
        network_interface_configurations: interfaces.collect::<Result<_, Halt>>()?,
    })
}

fn addresses(
    goal: &Goal<'_>,
    interface: &Interface,
    place: usize,
) -> Result<Vec<Named<IpConfiguration>>, Halt> {
    let infrastructure = goal.place.infrastructure;
    let subnet = &interface.subnet_name;
    if subnet.is_empty() {
        return Err(Halt::invalid(format!(
            "the cluster has {} node subnets, so set spec.template.networkInterfaces[{place}].subnetName",
            infrastructure.node_subnets.len()
        )));
    }
    let network = ResourceId::of_group(&infrastructure.subscription, &infrastructure.network_group)?;
    let subnet = network.child(Kind::VirtualNetwork, &infrastructure.network)?.child(Kind::Subnet, subnet)?;
    let address = |name, version: &str, primary| {
        let (subnet, version) = (Some(Reference { id: subnet.clone() }), Some(version.to_owned()));
        let properties = IpConfiguration {
            primary,
            subnet,
            private_ip_address_version: version,
            ..IpConfiguration::default()
        };
        Named { name, properties }
    };
    let ipv4 =
        (0..interface.addresses).map(|n| address(format!("ipConfig{n}"), "IPv4", (n == 0).then_some(true)));
    let mut all: Vec<_> = ipv4
        .chain(infrastructure.has_ipv6.then(|| address("ipConfigv6".into(), "IPv6", Some(false))))
        .collect();

    let (balancer, pool) = (&infrastructure.outbound_balancer, &infrastructure.outbound_pool);
    if place == 0
        && !balancer.is_empty()
        && !pool.is_empty()
        && let Some(first) = all.first_mut()
    {
        let group = ResourceId::of_group(&infrastructure.subscription, &infrastructure.node_group)?;
        let id = format!(
            "{group}/providers/Microsoft.Network/loadBalancers/{balancer}/backendAddressPools/{pool}"
        );
        first.properties.load_balancer_backend_address_pools = Some(vec![Reference { id: id.parse()? }]);
    }
    Ok(all)
}

fn extensions(goal: &Goal<'_>, size: &Sku) -> ExtensionProfile {
    let template = &goal.spec.template;
    let given = template.vm_extensions.iter().map(|given| ExtensionSettings {
        publisher: given.publisher.clone(),
        r#type: given.name.clone(),
        type_handler_version: given.version.clone(),
        settings: given.settings.clone(),
        protected_settings: given.protected_settings.clone(),
        ..ExtensionSettings::default()
    });
    // It is published only in the public cloud.
    let reports = template.disable_bootstrap_extension == Some(false)
        && goal.place.infrastructure.environment == PUBLIC_CLOUD;
    let bootstrap = reports.then(|| {
        let (name, version, command) =
            match (template.os_disk.os_type.as_str(), size.capability("CpuArchitectureType")) {
                ("Windows", _) => (WINDOWS_BOOTSTRAP_EXTENSION, "1.0", WINDOWS_WAIT),
                (_, Some("Arm64")) => (LINUX_BOOTSTRAP_EXTENSION, "1.1", LINUX_WAIT),
                _ => (LINUX_BOOTSTRAP_EXTENSION, "1.0", LINUX_WAIT),
            };
        ExtensionSettings {
            publisher: "Microsoft.Azure.ContainerUpstream".into(),
            r#type: name.into(),
            type_handler_version: version.into(),
            protected_settings: Some([("commandToExecute".to_owned(), Secret::new(command))].into()),
            ..ExtensionSettings::default()
        }
    });
    let named =
        given.chain(bootstrap).map(|properties| Named { name: properties.r#type.clone(), properties });
    ExtensionProfile { extensions: named.collect() }
}

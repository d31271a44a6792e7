//! What CAPZ's webhook refuses, and what a VM size cannot do. A refused spec sends nothing to Azure.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use refit_azure::model::Sku;

use super::change::Goal;
use crate::scale_sets::halt::Halt;
use crate::scale_sets::names::INVALID_CONFIGURATION;
use crate::scale_sets::view::{PoolSpec, Release, Template};

/// Azure's limit for one interface.
const MOST_ADDRESSES: u16 = 256;

pub const NO_IDENTITY: &str = "spec.identity is UserAssigned, so spec.userAssignedIdentities must name one";
pub const STRAY_IDENTITIES: &str = "spec.userAssignedIdentities needs spec.identity UserAssigned";
const STORAGE_TYPES: [&str; 7] = [
    "Standard_LRS",
    "StandardSSD_LRS",
    "StandardSSD_ZRS",
    "Premium_LRS",
    "Premium_ZRS",
    "PremiumV2_LRS",
    "UltraSSD_LRS",
];

/// Takes a spec with its defaults, and names every fault at once.
pub fn spec(spec: &PoolSpec, version: Option<&str>) -> Result<(), Halt> {
    let role = spec.system_assigned_identity_role.as_ref();
    let predates_flexible = version.and_then(Release::parse).is_none_or(|it| (it.major, it.minor) < (1, 26));
    let own = [
        (spec.location.is_empty(), "spec.location is required"),
        (spec.identity == "UserAssigned" && spec.user_assigned_identities.is_empty(), NO_IDENTITY),
        (spec.has_stray_identities(), STRAY_IDENTITIES),
        (
            role.is_some() && !spec.has_system_identity(),
            "spec.systemAssignedIdentityRole needs spec.identity SystemAssigned",
        ),
        (
            role.is_some() && !spec.role_assignment_name.is_empty(),
            "set spec.systemAssignedIdentityRole.name or spec.roleAssignmentName, not both",
        ),
        (
            role.is_some_and(|role| !is_guid(&role.name)),
            "spec.systemAssignedIdentityRole.name must be a GUID",
        ),
        (
            spec.is_flexible() && predates_flexible,
            "a Flexible scale set needs a MachinePool version of v1.26.0 or later",
        ),
    ];
    let own = own.into_iter().filter(|(is_broken, _)| *is_broken).map(|(_, fault)| fault.to_owned());
    let faults: Vec<_> =
        own.chain(template(&spec.template).map(|fault| format!("spec.template.{fault}"))).collect();
    if faults.is_empty() { Ok(()) } else { Err(Halt::invalid(faults.join("; "))) }
}

fn template(template: &Template) -> impl Iterator<Item = &'static str> {
    let (disk, boot) = (&template.os_disk, template.diagnostics.boot.as_ref());
    let rules = [
        (template.vm_size.is_empty(), "vmSize is required"),
        (ssh_key(template).is_none(), "sshPublicKey must be an OpenSSH public key, in base64"),
        (
            template.terminate_notification_timeout.is_some_and(|minutes| !(5..=15).contains(&minutes)),
            "terminateNotificationTimeout must be from 5 to 15 minutes",
        ),
        (
            !template.subnet_name.is_empty(),
            "subnetName cannot be set beside networkInterfaces; move it there",
        ),
        (
            template.network_interfaces.iter().any(|interface| interface.addresses > MOST_ADDRESSES),
            "networkInterfaces can have at most 256 privateIPConfigs each",
        ),
        (
            disk.size_gb.is_some_and(|size| !(1..=2048).contains(&size)),
            "osDisk.diskSizeGB must be from 1 to 2048",
        ),
        (
            disk.storage_type() == Some("UltraSSD_LRS"),
            "osDisk cannot be UltraSSD_LRS, which is for data disks",
        ),
        (
            disk.managed.is_some() && disk.storage_type().is_none_or(|name| !STORAGE_TYPES.contains(&name)),
            "osDisk.managedDisk needs a storageAccountType such as Premium_LRS or StandardSSD_LRS",
        ),
        (
            !["None", "ReadOnly", "ReadWrite"].contains(&disk.caching_type.as_str()),
            "osDisk.cachingType must be None, ReadOnly or ReadWrite",
        ),
        (
            disk.ephemeral.is_some() && disk.encryption_set().is_some(),
            "osDisk cannot have both diffDiskSettings and a diskEncryptionSet",
        ),
        (
            boot.is_some_and(|boot| {
                (boot.storage_account_type == "UserManaged") != boot.storage_uri().is_some()
            }),
            "diagnostics.boot needs userManaged.storageAccountURI if it is UserManaged, and only then",
        ),
    ];
    rules.into_iter().filter_map(|(is_broken, fault)| is_broken.then_some(fault))
}

/// The authorized key as text, if it is one: a type, then base64 that repeats the type.
pub fn ssh_key(template: &Template) -> Option<String> {
    let encoded: String = template.ssh_public_key.split_whitespace().collect();
    let text = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    let words: Vec<_> = text.split_whitespace().collect();
    let is_key = |pair: &[&str]| {
        BASE64_STANDARD
            .decode(pair[1])
            .is_ok_and(|key| key.get(4..).is_some_and(|key| key.starts_with(pair[0].as_bytes())))
    };
    words.windows(2).any(is_key).then_some(text)
}

fn is_guid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}

/// Returns the size, if it can make the machines that `goal` asks for.
pub fn size<'a>(goal: &Goal<'_>, sizes: &'a [Sku]) -> Result<&'a Sku, Halt> {
    let (template, location) = (&goal.spec.template, &goal.spec.location);
    let name = &template.vm_size;
    let Some(size) = sizes.iter().find(|size| size.name.eq_ignore_ascii_case(name)) else {
        let message = format!("Azure offers no VM size {name} in {location}; change spec.template.vmSize");
        return Err(Halt::blocked(INVALID_CONFIGURATION, message));
    };
    let has_two =
        |what| size.capability(what).and_then(|it| it.parse().ok()).is_some_and(|count: f64| count >= 2.0);
    let offered = size.zones(location);
    let lacks_ultra = |zone: &str| !size.supports_in_zone("UltraSSDAvailable", location, zone);
    let fault = if !has_two("vCPUs") || !has_two("MemoryGB") {
        "has less than 2 vCPUs or 2 GiB of memory".to_owned()
    } else if let Some(zone) = goal.zones.iter().find(|zone| !offered.contains(zone.as_str())) {
        format!("is not offered in zone {zone} of {location}")
    } else if template.os_disk.ephemeral.is_some() && !size.supports("EphemeralOSDiskSupported") {
        "cannot have an ephemeral OS disk".to_owned()
    } else if template.security_profile.encryption_at_host == Some(true)
        && !size.supports("EncryptionAtHostSupported")
    {
        "cannot encrypt at the host".to_owned()
    } else if template.ultra_disks() == Some(true)
        && let Some(zone) = offered.iter().find(|zone| {
            (goal.zones.is_empty() || goal.zones.iter().any(|used| used == **zone)) && lacks_ultra(zone)
        })
    {
        format!("cannot have ultra disks in zone {zone} of {location}")
    } else {
        return Ok(size);
    };
    Err(Halt::invalid(format!("the VM size {name} {fault}; change that or spec.template.vmSize")))
}

//! The defaults of CAPZ's webhook. They are stored in the spec, because CAPZ counts on them when it takes a pool back.

use refit_azure::Throwaway;
use refit_runtime::Cached;
use serde_json::{Value, json};

use super::Draft;
use crate::scale_sets::view::{BootDiagnostics, Infrastructure, Interface, Pool, PoolSpec, Role};

const ORDER: &str = "fill in defaults";
const CONTRIBUTOR: &str = "b24988ac-6180-42a0-ab88-20f7382dd24c";

/// Returns the spec as it will be once the edit is saved.
pub fn fill(draft: &mut Draft<'_>, infrastructure: &Infrastructure, throwaway: &Throwaway) -> PoolSpec {
    let mut spec = draft.pool.spec.clone();
    let template = &mut spec.template;
    let mut store =
        |path: &[&str], value: Value| draft.edit.set(&[&["spec", "template"], path].concat(), value, ORDER);

    if template.ssh_public_key.is_empty() {
        template.ssh_public_key.clone_from(&throwaway.ssh_public_key);
        store(&["sshPublicKey"], json!(template.ssh_public_key));
    }
    let boot = &mut template.diagnostics.boot;
    if boot.is_none() {
        "Managed".clone_into(&mut boot.insert(BootDiagnostics::default()).storage_account_type);
        store(&["diagnostics", "boot", "storageAccountType"], json!("Managed"));
    }
    let disk = &mut template.os_disk;
    for (name, field, default) in
        [("osType", &mut disk.os_type, "Linux"), ("cachingType", &mut disk.caching_type, "None")]
    {
        if field.is_empty() {
            default.clone_into(field);
            store(&["osDisk", name], json!(default));
        }
    }
    if template.network_interfaces.is_empty() {
        template.network_interfaces.push(Interface {
            subnet_name: std::mem::take(&mut template.subnet_name),
            accelerated_networking: template.accelerated_networking.take(),
            ..Interface::default()
        });
        store(&["subnetName"], Value::Null);
        store(&["acceleratedNetworking"], Value::Null);
    }
    let given = template.network_interfaces.clone();
    for interface in &mut template.network_interfaces {
        interface.addresses = interface.addresses.max(1);
        // Stored, so that the scale set can still be made again once the cluster has a second subnet.
        if let ("", [only]) = (interface.subnet_name.as_str(), infrastructure.node_subnets.as_slice()) {
            interface.subnet_name.clone_from(only);
        }
    }
    if template.network_interfaces != given {
        store(&["networkInterfaces"], json!(template.network_interfaces));
    }

    if let Some(role) = role(draft.pool, infrastructure)
        .filter(|role| spec.system_assigned_identity_role.as_ref() != Some(role))
    {
        if role.name == spec.role_assignment_name {
            spec.role_assignment_name.clear();
            draft.edit.set(&["spec", "roleAssignmentName"], Value::Null, ORDER);
        }
        draft.edit.set(&["spec", "systemAssignedIdentityRole"], &role, ORDER);
        spec.system_assigned_identity_role = Some(role);
    }
    spec
}

/// A system-assigned identity is a Contributor to the subscription, unless the pool says otherwise.
pub fn role(pool: &Cached<Pool>, infrastructure: &Infrastructure) -> Option<Role> {
    let mut role = pool.spec.system_assigned_identity_role.clone().unwrap_or_default();
    let scope = format!("/subscriptions/{}/", infrastructure.subscription);
    let fill = |field: &mut String, default: &str| {
        if field.is_empty() {
            default.clone_into(field);
        }
    };
    fill(&mut role.name, &pool.spec.role_assignment_name);
    // The name has to be a GUID, and the pool has one.
    fill(&mut role.name, &pool.id.uid);
    fill(&mut role.scope, &scope);
    fill(
        &mut role.definition_id,
        &format!("{scope}providers/Microsoft.Authorization/roleDefinitions/{CONTRIBUTOR}"),
    );
    pool.spec.has_system_identity().then_some(role)
}

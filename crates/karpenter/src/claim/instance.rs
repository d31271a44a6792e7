//! Which Azure resources a claim stands for.

use refit_azure::{InvalidId, Kind, ResourceId};

use crate::Settings;
use crate::kinds::NodeClaim;
use crate::settings::id_of;

const BILLING_EXTENSION: &str = "computeAksLinuxBilling";
const SCRIPT_EXTENSION: &str = "cse-agent-karpenter";

#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    /// The VM, or the AKS machine.
    pub main: ResourceId,
    /// What should carry the same tags, in the order of writing. Any may be absent, as an ephemeral disk is.
    pub parts: Vec<ResourceId>,
}

impl Instance {
    /// A claim only ever picks a name: the settings alone say where Refit writes.
    pub fn new(settings: &Settings, claim: &NodeClaim, provider_id: &str) -> Result<Self, String> {
        match &claim.machine_id {
            Some(machine_id) => Self::machine(settings, machine_id),
            None => Self::vm(settings, provider_id),
        }
    }

    fn vm(settings: &Settings, provider_id: &str) -> Result<Self, String> {
        let named =
            provider_id.strip_prefix("azure://").ok_or_else(|| "it must start with azure://".to_owned());
        let named = named.and_then(|id| id_of(Kind::VirtualMachine.type_name(), id));
        let named = named.map_err(|problem| format!("its provider ID names no VM: {problem}"))?;
        let group = &settings.node_group;
        if named.parent().as_ref() != Some(group) {
            return Err(format!(
                "its VM {named} is outside {group}; check AZURE_SUBSCRIPTION_ID and AZURE_NODE_RESOURCE_GROUP"
            ));
        }
        let build = || -> Result<Self, InvalidId> {
            let namesake = |kind| group.child(kind, named.name());
            let main = namesake(Kind::VirtualMachine)?;
            let mut parts = vec![namesake(Kind::NetworkInterface)?, namesake(Kind::Disk)?];
            parts.push(main.child(Kind::VmExtension, BILLING_EXTENSION)?);
            if settings.script_extension {
                parts.push(main.child(Kind::VmExtension, SCRIPT_EXTENSION)?);
            }
            Ok(Self { main, parts })
        };
        build().map_err(|error| error.to_string())
    }

    fn machine(settings: &Settings, machine_id: &str) -> Result<Self, String> {
        let pool = settings.machine_pool.as_ref();
        let pool = pool.ok_or("it is an AKS machine; set ARM_RESOURCE_GROUP and AKS_MACHINES_POOL_NAME")?;
        let named = id_of(Kind::Machine.type_name(), machine_id);
        let named = named.map_err(|problem| format!("its machine ID is not valid: {problem}"))?;
        if named.parent().as_ref() != Some(pool) {
            return Err(format!(
                "its machine {named} is outside {pool}; check ARM_RESOURCE_GROUP and AKS_MACHINES_POOL_NAME"
            ));
        }
        Ok(Self { main: named, parts: Vec::new() })
    }
}

/// "VM aks-default-x7k2p".
pub fn label(id: &ResourceId) -> String {
    let noun = match id.kind() {
        Some(Kind::VirtualMachine) => "VM",
        Some(Kind::NetworkInterface) => "NIC",
        Some(Kind::Disk) => "disk",
        Some(Kind::VmExtension) => "extension",
        Some(Kind::Machine) => "machine",
        _ => "resource",
    };
    format!("{noun} {}", id.name())
}

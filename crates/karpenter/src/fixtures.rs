//! Values for the planners' tests.

use jiff::Timestamp;
use refit_azure::{Reason, ResourceId, Variables};
use refit_runtime::{Cached, Identity, Key};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::agenda::Failure;
use crate::kinds::{NodeClaim, NodeClass};
use crate::{Mode, Options, Settings};

pub const GROUP: &str = "/subscriptions/sub/resourceGroups/nodes";
pub const POOL: &str = "/subscriptions/sub/resourceGroups/aks/providers/Microsoft.ContainerService/managedClusters/c1/agentPools/machines";

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

pub fn failure(reason: Reason) -> Failure {
    Failure { reason, text: "it broke".into() }
}

pub fn subnet(group: &str, network: &str, name: &str) -> String {
    format!(
        "/subscriptions/sub/resourceGroups/{group}/providers/Microsoft.Network/virtualNetworks/{network}/subnets/{name}"
    )
}

pub fn identity(name: &str) -> String {
    format!("{GROUP}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/{name}")
}

pub fn vm(claim: &str) -> ResourceId {
    format!("{GROUP}/providers/Microsoft.Compute/virtualMachines/aks-{claim}").parse().unwrap()
}

pub fn variables(changes: &[(&str, &str)]) -> Variables {
    let subnet = subnet("net", "own", "a");
    let usual = [
        ("CLUSTER_NAME", "c1"),
        ("AZURE_SUBSCRIPTION_ID", "sub"),
        ("AZURE_NODE_RESOURCE_GROUP", "nodes"),
        ("LOCATION", "westus"),
        ("VNET_SUBNET_ID", &subnet),
        ("ARM_RESOURCE_GROUP", "aks"),
        ("AKS_MACHINES_POOL_NAME", "machines"),
    ];
    usual.iter().chain(changes).copied().collect()
}

pub fn own() -> Options {
    Options { mode: Mode::Own, ..Options::default() }
}

pub fn settings(changes: &[(&str, &str)]) -> Settings {
    Settings::from_variables(own(), &variables(changes)).unwrap()
}

pub fn seen<T>(name: &str, view: T) -> Cached<T> {
    Cached {
        id: Identity { key: Key::unscoped(name), uid: format!("uid-{name}"), resource_version: "1".into() },
        view,
    }
}

/// Registered, in the pool `p`, with no hash.
pub fn claim(name: &str) -> Cached<NodeClaim> {
    let claim = NodeClaim {
        class: Some("default".into()),
        pool: Some("p".into()),
        provider_id: Some(vm(name).provider_id()),
        registered: true,
        ..NodeClaim::default()
    };
    seen(name, claim)
}

pub fn class(spec: &Value) -> Cached<NodeClass> {
    seen("default", NodeClass::deserialize(json!({"metadata": {"generation": 1}, "spec": spec})).unwrap())
}

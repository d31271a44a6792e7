//! Microsoft's published limits, and which of them a request draws on.

use crate::{Kind, Method};

/// A token bucket's size, and how fast it refills.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Limit {
    pub capacity: u32,
    pub per_minute: u32,
}

const fn limit(capacity: u32, per_minute: u32) -> Limit {
    Limit { capacity, per_minute }
}

/// One class of request, with a narrow bucket and a wide one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Policy {
    pub name: &'static str,
    /// For one principal (ARM) or one resource (providers).
    pub each: Option<Limit>,
    /// For the whole subscription.
    pub all: Limit,
}

/// ARM's own limits, which every request passes. The name ends its `x-ms-ratelimit-remaining-` headers.
pub(super) fn front_door(method: Method) -> Policy {
    let (name, each) = match method {
        Method::Get => ("reads", limit(250, 25 * 60)),
        Method::Delete => ("deletes", limit(200, 10 * 60)),
        Method::Put | Method::Patch => ("writes", limit(200, 10 * 60)),
    };
    Policy { name, each: Some(each), all: limit(each.capacity * 15, each.per_minute * 15) }
}

/// What a request is addressed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    One(Kind),
    List(Kind),
    /// An operation on a resource of this kind.
    Operation(Option<Kind>),
}

/// The limits of the provider behind ARM, where it publishes any.
pub(super) fn provider(method: Method, target: Target) -> Option<Policy> {
    use Kind::{NetworkInterface, ScaleSet, ScaleSetInstance, Subnet, VirtualMachine, VmExtension};
    use Method::{Delete, Get, Put};
    use Target::{List, One, Operation};

    // Compute's buckets hold three minutes' worth of requests.
    let compute = |name, each: Option<u32>, all: u32| {
        Some(Policy { name, each: each.map(|rate| limit(rate * 3, rate)), all: limit(all * 3, all) })
    };
    // Network counts in windows of five minutes. No window of these buckets holds more than it allows.
    let network = |name, per_window: u32| {
        Some(Policy { name, each: None, all: limit(per_window / 4, per_window * 3 / 4 / 5) })
    };
    match (method, target) {
        (Get, One(VirtualMachine | VmExtension) | List(VmExtension)) => compute("LowCostGet", Some(12), 8000),
        (Get, List(VirtualMachine)) => compute("HighCostGet", None, 300),
        (Put, One(VirtualMachine)) => compute("PutVM", Some(4), 500),
        (Delete, One(VirtualMachine)) => compute("DeleteVM", Some(4), 500),
        (_, One(VirtualMachine | VmExtension)) => compute("UpdateVM", Some(4), 500),

        // Half of the 12 a minute that Compute allows, because the cloud provider and the autoscaler read it too.
        (Get, One(ScaleSet)) => compute("GetVMScaleSet", Some(6), 800),
        (Get, List(ScaleSet | ScaleSetInstance)) => compute("HighCostGetVMScaleSet", None, 360),
        (Put, One(ScaleSet)) => compute("CreateVMScaleSet", Some(4), 125),
        (Delete, One(ScaleSet)) => compute("DeleteVMScaleSet", Some(4), 175),
        (_, One(ScaleSet)) => compute("VMScaleSetActions", Some(4), 500),

        (Get, One(ScaleSetInstance)) => compute("GetVMScaleSetVM", Some(12), 2000),
        (Delete, One(ScaleSetInstance)) => compute("DeleteVMScaleSetVM", Some(4), 500),
        (_, One(ScaleSetInstance)) => compute("UpdateVMScaleSetVM", Some(4), 500),

        (_, Operation(Some(VirtualMachine | VmExtension | ScaleSet | ScaleSetInstance))) => {
            compute("GetOperation", Some(15), 5000)
        }

        (Get, One(NetworkInterface | Subnet) | List(NetworkInterface | Subnet)) => {
            network("NetworkReads", 10_000)
        }
        (_, One(NetworkInterface | Subnet)) => network("NetworkWrites", 1000),
        _ => None,
    }
}

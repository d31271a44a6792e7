use anyhow::{Context, Result};
use clap::ValueEnum;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

/// The Node annotation that lists faults, separated by commas.
pub const SIMULATE: &str = "refit.dev/simulate";

/// What goes wrong on a simulated node. In the annotation, names are in kebab case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum Fault {
    /// Apply ends Restored, at the old version.
    BadKubelet,
    /// The same, for the node's first Apply only.
    BadKubeletOnce,
    /// Stage ends Untouched.
    BadDigest,
    /// The control-plane step, or else Apply, ends Broken.
    Broken,
    /// Agent pods do not start until the fault goes.
    Silent,
    /// Apply does not end until the fault goes.
    HoldApply,
    /// The host finishes, but its first Apply pod fails with no report.
    LoseReportOnce,
    /// Apply says Done, but the Node keeps its version.
    WrongVersion,
    /// The Node is not Ready until the fault goes. Its pods still run.
    NotReady,
    /// The host asks for a reboot. This and the next three go once the host has had what it needs.
    RebootRequired,
    /// Three security updates are pending, of which one is a kernel.
    SecurityUpdates,
    /// The kubelet's `maxPods` is not the cluster's.
    ConfigDrift,
    /// A control plane's certificates have 10 days left.
    CertificatesExpire,
}

impl Fault {
    pub(crate) fn annotation(faults: &[Self]) -> Option<String> {
        let values = faults.iter().filter_map(Self::to_possible_value);
        let names: Vec<_> = values.map(|value| value.get_name().to_owned()).collect();
        (!names.is_empty()).then(|| names.join(","))
    }

    pub(super) fn patch(faults: &[Self]) -> Patch<Value> {
        Patch::Merge(json!({"metadata": {"annotations": {SIMULATE: Self::annotation(faults)}}}))
    }

    /// An unknown name is the error.
    pub(super) fn on<K: ResourceExt>(node: &K) -> impl Iterator<Item = Result<Self, &str>> {
        let names = node.annotations().get(SIMULATE).into_iter().flat_map(|text| text.split(','));
        names
            .map(str::trim)
            .filter(|name| !name.is_empty())
            .map(|name| Self::from_str(name, true).or(Err(name)))
    }
}

/// Replaces a node's faults. An empty list heals it.
pub async fn simulate(client: &Client, node: &str, faults: &[Fault]) -> Result<()> {
    let patch = Fault::patch(faults);
    let patched = Api::<Node>::all(client.clone()).patch(node, &PatchParams::default(), &patch).await;
    patched.map(drop).with_context(|| format!("cannot set the faults of {node}"))
}

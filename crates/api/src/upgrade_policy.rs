use kube::{CustomResource, ResourceExt};
use refit_protocol::Version;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{MaxUnavailable, Pacing, Procedure, names, schema};

/// Which machines of this namespace the policy is for, and how they are upgraded. Of several that fit, the
/// narrowest applies, whole.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "refit.dev",
    version = "v1alpha1",
    kind = "UpgradePolicy",
    plural = "upgradepolicies",
    doc = "How Cluster API's machines are upgraded in place, whether its hooks or EKS Anywhere's annotations \
           ask for it. It starts nothing, but chooses what runs as root on those machines.",
    namespaced,
    derive = "PartialEq",
    category = "refit",
    printcolumn = r#"{"name": "Cluster", "type": "string", "jsonPath": ".spec.clusterName"}"#,
    printcolumn = r#"{"name": "Deployment", "type": "string", "jsonPath": ".spec.machineDeployment"}"#,
    printcolumn = r#"{"name": "Source", "type": "string", "jsonPath": ".spec.source"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct UpgradePolicySpec {
    /// Only for the machines of this Cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::object_name")]
    pub cluster_name: Option<String>,
    /// Only for the machines of this MachineDeployment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::object_name")]
    pub machine_deployment: Option<String>,
    /// How many of an annotated MachineDeployment's nodes may be down at once, as a number or a percentage.
    /// Under the hooks, the MachineDeployment's own maxUnavailable sets the pace instead.
    #[serde(default)]
    #[schemars(schema_with = "schema::max_unavailable")]
    pub max_unavailable: MaxUnavailable,
    #[serde(flatten)]
    pub pacing: Pacing,
    #[serde(flatten)]
    pub procedure: Procedure,
}

impl UpgradePolicy {
    /// What `refit.dev/promoted` must be to accept one MachineDeployment's canaries, and still the others' that
    /// it does for this version.
    pub fn promotion_with(&self, deployment: Option<&str>, version: &Version) -> String {
        let suffix = format!("/{version}");
        let is_name = |c: char| c.is_ascii_alphanumeric() || "-./+".contains(c);
        let others = self.promotions().filter(|it| it.ends_with(&suffix) && it.chars().all(is_name));
        let run = run_id(deployment, version);
        others.chain([&*run]).collect::<Vec<_>>().join(",")
    }

    /// A version alone accepts those of every MachineDeployment.
    pub fn has_promoted(&self, deployment: Option<&str>, version: &Version) -> bool {
        let run = run_id(deployment, version);
        self.promotions().any(|it| it == run || it.parse().as_ref() == Ok(version))
    }

    fn promotions(&self) -> impl Iterator<Item = &str> {
        self.annotations().get(names::PROMOTED).into_iter().flat_map(|list| list.split(',')).map(str::trim)
    }

    /// Such a policy holds the flags of one `refit upgrade`, and goes before any other.
    pub fn is_for_one_command(&self) -> bool {
        self.annotations().contains_key(names::COMMAND_FLAGS)
    }

    /// A command that was left early cannot delete its policy, whose consents must not reach a later upgrade.
    pub fn covers(&self, version: &Version) -> bool {
        self.annotations().get(names::COMMAND_FLAGS).is_none_or(|only| only.parse().as_ref() == Ok(version))
    }
}

fn run_id(deployment: Option<&str>, version: &Version) -> String {
    deployment.map_or_else(|| version.to_string(), |deployment| format!("{deployment}/{version}"))
}

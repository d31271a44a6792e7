use kube::core::Duration as GoDuration;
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
           ask for it, and with `every` how they are maintained. It chooses what runs as root on those machines.",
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
    /// Makes `maintenance` a standing order: a run begins once in each such period since the policy was created,
    /// inside a window. Without it, machines are maintained only as they are upgraded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::duration")]
    pub every: Option<GoDuration>,
    /// How many of a MachineDeployment's nodes may be down at once, as a number or a percentage. For an upgrade
    /// under the hooks, the MachineDeployment's own maxUnavailable sets the pace instead.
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
    /// it does for this run. An upgrade's run is its version.
    pub fn promotion_with(&self, deployment: Option<&str>, run: &str) -> String {
        let suffix = format!("/{run}");
        let is_name = |c: char| c.is_ascii_alphanumeric() || "-./+".contains(c);
        let others = self.promotions().filter(|it| it.ends_with(&suffix) && it.chars().all(is_name));
        let own = promotion(deployment, run);
        others.chain([&*own]).collect::<Vec<_>>().join(",")
    }

    /// A run alone accepts those of every MachineDeployment.
    pub fn has_promoted(&self, deployment: Option<&str>, run: &str) -> bool {
        let own = promotion(deployment, run);
        let is_version = |it: &str| it.parse::<Version>().is_ok_and(|it| it.to_string() == run);
        self.promotions().any(|it| it == own || it == run || is_version(it))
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

fn promotion(deployment: Option<&str>, run: &str) -> String {
    deployment.map_or_else(|| run.to_owned(), |deployment| format!("{deployment}/{run}"))
}

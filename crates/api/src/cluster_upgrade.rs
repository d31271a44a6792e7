use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector, Time};
use kube::core::Duration as GoDuration;
use kube::{CustomResource, ResourceExt};
use refit_protocol::{OsUpdates, Reboot, Version};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conditions::{self, Health};
use crate::{DrainPolicy, MaxUnavailable, NodeUpdate, Pacing, Procedure, Run, VersionGoal, names, schema};

/// The version that the selected nodes should run, and the rules for getting there.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "refit.dev",
    version = "v1alpha1",
    kind = "ClusterUpgrade",
    doc = "Upgrades the nodes of this cluster in place: control planes first and one at a time, then workers. \
           It gives root on every node, so Refit honours it only in its own namespace.",
    namespaced,
    status = "ClusterUpgradeStatus",
    derive = "PartialEq",
    shortname = "cup",
    category = "refit",
    printcolumn = r#"{"name": "Version", "type": "string", "jsonPath": ".spec.version"}"#,
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Upgraded", "type": "integer", "jsonPath": ".status.upgraded"}"#,
    printcolumn = r#"{"name": "Nodes", "type": "integer", "jsonPath": ".status.nodes"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ClusterUpgradeSpec {
    /// The Kubernetes version to reach, such as v1.34.3. It may be several minor versions ahead, but never older.
    /// With `patch`, each run takes the newest release of the running minor version. With none, nodes are only
    /// maintained.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::version_goal")]
    pub version: Option<VersionGoal>,
    /// Makes it a standing order: a new run begins this long after the last one began, once a window is open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::duration")]
    pub every: Option<GoDuration>,
    /// The releases to pass through, at most one of each minor version. For any other minor version on the
    /// way, a node asks the source for its newest release.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::versions")]
    pub via: Vec<Version>,
    /// The nodes to upgrade. All of them by default.
    #[serde(default)]
    pub node_selector: LabelSelector,
    /// How many of the selected workers may be down at once, as a number or a percentage. Workers that are
    /// already cordoned or not Ready count. A percentage rounds down, to at least one.
    #[serde(default)]
    #[schemars(schema_with = "schema::max_unavailable")]
    pub max_unavailable: MaxUnavailable,
    #[serde(flatten)]
    pub pacing: Pacing,
    #[serde(flatten)]
    pub procedure: Procedure,
}

impl ClusterUpgradeSpec {
    pub fn to(version: Version) -> Self {
        Self { version: Some(version.into()), ..Self::default() }
    }

    pub fn exact_version(&self) -> Option<&Version> {
        self.version.as_ref()?.exact()
    }

    /// Whether it is about every selected node, and not only those that lack its version.
    pub fn maintains(&self) -> bool {
        !self.procedure.maintenance.is_empty()
            || (self.exact_version().is_none() && self.procedure.names_runtime())
    }

    /// Its goals for such nodes, spelled like their flags. A run stores these, so the spelling is fixed.
    pub fn goals(&self) -> Vec<String> {
        let (goals, runtime) = (self.procedure.maintenance, &self.procedure.host.runtime);
        let all = [
            runtime.containerd.as_ref().map(|it| format!("containerd={}", it.version)),
            runtime.cni_plugins.as_ref().map(|it| format!("cni-plugins={}", it.version)),
            goals.sync_config.then(|| "sync-config".to_owned()),
            goals.renew_certificates.map(|days| format!("renew-certificates={days}")),
            goals
                .os_updates
                .map(|it| format!("os-updates={}", if it == OsUpdates::All { "all" } else { "security" })),
            goals
                .reboot
                .map(|it| format!("reboot={}", if it == Reboot::Always { "always" } else { "if-required" })),
        ];
        all.into_iter().flatten().filter(|_| self.maintains()).collect()
    }

    /// What it takes nodes to, for people: `v1.34.3`, or `os-updates=security, reboot=always`.
    pub fn aim(&self) -> String {
        self.version.iter().map(ToString::to_string).chain(self.goals()).collect::<Vec<_>>().join(", ")
    }
}

/// How far the upgrade has come. Each node's details are in its NodeUpdate.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterUpgradeStatus {
    /// Waiting, Upgrading, Soaking, Paused, Blocked, Halted, Refused, Aborting, Aborted, RollingBack,
    /// RolledBack or Succeeded.
    #[serde(default)]
    pub phase: RolloutPhase,
    /// How many nodes the selector matches.
    #[serde(default)]
    pub nodes: u32,
    /// How many of them need no more work.
    #[serde(default)]
    pub upgraded: u32,
    /// The nodes that hold a slot in the budget. It may lag the Admission and the NodeUpdates by a few seconds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub in_progress: Vec<String>,
    /// The first 20 nodes that failed or cannot go on, each with the reason.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<NodeNote>,
    /// True while healthy canaries wait for `refit resume`.
    #[serde(default)]
    pub awaits_promotion: bool,
    /// True while Refit has nothing to do on any host, and nothing to clear away.
    #[serde(default)]
    pub idle: bool,
    /// The last run that began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<Run>,
    /// The version that Refit last began to roll out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub started_version: Option<VersionGoal>,
    /// When it began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Time>,
    /// The value of the `refit.dev/retry` annotation that was last acted on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_handled_retry: Option<String>,
    /// The generation of the spec that this status describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// `Ready`, and `Reconciling` or `Stalled` while true.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl ClusterUpgradeStatus {
    pub fn message(&self) -> &str {
        conditions::ready(&self.conditions).map_or("", |ready| &ready.message)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeNote {
    /// The node's name; empty for what concerns the whole cluster.
    pub node: String,
    /// What is wrong, and what to do.
    pub message: String,
}

impl std::fmt::Display for NodeNote {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if !self.node.is_empty() {
            write!(f, "{}: ", self.node)?;
        }
        f.write_str(&self.message)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutPhase {
    #[default]
    Waiting,
    Upgrading,
    Soaking,
    Paused,
    Blocked,
    Halted,
    Refused,
    Aborting,
    Aborted,
    RollingBack,
    RolledBack,
    Succeeded,
}

impl RolloutPhase {
    pub fn health(self) -> Health {
        match self {
            Self::Waiting | Self::Upgrading | Self::Soaking | Self::Aborting | Self::RollingBack => {
                Health::Reconciling
            }
            Self::Paused | Self::Aborted | Self::RolledBack => Health::Suspended,
            Self::Blocked | Self::Halted | Self::Refused => Health::Stalled,
            Self::Succeeded => Health::Ready,
        }
    }
}

impl ClusterUpgrade {
    pub fn phase(&self) -> RolloutPhase {
        self.status.as_ref().map(|status| status.phase).unwrap_or_default()
    }

    pub fn owns(&self, update: &NodeUpdate) -> bool {
        self.metadata.uid.as_ref().is_some_and(|uid| update.is_owned_by(uid))
    }

    pub fn is_paused(&self) -> bool {
        self.is_marked(names::PAUSED)
    }

    pub fn is_aborted(&self) -> bool {
        self.is_marked(names::ABORTED)
    }

    /// Someone who writes `true` for the version means to go back too.
    pub fn is_rolled_back(&self) -> bool {
        let superseded =
            |from: Version| self.newest_version().is_some_and(|newest| from.is_older_than(newest));
        self.is_marked(names::ROLLBACK) && !names::version_in(self, names::ROLLBACK).is_some_and(superseded)
    }

    /// The spec's, unless that was set back after a newer one had begun.
    pub fn newest_version(&self) -> Option<&Version> {
        let asked = self.spec.exact_version()?;
        let started = self.status.as_ref().and_then(|status| status.started_version.as_ref()?.exact());
        started.filter(|started| asked.is_older_than(started)).or(Some(asked))
    }

    /// How workers are drained on their way back, besides the consents that each went up with.
    pub fn drain_back(&self) -> DrainPolicy {
        let allows = |mark| self.is_rolled_back() && self.is_marked(mark);
        // A request that has not begun lends nothing to the run before it.
        let has_begun = self.has_begun();
        let mut drain = self.procedure().drain;
        drain.force = (drain.force && has_begun) || allows(names::ROLLBACK_FORCE);
        drain.delete_empty_dir_data =
            (drain.delete_empty_dir_data && has_begun) || allows(names::ROLLBACK_DELETE_EMPTY_DIR_DATA);
        drain
    }

    pub fn rolls_back_at_once(&self) -> bool {
        self.is_marked(names::ROLLBACK_NOW)
    }

    /// The value of a retry request that the status has not echoed yet.
    pub fn pending_retry(&self) -> Option<&String> {
        let handled = self.status.as_ref().and_then(|status| status.last_handled_retry.as_ref());
        self.annotations().get(names::RETRY).filter(|&asked| Some(asked) != handled)
    }

    /// Someone who writes `yes` means to stop, so only `false` does not.
    fn is_marked(&self, annotation: &str) -> bool {
        self.annotations().get(annotation).is_some_and(|value| !value.trim().eq_ignore_ascii_case("false"))
    }
}

//! Refit's own kinds, in `refit.dev/v1alpha1`.
//!
//! Doc comments on fields become the descriptions that `kubectl explain` shows.

#![expect(clippy::doc_markdown, reason = "kubectl shows these comments as plain text")]

pub mod conditions;
pub mod names;

mod admission;
mod blocker;
mod cluster_upgrade;
mod crds;
mod drain;
mod gates;
mod host;
mod leg;
mod max_unavailable;
mod migration;
mod node_status;
mod node_update;
mod pacing;
mod procedure;
mod run;
mod run_record;
mod schema;
mod step;
mod trigger;
mod upgrade_policy;
mod version_goal;
mod window;

#[cfg(test)]
mod fuzz;

pub use admission::{Admission, AdmissionSpec, Slot};
pub use blocker::{Blocker, BlockerReason};
pub use cluster_upgrade::{ClusterUpgrade, ClusterUpgradeSpec, ClusterUpgradeStatus, NodeNote, RolloutPhase};
pub use crds::{SCHEMA_REVISION, crds, schema_revision_of};
pub use drain::{DrainBehavior, DrainMode, DrainPolicy, DrainRule};
pub use gates::{Baseline, Gate, Gates, Hook, Hooks, Workload};
pub use host::{ComponentRelease, DownloadSettings, HostSettings, LONGEST_AUTHORITY, RuntimeSettings};
pub use leg::Leg;
pub use max_unavailable::{InvalidMaxUnavailable, MaxUnavailable};
pub use node_status::{Finding, NodePhase, NodeRole, NodeUpdateStatus, PhaseEntry, WaitStatus};
pub use node_update::{ClusterRef, ControlPlaneChanges, NodeUpdate, NodeUpdateSpec};
pub use pacing::{Canary, GroupBudget, LongJobs, Pacing, Promotion};
pub use procedure::{KubeadmOptions, Procedure, Timeouts};
pub use run::{Run, Unanswered};
pub use run_record::{
    EtcdSnapshot, RunEvent, RunOutcome, RunRecord, RunRecordSpec, RunSummary, UpdateRecord,
};
pub use schema::MOST_MINORS;
pub use step::{HostState, NodeStep, Proof, StepStatus};
pub use trigger::Trigger;
pub use upgrade_policy::{UpgradePolicy, UpgradePolicySpec};
pub use version_goal::VersionGoal;
pub use window::{Day, InvalidWindow, Window};

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use refit_api::names;
use refit_protocol::{InvalidVersion, Version, printable, shortened};
use refit_runtime::{Cached, FIELD_MANAGER, Table, View, Wait};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::marks::Mark;
use super::{Condition, Resources, Taint};
use crate::observe::unfit::{Description, Unfit};

const CONTROL_PLANE_LABEL: &str = "node-role.kubernetes.io/control-plane";
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
/// Cluster API puts it on the Node of each Machine.
const MACHINE_ANNOTATION: &str = "cluster.x-k8s.io/machine";

const KURED_ANNOTATION: &str = "weave.works/kured-reboot-in-progress";
const REMOVAL_TAINTS: [&str; 2] = ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"];

/// In bytes: as long as an object's name.
const LONGEST_WORD: usize = 253;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire")]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Node {
    pub labels: BTreeMap<String, String>,
    /// The kubelet's own word.
    pub version: Result<Version, InvalidVersion>,
    /// Whether it has an API server's static pod, where no label says so.
    pub(super) runs_api_server: bool,
    /// What a control plane's mirror pods show, if they show any version.
    pub components: Option<Box<Components>>,
    /// The version of its etcd member.
    pub etcd: Option<Box<Version>>,
    /// Set if kubeadm has begun on it and may not have finished, which no version would show.
    pub unfinished: Option<Box<Unfinished>>,
    /// Such as `containerd://1.7.27`.
    pub runtime: String,
    pub operating_system: String,
    /// Why no trigger can upgrade it.
    pub unfit: Option<Unfit>,
    /// The name of its Machine, if Cluster API owns it.
    pub machine: Option<String>,
    pub ready: bool,
    /// When `ready` last changed.
    pub ready_changed: Option<Timestamp>,
    pub cordoned: bool,
    /// The UID of the NodeUpdate that set the cordon.
    pub cordoned_by: Option<String>,
    /// Someone lifted that cordon and set their own, which leaves the mark.
    pub is_cordoned_anew: bool,
    pub scale_down_disabled: Mark,
    pub excluded_from_load_balancers: Mark,
    pub other_tool: Option<OtherTool>,
    /// Without one, no autoscaler adds or removes such a node, and no cloud's load balancer knows it.
    pub has_provider_id: bool,
    /// The condition under which its kubelet turns new pods away.
    pub pressure: Option<String>,
    /// The volumes that are attached to it or in use there.
    pub volumes: Vec<String>,
    pub boot_id: String,
    pub architecture: String,
    pub allocatable: Resources,
    pub taints: Vec<Taint>,
}

/// The versions of an API server, a controller manager and a scheduler.
#[derive(Clone, Debug, PartialEq)]
pub struct Components {
    pub oldest: Version,
    pub newest: Version,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Unfinished {
    /// That kubeadm's version, if the mark names one.
    pub version: Option<Version>,
    /// The UID of the NodeUpdate that set the mark.
    pub by: Option<String>,
}

/// Another program that takes nodes out of service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OtherTool {
    Kured,
    Autoscaler,
}

impl OtherTool {
    /// No event tells that a lock has run out, so it ends for another look.
    pub fn wait(self, node: &str, now: Timestamp) -> Wait {
        let again = now.checked_add(SignedDuration::from_mins(1)).unwrap_or(Timestamp::MAX);
        Wait::until(again, format!("waiting: {}", self.working_on(node)))
    }

    pub fn working_on(self, node: &str) -> String {
        match self {
            Self::Kured => format!("kured is rebooting {node}"),
            Self::Autoscaler => format!("the autoscaler is removing {node}"),
        }
    }
}

impl View for Node {
    fn group(&self) -> Option<&str> {
        self.is_control_plane().then_some(CONTROL_PLANE_LABEL)
    }
}

impl Node {
    pub fn control_planes(nodes: &Table<Self>) -> impl Iterator<Item = &Cached<Self>> {
        nodes.group(CONTROL_PLANE_LABEL)
    }

    pub fn is_control_plane(&self) -> bool {
        self.runs_api_server || self.labels.contains_key(CONTROL_PLANE_LABEL)
    }

    /// Empty if it has none.
    pub fn zone(&self) -> &str {
        self.labels.get(ZONE_LABEL).map_or("", String::as_str)
    }

    pub fn is_down(&self) -> bool {
        self.cordoned || !self.ready || self.other_tool.is_some()
    }

    pub fn is_cordoned_by_user(&self) -> bool {
        self.cordoned && (self.cordoned_by.is_none() || self.is_cordoned_anew)
    }

    /// The UID of the NodeUpdate that has its cordon or another mark on it.
    pub fn marked_by(&self) -> Option<&str> {
        let others = || self.scale_down_disabled.by().or(self.excluded_from_load_balancers.by());
        self.cordoned_by.as_deref().or_else(others)
    }

    pub fn has_kubelet(&self, version: &Version) -> bool {
        self.version.as_ref().is_ok_and(|own| own.is_same_release(version))
    }

    /// The version of its oldest control-plane component, if the kubelet is ahead of it.
    pub fn lagging_components(&self) -> Option<&Version> {
        let oldest = &self.components.as_ref()?.oldest;
        self.version.as_ref().is_ok_and(|kubelet| oldest.is_older_than(kubelet)).then_some(oldest)
    }

    /// What its next kubeadm starts from: a control plane's oldest static pod, or else the kubelet.
    pub fn level(&self) -> Option<&Version> {
        self.components.as_ref().map(|it| &it.oldest).or(self.version.as_ref().ok())
    }

    /// The newest version that any part of it has, or may have.
    pub fn newest_version(&self) -> Option<&Version> {
        let begun = self.unfinished.as_ref().and_then(|it| it.version.as_ref());
        let parts = [self.version.as_ref().ok(), self.components.as_ref().map(|it| &it.newest), begun];
        parts.into_iter().flatten().max_by(|one, other| one.cmp_release(other))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    managed_fields: Vec<ManagedFields>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ManagedFields {
    manager: String,
    fields_v1: OwnedFields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OwnedFields {
    #[serde(rename = "f:spec")]
    spec: OwnedSpec,
    #[serde(rename = "f:metadata")]
    metadata: OwnedMetadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OwnedMetadata {
    #[serde(rename = "f:annotations")]
    annotations: OwnedAnnotations,
}

#[derive(Default, Deserialize)]
struct OwnedAnnotations {
    #[serde(rename = "f:refit.dev/cordoned-by")]
    cordoned_by: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
struct OwnedSpec {
    #[serde(rename = "f:unschedulable")]
    unschedulable: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: Option<IgnoredAny>,
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    node_info: Info,
    allocatable: Resources,
    volumes_attached: Vec<Attached>,
    volumes_in_use: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Attached {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Info {
    kubelet_version: String,
    container_runtime_version: String,
    operating_system: String,
    os_image: String,
    architecture: String,
    #[serde(rename = "bootID")]
    boot_id: String,
}

impl From<Wire> for Node {
    fn from(Wire { mut metadata, spec, status }: Wire) -> Self {
        let ready = Condition::ready(&status.conditions);
        // Refit sets the cordon and its mark in one write, so one manager owns both.
        let owned = || metadata.managed_fields.iter().map(|it| &it.fields_v1);
        let has_cordon = |fields: &OwnedFields| fields.spec.unschedulable.is_some();
        let has_mark = |fields: &OwnedFields| fields.metadata.annotations.cordoned_by.is_some();
        let by_refit =
            metadata.managed_fields.iter().any(|it| it.manager == FIELD_MANAGER && has_mark(&it.fields_v1));
        let is_removed = spec.taints.iter().any(|taint| REMOVAL_TAINTS.contains(&&*taint.key));
        let is_rebooted = metadata.annotations.contains_key(KURED_ANNOTATION);
        let has = |kind: &&str| Condition::find(&status.conditions, kind).is_some_and(Condition::is_true);
        let mut volumes = status.volumes_in_use;
        volumes.extend(status.volumes_attached.into_iter().map(|it| it.name));
        volumes.sort();
        volumes.dedup();
        Self {
            volumes,
            pressure: ["DiskPressure", "PIDPressure"].into_iter().find(has).map(str::to_owned),
            has_provider_id: spec.provider_id.is_some(),
            other_tool: is_removed
                .then_some(OtherTool::Autoscaler)
                .or(is_rebooted.then_some(OtherTool::Kured)),
            scale_down_disabled: Mark::of(
                metadata.annotations.get(names::SCALE_DOWN_DISABLED),
                metadata.annotations.get(names::SCALE_DOWN_DISABLED_BY),
            ),
            excluded_from_load_balancers: Mark::of(
                metadata.labels.get(names::EXCLUDE_FROM_LOAD_BALANCERS),
                metadata.annotations.get(names::EXCLUDED_BY),
            ),
            is_cordoned_anew: by_refit && owned().any(|fields| has_cordon(fields) && !has_mark(fields)),
            unfit: Unfit::of(Description {
                labels: &metadata.labels,
                operating_system: &status.node_info.operating_system,
                os_image: &status.node_info.os_image,
                kubelet_version: &status.node_info.kubelet_version,
            }),
            machine: metadata.annotations.get(MACHINE_ANNOTATION).map(|name| tidy(name)),
            labels: metadata.labels,
            version: status.node_info.kubelet_version.parse(),
            runs_api_server: false,
            components: None,
            etcd: None,
            unfinished: metadata.annotations.get(names::KUBEADM_UNFINISHED).map(|version| {
                let by = metadata.annotations.get(names::KUBEADM_UNFINISHED_BY).cloned();
                Box::new(Unfinished { version: version.parse().ok(), by })
            }),
            runtime: tidy(&status.node_info.container_runtime_version),
            operating_system: tidy(&status.node_info.operating_system),
            ready: ready.is_some_and(Condition::is_true),
            ready_changed: ready.and_then(|ready| ready.last_transition_time),
            cordoned: spec.unschedulable,
            boot_id: tidy(&status.node_info.boot_id),
            architecture: architecture(&status.node_info.architecture),
            allocatable: status.allocatable,
            taints: spec.taints,
            cordoned_by: metadata.annotations.remove(names::CORDONED_BY),
        }
    }
}

/// A Node may say anything at any length, and these words reach statuses and terminals.
fn tidy(text: &str) -> String {
    printable(&shortened(text, LONGEST_WORD))
}

/// It becomes part of a URL.
fn architecture(text: &str) -> String {
    tidy(text).replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

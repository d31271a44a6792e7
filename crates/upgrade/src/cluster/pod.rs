use std::collections::BTreeMap;

use jiff::Timestamp;
use refit_runtime::View;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Condition;

const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

/// What a drain needs to know of a pod.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct Pod {
    pub node: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub owner: Owner,
    pub state: PodState,
    pub created: Option<Timestamp>,
    pub uses_empty_dir: bool,
    pub tolerates_cordon: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    None,
    /// A static pod, which the kubelet runs from a file.
    Kubelet,
    DaemonSet(String),
    Controller,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodState {
    Pending,
    NotReady,
    Ready,
    Finished,
    Terminating,
}

impl Pod {
    pub fn is_control_plane_component(&self) -> bool {
        self.owner == Owner::Kubelet && self.labels.get("tier").is_some_and(|tier| tier == "control-plane")
    }
}

impl View for Pod {
    fn group(&self) -> Option<&str> {
        self.node.as_deref()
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
    annotations: Annotations,
    owner_references: Vec<OwnerReference>,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OwnerReference {
    api_version: String,
    kind: String,
    name: String,
    controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
    volumes: Vec<Volume>,
    tolerations: Vec<Toleration>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    empty_dir: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Toleration {
    key: String,
    effect: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    conditions: Vec<Condition>,
}

impl From<Wire> for Pod {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let owner = match metadata.owner_references.into_iter().find(|owner| owner.controller) {
            _ if metadata.annotations.mirror.is_some() => Owner::Kubelet,
            Some(owner) if owner.kind == "DaemonSet" && owner.api_version == "apps/v1" => {
                Owner::DaemonSet(owner.name)
            }
            Some(_) => Owner::Controller,
            None => Owner::None,
        };
        let state = match status.phase.as_str() {
            _ if metadata.deletion_timestamp.is_some() => PodState::Terminating,
            "Succeeded" | "Failed" => PodState::Finished,
            "Pending" => PodState::Pending,
            _ if Condition::ready(&status.conditions).is_some_and(Condition::is_true) => PodState::Ready,
            _ => PodState::NotReady,
        };
        let tolerates_cordon = spec.tolerations.iter().any(|toleration| {
            matches!(&*toleration.key, "" | CORDON_TAINT) && matches!(&*toleration.effect, "" | "NoSchedule")
        });
        Self {
            node: spec.node_name,
            labels: metadata.labels,
            owner,
            state,
            created: metadata.creation_timestamp,
            uses_empty_dir: spec.volumes.iter().any(|volume| volume.empty_dir.is_some()),
            tolerates_cordon,
        }
    }
}

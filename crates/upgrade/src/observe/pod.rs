use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use kube::core::Duration as GoDuration;
use refit_runtime::{Cached, Table, View};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::placement::{Affinity, Toleration};
use super::{Condition, Node, Placement, Resources};
use crate::time;

/// What a drain, and the choice of the next one, need to know of a pod.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire")]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Pod {
    pub node: Option<String>,
    pub labels: Arc<BTreeMap<String, String>>,
    pub owner: Owner,
    pub state: PodState,
    pub created: Option<Timestamp>,
    pub uses_empty_dir: bool,
    /// The names of its `PersistentVolumeClaims`.
    pub claims: Box<[Box<str>]>,
    pub grace_seconds: u32,
    pub tolerates_cordon: bool,
    /// Its maker set `nodeName`, so no scheduler and no cordon has a say.
    pub names_its_node: bool,
    /// The scheduler has found no node for it.
    pub is_unschedulable: bool,
    pub controller: Option<Arc<Controller>>,
    pub requests: Resources,
    pub placement: Option<Arc<Placement>>,
    /// Until when it asks not to be disrupted.
    undisturbed_until: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Controller {
    pub kind: Box<str>,
    pub name: Box<str>,
    /// Its kind is not one of Kubernetes' own.
    pub is_custom: bool,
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
    /// When its request not to be disrupted runs out, if it has not.
    pub(crate) fn undisturbed_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.undisturbed_until.filter(|&until| now < until)
    }

    /// How the generated names of a controller's pods begin. Kubernetes cuts a name before it adds random letters.
    pub fn name_stem(controller: &str) -> &str {
        const LONGEST: usize = 58;
        &controller[..controller.floor_char_boundary(LONGEST)]
    }

    /// Whether a pod like it can come to a cordoned node.
    pub fn bypasses_cordon(&self) -> bool {
        self.tolerates_cordon || self.names_its_node
    }

    /// Those on a node that have not ended.
    pub fn living_on<'a>(
        pods: &'a Table<Self>,
        node: &str,
    ) -> impl Iterator<Item = &'a Cached<Self>> + use<'a> {
        pods.group(node).filter(|pod| pod.state != PodState::Finished)
    }

    /// What their requests leave of the node's allocatable resources.
    pub fn room_on(pods: &Table<Self>, node: &Cached<Node>) -> Resources {
        let mut free = node.allocatable.clone();
        Self::living_on(pods, node.name()).for_each(|pod| free.subtract(&pod.requests));
        free
    }

    pub fn is_control_plane_component(&self) -> bool {
        self.owner == Owner::Kubelet && self.labels.get("tier").is_some_and(|tier| tier == "control-plane")
    }
}

impl View for Pod {
    /// Its node, or the empty name while it has none.
    fn group(&self) -> Option<&str> {
        Some(self.node.as_deref().unwrap_or_default())
    }

    /// The pods of one controller have names that start alike.
    fn share_with(&mut self, sibling: &Self) {
        fn reuse<T: PartialEq + Clone>(own: &mut T, other: &T) {
            if own == other {
                own.clone_from(other);
            }
        }
        reuse(&mut self.labels, &sibling.labels);
        reuse(&mut self.controller, &sibling.controller);
        reuse(&mut self.placement, &sibling.placement);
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
    managed_fields: Vec<ManagedFields>,
}

/// A scheduler's binding leaves no such record.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ManagedFields {
    fields_v1: OwnedFields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OwnedFields {
    #[serde(rename = "f:spec")]
    spec: OwnedSpec,
}

#[derive(Default, Deserialize)]
struct OwnedSpec {
    #[serde(rename = "f:nodeName")]
    node_name: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<IgnoredAny>,
    /// "true", or a duration from the pod's start.
    #[serde(rename = "karpenter.sh/do-not-disrupt")]
    do_not_disrupt: Option<String>,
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
    termination_grace_period_seconds: i64,
    volumes: Vec<Volume>,
    tolerations: Vec<Toleration>,
    node_selector: BTreeMap<String, String>,
    affinity: Affinity,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Requirements,
    overhead: Resources,
}

impl Spec {
    fn requests(&self) -> Resources {
        // Sidecars keep running, while each other init container has the pod to itself.
        let (mut running, mut peak) = (Resources::default(), self.resources.requests.clone());
        for container in &self.init_containers {
            let mut meanwhile = running.clone();
            meanwhile.add(&container.resources.requests);
            peak.raise_to(&meanwhile);
            if container.restart_policy.is_some() {
                running = meanwhile;
            }
        }
        self.containers.iter().for_each(|container| running.add(&container.resources.requests));
        peak.raise_to(&running);
        peak.add(&self.overhead);
        peak.of_one_pod()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    resources: Requirements,
    restart_policy: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirements {
    requests: Resources,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    empty_dir: Option<IgnoredAny>,
    persistent_volume_claim: Option<ClaimName>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimName {
    claim_name: Box<str>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[serde(deserialize_with = "time::lenient")]
    start_time: Option<Timestamp>,
    phase: String,
    conditions: Vec<Condition>,
}

impl From<Wire> for Pod {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let reference = metadata.owner_references.into_iter().find(|owner| owner.controller);
        let owner = match &reference {
            _ if metadata.annotations.mirror.is_some() => Owner::Kubelet,
            Some(owner) if owner.kind == "DaemonSet" && owner.api_version == "apps/v1" => {
                Owner::DaemonSet(owner.name.clone())
            }
            Some(_) => Owner::Controller,
            None => Owner::None,
        };
        let state = match status.phase.as_str() {
            "Succeeded" | "Failed" => PodState::Finished,
            _ if metadata.deletion_timestamp.is_some() => PodState::Terminating,
            "Pending" => PodState::Pending,
            _ if Condition::ready(&status.conditions).is_some_and(Condition::is_true) => PodState::Ready,
            _ => PodState::NotReady,
        };
        let undisturbed_until = metadata.annotations.do_not_disrupt.and_then(|value| match value.trim() {
            yes if yes.eq_ignore_ascii_case("true") => Some(Timestamp::MAX),
            length => {
                let length = length.parse().ok().filter(|it: &GoDuration| !it.is_negative())?;
                Some(status.start_time.map_or(Timestamp::MAX, |start| time::after(start, length)))
            }
        });
        Self {
            requests: spec.requests(),
            tolerates_cordon: spec.tolerations.iter().any(Toleration::tolerates_cordon),
            placement: Placement::new(spec.node_selector, spec.affinity, spec.tolerations),
            controller: reference.map(|it| {
                let group = it.api_version.split_once('/').map_or("", |(group, _)| group);
                let is_custom = !matches!(group, "" | "apps" | "batch");
                Arc::new(Controller { kind: it.kind.into(), name: it.name.into(), is_custom })
            }),
            names_its_node: metadata.managed_fields.iter().any(|it| it.fields_v1.spec.node_name.is_some()),
            is_unschedulable: Condition::find(&status.conditions, "PodScheduled")
                .is_some_and(|it| !it.is_true()),
            grace_seconds: spec.termination_grace_period_seconds.max(0).try_into().unwrap_or(u32::MAX),
            undisturbed_until,
            node: spec.node_name,
            labels: metadata.labels.into(),
            owner,
            state,
            created: metadata.creation_timestamp,
            uses_empty_dir: spec.volumes.iter().any(|volume| volume.empty_dir.is_some()),
            claims: spec
                .volumes
                .into_iter()
                .filter_map(|it| Some(it.persistent_volume_claim?.claim_name))
                .collect(),
        }
    }
}

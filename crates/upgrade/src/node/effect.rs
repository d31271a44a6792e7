use std::fmt;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use refit_api::{NodeUpdateStatus, names};
use refit_runtime::{Identity, Key};
use serde_json::{Value, json};

use crate::observe::HookRun;
use crate::observe::evictions::Eviction;
use crate::words;

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    SetStatus {
        update: Identity,
        status: Box<NodeUpdateStatus>,
        new_phase: bool,
    },
    SetFinalizers {
        update: Identity,
        finalizers: Vec<String>,
    },
    /// Marks the cordon as this update's in the same write, so that it can be told from a user's.
    Cordon {
        node: Identity,
        update_uid: String,
    },
    Uncordon {
        node: Identity,
    },
    MarkUnfinished {
        node: Identity,
        is_unfinished: bool,
    },
    /// These three only read, and fail if the index is behind.
    ConfirmUpdate(Identity),
    ConfirmNode(Identity),
    ConfirmGone {
        node: Key,
        uid: String,
    },
    Evict(Vec<Eviction>),
    SetEtcdTag(String),
    StartAgent(Box<Pod>),
    RemoveAgent(Identity),
    StartHook(Box<HookRun>),
    StopHook(Identity),
    Query {
        update_uid: String,
        queries: Vec<String>,
    },
}

/// The patch of [`Effect::MarkUnfinished`].
pub fn unfinished_mark(is_unfinished: bool) -> Value {
    json!({"metadata": {"annotations": {names::KUBEADM_UNFINISHED: is_unfinished.then_some("true")}}})
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SetStatus { status, .. } => write!(f, "record {:?}: {}", status.phase, status.message()),
            Self::SetFinalizers { update, .. } => {
                write!(f, "set the finalizers of NodeUpdate {}", update.key)
            }
            Self::Cordon { node, .. } => write!(f, "cordon {}", node.key),
            Self::Uncordon { node } => write!(f, "uncordon {}", node.key),
            Self::MarkUnfinished { node, is_unfinished: true } => {
                write!(f, "mark kubeadm as unfinished on {}", node.key)
            }
            Self::MarkUnfinished { node, is_unfinished: false } => {
                write!(f, "mark kubeadm as finished on {}", node.key)
            }
            Self::ConfirmUpdate(update) => write!(f, "confirm the phase of NodeUpdate {}", update.key),
            Self::ConfirmNode(node) => write!(f, "confirm that {} has no cordon of Refit's", node.key),
            Self::ConfirmGone { node, .. } => write!(f, "confirm that the Node {node} is gone"),
            Self::Evict(evictions) => {
                write!(
                    f,
                    "evict {}",
                    words::some_of(evictions.iter().map(|eviction| eviction.pod.key.to_string()))
                )
            }
            Self::SetEtcdTag(tag) => write!(f, "enter the etcd tag {tag} in kubeadm-config"),
            Self::StartAgent(pod) => write!(f, "create the agent pod {}", pod.name_any()),
            Self::StartHook(run) => write!(f, "create the hook's Job {}", run.name),
            Self::StopHook(job) => write!(f, "delete the hook's Job {}", job.key.name),
            Self::Query { .. } => write!(f, "query Prometheus"),
            Self::RemoveAgent(pod) => write!(f, "delete the agent pod {}", pod.key.name),
        }
    }
}

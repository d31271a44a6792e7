use std::fmt;

use refit_azure::Secret;
use refit_runtime::{Identity, Key};
use serde_json::Value;

use super::kinds::{AsoKind, Role, Subject};
use super::view::SecretData;

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Changes the metadata or the spec of the subject.
    Patch {
        role: Role,
        id: Identity,
        patch: Value,
        /// Each as an order.
        changes: Vec<String>,
    },
    SetStatus {
        role: Role,
        id: Identity,
        status: Value,
    },
    SetReplicasManager {
        machine_pool: Identity,
        manager: Option<&'static str>,
    },
    SetReplicas {
        machine_pool: Identity,
        replicas: i32,
    },
    Apply(Apply),
    Delete {
        kind: AsoKind,
        id: Identity,
    },
    StoreKubeconfig(Box<Kubeconfig>),
}

/// A server-side apply of one of ASO's objects.
#[derive(Clone, Debug, PartialEq)]
pub struct Apply {
    /// Who embeds it.
    pub subject: Subject,
    pub verb: Verb,
    pub kind: AsoKind,
    pub key: Key,
    /// Whole, and with preconditions unless it is new.
    pub object: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Create,
    Update,
    Pause,
}

/// The Secret through which Cluster API reaches a cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Kubeconfig {
    pub key: Key,
    pub cluster: String,
    pub owner_reference: Value,
    pub text: Secret,
    /// ASO's credential, if `text` needs a token from it.
    pub sign_in: Option<SecretData>,
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Patch { changes, .. } => f.write_str(&changes.join(", ")),
            Self::SetStatus { status, .. } => {
                let mut resources = status["resources"].as_array().into_iter().flatten();
                f.write_str(match (status["ready"] == true, resources.all(|it| it["ready"] == true)) {
                    (true, true) => "report ready",
                    (true, false) => "report an update under way",
                    (false, _) => "report not ready",
                })
            }
            Self::SetReplicasManager { machine_pool, manager: Some(_) } => {
                write!(f, "give the size of MachinePool {} to the autoscaler", machine_pool.key.name)
            }
            Self::SetReplicasManager { machine_pool, manager: None } => {
                write!(f, "take the size of MachinePool {} back from the autoscaler", machine_pool.key.name)
            }
            Self::SetReplicas { machine_pool, replicas } => {
                write!(
                    f,
                    "record the autoscaler's {replicas} replicas on MachinePool {}",
                    machine_pool.key.name
                )
            }
            Self::Apply(apply) => apply.fmt(f),
            Self::Delete { kind, id } => write!(f, "delete {} {}", kind.name(), id.key.name),
            Self::StoreKubeconfig(kubeconfig) => {
                let with = if kubeconfig.sign_in.is_some() { " with a new token" } else { "" };
                write!(f, "store the Secret {}{with}", kubeconfig.key.name)
            }
        }
    }
}

impl fmt::Display for Apply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.verb {
            Verb::Create => "create",
            Verb::Update => "update",
            Verb::Pause => "pause",
        };
        write!(f, "{verb} {} {}", self.kind.name(), self.key.name)
    }
}

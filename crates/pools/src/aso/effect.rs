use std::fmt;

use refit_azure::Secret;
use refit_runtime::{Identity, Key, Write};
use serde_json::Value;

use super::kinds::{AsoKind, Role, Subject};
use super::view::SecretData;

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Write(Write<Target>),
    Apply(Apply),
    /// One of ASO's objects, whose kind is known only at run time.
    Delete {
        kind: AsoKind,
        id: Identity,
    },
    StoreKubeconfig(Box<Kubeconfig>),
}

/// The kinds that are always watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Managed(Role),
    MachinePool,
}

impl refit_runtime::Kind for Target {}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Managed(role) => role.kind(),
            Self::MachinePool => "MachinePool",
        })
    }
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
            Self::Write(write) => write.fmt(f),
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

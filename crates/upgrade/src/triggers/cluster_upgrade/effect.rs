use std::fmt;

use refit_api::{ClusterUpgradeStatus, NodeUpdate};
use refit_runtime::{Identity, Key};

use crate::admission::Grant;

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    SetStatus {
        upgrade: Identity,
        status: Box<ClusterUpgradeStatus>,
        new_phase: bool,
    },
    /// Creates a held NodeUpdate, which checks and stages its node.
    Prepare(Box<NodeUpdate>),
    Grant(Identity, Grant),
    Delete(Identity),
}

impl Effect {
    pub fn deleted(&self) -> Option<&Key> {
        if let Self::Delete(update) = self { Some(&update.key) } else { None }
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SetStatus { upgrade, status, .. } => {
                write!(f, "record {:?} on {}: {}", status.phase, upgrade.key.name, status.message())
            }
            Self::Prepare(update) => {
                write!(f, "create a NodeUpdate for {} to {}", update.spec.node_name, update.spec.version)
            }
            Self::Grant(update, grant) => write!(f, "{} NodeUpdate {}", grant.purpose(), update.key.name),
            Self::Delete(update) => write!(f, "delete NodeUpdate {}", update.key.name),
        }
    }
}

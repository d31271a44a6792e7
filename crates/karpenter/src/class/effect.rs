use std::fmt;

use refit_protocol::printable;
use refit_runtime::Identity;
use serde_json::{Value, json};

use crate::kinds::ClassStatus;

/// Each `metadata` is a merge patch, and applies only to the object as it was seen.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// One effect, because the second patch must be locked to the version that the first one made.
    Update { class: Identity, metadata: Option<Value>, status: Option<Box<ClassStatus>> },
    /// Moves a claim to the current version of the class hash.
    Restamp { claim: Identity, metadata: Value },
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, object, metadata, status) = match self {
            Self::Update { class, metadata, status } => {
                ("AKSNodeClass", class, metadata.as_ref(), status.as_ref())
            }
            Self::Restamp { claim, metadata } => ("NodeClaim", claim, Some(metadata), None),
        };
        write!(f, "patch {kind} {}", object.key)?;
        let patches = [metadata.map(|it| json!({"metadata": it})), status.map(|it| json!({"status": it}))];
        patches.iter().flatten().try_for_each(|patch| write!(f, " {}", printable(&patch.to_string())))
    }
}

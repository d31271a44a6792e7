use std::fmt;

use refit_api::conditions::READY;
use refit_protocol::printable;
use refit_runtime::Identity;
use serde_json::Value;

use super::conditions::brief;
use super::images::short_name;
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
        metadata.iter().try_for_each(|metadata| write!(f, " {}", printable(&metadata.to_string())))?;
        status.iter().try_for_each(|status| write!(f, " status: {}", printable(&summary(status))))
    }
}

/// The patch itself runs to kilobytes.
fn summary(status: &ClassStatus) -> String {
    let told = status.conditions.iter().filter(|it| it.type_ == READY || it.status == "False");
    let mut parts: Vec<_> = told.map(|it| format!("{}={}", it.type_, brief(it))).collect();
    parts.extend(status.kubernetes_version.as_ref().map(|version| format!("Kubernetes {version}")));
    parts.extend(status.images.iter().flatten().map(short_name));
    parts.join(", ")
}

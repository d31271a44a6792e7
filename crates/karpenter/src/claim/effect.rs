use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use refit_protocol::printable;
use refit_runtime::Identity;
use serde_json::json;

use super::instance::label;
use super::update::Update;
use crate::kinds::annotation;

/// `None` removes one.
pub type Annotations = BTreeMap<&'static str, Option<String>>;

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Annotate {
        claim: Identity,
        annotations: Annotations,
    },
    /// Ends when Azure's operation does.
    Update {
        claim: Identity,
        update: Update,
        /// Stored once the precondition is confirmed, so that Refit never takes credit for another's work.
        intent: Annotations,
    },
}

/// The annotation that turns the record `stored` into `wanted`, if they differ.
pub fn record(name: &'static str, stored: &BTreeSet<String>, wanted: &BTreeSet<String>) -> Annotations {
    let value = (!wanted.is_empty()).then(|| json!(wanted).to_string());
    (stored != wanted).then_some((name, value)).into_iter().collect()
}

pub fn changes_a_record(annotations: &Annotations) -> bool {
    annotations.keys().any(|name| *name != annotation::UPDATE_HASH)
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Annotate { claim, annotations } => {
                write!(f, "annotate NodeClaim {}", claim.key)?;
                annotations.iter().try_for_each(|(name, value)| match value {
                    Some(value) => write!(f, " {name}={}", printable(value)),
                    None => write!(f, " {name}-"),
                })
            }
            // In an error, the body would crowd out the cause.
            Self::Update { update, .. } if f.alternate() => write!(f, "update {}", label(&update.resource)),
            Self::Update { update, .. } => {
                let requests: Vec<_> =
                    update.requests(&update.seen).iter().map(ToString::to_string).collect();
                f.write_str(&requests.join(", then "))
            }
        }
    }
}

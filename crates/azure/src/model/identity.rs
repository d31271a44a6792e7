use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::ResourceId;

/// A managed identity that is a resource of its own.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct UserAssignedIdentity {
    pub properties: UserAssignedIdentityProperties,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UserAssignedIdentityProperties {
    pub client_id: String,
}

/// The managed identities of a VM or scale set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "WireIdentity")]
pub struct Identity {
    pub system_assigned: bool,
    /// Of the system-assigned identity.
    pub principal_id: Option<String>,
    pub user_assigned: BTreeSet<ResourceId>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireIdentity {
    r#type: String,
    principal_id: Option<String>,
    user_assigned_identities: BTreeMap<ResourceId, serde_json::Value>,
}

impl From<WireIdentity> for Identity {
    fn from(wire: WireIdentity) -> Self {
        Self {
            system_assigned: wire.r#type.to_ascii_lowercase().contains("systemassigned"),
            principal_id: wire.principal_id,
            user_assigned: wire.user_assigned_identities.into_keys().collect(),
        }
    }
}

/// The `identity` of a PATCH. Its type replaces the old one, so send it with the `etag` that was read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct IdentityChange {
    r#type: &'static str,
    /// `{}` adds and `null` removes.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    user_assigned_identities: BTreeMap<ResourceId, Option<Empty>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
struct Empty {}

impl Identity {
    /// The least that adds and removes these, or `None` if there is nothing to do. The system identity
    /// and all others stay. An ID in both lists is added.
    pub fn change<'a>(
        &self,
        add: impl IntoIterator<Item = &'a ResourceId>,
        remove: impl IntoIterator<Item = &'a ResourceId>,
    ) -> Option<IdentityChange> {
        let remove: BTreeSet<_> = remove.into_iter().collect();
        let kept = self.user_assigned.iter().filter(|id| !remove.contains(id)).cloned();
        let user_assigned = kept.chain(add.into_iter().cloned()).collect();
        self.change_to(&Self { user_assigned, ..self.clone() })
    }

    /// The least that leads to `goal`, or `None` if there is nothing to do.
    pub fn change_to(&self, goal: &Self) -> Option<IdentityChange> {
        let added = goal.user_assigned.difference(&self.user_assigned).map(|id| (id.clone(), Some(Empty {})));
        let removed = self.user_assigned.difference(&goal.user_assigned).map(|id| (id.clone(), None));
        let mut entries: BTreeMap<_, _> = added.chain(removed).collect();
        if entries.is_empty() && self.system_assigned == goal.system_assigned {
            return None;
        }
        if goal.user_assigned.is_empty() {
            // The type alone removes them all, and Compute refuses a list beside it.
            entries.clear();
        }
        let r#type = match (goal.system_assigned, goal.user_assigned.is_empty()) {
            (true, false) => "SystemAssigned, UserAssigned",
            (true, true) => "SystemAssigned",
            (false, false) => "UserAssigned",
            (false, true) => "None",
        };
        Some(IdentityChange { r#type, user_assigned_identities: entries })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn id(name: &str) -> ResourceId {
        format!("/subscriptions/s/providers/I/identities/{name}").parse().unwrap()
    }

    fn change(system_assigned: bool, has: &[&str], add: &[&str], remove: &[&str]) -> Value {
        let ids = |names: &[&str]| names.iter().map(|name| id(name)).collect::<BTreeSet<_>>();
        let identity = Identity { system_assigned, principal_id: None, user_assigned: ids(has) };
        json!(identity.change(&ids(add), &ids(remove)))
    }

    #[test]
    fn only_the_difference_is_sent_and_the_system_identity_stays() {
        assert_eq!(
            change(true, &["A", "b", "theirs"], &["a", "c"], &["B", "gone"]),
            json!({
                "type": "SystemAssigned, UserAssigned",
                "userAssignedIdentities": {id("b"): null, id("c"): {}},
            })
        );
        assert_eq!(change(false, &["A"], &["a"], &["a", "gone"]), Value::Null);
    }

    #[test]
    fn the_last_identity_is_removed_by_changing_the_type() {
        assert_eq!(change(true, &["a"], &[], &["a"]), json!({"type": "SystemAssigned"}));
        assert_eq!(change(false, &["a"], &[], &["a"]), json!({"type": "None"}));
    }
}

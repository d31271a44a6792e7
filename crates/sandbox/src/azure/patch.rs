//! How a request's body changes a resource: tags are replaced, identities merged, the rest merge-patched.

use serde_json::{Map, Value, json};

use super::TENANT;
use super::message::{Outcome, Reply};
use super::store::Store;

/// `current` with `change` applied by PATCH's rules.
pub(super) fn patched(store: &mut Store, current: &Value, change: &Value) -> Outcome<Value> {
    let mut body = current.clone();
    for (name, value) in change.as_object().into_iter().flatten() {
        match (name.as_str(), value) {
            ("tags" | "identity", Value::Null) | ("etag" | "resources", _) => {}
            ("tags", tags) => body["tags"] = checked_tags(tags)?,
            ("identity", identity) => {
                body["identity"] = merged_identity(store, &current["identity"], identity)?
            }
            _ => json_patch::merge(&mut body[name], value),
        }
    }
    if let Some(fields) = body.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    Ok(body)
}

pub(super) fn checked_tags(tags: &Value) -> Outcome<Value> {
    let refuse = |code, message: &str| Err(Reply::error(400, code, message));
    let Some(map) = tags.as_object() else {
        return refuse("InvalidRequestContent", "Tags must be an object.");
    };
    if map.len() > 50 {
        return refuse("InvalidTagCount", "A resource can have 50 tags.");
    }
    for (name, value) in map {
        if name.is_empty()
            || name.chars().count() > 512
            || name.contains(['<', '>', '%', '&', '\\', '?', '/'])
        {
            return refuse("InvalidTagNameCharacters", &format!("The tag name '{name}' is not allowed."));
        }
        if value.as_str().is_none_or(|value| value.chars().count() > 256) {
            return refuse(
                "InvalidTagValueLength",
                &format!("'{name}' needs a text of at most 256 characters."),
            );
        }
        if key_like(map, name).as_ref() != Some(name) {
            return refuse("DuplicateTagKey", &format!("The tag '{name}' is given twice."));
        }
    }
    Ok(tags.clone())
}

/// A PATCH of `Microsoft.Resources/tags/default`.
pub(super) fn edited_tags(current: &Value, request: &Value) -> Outcome<Value> {
    let given = checked_tags(&request["properties"]["tags"])?;
    let mut tags = current.as_object().cloned().unwrap_or_default();
    let operation = request["operation"].as_str().unwrap_or_default();
    match operation {
        "Replace" => return Ok(given),
        "Merge" | "Delete" => {}
        _ => {
            return Err(Reply::error(
                400,
                "InvalidRequestContent",
                "The operation must be Merge, Replace or Delete.",
            ));
        }
    }
    for (name, value) in given.as_object().into_iter().flatten() {
        let name = key_like(&tags, name).unwrap_or_else(|| name.clone());
        if operation == "Merge" {
            tags.insert(name, value.clone());
        } else if value == "" || tags.get(&name) == Some(value) {
            tags.remove(&name);
        }
    }
    checked_tags(&tags.into())
}

/// `Null` when no identity is left.
fn merged_identity(store: &mut Store, current: &Value, change: &Value) -> Outcome<Value> {
    let refuse = |code, message: &str| Err(Reply::error(400, code, message));
    let (system, user) = match change["type"].as_str().unwrap_or_default().replace(' ', "").as_str() {
        "None" => (false, false),
        "SystemAssigned" => (true, false),
        "UserAssigned" => (false, true),
        "SystemAssigned,UserAssigned" => (true, true),
        _ => return refuse("InvalidParameter", "identity.type is missing or unknown."),
    };
    let mut assigned = current["userAssignedIdentities"].as_object().cloned().unwrap_or_default();
    for (id, entry) in change["userAssignedIdentities"].as_object().into_iter().flatten() {
        if !user {
            return refuse(
                "InvalidParameter",
                "Identities can be listed only when the type has UserAssigned.",
            );
        }
        if !id.to_lowercase().contains("/providers/microsoft.managedidentity/userassignedidentities/") {
            return refuse("LinkedInvalidPropertyId", &format!("'{id}' is not the ID of an identity."));
        }
        let id = key_like(&assigned, id).unwrap_or_else(|| id.clone());
        if entry.is_null() {
            assigned.remove(&id);
        } else {
            assigned
                .entry(id)
                .or_insert_with(|| json!({"principalId": store.new_guid(), "clientId": store.new_guid()}));
        }
    }
    if user && assigned.is_empty() {
        return refuse("InvalidParameter", "The type UserAssigned needs at least one identity.");
    }

    let mut identity = Value::Null;
    if user {
        identity = json!({"type": "UserAssigned", "userAssignedIdentities": assigned});
    }
    if system {
        identity["type"] = if user { "SystemAssigned, UserAssigned" } else { "SystemAssigned" }.into();
        identity["tenantId"] = TENANT.into();
        identity["principalId"] =
            current["principalId"].as_str().map_or_else(|| store.new_guid(), str::to_owned).into();
    }
    Ok(identity)
}

fn key_like(map: &Map<String, Value>, name: &str) -> Option<String> {
    map.keys().find(|key| key.to_lowercase() == name.to_lowercase()).cloned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_azure_would_refuse_is_refused() {
        let id =
            "/subscriptions/s/resourceGroups/g/providers/Microsoft.ManagedIdentity/userAssignedIdentities/a";
        let identity = |kind, entries| json!({"identity": {"type": kind, "userAssignedIdentities": entries}});
        let current = identity("UserAssigned", json!({id: {}}));
        let too_many: Map<_, _> = (0..51).map(|number| (number.to_string(), json!(""))).collect();
        for (change, code) in [
            (json!({"tags": too_many}), "InvalidTagCount"),
            (json!({"tags": {"a/b": ""}}), "InvalidTagNameCharacters"),
            (json!({"tags": {"a": "x".repeat(257)}}), "InvalidTagValueLength"),
            (json!({"tags": {"a": "", "A": ""}}), "DuplicateTagKey"),
            (identity("UserAssigned", json!({id.to_uppercase(): null})), "InvalidParameter"),
            (identity("None", json!({id: null})), "InvalidParameter"),
            (identity("UserAssigned", json!({"/id/a": {}})), "LinkedInvalidPropertyId"),
        ] {
            let refusal = patched(&mut Store::default(), &current, &change).unwrap_err();
            assert!(refusal.status == 400 && refusal.body.contains(code), "{change}: {refusal:?}");
        }
    }
}

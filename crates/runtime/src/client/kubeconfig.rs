//! What kubectl makes of a kubeconfig's entries, where kube would be stricter.

use serde_json::Value;

/// For the fields of one cluster, user or context: an empty one is not set, and base64 may be wrapped.
pub fn tidy(entry: &mut Value) {
    let Some(fields) = entry.as_object_mut() else { return };
    fields.retain(|_, value| !value.is_null() && *value != "");
    for (name, value) in fields {
        if let (true, Value::String(text)) = (name.ends_with("-data"), value) {
            text.retain(|c| !c.is_ascii_whitespace());
        }
    }
}

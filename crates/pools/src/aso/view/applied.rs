//! Reads a field manager's last apply back out of an object, so that an equal one need not be sent.

use serde_json::{Map, Value};

/// The part of `object` that `fields`, a `fieldsV1` tree, names.
pub fn extract(object: &Value, fields: &Value) -> Value {
    let named = || fields.as_object().into_iter().flatten().filter(|(name, _)| *name != ".");
    match object {
        Value::Object(members) if named().next().is_some() => {
            let member = |(name, below): (&String, &Value)| {
                let (name, value) = members.get_key_value(name.strip_prefix("f:")?)?;
                Some((name.clone(), extract(value, below)))
            };
            Value::Object(named().filter_map(member).collect())
        }
        Value::Array(items) if named().next().is_some() => {
            let item =
                |item| named().find(|(name, _)| selects(name, item)).map(|(_, below)| extract(item, below));
            Value::Array(items.iter().filter_map(item).collect())
        }
        whole => whole.clone(),
    }
}

/// `v:` names a list's item by its value, and `k:` by some of its fields.
fn selects(name: &str, item: &Value) -> bool {
    match name.split_once(':') {
        Some(("v", value)) => serde_json::from_str::<Value>(value).is_ok_and(|value| value == *item),
        Some(("k", keys)) => serde_json::from_str::<Map<_, _>>(keys)
            .is_ok_and(|keys| keys.iter().all(|(key, value)| item[key] == *value)),
        _ => false,
    }
}

/// Equality in which `1` is `1.0`, as it is to the API server.
pub fn is_same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(name, a)| b.get(name).is_some_and(|b| is_same(a, b)))
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b))
        }
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        _ => a == b,
    }
}

/// The API server stores no null field.
pub fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(members) => members
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| (name, without_nulls(value)))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_managers_fields_and_items_are_extracted() {
        let object = json!({
            "metadata": {
                "finalizers": ["theirs", "ours"],
                "ownerReferences": [{"uid": "1", "name": "theirs"}, {"uid": "2", "name": "ours"}],
            },
            "spec": {"count": 3, "tags": {"ours": "a", "theirs": "b"}, "zones": ["1", "2"], "defaulted": true},
        });
        let fields = json!({
            "f:metadata": {"f:finalizers": {"v:\"ours\"": {}}, "f:ownerReferences": {"k:{\"uid\":\"2\"}": {}}},
            "f:spec": {".": {}, "f:count": {}, "f:tags": {"f:ours": {}}, "f:zones": {}, "f:gone": {}},
        });
        assert_eq!(
            extract(&object, &fields),
            json!({
                "metadata": {"finalizers": ["ours"], "ownerReferences": [{"uid": "2", "name": "ours"}]},
                "spec": {"count": 3, "tags": {"ours": "a"}, "zones": ["1", "2"]},
            })
        );
    }

    #[test]
    fn numbers_compare_by_value_and_all_else_exactly() {
        assert!(is_same(&json!({"price": [-1]}), &json!({"price": [-1.0]})));
        assert!(!is_same(&json!({"a": 1}), &json!({"a": 1, "b": 2})));
        assert!(!is_same(&json!([1, 2]), &json!([2, 1])));
        assert!(!is_same(&json!([1]), &json!([1, 2])));
    }
}

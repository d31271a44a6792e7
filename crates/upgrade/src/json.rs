//! Comparing other projects' specs, which Refit carries as raw JSON so that it erases nothing.

use std::collections::BTreeSet;

use refit_protocol::{printable, shortened};
use serde_json::Value;

/// In bytes. Each field below a long name repeats it, so memory would grow with their product.
const LONGEST_PATH: usize = 200;

/// The dotted paths at which two values differ. Absent and empty are the same, and a list is one value.
pub fn differences(one: &Value, other: &Value) -> Vec<String> {
    let mut paths = Vec::new();
    add_differences("", one, other, &mut paths);
    paths
}

fn add_differences(path: &str, one: &Value, other: &Value, paths: &mut Vec<String>) {
    if one == other || (is_empty(one) && is_empty(other)) {
        return;
    }
    if ![one, other].iter().all(|value| value.is_object() || value.is_null()) {
        return paths.push(path.to_owned());
    }
    for name in names(one, other) {
        let below = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
        add_differences(&printable(&shortened(&below, LONGEST_PATH)), &one[name], &other[name], paths);
    }
}

/// The JSON merge patch that turns `old` into `new`.
pub fn merge_patch(old: &Value, new: &Value) -> Value {
    if !(old.is_object() && new.is_object()) {
        return new.clone();
    }
    let changed = names(old, new).into_iter().filter(|&name| old[name] != new[name]);
    Value::Object(changed.map(|name| (name.clone(), merge_patch(&old[name], &new[name]))).collect())
}

/// Whether `whole` has all that `part` has. A webhook's defaults may have added more.
pub fn contains(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Object(fields) => fields.iter().all(|(name, field)| contains(&whole[name], field)),
        _ => whole == part,
    }
}

fn names<'a>(one: &'a Value, other: &'a Value) -> BTreeSet<&'a String> {
    [one, other].into_iter().filter_map(Value::as_object).flat_map(serde_json::Map::keys).collect()
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || *value == "" || value.as_array().is_some_and(Vec::is_empty)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn differences_are_named_and_emptiness_is_none() {
        let one = json!({"a": {"b": 1, "c": {}}, "d": [], "e": [1], "same": 2});
        let other = json!({"a": {"b": 2}, "e": [1, 2], "f": {"g": false}, "same": 2});
        assert_eq!(differences(&one, &other), ["a.b", "e", "f.g"]);
    }

    #[test]
    fn a_merge_patch_removes_what_is_gone() {
        let (old, new) = (json!({"a": {"b": 1, "c": 2}, "d": 3}), json!({"a": {"b": 5}, "d": 3}));
        assert_eq!(merge_patch(&old, &new), json!({"a": {"b": 5, "c": null}}));
        assert!(contains(&old, &json!({"a": {"c": 2}})) && !contains(&old, &new));
    }
}

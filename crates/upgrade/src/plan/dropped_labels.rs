//! Labels with no value, which `kubectl apply` drops before the API server could refuse them.

use kube::ResourceExt;
use serde::Serialize;
use serde_json::{Value, json};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Fails while a selector is what kubectl left of one with such a label, since that selects more than was meant.
pub fn check(object: &(impl ResourceExt + Serialize)) -> Result<(), String> {
    let applied = object.annotations().get(LAST_APPLIED).filter(|text| text.contains(":null"));
    let Some(applied) = applied.and_then(|text| serde_json::from_str::<Value>(text).ok()) else {
        return Ok(());
    };
    match find("spec", &applied["spec"], &json!(object)["spec"]) {
        Some((path, label)) => Err(format!(
            "the label {label} under {path} has no value; give it one, or \"\" for the empty one, and apply again"
        )),
        None => Ok(()),
    }
}

fn find(path: &str, applied: &Value, stored: &Value) -> Option<(String, String)> {
    let fields = applied.as_object()?;
    if !path.ends_with(".matchLabels") {
        return fields.iter().find_map(|(name, field)| find(&format!("{path}.{name}"), field, &stored[name]));
    }
    let mut kept = fields.clone();
    kept.retain(|_, value| !value.is_null());
    let dropped = fields.keys().find(|label| !kept.contains_key(*label))?;
    (stored.as_object() == Some(&kept)).then(|| (path.into(), refit_protocol::shortened(dropped, 317)))
}

#[cfg(test)]
mod tests {
    use refit_api::ClusterUpgrade;

    use super::*;

    #[test]
    fn a_dropped_label_counts_until_the_selector_is_changed() {
        let verdict = |applied: Value, stored: Value| {
            let spec = |labels| json!({"version": "v1.34.3", "nodeSelector": {"matchLabels": labels}, "canary": null});
            let annotations = json!({LAST_APPLIED: json!({"spec": spec(applied)}).to_string()});
            let object = json!({"metadata": {"annotations": annotations}, "spec": spec(stored)});
            check(&serde_json::from_value::<ClusterUpgrade>(object).unwrap())
        };
        let unset = || json!({"pool": null, "zone": "a"});
        let refusal = verdict(unset(), json!({"zone": "a"})).unwrap_err();
        assert!(refusal.starts_with("the label pool under spec.nodeSelector.matchLabels has no value"));
        assert!(verdict(json!({"pool": null}), json!({})).is_err());
        assert_eq!(verdict(unset(), json!({"pool": "b", "zone": "a"})), Ok(()));
        assert_eq!(verdict(json!({}), json!({})), Ok(()));
    }
}

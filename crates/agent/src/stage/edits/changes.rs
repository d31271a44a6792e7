//! Says by setting how a host's file would change, without any value that could be a secret.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::Value;

use super::file::File;
use super::pod;
use crate::host::files;

pub fn to_kubelet(next: &Value) -> Result<Vec<String>> {
    let live = files::read_yaml(&File::KubeletConfig.path())?.unwrap_or_default();
    Ok(between(File::KubeletConfig, &live, next))
}

pub fn to_manifest(component: &'static str, live: &Value, next: &Value) -> Vec<String> {
    let (old, new) = (pod::tag(live), pod::tag(next));
    let tag = (old != new).then(|| format!("image tag: {old} → {new}"));
    let changes = between(File::Manifest(component), live, next).into_iter().chain(tag);
    changes.map(|change| format!("{component} {change}")).collect()
}

fn between(file: File, live: &Value, next: &Value) -> Vec<String> {
    let mut settings = BTreeMap::<_, [Value; 2]>::new();
    for (side, (own, other)) in [(live, next), (next, live)].into_iter().enumerate() {
        for edit in file.differences(own, other) {
            settings.entry(edit.setting).or_default()[side] = edit.value;
        }
    }
    let describe =
        |(setting, [old, new]): (String, [Value; 2])| match (shown(&setting, &old), shown(&setting, &new)) {
            (Some(old), Some(new)) => format!("{setting}: {old} → {new}"),
            _ if old.is_null() => format!("{setting}: added"),
            _ if new.is_null() => format!("{setting}: removed"),
            _ => format!("{setting}: changed"),
        };
    settings.into_iter().map(describe).collect()
}

/// Only switches, and short numbers with their units.
fn shown(setting: &str, value: &Value) -> Option<String> {
    let text = match value {
        Value::Null => return Some("unset".to_owned()),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
        Value::String(text) => text.clone(),
        // A flag's words.
        Value::Array(words) if words.len() == 1 => {
            words[0].as_str()?.strip_prefix(setting)?.strip_prefix('=')?.to_owned()
        }
        Value::Array(_) | Value::Object(_) => return None,
    };
    let is_quantity = text.starts_with(|c: char| c.is_ascii_digit())
        && text.len() <= 8
        && text.chars().all(|c| c.is_ascii_digit() || ".%hmsiKMGT".contains(c));
    let name = setting.to_ascii_lowercase();
    let is_telling = ["secret", "password", "token", "key", "url"].iter().any(|word| name.contains(word));
    (["true", "false"].contains(&&*text) || (is_quantity && !is_telling)).then_some(text)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_kubelets_changes_show_numbers_and_hide_text() {
        let live =
            json!({"maxPods": 110, "readOnlyPort": 10255, "staticPodURLHeader": {"Authorization": ["a"]}});
        let next = json!({"maxPods": 150, "evictionHard": {"memory.available": "5%"}, "staticPodURLHeader": {"Authorization": ["b"]}});
        assert_eq!(
            between(File::KubeletConfig, &live, &next),
            [
                "evictionHard.memory.available: unset → 5%",
                "maxPods: 110 → 150",
                "readOnlyPort: 10255 → unset",
                "staticPodURLHeader.Authorization: changed"
            ]
        );
        assert!(between(File::KubeletConfig, &live, &live).is_empty());
    }

    #[test]
    fn a_manifests_changes_name_its_flags_and_its_tag() {
        let pod = |tag: &str, flags: &[&str]| json!({"spec": {"containers": [{"name": "etcd", "image": format!("r.test/a:{tag}"), "command": flags}]}});
        let next = pod("2", &["a", "--event-ttl=2h", "--oidc-secret=1234", "--issuer=https://u:p@h"]);
        assert_eq!(
            to_manifest("etcd", &pod("1", &["a"]), &next),
            [
                "etcd --event-ttl: unset → 2h",
                "etcd --issuer: added",
                "etcd --oidc-secret: added",
                "etcd image tag: 1 → 2"
            ]
        );
    }
}

use std::collections::BTreeSet;

use jiff::Timestamp;
use refit_runtime::View;
use serde::Deserialize;

use super::{Metadata, POOL_LABEL, annotation, class};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Stored")]
pub struct NodeClaim {
    /// `None` if its class is not an `AKSNodeClass`, which makes it none of Refit's business.
    pub class: Option<String>,
    pub pool: Option<String>,
    pub provider_id: Option<String>,
    /// Set if AKS runs the VM, as a machine of an agent pool.
    pub machine_id: Option<String>,
    pub image_id: String,
    pub node: String,
    pub created: Timestamp,
    pub deleting: bool,
    pub registered: bool,
    /// Whether it has a `Drifted` condition, of any status.
    pub drift_judged: bool,
    pub update_hash: Option<String>,
    pub class_hash_version: Option<String>,
    pub managed_tags: BTreeSet<String>,
    pub added_identities: BTreeSet<String>,
}

impl View for NodeClaim {
    fn group(&self) -> Option<&str> {
        self.class.as_deref()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_class_ref: ClassRef,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClassRef {
    kind: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    #[serde(rename = "providerID")]
    provider_id: String,
    #[serde(rename = "imageID")]
    image_id: String,
    #[serde(rename = "nodeName")]
    node: String,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

impl From<Stored> for NodeClaim {
    fn from(Stored { mut metadata, spec, status }: Stored) -> Self {
        let condition = |kind: &str| status.conditions.iter().find(|condition| condition.r#type == kind);
        let mut take = |name: &str| metadata.annotations.remove(name);
        // A record that cannot be read owns nothing, so nothing is removed on its word.
        let record = |text: Option<String>| text.and_then(|text| serde_json::from_str(&text).ok());
        Self {
            class: (spec.node_class_ref.kind == class::KIND).then_some(spec.node_class_ref.name),
            pool: metadata.labels.remove(POOL_LABEL),
            machine_id: take(annotation::MACHINE_ID),
            created: metadata.creation_timestamp,
            deleting: metadata.deletion_timestamp.is_some(),
            registered: condition("Registered").is_some_and(|condition| condition.status == "True"),
            drift_judged: condition("Drifted").is_some(),
            provider_id: Some(status.provider_id).filter(|id| !id.is_empty()),
            image_id: status.image_id,
            node: status.node,
            update_hash: take(annotation::UPDATE_HASH),
            class_hash_version: take(annotation::CLASS_HASH_VERSION),
            managed_tags: record(take(annotation::MANAGED_TAGS)).unwrap_or_default(),
            added_identities: record(take(annotation::ADDED_IDENTITIES)).unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_claim_is_reduced_to_what_decisions_need() {
        let claim = json!({
            "metadata": {
                "creationTimestamp": "1970-01-01T00:00:07Z",
                "labels": {POOL_LABEL: "p"},
                "annotations": {
                    annotation::UPDATE_HASH: "7",
                    annotation::MANAGED_TAGS: r#"["team"]"#,
                    annotation::ADDED_IDENTITIES: "edited by hand",
                },
            },
            "spec": {"nodeClassRef": {"kind": "AKSNodeClass", "name": "default"}},
            "status": {"providerID": "", "conditions": [
                {"type": "Registered", "status": "Unknown"}, {"type": "Drifted", "status": "False"},
            ]},
        });
        let expected = NodeClaim {
            class: Some("default".into()),
            pool: Some("p".into()),
            created: crate::fixtures::at(7),
            drift_judged: true,
            update_hash: Some("7".into()),
            managed_tags: ["team".into()].into(),
            ..NodeClaim::default()
        };
        assert_eq!(NodeClaim::deserialize(claim).unwrap(), expected);
    }

    #[test]
    fn another_providers_claim_has_no_class() {
        let claim = json!({"spec": {"nodeClassRef": {"kind": "EC2NodeClass", "name": "default"}}});
        assert_eq!(NodeClaim::deserialize(claim).unwrap().class, None);
    }
}

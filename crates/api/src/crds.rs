use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrBool, ValidationRule,
};
use kube::{CustomResourceExt, ResourceExt};

use crate::{Admission, ClusterUpgrade, NodeUpdate, RunRecord, UpgradePolicy};

/// Raised with every change to a schema, so that an old `refit` never installs over a newer one's.
pub const SCHEMA_REVISION: u32 = 4;

const REVISION_ANNOTATION: &str = "refit.dev/schema-revision";

/// The definitions of all of Refit's kinds.
pub fn crds() -> Vec<CustomResourceDefinition> {
    let mut crds = vec![
        ClusterUpgrade::crd(),
        node_update_crd(),
        UpgradePolicy::crd(),
        Admission::crd(),
        RunRecord::crd(),
    ];
    for crd in &mut crds {
        let schemas =
            crd.spec.versions.iter_mut().filter_map(|it| it.schema.as_mut()?.open_api_v3_schema.as_mut());
        if matches!(&*crd.spec.names.kind, "ClusterUpgrade" | "UpgradePolicy") {
            schemas.filter_map(|it| it.properties.as_mut()?.get_mut("spec")).for_each(refuse_null_labels);
        }
        crd.annotations_mut().insert(REVISION_ANNOTATION.to_owned(), SCHEMA_REVISION.to_string());
    }
    crds
}

/// `pool:` with no value would be dropped without a word, and leave a selector that matches everything.
fn refuse_null_labels(schema: &mut JSONSchemaProps) {
    let rule = |rule: &str, message: &str| ValidationRule {
        rule: rule.into(),
        message: Some(message.into()),
        ..ValidationRule::default()
    };
    for (name, field) in schema.properties.iter_mut().flatten() {
        let ("matchLabels", Some(JSONSchemaPropsOrBool::Schema(value))) =
            (&**name, &mut field.additional_properties)
        else {
            refuse_null_labels(field);
            continue;
        };
        value.nullable = Some(true);
        field.max_properties = Some(256);
        field.x_kubernetes_validations = Some(vec![
            rule(
                "self.all(key, type(self[key]) == string)",
                "a label has no value; give it one, or \"\" for the empty one",
            ),
            // In a patch, null removes the label.
            rule(
                "size(self) > 0 || size(oldSelf) == 0",
                "the last label has no value or is gone; give it one, or remove matchLabels to select everything",
            ),
        ]);
    }
}

/// Without a status subresource, one write can take a slot or release the finalizer, and say so.
fn node_update_crd() -> CustomResourceDefinition {
    let mut crd = NodeUpdate::crd();
    crd.spec.versions.iter_mut().for_each(|version| version.subresources = None);
    crd
}

/// Zero for a definition that does not say.
pub fn schema_revision_of(crd: &impl ResourceExt) -> u32 {
    crd.annotations().get(REVISION_ANNOTATION).and_then(|text| text.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn undescribed(path: &str, schema: &Value, found: &mut Vec<String>) {
        let fields = schema.get("items").unwrap_or(schema)["properties"].as_object();
        for (name, field) in fields.into_iter().flatten() {
            let path = format!("{path}.{name}");
            if field["description"].as_str().is_none_or(str::is_empty) {
                found.push(path.clone());
            }
            undescribed(&path, field, found);
        }
    }

    #[test]
    fn kubectl_explain_has_words_for_every_field() {
        let mut found = Vec::new();
        for crd in crds() {
            undescribed(
                &crd.spec.names.kind,
                &serde_json::json!(crd.spec.versions[0].schema)["openAPIV3Schema"],
                &mut found,
            );
        }
        assert_eq!(found, [""; 0]);
    }
}

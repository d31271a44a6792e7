//! Definitions of EKS Anywhere's three kinds, for a cluster that does not run EKS Anywhere.

use serde_json::{Value, json};

use super::names::{GROUP, Role, VERSION};

pub fn crds() -> [Value; 3] {
    [parent(Role::Workers, "mdu"), parent(Role::ControlPlane, "cpu"), node_upgrade()]
}

fn parent(role: Role, short_name: &str) -> Value {
    let group = format!("{:?}", role.group_kind());
    let mut spec = json!({
        role.group_field(): pointer(&format!("The {group}.")),
        role.data_field(): field("string", "The spec to record once the machines are upgraded, as base64 of JSON."),
        "kubernetesVersion": field("string", "The version to reach."),
        "machinesRequireUpgrade": {"type": "array", "description": "The Machines, in order.", "items": pointer("A Machine.")},
    });
    if role == Role::ControlPlane {
        spec["etcdVersion"] =
            field("string", "The image tag of the local etcd; empty to let kubeadm choose.");
    }
    let required: Vec<_> = spec.as_object().into_iter().flat_map(|fields| fields.keys().cloned()).collect();
    let status = json!({
        "requireUpgrade": field("integer", "How many machines are left."),
        "upgraded": field("integer", "How many machines are done."),
        "ready": field("boolean", "True once all are done."),
    });
    let columns = [
        (&*group, &*format!(".spec.{}.name", role.group_field())),
        ("Upgraded", ".status.upgraded"),
        ("Left", ".status.requireUpgrade"),
        ("Ready", ".status.ready"),
    ]
    .map(column);
    let names = json!({"kind": format!("{:?}", role.parent_kind()), "plural": role.plural(), "shortNames": [short_name]});
    let spec = json!({"type": "object", "required": required, "properties": spec});
    definition(&names, &format!("Upgrades the machines of one {group} in place."), &spec, &status, &columns)
}

fn node_upgrade() -> Value {
    let spec = json!({"type": "object", "required": ["machine", "kubernetesVersion"], "properties": {
        "machine": pointer("The Machine."),
        "kubernetesVersion": field("string", "The version to reach."),
        "etcdVersion": field("string", "The image tag of the local etcd, for a control plane."),
        "firstNodeToBeUpgraded": field("boolean", "Set on the first control plane. Refit goes by the Nodes' versions."),
    }});
    let text = json!({"type": "string"});
    let status = json!({
        "completed": field("boolean", "True once the Node is Ready at the version."),
        "observedGeneration": field("integer", "The generation that this status describes."),
        "conditions": {"type": "array", "description": "Ready, then one for each step.", "items": {
            "type": "object",
            "required": ["type", "status", "lastTransitionTime"],
            "properties": {
                "type": text, "status": text, "severity": text, "reason": text, "message": text,
                "lastTransitionTime": {"type": "string", "format": "date-time"},
            },
        }},
    });
    let columns = [
        ("Machine", ".spec.machine.name"),
        ("Ready", ".status.completed"),
        ("Status", r#".status.conditions[?(@.type=="Ready")].reason"#),
    ];
    let names = json!({"kind": "NodeUpgrade", "plural": "nodeupgrades", "shortNames": ["nu"]});
    definition(&names, "Upgrades one Machine in place.", &spec, &status, &columns.map(column))
}

fn definition(names: &Value, description: &str, spec: &Value, status: &Value, columns: &[Value]) -> Value {
    let age = json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"});
    let columns = [&[column(("Version", ".spec.kubernetesVersion"))], columns, &[age]].concat();
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{GROUP}", names["plural"].as_str().unwrap_or_default())},
        "spec": {"group": GROUP, "scope": "Namespaced", "names": names, "versions": [{
            "name": VERSION,
            "served": true,
            "storage": true,
            "subresources": {"status": {}},
            "additionalPrinterColumns": columns,
            "schema": {"openAPIV3Schema": {"type": "object", "description": description, "properties": {
                "spec": spec,
                "status": {"type": "object", "properties": status},
            }}},
        }]},
    })
}

fn field(kind: &str, description: &str) -> Value {
    json!({"type": kind, "description": description})
}

fn pointer(description: &str) -> Value {
    let fields = ["apiVersion", "kind", "namespace", "name", "uid", "resourceVersion", "fieldPath"];
    let properties: Value = fields.into_iter().map(|name| (name, json!({"type": "string"}))).collect();
    json!({"type": "object", "description": description, "properties": properties})
}

fn column((name, path): (&str, &str)) -> Value {
    json!({"name": name, "type": "string", "jsonPath": path})
}

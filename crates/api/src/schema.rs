//! Schemas for values that are stored as text.
//!
//! Each admits only what its Rust type can read, so that a stored object always decodes.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

pub fn text(max_length: u32, rules: &[(&str, &str)]) -> Schema {
    let rules: Vec<Value> = rules
        .iter()
        .map(|(pattern, message)| json!({"rule": format!("self.matches(r'{pattern}')"), "message": message}))
        .collect();
    json_schema!({"type": "string", "maxLength": max_length, "x-kubernetes-validations": rules})
}

pub fn list(max_items: u32, item: &Schema) -> Schema {
    json_schema!({"type": "array", "maxItems": max_items, "items": item})
}

fn version_pattern() -> String {
    let number = "(0|[1-9][0-9]{0,5})";
    let word = "(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)";
    let build = r"[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*";
    format!(r"^\s*[vV]?{number}\.{number}\.{number}(-{word}(\.{word})*)?(\+{build})?\s*$")
}

const VERSION: &str = "must be a Kubernetes version with all three numbers, such as v1.34.3";

pub fn version(_: &mut SchemaGenerator) -> Schema {
    text(64, &[(&version_pattern(), VERSION)])
}

pub fn version_goal(_: &mut SchemaGenerator) -> Schema {
    text(64, &[(&format!("^patch$|{}", version_pattern()), &format!("{VERSION}, or patch"))])
}

pub fn freezes(_: &mut SchemaGenerator) -> Schema {
    let pattern = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(/[0-9]{4}-[0-9]{2}-[0-9]{2})?( [A-Za-z0-9_+/-]+)?$";
    list(
        64,
        &text(
            100,
            &[(pattern, "must be FIRST[/LAST] [TIME-ZONE], such as 2027-12-20/2028-01-05 Europe/Berlin")],
        ),
    )
}

/// How many minor versions one run may climb.
pub const MOST_MINORS: u32 = 20;

pub fn versions(generator: &mut SchemaGenerator) -> Schema {
    list(MOST_MINORS, &version(generator))
}

pub fn scope(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "enum": ["before-kubelet", "with-kubelet", "kubelet-stays", "etcd", "version-stays"]})
}

pub fn source(_: &mut SchemaGenerator) -> Schema {
    let mirror = r"https://[A-Za-z0-9\[][A-Za-z0-9._~:/%+\[\]-]*";
    let pattern = format!(r"^({mirror}|file:///\P{{Cc}}*|image:[A-Za-z0-9][A-Za-z0-9._:/@\[\]-]*)$");
    let message =
        "must be https://HOST/PATH (with no user, password or query), file:///FOLDER or image:REFERENCE";
    text(1024, &[(&pattern, message)])
}

pub fn digests(_: &mut SchemaGenerator) -> Schema {
    let number = "(0|[1-9][0-9]{0,5})";
    let release =
        format!(r"v?{number}\.{number}\.{number}(-(alpha|beta|rc)\.{number}|(-[a-z][a-z0-9-]{{0,31}})?)");
    let pattern = format!("^({release}/)?([a-z0-9]+/)?(kubeadm|kubelet|kubectl)=[0-9a-fA-F]{{64}}$");
    let message = "must be [VERSION/][ARCHITECTURE/]BINARY=SHA256, for kubeadm, kubelet or kubectl";
    list(128, &text(160, &[(&pattern, message)]))
}

/// A NodeUpdate gets its copy in seconds, so the longest duration must fit that way too.
pub fn duration(_: &mut SchemaGenerator) -> Schema {
    let rule = "self.matches('^([0-9]{1,5}[hm]|[0-9]{1,7}s)+$') \
                && duration(self) > duration('0s') && duration(self) <= duration('720h')";
    let message = "must be a duration such as 90s, 10m or 1h30m, longer than zero and at most 720h";
    json_schema!({"type": "string", "maxLength": 18, "x-kubernetes-validations": [{"rule": rule, "message": message}]})
}

/// For a copy of what was validated elsewhere. In a long list its rules would exceed the cost limit.
pub fn copied_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

pub fn object_name(_: &mut SchemaGenerator) -> Schema {
    text(253, &[("^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$", "must be the name of an object in this namespace")])
}

pub fn label_key(_: &mut SchemaGenerator) -> Schema {
    let pattern = "^([a-z0-9]([a-z0-9.-]*[a-z0-9])?/)?[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$";
    text(317, &[(pattern, "must be the key of a label, without a value")])
}

pub fn time_of_day(_: &mut SchemaGenerator) -> Schema {
    text(5, &[("^([01]?[0-9]|2[0-3]):[0-5][0-9]$", "must be a time of day from 00:00 to 23:59")])
}

pub fn queries(_: &mut SchemaGenerator) -> Schema {
    list(8, &json_schema!({"type": "string", "minLength": 1, "maxLength": 2048}))
}

pub fn image_tag(_: &mut SchemaGenerator) -> Schema {
    text(128, &[("^[A-Za-z0-9_][A-Za-z0-9_.-]*$", "must be an image tag")])
}

pub fn folder(_: &mut SchemaGenerator) -> Schema {
    text(1024, &[(r"^/\P{Cc}*$", "must be an absolute path on the node")])
}

/// Names that kubeadm takes as a comma-separated flag.
pub fn names(_: &mut SchemaGenerator) -> Schema {
    list(
        64,
        &text(128, &[("^[A-Za-z0-9][A-Za-z0-9/._-]*$", "must be one name; give each its own list item")]),
    )
}

const MAX_UNAVAILABLE: &str = "^(100%|[1-9][0-9]?%|[1-9][0-9]{0,5})$";

/// In a list, the rule with the better message would exceed the API server's cost limit.
pub fn listed_max_unavailable(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-int-or-string": true, "minimum": 1, "maximum": 1_000_000, "pattern": MAX_UNAVAILABLE})
}

pub fn max_unavailable(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "x-kubernetes-validations": [{
            "rule": format!("type(self) == int ? self >= 1 && self <= 1000000 : self.matches('{MAX_UNAVAILABLE}')"),
            "message": "must be a number of nodes from 1, or a percentage from 1% to 100%",
        }],
    })
}
